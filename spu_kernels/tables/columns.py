"""Columns as 32-bit words, which move and compare alike whatever they stand for. For use within a `step`."""

from collections import OrderedDict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from protocols.errors import UnsupportedError
from spu_kernels.tables.kinds import BIAS, SHORT_TEXT_BYTES, TAG_WORDS, WORD, Kind, text_words

_SINGLE = np.dtype(np.float32)


def real_dtype(ring: int) -> np.dtype:
    """Of the tables in a session with that ring."""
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
    def of(cls, values: Any, missing: Any) -> "Column":
        """From booleans or numbers [rows]. NaN is missing."""
        dtype = values.dtype
        if jnp.issubdtype(dtype, jnp.floating):
            values = values if dtype == np.float64 else values.astype(np.float32)
            name, words = values.dtype.name, lax.bitcast_convert_type(values, WORD)
            missing |= jnp.isnan(values)
        elif dtype == np.bool_:
            name, words = "bool", values.astype(WORD)
        elif not jnp.issubdtype(dtype, jnp.integer):
            raise UnsupportedError(f"a column holds booleans, integers or real numbers, not {dtype}")
        elif jnp.iinfo(dtype).max < BIAS:
            name, words = "int32", (values.astype(np.int64) + BIAS).astype(WORD)
        else:
            wide = values.astype(np.int64)
            name, words = "int64", jnp.stack([(wide >> 32) + BIAS, wide], -1).astype(WORD)
        return cls(Kind(name), words.reshape(len(values), -1), jnp.zeros(len(values), bool)).hidden(missing)

    def hidden(self, rows: Any) -> "Column":
        """With these rows missing too."""
        return Column(self.kind, jnp.where(rows[:, None], 0, self.words), self.missing | rows)

    def integers(self) -> Any:
        """Of booleans, dates or 32-bit integers, as int32, with 0 where one is missing. Needs no `step`."""
        bias = 0 if self.kind.name in ("bool", "empty") else (~self.missing).astype(WORD) * WORD.type(BIAS)
        return (self.words[..., 0] - bias).astype(np.int32)

    def numbers(self) -> Any:
        """With 0 where one is missing."""
        if self.kind.is_real:
            return lax.bitcast_convert_type(
                self.words if self.kind.words > 1 else self.words[..., 0], self.kind.name
            )
        if self.kind.name != "int64":
            return self.integers().astype(np.int64)
        high, low = jnp.moveaxis(self.words.astype(np.int64), -1, 0)
        return (high - (~self.missing).astype(np.int64) * BIAS) * (1 << 32) + low

    def to(self, kind: Kind) -> "Column":
        """In a kind that is `common` to its own and another."""
        if kind == self.kind:
            return self
        if self.kind.name == "empty":
            return Column.blank(kind, len(self.missing))
        if kind.name != "text":
            return Column.of(self.numbers().astype(kind.name), self.missing)
        if self.kind.name == "category":
            spelled = text_words([b"", *(each.encode() for each in self.kind.categories)], kind)
            return Column(kind, jnp.asarray(spelled)[self.words[:, 0]], self.missing)
        own = self.kind.width // 4
        tag = jnp.stack([*self.tag(), jnp.zeros_like(self.words[:, 0])][:TAG_WORDS], -1)
        padded = jnp.pad(self.words[:, :own], [(0, 0), (0, kind.width // 4 - own)])
        return Column(kind, jnp.concatenate([padded, tag], -1), self.missing)

    def order(self) -> list[Any]:
        """Unsigned keys in the order of the values, most significant first, and no wider than need be."""
        name, words = self.kind.name, list(jnp.moveaxis(self.words, -1, 0))
        if self.kind.is_real:
            bits = words[0] if name == "float32" else lax.bitcast_convert_type(self.words, np.uint64)
            sign = bits.dtype.type(1 << 8 * bits.dtype.itemsize - 1)
            return [jnp.where(bits >= sign, -bits, bits + sign)]
        if name in ("bool", "category", "empty"):
            return [words[0].astype(np.min_scalar_type(len(self.kind.categories)))]
        return words[: self.kind.width // 4] if name == "text" else words

    def tag(self) -> list[Any]:
        """Keys that are equal where the values are. docs/tables.md bounds the chance of the converse."""
        return (
            list(jnp.moveaxis(self.words, -1, 0)[-TAG_WORDS:])
            if self.kind.width > SHORT_TEXT_BYTES
            else self.order()
        )


@jax.tree_util.register_pytree_node_class
@dataclass(frozen=True, eq=False)
class Rows:
    """Every cell of an absent row is missing."""

    columns: OrderedDict[str, Column]
    present: Any
    least_real: np.dtype = _SINGLE  # the `real_dtype` of the session that is tracing it

    def tree_flatten(self) -> tuple[Any, np.dtype]:
        return (self.columns, self.present), self.least_real

    @classmethod
    def tree_unflatten(cls, least_real: np.dtype, children: Sequence[Any]) -> "Rows":
        return cls(children[0], children[1], least_real)

    def having(self, columns: Mapping[str, Column], present: Any) -> "Rows":
        """Other rows of the same session, from columns whose absent rows hold anything."""
        hidden = OrderedDict((name, each.hidden(~present)) for name, each in columns.items())
        return replace(self, columns=hidden, present=present)

    @property
    def count(self) -> int:
        return self.present.shape[0]

    @property
    def real(self) -> np.dtype:
        """The type of the real numbers that are made from its integers."""
        is_double = any(each.kind.name == "float64" for each in self.columns.values())
        return np.dtype(np.float64) if is_double else self.least_real


def concatenated(columns: Sequence[Column], kind: Kind) -> Column:
    return jax.tree.map(lambda *arrays: jnp.concatenate(arrays), *(each.to(kind) for each in columns))


def first_rows(values: Any, count: int) -> Any:
    return jax.tree.map(lambda array: array[:count], values)


def run_ends(keys: Sequence[Any]) -> Any:
    """Of sorted keys: whether each row is the last that has its key."""
    return jnp.append(jnp.any(jnp.stack([key[1:] != key[:-1] for key in keys]), 0), True)
