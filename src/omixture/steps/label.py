"""The step for the labels, including any terms that a user has added."""

from typing import Any, override

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy.special import softmax

from omixture.errors import FitError
from omixture.model import Point
from omixture.moves.gibbs import assign, draw_labels, log_prevalence, unexplained
from omixture.steps.base import MixtureStep, Result, added_terms


class LabelStep(MixtureStep):
    """Draw each ``z_i`` with weights ``pi_c`` times the likelihood of the sample's observed cells.

    Added terms that depend on ``z`` multiply the weights. If each has one entry for each sample,
    which depends on that sample's label alone, k evaluations give all the weights. Otherwise the
    labels are drawn one at a time from the added terms' full log density, which is slower and as exact.

    Its statistic ``data_logp`` is log p(x | pi, profiles) for the blocks, with the labels summed out.

    Parameters
    ----------
    vars
        Accepted as for any PyMC step; this one always draws ``z``.
    model
        A model from `Mixture.to_pymc`. By default, the one in context.
    rng
        A seed or generator, for use outside `pm.sample`.
    """

    name = "label"
    stats_dtypes_shapes = {"data_logp": (np.float64, [])}  # noqa: RUF012

    def __init__(self, vars: Any = None, *, model: pm.Model | None = None, rng: Any = None) -> None:
        model = pm.modelcontext(model)
        super().__init__(model, ["z"], rng)
        self.added = None
        if terms := added_terms(model, ["z"]):
            logps = [pt.atleast_1d(logp) for logp in model.logp(terms, sum=False)]
            by_row = [logp.sum(axis=tuple(range(1, logp.ndim))) for logp in logps]
            self.added = model.compile_fn(by_row, inputs=model.value_vars, on_unused_input="ignore")

    @override
    def setup_chain(self, rng: np.random.Generator, tune: int, draws: int) -> None:
        super().setup_chain(rng, tune, draws)
        self.separable = True

    @override
    def advance(self, point: Point) -> Result:
        state = self.layout.read(point)
        log_likelihood = self.joint.log_likelihood(state.profiles)
        blocks_only = assign(self.joint, state.prevalence, log_likelihood.copy())
        if self.added is None:
            labels = draw_labels(self.rng, blocks_only.probabilities)
        else:
            labels = self._draw_together(point, log_likelihood) if self.separable else None  # type: ignore[assignment]
            if labels is None:
                self.separable = False
                labels = self._draw_in_turn(point, log_likelihood)
        return point | {"z": labels}, [{"data_logp": blocks_only.data_logp}]

    def _added_at(self, point: Point, labels: np.ndarray) -> list[np.ndarray]:
        return self.added(point | {"z": labels})  # type: ignore[misc]

    def _draw_together(self, point: Point, log_likelihood: np.ndarray) -> np.ndarray | None:
        """Draw all labels at once, or return None on any sign that the added terms couple them."""
        n, k = log_likelihood.shape
        columns = [self._added_at(point, np.full(n, c)) for c in range(k)]
        if any(len(term) != n for column in columns for term in column):
            return None
        added = np.sum(columns, axis=1).T
        if not np.isfinite(added.max(axis=1)).all():
            return None
        probabilities = assign(
            self.joint, point[self.layout.prevalence], log_likelihood + added
        ).probabilities
        labels = draw_labels(self.rng, probabilities)
        # Agreement at the old and the new labels makes the Metropolis-Hastings ratio one.
        for probe in (labels, point["z"], self.rng.integers(k, size=n)):
            actual = sum(self._added_at(point, np.asarray(probe)))
            if not np.allclose(actual, added[np.arange(n), probe], rtol=1e-10, atol=1e-10):
                return None
        return labels

    def _draw_in_turn(self, point: Point, log_likelihood: np.ndarray) -> np.ndarray:
        labels, (n, k) = point["z"].copy(), log_likelihood.shape
        log_weights, broken = log_likelihood + log_prevalence(point[self.layout.prevalence]), np.zeros(k)
        for i in range(n):
            for c in range(k):
                labels[i] = c
                entries = np.concatenate(self._added_at(point, labels))
                possible = np.isfinite(entries)
                log_weights[i, c] += entries[possible].sum()
                broken[c] = len(entries) - possible.sum()
            # A start may break a constraint on other samples. From a valid state the least is zero.
            labels[i] = self.rng.choice(
                k, p=softmax(np.where(broken == broken.min(), log_weights[i], -np.inf))
            )
        if broken.min():
            raise self._impossible(point)
        return labels

    def _impossible(self, point: Point) -> FitError:
        """Name a sample whose own entry of some term is impossible in every cluster, if there is one."""
        n = self.joint.n
        for term in zip(*(self._added_at(point, np.full(n, c)) for c in range(self.joint.k)), strict=True):
            if (
                all(len(column) == n for column in term)
                and (hopeless := ~np.isfinite(term).any(axis=0)).any()
            ):
                return unexplained(self.joint, int(hopeless.argmax()))
        return FitError("No labels were found that the added terms allow. Start from some, with `initvals`.")
