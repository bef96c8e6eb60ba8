"""Runs the benchmarks and prints Markdown tables. Those on public data skip without OMIXTURE_DATA."""

import argparse
import os
import warnings

os.environ["PYTHONWARNINGS"] = "ignore"
warnings.simplefilter("ignore")

import accuracy  # noqa: E402
import checkpoints  # noqa: E402
import continua  # noqa: E402
import design  # noqa: E402
import mixing  # noqa: E402
import numerics  # noqa: E402
import operations  # noqa: E402
import scale  # noqa: E402
import sweeps  # noqa: E402
import tasks  # noqa: E402

SECTIONS = {
    "sweep": sweeps.gibbs,
    "numerics": numerics.routines,
    "ascent": sweeps.ascent,
    "efficiency": mixing.efficiency,
    "tasks": tasks.beside_peers,
    "mofa": tasks.beside_mofa,
    "structures": tasks.beneath_structure,
    "tasks-auto": tasks.choosing_k,
    "structures-auto": tasks.choosing_beneath_structure,
    "continua": continua.splits,
    "covariates": design.covariates,
    "labels": design.known_labels,
    "coverage": design.coverage,
    "real": accuracy.real_data,
    "variational": accuracy.variational,
    "simulations": accuracy.simulations,
    "counts": accuracy.counts,
    "tempering": mixing.tempering,
    "rivals": mixing.rivals,
    "verdicts": mixing.verdicts,
    "large": scale.large,
    "summaries": scale.summaries,
    "checkpoints": checkpoints.cost,
    "startup": scale.command_line,
    "operations": operations.by_shape,
    "families": operations.by_family,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "sections", nargs="*", choices=SECTIONS, help="by default all, which takes about an hour and a half"
    )
    for name in parser.parse_args().sections or SECTIONS:
        try:
            SECTIONS[name]()
        except SystemExit as reason:
            print(f"\n{name}: {reason}")
