"""Covariates without factors, predictors, known labels and an outcome, written out again with SciPy on five samples."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from default_model import ALPHA, K, N, P, clinic, log_cells, recorded, with_values
from scipy import stats
from scipy.special import expit, log_softmax, logit

import omixture as om
from omixture.data.study import Known, Outcome
from omixture.model.joint import State

FAMILIES = {
    "real": om.Normal(0.3, 0.5, 3.0, 2.0, factors=0),
    "ordinal": om.Ordinal(factors=0),
    "nominal": om.Categorical(),
}
#: The hazard changes at this time, and each sample is followed until its own. The third has no follow-up.
CUT, RATE, FOLLOWED = 0.6, 1.5, np.array([2.0, 0.4, 0.0, 1.0, 3.0])
#: In the nominal block, level 1 is the commonest and then level 0. So each feature has these two steps.
FIRST, SECOND = 1, 0


@dataclass(frozen=True)
class Study:
    """One block, which lacks a sample and a cell. With `known`, the second sample's label is among the data."""

    kind: str
    select: bool = False
    outcome: bool = False
    known: bool = False

    def __str__(self):
        return "-".join(
            [self.kind, *(name for name in ("select", "outcome", "known") if getattr(self, name))]
        )

    @cached_property
    def model(self):
        rng = np.random.default_rng(0)
        x = (
            rng.normal(size=(40, P))
            if self.kind == "real"
            else rng.choice(3, (40, P), p=[0.3, 0.6, 0.1]) * 1.0
        )
        x[3] = x[1, 1] = np.nan
        table = pd.DataFrame(x, (covariates := clinic(rng)).index)
        options = {"alpha": ALPHA, "select_features": self.select, "covariates": covariates}
        model = om.Mixture(
            {"x": table, "all": covariates[["age"]]}, K, families={"x": FAMILIES[self.kind]}, **options
        )
        five = (resolved := model._resolve()).joint.take(np.arange(N))
        five = replace(five, components=five.components[:1])
        five = five.on(self._with_study(five.data, np.minimum(FOLLOWED, 0.8), 1.0 * (FOLLOWED > 0.8), 0))
        model._resolved = resolved._replace(joint=five, pilot=five, rows=np.arange(N))
        return model

    def _with_study(self, data, time, event, label):
        outcome = Outcome(time, event, np.array([0, CUT]), RATE) if self.outcome else None
        known = Known(("a", "b"), np.array([-1, label, -1, -1, -1])) if self.known else None
        return replace(data, study=replace(data.study, outcome=outcome, known=known))

    @property
    def joint(self):
        return self.model.joint.fresh()

    @property
    def block(self):
        return self.model.joint.components[0]

    @cached_property
    def data(self):
        x = self.block.observed.for_every_sample(self.block.observed.block.values)
        return {"x": x, "time": np.minimum(FOLLOWED, 0.8), "event": 1.0 * (FOLLOWED > 0.8), "label": 0}

    def on(self, data):
        joint = with_values(self.model.joint, data)
        return joint.on(self._with_study(joint.data, data["time"], data["event"], data["label"]))

    def priors(self):
        family = self.block.family if self.kind == "real" else om.Normal(0.0, 0.25, 2.0, 1.0)
        width, d = P * (2 if self.kind == "nominal" else 1), 3

        def normal(mean, weight, axis=None):
            def law(v):
                sigma = (weight * v["precision"]) ** -0.5
                return stats.norm(mean, sigma if axis is None else np.expand_dims(sigma, axis))

            return law

        laws = {
            "precision": (lambda v: stats.gamma(family.shape, scale=1 / family.rate), (width,)),
            "offset": (normal(family.mean, family.mean_weight), (width,)),
            "slopes": (normal(0, 1, -1), (width, d)),
            "shifts": (normal(0, 0.25 if self.kind == "real" else 1, -2), (K, width)),
            "predictor_slopes": (lambda v: stats.norm(), (K, d)),
        }
        hazards = {
            "outcome_risk": (lambda v: stats.expon(), (K,)),
            "outcome_baseline": (lambda v: stats.expon(scale=RATE), (2,)),
        }
        return laws | hazards if self.outcome else laws

    def log_prevalences(self, v):
        predictors = self.model.joint.allocation.study.predictors
        w = predictors.values @ predictors.root * 4 / np.sqrt(2)
        return log_softmax(np.log(v["pi"])[..., None, :] + w @ v["predictor_slopes"].mT, axis=-1)

    def from_prior(self, rng, size):
        v = {"pi": rng.dirichlet(ALPHA, size), "share": rng.random(size)}
        for name, (law, shape) in self.priors().items():
            v[name] = law(v).rvs((size, *shape), rng)
        v["relevant"] = 1 * (rng.random(v["offset"].shape) < (v["share"][:, None] if self.select else 1))
        v["shifts"] *= v["relevant"][:, None]
        return v | {
            "labels": (np.log(rng.random((size, N))) < self.log_prevalences(v)[..., 1]).astype(np.intp)
        }

    def cell_law(self, v, labels):
        mean = v["offset"][..., None, :] + self.block.observed.every_regressor @ v["slopes"].mT
        return stats.norm(mean + np.eye(K)[labels] @ v["shifts"], v["precision"][..., None, :] ** -0.5)

    def data_given(self, rng, v):
        y = self.cell_law(v, v["labels"]).rvs(random_state=rng)
        if self.kind == "nominal":
            x = np.where(y[..., ::2] > 0, FIRST, np.where(y[..., 1::2] > 0, SECOND, 2))
        else:
            x = recorded(self.block.family, y)
        time = np.zeros(v["labels"].shape)
        if self.outcome:
            early, late = np.moveaxis(self.hazards(v, v["labels"]), -1, 0)
            total = rng.standard_exponential(time.shape)
            time = np.where(total < early * CUT, total / early, CUT + (total - early * CUT) / late)
        followed = {"time": np.minimum(time, FOLLOWED), "event": 1.0 * (time < FOLLOWED)}
        return {"x": np.where(np.isnan(self.data["x"]), np.nan, x), "label": v["labels"][:, 1]} | followed

    def hazards(self, v, labels):
        return np.eye(K)[labels] @ v["outcome_risk"][..., None] * v["outcome_baseline"][..., None, :]

    def log_terms(self, v, data, labels):
        """Return each sample's log P(z), log p(x | z) and log p(outcome | z)."""
        law, x, time = self.cell_law(v, labels), data["x"], data["time"]
        if self.kind == "nominal":
            stop, go = law.logsf(0), law.logcdf(0)
            later = go[..., ::2] + np.where(x == SECOND, stop[..., 1::2], go[..., 1::2])
            cells = np.sum(np.where(x == FIRST, stop[..., ::2], later), axis=-1, where=~np.isnan(x))
        elif self.kind == "real":
            cells = np.nansum(law.logpdf(x), axis=-1)
        else:
            cells = log_cells(self.block.family, x, law)
        outcome = 0 * cells
        if self.outcome:
            early, late = np.moveaxis(self.hazards(v, labels), -1, 0)
            outcome = data["event"] * np.log(np.where(time > CUT, late, early))
            outcome -= early * np.minimum(time, CUT) + late * np.maximum(time - CUT, 0)
        return (self.log_prevalences(v) * np.eye(K)[labels]).sum(axis=-1), cells, outcome

    def log_weights(self, v):
        weights = np.stack([sum(self.log_terms(v, self.data, np.full(N, c))) for c in range(K)], axis=-1)
        weights[..., 1, 1] -= np.inf if self.known else 0
        return weights

    def log_joint(self, v):
        total = self.log_weights(v)[range(N), v["labels"]].sum() + stats.dirichlet(ALPHA).logpdf(v["pi"])
        total += sum(law(v).logpdf(v[name]).sum() for name, (law, _) in self.priors().items())
        return total + self.select * stats.bernoulli(v["share"]).logpmf(v["relevant"]).sum()

    def events(self, v, data):
        terms = dict(
            zip(("prevalence", "cells", "outcome"), self.log_terms(v, data, v["labels"]), strict=True)
        )
        totals = {f"total {name}": term.sum(axis=1) for name, term in terms.items()}
        sizes = {
            f"size of {name}": (v[name].reshape(len(v["pi"]), -1) ** 2).sum(axis=1) for name in self.priors()
        }
        return v | terms | totals | sizes | {"together": v["labels"][:, 1:] == v["labels"][:, :-1]}

    def state(self, v):
        values = {name: link.value(v[name]) for name, (_, link) in self.block.unknowns.items()}
        if self.select:
            values |= {"relevant": v["relevant"], "relevant_share": logit(v["share"])}
        unknowns = self.model.joint.allocation.unknowns
        prevalence = {name: link.value(v[name.removeprefix("log_")]) for name, (_, link) in unknowns.items()}
        return State(v["labels"], prevalence, [self.block.selection.switch(values)])

    def drawn(self, state, before):
        (values,), v = state.profiles, before | {"labels": state.labels}
        for name, (_, link) in self.model.joint.allocation.unknowns.items():
            v[name.removeprefix("log_")] = link.variable(state.prevalence[name])
        v |= {name: link.variable(values[name]) for name, (_, link) in self.block.unknowns.items()}
        return v | (
            {"relevant": values["relevant"], "share": expit(values["relevant_share"])} if self.select else {}
        )
