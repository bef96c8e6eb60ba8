"""Known facts about the samples, set against the clusters."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from omixture.data.sample_table import aligned, column
from omixture.data.survival import Survival, censored_times
from omixture.errors import InputError
from omixture.inference.agreement import adjusted_rand
from omixture.io.tables import as_text, count, some, spell
from omixture.results import association
from omixture.results.draws import Draws
from omixture.results.effects import NO_TEST
from omixture.results.naming import cluster_names, named_labels
from omixture.results.parts import generator
from omixture.results.survival import SurvivalComparison, compare_survival
from omixture.results.wording import printed

#: Whole numbers with at most this many values are categories, like stages and batches, if they repeat.
NUMBERED_LEVELS = 20
MOST_LEVELS = 100
_COLUMNS = ["annotation", "test", "samples", "strength", "adjusted_rand", "p_value"]


@dataclass(frozen=True, repr=False)
class Annotations:
    """How each annotation goes with the clusters. Print it to read it.

    Attributes
    ----------
    tests
        By annotation, most significant first: the ``test``, the ``samples`` with a value, the ``strength``
        from 0 to 1 (Cramer's V, or the ranks' correlation ratio), the ``adjusted_rand`` index for
        categories, and the ``p_value``, also with Benjamini and Hochberg's adjustment.
    tables
        By annotation: counts as levels x clusters or, for numbers, each cluster's quartiles. Under
        ``"survival"``, ``survival.clusters`` with a column for each cluster.
    notes
        What was left out.
    values
        The annotations that were tested, other than survival, with a row for each of the fit's samples.
    survival
        If it was asked for: the log-rank ``test``, the ``clusters``' hazard ratios, and their ``curves``.
    """

    tests: pd.DataFrame
    tables: dict[str, pd.DataFrame]
    notes: list[str]
    values: pd.DataFrame
    survival: SurvivalComparison | None = None

    def __repr__(self) -> str:
        return "\n\n".join([printed(self.notes, self.tests), *[repr(self.survival)] * bool(self.survival)])


def annotate(draws: Draws, annotations: Any, survival: Any = None) -> Annotations:
    """Cross-tabulate and test each column of a table against the labels, and compare the clusters' survival."""
    table, notes, survival = prepared(annotations, survival, draws.joint.samples)
    rows, tables, compared, names = [], dict[str, pd.DataFrame](), None, cluster_names(draws)
    if survival:
        compared = survival_by_cluster(draws, survival, notes)
        tables["survival"], test = compared.clusters.T.rename_axis("survival"), compared.test
        if test.degrees:
            rows.append(("survival", "log-rank", len(compared.samples), test.strength, np.nan, test.p_value))
        else:
            notes.append(compared.finding)
    study = draws.joint.allocation.study
    if (
        used := [term.name for term in study.predictors.terms if term.name in table]
        if study.predictors
        else []
    ):
        notes.append(f"The fit used {some(used, 10)}, so no test of that is independent.")
    if study.known:
        notes.append("Known labels guided the fit, so a test of whatever they came from is not independent.")
    if times := censored_times(table):
        notes.append(
            f"Left out as censored times, which need their events: {some(times, 8)}. To test one, name it and its "
            "event, as in survival=(time, event) or --survival time,event."
        )
    table = table.drop(columns=times).rename(columns={"survival": "survival (column)"} if survival else {})
    for name, given in table.items():
        known = given.notna().to_numpy()
        values, labels = given[known], draws.labels[known]
        levels = values.nunique()
        if levels < 2:
            notes.append(f"{name!r} is left out: it does not vary.")
            continue
        if is_measurement(values):
            numbers = values.to_numpy(float)
            strength, p_value = association.of_numbers(numbers, labels)
            rows.append((name, "Kruskal-Wallis", len(values), strength, np.nan, p_value))
            summary = pd.Series(numbers).groupby(labels).describe()[["25%", "50%", "75%"]].T
        elif levels > MOST_LEVELS or levels == len(values):
            notes.append(f"{name!r} is left out: its {levels:,} different values are too many to tabulate.")
            continue
        else:
            codes, spelt = categories(values)
            strength, p_value = association.of_categories(generator(draws), codes, labels)
            rows.append((name, "chi-squared", len(values), strength, adjusted_rand(codes, labels), p_value))
            summary = pd.crosstab(codes, labels).set_axis(spelt)
        tables[str(name)] = summary.set_axis(names[summary.columns], axis=1).rename_axis(name)
    tests = association.with_adjusted(pd.DataFrame(rows, columns=_COLUMNS).set_index("annotation"))
    tests = tests.sort_values(["p_value", "strength"], ascending=[True, False])
    tested = table[[name for name in tests.index if name in table]]
    return Annotations(tests, {name: tables[name] for name in tests.index}, notes, tested, compared)


def prepared(
    annotations: Any, survival: Any, samples: pd.Index
) -> tuple[pd.DataFrame, list[str], Survival | None]:
    """Align the annotations, make infinite values missing, and take out any columns that `survival` names."""
    if annotations is None and isinstance(survival, Survival):
        return pd.DataFrame(index=samples), [], survival
    if annotations is None and survival is not None:
        raise InputError("`survival` names columns of the annotations. Give those too, or an `om.Survival`.")
    table, notes = aligned(annotations, samples, note_absent=True)
    if isinstance(survival, tuple | list) and len(survival) == 2:
        if any(isinstance(given, pd.Series) for given in survival):
            raise InputError("For Series, give survival=om.Survival(time, event).")
        time, event = (column(table, name) for name in survival)
        if time.name == event.name:
            raise InputError(f"`survival` names {time.name!r} twice. Name the time, and then the event.")
        table, survival = table.drop(columns=[time.name, event.name]), Survival(time, event)
    elif not isinstance(survival, Survival | None):
        raise InputError(f"`survival` must name two columns, as in ('time', 'event'); got {survival!r}.")
    for name, infinite in table.isin([np.inf, -np.inf]).items():
        if infinite.any():
            notes.append(
                f"{name!r} is infinite for {count(infinite.sum(), 'sample')}, where it counts as missing."
            )
            table[name] = table[name].mask(infinite)
    return table, notes, survival


def survival_by_cluster(draws: Draws, survival: Survival, notes: list[str]) -> SurvivalComparison:
    """Compare the survival of the fit's clusters, and add to `notes` how it was read."""
    time, event, more = survival.aligned(draws.joint.samples)
    notes += more + [NO_TEST] * bool(draws.joint.allocation.study.outcome)
    times = pd.Series(time, draws.joint.samples.rename("sample"), name=survival.time.name)
    return compare_survival(generator(draws), times, event, named_labels(draws))


def is_measurement(values: pd.Series) -> bool:
    """Say whether known values are numbers that measure something, and not the codes of categories."""
    if not pd.api.types.is_any_real_numeric_dtype(values):
        return False
    return values.nunique() > min(NUMBERED_LEVELS, len(values) / 2) or bool((values % 1 != 0).any())


def categories(values: pd.Series) -> tuple[np.ndarray, pd.Index]:
    """Return each value's position among the sorted levels, or -1 if it is missing, and the levels as text."""
    codes, names = pd.factorize(
        values.map(spell, na_action="ignore") if values.dtype == object else values, sort=True
    )
    return codes, as_text(pd.Index(names))
