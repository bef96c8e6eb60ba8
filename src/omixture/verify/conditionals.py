"""The three conditionals of the Gibbs sweep, in the data's units."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from omixture.errors import InputError
from omixture.families.base import Values, checked
from omixture.inference import gibbs
from omixture.model.allocation import Allocation
from omixture.model.allocation.prevalences import Prevalences
from omixture.model.component import BlockComponent
from omixture.model.joint import Joint
from omixture.model.names import coordinates, full_dims
from omixture.model.profiles import Profiles

if TYPE_CHECKING:
    from omixture.mixture import Mixture


def label_probabilities(model: Mixture, pi: Any, profiles: Mapping[str, Any]) -> pd.DataFrame:
    """Return P(z_i = c | pi, profiles, x): pi_c times the likelihood of the observed cells, normalised.

    Parameters
    ----------
    model
        The mixture and its data.
    pi
        The k prevalences.
    profiles
        Every ``<block>_<parameter>`` in the data's units, as clusters x features (x levels), in the
        model's order. One draw of a posterior will do.

    Returns
    -------
    pandas.DataFrame
        Samples x clusters.

    Raises
    ------
    FitError
        If no cluster can explain some sample.
    """
    joint = loaded_joint(model)
    total = np.sum([_log_likelihood(c, _variables(c, profiles)) for c in joint.components], axis=0)
    return _normalised(joint.samples, pi, total)


def combine_likelihoods(pi: Any, likelihoods: Mapping[str, Any]) -> pd.DataFrame:
    """Return label probabilities from likelihood values that you have worked out yourself.

    Parameters
    ----------
    pi
        The k prevalences.
    likelihoods
        For each block, f(x | cluster): k values for one sample, or samples x clusters. A row of NaN
        means that the sample lacks the block.

    Returns
    -------
    pandas.DataFrame
        Samples x clusters.

    Raises
    ------
    FitError
        If no cluster can explain some sample.
    """
    blocks = [np.atleast_2d(np.asarray(values, dtype=float)) for values in likelihoods.values()]
    total = np.zeros((len(blocks[0]) if blocks else 1, np.size(pi)))
    for name, values in zip(likelihoods, blocks, strict=True):
        observed = values[~np.isnan(values).all(axis=1)]
        if values.shape != total.shape or not (np.isfinite(observed) & (observed >= 0)).all():
            raise InputError(
                f"The likelihoods of block {name!r} must have shape {total.shape} (samples x clusters), "
                "and each row must be finite and not negative, or all NaN."
            )
        with np.errstate(divide="ignore"):
            total += np.log(np.nan_to_num(values, nan=1.0))
    return _normalised(pd.RangeIndex(len(total)), pi, total)


def prevalence_conditional(model: Mixture, labels: Any) -> pd.Series:
    """Return the parameters of pi | z ~ Dirichlet(alpha + counts).

    Parameters
    ----------
    model
        The mixture and its data.
    labels
        Each sample's cluster, from 0 to k - 1: in the model's order, or a Series by ID.
    """
    joint = fixed_priors(model).joint
    concentration = without_predictors(joint).concentration(_labels(joint, labels), {})
    return pd.Series(concentration, pd.RangeIndex(joint.k, name="cluster"), name="concentration")


def profile_conditional(model: Mixture, labels: Any, block: str, **given: Any) -> xr.Dataset:
    """Return the parameters of one block's profiles given the labels, from observed cells only.

    With feature selection, this is a feature's conditional given that it is relevant.

    Parameters
    ----------
    model
        The mixture and its data.
    labels
        As for `prevalence_conditional`.
    block
        The block's name.
    **given
        Any parameter that has no conjugate prior, such as a `NegativeBinomial`'s ``size``. By
        default, its prior median.

    Returns
    -------
    xarray.Dataset
        Clusters x features (x levels) for each parameter of the conjugate distribution.
    """
    joint = loaded_joint(model)
    by_name = {candidate.name: candidate for candidate in joint.components}
    if block not in by_name:
        raise InputError(f"There is no block {block!r}; the blocks are {list(by_name)}.")
    chosen = without_factors(by_name[block], "have no conditional given the labels alone")
    family = chosen.family
    if unknown := set(given) - set(family.nonconjugate):
        raise InputError(f"Block {block!r} has no non-conjugate parameter {min(unknown)!r}.")
    shape = (chosen.observed.n_features,)
    fixed = {name: np.log(_shaped(checked(value, f"`{name}`"), shape, name)) for name, value in given.items()}
    features = chosen.fresh().conditional(_labels(joint, labels), family.nonconjugate_start() | fixed)
    parameters = features.family.conditional(features.totals)
    dims, coords = full_dims(block, chosen.reported[chosen.switched[0]]), coordinates(joint)
    return xr.Dataset({n: (dims, v) for n, v in parameters.items()}, {dim: coords[dim] for dim in dims})


def fixed_priors(model: Mixture) -> Mixture:
    """Return a model that has no hyperprior, or refuse."""
    if model.hyperpriors:
        raise InputError(f"`{min(model.hyperpriors)}` has a hyperprior, so there is no exact answer.")
    return model


def loaded_joint(model: Mixture) -> Joint:
    """Return the model's joint, with its data in memory."""
    return fixed_priors(model).joint.take(np.arange(model.joint.n))


def without_predictors(joint: Joint) -> Prevalences:
    """Return prevalences that have a Dirichlet conditional, or refuse."""
    if not isinstance(prevalences := joint.allocation.prevalences, Prevalences):
        raise InputError("With covariates or predictors, the prevalences have no conjugate conditional.")
    return prevalences


def without_factors(block: BlockComponent, reason: str) -> Profiles:
    """Return a block whose features are independent given the label, or refuse."""
    if block.observed.covariates:
        raise InputError(f"Block {block.name!r} has covariates, whose effects {reason}.")
    if not isinstance(block, Profiles):
        family = type(block.family).__name__
        raise InputError(f"Block {block.name!r} has factors, which {reason}. Use om.{family}(factors=0).")
    return block


def _labels(joint: Joint, labels: Any) -> np.ndarray:
    if isinstance(labels, pd.Series):
        labels = labels.rename(index=str).reindex(joint.samples.astype(str))
    labels = np.asarray(labels)
    if labels.shape != (joint.n,) or not np.isin(labels, np.arange(joint.k)).all():
        raise InputError(f"`labels` needs a number from 0 to {joint.k - 1} for each of {joint.n} samples.")
    return labels.astype(np.intp)


def _shaped(value: Any, shape: tuple[int, ...], name: str) -> np.ndarray:
    array = checked(value, f"`{name}`", positive=False)
    if array.ndim and array.shape != shape:
        raise InputError(f"`{name}` must be a number or have shape {shape}; got shape {array.shape}.")
    return np.array(np.broadcast_to(array, shape))


def _variables(block: BlockComponent, profiles: Mapping[str, Any]) -> Values:
    sizes = {dim: len(labels) for dim, labels in block.coordinates.items()} | {
        "cluster": block.k,
        "obs": len(block.observed.samples),
    }
    variables = {}
    for short, (dims, _) in block.unknowns.items():
        if (name := block.variable_name(short)) not in profiles:
            raise InputError(f"`profiles` needs {name!r}, with dimensions {' x '.join(dims)}.")
        variables[short] = _shaped(profiles[name], tuple(sizes[dim] for dim in dims), name)
    return variables


def _log_likelihood(block: BlockComponent, variables: Values) -> np.ndarray:
    """Evaluate the PyMC model's own graph, which unlike the kernels takes the data's units."""
    import pytensor.tensor as pt

    *data, _ = block.observed.filled()
    constants = {name: pt.constant(value, dtype="float64") for name, value in variables.items()}
    own, everyone = (pt.constant(array, dtype="float64") for array in data), slice(None)
    graph = block.symbolic_log_likelihood(block.of_samples(constants, everyone), *own)
    graph += block.symbolic_log_prior(constants, everyone)
    log_likelihood = graph.eval(mode="FAST_COMPILE")
    # The graph stands in a huge negative number for log 0.
    return np.where(log_likelihood < -1e80, -np.inf, log_likelihood)


def _normalised(samples: pd.Index, pi: Any, log_likelihood: np.ndarray) -> pd.DataFrame:
    pi, k = checked(pi, "`pi`", positive=False), log_likelihood.shape[1]
    if pi.shape != (k,) or (pi < 0).any() or abs(pi.sum() - 1) > 1e-3:
        raise InputError(f"`pi` must be {k} probabilities that sum to one; got {pi}.")
    with np.errstate(divide="ignore"):
        log_pi = np.log(pi)
    assignment = gibbs.assign(Joint(samples, [], Allocation(np.ones(k))), {"log_pi": log_pi}, log_likelihood)
    return pd.DataFrame(assignment.probabilities, samples.rename("sample"), pd.RangeIndex(k, name="cluster"))
