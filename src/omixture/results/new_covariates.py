"""New samples' covariates, including batches that a fit has not seen.

Such a batch's effect is estimated from its own new samples, under the prior that the fitted batches had.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logsumexp, softmax

from omixture.data.blocks import Dataset
from omixture.data.covariates import MISSING, MOST_COLUMNS, Covariates, Term
from omixture.data.designing import by_block
from omixture.data.sample_table import aligned
from omixture.data.study import Study
from omixture.errors import InputError
from omixture.io.tables import count, some
from omixture.model.joint import Joint, State
from omixture.numerics.adjusting import least_squares
from omixture.results.draws import Draws
from omixture.results.parts import affordable_rows, pick

#: Rounds of assigning the samples and re-estimating the effects.
ROUNDS = 8


def with_covariates(
    draws: Draws, data: Dataset, covariates: Any, predictors: Any
) -> tuple[Draws, Joint, list[str]]:
    """Apply a fit to new data. Return it with effects for any new levels, its model on the data, and notes."""
    fitted, notes = draws.joint.allocation.study, list[str]()
    if not fitted.predictors:
        if covariates is not None or predictors is not None:
            raise InputError("This fit has no covariates or predictors, so the new samples need none.")
        return draws, draws.joint.on(data), notes
    given = [*by_block(covariates, data).values(), *([] if predictors is None else [predictors])]
    table = _table([aligned(one, data.samples, "covariates")[0] for one in given], fitted.predictors.terms)
    for term in fitted.predictors.terms:
        if (gaps := table[term.name].isna().sum()) and not term.labels[-1].startswith(
            f"{term.name}: {MISSING}"
        ):
            notes.append(
                f"{term.name!r} is missing for {count(gaps, 'sample')}, which are taken as average in it."
            )
    coded = {name: Covariates.coded(own.terms, table) for name, own in fitted.covariates.items()}
    study = Study(coded, Covariates.coded(fitted.predictors.terms, table))
    joint = draws.joint.on(replace(data, study=study))
    unseen = {term.name: term.unseen(table[term.name]) for term in fitted.predictors.terms}
    for name, values in unseen.items():
        if len(levels := values.dropna().unique()):
            notes.append(
                f"The fit has not seen {name!r} at {some(levels)}. Any effect on the blocks is estimated from the new "
                "samples themselves, which takes several of them, and the prevalences are taken as average."
            )
        if len(levels) > MOST_COLUMNS:
            raise InputError(f"{name!r} has {len(levels):,} new levels, and the limit is {MOST_COLUMNS}.")
    if not any(values.count() for values in unseen.values()):
        return draws, joint, notes
    return *_with_new_levels(draws, joint, unseen), notes


def _table(tables: list[pd.DataFrame], terms: tuple[Term, ...]) -> pd.DataFrame:
    columns = {name: values for table in tables for name, values in table.items()}
    if len(tables) == len(terms) == len(columns) == 1 and {*columns, terms[0].name} & {"annotation"}:
        return tables[0].set_axis([terms[0].name], axis=1)  # A Series needs no name.
    if absent := [term.name for term in terms if term.name not in columns]:
        raise InputError(f"The fit used {some(absent, 10)}. Give the new samples' values in `covariates`.")
    return pd.DataFrame(columns)


def _with_new_levels(draws: Draws, joint: Joint, unseen: dict[str, pd.Series]) -> tuple[Draws, Joint]:
    """Give each new level a regressor of its own, which is zero for the fitted samples."""
    wider = _widened(joint, unseen)
    groups = pd.DataFrame(unseen).groupby(list(unseen), dropna=False).ngroup().to_numpy()
    most = affordable_rows(joint.width) // 2
    rows = np.sort(
        np.concatenate([pick(draws, np.flatnonzero(groups == g), most) for g in np.unique(groups)])
    )
    slopes = _estimated(wider.take(rows), draws.states[-1], groups[rows])
    fitted = _widened(draws.joint, unseen, np.zeros(draws.joint.n))
    return replace(draws, joint=fitted, states=[_with_slopes(state, slopes) for state in draws.states]), wider


def _widened(joint: Joint, unseen: dict[str, pd.Series], zeros: np.ndarray | None = None) -> Joint:
    components, covariates = list(joint.components), {}
    for b, model in enumerate(components):
        if own := model.observed.covariates:
            terms, values, scales = list(own.terms), [own.values], [model.observed.effect_scale]
            for term, scale in zip(own.terms, own.by_term(scales[0]), strict=True):
                for level in unseen[term.name].dropna().unique():
                    # One level's own effect has half the variance of a difference between two.
                    terms.append(Term(f"{term.name}: {level}", (), (0.0,), np.sqrt(2)))
                    values.append((unseen[term.name] == level).to_numpy(float) if zeros is None else zeros)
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
