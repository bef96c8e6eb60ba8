"""Goes on with the chains of a finished fit."""

from dataclasses import replace
from importlib.metadata import version
from itertools import islice
from typing import Any

import numpy as np

from omixture.errors import InputError, whole_number
from omixture.inference.checkpoints import Checkpoint
from omixture.inference.fingerprint import by_field, model_fingerprint
from omixture.inference.packing import UnreadableError
from omixture.inference.plan import Options, check_memory, make_plan
from omixture.inference.recorder import Batch, Log, state_spacing
from omixture.inference.start import pilot_samples
from omixture.inference.tracks import Bookmark, Track
from omixture.io.files import FilePath
from omixture.model.names import stored_variables
from omixture.numerics.threads import using
from omixture.results.draws import Draws, evenly
from omixture.results.predictive import count_rounding
from omixture.results.rounds import sampled


def extended(
    draws: Draws, more: int, model: Any, cores: int | None, checkpoint: FilePath | None, **running: Any
) -> Draws:
    """Return new draws in which every chain is longer by `more`. `running` is as for `runner.chains`."""
    more, settings = whole_number(more, "`draws`", 1), draws.settings
    if draws.approximate:
        raise InputError(
            f"A fit by {settings['method']} has no chains to extend. Fit again with more `draws`."
        )
    if not draws.ends or settings["versions"]["omixture"] != version("omixture"):
        raise InputError("This fit was saved by another version of omixture, so it cannot go on. Fit again.")
    chains, length = draws.idata["posterior"]["pi"].shape[:2]
    options = Options(
        settings["method"], more, 0, chains, cores, settings["thin"], settings["seed"], running["mp_ctx"]
    )
    extension = _extension(draws, model or draws.model)
    lengths = {"first_round": length + more, "draws": length + more, "tune": settings["tune"]}
    plan = replace(make_plan(draws.joint, options, extension), **lengths)
    check_memory(draws.joint, plan)
    if saved := None if checkpoint is None else Checkpoint(checkpoint):
        saved.require(by_field(plan) | {"fit": [np.frombuffer(end.sampler, np.uint8) for end in draws.ends]})
    with using(plan.cores):
        tracks = _tracks(draws, plan.draws, extension.traced)
        try:
            running |= {"earlier": tracks, "checkpoint": saved}
            result = sampled(extension, plan, "random", settings | vars(plan), draws.inputs, **running)
        except UnreadableError as error:
            raise InputError(f"The chains of this fit cannot go on: {error} Fit again.") from error
        if "evidence" in draws.idata.children:
            result.idata["evidence"] = draws.idata["evidence"].to_dataset()
        count_rounding(result)
    return result


def _extension(draws: Draws, model: Any) -> Any:
    """Declare the fitted model again or, if it was changed, check that this is it."""
    import pymc as pm

    from omixture.model.declaration import Declaration
    from omixture.model.extension import Extension

    if model is None and not draws.settings["extended"]:
        joint = draws.joint.take(np.arange(draws.joint.n))
        return Extension(
            Declaration(joint, joint.take(rows := pilot_samples(joint.data)), rows, {}).explicit()
        )
    extension = Extension(model) if isinstance(model, pm.Model) else None
    if extension and not extension.changed and not draws.settings["extended"]:
        return _extension(draws, None)
    if not extension or model_fingerprint(extension) != draws.settings["model"]:
        raise InputError(
            "A fit with added terms or hyperpriors can go on only with the PyMC model that it was made with, and "
            "a saved one does not hold that. Declare the same model again, on the same data, and pass it as `model`."
        )
    return extension


def _tracks(draws: Draws, total: int, traced: dict[str, Any]) -> list[Track]:
    """Take the chains apart. New draws are matched to the old, so they take the fit's cluster numbers."""
    idata, tracks, states = draws.idata, [], iter(draws.states)
    length, spacing = idata["posterior"].sizes["draw"], state_spacing(draws.joint, total, len(draws.ends))
    rounding = np.zeros(draws.joint.n) if draws.rounding is None else draws.rounding
    for c, end in enumerate(draws.ends):
        posterior = {
            name: idata["posterior"][name].to_numpy()[c] for name in stored_variables(draws.joint) | traced
        }
        statistics = {
            str(name): array.to_numpy()[c] for name, array in idata["sample_stats"].data_vars.items()
        }
        statistics["data_logp"] = statistics["data_logp"] - rounding.sum()
        statistics["log_density"] = np.zeros((length, draws.joint.n))
        statistics["log_density"][:, draws.seen] = (
            idata["log_likelihood"]["data"].to_numpy()[c] - rounding[draws.seen]
        )
        own = list(islice(states, end.states))
        log = Log(total)
        log.add(Batch(posterior, statistics, [own[i] for i in evenly(len(own), -(-length // spacing))]))
        probabilities = idata["membership"]["probability"].to_numpy()[c]
        position = draws.settings["tune"] + length
        tracks.append(Track(log, Bookmark(position, end.sampler, length, length * probabilities)))
    return tracks
