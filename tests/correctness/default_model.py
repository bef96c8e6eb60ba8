"""The default factor model written out again with SciPy, on five samples, in the data's units."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
import textbook
from scipy import stats
from scipy.special import expit, logit

import omixture as om
from omixture.model.joint import State

N, P, K, DEGREES = 5, 3, 2, 4.0
ALPHA = np.array([0.7, 1.6])
#: How many samples the prior of the scores' covariance is worth.
PRIOR_SAMPLES = 10
REAL = om.Normal(0.3, 0.5, 3.0, 2.0, factors=1, tails=True, degrees=DEGREES)
#: Each kind of block: its family, and how it records a Normal value.
KINDS = {
    "real": (REAL, lambda y: y),
    "limited": (replace(REAL, floors=True), lambda y: y.clip(-0.4, 1.2)),
    "logged": (replace(REAL, floors=True, transform="log"), lambda y: np.exp(y) * (y > -0.7)),
    "binary": (om.Bernoulli(factors=1, degrees=DEGREES), lambda y: 1.0 * (y > 0.2)),
    "ordinal": (om.Ordinal(factors=1, degrees=DEGREES), lambda y: 1.0 * np.digitize(y, [-0.5, 0.6])),
}


@dataclass(frozen=True)
class Design:
    """Blocks named after their kinds. Each lacks a different sample and, unless `complete`, two cells."""

    kinds: tuple[str, ...]
    shared: int = 0
    select: bool = False
    complete: bool = False
    weight: float = 1.0
    #: Whether the working scale draws the tails in. Simulated values would overflow on their way back.
    drawn_in: bool = False
    covariates: bool = False

    def __str__(self):
        flags = [name for name in ("shared", "select", "complete", "covariates") if getattr(self, name)]
        return "-".join([*self.kinds, *flags, *[f"weight{self.weight}"] * (self.weight != 1)])

    @cached_property
    def model(self):
        """The scales and priors are settled on forty samples, of which the first five are then kept."""
        rng, tables = np.random.default_rng(0), {}
        for b, kind in enumerate(self.kinds):
            x = KINDS[kind][1](rng.normal(size=(40, 1)) + rng.normal(size=(40, P)))
            x[2, 0] *= 30 if self.drawn_in and kind in ("real", "logged") else 1
            x[3 - 3 * b] = np.nan
            if not self.complete:
                x[1, 1] = x[4, 2] = np.nan
            tables[kind] = pd.DataFrame(x, [f"s{i:02}" for i in range(40)], ["f", "g", "h"])
        options = {"alpha": ALPHA, "select_features": self.select, "shared_factors": self.shared}
        options["covariates"] = clinic(rng) if self.covariates else None
        model = om.Mixture(tables, K, families={kind: KINDS[kind][0] for kind in tables}, **options)
        resolved = model._resolve()
        components = [
            replace(c, weight=self.weight if b == 0 else 1.0) for b, c in enumerate(resolved.joint.components)
        ]
        for c in components:
            if not self.drawn_in and isinstance(c.family, om.Normal):
                c.observed = replace(c.observed, family=replace(c.family, knees=None))
        five = replace(resolved.joint, components=components).take(np.arange(N))
        five = five.on(replace(five.data, study=replace(five.data.study, predictors=None)))
        model._resolved = resolved._replace(joint=five, pilot=five, rows=np.arange(N))
        return model

    @property
    def joint(self):
        return self.model.joint.fresh()

    @cached_property
    def data(self):
        return {o.name: o.for_every_sample(o.block.values) for o in self.joint.observations}

    def from_prior(self, rng, size):
        """Draw every unknown. Each block's variables have a row for every sample, and come under its name."""
        pi = rng.dirichlet(ALPHA, size)
        labels = (rng.random((size, N)) < pi[:, 1:]).astype(np.intp)
        drawn = {"labels": labels, "pi": pi, "shared": rng.normal(size=(size, N, self.shared))}
        for block in self.joint.components:
            laws, own = priors(block), {"share": rng.random(size)}
            own["relevant"] = 1 * (rng.random((size, P)) < (own["share"][:, None] if self.select else 1))
            own["precision"] = laws["precision"](own).rvs((size, P), rng)
            own["factor_precision"] = laws["factor_precision"](own).rvs(size, rng)
            own["offset"] = laws["offset"](own).rvs(random_state=rng)
            own["loadings"] = laws["loadings"](own).rvs((size, P, 2), rng) * own["relevant"][..., None]
            within = np.linalg.inv(own["factor_precision"])[:, None]
            own["factor_mean"] = textbook.draw_normal(rng, np.zeros((size, K, 2)), 10 * within)
            own["shared_loadings"] = textbook.draw_normal(rng, np.zeros((size, self.shared, 2)), within)
            own["regressors"] = np.tile(block.observed.every_regressor, (size, 1, 1))
            d = own["regressors"].shape[2]
            own["slopes"] = laws["slopes"](own).rvs((size, P, d), rng)
            own["score_slopes"] = textbook.draw_normal(rng, np.zeros((size, d, 2)), within)
            drawn[block.name] = own | local_unknowns(rng, block, own, labels, drawn["shared"])
        return drawn

    def data_given(self, rng, drawn):
        data = {}
        for block in self.joint.components:
            y = cell_law(drawn[block.name]).rvs(random_state=rng)
            data[block.name] = np.where(np.isnan(self.data[block.name]), np.nan, recorded(block.family, y))
        return data

    def on(self, data):
        return with_values(self.model.joint, data)

    def events(self, drawn, data):
        """Return functions of the unknowns, and of how well they fit each other and the data, by name."""
        labels, found = drawn["labels"], {name: drawn[name] for name in ("labels", "pi", "shared")}
        found["together"] = labels[:, 1:] == labels[:, :-1]
        for block in self.joint.components:
            own, rows, x = drawn[block.name], block.observed.block.rows, data[block.name]
            deviations = (
                own["scores"]
                - drawn["shared"] @ own["shared_loadings"]
                - own["regressors"] @ own["score_slopes"]
            )[:, rows, None]
            deviations = deviations - own["factor_mean"][:, None]
            distances = np.einsum("sica,sab,sicb->sic", deviations, own["factor_precision"], deviations)
            distance = np.take_along_axis(distances, labels[:, rows, None], axis=2)[..., 0]
            fit = log_cells(block.family, x, cell_law(own))[:, rows]
            along = own["scores"][:, rows] @ own["factor_precision"] @ own["shared_loadings"].mT
            derived = {
                "distance": np.column_stack([distance, np.log(distance).sum(axis=1)]),
                "regret": (distance - distances.min(axis=2)).sum(axis=1),
                "fit": np.column_stack([fit, fit.sum(axis=1)]),
                "shared and scores": (np.tanh(along) * drawn["shared"][:, rows]).sum(axis=1),
                "size of the shared factors": (drawn["shared"] ** 2).sum(axis=1),
                "all noise scales": np.log(own["noise_scale"][:, rows]).sum(axis=1),
                "data": x[:, 1, 0],
            }
            own = own | {name: own[name][:, rows] for name in ("scores", "noise_scale")}
            found |= {f"{block.name} {name}": value for name, value in (own | derived).items()}
        return found

    def state(self, drawn):
        """Convert one draw to the sampler's form."""
        profiles = []
        for block in self.joint.components:
            own, rows = drawn[block.name] | {"shared": drawn["shared"]}, block.observed.block.rows
            values = {
                name: link.value(own[name][rows] if dims[0] == "row" else own[name])
                for name, (dims, link) in block.unknowns.items()
            }
            if self.select:
                values |= {"relevant": own["relevant"], "relevant_share": logit(own["share"])}
            profiles.append(block.selection.switch(values))
        return State(drawn["labels"], {"log_pi": np.log(drawn["pi"])}, profiles)

    def drawn(self, state, before):
        """Undo `state`. What the sampler does not have is taken from `before`."""
        drawn = before | {"labels": state.labels, "pi": np.exp(state.prevalence["log_pi"])}
        for block, values in self.joint.paired(state.profiles):
            own, found = dict(before[block.name]), block.variables(values)
            for name, (dims, _) in block.unknowns.items():
                (drawn if name == "shared" else own)[name] = (
                    block.observed.for_every_sample(found[name], 1.0) if dims[0] == "row" else found[name]
                )
            if self.select:
                own |= {"relevant": values["relevant"], "share": expit(values["relevant_share"])}
            drawn[block.name] = own
        return drawn

    def log_weights(self, drawn):
        """Return log p(z_i = c, scores_i, x_i | everything else) for one draw."""
        total = np.tile(np.log(drawn["pi"]), (N, 1))
        for block in self.joint.components:
            own, x = drawn[block.name], self.data[block.name]
            cells = log_cells(block.family, x, cell_law(own))
            for i in block.observed.block.rows:
                means = own["factor_mean"] + drawn["shared"][i] @ own["shared_loadings"]
                means += own["regressors"][i] @ own["score_slopes"]
                total[i] += cells[i] + [log_scores(own, block.weight, i, mean) for mean in means]
        return total

    def log_joint(self, drawn):
        total = self.log_weights(drawn)[range(N), drawn["labels"]].sum()
        total += stats.dirichlet(ALPHA).logpdf(drawn["pi"]) + stats.norm.logpdf(drawn["shared"]).sum()
        for block in self.joint.components:
            own, within = drawn[block.name], np.linalg.inv(drawn[block.name]["factor_precision"])
            total += sum(law(own).logpdf(own[name]).sum() for name, law in priors(block).items())
            total += textbook.log_normal(own["factor_mean"], 0, 10 * within).sum()
            total += textbook.log_normal(own["shared_loadings"], 0, within).sum()
            total += textbook.log_normal(own["score_slopes"], 0, within).sum()
            if isinstance(block.family, om.Normal):
                total += SCALE.logpdf(own["noise_scale"][block.observed.block.rows]).sum()
            if self.select:
                total += stats.bernoulli(own["share"]).logpmf(own["relevant"]).sum()
        return total


SCALE = stats.gamma(DEGREES / 2, scale=2 / DEGREES)


def clinic(rng):
    ids = [f"s{i:02}" for i in range(40)]
    return pd.DataFrame({"batch": np.resize(list("abcab"), 40), "age": rng.normal(50, 10, 40)}, ids)


def with_values(joint, data):
    blocks = {o.name: replace(o.block, values=data[o.name][o.block.rows]) for o in joint.observations}
    return joint.on(replace(joint.data, blocks=blocks))


def priors(block):
    family = block.family if isinstance(block.family, om.Normal) else om.Normal(0.0, 0.25, 2.0, 1.0)
    variance = block.family.factor_variance / P
    return {
        "precision": lambda v: stats.gamma(family.shape, scale=1 / family.rate),
        "offset": lambda v: stats.norm(family.mean, (family.mean_weight * v["precision"]) ** -0.5),
        "slopes": lambda v: stats.norm(0, v["precision"][..., None] ** -0.5),
        "loadings": lambda v: stats.norm(0, np.sqrt(variance / v["precision"])[..., None]),
        "factor_precision": lambda v: stats.wishart(4 + PRIOR_SAMPLES, np.eye(2) / (1 + PRIOR_SAMPLES)),
    }


def local_unknowns(rng, block, own, labels, shared):
    """Draw each sample's scores and noise scale, given stacks of everything else."""
    mean = np.take_along_axis(own["factor_mean"], labels[..., None], axis=1) + shared @ own["shared_loadings"]
    mean += own["regressors"] @ own["score_slopes"]
    within = np.linalg.inv(own["factor_precision"])[:, None] / SCALE.rvs((*labels.shape, 1, 1), rng)
    noise = SCALE.rvs(labels.shape, rng) if isinstance(block.family, om.Normal) else np.ones(labels.shape)
    return {"scores": textbook.draw_normal(rng, mean, within), "noise_scale": noise}


def log_scores(own, weight, i, mean):
    """Return the density of a sample's scores. A weight is a power of their Normal density given their scale."""
    f, within = own["scores"][i], np.linalg.inv(own["factor_precision"])
    if weight == 1:
        return stats.multivariate_t(mean, within, df=DEGREES).logpdf(f)
    v = np.geomspace(1e-9, 100, 2000)
    given = weight * textbook.log_normal(f, mean, within / v[:, None, None])
    given += (1 - weight) * textbook.log_normal(f, 0, np.eye(2) / v[:, None, None])
    return np.log(np.trapezoid(np.exp(given) * SCALE.pdf(v) * v, np.log(v)))


def cell_law(own):
    mean = (
        own["offset"][..., None, :]
        + own["regressors"] @ own["slopes"].mT
        + own["scores"] @ own["loadings"].mT
    )
    return stats.norm(mean, (own["noise_scale"][..., None] * own["precision"][..., None, :]) ** -0.5)


def recorded(family, y):
    if not isinstance(family, om.Normal):
        return (y[..., None, :] > family.thresholds[1:-1]).sum(axis=-2).astype(float)
    if family.limits is None:
        return y
    floor, lowest, highest, ceiling = family.limits
    return np.where(y < lowest, floor, np.where(y > highest, ceiling, y))


def working(family, x):
    """Take any log, and then draw the tails in."""
    if family.bends is not None:
        x = np.log((x - family.bends[0]) / family.bends[1])
    if family.knees is None:
        return x
    knee, unit = np.clip(x, *family.knees[:2]), 1.5 * family.knees[2]
    return knee + unit * np.arcsinh(np.arcsinh((x - knee) / unit))


def log_cells(family, x, law):
    """Return each row's log-likelihood, given the law of its Normal values."""
    if not isinstance(family, om.Normal):
        low, high = (family.thresholds[np.nan_to_num(x).astype(int) + up, range(P)] for up in (0, 1))
        cells = np.log(np.where(low > law.mean(), law.sf(low) - law.sf(high), law.cdf(high) - law.cdf(low)))
        return np.sum(cells, axis=-1, where=~np.isnan(x))
    lowest, highest = (-np.inf, np.inf) if family.limits is None else family.limits[1:3]
    y, slope = (working(family, x.clip(lowest, highest) + step) for step in (0, 1e-7))
    exact = law.logpdf(y) + np.log((slope - y) / 1e-7)
    cells = np.where(x < lowest, law.logcdf(y), np.where(x > highest, law.logsf(y), exact))
    return np.sum(cells, axis=-1, where=~np.isnan(x))
