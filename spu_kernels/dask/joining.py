"""A join of partitions: the owners split their rows by a keyed hash, and each pair of parts is joined.

docs/protocol.md has the argument.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from protocols.crypto.symmetric import SEED_SHAPE
from protocols.errors import UnsupportedError
from protocols.runtime import Conversation, PartyContext
from spu_kernels.dask import padding, records
from spu_kernels.dask.records import Owned, SealedArrays
from spu_kernels.dask.runner import MAX_PARTITIONS, Kept, Runner
from spu_kernels.dask.spill import SpillFile
from spu_kernels.dask.splitting import Side
from spu_kernels.options import whole_number
from spu_kernels.runtime.engine import Engine, digest
from spu_kernels.runtime.sessions import Session
from spu_kernels.tables import routes
from spu_kernels.tables.columns import Column, Rows
from spu_kernels.tables.joining import MAX_ROWS, REPEATED, Join, too_long
from spu_kernels.tables.kinds import WORD, Kind, required_common
from spu_kernels.tables.presorting import Origin
from spu_kernels.tables.running import run
from spu_kernels.tables.table import Table

_PART_ROWS = 100_000  # of the longer table, before padding
_PART_WORDS = 2_000_000  # in as many rows of both tables, so that wide tables have shorter parts

Files = Sequence[Any]  # for the left table and the right: its sealed files at its owner, and None elsewhere


class Bound(NamedTuple):
    """On the rows of the whole result. Whether its parts have room would depend on the hash key."""

    rows: int
    fault: str  # that a part with no room has
    message: str


class Report(NamedTuple):
    """Secrets about one part of the result, or several."""

    faults: dict[str, Any]  # for each way in which it may be wrong, whether it is
    rows: Any  # that are present, if there is a bound. Unsigned, since a run narrows an int64


class Joined(NamedTuple):
    tables: Kept
    reports: Kept
    bound: Bound | None


def join(
    runner: Runner, tables: Sequence[Owned], repeats: int, npartitions: int | None, **given: Any
) -> Joined:
    """`given` has the arguments of `Table.join`."""
    engine, plan = runner.session._engine, _plan(tables, **given)
    repeats = whole_number("repeats", repeats, 1, MAX_ROWS)
    parts = _count_parts(tables, plan) if npartitions is None else npartitions
    parts = whole_number("npartitions", parts, 1, MAX_PARTITIONS)
    keys = {name: required_common(tables[0].kinds[name], tables[1].kinds[name], name) for name in plan.on}
    sides = [
        Side(name, x.owner, x.kinds, keys, x.rows, parts, padding.capacity(x.rows, parts, most), is_unique)
        for name, x, is_unique in zip(("left", "right"), tables, plan.unique)
        for most in [1 if is_unique else repeats]
    ]
    plan, bound = _bounded(plan, sides, repeats)
    if max(sum(x.capacity for x in sides), plan.max_rows or 0) > MAX_ROWS:
        raise UnsupportedError(f"a part would have over {MAX_ROWS:,} rows: raise `npartitions`")

    kept = _split(runner, sides, tables)
    splits = _by_side(kept)
    censuses = runner.collect(parts, lambda batch: functools.partial(_count_keys, sides, splits, batch))
    for side, own in zip(sides, _by_side(censuses)):
        _alone(
            engine, [side], "fit its keys to the join", lambda side, own: side.require_fit(engine, own), [own]
        )
    task = functools.partial(_join_parts, sides, splits, plan, bound)
    done = runner.collect(parts, lambda batch: functools.partial(task, batch))
    results, reports = (Kept(list(files), done.folders) for files in zip(*done.results))
    return Joined(results, reports, bound)


def combined(a: Report, b: Report) -> Report:
    def body(a: Report, b: Report) -> Report:
        faults = jax.tree.map(jnp.logical_or, a.faults, b.faults)
        return Report(faults, jax.tree.map(jnp.add, a.rows, b.rows))

    return run("join", body, a, b)


def faults_of(whole: Report, bound: Bound | None) -> dict[str, Any]:
    """One bit stands for too many rows in the whole and in a part, so the first hides the second."""
    faults = dict(whole.faults)
    if bound:
        in_part = faults.pop(bound.fault, False)
        faults[bound.message] = run("join", lambda rows, x: (rows > bound.rows) | x, whole.rows, in_part)
    return faults


def _bounded(plan: Join, sides: Sequence[Side], repeats: int) -> tuple[Join, Bound | None]:
    """The plan of a part, and the bound that a join of the two whole tables would have."""
    if plan.max_rows:  # the padding of a table that is kept takes up rows too
        spare = plan.keeps_left * sides[0].capacity + plan.keeps_right * sides[1].capacity
        share = padding.capacity(plan.max_rows, sides[0].parts, repeats) + spare
        message = (
            f"the join has more than max_rows={plan.max_rows} rows, or a few keys have too many of them: "
            "raise that bound, or `repeats`"
        )
        return plan._replace(max_rows=share), Bound(plan.max_rows, too_long(share), message)
    if plan.keeps_left or plan.keeps_right or any(plan.unique):
        return plan, None
    return plan, Bound(max(side.rows for side in sides), REPEATED, REPEATED)


def _plan(tables: Sequence[Owned], max_rows: int | None, **given: Any) -> Join:
    """Tracing a join of one row each refuses at once whatever `Table.join` would."""
    for table in tables:
        if any(each.kinds != table.partitions[0].kinds for each in table.partitions):
            raise UnsupportedError(f"{table.owner}'s partitions differ in their types: declare `types=`")
    blanks = [table.blank() for table in tables]
    jax.eval_shape(lambda left, right: left.join(right, **given), *blanks)
    keeps_left, keeps_right = (given["how"] in (side, "outer") for side in ("left", "right"))
    on = blanks[0]._names(given["on"], "`on`")
    bound = None if max_rows is None else whole_number("max_rows", max_rows, 1, MAX_ROWS * MAX_PARTITIONS)
    return Join(on, keeps_left, keeps_right, bound, given["suffixes"], routes.unique_sides(given["validate"]))


def _count_parts(tables: Sequence[Owned], plan: Join) -> int:
    words = sum(kind.words + 1 for table in tables for kind in table.kinds.values())
    rows = max(plan.max_rows or 0, *(table.rows for table in tables))
    return -(-rows // min(_PART_ROWS, _PART_WORDS // words + 1))


def _hash_key(engine: Engine, owners: Sequence[str]) -> Any:
    """A draw from the key that the owners have had since they connected. None at any other party."""
    group = frozenset(map(engine.options.rank, owners))

    def draw(party: PartyContext) -> Conversation:
        yield from ()
        if party.rank in group:
            return party.streams.draw(group, party.streams.transcript, 0, 0, 8 * SEED_SHAPE[0])

    drawn = engine.converse({"operation": "draw a hash key", "owners": repr(owners)}, draw)
    return next((key.view(np.uint64) for key in drawn.values() if key is not None), None)


def _split(runner: Runner, sides: Sequence[Side], tables: Sequence[Owned]) -> Kept:
    """The hash key reaches the workers in a sealed file, and so never passes through Dask."""
    engine, folder = runner.session._engine, runner.new_folder()
    key: Any = _hash_key(engine, [side.owner for side in sides]) if engine.computes else None
    keys = _alone(
        engine, sides, "write its key", lambda side: SealedArrays.write(engine, folder.path / side.name, key)
    )

    def task_for(batch: range) -> Any:
        sources = [[each.records for each in x.partitions[batch.start : batch.stop]] for x in tables]
        return functools.partial(_split_partitions, sides, sources, keys)

    return runner.collect(max(len(x.partitions) for x in tables), task_for)


def _alone(engine: Engine, sides: Sequence[Side], task: str, work: Callable[..., Any], *each: Files) -> Files:
    """Both owners do their `work` at once, on their own entries of `each`. If one fails, all raise."""
    results = [None] * len(sides)

    def answer(party: str) -> None:
        for index, (side, *own) in enumerate(zip(sides, *each)):
            if side.owner == party and engine.computes:
                results[index] = work(side, *own)

    engine.poll({"operation": task, "sides": digest(repr(sides).encode())}, task, answer)
    return results


def _by_side(kept: Kept) -> Files:
    return [[file for batch in own for file in batch or ()] for own in zip(*kept.results)]


def _split_partitions(
    sides: Sequence[Side], sources: Files, keys: Files, session: Session, folder: Path
) -> list[Files]:
    def split(side: Side, own: Sequence[SealedArrays], key: SealedArrays) -> list[SealedArrays]:
        return [side.split(session._engine, x, key, folder / f"{side.name}-{i}") for i, x in enumerate(own)]

    return [_alone(session._engine, sides, "split its rows", split, sources, keys)]


def _count_keys(
    sides: Sequence[Side], splits: Files, batch: range, session: Session, folder: Path
) -> list[Files]:
    def count(side: Side, own: Sequence[SealedArrays]) -> list[SealedArrays]:
        return [side.census(session._engine, own, part, folder / f"{side.name}-{part}") for part in batch]

    return [_alone(session._engine, sides, "count its keys", count, splits)]


def _join_parts(
    sides: Sequence[Side],
    splits: Files,
    plan: Join,
    bound: Bound | None,
    batch: range,
    session: Session,
    folder: Path,
) -> list[list[SpillFile]]:
    """No fault is opened here, since the owners know which keys belong to a part."""
    longest = max((name for side in sides for name in side.kinds), key=len)
    is_kept = plan.keeps_left, plan.keeps_right
    markers = [f"{longest} is {side.name} padding" if kept else None for side, kept in zip(sides, is_kept)]

    def files(part: int) -> list[SpillFile]:
        shared, origins = zip(*(_share(session, part, *each) for each in zip(sides, splits, markers)))
        rows, faults = routes.with_faults(shared, origins, plan)
        rows = _without_padding(rows, list(filter(None, markers)))
        count = run("join", lambda x: x.sum(dtype=np.uint64), rows.present) if bound else None
        values = {"rows": Table(rows), "report": Report(faults, count)}
        return [SpillFile.pack(session._engine, x, folder / f"{name}-{part}") for name, x in values.items()]

    return list(map(files, batch))


def _share(
    session: Session, part: int, side: Side, splits: Sequence[SealedArrays], marker: str | None
) -> tuple[Rows, Origin]:
    """Padding is rows that are present and have no key. Only in these is the `marker` column not missing."""
    engine, cells = session._engine, dict[str, Column]()

    def load() -> Table:
        own = side.padded(engine, splits, part)
        columns = records.columns_of(own, side.kinds)
        if marker:
            columns[marker] = Column(Kind("bool"), np.zeros((len(own), 1), WORD), own["present"].copy())
        cells.update(columns)
        return Table(Rows(columns, np.ones(len(own), bool)))

    names = [f"{side.owner}'s table"] * (2 * (len(side.kinds) + bool(marker)) + 1)
    return session._share(side.owner, load, None, names)._rows, Origin(side.owner, cells)


def _without_padding(rows: Rows, markers: Sequence[str]) -> Rows:
    """All its cells are missing already, as an absent row's must be."""
    if not markers:
        return rows
    columns = rows.columns.copy()
    marks = [rows.present, *(columns.pop(name).missing for name in markers)]
    return replace(rows, columns=columns, present=run("join", lambda *x: jnp.stack(x).all(0), *marks))
