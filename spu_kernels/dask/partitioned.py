"""The handles that users hold on data in partitions."""

import copy
import functools
import inspect
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, NoReturn

import jax
import jax.numpy as jnp

from protocols.errors import ConfigError, UnsupportedError, also
from spu_kernels.dask import joining, tasks
from spu_kernels.dask.records import Owned
from spu_kernels.dask.runner import Kept, Runner
from spu_kernels.dask.spill import SpillFile
from spu_kernels.dask.tasks import PartitionStep, Recipe, Slot
from spu_kernels.options import whole_number
from spu_kernels.runtime.shared import is_public_marker
from spu_kernels.tables import spellings
from spu_kernels.tables.primitives import step
from spu_kernels.tables.statistics import correlation
from spu_kernels.tables.statistics.merging import Merger, Summary
from spu_kernels.tables.table import Groups as TableGroups
from spu_kernels.tables.table import Names, Table, share_of_rows


@jax.tree_util.register_pytree_node_class
@dataclass(frozen=True, eq=False, repr=False)
class Partitioned:
    """A sequence of shared pytrees or tables. Their number, shapes and types are public."""

    _runner: Runner
    _last: PartitionStep | Slot
    _kept: Mapping[Slot, Kept]
    _broadcast: Mapping[Slot, Any]
    _origin: Owned | None = None  # whose files are in the folders of `_kept`

    @classmethod
    def _of(cls, runner: Runner, kept: Kept, origin: Owned | None = None) -> "Partitioned":
        slot = Slot()
        return cls(runner, slot, {slot: kept}, {}, origin)

    @property
    def npartitions(self) -> int:
        """The number of partitions."""
        return len(next(iter(self._kept.values())).results)

    def __repr__(self) -> str:
        return f"Partitioned(npartitions={self.npartitions})"

    def _refuse(self, *_: Any) -> NoReturn:
        raise UnsupportedError(
            f"{self!r} is no value of the session: pass it to `map_partitions`, combine its partitions, or "
            "take one with `get_partition`"
        )

    # As a pytree it refuses, so that `run`, `reveal` and `save` do.
    __reduce__ = tree_flatten = tree_unflatten = _refuse

    def map_partitions(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> "Partitioned":
        """Applies a function to each partition, as `Session.run` would. Nothing runs until it is needed.

        Args:
            function: A JAX function whose first argument is the partition.
            *args: Its other arguments. A partitioned one gives its own partition, and any other goes to all.
            **kwargs: Its keyword arguments, likewise.
        """
        leaves, tree = jax.tree.flatten(
            ((self, *args), kwargs), is_leaf=lambda x: isinstance(x, Partitioned) or is_public_marker(x)
        )
        kept: dict[Slot, Kept] = {}
        broadcast: dict[Slot, Any] = {}

        def place(leaf: Any) -> PartitionStep | Slot:
            if not isinstance(leaf, Partitioned):  # the map is lazy, and the caller may change this meanwhile
                broadcast[slot := Slot()] = leaf if inspect.ismodule(leaf) else copy.deepcopy(leaf)
                return slot
            self._require_same_workers(leaf)
            if leaf.npartitions != self.npartitions:
                raise UnsupportedError(
                    f"{self.npartitions} partitions cannot be paired with {leaf.npartitions}"
                )
            kept.update(leaf._kept)
            broadcast.update(leaf._broadcast)
            return leaf._last

        return Partitioned(
            self._runner, PartitionStep(function, tree, list(map(place, leaves))), kept, broadcast
        )

    def persist(self) -> "Partitioned":
        """Computes the value now and keeps it in the folder, so that each later use need not compute it."""
        if self._origin:  # it is kept already
            return self
        recipe_for = self._recipes()
        kept = self._runner.keep(self.npartitions, lambda batch: recipe_for(batch).partitions)
        return self._of(self._runner, kept)

    def get_partition(self, index: int) -> Any:
        """Returns one partition as an ordinary shared value of the session.

        Args:
            index: The partition's number.
        """
        if not (isinstance(index, Integral) and -self.npartitions <= index < self.npartitions):
            raise also(UnsupportedError, IndexError)(f"{self!r} has no partition {index}")
        recipe_for = self._recipes()
        return next(recipe_for([index]).partitions(self._runner.session))

    def fold(self, combine: Callable[[Any, Any], Any]) -> Any:
        """Combines all partitions, in order, into one shared value of the session.

        Args:
            combine: An associative JAX function of two partitions.
        """
        recipe_for, session = self._recipes(), self._runner.session

        def task_for(batch: range) -> tasks.Task:
            values = functools.partial(tasks.folded, recipe_for(batch), combine)
            return functools.partial(tasks.keep, values)

        batches = self._runner.in_order(self.npartitions, task_for)
        partials = (file.open(session._engine) for _, [file] in batches)
        return functools.reduce(functools.partial(session.run, combine), partials)

    def sum(self) -> Any:
        """Adds the partitions to one another, leaf by leaf. They must have the same shapes."""
        return self.map_partitions(_summable).fold(_add)

    def rename(self, names: Mapping[str, str]) -> "Partitioned":
        """Renames the columns of a table. Unlike a map, this leaves it fit for `join`.

        Args:
            names: The new name for each old one that is to change.
        """
        names, origin = dict(names), self._origin
        if origin:
            origin = origin._replace(names=origin.blank().rename(names).columns)
        return replace(
            self.map_partitions(lambda table: _table(table, "rename").rename(names)), _origin=origin
        )

    def join(
        self,
        other: "Partitioned",
        on: Names,
        how: str = "inner",
        *,
        validate: str | None = None,
        max_rows: int | None = None,
        suffixes: tuple[str, str] = ("_x", "_y"),
        repeats: int = 100,
        npartitions: int | None = None,
    ) -> "Partitioned":
        """Pairs the rows of two tables that have equal keys, whichever partitions they are in.

        Both tables must be as `Workers.table` gave them. The result is computed now, and kept in the folder.

        Args:
            other: The right table.
            on: The key column, or a list of them. A missing key matches nothing.
            how: "inner", "left", "right" or "outer", as for `Table.join`.
            validate: Declares that no key repeats in one table or in both, likewise. That is far cheaper.
            max_rows: A public bound on the rows of the whole result, if keys repeat on both sides.
            suffixes: What to append to a name that both tables have, on the left and on the right.
            repeats: The padding has room for every key to have this many rows, or for a few to have far more.
            npartitions: The result's number of partitions. By default each has about 100,000 rows.
        """
        if not isinstance(other, Partitioned):
            raise UnsupportedError(
                f"`join` takes a partitioned table, not a {type(other).__name__}. For an inner or left join "
                "with a small table, write map_partitions(lambda t, small: t.join(small, ...), small)"
            )
        self._require_same_workers(other)
        if not (self._origin and other._origin):
            raise UnsupportedError(
                "`join` takes tables as `workers.table` gave them, since each owner splits its own rows in "
                "the clear. Choose columns with `columns=`, and filter or map after the join"
            )
        given = {"on": on, "how": how, "validate": validate, "max_rows": max_rows, "suffixes": suffixes}
        tables, reports, bound = joining.join(
            self._runner, [self._origin, other._origin], repeats, npartitions, **given
        )
        if reports.results[0].leaves:
            whole = self._of(self._runner, reports).fold(joining.combined)
            for message, fault in self._runner.session.reveal(joining.faults_of(whole, bound)).items():
                if fault:
                    raise ConfigError(message)
        return self._of(self._runner, tables)

    def group_by(self, by: Names, *more: str, max_groups: int | None = None) -> "Groups":
        """Groups the rows of all partitions by their keys, for `agg`.

        Args:
            by: The key column, or a list of them.
            *more: Further key columns.
            max_groups: A public bound on the number of groups. It is needed unless the keys are booleans or
                declared categories.
        """
        bound = None if max_groups is None else whole_number("max_groups", max_groups, 1, 1 << 27)
        return Groups(self, [*([by] if isinstance(by, str) else by), *more], bound)

    def agg(self, /, **statistics: Any) -> Table:
        """Computes statistics of all partitions together, as a table of one row.

        Args:
            **statistics: The new columns, as for `Table.agg`, but with no median or quantile.
        """
        return Groups(self, [], None).agg(**statistics)

    def corr(self) -> Table:
        """Computes the correlations of all partitions together, as `Table.corr` does."""

        def sums(table: Any) -> correlation.CrossSums:
            return step("corr", correlation.cross_sums, _table(table, "corr")._rows)

        def merged(*parts: correlation.CrossSums) -> correlation.CrossSums:
            return step("corr", correlation.merged, *parts)

        def corr(whole: correlation.CrossSums) -> Table:
            return Table(step("corr", correlation.correlations, whole), is_sorted=True, is_square=True)

        return self._runner.session.run(corr, self.map_partitions(sums).fold(merged))

    def split(self, fraction: float) -> tuple["Partitioned", "Partitioned"]:
        """Deals the rows of each partition at random into two tables, as `Table.split` does, and keeps them.

        Args:
            fraction: The second table's share of each partition's rows.
        """
        share = share_of_rows(fraction)
        pairs = self.map_partitions(lambda table: _table(table, "split")._split(share)).persist()
        return pairs.map_partitions(operator.itemgetter(0)), pairs.map_partitions(operator.itemgetter(1))

    def __getattr__(self, name: str) -> NoReturn:
        ours = {x: f"map_partitions(lambda t: t.{x}(...))" for x in ("filter", "assign", "fillna", "dropna")}
        ours |= {x: spellings.OF_TABLES[x] for x in ("groupby", "merge")}
        spellings.refuse("a partitioned value", name, ours)

    def _require_same_workers(self, other: "Partitioned") -> None:
        if other._runner is not self._runner:
            raise UnsupportedError("a partitioned value belongs to other `Workers`: `save` and `load` it")

    def _recipes(self) -> Callable[[Sequence[int]], Recipe]:
        folder, slots = self._runner.new_folder(), [*self._broadcast, *self._kept]
        engine = self._runner.session._engine
        broadcast = SpillFile.pack(engine, [*self._broadcast.values()], folder.path / "all")

        def recipe_for(batch: Sequence[int], _: Any = folder) -> Recipe:  # which keeps the folder
            files = [[each.results[index] for each in self._kept.values()] for index in batch]
            return Recipe(self._last, slots, broadcast, files)

        return recipe_for


@dataclass(frozen=True)
class Groups:
    """The rows of a partitioned table in groups, as `Partitioned.group_by` returns them."""

    _tables: Partitioned
    _by: Sequence[str]
    _max_groups: int | None

    def agg(self, /, **statistics: Any) -> Table:
        """Computes statistics of each group, as a table of the session.

        Args:
            **statistics: The new columns, as for `Table.agg`, but with no median or quantile.
        """
        by, session = self._by, self._tables._runner.session
        merger = Merger.parse(by, statistics, self._max_groups)

        def summarise(table: Any) -> Summary:
            TableGroups(_table(table, "agg"), by and table.group_by(by)._by)._check(merger.statistics)
            return merger.summarise(table._rows)

        summary, overflows = self._tables.map_partitions(summarise).fold(merger.merge)
        if self._max_groups and session.reveal(overflows):
            raise ConfigError(f"there are more groups than max_groups={self._max_groups}")
        return Table(session.run(merger.finish, summary), is_sorted=True)


def _table(partition: Any, method: str) -> Table:
    if not isinstance(partition, Table):
        raise UnsupportedError(
            f"`{method}` needs partitions that are tables, not a {type(partition).__name__}"
        )
    return partition


def _summable(value: Any) -> Any:
    if any(isinstance(x, Table) for x in jax.tree.leaves(value, is_leaf=lambda x: isinstance(x, Table))):
        raise UnsupportedError("`sum` adds arrays: for a table, use `agg`")
    return jax.tree.map(lambda x: jnp.asarray(x)[None].sum(0), value)


def _add(first: Any, second: Any) -> Any:
    shapes = [jax.tree.map(jnp.shape, each) for each in (first, second)]
    if shapes[0] != shapes[1]:
        raise UnsupportedError(
            f"`sum` adds whole partitions, and their shapes differ: {shapes[0]} and {shapes[1]}. "
            "Sum within each first, with `map_partitions`"
        )
    return jax.tree.map(jnp.add, first, second)
