"""Runs a script on the types of its inputs alone, to tell its cost.

Nothing is computed, and all reveals are zero.
"""

import re
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import hal
from protocols.errors import ConfigError, UnsupportedError
from protocols.runtime import OperationHeader, Source
from spu_kernels.options import Options
from spu_kernels.runtime.engine import Engine, Job, Stored

_ARRAY = re.compile(r"\s*(\w+)\s*\[([\d_,\s]*)\]\s*(?:,|$)")
_TABLE = re.compile(r"\s*(.+\.\w+)\s*\[\s*(\d[\d_]*)\s*\]\s*")
_FORMS = "OWNER=float32[1000,30], with more types after commas; or, for a table, OWNER=SAMPLE.csv[ROWS]"


class Placeholders:
    """For the inputs that are not to be read: each `OWNER=TYPES` serves that owner's next one."""

    def __init__(self, readers: Collection[str], declarations: Sequence[str]) -> None:
        self.readers = readers
        self.unused: dict[str, deque[Any]] = defaultdict(deque)
        for declaration in declarations:
            owner, _, text = declaration.partition("=")
            table = _TABLE.fullmatch(text)
            self.unused[owner.strip()].append(
                (table[1], int(table[2])) if table else _arrays(text, declaration)
            )
        self._declared = set(self.unused)

    def load(self, owner: str, loader: Callable[..., Any], like: Any, is_table: bool) -> Any:
        if self.unused[owner]:
            given = self.unused[owner].popleft()
            if is_table != isinstance(given, tuple):
                raise ConfigError(
                    f"{owner}'s next input is {'a' if is_table else 'no'} table: write {_FORMS}"
                )
            if is_table:
                return jax.tree.map(lambda x: _zeros((given[1], *x.shape[1:]), x.dtype), loader(given[0]))
            if like is None:
                return given[0] if len(given) == 1 else tuple(given)
            if len(given) != len(jax.tree.leaves(like)):
                raise ConfigError(
                    f"{owner}'s input has {len(jax.tree.leaves(like))} arrays, not {len(given)}"
                )
            return jax.tree.unflatten(jax.tree.structure(like), given)
        if owner in self.readers or not (self.readers or owner in self._declared):
            return loader()
        if like is not None and all(hasattr(x, "shape") for x in jax.tree.leaves(like)):
            return jax.tree.map(lambda x: _zeros(x.shape, x.dtype), like)
        raise ConfigError(f"nothing stands in for an input of {owner}: add --input {_FORMS}")


def _arrays(text: str, declaration: str) -> list[np.ndarray]:
    try:
        if not text.strip() or _ARRAY.sub("", text):
            raise ValueError
        types = _ARRAY.findall(text)
        return [
            _zeros([int(n) for n in sizes.split(",") if n.strip()], jnp.dtype(name)) for name, sizes in types
        ]
    except (TypeError, ValueError):
        raise ConfigError(f"cannot read --input {declaration!r}: write {_FORMS}") from None


def _zeros(shape: Sequence[int], dtype: Any) -> np.ndarray:
    return np.broadcast_to(np.zeros((), dtype), shape)


class DryEngine(Engine):
    computes = False

    def __init__(self, options: Options, placeholders: Placeholders) -> None:
        super().__init__(options)
        self._placeholders = placeholders
        for name in (*placeholders.readers, *placeholders.unused):
            options.rank(name)

    def load(self, owner: str, loader: Callable[..., Any], like: Any, is_table: bool) -> Any:
        return self._placeholders.load(owner, loader, like, is_table)

    def converse(self, header: OperationHeader, conversation: Any, program: Any = None) -> dict[int, Any]:
        if header["operation"] not in ("set up", "prepare"):
            raise UnsupportedError(
                f"`{header['operation']}` needs every party's data: leave out --party and --input"
            )
        return {}

    def _blank(self, layouts: Sequence[hal.Layout]) -> list[Stored]:
        return [self.adopt(layout, {}) for layout in layouts]

    def share(
        self, header: OperationHeader, owner: int, layouts: Sequence[hal.Layout], *_: Any, **__: Any
    ) -> list[Stored]:
        return self._blank(layouts)

    def convert(
        self,
        header: OperationHeader,
        values: Sequence[Stored],
        layouts: Sequence[hal.Layout],
        seeds: Any = None,
    ) -> list[Stored]:
        return self._blank(layouts)

    def run(
        self, header: OperationHeader, job: Job, values: Sequence[Stored], sources: Sequence[Source]
    ) -> list[Stored]:
        return self._blank(job.stacking.pick_layouts(job.compiled.layouts))

    def reveal(
        self, header: OperationHeader, values: Sequence[Stored], ranks: tuple[int, ...], error: Any = None
    ) -> list[np.ndarray]:
        return [_zeros(x.layout.shape, x.layout.dtype) for x in values]
