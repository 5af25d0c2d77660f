"""A session whose every step is reviewed, held to a plan or recorded before anything of it is sent.

Its engine sends nothing unless one of these methods has permitted that operation. So a way of disclosing that
this file does not know is refused.
"""

import contextlib
import json
import os
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax

from protocols.errors import ApprovalError, UnsupportedError
from spu_kernels.audit import disclosures, flows
from spu_kernels.audit.disclosures import Disclosure
from spu_kernels.audit.events import Event, Judge, Lineage
from spu_kernels.audit.flows import Flow, Input
from spu_kernels.audit.plans import as_stored
from spu_kernels.audit.records import Record
from spu_kernels.compiler.sources import user_calls
from spu_kernels.runtime import describing, dry_run, intersecting, storage, structure
from spu_kernels.runtime.calls import Call
from spu_kernels.runtime.engine import Engine
from spu_kernels.runtime.retracing import Traced
from spu_kernels.runtime.revealing import with_frames
from spu_kernels.runtime.sessions import Session, one_thread
from spu_kernels.runtime.shared import Shared
from spu_kernels.tables.columns import Rows
from spu_kernels.tables.joining import Join, possible_faults
from spu_kernels.tables.table import Names, Table

_GUARD = {"test ranges", "find the error bit"}
_RUN = {"run", "convert", "reveal the error bit", *_GUARD}
# The engine's operations that each kind of step may use.
OPERATIONS = {
    "input": {"input", "share"},
    "load": {"load", "join"},
    "prepare": {"prepare", "convert"},
    "run": _RUN,
    "join": {"join", "share matches"},
    "intersect": {"intersect"},
    "reveal": {"reveal", *_GUARD},
    "save": {"save", "split", *_GUARD},
}


class AuditedSession(Session):
    def __init__(self, engine: Engine, judge: Judge | None, record: Record | None) -> None:
        super().__init__(engine)
        self._judge, self._record, self._parties = judge, record, engine.options.parties
        self._turn = threading.RLock()
        self._sites: dict[str, Counter[Any]] = {party: Counter() for party in self._parties}  # of inputs
        self._join_opens: set[str] | None = None  # within a join, which has been admitted as a whole
        self._saved: dict[str, Any] = {}  # by a dry run, which writes nothing
        engine.permitted = set()

    @contextlib.contextmanager
    def _permitting(self, kind: str) -> Iterator[None]:
        with self._turn:
            before, self._engine.permitted = self._engine.permitted, OPERATIONS[kind]
            try:
                yield
            finally:
                self._engine.permitted = before

    def _admit(self, event: Event) -> list[int]:
        """The choke point. It returns the steps of the plan that the event is, once the record has it."""
        event = event._replace(terms=as_stored(event.terms))
        with self._turn:
            if self._join_opens is not None:
                if not {x.what for x in event.disclosures} <= self._join_opens:
                    raise UnsupportedError(
                        "this join discloses more than can be reviewed, approved or recorded"
                    )
                return []
            try:
                steps = self._judge.admit(event) if self._judge else []
            except ApprovalError:
                self._note("refused", step=event.kind, where=event.where)
                raise
        self._note(
            event.kind,
            where=event.where,
            name=event.name,
            steps=steps,
            receivers=sorted({party for x in event.disclosures for party in x.receivers}),
            disclosures=[x._asdict() for x in event.disclosures],
            **describing.program_of(event),
        )
        return steps

    def _note(self, event: str, **fields: Any) -> None:
        if self._record:
            self._record.append(event, **fields, traffic=vars(self.traffic))

    def _event(self, kind: str, terms: Mapping[str, Any], operands: Any = (), name: str = "") -> Event:
        return Event(kind, name or kind, user_calls(), terms, [x._lineage for x in _shared(operands)])

    @one_thread
    def _share(self, owner: str, loader: Callable[[], Any], like: Any, *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("in_place_of"):  # the same input in another order, which tells nothing new
            with self._permitting("input"):
                return super()._share(owner, loader, like, *args, **kwargs)
        self._engine.options.rank(owner)
        site, sites, steps = user_calls(), self._sites[owner], list[int]()
        number = list(sites).index(site) + 1 if site in sites else len(sites) + 1
        given = Input(f"{owner}'s input {number}", owner)

        def admit(description: bytes) -> None:
            if json.loads(description)["tree"] is not None:  # None only says that there is no more
                event = Event("input", "input", site, {"owner": owner, "number": number}, repeat=sites[site])
                steps.extend(self._admit(self._entering(event, given, *structure.rebuild(description, like))))

        kwargs["admit"] = admit
        with self._permitting("input"):
            value = super()._share(owner, loader, like, *args, **kwargs)
        sites[site] += 1
        return _named(value, steps, [Flow.of_input(given, x.shape) for x in _shared(value)])

    def _entering(self, event: Event, given: Input, tree: Any, types: Sequence[Any]) -> Event:
        terms, what = describing.structure_of(tree, types)
        return event._replace(
            terms={**event.terms, **terms},
            rows=[x.shape[0] for x in types if x.shape],
            disclosures=[Disclosure(event.where, event.kind, sorted(self._parties), what, [given.name])],
        )

    def _share_again(self, owner: str, loader: Callable[[], Any], like: Any) -> Any:
        leaves = jax.tree.leaves(super()._share_again(owner, loader, like))
        copies = [Shared(x._type, x._stored, x._origin) for x in leaves]  # a dry run gives the originals
        for copy, original in zip(copies, jax.tree.leaves(like)):
            names, flow = original._lineage
            copy._lineage = Lineage(tuple(f"{name} sorted" for name in names), flow)
        return jax.tree.unflatten(jax.tree.structure(like), copies)

    @one_thread
    def load(self, path: str | os.PathLike[str], like: Any = None) -> Any:
        given, event = (
            Input(f"what was saved in {Path(path)}", None),
            self._event("load", {"path": str(Path(path))}),
        )
        engine, steps = self._engine, list[int]()

        def admit(tree: Any, types: Sequence[Any]) -> None:
            steps.extend(self._admit(self._entering(event, given, tree, types)))

        with self._permitting("load"):
            if engine.computes:
                value = storage.load(engine, Path(path), like, admit)
            else:
                value = dry_run.loaded(engine, Path(path), like, admit, self._saved.get(str(Path(path))))
        return _named(value, steps, [Flow.of_input(given, x.shape) for x in _shared(value)])

    def _run(self, call: Call) -> Any:
        self._engine.identify([x._stored for x in call.operands])
        event = self._event("run", {}, call.operands, describing.name_of(call))
        results, openings = flows.follow(call.jaxpr, [x.flow for x in event.operands], event.where)
        traced = Traced(call, self._engine.options.ring)
        steps = self._admit(
            event._replace(disclosures=disclosures.of_openings(openings, self._parties), computation=traced)
        )
        with self._permitting("run"):
            return _named(super()._run(call), steps, results)

    @one_thread
    def prepare(self, function: Callable[..., Any], /, *args: Any, runs: int = 1, **kwargs: Any) -> None:
        """Opens nothing, whatever the function. The run that uses it is admitted as any other is."""
        self._note("prepare", where=self._event("prepare", {}).where)
        with self._permitting("prepare"):
            super().prepare(function, *args, runs=runs, **kwargs)

    @one_thread
    def _join(self, sides: Sequence[Rows], plan: Join, work: Callable[[], Rows]) -> Rows:
        """One step, since the tables' lengths decide which runs it takes."""
        terms = {"options": plan._asdict(), "columns": [list(x.columns) for x in sides]}
        event = self._event("join", terms, sides)
        flow = flows.union(x.flow for x in event.operands)
        bits = [disclosures.bit(event.where, self._parties, x, flow) for x in possible_faults(sides, plan)]
        with self._permitting("join"):
            steps, self._join_opens = self._admit(event._replace(disclosures=bits)), {x.what for x in bits}
            try:
                rows = work()
            finally:
                self._join_opens = None
        return _named(rows, steps, [flow.along(flow.labels, x.shape) for x in _shared(rows)])

    @one_thread
    def intersect(self, a: Table, b: Table, on: Names, to: str) -> Any:
        owned, kinds = intersecting.arguments(self._engine, [a, b], on, to)
        keys = [[table._rows.columns[name] for name in kinds] for table in owned.values()]
        event = self._event("intersect", {"receivers": [to]}, keys)
        what = (
            f"which of its rows have a partner by {', '.join(map(repr, kinds))} in {list(owned)[1]}'s table"
        )
        flow = flows.union(x.flow for x in event.operands)
        self._admit(
            event._replace(
                disclosures=[disclosures.disclosure(event.where, "intersect", [to], what, {"": flow})]
            )
        )
        if not self._engine.computes:
            return self._as_frames(owned[to])
        with self._permitting("intersect"):
            return super().intersect(a, b, on, to)

    @one_thread
    def _reveal(self, value: Any, to: str | None, are_faults: bool = False) -> Any:
        receivers = sorted(self._parties if to is None else [self._parties[self._engine.options.rank(to)]])
        self._engine.identify([x._stored for x in _shared(value)])
        event = self._event("reveal", {"receivers": receivers}, value)
        if names := _common_names(event.operands):  # as of a loop's losses, of which there may be any number
            event = event._replace(terms={**event.terms, "several": True}, operands=[Lineage(names)])
        if are_faults:
            shown = [
                disclosures.bit(event.where, receivers, x, own._lineage.flow) for x, own in value.items()
            ]
        else:
            shown = describing.disclosures_of(value, event.where, "reveal", receivers)
        if event.operands:
            self._admit(event._replace(disclosures=shown))
        with self._permitting("reveal"):
            return super()._reveal(value, to, are_faults)

    def _as_frames(self, opened: Any) -> Any:
        return with_frames(opened if self._engine.computes else dry_run.with_zeros(opened))

    @one_thread
    def save(self, value: Any, path: str | os.PathLike[str]) -> None:
        event = self._event("save", {"path": str(Path(path))}, value)
        shown = describing.disclosures_of(value, event.where, "save", [])
        self._admit(
            event._replace(disclosures=[x._replace(what=f"{x.what}, in {Path(path)}") for x in shown])
        )
        if not self._engine.computes:
            self._saved[str(Path(path))] = value
        with self._permitting("save"):
            super().save(value, path)

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> None:
        try:
            super().__exit__(kind, error, traceback)
        except BaseException as failure:
            error = failure
            raise
        finally:
            # An error bit is a result, and so no matter for the record.
            is_told = error is not None and not getattr(error, "is_private", False)
            self._note("close", error=type(error).__name__ if is_told else None)


def _shared(tree: Any) -> list[Shared]:
    return [x for x in jax.tree.leaves(tree) if isinstance(x, Shared)]


def _common_names(values: Sequence[Lineage]) -> tuple[str, ...]:
    first = [name for name in values[0].names if "*" not in name] if len(values) > 1 else []
    return tuple(name for name in first if all(name in x.names for x in values))


def _named(value: Any, steps: Sequence[int], found: Sequence[Flow]) -> Any:
    for place, (x, flow) in enumerate(zip(_shared(value), found, strict=True)):
        x._lineage = Lineage(tuple(f"{step}.{place}" for step in steps), flow)
    return value
