"""What is done with a batch of partitions, in a worker's session or in the script's own."""

import contextvars
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax

from spu_kernels.dask import records
from spu_kernels.dask.records import OwnedPartition, SealedArrays
from spu_kernels.dask.spill import SpillFile
from spu_kernels.runtime.sessions import Session
from spu_kernels.tables.table import IS_LAZY

# Takes a session and a folder for its files, and returns spill files or names.
Task = Callable[[Session, Path], list[Any]]


class Slot:
    """Stands for an argument of a recipe."""


@dataclass(frozen=True, eq=False)
class PartitionStep:
    """A call whose arguments are slots, or the results of other steps."""

    function: Callable[..., Any]
    tree: Any
    leaves: Sequence["PartitionStep | Slot"]


@dataclass(frozen=True)
class Recipe:
    """How to get some partitions. Its steps make one run, so nothing between them is stored."""

    last: PartitionStep | Slot
    slots: Sequence[Slot]
    broadcast: SpillFile  # a value for each of the first slots
    files: Sequence[Sequence[SpillFile]]  # for each partition, one for each other slot

    def partitions(self, session: Session) -> Iterator[Any]:
        broadcast = self.broadcast.open(session._engine)

        def partition(own: Sequence[SpillFile]) -> Any:
            values = [*broadcast, *(file.open(session._engine) for file in own)]
            if isinstance(self.last, Slot):
                return values[-1]
            context = contextvars.copy_context()
            context.run(IS_LAZY.set, True)
            return context.run(session.run, self._function(), *values)

        return map(partition, self.files)

    def _function(self) -> Callable[..., Any]:
        assert isinstance(self.last, PartitionStep)

        @functools.wraps(self.last.function, updated=())
        def function(*values: Any) -> Any:
            known: dict[Any, Any] = dict(zip(self.slots, values))

            def evaluate(step: Any) -> Any:
                if step not in known:
                    args, kwargs = jax.tree.unflatten(step.tree, map(evaluate, step.leaves))
                    known[step] = step.function(*args, **kwargs)
                return known[step]

            return evaluate(self.last)

        return function


def keep(values: Callable[[Session], Iterable[Any]], session: Session, folder: Path) -> list[SpillFile]:
    """Stores what a recipe or one of the next three functions gives, holding one value at a time."""
    return [SpillFile.pack(session._engine, x, folder / str(i)) for i, x in enumerate(values(session))]


def folded(recipe: Recipe, combine: Callable[[Any, Any], Any], session: Session) -> list[Any]:
    return [functools.reduce(functools.partial(session.run, combine), recipe.partitions(session))]


def shared(owner: str, loaders: Sequence[Any], session: Session) -> Iterator[Any]:
    return (session.input(owner, loader) for loader in loaders)


def loaded(paths: Sequence[Path], like: Any, session: Session) -> Iterator[Any]:
    return (session.load(path, like) for path in paths)


def keep_tables(
    owner: str, sources: Sequence[Any], options: Any, session: Session, folder: Path
) -> list[tuple[SpillFile, OwnedPartition]]:
    """The owner keeps its rows in the clear too, so that a join is of just what was shared."""
    engine = session._engine

    def kept(index: int, source: Any) -> tuple[SpillFile, OwnedPartition]:
        table = session.table(owner, source, **options)
        rows, file = table._rows, None
        # A partition with no rows is shared as one row that is absent.
        is_present = rows.count > 1 or session.reveal(rows.present, to=owner)
        if engine.is_local(owner) and engine.computes and table._origin:
            own = records.of_columns(table._origin.cells, rows.count, is_present)
            file = SealedArrays.write(engine, folder / f"records-{index}", own)
        return SpillFile.pack(engine, table, folder / str(index)), OwnedPartition(
            rows.kinds, rows.count, file
        )

    return list(itertools.starmap(kept, enumerate(sources)))


def save(recipe: Recipe, path: Path, session: Session, folder: Path) -> list[str]:
    """Each attempt saves under names of its own."""
    names = [f"{folder.name}-{index}" for index in range(len(recipe.files))]
    for name, value in zip(names, recipe.partitions(session)):
        session.save(value, path / name)
    return names
