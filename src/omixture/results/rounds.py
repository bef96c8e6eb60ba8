"""Samples in rounds, each of which doubles the draws, until the chains have mixed."""

from typing import Any

from omixture.inference.plan import Plan
from omixture.results.diagnostics import diagnose
from omixture.results.draws import Draws, from_chains


def sampled(extension: Any, plan: Plan, init: Any, settings: dict, inputs: list, **running: Any) -> Draws:
    """Run a plan. Where it stops depends on the draws alone. `running` is as for `runner.chains`."""
    from omixture.inference.runner import chains

    draws = None
    try:
        with chains(extension, plan, init, **running) as run:
            while True:
                length, records = run.next_round()
                draws = from_chains(extension, records, settings | {"draws": length}, inputs)
                if length == plan.draws or not draws.settings["complete"] or not diagnose(draws).needs_draws:
                    return draws
    except KeyboardInterrupt:  # It came between rounds.
        if draws is None:
            raise
        draws.settings["complete"] = False
        return draws
