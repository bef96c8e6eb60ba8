"""The command line. Nothing heavy is imported until a command runs, so `--help` answers at once."""

import argparse
import sys
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import omixture as om
from omixture.errors import ConvergenceWarning, FitError, InputError
from omixture.io.files import check_folder, check_writable, replacing_together
from omixture.signals import Terminated, unwinding

RESULTS = ("fit.nc", "clusters.csv", "report.html")
CHECKPOINT = "checkpoint"
INTERRUPTED, TERMINATED = 130, 143


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return the exit status.

    That is 0, 1 if the fit failed, 2 for a mistake, 130 after Ctrl-C and 143 after SIGTERM.
    """
    options = _parser().parse_args(arguments)
    for stream in (sys.stdout, sys.stderr):
        if hasattr(
            stream, "reconfigure"
        ):  # A sample's name must not be able to crash a narrow terminal encoding.
            stream.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings(), unwinding():
            warnings.simplefilter("ignore", ConvergenceWarning)  # The whole diagnosis is printed instead.
            warnings.showwarning = lambda message, *_, **__: print(f"Warning: {message}", file=sys.stderr)
            return options.command(options)
    except (InputError, FitError, OSError, MemoryError) as error:
        if isinstance(error, InputError):
            print(f"omixture: {error}", file=sys.stderr)
            return 2
        return _stopped(options, str(error).rstrip(".") or "out of memory", 1)
    except (KeyboardInterrupt, Terminated, SystemError) as error:
        # Numba wraps a signal that arrives during a compiled call.
        match _root_cause(error):
            case KeyboardInterrupt():
                return _stopped(options, "interrupted", INTERRUPTED)
            case Terminated():
                return _stopped(options, "terminated", TERMINATED)
        raise


def _stopped(options: argparse.Namespace, reason: str, status: int) -> int:
    advice = " To go on, run the same command with --resume." if getattr(options, "resumable", False) else ""
    print(f"omixture: {reason}.{advice}", file=sys.stderr)
    return status


def _root_cause(error: BaseException) -> BaseException:
    return _root_cause(error.__cause__) if error.__cause__ else error


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="omixture", description="Bayesian clustering of multi-omics data.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(run: Callable, name: str, text: str) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=text, description=text)
        added.set_defaults(command=run)
        return added

    fit = command(_fit, "fit", "Cluster the samples of one or more tables.")
    _add_input(fit)
    fit.add_argument("-k", type=_k, default="auto", help="the number of clusters, or auto (default)")
    fit.add_argument("--out", type=Path, default="results", help="the results' folder (default: results)")
    fit.add_argument("--overwrite", action="store_true", help="replace results that are already there")
    _add_pairs(fit, "--family", str, "BLOCK=FAMILY", "normal, bernoulli, categorical, ordinal or counts")
    _add_pairs(fit, "--weight", float, "BLOCK=POWER", "raise a block's evidence to a power")
    fit.add_argument("--plain", action="store_true", help="fit the textbook mixture, without factors")
    fit.add_argument("--annotations", type=Path, metavar="FILE", help="sample annotations, for the report")
    design = fit.add_argument_group("the study's design, as columns of the annotations")
    design.add_argument("--adjust", type=_names, metavar="COLUMNS", help="covariates, as in batch,age")
    design.add_argument(
        "--predictors", type=_names, metavar="COLUMNS", help="covariates of the prevalences alone"
    )
    design.add_argument("--labels", metavar="COLUMN", help="known classes, left blank where unknown")
    design.add_argument(
        "--survival", type=_time_and_event, metavar="TIME,EVENT", help="survival, to test the clusters"
    )
    design.add_argument(
        "--outcome", type=_time_and_event, metavar="TIME,EVENT", help="survival, to inform the clusters"
    )
    _add_run(fit)

    predict = command(_predict, "predict", "Assign new samples to the clusters of a saved fit.")
    predict.add_argument("fit", type=Path, metavar="FIT", help="a fit.nc file")
    _add_input(predict)
    predict.add_argument(
        "--annotations", type=Path, metavar="FILE", help="the samples' covariates, if the fit has any"
    )
    predict.add_argument("--out", type=Path, default="predictions.csv", help="default: predictions.csv")
    predict.add_argument("--overwrite", action="store_true", help="replace the file if it is there")

    demo = command(_demo, "demo", "Cluster simulated multi-omics data, and score the result.")
    demo.add_argument("--out", type=Path, help="the folder for the results (default: a new omixture-demo)")
    demo.add_argument("--overwrite", action="store_true", help="replace results that are already there")
    _add_run(demo)
    demo.set_defaults(seed=1)
    return parser


def _add_input(parser: argparse.ArgumentParser) -> None:
    formats = "text, Excel, Parquet, AnnData or 10x; a block is named after its file, or as in rna=a.csv"
    parser.add_argument("files", nargs="+", metavar="[BLOCK=]FILE", help=formats)
    rows = "[BLOCK=]samples|features"
    parser.add_argument("--orientation", action="append", metavar=rows, help="what the rows are, if unclear")
    parser.add_argument("--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark, if unclear")
    codes = "numbers or words that mean not measured, as in --missing=0,-999,n.d."
    parser.add_argument("--missing", action="append", metavar="[BLOCK=]VALUES", help=codes)
    layers = "which layer of an AnnData to read, or which measure, such as iBAQ"
    parser.add_argument("--layer", action="append", metavar="[BLOCK=]NAME", help=layers)
    parser.add_argument("--encoding", default="utf-8-sig", help="the encoding of text files (default: UTF-8)")


def _add_run(parser: argparse.ArgumentParser) -> None:
    methods = ["gibbs", "collapsed", "tempered", "advi", "cavi"]
    parser.add_argument("--method", choices=methods, help="default: by size")
    parser.add_argument("--draws", type=int, help="draws to keep in each chain")
    parser.add_argument("--tune", type=int, help="draws to discard first")
    parser.add_argument("--thin", type=int, help="sweeps for each draw")
    parser.add_argument("--chains", type=int, help="chains, or variational starts (default: 4)")
    parser.add_argument("--cores", type=int, help="default: all")
    parser.add_argument("--seed", type=int, help="the random seed")
    parser.add_argument(
        "--resume", action="store_true", help="go on with the unfinished run in --out, if any"
    )


def _add_pairs(parser: argparse.ArgumentParser, flag: str, convert: Callable, form: str, text: str) -> None:
    def pair(argument: str) -> tuple[str, Any]:
        block, _, value = argument.rpartition("=")
        try:
            if block:
                return block, convert(value)
        except ValueError:
            pass
        raise argparse.ArgumentTypeError(f"expected {form}, not {argument!r}")

    text += "; repeatable"
    parser.add_argument(flag, type=pair, action="append", default=[], metavar=form, help=text)


def _k(argument: str) -> int | str:
    if argument != "auto" and not (argument.isdecimal() and int(argument)):
        raise argparse.ArgumentTypeError(f"expected auto or a whole number from 1, not {argument!r}")
    return argument if argument == "auto" else int(argument)


def _names(argument: str) -> list[str]:
    return list(dict.fromkeys(name.strip() for name in argument.split(",")))


def _time_and_event(argument: str) -> list[str]:
    if len(names := _names(argument)) != 2:
        raise argparse.ArgumentTypeError(f"expected two columns, as in time,event, not {argument!r}")
    return names


def _paths(files: list[str]) -> Any:
    named = [file.split("=", 1) for file in files if "=" in file and not Path(file).exists()]
    if named and len(dict(named)) != len(files):
        raise InputError("Give every file a different block name, as in rna=file.csv, or give none a name.")
    return dict(named) or files


def _for_blocks(name: str, texts: list[str] | None, convert: Callable) -> Any:
    """Read an option that is given either once for all files, or by block."""
    given = {block: convert(value) for block, _, value in (text.rpartition("=") for text in texts or [])}
    if len(given) != len(texts or []) or ("" in given and len(given) > 1):
        raise InputError(f"Give --{name} once for all files, or once for each block as BLOCK=VALUE.")
    return given.get("", given)


def _reading(options: argparse.Namespace) -> dict[str, Any]:
    return {
        "orientation": _for_blocks("orientation", options.orientation, str) or None,
        "missing": _for_blocks("missing", options.missing, lambda values: values.split(",")),
        "layer": _for_blocks("layer", options.layer, str) or None,
        "decimal": options.decimal,
        "encoding": options.encoding,
    }


def _passed(options: argparse.Namespace) -> dict[str, Any]:
    names = ("draws", "tune", "thin", "chains", "cores")
    return {name: getattr(options, name) for name in names} | {"random_seed": options.seed}


def _check_folder(options: argparse.Namespace) -> None:
    """Check the run's options and its output folder, without making anything."""
    from omixture.inference.checkpoints import has_chains
    from omixture.inference.plan import Options

    Options(options.method, **_passed(options))
    options.out = check_folder(options.out)
    if has_chains(options.out / CHECKPOINT):
        if not (options.resume or options.overwrite):
            raise InputError(
                f"{options.out} holds an unfinished run. Pass --resume to go on with it, or --overwrite to start again."
            )
        options.overwrite = True  # That run was allowed to write here.
    for name in RESULTS if options.out.exists() else ():
        check_writable(options.out / name, options.overwrite)


def _run(model: Any, options: argparse.Namespace, **reported: Any) -> Any:
    from omixture.inference.checkpoints import discard, has_chains
    from omixture.progress import status

    with status("Scaling priors, and choosing factors and k", shown=True):
        description = repr(model)
    print(description, end="\n\n", flush=True)
    checkpoint = options.out / CHECKPOINT
    made = [folder for folder in (options.out, *options.out.parents) if not folder.exists()]
    if not options.resume:
        discard(checkpoint)
    try:
        fit = model.fit(options.method, checkpoint=checkpoint, **_passed(options))
        if fit.complete or not any((options.out / name).exists() for name in RESULTS):
            _write(fit, options, reported)
        if not fit.complete:
            raise KeyboardInterrupt
        discard(checkpoint)
    finally:
        options.resumable = has_chains(checkpoint)
        if not options.resumable:
            discard(checkpoint)
        with suppress(OSError):  # Those that hold anything stay.
            for folder in made:
                folder.rmdir()
    return fit


def _write(fit: Any, options: argparse.Namespace, reported: dict[str, Any]) -> None:
    from omixture.description import describe_fit
    from omixture.progress import status

    (scratch := options.out / CHECKPOINT).mkdir(parents=True, exist_ok=True)
    saved, clusters, report = RESULTS
    with replacing_together(options.out, scratch, options.overwrite) as folder:
        fit.save(folder / saved)
        with status("Checking the fit", shown=True):
            diagnosis = repr(fit.diagnose())
        print(describe_fit(fit.draws), diagnosis, sep="\n\n", end="\n\n")
        fit.to_csv(folder / clusters)
        with status("Writing the report", shown=True):
            fit.report(folder / report, **reported)
    print(f"Wrote {options.out / clusters}, {options.out / saved} and {options.out / report}.")


def _annotations(options: argparse.Namespace) -> Any:
    text = {"decimal": options.decimal, "encoding": options.encoding}
    return options.annotations and om.read_annotations(options.annotations, **text)


def _design(options: argparse.Namespace, annotations: Any) -> dict[str, Any]:
    """Take the columns that `Mixture` is to have from the annotations."""
    from omixture.data.sample_table import column

    for flag in ("adjust", "predictors", "labels", "survival", "outcome"):
        if getattr(options, flag) and annotations is None:
            raise InputError(f"--{flag} names columns of the --annotations file. Give that too.")
    tables = {"covariates": options.adjust, "predictors": options.predictors}
    design = {
        key: annotations[[column(annotations, name).name for name in names]]
        for key, names in tables.items()
        if names
    }
    if options.labels:
        design["labels"] = column(annotations, options.labels)
    if options.outcome:
        design["outcome"] = om.Survival(*(column(annotations, name) for name in options.outcome))
    return design


def _fit(options: argparse.Namespace) -> int:
    from omixture.results.annotations import prepared

    _check_folder(options)
    design = _design(options, annotations := _annotations(options))
    tables = om.read(_paths(options.files), quiet=True, **_reading(options))
    families, weights = dict(options.family), dict(options.weight)
    model = om.Mixture(tables, options.k, families=families, weights=weights, plain=options.plain, **design)
    del tables  # The model has its own copy.
    if annotations is not None:  # Matched now, so that a mistake does not wait for the end of the fit.
        _, notes, survival = prepared(annotations, options.survival, model.data.samples)
        for note in notes + (survival.aligned(model.data.samples).notes if survival else []):
            print(note)
    _run(model, options, annotations=annotations, survival=options.survival)
    return 0


def _predict(options: argparse.Namespace) -> int:
    from omixture.report.tables import write_clusters

    check_writable(options.out, options.overwrite)
    fit, paths, reading = om.load(options.fit), _paths(options.files), _reading(options)
    features: dict[str, set[str]] = {}
    for schema in fit.draws.inputs:
        features.setdefault(schema.table, set()).update(schema.features)
    probabilities = fit.predict(
        om.read(paths, features=features, quiet=True, **reading), covariates=_annotations(options)
    )
    print(*probabilities.attrs["notes"], sep="\n")
    write_clusters(
        probabilities,
        probabilities.index.isin(probabilities.attrs["outliers"]),
        options.out,
        options.overwrite,
    )
    kind = "approximate probabilities" if fit.approximate else "probabilities"
    print(f"Wrote {kind} for {len(probabilities):,} samples to {options.out}.")
    return 0


def _demo(options: argparse.Namespace) -> int:
    from itertools import count

    from omixture.inference.agreement import adjusted_rand
    from omixture.inference.checkpoints import has_chains

    fresh = (Path(f"omixture-demo-{number}" if number > 1 else "omixture-demo") for number in count(1))
    free = (
        p
        for p in fresh
        if options.overwrite or not p.exists() or (options.resume and has_chains(p / CHECKPOINT))
    )
    options.out = options.out or next(free)
    _check_folder(options)
    blocks, truth = om.simulate()
    fit = _run(om.Mixture(blocks, "auto"), options)
    score = adjusted_rand(truth.to_numpy(), fit.labels[truth.index].to_numpy())
    recovery = f"Recovery (adjusted Rand index, 1 is perfect): {score:.2f}"
    print(f"The data had {truth.nunique()} true clusters. {recovery}")
    return 0
