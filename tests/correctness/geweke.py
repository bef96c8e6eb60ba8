"""Geweke's joint-distribution test.

Drawing data given the unknowns, and then moving the unknowns given the data, must leave their joint
distribution as it is. Many short chains each start from an exact draw of it, so they are independent
and need no warm-up however slowly they mix. The priors are given, and `Joint.on` keeps the scaling.
"""

from dataclasses import replace
from functools import cache

import numpy as np
import textbook
from scipy.special import expit, logit
from textbook import EXPOSURE
from tiny import LEVEL, SCORES

from omixture.model.joint import State
from omixture.verify.frequencies import estimate, judge

CHAINS = 300


def from_prior(rng, problem, size):
    """Draw labels, prevalences and each block's variables, without the library."""
    pi = rng.dirichlet(problem.alpha, size)
    labels, variables = (pi.cumsum(axis=1)[:, None] < rng.random((size, 5, 1))).sum(axis=2), {}
    for name, example in problem.examples.items():
        u = rng.random((2, size, problem.k + 1, 3))
        shared = {key: v[:, :1] for key, v in example.quantiles(u[:, :, :1]).items()}
        shared = {key: shared[key] for key in example.family.nonconjugate}
        drawn, share = example.quantiles(u, shared), rng.random(size)
        relevant = rng.random((size, 3)) < (share[:, None] if problem.select else 1)
        own = {"relevant": relevant.astype(int), "share": share} if problem.select else {}
        if name == "x" and problem.factors:
            own |= {"offset": drawn["mean"][:, 0], "precision": drawn["precision"][:, 0]}
            sigma = relevant / np.sqrt(3 * own["precision"])
            own["loadings"] = sigma[..., None] * rng.standard_normal((size, 3, SCORES))
            own |= textbook.draw_score_clusters(rng, size, problem.k, SCORES)
        else:
            for key in example.family.parameters:
                mask = relevant.reshape(size, 1, 3, *[1] * (drawn[key].ndim - 3))
                own[key] = np.where(mask, drawn[key][:, 1:], drawn[key][:, :1])
            own |= {key: value[:, 0] for key, value in shared.items()}
        variables[name] = own
    return labels, pi, variables


def data_given(rng, problem, labels, variables):
    values, draw = {}, np.arange(len(labels))[:, None]
    for name, example in problem.examples.items():
        v = variables[name]
        if "loadings" in v:
            covariance = np.linalg.inv(v["factor_precision"])[:, None]
            scores = textbook.draw_normal(rng, v["factor_mean"][draw, labels], covariance)
            x = rng.normal(v["offset"][:, None] + scores @ v["loadings"].mT, v["precision"][:, None] ** -0.5)
        else:
            own = {key: v[key][draw, labels] for key in example.family.parameters}
            own |= {key: v[key][:, None] for key in example.family.nonconjugate}
            x = example.cell(example.family, own, EXPOSURE[:, None]).rvs(random_state=rng)
        values[name] = np.where(np.isnan(problem.values[name]), np.nan, x)
    return values


def summaries(problem, labels, pi, variables, values):
    """Return functions of the unknowns, and of how well they fit the data, by name."""
    draw, fit = np.arange(len(labels)), problem.log_likelihood(variables, values)
    own = np.take_along_axis(fit, labels[..., None], axis=2)[..., 0]
    x, pairs = values["x"] / np.nanstd(problem.values["x"], axis=0), np.triu_indices(5, 1)
    distance = np.nansum(np.tanh(np.abs(x[:, pairs[0]] - x[:, pairs[1]])), axis=2)
    together = labels[:, pairs[0]] == labels[:, pairs[1]]
    found = {
        "distance within clusters": (distance * together).sum(axis=1),
        "distance between clusters": (distance * ~together).sum(axis=1),
        "regret": (fit.max(axis=2) - own).sum(axis=1),
        "pi": pi,
        "pi of own cluster": pi[draw, labels[:, 0]],
        "label": labels,
        "together": together,
        "fit": np.column_stack([own, own.sum(axis=1)]),
        "fit over average": (own - fit.mean(axis=2)).sum(axis=1),
    }
    for name, block in variables.items():
        found[f"{name} data"] = values[name][:, 1, 0]
        found |= {f"{name} {key}": block[key] for key in sorted(block)}
    # Rounding keeps a summary that is constant in theory from being split by noise.
    return {
        f"{name} [{i}]": column.round(9)
        for name, array in found.items()
        for i, column in enumerate(array.reshape(len(labels), -1).T.astype(float))
    }


@cache
def expected(problem, size):
    """Return the events' names, their thresholds and their frequencies in independent draws."""
    rng = np.random.default_rng(0)
    labels, pi, variables = from_prior(rng, problem, size)
    found = summaries(problem, labels, pi, variables, data_given(rng, problem, labels, variables))
    cuts = [
        (name, cut)
        for name, column in found.items()
        for cut in np.unique(np.quantile(column, [0.15, 0.5, 0.85], method="lower"))
    ]
    return cuts, estimate(np.column_stack([found[name] <= cut for name, cut in cuts])[None])


def carried(block, v):
    """Return, on the sampler's scale, the values that a sweep reads before it redraws them."""
    values = {key: np.log(v[key]) for key in block.family.nonconjugate}
    if block.select:
        values |= {"relevant": v["relevant"], "relevant_share": logit(v["share"])}
    if "loadings" in v:
        scale = block.family.scale
        values |= {
            "offset": (v["offset"] - block.family.centre) / scale,
            "precision": np.log(v["precision"] * scale**2),
            "loadings": v["loadings"] / scale[:, None],
            "factor_mean": v["factor_mean"],
            "factor_precision": v["factor_precision"],
        }
    return values


def with_values(joint, values):
    blocks = {}
    for b in joint.observations:
        # A block numbers each feature's own levels from zero.
        first = b.family.allowed.argmax(axis=1) if b.family.level_names() else 0
        blocks[b.name] = replace(b.block, values=values[b.name][b.block.rows] - first)
    return joint.on(replace(joint.data, blocks=blocks))


def one(nested, index):
    return {key: one(v, index) if isinstance(v, dict) else v[index] for key, v in nested.items()}


def stacked(items, join=np.array):
    if isinstance(items[0], dict):
        return {key: stacked([item[key] for item in items], join) for key in items[0]}
    return join(items)


def geweke(problem, new_sweep, effort=1, steps=3):
    """Run the test. `new_sweep()` makes one chain's ``sweep(rng, joint, state)``."""
    rng, joint = np.random.default_rng(1), problem.joint
    labels, _, variables = from_prior(rng, problem, CHAINS * min(effort, 4))
    states = [
        State(z, {}, [carried(block, one(variables[block.name], c)) for block in joint.components])
        for c, z in enumerate(labels)
    ]
    sweeps, history = [new_sweep() for _ in states], []
    for _ in range(steps * -(-effort // 2)):
        values = data_given(rng, problem, labels, variables)
        states = [
            sweep(rng, with_values(joint, one(values, c)), states[c])[0] for c, sweep in enumerate(sweeps)
        ]
        labels = np.array([state.labels for state in states])
        pi = np.exp([state.prevalence["log_pi"] for state in states])
        for b, block in enumerate(joint.components):
            drawn = stacked([state.profiles[b] for state in states])
            known = block.variables(drawn)
            if block.select:
                known |= {"relevant": drawn["relevant"], "share": expit(drawn["relevant_share"])}
            variables[block.name] = {key: known[key] for key in variables[block.name]}
        history.append(summaries(problem, labels, pi, variables, values))

    cuts, reference = expected(problem, 10_000 * effort)
    found = stacked(history, np.column_stack)
    events = np.stack([found[name] <= cut for name, cut in cuts], axis=-1)
    return judge([f"{name} <= {cut:.3g}" for name, cut in cuts], estimate(events), reference, LEVEL)
