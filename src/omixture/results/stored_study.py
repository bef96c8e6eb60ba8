"""A study's design as JSON values and arrays, for the saved file."""

from typing import Any

import numpy as np

from omixture.data.covariates import Covariates, Term
from omixture.data.study import Known, Outcome, Study


def flattened(study: Study) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Return what goes in the header, and the arrays. Parts that the study lacks are in neither."""
    header: dict[str, Any] = {"covariates": {name: own.terms for name, own in study.covariates.items()}}
    arrays = {f"covariates_{b}": own.values for b, own in enumerate(study.covariates.values())}
    if study.predictors:
        header["predictors"], arrays["predictors"] = study.predictors.terms, study.predictors.values
    if study.known:
        header["known"], arrays["known"] = study.known
    if outcome := study.outcome:
        header["rate"] = outcome.rate
        arrays |= {"time": outcome.time, "event": outcome.event, "starts": outcome.starts}
    return header, arrays


def rebuilt(header: dict[str, Any], arrays: dict[str, np.ndarray]) -> Study:
    """Undo `flattened`."""

    def covariates(terms: list, key: str) -> Covariates:
        return Covariates(
            tuple(Term(n, tuple(levels), tuple(c), step) for n, levels, c, step in terms), arrays[key]
        )

    return Study(
        {
            name: covariates(terms, f"covariates_{b}")
            for b, (name, terms) in enumerate(header["covariates"].items())
        },
        covariates(header["predictors"], "predictors") if "predictors" in header else None,
        Known(tuple(header["known"]), arrays["known"]) if "known" in header else None,
        Outcome(arrays["time"], arrays["event"], arrays["starts"], header["rate"])
        if "rate" in header
        else None,
    )
