"""Geweke's test, and a chain's balance under PyMC's logp, for a problem like `default_model.Design`."""

from functools import cache

import numpy as np
from default_model import N
from geweke import one, stacked
from scipy import stats
from scipy.special import expit
from tiny import LEVEL

from omixture.inference import gibbs
from omixture.model.declaration import layout_of
from omixture.verify.frequencies import estimate, judge


def one_draw(problem):
    return one(problem.from_prior(np.random.default_rng(0), 2), 0)


def columns(problem, drawn, data):
    return {
        f"{name} [{i}]": column
        for name, array in problem.events(drawn, data).items()
        for i, column in enumerate(array.reshape(len(array), -1).T.astype(float))
    }


@cache
def reference(problem, size):
    rng = np.random.default_rng(0)
    found = columns(problem, drawn := problem.from_prior(rng, size), problem.data_given(rng, drawn))
    cuts = [
        (name, cut)
        for name, column in found.items()
        for cut in np.unique(np.quantile(column, [0.15, 0.5, 0.85], method="lower"))
    ]
    return cuts, estimate(np.column_stack([found[name] <= cut for name, cut in cuts])[None])


def geweke(problem, sweep, effort):
    """Start many chains from the joint distribution. Redraw the data, then make two sweeps, and repeat."""
    rng, history = np.random.default_rng(1), []
    drawn = problem.from_prior(rng, chains := 600 * min(effort, 4))
    for _ in range(max(effort // 2, 1)):
        data, moved = problem.data_given(rng, drawn), []
        for c in range(chains):
            own, state = problem.on(one(data, c)), problem.state(before := one(drawn, c))
            moved.append(problem.drawn(sweep(rng, own, sweep(rng, own, state)), before))
        history.append(columns(problem, drawn := stacked(moved), data))
    cuts, expected = reference(problem, 10_000 * effort)
    found = stacked(history, np.column_stack)
    occurred = np.stack([found[name] <= cut for name, cut in cuts], axis=-1)
    return judge([f"{name} <= {cut:.3g}" for name, cut in cuts], estimate(occurred), expected, LEVEL)


def whole_sweep(rng, joint, state, move=None):
    return gibbs.sweep(rng, joint, state, move)[0]


def imbalance(problem, move, draws):
    """Return the least p-value of the draws' coming from the PyMC model's density.

    If they do, then for any shift of a point, Barker's acceptance probability has the same mean as for the
    opposite shift. A shift of the labels flips one, and there the mean is that of the label itself.
    """
    rng, joint, model = np.random.default_rng(1), problem.joint, problem.model.to_pymc()
    logp, layout, state, points = (
        model.compile_logp(),
        layout_of(model, joint),
        problem.state(one_draw(problem)),
        [],
    )
    for _ in range(200 + draws):
        state = gibbs.sweep(rng, joint, state, move)[0]
        points.append(layout.write({"z": None}, state))
    real = [name for name, value in points[0].items() if value.dtype.kind == "f"]
    shifts = [(name, 0.3 * rng.normal(size=points[0][name].shape)) for name in 3 * real]
    differences = []
    for point in points[200:]:
        here = logp(point)
        both = [
            [logp(point | {name: point[name] + sign * shift}) for sign in (1, -1)] for name, shift in shifts
        ]
        flipped = np.array([logp(point | {"z": point["z"] ^ (np.arange(N) == i)}) for i in range(N)])
        labels = expit(flipped - here) * (1 - 2 * point["z"])
        differences.append([*np.diff(expit(np.array(both) - here))[:, 0], *labels])
    batches = np.reshape(differences, (40, -1, len(differences[0]))).mean(axis=1)
    return batches.shape[1] * stats.ttest_1samp(batches, 0).pvalue.min()
