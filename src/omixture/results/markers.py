"""The features that define each cluster."""

from typing import Any, cast

import numpy as np
import pandas as pd
from scipy.special import expit

from omixture.families.base import column_moments
from omixture.model.adjusted import AdjustedProfiles
from omixture.model.joint import State
from omixture.model.observation.normal_scale import NormalScale
from omixture.model.profiles import Conditional, Profiles
from omixture.model.selection import Selection
from omixture.results.columns import as_columns, column_keys, column_names, mean_units
from omixture.results.draws import Draws
from omixture.results.naming import cluster_names
from omixture.results.parts import affordable_rows, alone, chunks, pick

#: A block's intervals use as many draws as hold this many values, but at least `FEWEST_DRAWS`.
VALUE_BUDGET, FEWEST_DRAWS = 10_000_000, 100
RELEVANCE_STATES = 50
_KEYS = ["block", "cluster", "feature", "level"]
_COLUMNS = [*_KEYS, "mean", "others", "difference", "lower", "upper", "effect", "units"]


def markers(draws: Draws, top: int | None, prob: float) -> pd.DataFrame:
    """Contrast each cluster's mean with that of the other clusters, weighted by their prevalences."""
    occupied = np.unique(draws.labels)
    blocks = range(len(draws.joint.components)) if len(occupied) > 1 else []
    tables = [table for b in blocks for table in _block_markers(draws, b, occupied, top, prob)]
    table = pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=_COLUMNS)
    table.attrs["notes"] = ["The intervals are approximate."] * draws.approximate
    return table[_COLUMNS]


def _block_markers(draws: Draws, b: int, occupied: np.ndarray, top: int | None, prob: float) -> list:
    component, model = draws.joint.components[b], draws.joint.observations[b]
    features, levels = column_keys(model)
    size = component.k * model.n_features * max(len(model.family.level_names()), 1)
    most = max(VALUE_BUDGET // size, FEWEST_DRAWS)
    means = model.family.expectation(
        {n: draws.pooled(f"{model.name}_{n}", most) for n in component.reported if n != "effects"}
    )
    means = means if levels is None else means[:, :, features, levels]
    prevalence = draws.pooled("pi", most) * np.isin(np.arange(component.k), occupied)
    names: dict[str, Any] = {"block": model.name, "units": mean_units(model)}
    names["feature"], names["level"] = column_names(model)
    # On the data's own scale, a skewed feature would make a rise look larger than a fall.
    working, spread, tables = model.to_working(means), _spread(draws, b), []
    clusters = cluster_names(draws)
    for c in occupied:
        weights = prevalence * (np.arange(component.k) != c)
        weights /= weights.sum(axis=1, keepdims=True)
        # Subtracting first makes the difference exactly zero wherever the clusters share a profile.
        drawn, effects = (np.einsum("sc,scj->sj", weights, own[:, [c]] - own) for own in (means, working))
        mean, difference, ends = (
            means[:, c].mean(axis=0),
            drawn.mean(axis=0),
            [(1 - prob) / 2, (1 + prob) / 2],
        )
        (lower, upper), (least, most) = np.quantile(drawn, ends, axis=0), np.quantile(effects, ends, axis=0)
        columns: dict[str, Any] = {
            "cluster": clusters[c],
            "mean": mean,
            "others": mean - difference,
            "difference": difference,
        }
        columns |= {"lower": lower, "upper": upper, "effect": effects.mean(axis=0) / spread}
        assured = np.maximum(least, -most) / spread
        order = np.lexsort((-difference, -assured.round(9)))
        if top is not None:
            order = order[assured[order] > 0]
            # A feature's levels mirror each other, so its best one stands for it.
            order = order[~pd.Index(features[order]).duplicated()][:top]
        tables.append(pd.DataFrame(names | columns).iloc[order])
    return tables


def _spread(draws: Draws, b: int) -> np.ndarray:
    """Return each column's standard deviation over all clusters, less any covariates' effects."""
    observed = draws.joint.observations[b]
    rows = pick(draws, observed.block.rows, 5 * affordable_rows(observed.n_features))
    (observed,) = alone(draws.joint, b).take(rows).observations
    return np.sqrt(
        column_moments(observed.adjusted(as_columns(observed, observed.cells()), draws.labels[rows]))[2]
    )


def relevance(draws: Draws) -> pd.Series:
    """Return each feature's probability of differing between the clusters, by block and feature."""
    states = draws.affordable_states(most=RELEVANCE_STATES)
    found, name = {}, "approximate_" * draws.approximate + "relevance"
    for b, observed in enumerate(draws.joint.observations):
        probabilities: Any = 0.0
        if draws.joint.k > 1:
            probabilities = (_adjusted_relevance if observed.covariates else _block_relevance)(
                draws, b, states
            )
        found[observed.name] = pd.Series(probabilities, observed.block.schema.features)
    return pd.concat(found, names=["block", "feature"]).rename(name)


def _adjusted_relevance(draws: Draws, b: int, states: list[State]) -> np.ndarray:
    """Do as below for a regression on the labels and the covariates, in up to a few thousand samples."""
    observed, found = draws.joint.observations[b], list[Any]()
    rows = pick(draws, observed.block.rows, 5 * affordable_rows(observed.n_features))
    (observed,) = alone(draws.joint, b).take(rows).observations
    model = AdjustedProfiles(cast(NormalScale, observed), draws.joint.k, select=True)
    for state in states[:: 1 + len(states) // 10]:
        statistics, _ = model.expect(np.eye(model.k)[state.labels[rows]], None, None)
        found.append(model.update(statistics).inclusion)
    # A feature with several steps differs if any of them does.
    return (
        1
        - pd.Series(1 - np.mean(found, axis=0))
        .groupby(model.observed.owners)
        .prod()
        .reindex(range(observed.n_features), fill_value=1)
        .to_numpy()
    )


def _block_relevance(draws: Draws, b: int, states: list[State]) -> np.ndarray:
    """Average P(relevant_j | z, share) = expit(log Bayes factor_j + log odds of the share) over states."""
    joint, component, totals = draws.joint, draws.joint.components[b], list[Any]([0.0] * len(states))
    for rows, part in chunks(alone(joint, b), rows=component.observed.block.rows):
        for s, state in enumerate(states):
            totals[s] += part.observations[0].design.totals(np.eye(joint.k)[state.labels[rows]])
    # Under factors, an indicator says that a feature has loadings, and not that its clusters differ.
    shared, found = isinstance(component, Profiles) and component.select, []
    for state, total in zip(states, totals, strict=True):
        values = state.profiles[b]
        features = Conditional(component.family.given(values), component.weighted(total) if shared else total)
        if shared:
            found.append(expit(features.log_bayes + values["relevant_share"]))
        else:
            found.append(Selection({}).update(features, None)[0])
    return np.mean(found, axis=0)
