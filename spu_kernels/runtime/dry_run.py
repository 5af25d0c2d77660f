"""Runs a script on the types of its inputs alone, to tell its cost or to review it.

Nothing is computed, and all reveals are zero.
"""

import re
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import hal
from protocols.errors import ConfigError, UnsupportedError
from protocols.runtime import OperationHeader, Source
from spu_kernels.options import Options
from spu_kernels.runtime import storage, structure
from spu_kernels.runtime.engine import Engine, Job, Stored
from spu_kernels.runtime.shared import Shared
from spu_kernels.tables.columns import Column, Rows
from spu_kernels.tables.files.request import Request
from spu_kernels.tables.kinds import BIAS, EXACT, TIMES, WORD, Kind
from spu_kernels.tables.table import Table

_ARRAY = re.compile(r"\s*(\w+)\s*\[([\d_,\s]*)\]\s*(?:,|$)")
_TABLE = re.compile(r"\s*(.+\.\w+)\s*\[\s*(\d[\d_]*)\s*\]\s*")
_FORMS = "OWNER=float32[1000,30], with more types after commas; or, for a table, OWNER=SAMPLE.csv[ROWS]"
_ADVICE = f"add --input {_FORMS}. Or declare it in the script, by `like=`, or by `types=` for every column"
_ASSUMED_ROWS = 1009  # no round number, since a plan takes a constant that equals it for a count of the rows
# For the types whose details come from the data.
_USUAL = {
    "integer": Kind("int64"),
    "decimal": Kind.of_decimal(2),
    "text": Kind.of_text(0),
    "timestamp": Kind("timestamp"),
    "date": Kind("date"),
}


class TableSource(NamedTuple):
    source: Any
    request: Request

    def declared(self) -> Table | None:
        """A table of zeros, if each of its columns has a type."""
        types = self.request.types
        kinds = {
            name: types[name].kind or _USUAL.get(str(types[name].family)) if name in types else None
            for name in self.request.columns or types
        }
        known = {name: kind for name, kind in kinds.items() if kind}
        return Table(_rows_of_zeros(known, _ASSUMED_ROWS)) if known and len(known) == len(kinds) else None

    @property
    def may_have_more(self) -> bool:
        """Whether its file is here, and the script leaves it to that which columns there are."""
        return (
            not (self.request.columns or callable(self.source)) and Path(self.source).expanduser().is_file()
        )


class Placeholders:
    """For the inputs that are not to be read: each `OWNER=TYPES` serves that owner's next one.

    With no `readers`, the other owners' inputs are read. If it `is_sparing`, the script's own `types=` and
    `like=` stand in for those too, where they can.
    """

    def __init__(
        self, readers: Collection[str], declarations: Sequence[str], is_sparing: bool = False
    ) -> None:
        self.readers, self._is_sparing = readers, is_sparing
        self.assumed: list[str] = []  # the owners of the tables that their types have stood in for
        self.unused: dict[str, deque[Any]] = defaultdict(deque)
        for declaration in declarations:
            owner, _, text = declaration.partition("=")
            table = _TABLE.fullmatch(text)
            self.unused[owner.strip()].append(
                (table[1], int(table[2])) if table else _arrays(text, declaration)
            )
        self._declared = set(self.unused)

    def load(self, owner: str, loader: Callable[..., Any], like: Any, table: TableSource | None) -> Any:
        is_table = table is not None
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
        may_read = not (self.readers or owner in self._declared)
        if owner in self.readers or (may_read and not self._is_sparing):
            return loader()
        if table and not (may_read and table.may_have_more) and (declared := table.declared()):
            self.assumed.append(owner)
            return declared
        if _has_shapes(like):
            return jax.tree.map(lambda x: _zeros(x.shape, x.dtype), like)
        lacking = f"nothing stands in for an input of {owner}: {_ADVICE}"
        if not may_read:
            raise ConfigError(lacking)
        try:
            return loader()
        except (OSError, ConfigError) as error:
            raise ConfigError(f"{error}\nSo {lacking}") from None


def _has_shapes(like: Any) -> bool:
    return like is not None and all(hasattr(x, "shape") for x in jax.tree.leaves(like))


def _rows_of_zeros(kinds: Mapping[str, Kind], count: int) -> Rows:
    def zeros(kind: Kind) -> Column:
        words = np.zeros((count, kind.words), WORD)
        is_signed = kind.name in (*EXACT, *TIMES) and kind.name != "uint64"
        words[:, 0] = BIAS if is_signed else bool(kind.categories)
        return Column(kind, words, np.full(count, kind.name == "empty"))

    return Rows(OrderedDict((name, zeros(kind)) for name, kind in kinds.items()), np.ones(count, bool))


def _table_of_zeros(table: Table) -> Table:
    kinds = table._rows.kinds
    return Table(_rows_of_zeros(kinds, len(kinds) if table._is_square else 1), is_square=table._is_square)


def with_zeros(opened: Any) -> Any:
    """Each table gets a row, since scripts read the first of a total."""
    nodes, tree = jax.tree.flatten(opened, lambda node: isinstance(node, Table))
    if not any(isinstance(x, Table) for x in nodes):
        return opened
    return jax.tree.unflatten(tree, [_table_of_zeros(x) if isinstance(x, Table) else x for x in nodes])


def loaded(engine: Engine, folder: Path, like: Any, admit: storage.Admit, saved: Any) -> Any:
    """In place of `storage.load`. `saved` is what the script itself would have saved there, if anything."""
    if saved is not None:
        tree, types = jax.tree.structure(saved), [x._type for x in jax.tree.leaves(saved)]
    elif description := storage.description_in(folder):
        tree, types = structure.rebuild(description, like)
    elif _has_shapes(like):
        tree, types = (
            jax.tree.structure(like),
            [structure.type_of(x, "`like`") for x in jax.tree.leaves(like)],
        )
    else:
        raise ConfigError(f"nothing stands in for {folder}: it needs one party's share file, or `like=`")
    admit(tree, types)
    return jax.tree.unflatten(
        tree, [Shared(x, engine.adopt(x.input_layout(engine.settings), {})) for x in types]
    )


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

    def load(self, owner: str, loader: Callable[..., Any], like: Any, table: Any) -> Any:
        return self._placeholders.load(owner, loader, like, table)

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
