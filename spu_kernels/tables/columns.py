"""Columns as 32-bit words, which move and compare alike whatever they stand for. For use within a `step`."""

import functools
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from protocols.errors import UnsupportedError
from spu_kernels.tables.kinds import (
    BIAS,
    DAY,
    EXACT,
    TAG_WORDS,
    WORD,
    Kind,
    required_common,
    text_words,
)
from spu_kernels.tables.numbers import arithmetic
from spu_kernels.tables.numbers.arithmetic import Exact, Number
from spu_kernels.tables.numbers.doubles import Double
from spu_kernels.tables.numbers.wide import Wide

_SINGLE = np.dtype(np.float32)


def real_dtype(ring: int) -> np.dtype:
    """Of the secret floats that tables become in a session with that ring."""
    return jax.dtypes.canonicalize_dtype(np.float64 if ring == 128 else np.float32)


@jax.tree_util.register_pytree_with_keys_class
@dataclass(frozen=True, eq=False)
class Column:
    """The words of a missing cell are zero."""

    kind: Kind
    words: Any  # [rows, kind.words]
    missing: Any  # [rows]

    def tree_flatten_with_keys(self) -> tuple[Any, Kind]:
        return [
            (jax.tree_util.GetAttrKey(name), getattr(self, name)) for name in ("words", "missing")
        ], self.kind

    @classmethod
    def tree_unflatten(cls, kind: Kind, children: Sequence[Any]) -> "Column":
        return cls(kind, *children)

    @classmethod
    def blank(cls, kind: Kind, rows: int) -> "Column":
        return cls(kind, jnp.zeros((rows, kind.words), WORD), jnp.ones(rows, bool))

    @classmethod
    def constant(cls, kind: Kind, words: Any) -> "Column":
        return cls(kind, jnp.asarray(np.array([words], WORD)), jnp.zeros(1, bool))

    @classmethod
    def of(cls, values: Any, missing: Any) -> "Column":
        """From a `Number`, or from booleans or numbers [rows]. NaN is missing."""
        if isinstance(values, Exact):
            kind = Kind.of_decimal(values.places, values.units.bits)
            return cls.of_units(Kind("int64") if kind == Kind.of_decimal(0) else kind, values.units, missing)
        if isinstance(values, Double):
            missing = missing if values.new_nans is None else missing | values.new_nans
            return cls._of_words(Kind("float64"), [values.low, values.high], missing)
        dtype = values.dtype
        if dtype == np.float64:
            return cls.of(Double.of_array(values), missing)
        if jnp.issubdtype(dtype, jnp.floating):
            word = lax.bitcast_convert_type(values.astype(np.float32), WORD)
            return cls._of_words(Kind("float32"), [word], missing | jnp.isnan(values))
        if dtype == np.bool_:
            return cls._of_words(Kind("bool"), [values], missing)
        if dtype == np.uint64:
            return cls._of_words(Kind("uint64"), [values >> 32, values], missing)
        if not jnp.issubdtype(dtype, jnp.integer):
            raise UnsupportedError(f"a column holds booleans, integers or real numbers, not {dtype}")
        return cls.of_units(
            Kind("int32" if jnp.iinfo(dtype).max < BIAS else "int64"), Wide.of(values), missing
        )

    @classmethod
    def of_units(cls, kind: Kind, units: Wide, missing: Any) -> "Column":
        """From the signed integers that it stores, which must fit. A zone's offset is zero."""
        *low, top = units.within(32 * kind.value_words).carried.limbs
        return cls._of_words(kind, [top + BIAS, *low[::-1], *[0] * bool(kind.zone)], missing)

    @classmethod
    def _of_words(cls, kind: Kind, words: Sequence[Any], missing: Any) -> "Column":
        stacked = jnp.stack([jnp.broadcast_to(jnp.asarray(x).astype(WORD), missing.shape) for x in words], -1)
        return cls(kind, stacked, jnp.zeros_like(missing)).hidden(missing)

    def hidden(self, rows: Any) -> "Column":
        """With these rows missing too."""
        return Column(self.kind, jnp.where(rows[..., None], 0, self.words), self.missing | rows)

    def truths(self) -> Any:
        """Of booleans, with false where one is missing."""
        return self.words[..., 0].astype(np.uint8) != 0

    def units(self) -> Wide:
        """The integers that it stores, with 0 where one is missing."""
        name = self.kind.name
        top, *low = jnp.moveaxis(self.words.astype(np.int64), -1, 0)[: self.kind.value_words]
        if name in ("bool", "empty"):
            return Wide.of(top, 2)
        if name == "uint64":
            return Wide([*low, top, np.zeros(top.shape, np.int64)], 65, 33, True)
        limbs = [*low[::-1], top - (~self.missing).astype(np.int64) * BIAS]
        return Wide(limbs, self.kind.bits or 32 * len(limbs), 33 if low else 32, True)

    def number(self) -> Number:
        """With 0 where one is missing."""
        if not self.kind.is_real:
            return Exact(self.units(), self.kind.places)
        words = jnp.moveaxis(self.words, -1, 0)
        return Double(*words) if len(words) > 1 else Double.of_single(words[0])

    def floats(self, dtype: Any) -> Any:
        """The nearest secret floats, with 0 where one is missing."""
        if self.kind.name == "float32":
            return lax.bitcast_convert_type(self.words[..., 0], np.float32).astype(dtype)
        return arithmetic.array(self.number(), dtype)

    def is_beyond(self, kind: Kind) -> Any:
        """The cells that `to` would round, or None if there can be none."""
        may_round = kind.name == "float64" and self.kind.name in EXACT and self.kind.name != "int32"
        return arithmetic.is_beyond_double(Exact(self.units(), self.kind.places)) if may_round else None

    def to(self, kind: Kind) -> "Column":
        """In a kind that is `common` to its own and another."""
        if kind == self.kind or (kind.zone and self.kind.zone):
            return replace(self, kind=kind)
        if self.kind.name == "empty":
            return Column.blank(kind, len(self.missing))
        if kind.name == "float64":
            return Column.of(arithmetic.double(self.number()), self.missing)
        if kind.name == "category":
            codes = np.array([0, *(kind.categories.index(each) + 1 for each in self.kind.categories)], WORD)
            return Column(kind, jnp.asarray(codes)[self.words], self.missing)
        if kind.name != "text":
            factor = DAY if self.kind.name == "date" else 10 ** (kind.places - self.kind.places)
            return Column.of_units(kind, self.units() * factor, self.missing)
        if self.kind.name == "category":
            spelled = text_words([b"", *(each.encode() for each in self.kind.categories)], kind)
            return Column(kind, jnp.asarray(spelled)[self.words[:, 0]], self.missing)
        own = self.kind.width // 4
        padded = jnp.pad(self.words[:, :own], [(0, 0), (0, kind.width // 4 - own)])
        if not kind.has_tag:
            return Column(kind, padded, self.missing)
        tag = jnp.stack([*self.tag(), jnp.zeros_like(self.words[:, 0])][:TAG_WORDS], -1)
        return Column(kind, jnp.concatenate([padded, tag], -1), self.missing)

    def order(self) -> list[Any]:
        """Unsigned keys in the order of the values, most significant first, and no wider than need be."""
        name, words = self.kind.name, list(jnp.moveaxis(self.words, -1, 0))
        if name == "float32":
            return [jnp.where(words[0] >= WORD.type(BIAS), -words[0], words[0] + WORD.type(BIAS))]
        if name == "float64":
            return [Double(*words).order.astype(np.uint64) + np.uint64(1 << 63)]
        if name in ("bool", "category", "empty"):
            return [words[0].astype(np.min_scalar_type(len(self.kind.categories)))]
        return words[: self.kind.width // 4 if name == "text" else self.kind.value_words]

    def tag(self) -> list[Any]:
        """Keys that are equal where the values are. docs/tables.md bounds the chance of the converse."""
        return list(jnp.moveaxis(self.words, -1, 0)[-TAG_WORDS:]) if self.kind.has_tag else self.order()


@jax.tree_util.register_pytree_node_class
@dataclass(frozen=True, eq=False)
class Rows:
    """Every cell of an absent row is missing."""

    columns: OrderedDict[str, Column]
    present: Any
    real: np.dtype = _SINGLE  # the `real_dtype` of the session that is tracing it

    def tree_flatten(self) -> tuple[Any, np.dtype]:
        return (self.columns, self.present), self.real

    @classmethod
    def tree_unflatten(cls, real: np.dtype, children: Sequence[Any]) -> "Rows":
        return cls(children[0], children[1], real)

    def having(self, columns: Mapping[str, Column], present: Any) -> "Rows":
        """Other rows of the same session, from columns whose absent rows hold anything."""
        hidden = OrderedDict((name, each.hidden(~present)) for name, each in columns.items())
        return replace(self, columns=hidden, present=present)

    @property
    def count(self) -> int:
        return self.present.shape[0]

    @property
    def kinds(self) -> dict[str, Kind]:
        return {name: column.kind for name, column in self.columns.items()}


def concatenated(columns: Sequence[Column], kind: Kind) -> Column:
    return jax.tree.map(lambda *arrays: jnp.concatenate(arrays), *(each.to(kind) for each in columns))


def roundings(columns: Sequence[Column], kind: Kind, name: str) -> dict[str, Any]:
    """An error's message, and whether it is due, if some of them may not fit in that kind."""
    doubts = [x.any() for x in (each.is_beyond(kind) for each in columns) if x is not None]
    return {too_many_digits(name): jnp.any(jnp.stack(doubts))} if doubts else {}


def too_many_digits(name: str) -> str:
    return (
        f"column {name!r} is a float in one table, and in another it has more digits than a float holds "
        f"exactly. Declare one type for both, such as types={{{name!r}: 'integer'}}"
    )


def stacked(parts: Sequence[Rows]) -> tuple[Rows, dict[str, Any]]:
    """The rows of tables that have the same columns; and their `roundings`."""
    columns, faults = OrderedDict(), dict[str, Any]()
    for name in parts[0].columns:
        own = [part.columns[name] for part in parts]
        kind = functools.reduce(functools.partial(required_common, name=name), (each.kind for each in own))
        columns[name] = concatenated(own, kind)
        faults |= roundings(own, kind, name)
    return Rows(columns, jnp.concatenate([part.present for part in parts]), parts[0].real), faults


def first_rows(values: Any, count: int) -> Any:
    return jax.tree.map(lambda array: array[:count], values)


def run_ends(keys: Sequence[Any], apart: Any = None) -> Any:
    """Of sorted keys: whether each row is the last that has its key. Rows `apart` come last, each alone."""
    changes = [key[1:] != key[:-1] for key in keys] + ([] if apart is None else [apart[1:]])
    return jnp.append(jnp.any(jnp.stack(changes), 0), True)
