"""Batches, and other levels of a covariate, that a fit has not seen.

Such a batch's effect is estimated from its own new samples, under the prior that the fitted batches had.
"""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import logsumexp, softmax

from omixture.data.covariates import Covariates, Term
from omixture.data.designing import Unseen
from omixture.model.joint import Joint, State
from omixture.numerics.adjusting import least_squares
from omixture.results.draws import Draws
from omixture.results.parts import affordable_rows, pick

#: Rounds of assigning the samples and re-estimating the effects.
ROUNDS = 8


def with_new_levels(draws: Draws, joint: Joint, unseen: Unseen) -> tuple[Draws, Joint]:
    """Give each new level of these covariates a regressor of its own, which is zero for the fitted samples."""
    if not unseen:
        return draws, joint
    wider = _widened(joint, unseen)
    groups = (
        pd.DataFrame(dict(enumerate(unseen.values())))
        .groupby(list(range(len(unseen))), dropna=False)
        .ngroup()
        .to_numpy()
    )
    most = affordable_rows(joint.width) // 2
    rows = np.sort(
        np.concatenate([pick(draws, np.flatnonzero(groups == g), most) for g in np.unique(groups)])
    )
    slopes = _estimated(wider.take(rows), draws.states[-1], groups[rows])
    fitted = _widened(draws.joint, unseen, np.zeros(draws.joint.n))
    return replace(draws, joint=fitted, states=[_with_slopes(state, slopes) for state in draws.states]), wider


def _widened(joint: Joint, unseen: Unseen, zeros: np.ndarray | None = None) -> Joint:
    components, covariates = list(joint.components), {}
    for b, model in enumerate(components):
        if own := model.observed.covariates:
            terms, values, scales = list(own.terms), [own.values], [model.observed.effect_scale]
            for term, scale in zip(own.terms, own.by_term(scales[0]), strict=True):
                new = unseen.get((model.name, term.name), pd.Series())
                for level in new.dropna().unique():
                    # One level's own effect has half the variance of a difference between two.
                    terms.append(Term(f"{term.name}: {level}", (), (0.0,), np.sqrt(2)))
                    values.append((new == level).to_numpy(float) if zeros is None else zeros)
                    scales.append(scale[:1])
            covariates[model.name] = wider = Covariates(tuple(terms), np.column_stack(values))
            components[b] = model.on(
                replace(model.observed, covariates=wider, effect_scale=np.concatenate(scales))
            )
    allocation = replace(joint.allocation, study=replace(joint.allocation.study, covariates=covariates))
    return replace(joint, components=components, allocation=allocation)


def _with_slopes(state: State, slopes: list[np.ndarray | None]) -> State:
    profiles = []
    for values, new in zip(state.profiles, slopes, strict=True):
        profiles.append(values := dict(values))
        if new is not None:
            values["slopes"] = np.hstack([values["slopes"], new])
            if "score_slopes" in values:
                values["score_slopes"] = np.pad(values["score_slopes"], [(0, new.shape[1]), (0, 0)])
    return state._replace(profiles=profiles)


def _estimated(joint: Joint, state: State, groups: np.ndarray) -> list[np.ndarray | None]:
    """Estimate the new slopes by EM, in which each group of samples with the same new levels has its own prevalences.

    A batch may hold every cluster and lie far off, or hold one and lie near. So there are two starts, and each group
    keeps the labels of the one that explains it better.
    """
    members, pi = np.eye(groups.max() + 1)[groups], np.exp(state.prevalence["log_pi"])
    start = [
        np.zeros((len(own["slopes"]), c.observed.regressors.shape[1] - own["slopes"].shape[1]))
        if "slopes" in own
        else None
        for c, own in joint.paired(state.profiles)
    ]

    def assigned(slopes: list, membership: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        shares = (members.T @ membership + pi) / (members.sum(axis=0)[:, None] + 1)
        weights = joint.marginal_log_likelihood(_with_slopes(state, slopes).profiles) + np.log(shares)[groups]
        return softmax(weights, axis=1), logsumexp(weights, axis=1)

    def climbed(membership: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        slopes = start
        for _ in range(ROUNDS):
            slopes, cost = _refitted(joint, state, slopes, membership)
            membership, fit = assigned(slopes, membership)
        return membership, members.T @ (fit - cost)

    usual = np.tile(pi, (joint.n, 1))
    (far, far_score), (near, near_score) = climbed(usual), climbed(assigned(start, usual)[0])
    membership, slopes = np.where((far_score > near_score)[groups, None], far, near), start
    for _ in range(ROUNDS):
        slopes = _refitted(joint, state, slopes, membership)[0]
    return slopes


def _refitted(joint: Joint, state: State, slopes: list, membership: np.ndarray) -> tuple[list, np.ndarray]:
    """Regress the residuals on the new levels. Also share minus the slopes' log prior among those levels' samples."""
    found, cost, profiles = list(slopes), np.zeros(joint.n), _with_slopes(state, slopes).profiles
    for b, (model, values) in enumerate(joint.paired(profiles)):
        if slopes[b] is not None and slopes[b].size and len(model.observed.block.rows):
            new = model.observed.regressors[:, -slopes[b].shape[1] :]
            residuals, variances = model.residuals(values, membership)
            found[b] = least_squares(residuals + new @ slopes[b].T, new, np.ones(new.shape[1]))
            shares = (new != 0) / np.count_nonzero(new, axis=0).clip(1)
            cost[model.observed.block.rows] += shares @ (found[b].T ** 2 @ (1 / variances)) / 2
    return found, cost
