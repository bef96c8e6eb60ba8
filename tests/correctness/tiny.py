"""Five-sample problems, each both as a `Mixture` and as the textbook's account of it."""

from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import product

import numpy as np
import pandas as pd
import pytest
import textbook
from scipy.special import logsumexp
from textbook import EXAMPLES, EXPOSURE

import omixture as om
from omixture.inference import cavi
from omixture.model.joint import State
from omixture.verify import ExactPosterior, compare, exact_posterior

#: Each statistical test's chance of a false alarm. There are a few hundred of them.
LEVEL = 5e-5
#: Multiplies the length of every run.
efforts = pytest.mark.parametrize(
    "effort", [1, pytest.param(8, marks=pytest.mark.slow)], ids=["quick", "long"]
)
IDS = [f"s{i}" for i in range(5)]
SCORES = 2


@dataclass(frozen=True)
class Problem:
    """Block ``x`` has the family under test and lacks a sample. Block ``y`` is binary and lacks another."""

    family: str
    select: bool = False
    weight: float = 1.0
    factors: bool = False
    complete: bool = False

    def __str__(self):
        flags = [name for name in ("select", "factors", "complete") if getattr(self, name)]
        return "-".join([self.family, *flags, *[f"weight{self.weight}"] * (self.weight != 1)])

    @property
    def alpha(self):
        return np.array([0.7, 1.6] if self.factors else [0.6, 1.0, 1.7])

    @property
    def k(self):
        return len(self.alpha)

    @property
    def examples(self):
        return {"x": EXAMPLES[self.family], "y": EXAMPLES["Bernoulli"]}

    @property
    def conjugate(self):
        return not self.factors and not self.examples["x"].family.nonconjugate

    @property
    def raw(self):
        x, y = (np.array(example.data, dtype=float) for example in self.examples.values())
        x[3], y[0], y[2, 1:], y[4, 0] = np.nan, np.nan, np.nan, np.nan
        if not self.complete:
            x[1, 1] = x[4, 2] = np.nan
        return {"x": x, "y": y}

    @cached_property
    def values(self):
        return {name: (self.examples[name].transform or np.array)(x) for name, x in self.raw.items()}

    @property
    def log_jacobian(self):
        return self.weight * self.examples["x"].log_jacobian(self.raw["x"])

    def mixture(self, k=None, alpha=None, **priors):
        tables = {name: pd.DataFrame(x, IDS, ["f", "g", "h"]) for name, x in self.raw.items()}
        families = {name: example.family for name, example in self.examples.items()}
        families["x"] = replace(families["x"], **priors)
        if families["x"].kind == "categorical":
            tables["x"] = tables["x"].map({0: "a", 1: "b", 2: "c"}.get)
        if self.factors:
            families["x"] = replace(families["x"], factors=SCORES + 1 - self.k)
        options = {
            "alpha": (1.0 if k else self.alpha) if alpha is None else alpha,
            "select_features": self.select,
        }
        return om.Mixture(tables, k or self.k, families=families, weights={"x": self.weight}, **options)

    @cached_property
    def model(self):
        return self.mixture()

    @property
    def joint(self):
        return self.model.joint.fresh()

    def start(self, rng) -> State:
        labels = rng.integers(self.k, size=5)
        return cavi.sample(rng, self.joint, cavi.begin(self.joint, np.eye(self.k)[labels]), labels)

    def variables(self, state):
        return {block.name: block.variables(values) for block, values in self.joint.paired(state.profiles)}

    def log_likelihood(self, variables, values=None):
        """Return the textbook's log f(x_i | c), as ... x samples x clusters."""
        total = self.log_jacobian[:, None]
        for (name, example), weight in zip(self.examples.items(), (self.weight, 1), strict=True):
            x, own = (values or self.values)[name], variables[name]
            if name == "x" and self.factors:
                total = total + textbook.factor_log_likelihood(x, own, weight)
                continue
            axis = x.ndim - 2
            spread = {key: np.expand_dims(own[key], axis) for key in example.family.parameters}
            spread |= {key: own[key][..., None, None, :] for key in example.family.nonconjugate}
            total = total + weight * example.log_density(
                x[..., None, :], spread, EXPOSURE[:, None, None]
            ).sum(axis=-1)
        return total

    def integrated(self, effort=1):
        """Return the posterior by quadrature or, with factors, by importance sampling of the scores."""
        labels = np.array(list(product(range(self.k), repeat=5)))
        log_joint = textbook.log_label_prior(labels, self.alpha) + self.log_jacobian.sum()
        subsets = (labels[:, None] == np.arange(self.k)[:, None]) @ 2 ** np.arange(5)
        for name, weight in (("x", self.weight), ("y", 1.0)):
            if name == "x" and self.factors:
                log_joint += self._factor_evidence(labels, effort)
                continue
            evidence, log_mass = _subset_evidence(replace(self, select=False), name, weight)
            apart, together = (
                logsumexp(nodes + log_mass[:, None], axis=-2)
                for nodes in (evidence[subsets].sum(axis=1), evidence[-1])
            )
            log_joint += textbook.over_indicators(apart, together, self.select)
        return ExactPosterior(pd.Index(IDS), labels, log_joint)

    def _factor_evidence(self, labels, effort):
        x = self.values["x"]
        seen, evidence = ~np.isnan(x).all(axis=1), {}
        without = textbook.given_scores(EXAMPLES[self.family].family, x, np.zeros((1, 5, 1)))
        # Swapping the two clusters changes nothing, and nor does the label of a sample that lacks the block.
        keys = [tuple((z != z[0]) * seen) for z in labels]
        for key in set(keys):
            features, log_mass = _score_evidence(replace(self, select=False), key, 12_000 * effort)
            weights = textbook.over_indicators(features, without, self.select) + log_mass
            evidence[key] = logsumexp(weights) - np.log(len(weights))
            # The reference's own error must be small beside that of the chains it judges.
            assert np.exp(weights - evidence[key]).std() / np.sqrt(len(weights)) < 0.06 / np.sqrt(effort)
        return np.array([evidence[key] for key in keys])

    def posterior(self, effort=1):
        return exact_posterior(self.model) if self.conjugate else self.integrated(effort)

    def check(self, draws, effort=1):
        return compare(draws, self.posterior(effort), level=LEVEL)


@cache
def _subset_evidence(problem, name, weight):
    return textbook.by_quadrature(problem.examples[name], problem.values[name], weight)


@cache
def _score_evidence(problem, labels, size):
    rng, x, labels = np.random.default_rng(0), problem.values["x"], np.array(labels, dtype=int)
    clusters = textbook.draw_score_clusters(rng, size, problem.k, SCORES)
    mean, covariance, log_mass = textbook.weighted_scores(clusters, problem.weight)
    scores = textbook.draw_normal(rng, mean[:, labels], covariance)
    features = textbook.given_scores(EXAMPLES[problem.family].family, x, scores)
    return features, log_mass[:, labels] @ ~np.isnan(x).all(axis=1)


PLAIN = [Problem(name) for name in EXAMPLES]
SELECTED = [Problem(name, select=True) for name in EXAMPLES]
WEIGHTED = [
    Problem(name, select=i % 2 == 1, weight=(0.4, 1.8, 0.6)[i % 3]) for i, name in enumerate(EXAMPLES)
]
FACTORS = [
    Problem("Normal", select, 1.0, True, complete) for select in (False, True) for complete in (False, True)
]
WEIGHTED_FACTORS = [Problem("Normal", True, 0.6, True), Problem("Normal", False, 1.2, True)]
EVERY = PLAIN + SELECTED + WEIGHTED + FACTORS + WEIGHTED_FACTORS


def over(problems):
    return pytest.mark.parametrize("problem", problems, ids=str)


def conjugate(problems):
    return [problem for problem in problems if problem.conjugate]


def assert_agrees(comparison):
    assert comparison.ok, repr(comparison)
