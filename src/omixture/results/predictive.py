"""The data as the fit would predict them, and their probability, both in the form in which they were given."""

from typing import cast

import numpy as np
import xarray as xr
from scipy.special import logsumexp

from omixture.data.designs import as_dense
from omixture.errors import InputError
from omixture.model.joint import Joint, State
from omixture.model.names import coordinates, observed_variable
from omixture.model.observation import LogNormalised
from omixture.numerics.memory import available_memory
from omixture.numerics.threads import mapper
from omixture.results.draws import Draws, labelled
from omixture.results.parts import alone, chunks, generator

#: By default, as many draws as hold this many cells, but as many as ArviZ needs to smooth LOO's weights.
CELLS, FEWEST_DRAWS = 25_000_000, 25
#: Rounding is averaged over as many states as hold this many cells, up to a limit.
ROUNDING_CELLS, ROUNDING_STATES = 3_000_000, 50


def predictive(draws: Draws, count: int | None) -> xr.DataTree:
    """Draw each observed cell afresh, given a state and the sample's label and factor scores under it."""
    joint, rng, cells = draws.joint, generator(draws), draws.joint.n * draws.joint.width
    states = draws.some_states(count or max(CELLS // cells, FEWEST_DRAWS))
    if (needed := 16 * cells * (len(states) + 4)) > available_memory():
        raise InputError(
            f"{len(states)} dense replicates of these data need {needed / 1e9:,.1f} GB, which is more than is free. "
            "Ask for fewer `draws`, or use `fit.check()`."
        )
    pi = np.exp([state.prevalence["log_pi"] for state in states])
    z = np.array([state.labels for state in states])
    posterior = {"pi": (("chain", "draw", "cluster"), pi[None]), "z": (("chain", "draw", "obs"), z[None])}
    groups: dict[str, dict] = {"posterior_predictive": {}, "log_likelihood": {}, "observed_data": {}}
    joint = joint.take(np.arange(joint.n))
    states = [joint.with_locals(rng, state) for state in states]
    for b, component in enumerate(joint.components):
        observed, (name, dims) = component.observed, observed_variable(joint, component.name)
        data = observed.for_every_sample(as_dense(observed.block.values))
        replicates, log_likelihood = np.empty((2, 1, len(states), *data.shape))
        for s, state in enumerate(states):
            variables = component.cells_given_data(rng, state.profiles[b], state.labels)
            replicates[0, s] = observed.to_data(observed.simulate(rng, variables, observed.exposure))
            log_likelihood[0, s] = component.cell_weight * observed.log_probability(variables)
        replicates[:, :, np.isnan(data)] = np.nan
        groups["posterior_predictive"][name] = (("chain", "draw", *dims), replicates)
        groups["log_likelihood"][name] = (("chain", "draw", *dims), log_likelihood)
        groups["observed_data"][name] = (dims, data)
    coords = coordinates(joint) | {"chain": [0], "draw": np.arange(len(states))}
    groups["posterior"] = posterior
    return xr.DataTree.from_dict({name: labelled(group, coords) for name, group in groups.items()})


def count_rounding(draws: Draws, with_jacobian: bool = False) -> None:
    """Turn the fit's log density of any log-normalised counts into the log probability of the counts.

    Each sample's is raised by log E[P(counts | unknowns) / density(counts | unknowns)], over the posterior.
    Being the same at every draw, that leaves LOO's weights those of the density that was fitted. And since
    the posterior is the leave-one-out posterior times that density, LOO then estimates the log probability
    of the counts themselves. The mean is over few states, so it errs low.
    """
    joint, idata, rng = draws.joint, draws.idata, generator(draws)
    blocks = [b for b, observed in enumerate(joint.observations) if isinstance(observed, LogNormalised)]
    if not blocks or "log_likelihood" not in idata.children:
        return
    cells = sum(int(np.prod(joint.observations[b].block.values.shape)) for b in blocks)
    states = draws.some_states(int(np.clip(ROUNDING_CELLS // cells, 1, ROUNDING_STATES)))
    log_ratios = np.zeros((len(states), joint.n))

    def change(part: Joint, state: State, rng: np.random.Generator) -> np.ndarray:
        component, observed = part.components[0], cast(LogNormalised, part.observations[0])
        variables = component.cells_given_data(rng, part.with_locals(rng, state).profiles[0], state.labels)
        found = observed.log_rounding(variables)
        return component.cell_weight * (found + observed.log_jacobian if with_jacobian else found)

    for b in blocks:
        for rows, part in chunks(alone(joint, b), ROUNDING_CELLS // 3, joint.observations[b].block.rows):
            own = [State(state.labels[rows], {}, [state.profiles[b]]) for state in states]
            jobs = zip(own, rng.spawn(len(states)), strict=True)
            log_ratios[:, rows] += list(mapper(None, part.fresh())(change, jobs))
    draws.rounding = correction = logsumexp(log_ratios, axis=0, b=1 / len(states))
    idata["log_likelihood"]["data"].to_numpy()[:] += correction[draws.seen]
    idata["sample_stats"]["data_logp"].to_numpy()[:] += correction.sum()
