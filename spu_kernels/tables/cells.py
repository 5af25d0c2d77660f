"""What a function sees of a column of text, categories or times."""

import datetime
import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import jax.numpy as jnp
import numpy as np

from protocols.errors import UnsupportedError, also
from spu_kernels.hlo.reduction import tree_reduce
from spu_kernels.tables import times
from spu_kernels.tables.columns import Column
from spu_kernels.tables.kinds import MAX_TEXT_BYTES, TIMES, WORD, Kind, common, text_words, zone_advice
from spu_kernels.tables.primitives import step

Reader = Callable[[str, Column, bool], Any]  # a column of that name as an array; is it a comparison's?


def constant(value: Any, like: Kind) -> Column | None:
    """Text or a time as a column of one row, in the kind `like` if it has one such."""
    if like.name in ("text", "category") and isinstance(value, datetime.date | np.datetime64):
        value = times.as_text(value)
    if (time := times.constant(value, like)) or not isinstance(value, str):
        return time
    if value in like.categories:
        return Column.constant(like, [like.categories.index(value) + 1])
    kind = Kind.of_text(max(len(value.encode()), like.width))
    return Column.constant(kind, text_words([value.encode()], kind)[0])


def _equal(a: Column, b: Column) -> Any:
    return jnp.all(jnp.stack([x == y for x, y in zip(a.tag(), b.tag())]), 0)


def _less(a: Column, b: Column) -> Any:
    x, y = jnp.stack(a.order()), jnp.stack(b.order())
    return tree_reduce(lambda p, q: (p[0] ^ (p[1] & q[0]), p[1] & q[1]), (x < y, x == y), 0)[0]


def _part(name: str, doc: str) -> property:
    def part(self: "Cells") -> Any:
        return self._numbers(name, "date", "timestamp")

    return property(part, doc=doc)


@dataclass(frozen=True, eq=False, repr=False)
class Cells:
    """A column of text, categories, dates, timestamps or durations, as a function sees it.

    It compares with other such columns and with constants. A comparison with a missing cell is false.
    """

    _name: str
    _column: Column
    _read: Reader | None = None  # None for labels, which `assign` alone takes
    _has_local_time: bool = True

    __array_ufunc__ = __hash__ = None  # type: ignore[assignment]

    def __repr__(self) -> str:
        return f"column {self._name!r} ({self._column.kind})"

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        advice = {"date": "Use its `.days`", "duration": "Use its `.days` or its `.total_seconds()`"}.get(
            self._column.kind.name, "If it should, its owner can declare that with `types=`"
        )
        if self._column.kind.name == "timestamp":
            advice = "Use its `.year`, say, or add a `datetime.timedelta`"
        raise also(UnsupportedError, TypeError)(f"{self!r} does not hold numbers. {advice}")

    __array__ = __bool__ = __mul__ = __rmul__ = __rtruediv__ = astype = _refuse

    def __getattr__(self, name: str) -> NoReturn:
        advice = f". Leave out `.{name}`, as in t['at'].month or t['name'].startswith('A')" * (
            name in ("dt", "str")
        )
        raise also(UnsupportedError, AttributeError)(f"a column of text or times has no `{name}`{advice}")

    def _array(self, function: Callable[..., Any], *columns: Column, is_comparison: bool = False) -> Any:
        """Missing where any of the columns is."""
        if not self._read:
            raise UnsupportedError("`assign` the labels to a column, and then use that")

        def body(*columns: Column) -> Column:
            return Column.of(
                function(*columns), functools.reduce(jnp.logical_or, (x.missing for x in columns))
            )

        return self._read(self._name, step("column", body, *columns), is_comparison)

    def _other(self, other: Any) -> Column:
        theirs = other._column if isinstance(other, Cells) else constant(other, self._column.kind)
        return theirs or (self._column if self._column.kind.name == "empty" else self._refuse())

    def _paired(self, other: Any) -> tuple[Callable[..., list[Column]], Column]:
        """A function that brings its column and another to one kind, and that other."""
        own, theirs = self._column.kind, self._other(other)
        # As in pandas, text and dates that name no zone are in the column's.
        is_local = own.zone and not theirs.kind.zone and not isinstance(other, Cells | datetime.datetime)
        if is_local:
            self._require_local_time()
        if not (kind := common(own._replace(zone="") if is_local else own, theirs.kind)):
            is_zone = {own.name, theirs.kind.name} <= {"date", "timestamp"}
            raise UnsupportedError(
                f"{self!r} cannot be compared with {other!r}" + f". {zone_advice(self._name)}" * is_zone
            )
        return lambda a, b: [(times.local(a) if is_local else a).to(kind), b.to(kind)], theirs

    def _compared(self, other: Any, holds: Callable[[Column, Column], Any]) -> Any:
        paired, theirs = self._paired(other)
        return self._array(lambda *own: holds(*paired(*own)), self._column, theirs, is_comparison=True)

    def __eq__(self, other: Any) -> Any:
        return self._compared(other, _equal)

    def __ne__(self, other: Any) -> Any:
        return self._compared(other, lambda a, b: ~_equal(a, b))

    def __lt__(self, other: Any) -> Any:
        return self._compared(other, _less)

    def __gt__(self, other: Any) -> Any:
        return self._compared(other, lambda a, b: _less(b, a))

    def __le__(self, other: Any) -> Any:
        return self._compared(other, lambda a, b: ~_less(b, a))

    def __ge__(self, other: Any) -> Any:
        return self._compared(other, lambda a, b: ~_less(a, b))

    def isin(self, values: Iterable[Any]) -> Any:
        """Tells for each row whether its cell is one of some constants.

        Args:
            values: The constants.
        """
        pairs = list(map(self._paired, [values] if isinstance(values, str) else values))

        def is_among(column: Column, *others: Column) -> Any:
            found = (_equal(*paired(column, x)) for (paired, _), x in zip(pairs, others))
            return jnp.any(jnp.stack([jnp.zeros_like(column.missing), *found]), 0)

        return self._array(is_among, self._column, *(theirs for _, theirs in pairs), is_comparison=True)

    def startswith(self, prefix: str | tuple[str, ...]) -> Any:
        """Tells for each row whether its text begins so.

        Args:
            prefix: The beginning, or a tuple of which any will do.
        """
        prefixes, kind = prefix if isinstance(prefix, tuple) else (prefix,), self._column.kind
        if kind.name not in ("text", "category", "empty") or not all(isinstance(x, str) for x in prefixes):
            raise UnsupportedError(f"`startswith` takes text, and is for columns of text: this is {self!r}")
        if kind.name != "text":
            return self.isin([each for each in kind.categories if each.startswith(prefixes)])

        def begins(column: Column, start: bytes) -> Any:
            count, spare = -(-len(start) // 4), -len(start) % 4
            words = text_words([start], kind)[0, :count]
            masks = np.array([(1 << 32) - 1] * (count - 1) + [(1 << 32) - (1 << 8 * spare)], WORD)[:count]
            return jnp.all(column.words[..., :count] & masks == words, -1)

        def any_begins(column: Column) -> Any:
            found = (begins(column, x.encode()) for x in prefixes if len(x.encode()) <= kind.width)
            return jnp.any(jnp.stack([jnp.zeros_like(column.missing), *found]), 0)

        return self._array(any_begins, self._column, is_comparison=True)

    def _require_local_time(self) -> None:
        if not self._has_local_time:
            raise UnsupportedError(
                f"the clocks may have changed since column {self._name!r}, so the local "
                "time of a sum with it is not known. `assign` it first, which gives a column in UTC"
            )

    def _numbers(self, part: str, *kinds: str) -> Any:
        if self._column.kind.name not in (*kinds, "empty"):
            raise also(UnsupportedError, TypeError)(
                f"{self!r} has no `{part}`. If it should be a {kinds[0]}, its owner can declare that "
                "with `types=`"
            )
        self._require_local_time()
        return self._array(functools.partial(times.part, part), self._column)

    year = _part("year", "The year of each date or timestamp.")
    month = _part("month", "The month, from 1 to 12.")
    day = _part("day", "The day of the month, from 1.")
    weekday = _part("weekday", "The day of the week, from 0 for Monday to 6 for Sunday.")
    hour = _part("hour", "The hour, from 0 to 23.")
    minute = _part("minute", "The minute, from 0 to 59.")

    @property
    def days(self) -> Any:
        """The whole days in each duration, or from 1970-01-01 to each date or timestamp."""
        return self._numbers("days", *TIMES)

    def total_seconds(self) -> Any:
        """Returns the length of each duration, in seconds."""
        return self._numbers("total_seconds", "duration")

    def __add__(self, other: Any) -> "Cells":
        theirs = self._other(other)
        if isinstance(other, Cells) and self._column.kind.name == "duration" != theirs.kind.name:
            return other + self
        a, b = (theirs, self._column) if self._column.kind.name == "duration" else (self._column, theirs)
        return self._shifted(a, b, 1, other)

    __radd__ = __add__

    def _shifted(self, a: Column, b: Column, sign: int, other: Any) -> "Cells":
        if b.kind.name not in ("duration", "empty") or a.kind.name not in (*TIMES, "empty"):
            self._refuse()
        is_days = isinstance(other, datetime.timedelta) and not other % datetime.timedelta(1)
        column = step("column", functools.partial(times.shifted, sign=sign, is_days=is_days), a, b)
        return replace(
            self, _column=column, _has_local_time=self._has_local_time and a.kind.zone == column.kind.zone
        )

    def __sub__(self, other: Any) -> Any:
        """The days between two dates, or else a duration."""
        if self._other(other).kind.name == "duration":
            return self._shifted(self._column, self._other(other), -1, other)
        return self._between(other, 1)

    def __rsub__(self, other: Any) -> Any:
        return self._between(other, -1)

    def _between(self, other: Any, sign: int) -> Any:
        paired, theirs = self._paired(other)
        names = {self._column.kind.name, theirs.kind.name}
        if not names <= {*TIMES, "empty"}:
            self._refuse()
        if names <= {"date", "empty"}:
            return self._array(lambda a, b: (a.units().int64 - b.units().int64) * sign, self._column, theirs)
        column = step("column", lambda *own: times.between(*paired(*own)[::sign]), self._column, theirs)
        return replace(self, _column=column, _has_local_time=True)

    def __truediv__(self, other: Any) -> Any:
        """Of two durations."""
        if isinstance(other, datetime.timedelta | np.timedelta64):
            return self.total_seconds() / (times.microseconds(other) / 10**6)
        return self.total_seconds() / other.total_seconds() if isinstance(other, Cells) else self._refuse()


def where(condition: Any, a: Any, b: Any) -> Any:
    """Chooses for each row as `jnp.where` does, but also between text labels, times and columns of them.

    Args:
        condition: A boolean for each row.
        a: What a row gets if its condition holds. None is a missing cell.
        b: What it gets otherwise. For more than two labels, this is another `where`.
    """
    given = [x for x in (a, b) if isinstance(x, Cells)]
    like = next((x._column.kind for x in given if x._column.kind.name != "empty"), Kind("empty"))
    labels = [x for x in (a, b) if isinstance(x, str) and like.name in ("category", "empty")]
    if labels and max(len(x.encode()) for x in labels) <= MAX_TEXT_BYTES:
        like = _with_labels(like, labels)
    columns = [x._column if isinstance(x, Cells) else constant(x, like) for x in (a, b)]
    if not any(columns):
        return jnp.where(condition, *(np.nan if x is None else x for x in (a, b)))
    first, second = (
        column or (Column.blank(Kind("empty"), 1) if x is None else _refuse_choice(a, b))
        for column, x in zip(columns, (a, b))
    )
    is_categories = {first.kind.name, second.kind.name} == {"category"}
    kind = (
        _with_labels(first.kind, second.kind.categories) if is_categories else common(first.kind, second.kind)
    )
    if not kind:
        _refuse_choice(a, b)
    first, second = (step("column", lambda x: x.to(kind), each) for each in (first, second))
    condition = jnp.asarray(condition, bool)
    chosen = Column(
        kind,
        jnp.where(condition[..., None], first.words, second.words),
        jnp.where(condition, first.missing, second.missing),
    )
    return replace(given[0], _column=chosen) if given else Cells("where", chosen)


def _with_labels(kind: Kind, labels: Iterable[str]) -> Kind:
    """Categories that are in the order of text stay so. Any others keep their own."""
    joined = list(dict.fromkeys([*kind.categories, *labels]))
    return Kind(
        "category", 0, tuple(sorted(joined) if list(kind.categories) == sorted(kind.categories) else joined)
    )


def _refuse_choice(a: Any, b: Any) -> NoReturn:
    shown = [repr(x) if isinstance(x, Cells | str | int | float) else "numbers" for x in (a, b)]
    raise also(UnsupportedError, TypeError)(f"one column cannot hold both {shown[0]} and {shown[1]}")
