"""A block's likelihood as a PyMC variable: one term for each sample, over its observed cells."""

from dataclasses import replace
from typing import Any, override

import numpy as np
import pymc as pm
import pytensor
import pytensor.sparse
import pytensor.tensor as pt
from pymc.logprob.abstract import _logprob
from pymc.pytensorf import extract_obs_data
from pytensor.compile import optdb
from pytensor.graph.rewriting.basic import in2out, node_rewriter
from pytensor.graph.traversal import ancestors, explicit_graph_inputs
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.random.type import RandomType
from scipy import sparse

from omixture.data.blocks import Block
from omixture.data.kinds import invalid
from omixture.errors import InputError
from omixture.model.component import BlockComponent
from omixture.model.names import observed_variable
from omixture.model.scope import mark, marked


def held(array: Any) -> Any:
    """Hold an array outside the graph, where PyTensor neither copies, hashes nor compiles it in."""
    return pytensor.shared(array, shape=array.shape, borrow=True)


def log_likelihood(
    component: BlockComponent, variables: dict[str, Any], filled: list[Any], samples: Any
) -> Any:
    """Return a block's samples x clusters log-likelihood as a graph, given these samples' `Observation.filled`."""
    (*data, log_jacobian), variables = filled, component.of_samples(variables, samples)
    return component.symbolic_log_likelihood(variables, *data) + component.cell_weight * log_jacobian[:, None]


class BlockVariable(RandomVariable):
    """A block's data, given the labels and its component's unknowns.

    It carries the whole `declaration`, of which it is block number `index`. Unlike an attribute of the
    model, that survives ``copy``, `pm.do` and `pm.observe`.
    """

    __props__ = (*RandomVariable.__props__, "declaration", "index", "refused")
    _print_name = ("Block", "\\operatorname{Block}")

    def __init__(self, declaration: Any, index: int, refused: bool, inplace: bool = False, **_: Any) -> None:
        self.refused = refused
        self.declaration, self.index, self.component = declaration, index, declaration.joint.components[index]
        cores = ",".join(f"({','.join(dims)})" for dims, _ in self.component.unknowns.values())
        super().__init__("block", signature=f"(),{cores}->(feature)", dtype="float64", inplace=inplace)

    def _supp_shape_from_params(self, dist_params: Any, param_shapes: Any = None) -> tuple[int]:
        return (self.component.observed.n_features,)

    def variables(self, parameters: Any) -> dict[str, Any]:
        """Name the parameters, without the leading axis of length one that PyMC gives each."""
        unknowns = zip(self.component.unknowns.items(), parameters, strict=True)
        return {name: v[(0,) * (v.ndim - len(dims))] for (name, (dims, _)), v in unknowns}

    def observing(self, value: Any) -> BlockComponent:
        """Return the component on this observed value, which differs from its own after `pm.observe`."""
        if marked(value):
            return self.component
        observed, cells = self.component.observed, np.asarray(extract_obs_data(value), dtype=float)
        schema, rows = observed.block.schema, np.flatnonzero(~np.isnan(cells).all(axis=1))
        if schema.kind == "categorical":
            wrong = invalid(cells, "counts") | (cells >= [len(levels) for levels in schema.levels])
        else:
            wrong = invalid(cells, schema.kind)
        if self.component.local:  # Its scores have a row for each sample that had the block.
            if len(extra := np.setdiff1d(rows, observed.block.rows)):
                raise InputError(
                    f"Sample {str(observed.samples[extra[0]])!r} lacked block {schema.name!r}, so the model has no "
                    "factor scores for it. Make a new Mixture of these data."
                )
            rows = observed.block.rows
        if wrong.any():
            raise InputError(f"The {schema.kind} block {schema.name!r} cannot hold {cells[wrong][0]}.")
        return self.component.on(replace(observed, block=Block(schema, rows, cells[rows])))

    @override
    def rng_fn(self, rng: np.random.Generator, labels: np.ndarray, *parameters: Any) -> np.ndarray:
        component, observed = self.component, self.component.observed
        if self.refused:
            raise InputError(
                f"These draws lack some free variables of block {component.name!r}, so PyMC would take its "
                "profiles from the prior. Call `fit.predictive()` or, with `pm.sample`, keep every variable."
            )
        cells = component.cells(rng, self.variables(parameters[:-1]), labels)
        return observed.to_data(observed.simulate(rng, cells, observed.exposure))


@node_rewriter([BlockVariable])
def _refuse_half_a_posterior(graph: Any, node: Any) -> list[Any] | None:
    """Notice a function that takes some of a block's variables from a trace, and draws others from the prior."""
    _, _, labels, *parameters = node.inputs
    traced = any(not isinstance(v.type, RandomType) for v in explicit_graph_inputs([labels, *parameters]))
    if node.op.refused or not (traced and any(isinstance(v.type, RandomType) for v in ancestors(parameters))):
        return None
    return BlockVariable(**node.op._props_dict() | {"refused": True}).make_node(*node.inputs).outputs


optdb.register("omixture_blocks", in2out(_refuse_half_a_posterior), "fast_run", "fast_compile", position=0)


@_logprob.register(BlockVariable)
def _logp(
    op: BlockVariable, values: Any, rng: Any, size: Any, labels: Any, *parameters: Any, **_: Any
) -> Any:
    # The dense working values are made here, and so only if someone asks for the log density.
    component = op.observing(values[0])
    filled = list(map(held, component.observed.filled()))
    by_cluster = log_likelihood(component, op.variables(parameters), filled, slice(None))
    return by_cluster[pt.arange(by_cluster.shape[0]), labels]


def declare_block(declaration: Any, index: int, labels: Any, variables: dict[str, Any]) -> None:
    """Add a block's observed variable to the current model."""
    op, model = BlockVariable(declaration, index, False), pm.modelcontext(None)
    observed, parameters = op.component.observed, [variables[name] for name in op.component.unknowns]
    _, variable = op(labels, *parameters, rng=pt.random.shared_rng(seed=None), return_next_rng=True)
    # PyMC imputes the NaNs of an array. Those of a graph reach `_logp`, which skips them.
    data = _as_graph(observed.block, len(observed.samples))
    name, dims = observed_variable(declaration.joint, observed.name)
    model.register_rv(mark(variable), name, observed=data, dims=dims)
    mark(model.rvs_to_values[variable])


def _as_graph(block: Block, n: int) -> Any:
    """Describe the data as dense samples x features, with NaN where missing, and copy none of it."""
    if sparse.issparse(block.values):
        stored = pytensor.shared(sparse.csr_matrix(block.values, copy=False), borrow=True)
        rows = pt.specify_shape(pytensor.sparse.dense_from_sparse(stored), block.values.shape)
    else:
        rows = held(block.values)
    if len(block.rows) == n:
        return rows
    row_of = block.row_of(n)
    return pt.switch(pt.constant(row_of[:, None] >= 0), rows[pt.constant(row_of)], np.nan)
