"""Scatter and dynamic updates, as operations on segments."""

from collections.abc import Callable
from typing import Any

import jax
from jax import lax

import hal
from hal import Value
from hal.ordering.segments import Combiner, Segments
from spu_kernels.compiler.jaxprs import primitives_of
from spu_kernels.compiler.lowering.interpreter import apply, unsupported
from spu_kernels.compiler.lowering.kernels.addressing import Tables, Windows, starts_of
from spu_kernels.compiler.rules import rule

_MAX_APPLICATIONS = 128  # one after another, of a function that may not be associative


def _job(view: Tables, updates: Value, distinct: bool) -> Segments:
    index = hal.select(view.inside, view.index, view.tables.shape[1])
    return Segments(view.tables, index, view.offsets, view.to_rows(updates), distinct)


def _applied(job: Segments, function: Callable[[Value], Value]) -> Value:
    """A function of each element, as often as that is indexed."""
    context, index = job.tables.context, hal.each_row(job.index, job.offsets)
    ones = hal.full(context, (*job.updates.shape[:3], 1), 1, hal.INDEX)
    if index.is_secret:
        counts = hal.sum_rows(ones, job.index, offsets=job.offsets, rows=job.rows, distinct=False)
    else:
        counts = hal.segment_sum(hal.reshape(ones, [-1, 1]), index[0], job.rows)[None]
    most = int(counts.data.max()) if counts.is_constant else 1 if job.distinct else job.index.shape[1]
    if most > _MAX_APPLICATIONS:
        raise unsupported(
            context,
            f"`.at[].apply` may have to apply its function {most} times in a row, and the limit is "
            f"{_MAX_APPLICATIONS}. If the indices never repeat, pass unique_indices=True",
        )
    tables = job.tables
    for done in range(most):
        tables = hal.select(counts > done, function(tables), tables)
    return tables


def _scatter(
    x: Value, indices: Value, updates: Value, equation: Any, method: Callable[[Segments], Value]
) -> Value:
    parameters, rank = equation.params, equation.invars[0].aval.ndim
    numbers, places = parameters["dimension_numbers"], indices.shape[:-1]
    if not (x.size and updates.size):
        return x
    collapsed = (*numbers.inserted_window_dims, *getattr(numbers, "operand_batching_dims", ()))
    window = [*numbers.update_window_dims, *range(updates.ndim - (x.ndim - rank), updates.ndim)]
    lengths = iter(updates.shape[axis] for axis in window)
    sizes = [1 if axis in collapsed else next(lengths) for axis in range(x.ndim)]
    updates = hal.transpose(updates, [*(axis for axis in range(updates.ndim) if axis not in window), *window])

    starts = starts_of(indices, numbers.scatter_dims_to_operand_dims, numbers, "scatter")
    clips = parameters["mode"] == lax.GatherScatterMode.CLIP
    view = Tables(Windows(x, sizes, starts, places, clips))
    job = _job(view, hal.reshape(updates, [*places, *sizes]), parameters["unique_indices"] and not clips)
    return view.with_tables(method(job))


def combine_at(
    x: Value, starts: dict[int, Value], clips: bool, updates: Value, combine: Combiner | None
) -> Value:
    """Combines each update in turn, associatively, with x at one position along some axes. None replaces."""
    sizes = [1 if axis in starts else size for axis, size in enumerate(x.shape)]
    view = Tables(Windows(x, sizes, starts, updates.shape[:1], clips))
    job = _job(view, hal.reshape(updates, [updates.shape[0], *sizes]), distinct=False)
    if combine is None:
        return view.with_tables(job.replaced())
    return view.with_tables(job.added() if combine is hal.add else job.combined(combine))


def _rule(name: str, method: Callable[[Segments], Value]) -> None:
    rule(name)(lambda x, indices, updates, equation, **_: _scatter(x, indices, updates, equation, method))


_rule("scatter-min", lambda job: job.combined(hal.minimum))
_rule("scatter-max", lambda job: job.combined(hal.maximum))
_rule("scatter-mul", lambda job: job.combined(hal.multiply))


@rule("scatter-add", "scatter-sub", complex_too=True)
def scatter_add(x: Value, indices: Value, updates: Value, *, equation: Any, **_: Any) -> Value:
    updates = -updates if equation.primitive.name == "scatter-sub" else updates
    return _scatter(x, indices, updates, equation, Segments.added)


@rule("scatter", complex_too=True)
def scatter(x: Value, indices: Value, updates: Value, *, equation: Any, **parameters: Any) -> Value:
    update_jaxpr, update_consts = parameters["update_jaxpr"], parameters["update_consts"]
    if update_jaxpr is None:
        return _scatter(x, indices, updates, equation, Segments.replaced)
    if "reveal" in primitives_of(equation):
        raise unsupported(
            x.context,
            "`.at[].apply` runs on every element, so sk.reveal there would open them all: move it outside",
        )
    aval = equation.invars[0].aval
    if aval.shape != x.shape:
        raise unsupported(
            x.context, "`.at[].apply` cannot run on secret complex numbers: apply it to each part"
        )

    def each_element(array: jax.Array) -> jax.Array:
        # The second argument is a placeholder, which `.at[].apply` never reads.
        function = jax.vmap(lambda old: jax.core.eval_jaxpr(update_jaxpr, update_consts, old, old)[0])
        return function(array.ravel().astype(aval.dtype)).reshape(array.shape)

    return _scatter(
        x, indices, updates, equation, lambda job: _applied(job, lambda old: apply(each_element, old))
    )


@rule("dynamic_update_slice", takes_public=True, complex_too=True)
def dynamic_update_slice(x: Value, update: Value, *starts: Value, **_: Any) -> Value:
    if not update.size:
        return x
    view = Tables(Windows(x, update.shape, dict(enumerate(starts)), (), clips=True))
    return view.with_tables(_job(view, update, distinct=True).replaced())
