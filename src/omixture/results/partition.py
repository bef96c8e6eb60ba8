"""Summaries of the partition that no relabelling changes (Wade and Ghahramani's VI framework)."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd
from scipy.special import entr, xlogy

from omixture.errors import InputError, whole_number
from omixture.inference.agreement import contingency
from omixture.inference.matching import best_order
from omixture.io.tables import as_text, count, some
from omixture.numerics.jit import kernel
from omixture.results.draws import Draws, evenly
from omixture.results.naming import cluster_names, named
from omixture.results.parts import pick

#: A summary reads as many draws as hold this many labels, within the limits.
LABEL_BUDGET, FEWEST_DRAWS, MOST_DRAWS = 20_000_000, 20, 2000
#: Draws from which the search for a point estimate starts, besides the most probable labels.
STARTS = 4
SIMILARITY_SAMPLES = 2000


def label_draws(draws: Draws) -> np.ndarray:
    """Return draws x samples."""
    most = LABEL_BUDGET // max(draws.joint.n, draws.joint.k**2)
    return draws.pooled("z", int(np.clip(most, FEWEST_DRAWS, MOST_DRAWS)))


def similarity(draws: Draws, samples: Iterable | int | None = None) -> pd.DataFrame:
    """Return P(z_i = z_j | x) for the given samples, or for a random subset of a given size."""
    ids, notes = draws.joint.samples, []
    if samples is None or np.ndim(samples) == 0:  # type: ignore[arg-type]
        most = SIMILARITY_SAMPLES if samples is None else whole_number(samples, "`samples`, unless IDs,", 1)
        rows = pick(draws, np.arange(len(ids)), most)
        if len(rows) < len(ids):
            notes.append(f"A random {len(rows):,} of the {len(ids):,} samples.")
    else:
        wanted = as_text(pd.Index(samples))
        rows = as_text(ids).get_indexer(wanted)
        if (rows < 0).any():
            raise InputError(f"The fit has no sample {some(wanted[rows < 0])}.")
    labels = draws.idata["posterior"]["z"].to_numpy()[:, :, rows][draws.chains].reshape(-1, len(rows))
    labels = labels[evenly(len(labels), MOST_DRAWS)]
    together = np.zeros((len(rows), len(rows)))
    for c in np.unique(labels):
        members = (labels == c).astype(np.float32)
        together += members.T @ members
    table = pd.DataFrame(together / len(labels), ids[rows].rename("sample"), ids[rows].rename("sample"))
    table.attrs["notes"] = notes + ["The probabilities are approximate."] * draws.approximate
    return table


def uncertainty(draws: Draws) -> pd.DataFrame:
    """Tabulate each sample's two likeliest clusters and its entropy."""
    probabilities, name = draws.probabilities, "approximate_" * draws.approximate + "probability"
    ranked = np.argsort(-probabilities, axis=1, kind="stable")[:, :2]
    best = np.take_along_axis(probabilities, ranked, axis=1)
    columns = {"cluster": cluster_names(draws)[ranked[:, 0]], name: best[:, 0]}
    if draws.joint.k > 1:
        columns |= {"runner_up": cluster_names(draws)[ranked[:, 1]], f"runner_up_{name}": best[:, 1]}
    columns["entropy"] = entr(probabilities).sum(axis=1)
    return pd.DataFrame(columns, draws.joint.samples.rename("sample"))


def distances(labels: np.ndarray, drawn: np.ndarray, k: int) -> np.ndarray:
    """Return the variation of information, 2 H(a, b) - H(a) - H(b) in nats, from a partition to each draw."""
    return _from_tables(_tables(labels, drawn, k))


def _from_tables(tables: np.ndarray) -> np.ndarray:
    shares = tables / tables[0].sum()
    margins = entr(shares.sum(axis=1)).sum(axis=1) + entr(shares.sum(axis=2)).sum(axis=1)
    return np.maximum(2 * entr(shares).sum(axis=(1, 2)) - margins, 0)


@kernel
def _tables(labels: np.ndarray, drawn: np.ndarray, k: int) -> np.ndarray:
    tables = np.zeros((len(drawn), k, k), np.int64)
    for s in range(len(drawn)):
        for i in range(len(labels)):
            tables[s, drawn[s, i], labels[i]] += 1
    return tables


@kernel
def _move_samples(labels: np.ndarray, by_sample: np.ndarray, tables: np.ndarray, rise: np.ndarray) -> None:
    """Move each sample to the cluster that lowers the expected distance most, until none does.

    With f(m) = m log m, n VI = sum f(sizes) - 2 sum f(table) + a constant, and rise[m] = f(m + 1) - f(m).
    """
    count, k, _ = tables.shape
    sizes, cost, moved = tables[0].sum(axis=0), np.empty(k), True
    while moved:
        moved = False
        for i in range(len(labels)):
            best = labels[i]
            sizes[best] -= 1
            for c in range(k):
                cost[c] = count * rise[sizes[c]]
            for s in range(count):
                tables[s, by_sample[i, s], best] -= 1
                for c in range(k):
                    cost[c] -= 2 * rise[tables[s, by_sample[i, s], c]]
            if cost.min() < cost[best] - 1e-7 * count:
                best, moved = cost.argmin(), True
            labels[i] = best
            sizes[best] += 1
            for s in range(count):
                tables[s, by_sample[i, s], best] += 1


def _best_merge(tables: np.ndarray) -> tuple[int, int] | None:
    """Find the two clusters whose union lowers the expected distance most, if any does."""
    sizes = tables[0].sum(axis=0)

    def rise(a: np.ndarray, b: np.ndarray) -> float:
        return (xlogy(a + b, a + b) - xlogy(a, a) - xlogy(b, b)).sum()

    changes = {
        (int(a), int(b)): rise(sizes[a], sizes[b]) - 2 * rise(tables[..., a], tables[..., b]) / len(tables)
        for a, b in combinations(np.flatnonzero(sizes), 2)
    }
    return min((pair for pair in changes if changes[pair] < -1e-7), key=changes.__getitem__, default=None)


def minimise_distance(start: np.ndarray, drawn: np.ndarray, k: int) -> np.ndarray:
    """Search, by moving samples and merging clusters, for the partition closest to the draws on average."""
    counts, by_sample = np.arange(len(start) + 1), np.ascontiguousarray(drawn.T)
    rise = np.diff(xlogy(counts, counts))
    found = [np.zeros(len(start), np.intp)]
    for first in (start, *drawn[evenly(len(drawn), STARTS)]):
        labels = first.astype(np.intp)
        while True:
            tables = _tables(labels, drawn, k)
            _move_samples(labels, by_sample, tables, rise)
            if (pair := _best_merge(tables)) is None:
                break
            labels[labels == pair[1]] = pair[0]
        found.append(labels)
    return min(found, key=lambda labels: distances(labels, drawn, k).mean())


def partition(draws: Draws) -> pd.Series:
    """Return the partition with the least expected variation of information, named like the labels."""
    k, drawn = draws.joint.k, label_draws(draws)
    labels = minimise_distance(draws.labels, drawn, k)
    overlap = contingency(labels, draws.labels)
    labels = best_order(np.pad(overlap, [(0, k - size) for size in overlap.shape]))[labels]
    series = pd.Series(cluster_names(draws)[labels], draws.joint.samples.rename("sample"), name="cluster")
    series.attrs["expected_vi"] = float(distances(labels, drawn, k).mean())
    return series


@dataclass(frozen=True, repr=False)
class CredibleBall:
    """The smallest ball of partitions around the point estimate that holds a given probability.

    Attributes
    ----------
    prob
        That probability.
    radius
        The ball's radius, as a variation of information in nats.
    partitions
        Samples x 4: the ``estimate``, and the farthest drawn partitions in the ball among all
        (``horizontal``), those with the fewest clusters (``upper``) and those with the most (``lower``).
    bounds
        For each of the last three: its clusters, its distance, and how many samples it moves.
    n_draws
        How many draws were used.
    approximate
        Whether they came from a variational fit.
    """

    prob: float
    radius: float
    partitions: pd.DataFrame
    bounds: pd.DataFrame
    n_draws: int
    approximate: bool

    def __repr__(self) -> str:
        ball = f"{100 * self.prob:g}% {'approximate ' * self.approximate}credible ball"
        title = f"{ball} from {count(self.n_draws, 'draw')}: radius {self.radius:.3f} nats"
        return f"{title}\n{self.bounds.round(3).to_string()}"


def credible_ball(draws: Draws, estimate: pd.Series, prob: float) -> CredibleBall:
    """Find the ball around a point estimate."""
    drawn, labels = label_draws(draws), cluster_names(draws).get_indexer(estimate)
    distance = distances(labels, drawn, draws.joint.k)
    radius = float(np.quantile(distance, prob, method="inverted_cdf"))
    inside = np.flatnonzero(distance <= radius)
    clusters = np.array([np.count_nonzero(np.bincount(z)) for z in drawn])
    own = clusters[inside]
    among = {"horizontal": inside, "upper": inside[own == own.min()], "lower": inside[own == own.max()]}
    chosen = [group[distance[group].argmax()] for group in among.values()]
    moved = (drawn[chosen] != labels).sum(axis=1)
    columns = {"clusters": clusters[chosen], "distance": distance[chosen], "moved": moved}
    bounds = pd.DataFrame(columns, pd.Index(among, name="bound"))
    partitions = pd.DataFrame(np.vstack([labels, drawn[chosen]]).T, estimate.index, ["estimate", *among])
    return CredibleBall(prob, radius, named(draws, partitions), bounds, len(drawn), draws.approximate)
