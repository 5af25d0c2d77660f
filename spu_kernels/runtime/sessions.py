"""A session: parties that share inputs, run programs on them and reveal results."""

import contextlib
import functools
import json
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import TracebackType
from typing import Any, TypeVar, cast

import jax
import numpy as np

from protocols.errors import CheatingError, PartyError, RangeError, UnsupportedError, needing_extra
from protocols.runtime import Traffic
from spu_kernels.compiler import pipeline
from spu_kernels.compiler.specialisation import SpecialisationCache
from spu_kernels.hlo.primitives import for_revealing
from spu_kernels.options import Options, whole_number
from spu_kernels.report.profile import Run
from spu_kernels.runtime import intersecting, matching, pieces, storage, structure, vetting
from spu_kernels.runtime.calls import Call, placeholder, trace
from spu_kernels.runtime.dry_run import DryEngine, TableSource
from spu_kernels.runtime.engine import Engine, Job, digest
from spu_kernels.runtime.launcher import launcher_of_script
from spu_kernels.runtime.preprocessing import MAX_RUNS, PreprocessingStore
from spu_kernels.runtime.revealing import open_values, with_columns, with_frames
from spu_kernels.runtime.shared import Shared
from spu_kernels.tables import validity
from spu_kernels.tables.columns import Rows
from spu_kernels.tables.declared import Answer, Query
from spu_kernels.tables.files.request import Request
from spu_kernels.tables.joining import Join
from spu_kernels.tables.presorting import Origin
from spu_kernels.tables.table import Names, Table
from spu_kernels.tables.tracing.positions import BY_POSITION

_Method = TypeVar("_Method", bound=Callable[..., Any])


def one_thread(method: _Method) -> _Method:
    """Real parties match their calls by order, which two threads would leave to chance."""

    @functools.wraps(method)
    def guarded(self: "Session", /, *args: Any, **kwargs: Any) -> Any:
        if len(self._engine.transport.local) > 1:
            return method(self, *args, **kwargs)
        if not self._in_use.acquire(blocking=False):
            raise UnsupportedError(
                "another thread is using this session. Every party must make the same calls in the same "
                "order, so use it from one thread, or connect once for each"
            )
        try:
            return method(self, *args, **kwargs)
        except CheatingError as error:
            self._fail(error)
            raise
        finally:
            self._in_use.release()

    return cast(_Method, guarded)


class Session:
    """A group of parties that share inputs, compute on them and reveal results.

    Get one from `session`, `simulate` or `connect`, and use it in a `with` block or `close` it. Every party
    must call the same methods in the same order.
    """

    def __init__(self, engine: Engine, observer: Callable[[Run], None] | None = None) -> None:
        self._observer = observer
        self._engine, self._preprocessing = engine, PreprocessingStore(engine)
        self._cache = SpecialisationCache()
        self._in_use = threading.RLock()
        engine.session = self

    def __enter__(self) -> "Session":
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if error is None or (isinstance(error, SystemExit) and not error.code):
            with self._engine.progress("closing: waiting for the other parties"):
                self._engine.transport.close()
        elif isinstance(error, RangeError) and error.is_private:
            with contextlib.suppress(PartyError):  # as if the script had ended here
                self._engine.transport.close()
        else:
            self._fail(error)

    def close(self) -> None:
        """Ends the session, as leaving its `with` block does. It returns once every party has closed."""
        self.__exit__(None, None, None)

    def __repr__(self) -> str:
        parties = self._engine.options.parties
        own = [party for party in parties if self.is_local(party)]
        role = "simulated" if len(own) == len(parties) else f"as {own[0]!r}"
        return f"Session({', '.join(map(repr, parties))}; {role})"

    @property
    def traffic(self) -> Traffic:
        """The `rounds` and `bytes` that the transport has counted so far."""
        return self._engine.transport.traffic

    def is_local(self, party: str) -> bool:
        """Tells whether a party runs in this process. In simulation, all of them do.

        Args:
            party: The party's name.
        """
        return self._engine.is_local(party)

    def input(self, owner: str, loader: Callable[[], Any], like: Any = None) -> Any:
        """Secret-shares one party's arrays. Their structure, shapes and dtypes become public.

        Args:
            owner: The party that has the data.
            loader: A function of no arguments that returns a pytree of arrays. Only the owner calls it.
            like: A pytree of the same structure. It is needed if that has more than dicts, lists and tuples.

        Returns:
            The same pytree, with a shared array for each leaf.
        """
        if not callable(loader):
            raise UnsupportedError(
                "`input` takes a function, so that only the owner needs the data: write `lambda: data`"
            )
        return self._share(owner, loader, like)

    def table(
        self,
        owner: str,
        source: str | os.PathLike[str] | Callable[[], Any],
        *,
        columns: Sequence[str] | None = None,
        types: Mapping[str, Any] | None = None,
        delimiter: str | None = None,
        decimal: str | None = None,
        encoding: str = "utf-8",
        missing: Sequence[str] | None = None,
    ) -> Table:
        """Secret-shares one party's table. Its columns' names and types and its length become public.

        Args:
            owner: The party that has the data. No other party reads `source`.
            source: The path of a CSV or Parquet file, or a function that returns a pandas, Polars or Arrow
                table.
            columns: The columns to share. Naming them also confirms which line of a CSV file is its header.
            types: A type for some columns, such as `{"id": "text"}`. The others' types come from the data.
            delimiter: The delimiter of a CSV file. By default it is the one in the header's line.
            decimal: Its decimal mark, "." or ",". By default it is the one that its numbers show.
            encoding: Its encoding, by Python's name for it, such as "cp1252" or "utf-16".
            missing: The cells that stand for no value, in place of the usual ones. An empty cell always does.
        """
        if not (callable(source) or isinstance(source, str | os.PathLike)):
            raise UnsupportedError(
                "`table` takes a path or a function, so that only the owner needs the data: "
                "write `lambda: data`"
            )
        options = self._engine.options
        request, cells = Request.parse(columns, types, delimiter, decimal, encoding, missing), {}

        def load(source: Any = source) -> Table:
            with needing_extra("tables"):
                from spu_kernels.tables.files import frames
            most = min(structure.MAX_ELEMENTS, options.room // (2 * options.ring // 8))
            rows, own = frames.load(source, request, most)
            cells.update(own)
            return Table(rows)

        table = self._share(owner, load, None, table=TableSource(source, request))
        if not self._engine.settings.may_cheat:
            return Table(table._rows, origin=Origin(owner, cells))._as_source()
        self._vet(owner, table, request)
        return table._as_source()  # with no origin, so that its owner never sorts it or looks up keys

    @one_thread
    def _vet(self, owner: str, table: Table, request: Request) -> None:
        vetting.vet_table(owner, table, request)

    @one_thread
    def intersect(self, a: Table, b: Table, on: Names, to: str) -> Any:
        """Shows one owner which of its rows have a key that the other owner has too.

        Args:
            a: One owner's table, as `table` returned it.
            b: The other owner's table.
            on: The key column, or a list of them.
            to: The owner who learns the matches.

        Returns:
            At `to`, a data frame of its own matching rows. At the other parties, None.
        """
        return intersecting.intersect(self._engine, [a, b], on, to)

    def _join(self, sides: Sequence[Rows], plan: Join, work: Callable[[], Rows]) -> Rows:
        return work()

    @one_thread
    def _match(self, query: Query) -> Answer:
        return matching.match(self._engine, self._preprocessing, query)

    @one_thread
    def _share(
        self,
        owner: str,
        loader: Callable[[], Any],
        like: Any,
        names: Sequence[str] = (),
        table: TableSource | None = None,
        in_place_of: Sequence[Shared] = (),
        admit: Callable[[bytes], None] = lambda description: None,
    ) -> Any:
        """`admit` may refuse the input by its description, which at the owner nobody else has seen yet."""
        engine, rank, inputs = self._engine, self._engine.options.rank(owner), list[Any]()

        def load() -> str:
            data = engine.load(owner, loader, like, table) if not names else loader()
            if table and engine.settings.may_cheat:
                data = Table(validity.without_tags(data._rows))
            named = list(zip(jax.tree.leaves(data), names or structure.leaf_names(data, f"{owner}'s input")))
            types = [structure.by_column(structure.type_of, *each) for each in named]
            description = structure.describe(data, types, rebuildable=like is None)
            accept = functools.partial(pieces.Input.accept, engine.options)
            inputs.extend(structure.by_column(accept, *each) for each in named if engine.computes)
            admit(description)
            return description.decode()

        try:  # nothing secret has moved yet, so after a refusal the session can go on
            header = {"operation": "input", "owner": owner}
            if in_place_of:
                header["shared values"] = engine.identify([x._stored for x in in_place_of])
            heard = engine.poll(
                header, "share its input", lambda party: load() if party == owner else "", speaker=owner
            )
        except (KeyboardInterrupt, SystemExit) as error:
            self._fail(error)
            raise
        description = heard[owner].encode()
        tree, types = structure.rebuild(description, like)
        if engine.settings.may_cheat:
            types = vetting.vetted_types(engine.settings, owner, tree, types, like, bool(table))
        if not engine.is_local(owner):
            admit(description)
        names = names or [f"{owner}'s input{path}" for path in json.loads(description)["paths"]]
        header = {"operation": "share", "structure": digest(description)}
        stored = pieces.share(engine, self._preprocessing, header, rank, types, inputs)
        return jax.tree.unflatten(tree, map(Shared, types, stored, names))

    def _share_again(self, owner: str, loader: Callable[[], Any], like: Any) -> Any:
        """Other arrays of the same types as some that are shared. A dry run has only those types."""
        if not self._engine.computes:
            return like
        leaves, tree = jax.tree.flatten(like)
        names = [x._origin for x in leaves]
        shared = self._share(owner, lambda: jax.tree.leaves(loader()), None, names, in_place_of=leaves)
        return jax.tree.unflatten(tree, shared)

    @one_thread
    def run(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Runs a JAX function on shared values.

        Args:
            function: The function. Every party must pass the same one.
            *args: Its arguments. Whatever is not a shared value or a table is public.
            **kwargs: Its keyword arguments, likewise.

        Returns:
            The function's results, which stay shared.
        """
        return self._run(trace(function, args, kwargs, self._engine.options.ring))

    def _run(self, call: Call) -> Any:
        engine = self._engine
        operands, types = [x._stored for x in call.operands], call.result_types
        named = engine.identify(operands)
        if run := self._preprocessing.take(call.fingerprint.program, operands):
            job = run.plan.job._replace(materials=run.materials)
            operands = self._preprocessing.arguments(run, operands)
        else:
            with engine.progress("compiling"):
                (compiled, stacking, _), parameters = self._cache.bind(call.request(engine.options))
            job, operands = Job(compiled, stacking, parameters), call.stored
        if self._observer:
            self._observer(Run(job.compiled.program, engine.options))
        header = call.header("run", named, job.digest) | {"prepared run": str(run and run.serial)}
        results = engine.run(header, job, operands, call.result_sources)
        return jax.tree.unflatten(call.result_tree, map(Shared, types, results))

    @one_thread
    def prepare(self, function: Callable[..., Any], /, *args: Any, runs: int = 1, **kwargs: Any) -> None:
        """Does ahead all the work of later runs that depends on no input, so that they answer sooner.

        Args:
            function: The function that `run` will be given.
            *args: Its arguments, with a `jax.ShapeDtypeStruct` for each secret that does not exist yet.
            runs: How many runs to prepare. Zero frees what was prepared for this function.
            **kwargs: Its keyword arguments, likewise.
        """
        engine, count = self._engine, whole_number("runs", runs, 0, MAX_RUNS)
        engine.require_trust("`prepare`", "Leave it out: `run` gives the same results")

        def placeholder_for(path: Any, leaf: Any) -> Any:
            name = f"argument {jax.tree_util.keystr(path[1:])}"
            return (
                placeholder(leaf, name, engine.settings) if isinstance(leaf, jax.ShapeDtypeStruct) else leaf
            )

        args, kwargs = jax.tree_util.tree_map_with_path(placeholder_for, (args, kwargs))
        call = trace(function, args, kwargs, engine.options.ring)
        named = engine.identify([x._stored for x in call.operands if x._stored.engine])
        if not count:
            return self._preprocessing.drop(call.fingerprint.program)
        with engine.progress("compiling"):
            job = Job(*pipeline.compile_once(call.request(engine.options, prepared=True))[:2])
        header = call.header("prepare", named, job.digest)
        unseen = {id(x): x._stored for x in call.operands}
        arguments = [
            [unseen.pop(id(leaf)) for leaf in jax.tree.leaves(argument) if id(leaf) in unseen]
            for argument in (*args, *map(kwargs.get, sorted(kwargs)))
        ]
        arguments.append(list(unseen.values()))  # the marks that came with them
        self._preprocessing.add(call.fingerprint.program, header, job, arguments, count)

    @one_thread
    def reveal(self, value: Any, to: str | None = None) -> Any:
        """Opens shared values to one party, or to all.

        Args:
            value: A pytree of shared arrays and tables.
            to: The receiver. By default every party receives the value.

        Returns:
            At a receiver, the pytree with NumPy arrays and pandas data frames. Elsewhere, None.
        """
        if to is not None:
            self._engine.options.rank(to)  # a wrong name is refused before a table is shuffled
        return self._reveal(with_columns(for_revealing(value)), to)

    @one_thread
    def _reveal(self, value: Any, to: str | None, are_faults: bool = False) -> Any:
        """Faults are a bit for each error's message."""
        engine = self._engine
        ranks = tuple(map(engine.options.rank, engine.options.parties if to is None else [to]))
        leaves, tree = jax.tree.flatten(value)
        values = list(dict.fromkeys(leaf for leaf in leaves if isinstance(leaf, Shared)))
        if shown := [x for x in values if x._type.rows]:
            raise UnsupportedError(f"{shown[0]!r} {BY_POSITION}")
        named = engine.identify([x._stored for x in values])
        header = {"operation": "reveal", "receiver": to or "everyone", "shared values": named}
        arrays = open_values(engine, values, ranks, header)
        if arrays is None:
            return None
        opened = jax.tree.unflatten(tree, [arrays[x] if isinstance(x, Shared) else x for x in leaves])
        return self._as_frames(opened)

    def _as_frames(self, opened: Any) -> Any:
        return with_frames(opened)

    @one_thread
    def save(self, value: Any, path: str | os.PathLike[str]) -> None:
        """Keeps shared values for a later session. Each party writes its own shares, and nothing is revealed.

        Args:
            value: A pytree of shared arrays and tables.
            path: The folder in which each party writes `<party>.shares`.
        """
        if self._engine.computes:
            storage.save(self._engine, value, Path(path))

    @one_thread
    def load(self, path: str | os.PathLike[str], like: Any = None) -> Any:
        """Returns the shared values that `save` wrote, in this session or an earlier one.

        Args:
            path: The folder that was given to `save`.
            like: A pytree of the same structure. It is needed if that has more than dicts, lists and tuples.
        """
        return storage.load(self._engine, Path(path), like)

    def _fail(self, error: BaseException) -> None:
        # Any other message might quote a secret.
        self._engine.transport.close(str(error) if isinstance(error, PartyError) else type(error).__name__)


def parse(options: Mapping[str, Any]) -> Options:
    return Options.parse(jax.dtypes.canonicalize_dtype(np.float64) == np.float64, **options)


def simulated_engine(options: Options) -> Engine:
    placeholders = launcher_of_script().placeholders
    return DryEngine(options, placeholders) if placeholders else Engine(options)
