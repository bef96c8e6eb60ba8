"""Runs a variational method from several starts, and draws from the best."""

from collections.abc import Callable
from functools import partial, reduce
from itertools import batched
from typing import Any, cast

import numpy as np
import xarray as xr

from omixture.families.base import Values
from omixture.inference import cavi
from omixture.inference.agreement import adjusted_rand
from omixture.inference.chunks import chunked_update
from omixture.inference.gibbs import Assignment, assign, draw_labels
from omixture.inference.plan import SECONDS, Plan
from omixture.inference.recorder import Log, Record, Recorder, batch_size
from omixture.inference.search import Search
from omixture.inference.start import Start
from omixture.model.joint import Joint, State
from omixture.model.points import stacked
from omixture.numerics.threads import mapper, using

#: Draws from coordinate ascent that set ADVI's start, and from ADVI that its probabilities average over.
START_DRAWS = 40
#: Searched partitions with this adjusted Rand index lead to one optimum.
SAME_START = 0.97


def approximate(start: Start, plan: Plan, advi_for: Callable, client: Any) -> tuple[Record, xr.Dataset, bool]:
    """Run coordinate ascent and, for ``"advi"``, go on from its result with the optimiser that `advi_for` gives.

    Return the draws as one chain, the history of the optimisation, and whether it levelled off.
    """
    joint = start.joint
    rng, *streams = np.random.default_rng(plan.seed).spawn(plan.chains + 1)
    ascents = _ascents(start, streams, client)
    best = max(ascents, key=cavi.score)
    record = {"start_elbo": ("start", [ascent.elbo[-1] for ascent in ascents])}
    record["agreement"] = ("start", [adjusted_rand(best.labels, ascent.labels) for ascent in ascents])
    if joint is not start.pilot:
        best = cavi.ascend(joint, best.q, expect=chunked_update(joint, client))
    draw: Callable = partial(cavi.sample, joint=joint, q=best.q, labels=best.labels)
    membership, elbo, converged = best.membership, best.elbo, best.converged

    if plan.method == "advi":
        likeliest = cavi.with_likeliest_features(best.q)
        draws = [joint.with_locals(rng, draw(rng, q=likeliest)) for _ in range(START_DRAWS)]
        draw, elbo, converged = advi_for(draws[0]).run(rng, draws)
        count = int(np.clip(SECONDS / joint.marginal_cost, START_DRAWS // 4, max(plan.draws, START_DRAWS)))
        membership = reduce(np.add, (_assign(joint, draw(rng)).probabilities for _ in range(count))) / count

    recorder = Recorder(joint, joint.allocation.classes, plan.draws, membership=membership)
    log = Log(plan.draws)
    anchor: Any = plan.pointwise and joint.estimated(draw(rng).profiles, best.labels)
    for batch in batched(range(plan.draws), batch_size(joint)):
        states = [draw(rng) for _ in batch]
        labels = np.array([draw_labels(rng, membership) for _ in batch])
        prevalence = stacked([state.prevalence for state in states])
        profiles = list(map(stacked, zip(*(state.profiles for state in states), strict=True)))
        densities: Any = plan.pointwise and stacked(
            [_assign_like(joint, s, anchor)._asdict() for s in states]
        )
        assignments = Assignment(**densities) if densities else None
        log.add(recorder.add(State(labels, prevalence, profiles), assignments))
    optimisation = xr.Dataset(record | {"elbo": ("iteration", elbo)})
    indices = {dim: np.arange(size) for dim, size in optimisation.sizes.items()}
    return log.finish(membership), optimisation.assign_coords(indices), converged


def _assign(joint: Joint, state: State) -> Assignment:
    return assign(joint, state.prevalence, joint.marginal_log_likelihood(state.profiles))


def _assign_like(joint: Joint, state: State, anchor: list[Values]) -> Assignment:
    """Use the scales that were estimated at another draw. Censored cells' expansion cannot be borrowed."""
    if any(component.local and component.censored for component in joint.components):
        return assign(joint, state.prevalence, joint.marginal_log_likelihood(state.profiles, state.labels))
    pairs = zip(joint.components, state.profiles, anchor, strict=True)
    profiles = [component.like(own, other) if component.local else own for component, own, other in pairs]
    return assign(joint, state.prevalence, joint.log_likelihood(profiles))


def _ascents(start: Start, streams: list[np.random.Generator], client: Any) -> list[cavi.Ascent]:
    """Ascend on the pilot samples from each stream's start. Searches that end at one partition share an ascent."""
    run = mapper(client, start.on_pilot() if client else start)
    if not start.search:
        return list(run(_from_unsearched, zip(streams)))
    distinct, places = list[np.ndarray](), list[list[int]]()
    for rivals in run(_rivals, zip(streams)):
        places.append([])
        for labels in rivals:
            same = (
                place for place, other in enumerate(distinct) if adjusted_rand(labels, other) >= SAME_START
            )
            places[-1].append(place := next(same, len(distinct)))
            distinct += [labels] * (place == len(distinct))
    ascents = list(run(_from_rival, zip(distinct)))
    return [max((ascents[place] for place in own), key=cavi.score) for own in places]


@using(1)
def _from_unsearched(start: Start, rng: np.random.Generator) -> cavi.Ascent:
    return cavi.ascend(start.pilot, start.approximation(rng))


@using(1)
def _rivals(start: Start, rng: np.random.Generator) -> list[np.ndarray]:
    return start.rivals(rng, cast(Search, start.search))


@using(1)
def _from_rival(start: Start, labels: np.ndarray) -> cavi.Ascent:
    return start.ascended(cast(Search, start.search), labels, cavi.MAX_ITERATIONS)
