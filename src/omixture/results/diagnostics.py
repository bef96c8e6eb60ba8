"""Whether a fit can be trusted."""

import textwrap
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from omixture.inference.agreement import SAME_PARTITION, pairwise_agreement
from omixture.results.confounding import removed
from omixture.results.draws import Draws, evenly

MAX_R_HAT = 1.05
MIN_ESS = 100
#: Entries of each block's profile that are checked. ArviZ would take minutes over all of them.
MONITORED = 8
#: Below this share of labels changing between draws, a chain counts as still.
STILL = 1e-3
DISTRUST = "Do not trust this fit yet."


@dataclass(frozen=True, repr=False)
class Diagnosis:
    """The verdict on a fit. Print it to read it.

    Attributes
    ----------
    problems
        Reasons not to trust the computation, each with what to try next.
    cautions
        Reasons to doubt the clusters: confounded covariates, slices of a continuum, empty or tiny clusters,
        outliers, failed model checks, and blocks that decide the labels or follow another partition. They are worked
        out when needed.
    notes
        What else was found.
    chains
        A row for each chain or, for a variational fit, each start.
    monitored
        The series whose convergence is checked, each chains x draws. A variational fit has none.
    agreement
        The lowest adjusted Rand index between two chains' or starts' partitions; NaN if there is one.
    needs_draws
        Whether a longer run may mend a problem.
    """

    problems: list[str]
    notes: list[str]
    chains: pd.DataFrame
    monitored: dict[str, np.ndarray] = field(default_factory=dict)
    agreement: float = np.nan
    needs_draws: bool = False
    _find_cautions: Callable[[], list[str]] = list

    @property
    def ok(self) -> bool:
        """Whether there are no `problems`. There may still be `cautions`."""
        return not self.problems

    @cached_property
    def cautions(self) -> list[str]:
        """Reasons to doubt the clusters, although the computation may have worked."""
        return self._find_cautions()

    @cached_property
    def parameters(self) -> pd.DataFrame:
        """ArviZ's R-hat, effective sample size and Monte Carlo error for each monitored series."""
        return _convergence(self.monitored, error=True)

    @property
    def verdict(self) -> str:
        """One sentence."""
        if not self.ok:
            return DISTRUST
        return "Read this fit with caution." if self.cautions else "No problem was found with this fit."

    def __repr__(self) -> str:
        items = [f"Problem: {text}" for text in self.problems]
        items += [f"Caution: {text}" for text in self.cautions] + self.notes
        if len(table := self.parameters):
            items.append(
                f"Over {len(table)} quantities, R-hat is at most {table['r_hat'].max():.3f} and the effective "
                f"sample size at least {table['ess_bulk'].min():,.0f}."
            )
        lines = [textwrap.fill(text, 100, initial_indent="- ", subsequent_indent="  ") for text in items]
        return "\n".join([self.verdict, *lines, "", self.chains.round(3).to_string()])


def diagnose(draws: Draws) -> Diagnosis:
    """Check a fit's computation."""
    diagnosis = _variational(draws) if draws.approximate else _sampled(draws)
    if not draws.settings["complete"]:
        diagnosis.problems.insert(0, "The run was interrupted, so the fit is incomplete. Run it to the end.")
    diagnosis.notes.extend(removed(draws))
    return diagnosis


def _sampled(draws: Draws) -> Diagnosis:
    membership, statistics = draws.idata["membership"], draws.idata["sample_stats"]
    labels, data_logp = draws.idata["posterior"]["z"].to_numpy(), statistics["data_logp"].to_numpy()
    agreements = pairwise_agreement(membership["probability"].to_numpy().argmax(axis=2))
    n_chains, n_draws = data_logp.shape
    chains = pd.DataFrame({"mode": membership["mode"].to_numpy()}).rename_axis("chain")
    chains["data_logp"] = data_logp.mean(axis=1)
    chains["labels_moved"] = [np.count_nonzero(z[1:] != z[:-1]) / max(z[1:].size, 1) for z in labels]
    chains["agreement"] = agreements.min(axis=1)
    if "round_trips" in statistics:
        chains["swap_rate"] = statistics["swap_rate"].to_numpy().mean(axis=1)
        chains["round_trips"] = statistics["round_trips"].to_numpy()[:, -1]

    problems, notes = list[str](), list[str]()
    agreement, still = agreements.min() if n_chains > 1 else np.nan, chains["labels_moved"].max() < STILL
    tempered = draws.settings["method"] == "tempered"
    remedy = "Try more draws or a smaller k." if tempered else "Try method='tempered'."
    if draws.settings["init"] != "search":
        remedy = f"Use init='search'. {remedy}"
    if (modes := chains["mode"].nunique()) > 1:
        problems.append(
            f"The chains {'are stuck' if still else 'sit'} in {modes} different modes, whose partitions agree at "
            f"{agreement:.2f}. Labels and summaries describe only the mode with the highest log density; "
            f"`fit.modes` shows them all. {remedy}"
        )
    elif agreement < SAME_PARTITION:
        problems.append(
            f"The chains overlap, but their most probable labels agree at only {agreement:.2f}: some clusters are "
            "barely told apart. Read the probabilities, not the labels, and try more draws or k='auto'."
        )
    elif still and draws.joint.k > 1:
        travelled = "round_trips" in chains and chains["round_trips"].all()
        if travelled or (n_chains > 1 and draws.settings["init"] != "labels"):
            notes.append(
                "Labels hardly move, but separate attempts found the same ones: they are certain, not stuck."
            )
        else:
            problems.append(
                "Labels hardly move, and without independent starts a stuck chain cannot be told from a certain "
                "one. Run several chains with init='search'."
            )
    gap, spread = np.ptp(chains["data_logp"]), data_logp.std(axis=1).mean()
    if apart := bool(n_draws > 1 and gap > 2 * spread + 1):
        problems.append(
            f"The chains' mean log densities lie {gap:,.1f} nats apart, but each varies by about {spread:,.1f}."
            + f" {remedy}" * (modes == 1)
        )

    if "diverging" in statistics and (diverged := int(statistics["diverging"].sum())):
        problems.append(
            f"NUTS diverged in {diverged:,} draws of the variables that were left to it, so they may be biased. "
            "Try tighter priors, or another parameterisation."
        )
    monitored = _monitored(draws) if n_draws >= 8 else {}
    problems += (slow := _slow_mixing(monitored))
    unsettled = bool(slow or apart or modes > 1 or agreement < SAME_PARTITION)
    if agreement >= SAME_PARTITION:
        agree = f"{n_chains} chains agree on the partition at {agreement:.2f} or more"
        notes.append(f"{agree} (adjusted Rand index).")
    elif n_chains == 1:
        notes.append("With one chain, other modes cannot be seen and R-hat compares only its two halves.")
    if "round_trips" in chains and not chains["round_trips"].any():
        notes.append("No replica made a round trip of the ladder, so the modes' weights are not established.")
    return Diagnosis(
        problems, notes, chains, monitored, float(agreement), unsettled and not (modes > 1 and still)
    )


def _slow_mixing(monitored: dict[str, np.ndarray]) -> list[str]:
    if not monitored:
        return ["There are too few draws to check. Take a few hundred."]
    # Ranking a long chain takes as long as drawing it. A series that passes easily when thinned is spared that.
    quick = _convergence({name: x[:, evenly(x.shape[1], 2 * MIN_ESS)] for name, x in monitored.items()})
    doubtful = quick[~((quick["r_hat"] < (1 + MAX_R_HAT) / 2) & (quick["ess_bulk"] > MIN_ESS))]
    names = doubtful.sort_values("ess_bulk").index
    worst, others = ({name: monitored[name] for name in part} for part in (names[:2], names[2:]))
    return _failures(worst) or _failures(others)


def _failures(series: dict[str, np.ndarray]) -> list[str]:
    parameters = _convergence(series)
    found, r_hat, ess = [], parameters["r_hat"], parameters["ess_bulk"]
    if (r_hat > MAX_R_HAT).any():
        found.append(f"R-hat is {r_hat.max():.2f} for {r_hat.idxmax()}, above {MAX_R_HAT}")
    if (ess < MIN_ESS).any():
        found.append(f"the effective sample size is {ess.min():.0f} for {ess.idxmin()}, below {MIN_ESS}")
    problem = f"The chains have not mixed: {', and '.join(found)}. Try more `tune` and `draws`."
    return [problem] if found else []


def _monitored(draws: Draws) -> dict[str, np.ndarray]:
    """Pick chains x draws series: two that no relabelling changes, and relabelled parameters."""
    posterior, k = draws.idata["posterior"], draws.joint.k
    pi, names = posterior["pi"].to_numpy(), draws.joint.allocation.names
    series = {"data_logp": draws.idata["sample_stats"]["data_logp"].to_numpy()}
    if k > 1:
        series |= {"largest pi": pi.max(axis=2)} | {
            f"pi[{name}]": pi[:, :, c] for c, name in enumerate(names)
        }
    for model in draws.joint.observations:
        for parameter in (next(iter(model.family.parameters)), *model.family.nonconjugate):
            name = f"{model.name}_{parameter}"
            array, per_cluster = posterior[name].to_numpy(), "cluster" in posterior[name].dims
            for turn, j in enumerate(evenly(model.n_features, MONITORED)):
                entry = array[:, :, turn % k, j] if per_cluster else array[:, :, j]
                where = f"{names[turn % k]}, " * per_cluster + model.block.schema.features[j]
                # Of a feature's levels, the likeliest is sure to be one that it has.
                series[f"{name}[{where}]"] = entry[..., entry[0, 0].argmax()] if entry.ndim > 2 else entry
    others = [*draws.joint.allocation.reported, *draws.settings.get("added", ())][1:]
    for name in filter(posterior.__contains__, others):
        array = posterior[name].to_numpy().astype(float)
        entries = list(np.ndindex(array.shape[2:]))
        for entry in (entries[i] for i in evenly(len(entries), MONITORED)):
            series[name + str(list(entry)) * bool(entry)] = array[:, :, *entry]
    # ArviZ gives a constant a perfect effective sample size.
    return {name: values for name, values in series.items() if np.ptp(values) > 0}


def _convergence(series: dict[str, np.ndarray], error: bool = False) -> pd.DataFrame:
    from arviz_stats.base import array_stats

    if not series:
        return pd.DataFrame(columns=["r_hat", "ess_bulk", "mcse_mean"], dtype=float)
    stacked = np.array(list(series.values()))
    half = stacked.shape[2] // 2
    compared = stacked if stacked.shape[1] > 1 else stacked[:, 0, : 2 * half].reshape(-1, 2, half)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        columns = {"r_hat": array_stats.rhat(compared), "ess_bulk": array_stats.ess(stacked, method="bulk")}
        columns |= {"mcse_mean": array_stats.mcse(stacked)} if error else {}
    return pd.DataFrame(columns, index=pd.Index(series, name="quantity"))


def _variational(draws: Draws) -> Diagnosis:
    starts = draws.idata["optimisation"].to_dataset()[["start_elbo", "agreement"]].to_pandas()
    starts = pd.DataFrame(starts).rename(columns={"start_elbo": "elbo"})
    problems, agreement = list[str](), starts["agreement"].min() if len(starts) > 1 else np.nan
    notes = [
        "The probabilities are approximate and may be overconfident; `fit.compare(sampled_fit)` measures by how "
        "much. Draws from an approximation are independent, so there is no convergence statistic for them."
    ]
    if not draws.settings["converged"]:
        problems.append("The ELBO was still rising at the last iteration. Try a sampler, or a smaller k.")
    if len(starts) > 1:
        found = int((starts["agreement"] >= SAME_PARTITION).sum())
        (problems if found == 1 else notes).append(
            f"{found} of {len(starts)} starts reached the best partition."
            + " A better one may exist. Try more starts (`chains`), or method='tempered'." * (found == 1)
        )
    return Diagnosis(problems, notes, starts, agreement=float(agreement))
