"""The specification that users write."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict
from importlib.metadata import version
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

from omixture.arguments import check_arguments
from omixture.data.blocks import Dataset
from omixture.description import describe_model
from omixture.errors import InputError
from omixture.families import Family
from omixture.fit import Fit, diagnosed
from omixture.inference import cavi
from omixture.inference.approximating import approximate
from omixture.inference.checkpoints import Checkpoint
from omixture.inference.fingerprint import by_field
from omixture.inference.plan import SAMPLERS, Options, Plan, check_draws, check_memory, make_plan
from omixture.inference.resolve import Resolved, resolve
from omixture.inference.start import Start, checked_init
from omixture.io.files import FilePath
from omixture.model.joint import Joint, State
from omixture.model.names import check_names
from omixture.numerics.threads import available_cores, using
from omixture.progress import status
from omixture.results.draws import Draws, assemble
from omixture.results.predictive import count_rounding
from omixture.results.rounds import sampled

if TYPE_CHECKING:
    import pymc as pm

    from omixture.data.survival import Survival
    from omixture.model.declaration import Declaration
    from omixture.model.extension import Extension

_RECORDED = ("omixture", "pymc", "arviz", "numpy", "numba")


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
        For any block, a family or one of ``"normal"``, ``"bernoulli"``, ``"categorical"``,
        ``"ordinal"`` and ``"counts"``. The rest are inferred.
    alpha
        The Dirichlet prior of the prevalences: a number, or one for each cluster. Like a family's priors,
        it may instead be given a hyperprior, such as ``pm.Gamma.dist(2, 1)``.
    select_features
        Whether a feature may be the same in every cluster, so that noise carries no evidence. By default
        it may, unless the model is `plain`.
    weights
        For any block, the power to which its evidence about the labels is raised. A low weight makes the
        probabilities less sure, and does not merge clusters that the block shows.
    shared_factors
        How many factors, such as tumour purity, the blocks with factors have in common. By default one, unless
        the evidence is clearly against it or it would absorb the clusters.
    plain
        Use the textbook mixture: no selection, factors, transforms or heavy tails, and counts as Poisson.
        Whatever is given in `families` or `select_features` still holds.
    covariates
        Categories and numbers, such as batch and age, whose effects on the features are fitted together with the
        clusters: a DataFrame or Series by sample ID, or one for each of some blocks in a dictionary.
    labels
        The known classes of some samples, as a Series by sample ID. They stay fixed, and name their clusters.
    outcome
        A `Survival` whose hazard depends on the cluster, and which so helps to form the clusters.
    predictors
        Categories and numbers that the prevalences depend on, as a DataFrame or Series by sample ID. They always
        depend on the `covariates` too.

    Attributes
    ----------
    hyperpriors
        The priors that were given distributions, by the names of their variables.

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
        select_features: bool | None = None,
        weights: Mapping[str, float] | None = None,
        shared_factors: int | Literal["auto"] = "auto",
        plain: bool = False,
        covariates: Any = None,
        labels: pd.Series | None = None,
        outcome: Survival | None = None,
        predictors: Any = None,
    ) -> None:
        self._request, self.hyperpriors, self._inputs = check_arguments(
            data,
            k,
            families=families,
            alpha=alpha,
            select_features=select_features,
            weights=weights,
            shared_factors=shared_factors,
            plain=plain,
            covariates=covariates,
            labels=labels,
            outcome=outcome,
            predictors=predictors,
        )
        self._advi: Any = None

    @property
    def data(self) -> Dataset:
        """The aligned blocks, with notes on what was assumed or left out."""
        return self._request.data

    def _resolve(self, client: Any = None, cores: int | None = None) -> Resolved:
        if "_resolved" not in vars(self):
            with using(cores or available_cores()):
                resolved = resolve(self._request, client)
            check_names(resolved.joint)
            self._resolved = resolved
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
        return {model.name: model.family for model in self.joint.components}

    @property
    def shared_factors(self) -> int:
        """The number of factors that the blocks share."""
        return max(model.shared for model in self.joint.components)

    @property
    def evidence(self) -> pd.DataFrame | None:
        """With ``k="auto"``: each candidate's evidence and gaps, and which are chosen and plausible."""
        return self._resolve().evidence

    def __repr__(self) -> str:
        return describe_model(self._request, self._resolve(), self.hyperpriors)

    def _declaration(self) -> Declaration:
        from omixture.model.declaration import Declaration

        joint, pilot, rows, _ = self._resolve()
        return Declaration(joint.take(np.arange(joint.n)), pilot, rows, self.hyperpriors)

    def to_pymc(self, marginal: bool = False) -> pm.Model:
        """Declare the mixture as a fresh PyMC model, to which terms can be added.

        Parameters
        ----------
        marginal
            Sum the labels out, for NUTS and `pm.fit`. Feature indicators are discrete too and cannot
            be summed out with them, so they become ``pm.Data``, set from a search. That search also sets
            the initial values, since from PyMC's own a mixture tends to collapse into one cluster.
        """
        from omixture.model.declaration import start_at

        with using(1):
            declaration = self._declaration()
            if not marginal:
                return declaration.explicit()
            rng, start = np.random.default_rng(0), Start.of(declaration, declaration.joint, "search")
            ascent = cavi.ascend(start.pilot, start.approximation(rng), iterations=20)
            q = cavi.with_likeliest_features(ascent.q)
            state = start.joint.with_locals(
                rng, cavi.sample(rng, start.joint, q, cavi.likeliest_labels(start.joint, q))
            )
        start_at(model := declaration.marginal(state)[0], start.joint, state)
        return model

    def fit(
        self,
        method: str | None = None,
        *,
        model: pm.Model | None = None,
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
        checkpoint: FilePath | None = None,
    ) -> Fit:
        """Fit the mixture, and warn if the computation has a problem.

        Parameters
        ----------
        method
            ``"gibbs"`` (the uncollapsed sweep), ``"collapsed"``, ``"tempered"``, ``"advi"`` or ``"cavi"``.
            By default ``"collapsed"`` where clusters are small beside what describes them and the data are not
            large, ``"cavi"`` for Dask arrays, and otherwise ``"gibbs"``.
        model
            This mixture's `to_pymc` model, with any added terms, or a copy of it changed by `pm.do` or
            `pm.observe`. It needs a sampler, and ``"gibbs"`` if a term ties several labels together.
        draws, tune
            Draws to keep and to discard first, in each chain. By default a sampler takes 100 draws, and
            doubles them until the chains have mixed, up to 800 or fewer for large data.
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
        checkpoint
            A folder in which a sampler keeps its progress. If it holds this run already, the run goes on from
            there to exactly the draws that it would have had, with the saved seed if none is given.

        Returns
        -------
        Fit
            After Ctrl-C, the draws so far, marked as incomplete.

        Raises
        ------
        InputError
            If an option is invalid, the fit would not fit in memory, or the checkpoint is of another run.
        FitError
            If no cluster can explain a sample, the ELBO falls, or a worker dies.
        """
        saved = None if checkpoint is None else Checkpoint(checkpoint)
        if random_seed is None and saved:
            random_seed = saved.seed
        if random_seed is None or isinstance(random_seed, np.random.Generator):
            random_seed = int(np.random.default_rng(random_seed).integers(2**32))
        options = Options(method, draws, tune, chains, cores, thin, random_seed, mp_ctx)
        start = checked_init(init, self.data.samples, self._request.k)
        check_draws(self.data, self._request.k or 1, options)
        if saved:
            saved.require(by_field(self._request) | {"init": start})
        with status("Scaling priors and counting factors", progressbar):
            self._resolve(client, cores)
            extension = self._extension(model) if model is not None or self.hyperpriors else None
        plan = make_plan(
            self.joint, options, extension, searched=isinstance(start, str) and start == "search"
        )
        check_memory(self.joint, plan)
        if saved:
            saved.require(by_field(plan))
        init = checked_init(init, self.data.samples, self.k)
        settings = asdict(plan) | {"init": init if isinstance(init, str) else "labels", "complete": True}
        settings |= {"notes": list(self.data.notes), "versions": {name: version(name) for name in _RECORDED}}

        with using(plan.cores):
            if plan.method in SAMPLERS:
                running = {
                    "checkpoint": saved,
                    "progressbar": progressbar,
                    "client": client,
                    "mp_ctx": mp_ctx,
                }
                result = sampled(
                    extension or self._extension(None), plan, init, settings, self._inputs, **running
                )
            else:
                with status(f"Fitting by {plan.method.upper()}", progressbar):
                    result = self._approximate(plan, init, settings, client)
            if self.evidence is not None:
                result.idata["evidence"] = self.evidence.to_xarray()
            count_rounding(result)
            return diagnosed(result)

    def _extension(self, model: pm.Model | None) -> Extension:
        import pymc as pm

        from omixture.model.extension import Extension

        extension = Extension(model or self.to_pymc()) if isinstance(model, pm.Model | None) else None
        if not extension or extension.declaration.pilot is not self._resolve().pilot:
            raise InputError("`model` must come from this Mixture's own `to_pymc()`.")
        return extension

    def _approximate(self, plan: Plan, init: Any, settings: dict[str, Any], client: Any) -> Draws:
        def compiled(example: State) -> Any:
            from omixture.inference.advi import Advi

            self._advi = self._advi or Advi(self._declaration(), example)
            return self._advi

        joint, pilot, rows, _ = self._resolve()
        joint = joint if plan.method == "cavi" else joint.take(np.arange(joint.n))
        record, optimisation, converged = approximate(Start(joint, pilot, rows, init), plan, compiled, client)
        result = assemble(joint, [record], settings | {"converged": converged}, self._inputs)
        result.idata["optimisation"] = optimisation
        return result
