"""From a table's columns to a model's inputs: numbers, and a flag for each category."""

from collections import OrderedDict, defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from protocols.errors import UnsupportedError
from spu_kernels.learn import passes
from spu_kernels.tables.columns import Column, Rows, concatenated, first_rows
from spu_kernels.tables.kinds import NUMBERS, WORD, Kind, required_common
from spu_kernels.tables.table import Names, Table

# For each feature, its categories, or None if it is a number. Those of text are secret, and padded with
# missing cells to a public count.
Features = OrderedDict[str, Column | None]
_NUMERIC = (*NUMBERS, "bool", "empty")
_LABELS = ("category", "text")


def checked_names(table: Any, target: str | None, features: Names | None) -> dict[str, Kind]:
    """The kind of each feature. By default they are all the columns but the target."""
    first = passes.first_table(table)
    if target is not None:
        numeric(first, target)
    names = first._names([x for x in first.columns if x != target] if features is None else features, "`fit`")
    if target in names:
        raise UnsupportedError(f"{target!r} is the target, so it cannot be a feature too")
    for name in names:
        if first._rows.columns[name].kind.name not in _LABELS:
            numeric(first, name)
    return {name: first._rows.columns[name].kind for name in names}


def numeric(table: Table, name: str) -> Column:
    if not isinstance(name, str):
        raise UnsupportedError(
            "models and metrics take one table and the names of its columns, as in fit(t, 'y', ['x']). "
            "To make a column of an array, use t.assign(p=array)"
        )
    column = table._rows.columns[table._names([name], "a model")[0]]
    if column.kind.name not in _NUMERIC:
        example = f"t[{name!r}] == ..." if column.kind.name in _LABELS else f"t[{name!r}].days"
        raise UnsupportedError(
            f"column {name!r} is {column.kind}, where the model needs numbers or booleans. Make those with "
            f"`assign`, as in lambda t: {example}"
        )
    return column


def used_rows(table: Table, target: str | None) -> Any:
    """Those that are present and have a target."""
    return table._rows.present if target is None else ~table._rows.columns[target].missing


def find(table: Any, kinds: dict[str, Kind], target: str | None, most: int) -> tuple[Features, Any]:
    """And whether a column of text has more than `most` categories."""

    def candidates(table: Table) -> dict[str, Column]:
        unused = ~used_rows(table, target)
        return {
            name: _first_distinct(table._rows.columns[name].hidden(unused), most + 1)
            for name, kind in kinds.items()
            if kind.name == "text"
        }

    def merged(first: dict[str, Column], second: dict[str, Column]) -> dict[str, Column]:
        return {x: _first_distinct(concatenated([first[x], second[x]], kinds[x]), most + 1) for x in first}

    def finish(found: dict[str, Column]) -> tuple[dict[str, Column], Any]:
        extra = jnp.concatenate([~x.missing[most:] for x in found.values()])
        return {name: first_rows(x, most) for name, x in found.items()}, extra.any()

    found, has_more = {}, np.False_
    if any(kind.name == "text" for kind in kinds.values()):
        found, has_more = passes.compute(finish, passes.total(candidates, table, combine=merged))
    return OrderedDict((name, found.get(name) or _declared(kind)) for name, kind in kinds.items()), has_more


def _declared(kind: Kind) -> Column | None:
    codes = np.arange(1, len(kind.categories) + 1, dtype=WORD)
    return Column(kind, codes[:, None], np.zeros(len(codes), bool)) if kind.name == "category" else None


def _first_distinct(column: Column, count: int) -> Column:
    table = Table(Rows(OrderedDict(key=column), ~column.missing))
    return table.group_by("key").agg(size=("key", "size")).head(count)._rows.columns["key"]


class Inputs(NamedTuple):
    """Each is [rows, columns], and zero or false where a cell is not known."""

    numbers: Any
    flags: Any
    has_number: Any
    has_category: Any  # a column for each categorical feature, and not for each flag

    def known(self, features: Features) -> Any:
        """A column for each number, and then for each flag."""
        return jnp.concatenate([self.has_number, self.has_category[:, groups(features)]], 1)


def _nearest_floats(column: Column) -> Any:
    return column.floats(np.float32)


def as_floats(column: Column) -> Any:
    """To within two roundings, which for decimals is far cheaper than the nearest float."""
    if column.kind.name == "decimal" and column.kind.bits == 64:
        return column.units().int64.astype(np.float32) * np.float32(10.0**-column.kind.places)
    return _nearest_floats(column)


def as_keys(column: Column) -> Any:
    """Integers in the order of the nearest float32, whatever the column's type."""
    if column.kind.name != "float32":
        word = jax.lax.bitcast_convert_type(_nearest_floats(column), WORD)
        column = Column(Kind("float32"), word[:, None], column.missing)
    return column.order()[0].astype(np.int64)


def inputs(table: Table, features: Features, used: Any, convert: Callable[[Column], Any]) -> Inputs:
    """A category that the features lack counts as a missing cell."""
    numbers = [numeric(table, name) for name, categories in features.items() if categories is None]
    flags = [
        _matches(table._rows.columns[name], categories, name) & used[:, None]
        for name, categories in features.items()
        if categories is not None
    ]
    side_by_side = partial(_side_by_side, len(used))
    return Inputs(
        side_by_side(
            _converted(numbers, convert), jax.eval_shape(convert, Column.blank(Kind("float32"), 1)).dtype
        ),
        side_by_side(flags),
        side_by_side([~x.missing[:, None] for x in numbers]) & used[:, None],
        side_by_side([x.any(1, keepdims=True) for x in flags]),
    )


def _side_by_side(rows: int, blocks: Sequence[Any], dtype: Any = bool) -> Any:
    return jnp.concatenate(blocks, 1) if blocks else jnp.zeros((rows, 0), dtype)


def _converted(columns: Sequence[Column], convert: Callable[[Column], Any]) -> list[Any]:
    """Columns of one kind are converted at once, which compiles faster."""
    places, results = defaultdict(list), dict[int, Any]()
    for place, column in enumerate(columns):
        places[column.kind].append(place)
    for kind, own in places.items():
        values = convert(concatenated([columns[place] for place in own], kind))
        results.update(zip(own, values.reshape(len(own), -1, 1)))
    return [results[place] for place in range(len(columns))]


def _matches(column: Column, categories: Column, name: str) -> Any:
    kind = required_common(categories.kind, column.kind, name, ("the model", "the table"))
    is_equal = ~column.missing[:, None] & ~categories.missing
    for ours, theirs in zip(column.to(kind).tag(), categories.to(kind).tag()):
        is_equal &= ours[:, None] == theirs
    return is_equal


def owners(features: Features, per_number: int = 1) -> np.ndarray:
    """The place among the features of each number, repeated so often, and then of each flag."""
    listed = list(enumerate(features.values()))
    numbers = [place for place, x in listed if x is None for _ in range(per_number)]
    return np.array(numbers + [place for place, x in listed if x is not None for _ in x.missing], int)


def groups(features: Features) -> np.ndarray:
    """For each flag, the place of its feature among the categorical ones."""
    sizes = [len(x.missing) for x in features.values() if x is not None]
    return np.repeat(np.arange(len(sizes)), np.array(sizes, int))


def categories_of(features: Features) -> Column | None:
    """One for each flag."""
    columns = [x for x in features.values() if x is not None]
    if not columns:
        return None
    return concatenated(columns, max(x.kind.as_text for x in columns))
