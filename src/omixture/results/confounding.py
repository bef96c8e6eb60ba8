"""Whether a fit can tell its clusters from its covariates."""

import numpy as np
from scipy.sparse.csgraph import connected_components

from omixture.data.covariates import Term
from omixture.inference.agreement import contingency
from omixture.io.tables import some
from omixture.results.draws import Draws
from omixture.results.effects import explained

#: A level holds a cluster if that has this share of the level's samples, or the level this share of the cluster's.
HELD = 0.05
#: A level with one cluster is worth a mention if chance would seldom make it so.
CHANCE = 1e-3
#: A number is confounded with clusters that explain this share of its variance.
EXPLAINED = 0.7
#: Covariates that explain this share of a block's variance may have been hiding groups.
NOTABLE = 0.05


def removed(draws: Draws) -> list[str]:
    """Say how much the covariates took out, if there are any."""
    if not (shares := explained(draws)):
        return []
    listed = ", ".join(f"{share:.0%} of {name!r}" for name, share in shares.items())
    return [
        f"Within clusters, the covariates explain {listed}. Groups that coincide with them are taken out too."
    ]


def doubts(draws: Draws, unclear: bool) -> list[str]:
    """Return a sentence for each covariate that is confounded with the clusters.

    `unclear` says that the clusters are empty, tiny or slices, as they would be if the real ones were taken out.
    """
    study = draws.joint.allocation.study
    adjusted = {term.name for own in study.covariates.values() for term in own.terms}
    if not adjusted or not (covariates := study.predictors):
        return []
    labels = np.unique(draws.labels, return_inverse=True)[1]
    hidden = (
        "Fewer clear clusters may be left once the covariates are taken out. If those go with real groups, as when "
        "each batch holds one kind of sample, no fit can tell the two apart. Compare with a fit that has no covariates."
    )
    erased = (unclear or not labels.any()) and max(explained(draws).values()) > NOTABLE
    pairs = zip(covariates.terms, covariates.by_term(covariates.values.T), strict=True)
    found = (
        (_of_category if term.levels else _of_number)(term, columns, labels)
        for term, columns in pairs
        if term.name in adjusted
    )
    return [*filter(None, found if labels.any() else ()), *[hidden] * erased]


def _of_category(term: Term, columns: np.ndarray, labels: np.ndarray) -> str | None:
    table = contingency(term.codes(columns.T), labels)
    sizes, clusters = table.sum(axis=1, keepdims=True), table.sum(axis=0)
    held = (table > 0) & (table >= HELD * np.minimum(sizes, clusters))
    if connected_components(held.T @ held)[0] > 1:
        return (
            f"No level of {term.name!r} links all the clusters, so its effects cannot be told from their differences. "
            "Only the priors keep those clusters apart: they may be no more than its levels."
        )
    pure = (held.sum(axis=1) == 1) & ((held @ clusters / len(labels)) ** sizes[:, 0] < CHANCE)
    if not pure.any():
        return None
    levels = np.array(term.levels)
    return (
        f"{term.name!r} is confounded with the clusters: one cluster alone fills {some(levels[pure], 5)}. The clusters "
        f"are told apart within {some(levels[held.sum(axis=1) > 1], 5)}, and each other level joins the nearest."
    )


def _of_number(term: Term, columns: np.ndarray, labels: np.ndarray) -> str | None:
    means = np.bincount(labels, columns[0]) / np.bincount(labels)
    if (share := means[labels].var() / columns[0].var()) < EXPLAINED:
        return None
    return (
        f"{term.name!r} is confounded with the clusters, which explain {share:.0%} of its variance. Its effects are "
        "estimated from what is left, within the clusters."
    )
