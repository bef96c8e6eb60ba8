"""Survival by cluster."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from omixture.results.hazards import hazard_ratios
from omixture.results.log_rank import LogRank, RiskSets, log_rank
from omixture.results.wording import printed

#: The probability of the hazard ratios' intervals and the curves' bands, as clinical papers give them.
CONFIDENCE = 0.95


@dataclass(frozen=True, repr=False)
class SurvivalComparison:
    """How survival differs between the clusters. Print it to read it.

    Attributes
    ----------
    clusters
        By cluster: its ``samples``, their ``events`` and the number ``expected`` under one hazard, the ``median``
        time if it was reached, and the ``hazard_ratio`` to the reference, with a 95% interval from ``lower`` to
        ``upper``.
    reference
        The cluster with the most samples at risk at the first event.
    test
        The log-rank test's ``statistic``, its ``degrees`` of freedom, the ``p_value``, and the number of
        ``permutations`` behind it, which is 0 if the chi-squared distribution gave it.
    samples
        The ``time``, ``event`` and ``cluster`` of each sample whose survival is known.
    time_name
        What the time was called.
    """

    clusters: pd.DataFrame
    reference: Any
    test: LogRank
    samples: pd.DataFrame
    time_name: str

    @property
    def curves(self) -> pd.DataFrame:
        """By cluster and time, the Kaplan-Meier estimate of ``survival``, its 95% band and the number ``at_risk``."""
        groups = self.samples.groupby("cluster")
        curves = {name: curve(own["time"].to_numpy(), own["event"].to_numpy()) for name, own in groups}
        return pd.concat(curves, names=["cluster"])

    @property
    def finding(self) -> str:
        """The test's result, as a sentence."""
        test = self.test
        if not test.degrees:
            return "There is no log-rank test: it needs an event while two clusters have samples at risk."
        source = (
            f"{test.permutations:,} permutations" if test.permutations else "the chi-squared distribution"
        )
        return (
            f"The log-rank statistic is {test.statistic:.1f} on {test.degrees} degree{'s' * (test.degrees > 1)} "
            f"of freedom: {self.p_text}, from {source}."
        )

    @property
    def p_text(self) -> str:
        """The p-value, as a bound if it is the least that could be found."""
        p, least = self.test.p_value, 1 / (self.test.permutations + 1) if self.test.permutations else 1e-300
        return f"p = {p:.2g}" if p > least else f"p ≤ {least:.2g}"

    def __repr__(self) -> str:
        return printed([self.finding], self.clusters)


def compare_survival(
    rng: np.random.Generator, time: pd.Series, event: np.ndarray, labels: pd.Categorical
) -> SurvivalComparison:
    """Test and describe the clusters' survival, leaving out the samples whose time is NaN."""
    samples = pd.DataFrame({"time": time, "event": event == 1, "cluster": labels})[time.notna()]
    times, events = samples["time"].to_numpy(), samples["event"].to_numpy()
    codes, k = samples["cluster"].cat.codes.to_numpy(int), len(labels.categories)
    test, sets = log_rank(rng, times, events, codes, k), RiskSets.of(times, events, codes, k)
    reference = int(sets.at_risk.max(axis=0, initial=0).argmax())
    columns = {"samples": np.bincount(codes, minlength=k), "events": sets.events.sum(axis=0)}
    table = pd.DataFrame(columns, labels.categories.rename("cluster")).assign(expected=test.expected)
    table["median"] = [_median(times[codes == c], events[codes == c]) for c in range(k)]
    table[["hazard_ratio", "lower", "upper"]] = hazard_ratios(sets, reference, CONFIDENCE)
    return SurvivalComparison(
        table[table["samples"] > 0], table.index[reference], test, samples, str(time.name)
    )


def curve(time: np.ndarray, event: np.ndarray) -> pd.DataFrame:
    """Return Kaplan and Meier's estimate at each distinct time, with Greenwood's band on the log-log scale."""
    from scipy import stats

    estimate = stats.ecdf(stats.CensoredData.right_censored(time, ~event)).sf
    # SciPy warns that there is no band where the estimate is 0 or 1.
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        lower, upper = (
            end.probabilities for end in estimate.confidence_interval(CONFIDENCE, method="log-log")
        )
    columns = {"survival": estimate.probabilities, "lower": lower, "upper": upper}
    columns["at_risk"] = at_risk(time, estimate.quantiles)
    return pd.DataFrame(columns, pd.Index(estimate.quantiles, name="time"))


def at_risk(time: np.ndarray, moments: np.ndarray) -> np.ndarray:
    """Count the samples that were followed until each moment or longer."""
    return len(time) - np.searchsorted(np.sort(time), moments)


def _median(time: np.ndarray, event: np.ndarray) -> float:
    """Return the first time at which the curve is at one half or below."""
    if not event.any():
        return np.nan
    survival = curve(time, event)["survival"]
    return survival.index[survival <= 0.5 + 1e-12].min()
