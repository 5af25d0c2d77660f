"""`jax.experimental.sparse`: gathers and scatters, for which a public pattern costs no message."""

import importlib
import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np

import hal
from hal import Value
from hal.ops import ranges
from hal.ops.linear import matrix_scale
from spu_kernels.compiler.arrays import hal_dtype
from spu_kernels.compiler.lowering.in_jax import lowered
from spu_kernels.compiler.lowering.interpreter import apply
from spu_kernels.compiler.lowering.kernels.contraction import widened
from spu_kernels.compiler.rules import COMPLEX_RULES, REFUSALS, rule

_OPERATIONS = {
    "bcoo": "extract transpose dot_general dot_general_sampled spdot_general sort_indices sum_duplicates",
    "bcsr": "extract dot_general",
    "coo": "matvec matmat",
    "csr": "matvec matmat",
}
_PRIMITIVES = ["todense"] + [
    f"{form}_{name}"
    for form, names in _OPERATIONS.items()
    for name in ("todense", "fromdense", *names.split())
]


def _module(name: str) -> Any:
    """Imported late: only a program that has imported it already can hold its primitives."""
    return importlib.import_module(f"jax.experimental.sparse.{name}")


@rule(*_PRIMITIVES, table=COMPLEX_RULES)
@rule(*(name for name in _PRIMITIVES if name != "bcoo_dot_general"))
def as_jax_defines_it(*operands: Value, equation: Any, **parameters: Any) -> Any:
    """JAX compiles each of these primitives from a function of dense arrays."""
    name = equation.primitive.name
    definition = getattr(_module(name.split("_")[0] if "_" in name else "api"), f"_{name}_impl")
    return lowered(definition)(*operands, equation=equation, **parameters)


def _for_each_batch(function: Callable[..., Any], batch_rank: int, *operands: Value) -> Value:
    """An operand with one element along a batch axis is not repeated, and neither is the work on it."""
    return apply(_module("util").nfold_vmap(function, batch_rank), *operands)


@rule("bcoo_dot_general")
def bcoo_dot_general(
    data: Value,
    indices: Value,
    dense: Value,
    *,
    dimension_numbers: Any,
    lhs_spinfo: Any,
    equation: Any,
    **_: Any,
) -> Value:
    """Each entry times the row that it selects, added into its row of the result, and only then rounded."""
    aval, shape, batch_rank = equation.outvars[0].aval, lhs_spinfo.shape, indices.ndim - 2
    if not (aval.size and data.size and dense.size):
        return hal.full(data.context, aval.shape, 0, hal_dtype(aval.dtype))
    data, dense = hal.promote(widened(equation, data, dense), numeric=True)
    data, dense = (
        x if x.context.floating or not x.is_constant else hal.to_secret(x, matrix_scale(x))
        for x in (data, dense)
    )
    (summed, their_summed), (paired, their_paired) = dimension_numbers
    partner = dict(zip([*summed, *paired], [*their_summed, *their_paired]))
    batch_axes, sparse_axes = range(batch_rank), range(batch_rank, batch_rank + indices.shape[-1])
    read, written = (
        [axis for axis in sparse_axes if (axis in partner) == wanted] for wanted in (True, False)
    )

    # The dense operand as [batch axes, axes that are read, its free axes].
    free = [axis for axis in range(dense.ndim) if axis not in partner.values()]
    whole, dense = dense, hal.transpose(dense, [*(partner[axis] for axis in sorted(partner)), *free])
    dense = dense[(*(slice(None) if axis in partner else None for axis in batch_axes), ...)]

    def columns(indices: Any, axes: list[int]) -> tuple[Any, ...]:
        return tuple(indices[:, axis - batch_rank] for axis in axes)

    def gather(indices: Any, dense: Any) -> Any:
        return dense.at[columns(indices, read)].get(mode="fill", fill_value=0) if read else dense[None]

    def scatter(indices: Any, products: Any) -> Any:
        if not written:
            return products.sum(0, products.dtype)
        totals = jnp.zeros((*(shape[axis] for axis in written), *products.shape[1:]), products.dtype)
        return totals.at[columns(indices, written)].add(products, mode="drop")

    rows = _for_each_batch(gather, batch_rank, indices, dense)
    rows = rows[(*[slice(None)] * (batch_rank + 1), *[None] * (data.ndim - batch_rank - 1), ...)]
    last = [axis for axis in batch_axes if axis in summed]
    with data.context.recording.guard.nested():  # it is tested as one matrix product
        products = hal.product(data[(..., *[None] * len(free))], rows)
        totals = _for_each_batch(scatter, batch_rank, indices, products)
        totals = hal.broadcast_to(totals, (*shape[:batch_rank], *totals.shape[batch_rank:]))
        order = [*paired, *(axis for axis in range(totals.ndim) if axis not in (*paired, *last)), *last]
        totals = hal.sum(hal.transpose(totals, order), np.arange(aval.ndim, totals.ndim).tolist())
    if totals.is_secret and not totals.format:
        terms = _most_in_a_row(indices, [axis - batch_rank for axis in written])
        terms *= math.prod(shape[axis] for axis in summed if axis not in sparse_axes)
        ranges.factors(
            hal.to_secret(data), hal.to_secret(whole if whole.size <= rows.size else rows), terms, totals
        )
    return hal.rounded(totals)


def _most_in_a_row(indices: Value, written: list[int]) -> int:
    """The entries that are added into one row of the result."""
    if not (indices.is_constant and written and indices.ndim == 2):
        return indices.shape[-2]
    return int(np.unique(indices.data[:, written], axis=0, return_counts=True)[1].max())


REFUSALS["spsolve"] = "use jnp.linalg.solve on the dense matrix"
