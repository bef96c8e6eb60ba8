"""The summaries behind the verdict, each computed once."""

from functools import cached_property

import pandas as pd

from omixture.numerics.threads import using
from omixture.results import confounding, outliers, separation
from omixture.results.checks import Checks, check
from omixture.results.contributions import Contributions, contributions
from omixture.results.draws import Draws


class Findings:
    """What a fit and its diagnosis share. It refers to neither, so a fit is freed as soon as it is dropped."""

    def __init__(self, draws: Draws) -> None:
        self.draws = draws

    @cached_property
    @using(1)
    def unexplained(self) -> pd.DataFrame:
        """Samples x blocks: whether no cluster explains the block."""
        return outliers.unexplained(self.draws, self.draws.joint, self.draws.labels)

    @cached_property
    @using(1)
    def contributions(self) -> Contributions:
        """What each block says."""
        return contributions(self.draws)

    @cached_property
    @using(1)
    def checks(self) -> Checks:
        """The model checks."""
        return check(self.draws)

    @using(1)
    def cautions(self) -> list[str]:
        """List the reasons to doubt the clusters."""
        clusters = (
            confounding.doubts(self.draws)
            + separation.doubts(self.draws)
            + outliers.described(self.unexplained)
        )
        return clusters + self.contributions.cautions + self.checks.problems
