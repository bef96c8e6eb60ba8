"""The result that users hold."""

from __future__ import annotations

import os
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import pandas as pd
import xarray as xr
from scipy.special import entr

from omixture import storage
from omixture.numerics.threads import using
from omixture.posterior import prediction
from omixture.posterior.diagnostics import Diagnosis, diagnose
from omixture.posterior.draws import Draws
from omixture.report.tables import write_clusters


class Fit:
    """A fitted mixture. `Mixture.fit` and `load` make one.

    Clusters are numbered from the largest. If the chains found different modes, everything but
    `idata` and `modes` describes the one with the highest log density.
    """

    def __init__(self, draws: Draws) -> None:
        self.draws = draws

    @property
    def idata(self) -> xr.DataTree:
        """The relabelled draws of every chain, for ArviZ."""
        return self.draws.idata

    @property
    def method(self) -> str:
        """The method that made the fit."""
        return self.draws.settings["method"]

    @property
    def k(self) -> int:
        """The number of clusters."""
        return self.draws.joint.k

    @property
    def complete(self) -> bool:
        """False if the run was interrupted."""
        return self.draws.settings["complete"]

    @property
    def approximate(self) -> bool:
        """Whether the fit is variational, so that its probabilities may be overconfident."""
        return self.draws.approximate

    @property
    def _samples(self) -> pd.Index:
        return self.draws.joint.samples.rename("sample")

    @property
    def labels(self) -> pd.Series:
        """Each sample's most probable cluster."""
        return pd.Series(self.draws.labels, self._samples, name="cluster")

    @property
    def probabilities(self) -> pd.DataFrame:
        """Samples x clusters: the posterior probability of each label, approximate for a variational fit."""
        return self.draws.by_cluster(self.draws.probabilities)

    @property
    def entropy(self) -> pd.Series:
        """Each sample's assignment entropy, in nats."""
        return pd.Series(entr(self.draws.probabilities).sum(axis=1), self._samples, name="entropy")

    @property
    def modes(self) -> pd.DataFrame:
        """Samples x modes: the labels in each mode that a chain found. `diagnose` lists each one's chains."""
        membership = self.idata["membership"].to_dataset()
        labels = membership["probability"].groupby(membership["mode"]).mean().to_numpy().argmax(axis=2)
        return pd.DataFrame(labels.T, self._samples).rename_axis(columns="mode")

    @property
    def elbo(self) -> pd.Series | None:
        """A variational fit's ELBO at each iteration."""
        return self.idata["optimisation"]["elbo"].to_series() if self.approximate else None

    @property
    def evidence(self) -> pd.DataFrame | None:
        """With ``k="auto"``, the evidence for each candidate."""
        return (
            self.idata["evidence"].to_dataset().to_dataframe() if "evidence" in self.idata.children else None
        )

    @cached_property
    def _diagnosis(self) -> Diagnosis:
        return diagnose(self.draws)

    def diagnose(self) -> Diagnosis:
        """Say whether the fit can be trusted. The result prints well, and has ``ok`` and ``problems``."""
        return self._diagnosis

    @using(1)
    def predict(self, new: Any, exposure: Mapping[str, Any] | None = None) -> pd.DataFrame:
        """Return samples x clusters probabilities for new samples."""
        return prediction.predict(self.draws, new, exposure)

    def to_csv(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write each sample's ID, cluster and probabilities."""
        write_clusters(self.probabilities, path, overwrite)

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the fit, with its model and data, as one netCDF file that `load` and ArviZ open."""
        storage.save(self.draws, path, overwrite)

    def __repr__(self) -> str:
        sizes = self.labels.value_counts().reindex(range(self.k), fill_value=0)
        kind = "approximate probabilities" if self.approximate else "posterior probabilities"
        return (
            f"Fit of {self.k} clusters to {len(self._samples):,} samples by {self.method}, with {kind}"
            f"{'' if self.complete else ' (incomplete)'}\n"
            f"  sizes: {', '.join(map(str, sizes))}\n  {self.diagnose().verdict}"
        )


def load(path: str | os.PathLike[str]) -> Fit:
    """Read a fit that `Fit.save` wrote. Nothing in the file is run as code."""
    return Fit(storage.load(path))
