"""The report's tables about covariates, known labels, predictors and an outcome."""

import numpy as np
import pandas as pd

from omixture.results import effects
from omixture.results.draws import Draws
from omixture.results.naming import cluster_names

#: Effects that are listed for each block.
CLEAREST = 8


def design_tables(draws: Draws) -> dict[str, pd.DataFrame]:
    """Return a table or two for each part of the study that the fit has."""
    study, tables = draws.joint.allocation.study, {}
    if study.known:
        known = study.known.codes >= 0
        counts = {"known": draws.labels[known], "assigned": draws.labels[~known]}
        columns = {name: np.bincount(own, minlength=draws.joint.k) for name, own in counts.items()}
        tables["known"] = pd.DataFrame(columns, cluster_names(draws))
    if study.covariates:
        found = effects.covariate_effects(draws, 0.9)
        clarity = (found["effect"].abs() / (found["upper"] - found["lower"])).sort_values(ascending=False)
        tables["effects"] = found.loc[clarity.groupby("block").head(CLEAREST).index].sort_index(
            level="block", sort_remaining=False
        )
        tables["covariates"] = pd.DataFrame(
            {
                "adjusted for": {
                    name: ", ".join(t.name for t in own.terms) for name, own in study.covariates.items()
                },
                "variance explained": {
                    name: f"{share:.0%}" for name, share in effects.explained(draws).items()
                },
            }
        ).rename_axis("block")
    if study.predictors and draws.joint.k > 1:
        tables["odds"] = effects.odds_ratios(draws, None, 0.9)
    if study.outcome:
        tables["hazards"] = effects.hazard_ratios(draws, None, 0.9)
    return tables
