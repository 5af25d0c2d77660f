"""The table that users hold. Each method is one secure run, or a step of the run that it is called in."""

import contextlib
import decimal
import functools
import html
import operator
from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from dataclasses import replace
from fractions import Fraction
from numbers import Real
from typing import Any, NoReturn, cast

import jax
import jax.numpy as jnp
import numpy as np

from protocols.errors import Error, UnsupportedError, also
from spu_kernels.tables import cells, joining, routes, spellings
from spu_kernels.tables import rows as steps
from spu_kernels.tables.cells import Cells
from spu_kernels.tables.columns import Column, Rows, stacked
from spu_kernels.tables.kinds import MAX_TEXT_BYTES, NUMBERS, Kind
from spu_kernels.tables.presorting import Origin, presorted
from spu_kernels.tables.running import checked, is_secret, is_shared, run, session_of
from spu_kernels.tables.statistics import correlation, grouping
from spu_kernels.tables.tracing import markers, rowwise

Names = str | Sequence[str]

IS_LAZY = ContextVar("is lazy", default=False)  # while a function is traced that may run again for each use
_AS_ARRAYS = (*NUMBERS, "bool", "empty")
_JOINS = {"inner": (False, False), "left": (True, False), "right": (False, True), "outer": (True, True)}


@jax.tree_util.register_pytree_with_keys_class
class Table:
    """A secret-shared table, as `Session.table` returns it. Each method returns a new table.

    The columns' names and types and the number of rows are public. A secret mask says which rows are present,
    so nobody learns how many rows a filter or a join has kept.
    """

    _seen_as: Any = None  # the dtype of its real numbers, if that is not the session's
    # Its input tables, if a change to one of their rows is known to change just one of its own.
    _sources: frozenset[object] = frozenset()

    def __init__(
        self, rows: Rows, is_sorted: bool = False, origin: Origin | None = None, is_square: bool = False
    ) -> None:
        self._rows, self._origin = rows, origin
        self._is_sorted = is_sorted  # otherwise its order is not revealed
        self._is_square = is_square  # its rows are named as its columns are

    def _as_source(self) -> "Table":
        """Itself, noted as a table that an owner has shared, in which one row is one person."""
        self._sources = frozenset({object()})
        return self

    def _row_for_row(self, *tables: "Table") -> "Table":
        """Itself, noted as a table in which a change to one row of those changes at most one row."""
        sources = [each for table in tables for each in table._sources]
        is_known = all(table._sources for table in tables) and len(set(sources)) == len(sources)
        self._sources = frozenset(sources if is_known else ())
        return self

    def tree_flatten_with_keys(self) -> tuple[Any, Any]:
        columns = [(jax.tree_util.DictKey(name), each) for name, each in self._rows.columns.items()]
        return [*columns, (jax.tree_util.GetAttrKey("present"), self._rows.present)], (
            self.columns,
            self._is_sorted,
            self._is_square,
            self._rows.real,
        )

    @classmethod
    def tree_unflatten(cls, public: Any, children: Sequence[Any]) -> "Table":
        names, is_sorted, is_square, real = public
        return cls(Rows(OrderedDict(zip(names, children)), children[-1], real), is_sorted, None, is_square)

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
        present = self._rows.present
        return present._in_role("present") if is_shared(present) else markers.mask(None, present)

    def __repr__(self) -> str:
        listed = ", ".join(
            f"{name if name.isprintable() else repr(name)}: {kind}" for name, kind in self.types.items()
        )
        return f"Table({listed}; at most {self._rows.count:,} rows)"

    def _repr_html_(self) -> str:
        def row(tag: str, texts: Any) -> str:
            return f"<tr>{''.join(f'<{tag}>{_as_html(x)}</{tag}>' for x in texts)}</tr>"

        return (
            f"<table><caption>Secret table of at most {self._rows.count:,} rows</caption>"
            f"<thead>{row('th', self.types)}</thead><tbody>{row('td', self.types.values())}</tbody></table>"
        )

    def __contains__(self, name: object) -> bool:
        return name in self._rows.columns

    def __getattr__(self, name: str) -> NoReturn:
        columns = vars(self)["_rows"].columns if "_rows" in vars(self) else ()
        spellings.refuse("a table", name, {each: f"[{each!r}]" for each in columns} | spellings.OF_TABLES)

    def __setitem__(self, name: str, _: Any) -> NoReturn:
        raise also(UnsupportedError, TypeError)("a table does not change. Write t = t.assign(name=...)")

    def __len__(self) -> NoReturn:
        raise also(UnsupportedError, TypeError)(
            "the number of a table's rows is secret: write t.agg(n=('x', 'size')). Its public bound is "
            "len(t.present)"
        )

    def __bool__(self) -> bool:
        return True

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
        rows = replace(self._rows, columns=chosen(self._rows.columns))
        return Table(rows, self._is_sorted, origin)._row_for_row(self)

    def __getitem__(self, name: Names) -> Any:
        """Selects a column as an array, whose missing cells and absent rows are gaps; or several as a table.

        Args:
            name: A column's name, or a list of names.
        """
        names = self._names(name, "indexing")
        if not isinstance(name, str):
            return self._with_columns(dict(zip(names, names)))
        column, session = self._rows.columns[name], session_of(self)
        if column.kind.name not in _AS_ARRAYS:
            if session:
                raise UnsupportedError(
                    f"column {name!r} is {column.kind}: to reveal it, select it with [[{name!r}]]"
                )
            return Cells(name, column, self._read)
        if not session:
            return self._read(name, column)
        array = session.run(operator.itemgetter(name), self[[name]])
        array._column = None if column.kind.name == "empty" else column
        return array

    def _read(self, name: str, column: Column, is_comparison: bool = False) -> Any:
        marker = markers.Read(name, column.kind, is_comparison)
        return markers.read(marker, column, self._rows.present, self._rows.real, self._seen_as)

    def array(self, names: Names, fill: Any = np.nan) -> Any:
        """Returns columns as a matrix, or one as a vector. It has integers if they and `fill` all are.

        Args:
            names: A list of columns, or one name.
            fill: The number that stands for a missing cell or an absent row.
        """
        listed = self._names(names, "`array`")
        if others := [name for name in listed if self._rows.columns[name].kind.name not in _AS_ARRAYS]:
            raise UnsupportedError(
                f"`array` takes numbers, and column {others[0]!r} is {self.types[others[0]]}"
            )
        if session := session_of(self):
            return session.run(lambda table, fill: table.array(names, fill), self[listed], fill)

        def filled(name: str) -> Any:
            column = self._rows.columns[name]
            if isinstance(fill, float) and np.isnan(fill):
                return (values := self[name]).astype(jnp.result_type(values, float))
            values = markers.filled(name, column, self._rows.real, self._seen_as)
            return jnp.where(column.missing, fill, values)

        return filled(names) if isinstance(names, str) else jnp.stack(list(map(filled, listed)), -1)

    def missing(self, name: str) -> Any:
        """Returns a secret boolean for each row, which is true if the cell is empty or the row is absent.

        Args:
            name: The column.
        """
        missing = self._rows.columns[self._names(name, "`missing`")[0]].missing
        return missing if is_shared(missing) else markers.mask(name, missing)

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

        def body(rows: Rows, passed: list[Column]) -> Rows:
            passes, unknown = _evaluate(condition, rows) if not passed else (_truths(*passed), False)
            if getattr(passes, "dtype", None) != np.bool_ or passes.shape != (rows.count,):
                raise UnsupportedError(
                    f"`filter` needs a boolean for each row. Check its types: the columns are {self.types}"
                )
            return steps.kept(rows, passes > unknown)

        arrays = [condition] * is_secret(condition)
        kept = Table(run("filter", body, self._rows, arrays=arrays), self._is_sorted)
        return kept if arrays else kept._row_for_row(self)

    def dropna(self, subset: Names | None = None) -> "Table":
        """Keeps the rows that have no missing cell.

        Args:
            subset: The columns to look at. By default, all.
        """
        names = self._names(self.columns if subset is None else subset, "`dropna`")
        body = functools.partial(steps.complete, names=names)
        return Table(run("filter", body, self._rows), self._is_sorted)._row_for_row(self)

    def drop_duplicates(self, subset: Names | None = None, keep: str = "first") -> "Table":
        """Keeps one of each set of rows that are alike. Missing cells are alike too.

        Args:
            subset: The columns to compare. By default, all.
            keep: "first" or "last", in the table's order.
        """
        if keep not in ("first", "last"):
            raise UnsupportedError(f'`keep` must be "first" or "last", not {keep!r}')
        names = self._names(self.columns if subset is None else subset, "`drop_duplicates`")
        body = functools.partial(steps.distinct, names=names, keeps_last=keep == "last")
        return Table(run("drop_duplicates", body, self._rows), self._is_sorted)

    def assign(self, /, **columns: Any) -> "Table":
        """Adds or replaces columns, in the order given.

        Args:
            **columns: For each name, a function of the table so far, a shared array or a constant.
        """

        def body(rows: Rows, passed: Mapping[str, Column]) -> list[Column]:
            for name, given in columns.items():
                values, unknown = (passed[name], False) if name in passed else _evaluate(given, rows)
                column = _as_column(name, values, unknown, rows.present)
                rows = replace(rows, columns=OrderedDict(rows.columns) | {name: column})
            return [rows.columns[name] for name in columns]

        arrays = {name: x for name, x in columns.items() if is_secret(x)}
        made = dict(zip(columns, run("assign", body, self._rows, arrays=arrays)))
        table = Table(replace(self._rows, columns=self._rows.columns | made), self._is_sorted)
        return table if arrays else table._row_for_row(self)

    def fillna(self, values: Any) -> "Table":
        """Fills missing cells.

        Args:
            values: For each column to fill, a constant or a shared value. One alone is for all columns.
        """
        given = dict(values) if isinstance(values, Mapping) else dict.fromkeys(self.columns, values)
        self._names(list(given), "`fillna`")
        if (session := session_of(self)) and any(map(is_secret, given.values())):
            return cast(Table, session.run(Table.fillna, self, given))

        def filled(name: str, table: Table) -> Any:
            value = float(x) if isinstance(x := given[name], decimal.Decimal) else x
            return cells.where(table.missing(name), value, table[name])

        return self.assign(**{name: functools.partial(filled, name) for name in given})

    def sort(self, by: Names, descending: bool | Sequence[bool] = False) -> "Table":
        """Sorts the rows. Equal rows keep their order, and missing values come last.

        Args:
            by: A column, or a list of them with the most significant first.
            descending: Whether the largest comes first, for all columns or for each.
        """
        names = self._names(by, "`sort`")
        downs: list[Any] = (
            list(descending) if isinstance(descending, list | tuple) else [descending] * len(names)
        )
        if len(downs) != len(names):
            raise UnsupportedError(f"`descending` has {len(downs)} entries for {len(names)} columns")
        body = functools.partial(steps.ordered, names=names, downs=downs)
        return Table(run("sort", body, self._rows), is_sorted=True)._row_for_row(self)

    def head(self, n: int = 5) -> "Table":
        """Keeps the first rows that are present.

        Args:
            n: How many to keep. This number is public.
        """
        body = functools.partial(steps.head, n=_count("`head`", n, 0))
        return Table(run("head", body, self._rows), self._is_sorted)

    def split(self, fraction: float) -> tuple["Table", "Table"]:
        """Deals the rows at random into two tables, to train and to test. Nobody learns which go where.

        Args:
            fraction: The second table's share of the rows that are present, which is rounded up.
        """
        if IS_LAZY.get():
            raise UnsupportedError(
                "`map_partitions` would deal the rows again for each use, so the two parts would overlap. "
                "Call `split` on the partitioned table itself"
            )
        return self._split(share_of_rows(fraction))

    def _split(self, fraction: Fraction) -> tuple["Table", "Table"]:
        first, second = run("split", functools.partial(steps.split, fraction=fraction), self._rows)
        return Table(first), Table(second)

    def stack(self, *others: "Table") -> "Table":
        """Appends the rows of other tables.

        Args:
            *others: Tables that have the same columns.
        """
        for other in map(_table, others):
            if different := sorted(set(self.columns) ^ set(other.columns)):
                raise UnsupportedError(f"column {different[0]!r} is not in every table that is stacked")
        rows = checked(*run("stack", stacked, [each._rows for each in (self, *others)]))
        return Table(rows)._row_for_row(self, *others)

    def join(
        self,
        other: "Table",
        on: Names,
        how: str = "inner",
        *,
        validate: str | None = None,
        max_rows: int | None = None,
        suffixes: tuple[str, str] = ("_x", "_y"),
    ) -> "Table":
        """Pairs the rows of two tables that have equal keys. The result is in a random order.

        Args:
            other: The right table.
            on: The key column, or a list of them. A missing key matches nothing.
            how: "inner"; or "left", "right" or "outer", to keep those tables' rows that have no partner.
            validate: "many_to_one" declares that no key repeats in the right table, "one_to_many" in the
                left, and "one_to_one" in either. That makes a join of two owners' tables far cheaper.
            max_rows: A public bound on the result's rows. It is needed if keys repeat on both sides.
            suffixes: What to append to a name that both tables have, on the left and on the right.
        """
        if how not in _JOINS:
            raise UnsupportedError(f'`how` must be "inner", "left", "right" or "outer", not {how!r}')
        names = _table(other)._names(self._names(on, "`on`"), "`on`")
        bound = None if max_rows is None else _count("`max_rows`", max_rows, 1)
        plan = joining.Join(names, *_JOINS[how], bound, suffixes, routes.unique_sides(validate))
        table = Table(routes.joined([self._rows, other._rows], [self._origin, other._origin], plan))
        return table._row_for_row(self, other) if how == "inner" and all(plan.unique) else table

    def group_by(self, by: Names, *more: str, min_size: int = 1) -> "Groups":
        """Groups the rows by their keys, for `agg`. A row with a missing key is in no group.

        Args:
            by: The key column, or a list of them.
            *more: Further key columns.
            min_size: Groups with fewer rows are left out, and nobody learns that they existed.
        """
        names = self._names([*self._names(by, "`group_by`"), *more], "`group_by`")
        return Groups(self, names, _count("`min_size`", min_size, 1))

    def agg(self, /, **statistics: Any) -> "Table":
        """Computes statistics of the whole table, as one row.

        Args:
            **statistics: For each new column, a pair such as `("income", "mean")`, or a triple such as
                `("income", "quantile", 0.9)`; or a statistic from a `sk.dp.Budget`.
        """
        return Groups(self, []).agg(**statistics)

    def corr(self) -> "Table":
        """Computes Pearson's correlation of each pair of numeric columns, over the rows that have both.

        Returns:
            A table with a row for each such column. Revealed, it has their names as its index.
        """

        def body(rows: Rows) -> Rows:
            return replace(correlation.correlations(correlation.cross_sums(rows)), real=rows.real)

        return Table(run("corr", body, self._rows), is_sorted=True, is_square=True)

    def _for_revealing(self) -> "Table":
        body = functools.partial(steps.for_revealing, is_sorted=self._is_sorted)
        return Table(run("reveal", body, self._rows), self._is_sorted, None, self._is_square)


class NoisyStatistic(ABC):
    """A statistic for `agg` that a `sk.dp.Budget` has made."""

    @abstractmethod
    def release(self, table: Table, by: Sequence[str], given: Mapping[str, Any]) -> Table:
        """The result of an `agg` that has it among the `given` statistics."""


class Groups:
    """The rows of a table in groups, as `Table.group_by` returns them."""

    def __init__(self, table: Table, by: Sequence[str], min_size: int = 1) -> None:
        self._table, self._by, self._min_size = table, by, min_size

    def __getattr__(self, name: str) -> NoReturn:
        spellings.refuse(
            "a grouped table", name, {x: f"group_by(...).{y}" for x, y in spellings.OF_GROUPS.items()}
        )

    def __getitem__(self, name: Any) -> NoReturn:
        raise also(UnsupportedError, TypeError)(
            f"name the column in `agg`: write t.group_by(...).agg(total=({name!r}, 'sum'))"
        )

    def agg(self, /, **statistics: Any) -> Table:
        """Computes statistics of each group. The result has a row for each, sorted by key.

        Args:
            **statistics: The new columns, as for `Table.agg`.
        """
        if noisy := [x for x in statistics.values() if isinstance(x, NoisyStatistic)]:
            if self._min_size > 1:
                raise UnsupportedError(
                    "`min_size` tests a group's true size, which no noise hides. Filter on a noisy count"
                )
            self._check_labels(statistics)
            return noisy[0].release(self._table, self._by, statistics)
        parsed = {label: grouping.Statistic.parse(label, each) for label, each in statistics.items()}
        self._check(parsed)
        table = self._table[list(dict.fromkeys([*self._by, *(x.column for x in parsed.values())]))]
        orders = [
            ((table[[name]] if index and name else table)._rows, keys)  # a later one serves one column
            for index, (name, keys) in enumerate(grouping.orders(self._by, parsed.values()).items())
        ]
        ready = presorted(table._origin, orders) if table._origin and orders else []

        def body(rows: Rows, ready: list[Rows]) -> Rows:
            return grouping.aggregate(rows, self._by, parsed, ready, self._min_size)

        return Table(run("group_by" if self._by else "agg", body, table._rows, ready), is_sorted=True)

    def _check(self, parsed: Mapping[str, grouping.Statistic]) -> None:
        self._table._names(list(dict.fromkeys([*self._by, *(x.column for x in parsed.values())])), "`agg`")
        self._check_labels(parsed)

    def _check_labels(self, statistics: Mapping[str, Any]) -> None:
        if taken := sorted(statistics.keys() & set(self._by)):
            raise UnsupportedError(f"{taken[0]!r} names a key already: give the statistic another name")


class _Row(Table):
    """As the function of a `filter` or an `assign` sees it."""

    _seen_as = np.dtype(np.float64)


class _UntypedRow(_Row):
    """Shows a column that has no values as cells, which compare with anything."""

    def __getitem__(self, name: Names) -> Any:
        is_empty = isinstance(name, str) and self.types.get(name) == "empty"
        return (
            Cells(str(name), self._rows.columns[str(name)], self._read)
            if is_empty
            else super().__getitem__(name)
        )


def with_reals(tree: Any, real: np.dtype) -> Any:
    """A pytree whose tables give their real numbers as secret floats of that type."""

    def retyped(node: Any) -> Any:
        if isinstance(node, Table):
            return Table(retyped(node._rows), node._is_sorted, None, node._is_square)
        return replace(node, real=real) if isinstance(node, Rows) else node

    nodes, structure = jax.tree.flatten(tree, lambda node: isinstance(node, Table | Rows))
    has_tables = any(isinstance(node, Table | Rows) for node in nodes)
    return jax.tree.unflatten(structure, map(retyped, nodes)) if has_tables else tree


def _as_html(text: str) -> str:
    """A notebook would take what lies between dollar signs for a formula, except in code."""
    return f"<code>{html.escape(text if text.isprintable() else repr(text))}</code>"


def _table(other: Any) -> Table:
    if not isinstance(other, Table):
        raise UnsupportedError(f"this takes a table from `mpc.table`, not a {type(other).__name__}")
    return other


def _count(argument: str, value: Any, least: int) -> int:
    if not isinstance(value, int | np.integer) or value < least:
        raise UnsupportedError(f"{argument} takes a public whole number from {least} up, not {value!r}")
    return int(value)


def share_of_rows(fraction: Any) -> Fraction:
    if not (isinstance(fraction, Real) and 0 < float(fraction) < 1):
        raise UnsupportedError(f"`split` takes a public number between 0 and 1, not {fraction!r}")
    return Fraction(float(fraction)).limit_denominator(10**9)


def _truths(column: Column) -> Any:
    return column.truths() if column.kind.name == "bool" else None


def _evaluate(given: Any, rows: Rows) -> tuple[Any, Any]:
    def function(rows: Rows, view: type[Table] = _Row) -> Any:
        result = given(view(rows)) if callable(given) else given
        result = float(result) if isinstance(result, decimal.Decimal) else result
        return (
            result._column if isinstance(result, Cells) else cells.constant(result, Kind("empty")) or result
        )

    if any(each.kind.name == "empty" for each in rows.columns.values()):
        with contextlib.suppress(TypeError, AttributeError):  # the function takes them for numbers
            return rowwise.evaluate(functools.partial(function, view=_UntypedRow), rows)
    try:
        return rowwise.evaluate(function, rows, spellings.DECIMAL * spellings.uses_decimal(given))
    except (TypeError, AttributeError) as error:
        if isinstance(error, Error) or not (advice := spellings.advice_on(error)):
            raise
        raise also(UnsupportedError, type(error))(f"{error}\n{advice}") from None


def _as_column(name: str, values: Any, unknown: Any, present: Any) -> Column:
    shape = getattr(values.missing if isinstance(values, Column) else values, "shape", None)
    if shape not in ((), (1,), present.shape):
        raise UnsupportedError(f"column {name!r} needs one value, or one for each of {len(present):,} rows")
    if not isinstance(values, Column):
        return Column.of(values, unknown | ~present)
    if values.kind.width > MAX_TEXT_BYTES:
        raise UnsupportedError(f"column {name!r} would hold text of more than {MAX_TEXT_BYTES:,} bytes")
    missing = values.missing | unknown | ~present
    return Column(values.kind, jnp.where(missing[:, None], 0, values.words), missing)
