"""How data in partitions enters a session, and how it is saved."""

import functools
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from protocols.errors import UnsupportedError, needing_extra
from spu_kernels.dask import saving, tasks
from spu_kernels.dask.partitioned import Partitioned
from spu_kernels.dask.records import Owned
from spu_kernels.dask.runner import MAX_PARTITIONS, Kept, Runner
from spu_kernels.runtime.sessions import Session
from spu_kernels.tables.files.request import Request


class Workers:
    """Shares and saves data in partitions. Every party makes one, and makes the same calls on it.

    Args:
        mpc: The session.
        client: A `distributed.Client` of this party's own cluster. Without one, and in simulation, the
            session takes one partition after another.
        folder: Where shares wait, encrypted. All of this party's workers must reach it.
    """

    def __init__(
        self, mpc: Session, client: Any = None, *, folder: str | os.PathLike[str] | None = None
    ) -> None:
        if mpc._engine.permitted is not None:
            raise UnsupportedError("`sk.dask.Workers` cannot be reviewed, approved or recorded")
        mpc._engine.require_trust("`sk.dask`", "The `memory` option runs large arrays in tiles")
        self._session, self._runner = mpc, Runner(mpc, client, folder)

    def __enter__(self) -> "Workers":
        return self

    def __exit__(self, *_: Any) -> None:
        """Deletes the partitions that have not been saved."""
        self._runner.root.remove()

    def input(self, owner: str, loader: Callable[[], Any]) -> Partitioned:
        """Secret-shares Dask arrays, with a partition for each chunk of rows.

        Args:
            owner: The party that has the data.
            loader: A function that returns a Dask array or a pytree of them. Only the owner calls it.
        """
        if not callable(loader):
            raise UnsupportedError(
                "`input` takes a function, so that only the owner needs the data: write `lambda: data`"
            )
        kept = self._share(
            owner,
            lambda sources: sources.of_arrays(loader()),
            lambda own: functools.partial(tasks.keep, functools.partial(tasks.shared, owner, own)),
        )
        return Partitioned._of(self._runner, kept)

    def table(
        self,
        owner: str,
        source: Sequence[str | os.PathLike[str]] | Callable[[], Any],
        *,
        columns: Sequence[str] | None = None,
        types: Mapping[str, Any] | None = None,
        delimiter: str | None = None,
        decimal: str | None = None,
        encoding: str = "utf-8",
        missing: Sequence[str] | None = None,
    ) -> Partitioned:
        """Secret-shares a table in partitions, which get one set of types. So the owner reads each twice.

        Args:
            owner: The party that has the data.
            source: A list of Parquet or CSV files, or a function that returns such a list or a Dask
                dataframe.
            columns: The columns to share, as for `Session.table`.
            types: The types of some columns, likewise.
            delimiter: The delimiter of the CSV files.
            decimal: Their decimal mark.
            encoding: Their encoding.
            missing: The cells that stand for no value.
        """
        options = {
            "columns": columns,
            "types": types,
            "delimiter": delimiter,
            "decimal": decimal,
            "encoding": encoding,
            "missing": missing,
        }
        request = Request.parse(**options)

        def split(sources: Any) -> list[Any]:
            parts = sources.of_table(source() if callable(source) else source)
            if 1 < len(parts) <= MAX_PARTITIONS:
                options["types"] = {
                    **(types or {}),
                    **sources.common_types(parts, request, self._runner.client),
                }
            return parts

        kept = self._share(
            owner, split, lambda own: functools.partial(tasks.keep_tables, owner, own, options)
        )
        files, partitions = zip(*kept.results)
        origin = Owned(owner, partitions, list(partitions[0].kinds))
        return Partitioned._of(self._runner, Kept(list(files), kept.folders), origin)

    def save(self, value: Partitioned, path: str | os.PathLike[str]) -> None:
        """Keeps a partitioned value for a later session. Each party writes a share file for each partition.

        Args:
            value: A partitioned value of these workers.
            path: The folder, which the workers must reach too.
        """
        if not isinstance(value, Partitioned) or value._runner is not self._runner:
            raise UnsupportedError("this saves its own partitioned values: for any other, use `mpc.save`")
        if self._session._engine.computes:
            saving.save(value, Path(path).absolute())

    def load(self, path: str | os.PathLike[str], like: Any = None) -> Partitioned:
        """Returns the partitioned value that `save` wrote.

        Args:
            path: The folder that was given to `save`.
            like: A pytree like one partition, as for `Session.load`.
        """
        paths = saving.listed(self._session, Path(path).absolute())
        kept = self._runner.keep(
            len(paths), lambda batch: functools.partial(tasks.loaded, [paths[i] for i in batch], like)
        )
        return Partitioned._of(self._runner, kept)

    def _share(
        self, owner: str, split: Callable[[Any], list[Any]], task_for: Callable[[list[Any]], tasks.Task]
    ) -> Kept:
        engine, own = self._session._engine, list[Any]()
        engine.options.rank(owner)

        def count(party: str) -> str:
            with needing_extra("dask"):
                from spu_kernels.dask import sources
            own.extend(split(sources) if party == owner else ())
            if len(own) > MAX_PARTITIONS:
                raise UnsupportedError(f"{len(own):,} partitions are beyond the limit of {MAX_PARTITIONS:,}")
            return str(len(own))

        heard = engine.poll({"operation": "partitions", "owner": owner}, "share its input", count)
        return self._runner.collect(
            int(heard[owner]), lambda batch: task_for([own[index] if own else _unread for index in batch])
        )


def _unread() -> None:
    """Stands for a partition at the parties that do not own it."""
