"""What a function sees of a column of text, categories or dates."""

import datetime
from collections.abc import Iterable
from typing import Any, NoReturn

import jax.numpy as jnp
import numpy as np

from protocols.errors import UnsupportedError, also
from spu_kernels.hlo.reduction import tree_reduce
from spu_kernels.tables.columns import Column
from spu_kernels.tables.kinds import BIAS, WORD, Kind, common, text_words

_DATES = (datetime.date, np.datetime64)


def constant(value: Any, like: Kind) -> Column | None:
    """Text or a date as a column of one row, in the kind `like` if it has one such."""
    if like.name == "date" and isinstance(value, str):
        try:
            value = datetime.date.fromisoformat(value)
        except ValueError:
            raise UnsupportedError(f"{value!r} is not a date: write it as 2024-12-31") from None
    if isinstance(value, _DATES):
        day = np.datetime64(value).astype("M8[D]")
        if day != np.datetime64(value) and like.name == "text":
            return constant(str(np.datetime64(value).astype("M8[us]").item()), like)
        if day != np.datetime64(value):
            raise UnsupportedError(f"{value} has a time of day, and a column of dates has none")
        if like.name not in ("text", "category"):
            return _one_row(Kind("date"), [int(day.astype(np.int64)) + BIAS])
        value = str(day)
    if not isinstance(value, str):
        return None
    if value in like.categories:
        return _one_row(like, [like.categories.index(value) + 1])
    kind = Kind.of_text(max(len(value.encode()), like.width))
    return _one_row(kind, text_words([value.encode()], kind)[0])


def _one_row(kind: Kind, words: Any) -> Column:
    return Column(kind, jnp.asarray(np.array([words], WORD)), jnp.zeros(1, bool))


def _unless_missing(holds: Any, a: Column, b: Column) -> Any:
    """Not by `&`, which in a filter would count as knowing that the answer is false."""
    return holds > (a.missing | b.missing)


class Cells:
    """A column of text, categories or dates, as a function sees it.

    It compares with other such columns and with constants. A comparison with a missing cell is false.
    """

    __array_ufunc__ = __hash__ = None  # type: ignore[assignment]

    def __init__(self, name: str, column: Column) -> None:
        self._name, self._column = name, column

    def __repr__(self) -> str:
        return f"column {self._name!r} ({self._column.kind})"

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        is_date = self._column.kind.name == "date"
        advice = "Use its `.days`" if is_date else "If it should, its owner can declare that with `types=`"
        raise also(UnsupportedError, TypeError)(f"{self!r} does not hold numbers. {advice}")

    __array__ = __bool__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = __add__ = __radd__ = astype = (
        _refuse
    )

    def _paired(self, other: Any) -> tuple[Column, Column]:
        own = self._column
        theirs = other._column if isinstance(other, Cells) else constant(other, own.kind)
        if theirs is None and own.kind.name == "empty":
            theirs = own
        if theirs is None:
            self._refuse()
        if not (kind := common(own.kind, theirs.kind)):
            raise UnsupportedError(f"{self!r} cannot be compared with {other!r}")
        return own.to(kind), theirs.to(kind)

    def _equal(self, other: Any, expected: bool) -> Any:
        a, b = self._paired(other)
        same = jnp.all(jnp.stack([x == y for x, y in zip(a.tag(), b.tag())]), 0)
        return _unless_missing(same if expected else ~same, a, b)

    def _less(self, other: Any, swapped: bool, negated: bool) -> Any:
        a, b = self._paired(other)[:: -1 if swapped else 1]
        x, y = jnp.stack(a.order()), jnp.stack(b.order())
        less, _ = tree_reduce(lambda p, q: (p[0] ^ (p[1] & q[0]), p[1] & q[1]), (x < y, x == y), 0)
        return _unless_missing(~less if negated else less, a, b)

    def __eq__(self, other: Any) -> Any:
        return self._equal(other, True)

    def __ne__(self, other: Any) -> Any:
        return self._equal(other, False)

    def __lt__(self, other: Any) -> Any:
        return self._less(other, swapped=False, negated=False)

    def __gt__(self, other: Any) -> Any:
        return self._less(other, swapped=True, negated=False)

    def __le__(self, other: Any) -> Any:
        return self._less(other, swapped=True, negated=True)

    def __ge__(self, other: Any) -> Any:
        return self._less(other, swapped=False, negated=True)

    def isin(self, values: Iterable[Any]) -> Any:
        """Tells for each row whether its cell is one of some constants.

        Args:
            values: The constants.
        """
        values = [values] if isinstance(values, str) else values
        return jnp.any(
            jnp.stack([jnp.zeros_like(self._column.missing), *(self == each for each in values)]), 0
        )

    @property
    def days(self) -> Any:
        """The days from 1970-01-01 to each date, and 0 where one is missing."""
        return self._column.integers() if self._column.kind.name in ("date", "empty") else self._refuse()

    def __sub__(self, other: Any) -> Any:
        """The days between two dates."""
        return self.days - Cells(self._name, self._paired(other)[1]).days

    def __rsub__(self, other: Any) -> Any:
        return -(self - other)
