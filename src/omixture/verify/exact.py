"""The posterior of the labels, by listing every labelling."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy.special import gammaln, logit, logsumexp, roots_sh_legendre, softmax

from omixture.errors import InputError
from omixture.model.profiles import Profiles
from omixture.verify.conditionals import loaded_joint, without_factors, without_predictors

if TYPE_CHECKING:
    from omixture.mixture import Mixture

#: The largest problem that is enumerated: 17 samples in 2 clusters, 11 in 3, or 8 in 4.
MAX_LABELLINGS = 200_000
MAX_FEATURES = 50
_CHUNK = 2048


@dataclass(frozen=True, eq=False, repr=False)
class ExactPosterior:
    """p(z | x) for every labelling z.

    Attributes
    ----------
    samples
        The sample IDs.
    labels
        Labellings x samples.
    log_joint
        Each labelling's log p(x, z).
    """

    samples: pd.Index
    labels: np.ndarray
    log_joint: np.ndarray

    @property
    def log_evidence(self) -> float:
        """Log p(x), constants included."""
        return float(logsumexp(self.log_joint))

    @property
    def probabilities(self) -> np.ndarray:
        """Each labelling's posterior probability."""
        return softmax(self.log_joint)

    @property
    def coclustering(self) -> pd.DataFrame:
        """Samples x samples: the probability that two share a cluster."""
        weights = self.probabilities
        together = [weights @ (self.labels == column[:, None]) for column in self.labels.T]
        return pd.DataFrame(np.array(together), self.samples, self.samples)

    def __repr__(self) -> str:
        size = f"{len(self.labels):,} labellings of {len(self.samples)} samples"
        return f"Exact posterior over {size}, log evidence {self.log_evidence:.4f}"


def exact_posterior(model: Mixture, added: Callable[[np.ndarray], float] | None = None) -> ExactPosterior:
    """Enumerate the labels' posterior, with everything else integrated out exactly.

    Parameters
    ----------
    model
        A mixture of conjugate families without factors, with or without feature selection, weights
        and known labels. It may have at most 200,000 labellings (k to the power n) and 50 features.
    added
        The log of a further factor of the posterior, as a function of one labelling.

    Raises
    ------
    InputError
        If the model is too large, or has parameters that cannot be integrated out exactly.
    """
    # Sizes are checked on the data, because filling in a large model's priors takes a while.
    n, features = len(model.data.samples), sum(len(b.schema.features) for b in model.data.blocks.values())
    if features > MAX_FEATURES or n * np.log(model.k) > np.log(MAX_LABELLINGS):
        raise InputError(
            f"{n:,} samples with {features:,} features are too many to enumerate: the limits are "
            f"{MAX_LABELLINGS:,} labellings (k to the power n) and {MAX_FEATURES} features. Take a subset, "
            "or compare with a fit."
        )
    joint = loaded_joint(model)
    blocks = [without_factors(block, "cannot be integrated out exactly") for block in joint.components]
    for block in blocks:
        if block.family.nonconjugate:
            raise InputError(
                f"The {min(block.family.nonconjugate)} of block {block.name!r} has no conjugate prior, so it "
                "cannot be integrated out exactly. Compare with a fit instead."
            )

    if joint.allocation.study.outcome:
        raise InputError("An outcome's hazards cannot be integrated out exactly. Compare with a fit instead.")

    labels = np.array(list(product(range(joint.k), repeat=n)))
    log_joint, alpha = np.empty(len(labels)), without_predictors(joint).alpha
    for start in range(0, len(labels), _CHUNK):
        members = np.eye(joint.k)[labels[start : start + _CHUNK].T]
        log_likelihood = sum(_log_marginal(block, members) for block in blocks)
        log_prior = _log_beta(alpha + members.sum(axis=0)) - _log_beta(alpha)
        log_joint[start : start + _CHUNK] = log_prior + log_likelihood
    if joint.allocation.ruled_out is not None:
        log_joint += joint.allocation.ruled_out[np.arange(n), labels].sum(axis=1)
    if added is not None:
        log_joint += [added(labelling) for labelling in labels]
        if not np.isfinite(log_joint.max()):
            raise InputError("`added` must be finite for some labelling, and never NaN or +inf.")
    return ExactPosterior(joint.samples, labels, log_joint)


def _log_beta(concentration: np.ndarray) -> np.ndarray:
    return gammaln(concentration).sum(axis=-1) - gammaln(concentration.sum(axis=-1))


def _log_marginal(block: Profiles, members: np.ndarray) -> np.ndarray:
    """Return the block's log p(x | z), given indicators as samples x labellings x clusters."""
    n, count, k = members.shape

    def by_feature(membership: np.ndarray) -> np.ndarray:
        return block.family.log_marginal(block.weighted(block.observed.design.totals(membership)))

    base = block.weight * block.family.log_base(block.observed.design).sum()
    apart = by_feature(members.reshape(n, -1)).reshape(count, k, -1).sum(axis=1)
    if not block.select:
        return base + apart.sum(axis=1)
    together = by_feature(np.ones((n, 1)))
    # The integrand is a polynomial of degree p in the share, for which these nodes are exact.
    shares, weights = roots_sh_legendre(block.observed.n_features // 2 + 1)
    odds = [{"relevant_share": share} for share in logit(shares)]
    at_nodes = [block.selection.summed_out(apart - together, values).sum(1) for values in odds]
    return base + together.sum() + logsumexp(at_nodes, axis=0, b=weights[:, None])
