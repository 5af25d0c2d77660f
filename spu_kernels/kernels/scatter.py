"""Scatter, and with it the segment operations. Updates that meet are applied in their order."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import lax

import hal
from hal import Value
from spu_kernels.frontend.disclosure import primitives_of
from spu_kernels.frontend.interpreter import apply, unsupported
from spu_kernels.frontend.rules import COMPLEX_RULES, rule
from spu_kernels.kernels.addressing import Tables, Windows, set_rows, starts_of

Combiner = Callable[[Value, Value], Value]

_MAX_APPLICATIONS = 128  # one after another, of a function that may not be associative
_MAX_DENSE_ROWS, _MAX_DENSE_SIZE = 8, 1 << 14  # up to either, every update simply meets every row


def _replace(old: Value, new: Value) -> Value:
    return new


class _Scatter:
    """Updates [batch, count, offsets, width] for tables. An update that is dropped has the index `rows`."""

    def __init__(self, view: Tables, updates: Value, distinct: bool) -> None:
        self.tables, self.offsets, self.updates = view.tables, view.offsets, view.to_rows(updates)
        self.batch, self.rows, self.width = view.tables.shape
        self.index = hal.select(view.inside, view.index, self.rows)
        self.distinct = distinct or self.index.shape[1] == 1

    def _row_by_row(self) -> tuple[Value, Value]:
        """Indices [batch, n] and updates [batch, n, width]."""
        return hal.each_row(self.index, self.offsets), hal.reshape(self.updates, [self.batch, -1, self.width])

    def added(self) -> Value:
        if self.index.is_secret:
            sums = hal.sum_rows(
                self.updates, self.index, offsets=self.offsets, rows=self.rows, distinct=False
            )
            return self.tables + sums
        index, updates = self._row_by_row()
        return self.tables + hal.segment_sum(updates[0], index[0], self.rows)[None]

    def replaced(self) -> Value:
        if not self.index.is_secret:
            index, updates = self._row_by_row()
            return set_rows(self.tables[0], index[0], updates[0])[None]
        return self.combined(_replace)

    def combined(self, combine: Combiner) -> Value:
        """For an associative function."""
        if self.distinct and self.index.is_secret:
            return self._once(self.index, self.offsets, self.updates, combine)
        index, updates = self._row_by_row()
        if index.is_constant:
            return _reduce_runs(self.tables[0], index.data[0], updates[0], combine)[None]
        if index.is_secret and combine in (hal.minimum, hal.maximum):
            if self.rows <= _MAX_DENSE_ROWS or updates.size * self.rows <= _MAX_DENSE_SIZE:
                return self._extremes(index, updates, smallest=combine is hal.minimum)
            index, updates = _keep_extremes(index, updates, self.rows, smallest=combine is hal.minimum)
        elif not self.distinct:
            index, updates = _merge_repeats(index, updates, self.rows, combine)
        if index.is_secret:
            return self._once(index, self.offsets[:1], updates[:, :, None], combine)
        table = hal.to_secret(self.tables[0])  # while it is a constant, it may still hold infinities
        old = hal.take(table, hal.minimum(index[0], self.rows - 1))
        return set_rows(table, index[0], combine(old, updates[0]))[None]

    def _once(self, index: Value, offsets: np.ndarray, updates: Value, combine: Combiner) -> Value:
        """At secret indices, no two of which meet."""
        if combine is not _replace and updates.size < self.tables.size:
            updates, combine = (
                combine(hal.gather_rows(self.tables, index, offsets=offsets), updates),
                _replace,
            )
        [updates] = hal.promote([updates], numeric=True)
        marked = hal.pad(updates, 1, [(0, 0, 0)] * 3 + [(0, 1, 0)])
        sums = hal.sum_rows(marked, index, offsets=offsets, rows=self.rows, distinct=True)
        hit = ~hal.equal(hal.assume(sums[..., -1:], 0, 1), 0)
        return hal.select(hit, combine(self.tables, hal.cast(sums[..., :-1], self.tables.dtype)), self.tables)

    def _extremes(self, index: Value, updates: Value, smallest: bool) -> Value:
        old = self.tables[:, None]
        candidates = hal.select(hal.one_hot(index, count=self.rows)[..., None], updates[:, :, None], old)
        return hal.tournament(hal.concatenate([old, candidates], 1), [1], smallest).value()

    def applied(self, function: Callable[[Value], Value]) -> Value:
        """A function of each element, as often as that is indexed."""
        context, index = self.tables.context, hal.each_row(self.index, self.offsets)
        ones = hal.full(context, (*self.updates.shape[:3], 1), 1, hal.INDEX)
        if index.is_secret:
            counts = hal.sum_rows(ones, self.index, offsets=self.offsets, rows=self.rows, distinct=False)
        else:
            counts = hal.segment_sum(hal.reshape(ones, [-1, 1]), index[0], self.rows)[None]
        most = int(counts.data.max()) if counts.is_constant else 1 if self.distinct else self.index.shape[1]
        if most > _MAX_APPLICATIONS:
            raise unsupported(
                context,
                f"`.at[].apply` may have to apply its function {most} times in a row, and the limit is "
                f"{_MAX_APPLICATIONS}. If the indices never repeat, pass unique_indices=True",
            )
        tables = self.tables
        for done in range(most):
            tables = hal.select(counts > done, function(tables), tables)
        return tables


def _reduce_runs(table: Value, index: np.ndarray, updates: Value, combine: Combiner) -> Value:
    """At constant indices: a tree for each row that is indexed, all at once."""
    rows = table.shape[0]
    hit = np.unique(index[index < rows])
    owners = np.concatenate([hit, index])
    order = np.argsort(owners, kind="stable")[: np.count_nonzero(owners < rows)]
    owners, values = owners[order], hal.take(hal.concatenate([hal.take(table, hit), updates]), order)
    while len(owners) > len(hit):
        heads = np.flatnonzero((np.arange(len(owners)) - np.searchsorted(owners, owners)) % 2 == 0)
        paired = np.flatnonzero(np.diff(heads, append=len(owners)) == 2)
        results = combine(hal.take(values, heads[paired]), hal.take(values, heads[paired] + 1))
        owners, values = (
            owners[heads],
            set_rows(hal.take(values, heads), hal.public(table.context, paired), results),
        )
    return set_rows(table, hal.public(table.context, hit), values)


def _merge_repeats(index: Value, updates: Value, dropped: int, combine: Combiner) -> tuple[Value, Value]:
    """Sorts the updates, combines each run of equal indices into its last one, and drops the others."""
    ordering = hal.Ordering([index])
    index, updates = ordering.apply(index), ordering.apply(updates)
    distance = 1
    while combine is not _replace and distance < index.shape[1]:
        earlier, later = updates[:, :-distance], updates[:, distance:]
        same = hal.equal(index[:, :-distance], index[:, distance:])[..., None]
        updates = hal.concatenate(
            [updates[:, :distance], hal.select(same, combine(earlier, later), later)], 1
        )
        distance *= 2
    return _one_of_each_run(index, dropped, first=False), updates


def _keep_extremes(index: Value, updates: Value, dropped: int, smallest: bool) -> tuple[Value, Value]:
    """Sorts each column by index and then by value, which leaves the extremes at the ends of the runs."""
    batch, count, width = updates.shape
    columns = [
        hal.reshape(hal.transpose(x, [0, 2, 1]), [-1, count])
        for x in hal.broadcast(index[..., None], updates)
    ]
    index, updates = (
        hal.reshape(x, [batch, width, count]) for x in map(hal.Ordering(columns).apply, columns)
    )
    return _one_of_each_run(index[:, 0], dropped, first=smallest), hal.transpose(updates, [0, 2, 1])


def _one_of_each_run(index: Value, dropped: int, first: bool) -> Value:
    repeats = hal.equal(index[:, :-1], index[:, 1:])
    return hal.select(hal.pad(repeats, False, [(0, 0, 0), (int(first), int(not first), 0)]), dropped, index)


def _scatter(
    x: Value, indices: Value, updates: Value, equation: Any, method: Callable[[_Scatter], Value]
) -> Value:
    parameters, rank = equation.params, equation.invars[0].aval.ndim
    numbers, places = parameters["dimension_numbers"], indices.shape[:-1]
    if not (x.size and updates.size):
        return x
    batching = [
        getattr(numbers, name, ()) for name in ("operand_batching_dims", "scatter_indices_batching_dims")
    ]
    window = [*numbers.update_window_dims, *range(updates.ndim - (x.ndim - rank), updates.ndim)]
    lengths = iter(updates.shape[axis] for axis in window)
    sizes = [
        1 if axis in (*numbers.inserted_window_dims, *batching[0]) else next(lengths)
        for axis in range(x.ndim)
    ]
    updates = hal.transpose(updates, [*(axis for axis in range(updates.ndim) if axis not in window), *window])

    starts = starts_of(indices, numbers.scatter_dims_to_operand_dims, *batching)
    clips = parameters["mode"] == lax.GatherScatterMode.CLIP
    view = Tables(Windows(x, sizes, starts, places, clips))
    job = _Scatter(view, hal.reshape(updates, [*places, *sizes]), parameters["unique_indices"] and not clips)
    return view.with_tables(method(job))


def combine_at(
    x: Value, starts: dict[int, Value], clips: bool, updates: Value, combine: Combiner | None
) -> Value:
    """Combines each update in turn, associatively, with x at one position along some axes. None replaces."""
    sizes = [1 if axis in starts else size for axis, size in enumerate(x.shape)]
    view = Tables(Windows(x, sizes, starts, updates.shape[:1], clips))
    job = _Scatter(view, hal.reshape(updates, [updates.shape[0], *sizes]), distinct=False)
    if combine is None:
        return view.with_tables(job.replaced())
    return view.with_tables(job.added() if combine is hal.add else job.combined(combine))


def _rule(name: str, method: Callable[[_Scatter], Value]) -> None:
    rule(name)(lambda x, indices, updates, equation, **_: _scatter(x, indices, updates, equation, method))


_rule("scatter-min", lambda job: job.combined(hal.minimum))
_rule("scatter-max", lambda job: job.combined(hal.maximum))
_rule("scatter-mul", lambda job: job.combined(hal.multiply))


@rule("scatter-add", "scatter-sub", table=COMPLEX_RULES)
@rule("scatter-add", "scatter-sub")
def scatter_add(x: Value, indices: Value, updates: Value, *, equation: Any, **_: Any) -> Value:
    updates = -updates if equation.primitive.name == "scatter-sub" else updates
    return _scatter(x, indices, updates, equation, _Scatter.added)


@rule("scatter", table=COMPLEX_RULES)
@rule("scatter")
def scatter(
    x: Value,
    indices: Value,
    updates: Value,
    *,
    update_jaxpr: Any,
    update_consts: Any,
    equation: Any,
    **_: Any,
) -> Value:
    if update_jaxpr is None:
        return _scatter(x, indices, updates, equation, _Scatter.replaced)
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
        x, indices, updates, equation, lambda job: job.applied(lambda old: apply(each_element, old))
    )


@rule("dynamic_update_slice", table=COMPLEX_RULES)
@rule("dynamic_update_slice", takes_public=True)
def dynamic_update_slice(x: Value, update: Value, *starts: Value, **_: Any) -> Value:
    if not update.size:
        return x
    view = Tables(Windows(x, update.shape, dict(enumerate(starts)), (), clips=True))
    return view.with_tables(_Scatter(view, update, distinct=True).replaced())
