"""The table that users hold. Each method is one secure run, or a step of the run that it is called in."""

import contextlib
import functools
import operator
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, NoReturn, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from protocols.errors import ConfigError, UnsupportedError, also
from spu_kernels.tables import grouping, joining, rowwise
from spu_kernels.tables.cells import Cells, constant
from spu_kernels.tables.columns import Column, Rows, concatenated, first_rows
from spu_kernels.tables.kinds import MAX_TEXT_BYTES, NUMBERS, Kind, common
from spu_kernels.tables.primitives import partitioned, required, shuffled, sorted_by, step
from spu_kernels.tables.widening import as_traced

Names = str | Sequence[str]


class Origin(NamedTuple):
    """Of a table that is as its owner shared it."""

    owner: str
    cells: Any  # at the owner only: a dict of Arrow arrays


def _session_of(operands: Any) -> Any:
    """None within a run."""
    return next((x._session for x in jax.tree.leaves(operands) if hasattr(x, "_session")), None)


def _run(name: str, body: Callable[..., Any], *operands: Any) -> Any:
    def function(*operands: Any) -> Any:
        return step(name, body, *operands)

    function.__name__ = name
    session = _session_of(operands)
    return session.run(function, *operands) if session else function(*operands)


@jax.tree_util.register_pytree_with_keys_class
class Table:
    """A secret-shared table, as `Session.table` returns it. Each method returns a new table.

    The columns' names and types and the number of rows are public. A secret mask says which rows are present,
    so nobody learns how many rows a filter or a join has kept.
    """

    def __init__(self, rows: Rows, is_sorted: bool = False, origin: Origin | None = None) -> None:
        self._rows, self._origin = rows, origin
        self._is_sorted = is_sorted  # otherwise its order is not revealed

    def tree_flatten_with_keys(self) -> tuple[Any, Any]:
        columns = [(jax.tree_util.DictKey(name), each) for name, each in self._rows.columns.items()]
        return [*columns, (jax.tree_util.GetAttrKey("present"), self.present)], (
            self.columns,
            self._is_sorted,
            self._rows.least_real,
        )

    @classmethod
    def tree_unflatten(cls, public: Any, children: Sequence[Any]) -> "Table":
        names, is_sorted, real = public
        return cls(Rows(OrderedDict(zip(names, children)), children[-1], real), is_sorted)

    @property
    def columns(self) -> tuple[str, ...]:
        """The names of the columns, in order."""
        return tuple(self._rows.columns)

    @property
    def types(self) -> dict[str, str]:
        """The name of each column's type."""
        return {name: str(each.kind) for name, each in self._rows.columns.items()}

    @property
    def present(self) -> Any:
        """A secret boolean for each row, which says whether it is part of the table."""
        return self._rows.present

    def __repr__(self) -> str:
        listed = ", ".join(
            f"{name if name.isprintable() else repr(name)}: {kind}" for name, kind in self.types.items()
        )
        return f"Table({listed}; at most {self._rows.count:,} rows)"

    def __contains__(self, name: object) -> bool:
        return name in self._rows.columns

    def __reduce__(self) -> NoReturn:
        raise UnsupportedError("a table is secret: `save` it to keep it")

    def __deepcopy__(self, _: Any = None) -> "Table":
        return self

    __copy__ = __deepcopy__

    def _names(self, names: Names, argument: str) -> list[str]:
        names = list(names) if isinstance(names, list | tuple) else [cast(str, names)]
        for name in names:
            if not isinstance(name, str):
                raise UnsupportedError(f"{argument} takes names of columns; to choose rows, use `filter`")
            if name not in self._rows.columns:
                listed = ", ".join(map(repr, self.columns))
                raise also(UnsupportedError, KeyError)(f"there is no column {name!r}, only {listed}")
        if not names or len(set(names)) < len(names):
            raise UnsupportedError(f"{argument} needs one or more different columns, not {names}")
        return names

    def _with_columns(self, columns: Mapping[str, str]) -> "Table":
        """Each new name has an old column."""

        def chosen(old: Mapping[str, Any]) -> Any:
            return OrderedDict((new, old[name]) for new, name in columns.items())

        origin = self._origin and self._origin._replace(
            cells=self._origin.cells and chosen(self._origin.cells)
        )
        return Table(replace(self._rows, columns=chosen(self._rows.columns)), self._is_sorted, origin)

    def __getitem__(self, name: Names) -> Any:
        """Selects a column as an array, with 0 in absent rows, or several columns as a table.

        Args:
            name: A column's name, or a list of names.
        """
        names = self._names(name, "indexing")
        if not isinstance(name, str):
            return self._with_columns(dict(zip(names, names)))
        column, has_x64 = self._rows.columns[name], jax.dtypes.canonicalize_dtype(np.int64) == np.int64
        kind, session = column.kind.name, _session_of(self)
        if kind not in (*NUMBERS, "bool", "empty"):
            if session:
                raise UnsupportedError(
                    f"column {name!r} is {kind}: to reveal it, select it with [[{name!r}]]"
                )
            return Cells(name, column)
        if session:
            return session.run(operator.itemgetter(name), self[[name]])
        if kind == "bool":
            return column.words[..., 0].astype(np.uint8) != 0
        if kind.startswith("int") and has_x64:
            return column.numbers()
        if kind.startswith("int"):
            return column.integers() if kind == "int32" else as_traced(step("column", Column.numbers, column))
        return step("column", _reals, column, self.present)

    def missing(self, name: str) -> Any:
        """Returns a secret boolean for each row, which is true if the cell is empty or the row is absent.

        Args:
            name: The column.
        """
        return self._rows.columns[self._names(name, "`missing`")[0]].missing

    def rename(self, names: Mapping[str, str]) -> "Table":
        """Renames columns. Nothing is sent.

        Args:
            names: The new name for each old one that is to change.
        """
        self._names(list(names), "`rename`")
        columns = {names.get(name, name): name for name in self.columns}
        if len(columns) < len(self.columns) or not all(isinstance(name, str) for name in columns):
            raise UnsupportedError("`rename` must leave each column a name of its own")
        return self._with_columns(columns)

    def filter(self, condition: Any) -> "Table":
        """Keeps the rows that meet a condition. A row whose condition is missing is dropped.

        Args:
            condition: A function of the table that works on each row alone, or a shared array of booleans.
        """

        def body(rows: Rows, passed: Any) -> Rows:
            passes, unknown = _evaluate(condition if passed is None else passed, rows)
            if getattr(passes, "dtype", None) != np.bool_ or passes.shape != (rows.count,):
                raise UnsupportedError(
                    f"`filter` needs a boolean for each row. Check its types: the columns are {self.types}"
                )
            return rows.having(rows.columns, rows.present & passes & ~unknown)

        return Table(_run("filter", body, self._rows, _as_operand(condition)), self._is_sorted)

    def assign(self, /, **columns: Any) -> "Table":
        """Adds or replaces columns, in the order given.

        Args:
            **columns: For each name, a function of the table so far, a shared array or a constant.
        """

        def body(rows: Rows, passed: Mapping[str, Any]) -> list[Column]:
            for name, given in columns.items():
                values, unknown = _evaluate(given if passed[name] is None else passed[name], rows)
                column = _as_column(name, values, unknown | ~rows.present)
                rows = replace(rows, columns=OrderedDict(rows.columns, **{name: column}))
            return [rows.columns[name] for name in columns]

        made = _run("assign", body, self._rows, {name: _as_operand(each) for name, each in columns.items()})
        return Table(
            replace(self._rows, columns=self._rows.columns | dict(zip(columns, made))), self._is_sorted
        )

    def sort(self, by: Names, descending: bool | Sequence[bool] = False) -> "Table":
        """Sorts the rows. Equal rows keep their order, and missing values come last.

        Args:
            by: A column, or a list of them with the most significant first.
            descending: Whether the largest comes first, for all columns or for each.
        """
        names = self._names(by, "`sort`")
        downs = list(descending) if isinstance(descending, list | tuple) else [descending] * len(names)
        if len(downs) != len(names):
            raise UnsupportedError(f"`descending` has {len(downs)} entries for {len(names)} columns")

        def body(rows: Rows) -> Rows:
            keys = [~rows.present]  # among the missing values, absent rows would show where they were
            for column, down in zip(map(rows.columns.__getitem__, names), downs):
                keys += [column.missing, *(~key if down else key for key in column.order())]
            return sorted_by(keys, rows)

        return Table(_run("sort", body, self._rows), is_sorted=True)

    def head(self, n: int = 5) -> "Table":
        """Keeps the first rows that are present.

        Args:
            n: How many to keep. This number is public.
        """
        n = _count("`head`", n, 0)

        def body(rows: Rows) -> Rows:
            first = first_rows(partitioned(rows.present, rows), max(n, 1))
            return first if n else rows.having(first.columns, jnp.zeros(1, bool))

        return Table(_run("head", body, self._rows), self._is_sorted)

    def stack(self, *others: "Table") -> "Table":
        """Appends the rows of other tables.

        Args:
            *others: Tables that have the same columns.
        """
        kinds = {name: each.kind for name, each in self._rows.columns.items()}
        for other in map(_table, others):
            if different := sorted(kinds.keys() ^ set(other.columns)):
                raise UnsupportedError(f"column {different[0]!r} is not in every table that is stacked")
            for name, kind in kinds.items():
                if not (both := common(kind, theirs := other._rows.columns[name].kind)):
                    raise UnsupportedError(
                        f"column {name!r} is {kind} in one table and {theirs} in another: declare one type "
                        "for both with `types=`"
                    )
                kinds[name] = both

        def body(*parts: Rows) -> Rows:
            columns = [
                (name, concatenated([x.columns[name] for x in parts], kind)) for name, kind in kinds.items()
            ]
            return Rows(
                OrderedDict(columns), jnp.concatenate([x.present for x in parts]), parts[0].least_real
            )

        return Table(_run("stack", body, self._rows, *(other._rows for other in others)))

    def join(
        self,
        other: "Table",
        on: Names,
        how: str = "inner",
        *,
        max_rows: int | None = None,
        suffixes: tuple[str, str] = ("_x", "_y"),
    ) -> "Table":
        """Pairs the rows of two tables that have equal keys. The result is in a random order.

        Args:
            other: The right table.
            on: The key column, or a list of them. A missing key matches nothing.
            how: "inner", or "left" to keep the rows of this table that have no partner.
            max_rows: A public bound on the result's rows. It is needed if keys repeat on both sides.
            suffixes: What to append to a name that both tables have, on the left and on the right.
        """
        if how not in ("inner", "left"):
            raise UnsupportedError(f'`how` must be "inner" or "left", not {how!r}')
        names = _table(other)._names(self._names(on, "`on`"), "`on`")
        bound = None if max_rows is None else _count("`max_rows`", max_rows, 1)
        body = functools.partial(joining.join, plan=joining.Join(names, how == "left", bound, suffixes))
        rows, faults = _run("join", body, self._rows, other._rows)
        session = _session_of(rows)
        for message, fault in (session.reveal(faults) if session else faults).items():
            if not session:
                rows = required(fault, message, rows)
            elif fault:
                raise ConfigError(message)
        return Table(rows)

    def group_by(self, by: Names, *more: str) -> "Groups":
        """Groups the rows by their keys, for `agg`. A row with a missing key is in no group.

        Args:
            by: The key column, or a list of them.
            *more: Further key columns.
        """
        return Groups(self, self._names([*self._names(by, "`group_by`"), *more], "`group_by`"))

    def agg(self, /, **statistics: Any) -> "Table":
        """Computes statistics of the whole table, as one row.

        Args:
            **statistics: For each new column, a pair such as `("income", "mean")`, or a triple such as
                `("income", "quantile", 0.9)`.
        """
        return Groups(self, []).agg(**statistics)

    def _for_revealing(self) -> "Table":
        """With nothing left to tell where its absent rows were, nor its order unless that was asked for."""

        def body(rows: Rows) -> Rows:
            return partitioned(rows.present, rows) if self._is_sorted else shuffled(rows)

        return Table(_run("reveal", body, self._rows), self._is_sorted)


class Groups:
    """The rows of a table in groups, as `Table.group_by` returns them."""

    def __init__(self, table: Table, by: Sequence[str]) -> None:
        self._table, self._by = table, by

    def agg(self, /, **statistics: Any) -> Table:
        """Computes statistics of each group. The result has a row for each, sorted by key.

        Args:
            **statistics: The new columns, as for `Table.agg`.
        """
        parsed = {label: grouping.Statistic.parse(label, each) for label, each in statistics.items()}
        self._check(parsed)
        body = functools.partial(grouping.aggregate, by=self._by, statistics=parsed)
        return Table(_run("group_by" if self._by else "agg", body, self._table._rows), is_sorted=True)

    def _check(self, parsed: Mapping[str, grouping.Statistic]) -> None:
        self._table._names(list(dict.fromkeys([*self._by, *(x.column for x in parsed.values())])), "`agg`")
        if taken := sorted(parsed.keys() & set(self._by)):
            raise UnsupportedError(f"{taken[0]!r} names a key already: give the statistic another name")


class _Untyped(Table):
    """Shows a column that has no values as cells, which compare with anything."""

    def __getitem__(self, name: Names) -> Any:
        is_empty = isinstance(name, str) and self.types.get(name) == "empty"
        return Cells(str(name), self._rows.columns[str(name)]) if is_empty else super().__getitem__(name)


def with_reals(tree: Any, real: np.dtype) -> Any:
    """A pytree whose tables make real numbers of that type from their integers."""

    def retyped(node: Any) -> Any:
        if isinstance(node, Table):
            return Table(retyped(node._rows), node._is_sorted)
        return replace(node, least_real=real) if isinstance(node, Rows) else node

    nodes, structure = jax.tree.flatten(tree, lambda node: isinstance(node, Table | Rows))
    has_tables = any(isinstance(node, Table | Rows) for node in nodes)
    return jax.tree.unflatten(structure, map(retyped, nodes)) if has_tables else tree


def _table(other: Any) -> Table:
    if not isinstance(other, Table):
        raise UnsupportedError(f"this takes a table from `mpc.table`, not a {type(other).__name__}")
    return other


def _count(argument: str, value: Any, least: int) -> int:
    if not isinstance(value, int | np.integer) or value < least:
        raise UnsupportedError(f"{argument} takes a public whole number from {least} up, not {value!r}")
    return int(value)


def _reals(column: Column, present: Any) -> Any:
    if not column.kind.is_real:
        return jnp.where(present, np.float32(np.nan), np.float32(0))
    nan = lax.bitcast_convert_type(np.array(np.nan, column.kind.name), np.uint32)
    words = column.words + (column.missing & present)[..., None].astype(np.uint32) * nan
    return Column(column.kind, words, column.missing).numbers()


def _as_operand(given: Any) -> Any:
    return given if hasattr(given, "_session") else None


def _evaluate(given: Any, rows: Rows) -> tuple[Any, Any]:
    def function(rows: Rows, view: type[Table] = Table) -> Any:
        result = given(view(rows)) if callable(given) else given
        return result._column if isinstance(result, Cells) else constant(result, Kind("empty")) or result

    if any(each.kind.name == "empty" for each in rows.columns.values()):
        with contextlib.suppress(TypeError, AttributeError):  # the function takes them for numbers
            return rowwise.evaluate(functools.partial(function, view=_Untyped), rows)
    return rowwise.evaluate(function, rows)


def _as_column(name: str, values: Any, missing: Any) -> Column:
    if isinstance(values, Column) and values.kind.width <= MAX_TEXT_BYTES:
        words = jnp.broadcast_to(values.words, (len(missing), values.kind.words))
        return Column(values.kind, words, values.missing | missing).hidden(missing)
    if getattr(values, "shape", None) not in ((), (1,), missing.shape):
        raise UnsupportedError(f"column {name!r} needs one value, or one for each of {len(missing):,} rows")
    return Column.of(jnp.broadcast_to(values, missing.shape), missing)
