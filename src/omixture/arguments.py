"""Checks the arguments of `Mixture`, and turns them into a `Request`."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import replace
from typing import Any, NamedTuple

from omixture.data import align
from omixture.data.blocks import Dataset, Schema
from omixture.data.designing import with_study
from omixture.data.placeholders import refuse_placeholders
from omixture.errors import InputError, whole_number
from omixture.families import DEFAULTS, PLAIN, Bernoulli, Categorical, Family, Normal
from omixture.families.base import checked
from omixture.families.factored import FactorFamily
from omixture.inference.resolve import Request, without_constants
from omixture.model.hyperpriors import is_hyperprior, median
from omixture.model.names import hyperprior_name

MAX_K = 1000


class Checked(NamedTuple):
    """What a `Mixture` keeps of its arguments."""

    request: Request
    #: The priors that were given distributions, by variable name. The request has their medians.
    hyperpriors: dict[str, Any]
    #: The blocks as they were given, with the constant features that the request leaves out.
    inputs: list[Schema]


def check_arguments(
    data: Any,
    k: Any,
    *,
    families: Any,
    alpha: Any,
    select_features: bool | None,
    weights: Any,
    shared_factors: Any,
    plain: bool,
    **study: Any,
) -> Checked:
    """Refuse whatever can be seen to be wrong without a search. `study` is as for `with_study`."""
    count, shared = _number_or_auto(k, "k", 1), _number_or_auto(shared_factors, "shared_factors", 0)
    hyperpriors: dict[str, Any] = {}
    alpha = checked(_value_of(alpha, "alpha", hyperpriors), "`alpha`")
    if alpha.shape not in ((), (count,)):
        raise InputError("`alpha` must be a number or, if k is given, one for each cluster.")
    given = {name: _as_family(name, f, plain) for name, f in _by_block(families, "families").items()}
    aligned = align(data, {name: family.kind for name, family in given.items()})
    if count and count > min(n := len(aligned.samples), MAX_K):
        raise InputError(f"k is {count}, but there are {n} samples; the most is {MAX_K}.")

    powers, chosen = _powers(_by_block(weights, "weights"), aligned), {}
    for name, block in aligned.blocks.items():
        family = given.get(name, given.get(block.schema.table)) or _as_family(name, block.schema.kind, plain)
        chosen[name] = _without_hyperpriors(family, name, hyperpriors).labelled(block.schema, aligned.samples)
    kept = with_study(without_constants(aligned, chosen), **study)
    if count and kept.study.known and count < (classes := len(kept.study.known.names)):
        raise InputError(f"`labels` has {classes:,} classes, but k is {count}. Give a larger k, or 'auto'.")
    for name in kept.study.covariates:
        _check_adjustable(name, chosen[name])
    chosen = {name: chosen[name] for name in kept.blocks}
    powers = {name: powers[name] for name in kept.blocks}
    for name, family in chosen.items():
        if type(family) is Normal and family.floors == "auto" and not family.textbook:
            refuse_placeholders(kept.blocks[name])
    select = not plain if select_features is None else select_features
    soften = not plain and any(powers[name] < 1 and f.scales_from_data for name, f in chosen.items())
    if taken := hyperpriors.keys() & kept.blocks:
        raise InputError(f"Block {min(taken)!r} has the name of a hyperprior's variable. Rename the block.")
    # Nothing that the caller does to a table or a prior afterwards may reach the model or its fits.
    request = deepcopy(Request(kept, chosen, powers, count, alpha, select, shared, soften))
    return Checked(request, hyperpriors, [block.schema for block in aligned.blocks.values()])


def _number_or_auto(value: Any, name: str, least: int) -> int | None:
    if isinstance(value, str) and value == "auto":
        return None
    return whole_number(value, f"`{name}`, unless it is 'auto',", least)


def _by_block(mapping: Any, name: str) -> dict[str, Any]:
    if not isinstance(mapping, Mapping | None):
        raise InputError(f"`{name}` must be a dictionary by block name; got {mapping!r}.")
    return {str(key): value for key, value in (mapping or {}).items()}


def _powers(weights: dict[str, Any], data: Dataset) -> dict[str, float]:
    known = {name for block in data.blocks.values() for name in (block.name, block.schema.table)}
    if unknown := set(weights) - known:
        raise InputError(f"`weights` names {min(unknown)!r}, but the blocks are {list(data.blocks)}.")
    powers = {}
    for name, block in data.blocks.items():
        what = f"The weight of block {name!r}"
        weight = checked(weights.get(name, weights.get(block.schema.table, 1.0)), what)
        if weight.ndim:
            raise InputError(f"{what} must be one number.")
        powers[name] = float(weight)
    return powers


def _as_family(block: str, family: Any, plain: bool) -> Family:
    if isinstance(family, str) and family in DEFAULTS:
        family = (PLAIN if plain else DEFAULTS)[family]
    if plain and isinstance(family, FactorFamily) and family.needs_partition:
        return replace(family, factors=0)  # type: ignore[call-arg]
    if not isinstance(family, Family):
        examples = f"om.Normal() or {list(DEFAULTS)}"
        raise InputError(f"Block {block!r}: {family!r} is not a family, such as {examples}.")
    return family


def _check_adjustable(block: str, family: Family) -> None:
    others = "or give `covariates` as a dictionary of the other blocks"
    if not isinstance(family, Normal | Bernoulli | Categorical):
        raise InputError(
            f"Block {block!r}: {type(family).__name__} has no covariates. Use om.LogCounts() or om.Normal(), {others}."
        )
    if not isinstance(family, Normal) and any(getattr(family, name) is not None for name in family.priors):
        raise InputError(
            f"Block {block!r} has covariates, so the priors of its profiles have no use. Omit them, {others}."
        )


def _value_of(prior: Any, name: str, hyperpriors: dict[str, Any], positive: bool = True) -> Any:
    """Return a prior as numbers. A distribution goes into `hyperpriors`, and its median stands for it."""
    if not is_hyperprior(prior):
        return prior
    hyperpriors[name] = prior
    return median(prior, name, positive)


def _without_hyperpriors(family: Family, block: str, hyperpriors: dict[str, Any]) -> Family:
    if known := [name for name in family.known if is_hyperprior(getattr(family, name))]:
        raise InputError(f"`{known[0]}` of block {block!r} is taken as known, so it has no hyperprior.")
    values = {
        p: _value_of(getattr(family, p), hyperprior_name(block, p), hyperpriors, p not in family.signed)
        for p in family.priors
    }
    return replace(family, **values)
