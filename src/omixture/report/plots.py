"""The plots of a fit."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from omixture.data.sample_table import column
from omixture.data.survival import Survival
from omixture.errors import InputError, whole_number
from omixture.numerics.threads import using
from omixture.report import canvas, shading
from omixture.report.canvas import Canvas
from omixture.report.curves import outcome_figure, survival_figure
from omixture.report.heatmap import SAMPLES, best_markers, heatmap, named_features
from omixture.report.scatter import scatter
from omixture.results.annotations import prepared, survival_by_cluster
from omixture.results.contributions import Contributions
from omixture.results.draws import Draws
from omixture.results.effects import odds_ratios
from omixture.results.markers import markers
from omixture.results.naming import cluster_names
from omixture.results.partition import similarity
from omixture.results.stability import Stability

#: Blocks get their own palette, so that they are not taken for clusters.
_BLOCK_COLOURS = np.vstack([colormaps["Set2"](range(7)), colormaps["Dark2"](range(7))])


class Plots:
    """``fit.plot``. Each method returns a new Matplotlib figure, which pyplot does not hold."""

    def __init__(
        self,
        draws: Draws,
        by_block: Callable[[], Contributions],
        stability: Callable[[], Stability],
        scores: Callable[[], pd.DataFrame],
    ) -> None:
        self.draws, self.by_block, self._stability = draws, by_block, stability
        self.scores, self._names = scores, cluster_names(draws)
        self._probability = "Approximate probability" if draws.approximate else "Probability"

    @cached_property
    def ranked_markers(self) -> pd.DataFrame:
        """The best hundred markers of each block and cluster, from which the plots choose."""
        with using(1):
            return markers(self.draws, 100, 0.9)

    def strongest_markers(self, top: int) -> pd.DataFrame:
        """Return each cluster's best markers, taking the blocks in turn so that none fills the list."""
        table = self.ranked_markers
        table = table.assign(turn=table.groupby(["block", "cluster"]).cumcount(), size=-table["effect"].abs())
        # With many samples, a block with next to nothing to say still has intervals that exclude zero.
        table = table[table["size"] <= table.groupby("cluster")["size"].transform("min") / 5]
        table = table.sort_values(["turn", "size"]).groupby("cluster").head(top)
        order = np.lexsort((table["size"], self._names.get_indexer(table["cluster"])))
        return table.iloc[order].drop(columns=["turn", "size"])

    @using(1)
    def heatmap(
        self, features: int | Iterable | Mapping = 12, annotations: Any = None, *, standardise: bool = True
    ) -> Canvas:
        """Show features in up to 600 samples, by cluster, with missing data in grey.

        Parameters
        ----------
        features
            How many of each block's best markers to show; or the names of features, which are looked for in
            every block; or a list of names for each of some blocks.
        annotations
            As for `Fit.annotate`. Each column is drawn as a track, with a key.
        standardise
            Whether real values are drawn as standard deviations from their feature's mean. If not, they are
            drawn as they are, on one scale that is centred on zero, which suits log ratios.
        """
        if isinstance(features, Iterable):
            chosen = named_features(self.draws, features)
        else:
            chosen = best_markers(self.draws, self.ranked_markers, features)
        tracks = pd.DataFrame() if annotations is None else self._table(annotations)
        return heatmap(self.draws, chosen, tracks, standardise)

    def _table(self, annotations: Any) -> pd.DataFrame:
        return prepared(annotations, None, self.draws.joint.samples)[0]

    def samples(
        self, color: Any = None, annotations: Any = None, *, components: Sequence[int] = (1, 2)
    ) -> Canvas:
        """Show the samples on two components of ``fit.scores``, which are found without the labels.

        Parameters
        ----------
        color
            A Series by sample ID, or the name of a column of `annotations`. By default, the clusters.
        annotations
            As for `Fit.annotate`.
        components
            The components to draw across and up, counted from 1.
        """
        scores, joint = self.scores(), self.draws.joint
        if np.shape(components) != (2,):
            raise InputError(f"`components` must be two numbers, such as (1, 2); got {components!r}.")
        numbers = [whole_number(number, "Each of `components`", 1) for number in components]
        if max(numbers) > max(scores.shape[1], 2):
            raise InputError(f"`fit.scores` has {scores.shape[1]} components; got {components!r}.")
        if color is None and annotations is None:
            names = list(map(str, self._names))
            title, shaded = (
                "Cluster",
                shading.of_levels(self.draws.labels, names, canvas.colours(np.arange(joint.k))),
            )
        else:
            values = self._one_annotation(color, annotations)
            title, shaded = str(values.name), shading.of_annotation(values)
        blocks = np.bincount(np.concatenate([o.block.rows for o in joint.observations]), minlength=joint.n)
        # Data of one dimension have one component, and are drawn along a line.
        shown = scores.reindex(columns=[f"PC{number}" for number in numbers], fill_value=0.0)
        return scatter(shown, shaded, title, blocks == len(joint.observations))

    def _one_annotation(self, color: Any, annotations: Any) -> pd.Series:
        if isinstance(color, pd.Series):
            return self._table(color).iloc[:, 0]
        if annotations is None or color is None:
            raise InputError(
                "Give `color` as a Series by sample ID, or as the name of a column of `annotations`."
            )
        return column(self._table(annotations), color)

    @using(1)
    def survival(self, annotations: Any = None, survival: Any = None) -> Canvas:
        """Show each cluster's Kaplan-Meier curve and numbers at risk. The arguments are as for `Fit.annotate`.

        Without any, show the fit's own outcome, with the curves that the model gives it.
        """
        if annotations is None and survival is None and self.draws.joint.allocation.study.outcome:
            return outcome_figure(self.draws)
        if isinstance(annotations, Survival):
            annotations, survival = None, annotations
        if survival is None:
            raise InputError("Name the time and the event, as in survival=('time', 'event').")
        _, notes, survival = prepared(annotations, survival, self.draws.joint.samples)
        return survival_figure(survival_by_cluster(self.draws, survival, notes))

    def odds_ratios(self, reference: Any = None) -> Canvas:
        """Show ``fit.odds_ratios(reference)`` with 90% intervals, for up to 30 predictors."""
        table = odds_ratios(self.draws, reference, 0.9)
        predictors, groups = table.index.unique("predictor")[:30], table.groupby("cluster", sort=False)
        figure = Canvas(1.3 + len(predictors) * (0.15 + 0.13 * len(groups)), 7.6)
        ax, clusters = figure.subplots(), self._names.get_indexer(table.index.unique("cluster"))
        ax.axvline(1, color="black", linewidth=0.7)
        for place, (_, own) in enumerate(groups):
            y, own = (
                np.arange(len(predictors)) + (place + 1) / (len(groups) + 1) - 0.5,
                own[: len(predictors)],
            )
            ax.hlines(y, own["lower"], own["upper"], [tuple(canvas.colours(clusters[place]))], linewidth=2)
            ax.scatter(own["odds_ratio"], y, 24, [canvas.colours(clusters[place])], zorder=3)
        ax.set_yticks(range(len(predictors)), [canvas.plain(name, 40) for name in predictors], fontsize=9)
        ax.set(xscale="log", ylim=(len(predictors) - 0.5, -0.5))
        ax.xaxis.set_major_formatter("{x:g}")
        ax.set_xlabel(
            f"Odds ratio against cluster {canvas.plain(self._names.delete(clusters)[0])} (90% interval)"
        )
        canvas.legend(
            figure, list(map(canvas.plain, self._names[clusters])), "Cluster", canvas.colours(clusters)
        )
        return figure

    def similarity(self) -> Canvas:
        """Show the probability that each two of up to 600 samples share a cluster."""
        order = canvas.in_cluster_order(self.draws, SAMPLES)
        matrix = similarity(self.draws, self.draws.joint.samples[order]).to_numpy()
        figure = Canvas(5.6, 6.4)
        strip, ax = figure.subplots(2, height_ratios=[1, 30])
        canvas.cluster_strip(strip, self.draws.labels[order], self._names)
        extent = (0, len(order), len(order), 0)
        image = ax.imshow(matrix, "Blues", vmin=0, vmax=1, extent=extent, **canvas.CELLS)
        ax.set(xticks=[], yticks=[], xlabel=canvas.samples_label(self.draws, len(order)))
        figure.colorbar(image, ax=ax, label=f"{self._probability} of sharing a cluster")
        return figure

    def consensus(self, stability: Stability | None = None) -> Canvas:
        """Show how often refits put each two samples together, at each k. By default, for ``fit.stability()``."""
        found = stability or self._stability()
        ks, figure = found.summary.index, Canvas(4.6 if len(found.summary) < 3 else 3.6)
        strips, panels = figure.subplots(2, len(ks), height_ratios=[1, 22], squeeze=False)
        for k, strip, ax in zip(ks, strips, panels, strict=True):
            names = found.clusters.loc[k].index
            order = np.lexsort((-found.samples[k], labels := names.get_indexer(found.labels[k])))
            canvas.cluster_strip(strip, labels[order], names)
            matrix, extent = (
                found.consensus(k).to_numpy()[np.ix_(order, order)],
                (0, len(order), len(order), 0),
            )
            image = ax.imshow(
                matrix,
                colormaps["Blues"].with_extremes(bad=canvas.MISSING),
                vmin=0,
                vmax=1,
                extent=extent,
                **canvas.CELLS,
            )
            strip.set_title(f"k = {k}" + " (this fit)" * (k == self.draws.joint.k), fontsize=10)
            ax.set(xticks=[], yticks=[], xlabel=f"{found.summary['ambiguous'][k]:.0%} of pairs ambiguous")
        figure.colorbar(image, ax=panels, label="Share of refits in one cluster")
        return figure

    def membership(self) -> Canvas:
        """Show each sample's probabilities as a stacked bar."""
        figure = Canvas(3.6)
        ax = self._by_sample(figure.subplots(2, height_ratios=[1, 16]), self.draws.probabilities, 500)
        ax.set_ylabel(self._probability)
        canvas.legend(figure, list(map(canvas.plain, self._names)), "Cluster")
        return figure

    def _by_sample(
        self, axes: Sequence, shares: np.ndarray, bars: int, shades: np.ndarray | None = None
    ) -> Axes:
        (strip, ax), order = axes, canvas.in_cluster_order(self.draws)
        shades = canvas.colours(np.arange(shares.shape[1])) if shades is None else shades
        canvas.cluster_strip(strip, self.draws.labels[order], self._names)
        averaged = canvas.stacked(ax, shares[order], self.draws.labels[order], bars, shades)
        ax.set_xlabel(canvas.samples_label(self.draws, len(order)) + "; neighbours averaged" * averaged)
        return ax

    def _block_colours(self) -> np.ndarray:
        return _BLOCK_COLOURS[np.arange(len(self.draws.joint.components)) % len(_BLOCK_COLOURS)]

    def contributions(self) -> Canvas:
        """Show each block's share of the evidence, overall and for each sample."""
        found, shades = self.by_block(), self._block_colours()
        shares = found.summary["share"].fillna(0)
        figure = Canvas(max(3.4, 1 + 0.3 * len(shares)))
        mosaic: list = [[".", "strip"], ["overall", "samples"]]
        axes = figure.subplot_mosaic(mosaic, height_ratios=[1, 16], width_ratios=[1, 3.5])
        overall = axes["overall"]
        overall.bar_label(overall.barh(range(len(shares)), shares, color=shades), fmt="{:.0%}", padding=2)
        overall.set_yticks(range(len(shares)), [canvas.plain(name, 20) for name in shares.index])
        overall.set(xlim=(0, 1.4), xticks=[], xlabel="Share of the evidence", ylim=(len(shares) - 0.5, -0.5))
        overall.spines[["top", "right", "bottom"]].set_visible(False)
        ax = self._by_sample([axes["strip"], axes["samples"]], found.shares.fillna(0).to_numpy(), 250, shades)
        ax.yaxis.set_major_formatter(PercentFormatter(1))
        return figure

    def markers(self, top: int = 8) -> Canvas:
        """Show each cluster's best markers, as standardised differences with 90% intervals."""
        table = self.strongest_markers(whole_number(top, "`top`", 1))
        if table.empty:
            raise InputError("No feature tells the clusters apart, so there are no markers to plot.")
        names, shades = pd.Index([model.name for model in self.draws.joint.components]), self._block_colours()
        groups = table.groupby("cluster", sort=False)
        columns, longest = min(len(groups), 2 if len(groups) in (2, 4) else 3), groups.size().max()
        rows = -(-len(groups) // columns)
        figure = Canvas(rows * (0.75 + 0.17 * longest) + 0.8)
        reach = table[["lower", "upper"]].abs().max(axis=1) * table["effect"] / table["difference"]
        limit = 1.05 * reach.max()
        for place, (cluster, own) in enumerate(groups):
            ax, y = figure.add_subplot(rows, columns, place + 1), np.arange(len(own))
            scale, colour = own["effect"] / own["difference"], shades[names.get_indexer(own["block"])]
            ax.axvline(0, color="black", linewidth=0.7)
            ax.hlines(y, own["lower"] * scale, own["upper"] * scale, colour, linewidth=2)
            ax.scatter(own["effect"], y, 24, colour, edgecolors="black", linewidths=0.4, zorder=3)
            ax.set_yticks(y, map(canvas.feature_name, own["feature"], own["level"]), fontsize=8)
            ax.set(xlim=(-limit, limit), ylim=(longest - 0.5, -0.5))
            ax.set_title(f"Cluster {canvas.plain(cluster)}", fontsize=10)
        interval = "approximate " * self.draws.approximate + "90% interval"
        label = f"Difference from the other clusters, in standard deviations ({interval})"
        figure.supxlabel(label, fontsize=10)
        canvas.legend(figure, [canvas.plain(name, 20) for name in names], None, shades, above=True)
        return figure

    def trace(self) -> Canvas:
        """Show each chain's log density and the clusters' prevalences, draw by draw."""
        if self.draws.approximate:
            raise InputError("A variational fit has no chains to trace. Use `fit.plot.elbo()`.")
        figure = Canvas(3.4)
        left, right = figure.subplots(1, 2)
        for chain, values in enumerate(self.draws.idata["sample_stats"]["data_logp"].to_numpy()):
            left.plot(values, linewidth=0.7, color=colormaps["Dark2"](chain % 8), label=f"chain {chain}")
        left.legend(
            loc="lower center", bbox_to_anchor=(0.5, 1), ncols=4, frameon=False, fontsize=8, columnspacing=1
        )
        left.set(xlabel="Draw", ylabel="log p(data | parameters)")
        left.ticklabel_format(axis="y", useOffset=False, style="plain")
        pi = self.draws.idata["posterior"]["pi"].to_numpy()
        for c in range(pi.shape[2]):
            right.plot(pi[:, :, c].T, linewidth=0.5, alpha=0.6, color=canvas.colours(c))
        right.set(xlabel="Draw", ylabel="Prevalence, in every chain")
        canvas.legend(figure, list(map(canvas.plain, self._names)), "Cluster")
        return figure

    def elbo(self) -> Canvas:
        """Show the ELBO at each iteration, and where each start ended."""
        if not self.draws.approximate:
            raise InputError("A sampled fit has no ELBO. Use `fit.plot.trace()`.")
        record, figure = self.draws.idata["optimisation"], Canvas(3.2)
        left, right = figure.subplots(1, 2, width_ratios=[2, 1])
        elbo, starts = record["elbo"].to_numpy(), record["start_elbo"].to_numpy()
        left.plot(np.arange(1, len(elbo) + 1), elbo, marker="." if len(elbo) < 50 else None)
        left.set(xlabel="Iteration", ylabel="ELBO (nats)")
        left.ticklabel_format(axis="y", useOffset=False, style="plain")
        right.plot(starts - starts.max(), "o")
        reach = max(np.ptp(starts), 1)
        right.set(xlabel="Start", ylabel="ELBO less the best start's", ylim=(-1.1 * reach, 0.1 * reach))
        for ax in (left, right):
            ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        return figure

    def evidence(self) -> Canvas:
        """Show each candidate k's log evidence less the chosen one's, and the weakest gap between its clusters."""
        if "evidence" not in self.draws.idata.children:
            raise InputError("This fit was given its k. Fit with k='auto' to see the evidence for each.")
        table, figure = self.draws.idata["evidence"].to_dataset().to_dataframe(), Canvas(3.2)
        titles = {"gain": "Gain in log evidence (nats)", "weakest_gap": "Weakest gap between two clusters"}
        axes = figure.subplot_mosaic([[name for name in titles if name in table]])
        axes["gain"].axhline(0, color="grey", linewidth=0.7)
        axes["gain"].errorbar(table.index, table["gain"], 2 * table["standard_error"], marker="o", capsize=3)
        if "weakest_gap" in axes:
            ax = axes["weakest_gap"]
            ax.axhline(1, linestyle=":", color="grey", label="a clear gap")
            ax.plot(table["weakest_gap"], marker="o")
            ax.set_yscale("symlog", linthresh=1)
            ax.set(
                xlim=axes["gain"].get_xlim(), ylim=(-0.2, 2 * max(table["weakest_gap"].fillna(0).max(), 2))
            )
            ax.yaxis.set_major_formatter("{x:g}")
        marks = {
            "chosen": table["chosen"],
            "plausible": table.get("plausible", table["chosen"]) & ~table["chosen"],
        }
        for name, ax in axes.items():
            for (label, marked), colour in zip(marks.items(), ("black", "darkorange"), strict=True):
                if marked.any():
                    ax.plot(
                        table[name][marked], "o", markersize=13, fillstyle="none", color=colour, label=label
                    )
            ax.set(xlabel="Number of clusters", ylabel=titles[name])
            ax.xaxis.set_major_locator(MaxNLocator(12, integer=True))
        ax.legend(frameon=False, labelspacing=0.9)
        return figure
