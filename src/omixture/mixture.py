"""The specification that users write."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from dataclasses import asdict
from importlib.metadata import version
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

from omixture.data import Dataset, align
from omixture.engines.approximating import approximate
from omixture.engines.plan import SAMPLERS, Options, check_draws, check_memory, checked_init, make_plan
from omixture.errors import ConvergenceWarning, InputError, whole_number
from omixture.families import DEFAULTS, Family
from omixture.families.base import checked
from omixture.fit import Fit
from omixture.joint import Joint, State
from omixture.numerics.threads import using
from omixture.posterior.draws import assemble
from omixture.progress import status
from omixture.search.resolve import Request, Resolved, resolve, without_constants
from omixture.search.start import Start
from omixture.variational import cavi

if TYPE_CHECKING:
    import pymc as pm

MAX_K = 1000


class Mixture:
    """A mixture in which each sample has one cluster label, shared by all its blocks.

    Print it to see the blocks, their families and every prior.

    Parameters
    ----------
    data
        What `read` returns; a mapping from block names to DataFrames, arrays, sparse matrices or Dask
        arrays, with samples in rows; or a MuData or AnnData. Blocks are joined on sample ID, and
        cells or whole blocks may be missing.
    k
        The number of clusters, or ``"auto"`` to choose it; `evidence` then shows why.
    families
        For any block, a family or one of ``"normal"``, ``"bernoulli"``, ``"categorical"`` and
        ``"counts"``. The rest are inferred.
    alpha
        The Dirichlet prior of the prevalences: a number, or one for each cluster.
    select_features
        Whether a feature may be the same in every cluster, so that noise carries no evidence.
    weights
        For any block, the power to which its likelihood is raised. In a block with factors it is
        the power of p(scores | label), through which alone the block bears on the labels.

    Raises
    ------
    InputError
        If the data or an option cannot be used.

    Examples
    --------
    >>> import omixture as om
    >>> fit = om.Mixture(om.simulate().blocks, k=3).fit(random_seed=1, progressbar=False)
    >>> fit.probabilities.shape
    (300, 3)
    """

    def __init__(
        self,
        data: Any,
        k: int | Literal["auto"],
        *,
        families: Mapping[str, Family | str] | None = None,
        alpha: Any = 1.0,
        select_features: bool = True,
        weights: Mapping[str, float] | None = None,
    ) -> None:
        count = (
            None if isinstance(k, str) and k == "auto" else whole_number(k, "`k`, unless it is 'auto',", 1)
        )
        alpha = checked(alpha, "`alpha`")
        if alpha.shape not in ((), (count,)):
            raise InputError("`alpha` must be a number or, if k is given, one for each cluster.")
        given = {name: _as_family(name, family) for name, family in _by_block(families, "families").items()}
        aligned = align(data, {name: family.kind for name, family in given.items()})
        if count and count > min(len(aligned.samples), MAX_K):
            raise InputError(
                f"k is {count}, but there are {len(aligned.samples)} samples, and k is at most {MAX_K}."
            )

        weights, chosen, powers = _by_block(weights, "weights"), {}, {}
        known = {name for block in aligned.blocks.values() for name in (block.name, block.schema.table)}
        if unknown := set(weights) - known:
            raise InputError(f"`weights` names {min(unknown)!r}, but the blocks are {list(aligned.blocks)}.")
        for name, block in aligned.blocks.items():
            table = block.schema.table
            family = given.get(name, given.get(table, DEFAULTS[block.schema.kind]))
            chosen[name] = family.labelled(block.schema, aligned.samples)
            weight = checked(weights.get(name, weights.get(table, 1.0)), f"The weight of block {name!r}")
            if weight.ndim:
                raise InputError(f"The weight of block {name!r} must be one number.")
            powers[name] = float(weight)
        kept = without_constants(aligned, chosen)
        self._request = Request(
            kept, {name: chosen[name] for name in kept.blocks}, powers, count, alpha, select_features
        )
        self._inputs = [block.schema for block in aligned.blocks.values()]
        self._advi: Any = None

    @property
    def data(self) -> Dataset:
        """The aligned blocks, with notes on what was assumed or left out."""
        return self._request.data

    def _resolve(self, client: Any = None) -> Resolved:
        if "_resolved" not in vars(self):
            with using(1):
                self._resolved = resolve(self._request, client)
        return self._resolved

    @property
    def joint(self) -> Joint:
        """The model with everything filled in, as the engines see it."""
        return self._resolve().joint

    @property
    def k(self) -> int:
        """The number of clusters."""
        return self._request.k or self.joint.k

    @property
    def families(self) -> dict[str, Family]:
        """Each block's family, with its priors and factors filled in."""
        return {model.name: model.family for model in self.joint.blocks}

    @property
    def evidence(self) -> pd.DataFrame | None:
        """With ``k="auto"``: each candidate's approximate log evidence, and its gain over the chosen one."""
        return self._resolve().evidence

    def __repr__(self) -> str:
        chosen = " (chosen from the data)" * (self.evidence is not None)
        lines = [
            f"Mixture of {self.k} clusters{chosen} on {self.joint.n:,} samples",
            f"  alpha={self._request.alpha}, select_features={self._request.select}",
        ]
        for model in self.joint.blocks:
            weight = f", weight {model.weight:g}" * (model.weight != 1)
            lines.append(
                f"  {model.name}: {len(model.block.rows):,} samples x {model.n_features:,} features{weight}"
            )
            lines.append(f"    {model.family!r}")
        lines += [f"  Note: {note}" for note in self.data.notes]
        if self.evidence is not None:
            lines += ["Evidence for k, in nats:", self.evidence.round(1).to_string()]
        return "\n".join(lines)

    def _start(self, init: str | np.ndarray = "search", *, load: bool = True) -> Start:
        joint, pilot, rows, _ = self._resolve()
        return Start(joint.take(np.arange(joint.n)) if load else joint, pilot, rows, init)

    def to_pymc(self, marginal: bool = False) -> pm.Model:
        """Declare the mixture as a fresh PyMC model, to which terms can be added.

        Parameters
        ----------
        marginal
            Sum the labels out, for NUTS and `pm.fit`. Feature indicators are discrete too and cannot
            be summed out with them, so they become ``pm.Data``, set from a search. That search also sets
            the initial values, since from PyMC's own a mixture tends to collapse into one cluster.
        """
        from omixture import model

        with using(1):
            start = self._start()
            if not marginal:
                return model.declare(start.joint, start)
            rng = np.random.default_rng(0)
            ascent = cavi.ascend(start.pilot, start.approximation(rng), iterations=20)
            state = cavi.sample(rng, start.joint, cavi.with_likeliest_features(ascent.q), ascent.labels)
        return model.starting_at(model.declare_marginal(start.joint, state), state)

    def _compiled_advi(self, joint: Joint, example: State) -> Any:
        from omixture.variational.advi import Advi

        self._advi = self._advi or Advi(joint, example)
        return self._advi

    def fit(
        self,
        method: str | None = None,
        *,
        draws: int | None = None,
        tune: int | None = None,
        chains: int | None = None,
        cores: int | None = None,
        thin: int | None = None,
        init: Any = "search",
        random_seed: int | np.random.Generator | None = None,
        progressbar: bool = True,
        client: Any = None,
        mp_ctx: Any = None,
    ) -> Fit:
        """Fit the mixture, and warn if the diagnostics find a problem.

        Parameters
        ----------
        method
            ``"gibbs"`` (the uncollapsed sweep), ``"collapsed"``, ``"tempered"``, ``"advi"`` or ``"cavi"``.
            By default ``"collapsed"``; ``"gibbs"`` where the data are too large for that, and ``"cavi"``
            for Dask arrays.
        draws, tune
            Draws to keep and to discard first, in each chain. By default 500 and half as many, or
            fewer for large data.
        chains
            Chains or, for a variational method, starts. By default 4.
        cores
            By default, all. The draws do not depend on it.
        thin
            Sweeps for each draw. By default one if `draws` is given.
        init
            ``"search"`` (each chain runs its own), ``"random"``, or a label for each sample.
        random_seed
            An integer or a generator. The result records the seed, even if none was given.
        progressbar
            Whether to show progress.
        client
            A `dask.distributed.Client` on which to run the chains, starts and candidate values of k.
        mp_ctx
            How to start worker processes, as in `pm.sample`.

        Returns
        -------
        Fit
            After Ctrl-C, the draws so far, marked as incomplete.

        Raises
        ------
        InputError
            If an option is invalid, or the fit would not fit in memory.
        FitError
            If no cluster can explain a sample, the ELBO falls, or a worker dies.
        """
        if random_seed is None or isinstance(random_seed, np.random.Generator):
            random_seed = int(np.random.default_rng(random_seed).integers(2**32))
        options = Options(method, draws, tune, chains, cores, thin, random_seed)
        checked_init(init, self.data.samples, self._request.k)
        check_draws(self.data, self._request.k or 1, options)
        with status("Scaling priors and counting factors", progressbar):
            self._resolve(client)
            plan = make_plan(self.joint, options)
        check_memory(self.joint, plan)
        init = checked_init(init, self.data.samples, self.k)
        settings = asdict(plan) | {
            "init": init if isinstance(init, str) else "labels",
            "complete": True,
        }
        settings |= {"notes": list(self.data.notes), "versions": {name: version(name) for name in _RECORDED}}
        groups = {} if self.evidence is None else {"evidence": self.evidence.to_xarray()}

        with using(plan.cores):
            start = self._start(init, load=plan.method != "cavi")
            if plan.method in SAMPLERS:
                from omixture.engines.sampling import sample

                found = sample(start, plan, progressbar, client, mp_ctx)
                settings["complete"] = (
                    sum(len(chain.posterior["pi"]) for chain in found) == plan.chains * plan.draws
                )
            else:
                with status(f"Fitting by {plan.method.upper()}", progressbar):
                    chain, groups["optimisation"], settings["converged"] = approximate(
                        start, plan, lambda example: self._compiled_advi(start.joint, example), client
                    )
                found = [chain]
            result = assemble(start.joint, found, settings, self._inputs)
            for name, group in groups.items():
                result.idata[name] = group
            fit = Fit(result)
            if not (diagnosis := fit.diagnose()).ok:
                warnings.warn(
                    " ".join([diagnosis.verdict, *diagnosis.problems]), ConvergenceWarning, stacklevel=2
                )
        return fit


_RECORDED = ("omixture", "pymc", "arviz", "numpy", "numba")


def _by_block(mapping: Any, name: str) -> dict[str, Any]:
    if not isinstance(mapping, Mapping | None):
        raise InputError(f"`{name}` must be a dictionary by block name; got {mapping!r}.")
    return {str(key): value for key, value in (mapping or {}).items()}


def _as_family(block: str, family: Any) -> Family:
    if isinstance(family, str) and family in DEFAULTS:
        return DEFAULTS[family]
    if not isinstance(family, Family):
        raise InputError(
            f"Block {block!r}: {family!r} is not a family. Use one such as om.Normal(), or {list(DEFAULTS)}."
        )
    return family
