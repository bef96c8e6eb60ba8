"""The result that users hold."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING, Any

import pandas as pd
import xarray as xr

from omixture.description import describe_fit
from omixture.errors import ConvergenceWarning, InputError, whole_number
from omixture.io.files import FilePath, check_writable
from omixture.io.writing import write_back
from omixture.numerics.threads import available_cores, using
from omixture.report.tables import write_clusters
from omixture.results import effects, markers, partition, prediction, storage
from omixture.results.annotations import Annotations, annotate
from omixture.results.checks import Checks
from omixture.results.comparison import Comparison, compare
from omixture.results.contributions import Contributions
from omixture.results.diagnostics import DISTRUST, Diagnosis, diagnose
from omixture.results.draws import Draws
from omixture.results.extending import extended
from omixture.results.findings import Findings
from omixture.results.imputation import Imputation, impute
from omixture.results.naming import cluster_names
from omixture.results.partition import CredibleBall
from omixture.results.predictive import predictive
from omixture.results.scores import scores
from omixture.results.stability import Stability, stability

if TYPE_CHECKING:
    from omixture.report.plots import Plots


class Fit:
    """A fitted mixture. `Mixture.fit` and `load` make one.

    Clusters are numbered from the largest, unless known labels name them or the model tells them apart.
    If the chains found different modes, everything but `idata` and `modes` describes the one with the highest
    log density.
    """

    def __init__(self, draws: Draws) -> None:
        self.draws = draws
        self._findings = Findings(draws)
        self._stabilities: dict[tuple, Stability] = {}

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
        return pd.Series(cluster_names(self.draws)[self.draws.labels], self._samples, name="cluster")

    @property
    def probabilities(self) -> pd.DataFrame:
        """Samples x clusters: the posterior probability of each label, approximate for a variational fit."""
        return self.draws.by_cluster(self.draws.probabilities)

    @property
    def entropy(self) -> pd.Series:
        """Each sample's assignment entropy, in nats."""
        return self.uncertainty["entropy"]

    @property
    def modes(self) -> pd.DataFrame:
        """Samples x modes: the labels in each mode that a chain found. `diagnose` lists each one's chains."""
        membership = self.idata["membership"].to_dataset()
        labels = membership["probability"].groupby(membership["mode"]).mean().to_numpy().argmax(axis=2)
        return pd.DataFrame(cluster_names(self.draws).to_numpy()[labels.T], self._samples).rename_axis(
            columns="mode"
        )

    @property
    def elbo(self) -> pd.Series | None:
        """A variational fit's ELBO at each iteration."""
        return self.idata["optimisation"]["elbo"].to_series() if self.approximate else None

    @property
    def evidence(self) -> pd.DataFrame | None:
        """With ``k="auto"``, the evidence for each candidate."""
        group = self.idata.children.get("evidence")
        return None if group is None else group.to_dataset().to_dataframe()

    def extend(
        self,
        draws: int,
        *,
        model: Any = None,
        cores: int | None = None,
        progressbar: bool = True,
        client: Any = None,
        mp_ctx: Any = None,
        checkpoint: FilePath | None = None,
    ) -> Fit:
        """Return a new fit in which every chain has gone on from where it stopped, with no second warm-up.

        Parameters
        ----------
        draws
            Draws to add to each chain.
        model
            For a loaded fit with added terms or hyperpriors: the same PyMC model, declared again.
        cores, progressbar, client, mp_ctx, checkpoint
            As for `Mixture.fit`.

        Raises
        ------
        InputError
            If the fit is variational or was saved by another version, or `model` is not the fitted one.
        """
        running = {"progressbar": progressbar, "client": client, "mp_ctx": mp_ctx}
        return diagnosed(extended(self.draws, draws, model, cores, checkpoint, **running))

    @cached_property
    def _diagnosis(self) -> Diagnosis:
        return replace(diagnose(self.draws), _find_cautions=self._findings.cautions)

    def diagnose(self) -> Diagnosis:
        """Say whether the computation, the clusters and the model can be trusted. The result prints well."""
        return self._diagnosis

    @property
    def outliers(self) -> pd.Series:
        """Whether each sample has a block that no cluster explains. It keeps the nearest cluster's label."""
        return self._findings.unexplained.any(axis=1).rename("outlier")

    @using(1)
    def stability(self, resamples: int = 20, share: float = 0.8, client: Any = None) -> Stability:
        """Refit on subsets of the data, at this k and its neighbours, and say how well the clusters survive.

        Parameters
        ----------
        resamples
            The number of subsets.
        share
            The share of the samples, and of each block's features, that a subset keeps.
        client
            A `dask.distributed.Client` on which to run the refits.
        """
        options = whole_number(resamples, "`resamples`", 2), _probability(share, "share")
        if options not in self._stabilities:
            self._stabilities[options] = stability(self.draws, *options, client)
        return self._stabilities[options]

    @property
    def uncertainty(self) -> pd.DataFrame:
        """Each sample's cluster and runner-up, their probabilities, and its entropy in nats."""
        return partition.uncertainty(self.draws)

    @using(1)
    def similarity(self, samples: Iterable | int | None = None) -> pd.DataFrame:
        """Return the probability that each two samples share a cluster.

        Parameters
        ----------
        samples
            Sample IDs, or how many to pick at random. By default all, up to 2,000; ``attrs["notes"]``
            says if it is a subset.
        """
        return partition.similarity(self.draws, samples)

    @cached_property
    def _partition(self) -> pd.Series:
        return partition.partition(self.draws)

    def partition(self) -> pd.Series:
        """Return the partition c that minimises E[VI(c, z) | x], the expected variation of information.

        Unlike `labels`, it depends on no relabelling, and it merges clusters that the posterior does
        not tell apart. The minimum, in nats, is in ``attrs["expected_vi"]``.
        """
        return self._partition.copy()

    def credible_ball(self, prob: float = 0.95) -> CredibleBall:
        """Return the smallest ball of partitions around `partition` that has probability `prob`."""
        return partition.credible_ball(self.draws, self._partition, _probability(prob))

    @using(1)
    def markers(self, top: int | None = 10, prob: float = 0.9) -> pd.DataFrame:
        """Return the features in which each cluster differs most from the others.

        Parameters
        ----------
        top
            The most to list for each block and cluster, of those whose interval excludes zero. With
            None, every feature and level is listed.
        prob
            The probability of the equal-tailed intervals.

        Returns
        -------
        pandas.DataFrame
            The cluster's ``mean``, that of the ``others``, and their ``difference`` from ``lower`` to
            ``upper``, all in ``units``. ``effect`` is the difference in standard deviations of the feature.
        """
        top = None if top is None else whole_number(top, "`top`, unless it is None,", 1)
        return markers.markers(self.draws, top, _probability(prob))

    @using(1)
    def relevance(self) -> pd.Series:
        """Return each feature's probability of differing between the clusters, by block and feature."""
        return markers.relevance(self.draws)

    @cached_property
    @using(1)
    def _scores(self) -> pd.DataFrame:
        return scores(self.draws)

    @property
    def scores(self) -> pd.DataFrame:
        """Samples x components: up to ten principal components of all blocks, found without the labels.

        ``attrs["explained"]`` holds each one's share of the variance. A sample with no data has NaN.
        """
        return self._scores.copy()

    def contributions(self) -> Contributions:
        """Say what each block adds, and whether one decides the labels or follows another partition."""
        return self._findings.contributions

    def check(self) -> Checks:
        """Compare the data with simulations from the fit, and test missingness against the clusters."""
        return self._findings.checks

    @using(1)
    def predictive(self, draws: int | None = None) -> xr.DataTree:
        """Return replicates of the blocks, as they were given, for `az.plot_ppc_dist` and `az.loo_pit`.

        Each cell is drawn given its sample's label and factor scores, and is NaN where the data are.
        The result's ``log_likelihood`` is by cell too, so LOO leaves out one cell at a time.

        Parameters
        ----------
        draws
            How many replicates, up to the 200 or fewer states that a fit keeps. By default all,
            or fewer for large data.
        """
        return predictive(self.draws, None if draws is None else whole_number(draws, "`draws`", 1))

    @using(1)
    def predict(
        self,
        new: Any,
        exposure: Mapping[str, Any] | None = None,
        *,
        covariates: Any = None,
        predictors: Any = None,
    ) -> pd.DataFrame:
        """Return new samples' probabilities, as samples x clusters.

        Parameters
        ----------
        new
            Data as for `Mixture`, with tables named as in training. It may lack blocks, features or
            cells; the result's ``attrs["notes"]`` lists what was absent, and ``attrs["outliers"]`` the
            samples that no cluster explains.
        exposure
            By block, for families that were given one for each sample: the new samples' exposures.
        covariates, predictors
            The new samples' values of any that the fit has, by sample ID, in either table. The effect of a batch
            that the fit has not seen is estimated from its new samples.
        """
        return prediction.predict(
            *prediction.on_new_samples(self.draws, new, exposure, covariates, predictors)
        )

    def impute(
        self,
        new: Any = None,
        prob: float = 0.9,
        exposure: Mapping | None = None,
        *,
        covariates: Any = None,
        predictors: Any = None,
    ) -> Imputation:
        """Predict the missing cells and blocks of the fitted samples, or of `new` ones as for `predict`.

        The intervals have probability `prob`. Nothing that is imputed enters the fit.
        """
        with using(available_cores()):
            if new is None:
                return impute(self.draws, self.draws.joint, _probability(prob))
            draws, joint, _ = prediction.on_new_samples(self.draws, new, exposure, covariates, predictors)
            return impute(draws, joint, _probability(prob))

    def effects(self, prob: float = 0.9) -> pd.DataFrame:
        """Return each covariate's ``effect`` on each feature, with its interval from ``lower`` to ``upper``.

        It is the difference between two levels, or that made by one unit of a number, in ``units``.
        """
        return effects.covariate_effects(self.draws, _probability(prob))

    def odds_ratios(self, reference: Any = None, prob: float = 0.9) -> pd.DataFrame:
        """Return how each predictor and covariate multiplies the odds of each cluster, with intervals.

        The odds are against the `reference` cluster, by default the first.
        """
        return effects.odds_ratios(self.draws, reference, _probability(prob))

    def hazard_ratios(self, reference: Any = None, prob: float = 0.9) -> pd.DataFrame:
        """Return each cluster's hazard of the outcome over that of the `reference`, by default the first.

        The outcome helped to form the clusters, so this is no independent test of them. `annotate` gives one.
        """
        return effects.hazard_ratios(self.draws, reference, _probability(prob))

    def survival_curves(self, times: Any = None, prob: float = 0.9) -> pd.DataFrame:
        """Return, by cluster and time, the model's probability of being free of the outcome, with intervals."""
        return effects.survival_curves(self.draws, times, _probability(prob))

    @using(1)
    def annotate(self, annotations: Any = None, survival: Any = None) -> Annotations:
        """Cross-tabulate and test annotations against the labels.

        Parameters
        ----------
        annotations
            A DataFrame or Series by sample ID, or a file.
        survival
            The names of two of its columns, ``(time, event)``, or a `Survival`. It adds the row ``"survival"``
            to the result's ``tests``, and hazard ratios and curves as its ``survival``.
        """
        return annotate(self.draws, annotations, survival)

    @using(1)
    def compare(self, other: Fit) -> Comparison:
        """Compare partitions, probabilities and interval widths with another fit of the same samples."""
        if not isinstance(other, Fit):
            raise InputError(f"A fit can be compared with another fit, not a {type(other).__name__}.")
        return compare(self.draws, other.draws)

    @property
    def plot(self) -> Plots:
        """The plots, as in ``fit.plot.heatmap()``. Each returns a Matplotlib figure."""
        from omixture.report.plots import Plots

        return Plots(self.draws, self.contributions, self.stability, lambda: self.scores)

    @using(1)
    def report(
        self, path: FilePath, annotations: Any = None, *, survival: Any = None, overwrite: bool = False
    ) -> None:
        """Write one HTML page that opens offline, with any `annotations` and `survival` as for `annotate`."""
        from omixture.report.page import write_page

        check_writable(path, overwrite)
        annotated = None if annotations is None and survival is None else self.annotate(annotations, survival)
        write_page(
            self.plot, self.diagnose(), self.check(), self._findings.unexplained, annotated, path, overwrite
        )

    def to_csv(self, path: FilePath, *, overwrite: bool = False) -> None:
        """Write each sample's ID, cluster and probabilities, and whether it is an outlier."""
        write_clusters(self.probabilities, self.outliers, path, overwrite)

    def write_back(self, target: Any, key: str = "omixture") -> None:
        """Store the labels in an AnnData's or MuData's ``obs[key]``, and the probabilities in ``obsm``."""
        write_back(target, self.labels, self.probabilities, key)

    def save(self, path: FilePath, *, overwrite: bool = False) -> None:
        """Write the fit, with its model and data, as one netCDF file that `load` and ArviZ open."""
        storage.save(self.draws, path, overwrite)

    def __repr__(self) -> str:
        # The whole verdict takes the model checks, which are too slow to run unasked.
        verdict = "The computation passed its checks." if self._diagnosis.ok else DISTRUST
        return f"{describe_fit(self.draws)}\n  {verdict} See `diagnose()`."


def diagnosed(draws: Draws) -> Fit:
    """Make a fit, and warn the caller's caller if its computation has a problem."""
    if problems := (fit := Fit(draws)).diagnose().problems:
        warnings.warn(" ".join([DISTRUST, *problems]), ConvergenceWarning, stacklevel=3)
    return fit


def _probability(prob: Any, name: str = "prob") -> float:
    if not isinstance(prob, Real) or not 0 < float(prob) < 1:
        raise InputError(f"`{name}` must be between 0 and 1, such as 0.9; got {prob!r}.")
    return float(prob)


def load(path: FilePath) -> Fit:
    """Read a fit that `Fit.save` wrote. Nothing in the file is run as code."""
    return Fit(storage.load(path))
