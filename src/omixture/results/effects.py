"""The effects of covariates, predictors and clusters on an outcome, each with its interval."""

from typing import Any

import numpy as np
import pandas as pd

from omixture.errors import InputError
from omixture.io.tables import some
from omixture.model.observation import Observation
from omixture.results.columns import cell_units
from omixture.results.draws import Draws
from omixture.results.markers import FEWEST_DRAWS, VALUE_BUDGET


def _summarised(drawn: np.ndarray, prob: float, name: str, index: pd.Index) -> pd.DataFrame:
    """Tabulate the median and the equal-tailed interval of draws x entries."""
    quantiles = np.quantile(drawn.reshape(len(drawn), -1), [0.5, (1 - prob) / 2, (1 + prob) / 2], axis=0)
    return pd.DataFrame(quantiles.T, index, [name, "lower", "upper"])


def _noted(draws: Draws, table: pd.DataFrame, *notes: str) -> pd.DataFrame:
    table.attrs["notes"] = [*notes] + ["The intervals are approximate."] * draws.approximate
    return table


def covariate_effects(draws: Draws, prob: float) -> pd.DataFrame:
    """Return each covariate's effect on each feature."""
    tables = {}
    for model in draws.joint.components:
        if model.observed.covariates:
            labels = [model.coordinates[dim] for dim in model.reported["effects"]]
            index = pd.MultiIndex.from_product(labels, names=["feature", "covariate"])
            drawn = draws.pooled(f"{model.name}_effects", max(VALUE_BUDGET // len(index), FEWEST_DRAWS))
            tables[model.name] = _summarised(drawn, prob, "effect", index).assign(
                units=_units(model.observed)
            )
    if not tables:
        raise InputError("This fit has no covariates. Give `covariates` to `Mixture`.")
    return _noted(draws, pd.concat(tables, names=["block"]))


def explained(draws: Draws) -> dict[str, float]:
    """Return, by block, the share of the variance within clusters that any covariates explain."""
    pairs = draws.joint.paired(draws.states[-1].profiles)
    return {model.name: model.explained(values) for model, values in pairs if model.observed.covariates}


def _units(observed: Observation) -> Any:
    if observed.block.schema.kind in ("bernoulli", "categorical"):
        return "probit"
    if (bends := vars(observed.family)["bends"]) is None:
        return cell_units(observed)
    units = np.select([np.isfinite(bends[2]), np.isfinite(bends[0])], ["logit", "log"], cell_units(observed))
    return np.repeat(units, observed.regressors.shape[1])


def _position(draws: Draws, reference: Any) -> int:
    names = draws.joint.allocation.names
    if reference is not None and reference not in names:
        raise InputError(f"`reference` must be one of the clusters, {some(names, 20)}; got {reference!r}.")
    return 0 if reference is None else list(names).index(reference)


def odds_ratios(draws: Draws, reference: Any, prob: float) -> pd.DataFrame:
    """Return how each predictor multiplies the odds of each cluster against the reference."""
    if not (predictors := draws.joint.allocation.study.predictors):
        raise InputError("This fit has no predictors. Give `predictors` to `Mixture`.")
    names, base = draws.joint.allocation.names, _position(draws, reference)
    slopes = draws.pooled("predictor_log_odds")
    index = pd.MultiIndex.from_product(
        [names.delete(base), predictors.labels], names=["cluster", "predictor"]
    )
    table = _summarised(
        np.exp(np.delete(slopes - slopes[:, [base]], base, axis=1)), prob, "odds_ratio", index
    )
    return _noted(draws, table, f"The odds are against cluster {names[base]}.")


NO_TEST = (
    "The outcome helped to form the clusters, so their differences in it are no independent test of them."
)


def _hazards(draws: Draws) -> np.ndarray:
    if not draws.joint.allocation.study.outcome:
        raise InputError(
            "This fit has no outcome. Give `outcome` to `Mixture`, or use `fit.annotate(survival=...)`."
        )
    return draws.pooled("outcome_hazard")


def hazard_ratios(draws: Draws, reference: Any, prob: float) -> pd.DataFrame:
    """Return each cluster's hazard over the reference's."""
    hazards, names, base = _hazards(draws)[:, :, 0], draws.joint.allocation.names, _position(draws, reference)
    table = _summarised(hazards / hazards[:, [base]], prob, "hazard_ratio", names.rename("cluster"))
    return _noted(draws, table, NO_TEST, f"The ratios are to cluster {names[base]}.")


def survival_curves(draws: Draws, times: Any, prob: float) -> pd.DataFrame:
    """Return each cluster's probability of no event by each time."""
    hazards, outcome = _hazards(draws), draws.joint.allocation.study.outcome
    assert outcome
    moments = (
        np.linspace(0, outcome.time.max(), 101) if times is None else pd.to_numeric(np.ravel(times), "coerce")
    )
    if not ((moments >= 0) & (moments <= outcome.time.max())).all():
        raise InputError(f"`times` must be numbers from 0 to the longest follow-up, {outcome.time.max():g}.")
    index = pd.MultiIndex.from_product([draws.joint.allocation.names, moments], names=["cluster", "time"])
    return _noted(
        draws, _summarised(np.exp(-hazards @ outcome.spent(moments).T), prob, "survival", index), NO_TEST
    )
