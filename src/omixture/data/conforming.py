"""Coding new samples with the columns and levels of a fitted model."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from omixture.data import dense, large
from omixture.data.blocks import Block, Dataset, Schema
from omixture.data.joining import join, overlap, place
from omixture.errors import InputError
from omixture.io.cells import parse
from omixture.io.sources import gather
from omixture.io.tables import Table, count, is_lazy, some


def conform(data: Any, schemas: Sequence[Schema]) -> Dataset:
    """Code new samples as the training data was coded.

    The data are anything that `align` takes, with tables named as in training. A block whose table is left
    out has no rows. Absent features are missing, extra ones are ignored, and a level that training did not
    see is missing, with a warning, as there is if most features are absent. The notes record all this.
    """
    blocks = {s.name: Block(s, np.empty(0, dtype=np.intp), np.empty((0, len(s.features)))) for s in schemas}
    if isinstance(data, Dataset):
        if differing := [name for name, block in data.blocks.items() if block.schema not in schemas]:
            raise InputError(f"Blocks {some(differing)} are not coded as in the fit. Pass tables instead.")
        return Dataset(data.samples, blocks | data.blocks, data.notes)

    trained: dict[str, list[str]] = {}
    for schema in schemas:
        trained.setdefault(schema.table, []).extend(schema.features)
    tables, notes = gather(data, trained)
    if unknown := [table.name for table in tables if table.name not in trained]:
        raise InputError(
            f"The fit has no table named {some(unknown)}; it has {some(trained, 20)}. "
            f"Name the new data to match, as in {{{next(iter(trained))!r}: new}}."
        )
    samples, tables, joined = join(tables)
    notes += joined
    for table in tables:
        own = [schema for schema in schemas if schema.table == table.name]
        table, noticed = _match_features(table, trained[table.name], split=len(own) > 1)
        notes += noticed
        for schema in own:
            values, unseen = _code(table, schema)
            blocks[schema.name] = place(schema, values, table.ids, samples)
            if unseen:
                notes.append(f"{schema.name}: levels not seen in training count as missing: {some(unseen)}.")
                warnings.warn(notes[-1], stacklevel=2)
    return Dataset(samples, blocks, (*notes, *overlap(samples, blocks)))


def _match_features(table: Table, features: list[str], split: bool) -> tuple[Table, list[str]]:
    trained, given = set(features), set(table.features)
    if not table.labelled and trained != given:
        if split or len(given) != len(trained):
            raise InputError(
                f"Block {table.name!r} is an array of {len(given)} unnamed columns, which cannot be matched "
                f"to the fit's {len(trained)} features. Pass a DataFrame with their names."
            )
        return replace(table, features=tuple(features)), [f"{table.name}: columns were matched by position."]
    if not trained & given:
        raise InputError(
            f"Block {table.name!r} shares no feature with the fit: it has {some(table.features)}, and the "
            f"fit has {some(features)}. Check the names, and that samples are in rows."
        )
    notes = []
    if absent := [name for name in features if name not in given]:
        features_named = count(len(absent), "absent feature")
        notes.append(f"{table.name}: {features_named} taken as missing: {some(absent)}.")
    if len(absent) > len(features) / 2:
        found = f"{len(features) - len(absent):,} of the fit's {len(features):,} features"
        notes.append(f"{table.name}: only {found} were found, so its evidence is weak. Check their names.")
        warnings.warn(notes[-1], stacklevel=2)
    if extra := [name for name in table.features if name not in trained]:
        notes.append(f"{table.name}: {count(len(extra), 'feature')} not in the fit, ignored: {some(extra)}.")
    return table, notes


def _code(table: Table, schema: Schema) -> tuple[Any, list[str]]:
    source = pd.Index(table.features).get_indexer(schema.features)
    present = np.flatnonzero(source >= 0)
    if not present.size:
        return np.full((len(table.ids), len(source)), np.nan), []
    features = tuple(schema.features[j] for j in present.tolist())
    in_order = features == table.features

    if isinstance(table.values, pd.DataFrame):
        values = table.values if in_order else table.values.iloc[:, source[present]]
    else:
        values = large.standardise(table)
        values = values if in_order else values[:, source[present]]
        if schema.kind == "categorical":
            values = pd.DataFrame(_to_dense(values.compute() if is_lazy(values) else values))
    part = replace(table, values=values, features=features)
    unseen: list[str] = []
    if isinstance(values, pd.DataFrame):
        levels = tuple(schema.levels[j] for j in present.tolist()) if schema.levels else ()
        narrowed = replace(schema, features=features, levels=levels)
        values, unseen = dense.encode(part, parse(values, table.name), np.arange(len(present)), narrowed)
    else:
        values = large.standardise(part)
        large.check(part, large.survey(values), schema.kind, schema.name)

    if len(present) == len(source):
        return values, unseen
    if is_lazy(values):
        chunks = (values.chunks[0], (len(source),))
        return values.map_blocks(_widen, present, len(source), chunks=chunks, meta=np.empty((0, 0))), unseen
    return _widen(values, present, len(source)), unseen


def _to_dense(values: Any) -> np.ndarray:
    return values.toarray() if sparse.issparse(values) else values


def _widen(values: Any, present: np.ndarray, width: int) -> np.ndarray:
    """Add the absent features as NaN. The result is dense, since a sparse matrix has no missing cells."""
    wide = np.full((values.shape[0], width), np.nan)
    wide[:, present] = _to_dense(values)
    return wide
