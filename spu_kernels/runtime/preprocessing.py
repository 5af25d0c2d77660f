"""Runs that are prepared ahead, and the masks that are reserved for their arguments.

Material depends on the masks of a run's arguments. An argument that is already shared is *bound*: the
material fits that value alone. Any other gets a reserved mask, which the next input of its type takes.
Failing that, the run moves its argument under the mask. Every party keeps the same books, by the order of its
calls.
"""

import itertools
import os
import threading
from collections import defaultdict, deque
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

import hal
from hal.ops import reserving
from protocols.errors import ConfigError
from protocols.runtime import Conversation, Material, OperationHeader, PartyContext, frame_sizes
from spu_kernels.runtime.engine import Engine, Job, SharesByRank, Stored

MAX_BYTES = 4 << 30  # of material, at each party
MAX_RUNS = 100_000  # in one call
_OBJECT_BYTES = 112  # of an array beside its data, which counts in a long loop of small values


class Preparation(NamedTuple):
    """What some prepared runs have in common."""

    job: Job
    layouts: Sequence[hal.Layout]
    bound: Mapping[int, tuple[Hashable, Stored]]  # by position: the serial of the value, and it in its layout
    reserved: Sequence[Sequence[int]]  # the positions of the leaves of each other argument


@dataclass(eq=False)
class PreparedRun:
    plan: Preparation
    serial: int  # the same at every party
    materials: dict[int, Material] = field(default_factory=dict)  # by rank
    seeds: dict[int, dict[int, hal.LocalShares]] = field(default_factory=dict)  # by rank, then by position
    taken: dict[int, Hashable] = field(default_factory=dict)  # by position: the serial of what has the mask
    size: int = 0

    def take_masks(self, positions: Sequence[int]) -> SharesByRank:
        """They count as spent before any message, so that a failure cannot lead to a second use."""
        self.taken.update(dict.fromkeys(positions))
        return {rank: [own.pop(i) for i in positions] for rank, own in self.seeds.items()}

    def fits(self, values: Sequence[Stored]) -> bool:
        wanted = {position: serial for position, (serial, _) in self.plan.bound.items()} | self.taken
        return all(
            x.serial == wanted[position] if position in wanted else _converts(x.layout, layout)
            for position, (x, layout) in enumerate(zip(values, self.plan.layouts))
        )


def _converts(given: hal.Layout, wanted: hal.Layout) -> bool:
    if not (given.is_secret and wanted.is_secret):
        return given == wanted
    return given.format == wanted.format and set(given.sentinels) <= set(wanted.sentinels)


def planned_layout(x: Stored) -> hal.Layout:
    return x.layout._replace(ready=x.layout.is_secret)


class PreprocessingStore:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._by_process: dict[int, dict[Hashable, list[PreparedRun]]] = defaultdict(
            lambda: defaultdict(list)
        )
        self._lock, self._serials = threading.Lock(), itertools.count()

    @property
    def _runs(self) -> dict[Hashable, list[PreparedRun]]:
        """A forked process finds none: its parent will use them."""
        return self._by_process[os.getpid()]

    def __bool__(self) -> bool:
        return any(self._runs.values())

    def add(
        self,
        key: Hashable,
        header: OperationHeader,
        job: Job,
        arguments: Sequence[Sequence[Stored]],
        count: int,
    ) -> None:
        """`arguments` has the leaves of each. One that belongs to no engine stands for a value to come."""
        self._require_room(count, _most_received(job.compiled), "at least")
        plan = self._plan(job, arguments)
        runs = self._make(header, plan, 1)
        outside = {id(_owner(a)) for _, x in plan.bound.values() for a in _arrays(list(x.shares.values()))}
        sizes = self._engine.poll(header, "prepare", lambda party: str(self._size(runs[0], party, outside)))
        size = max(map(int, sizes.values()))
        self._require_room(count, size, "about")
        if count > 1:
            runs += self._make(header, plan, count - 1)
            self._engine.poll(header, "prepare", lambda _: "")  # so that all has arrived
        for run in runs:
            run.size = size
        with self._lock:
            self._runs[key] += runs

    def share(
        self,
        header: OperationHeader,
        owner: int,
        layouts: Sequence[hal.Layout],
        inputs: Sequence[tuple[Any, Any]],
    ) -> list[Stored]:
        """As `Engine.share`, under the first masks that are reserved for an argument of these types."""
        with self._lock:
            waiting = (
                (run, positions)
                for runs in self._runs.values()
                for run in runs
                for positions in run.plan.reserved
                if positions[0] not in run.taken and [run.plan.layouts[i] for i in positions] == list(layouts)
            )
            run, positions = next(waiting, (None, ()))
            seeds = run.take_masks(positions) if run else None
        values = self._engine.share(
            {**header, "prepared run": str(run and run.serial)}, owner, layouts, inputs, seeds
        )
        if run:
            run.taken.update(zip(positions, (x.serial for x in values)))
        return values

    def drop(self, key: Hashable) -> None:
        with self._lock:
            self._runs.pop(key, None)

    def take(self, key: Hashable, values: Sequence[Stored]) -> PreparedRun | None:
        """The oldest run that fits. It leaves the store, whatever happens next."""
        with self._lock:
            runs = self._runs.get(key, [])
            if run := next((run for run in runs if run.fits(values)), None):
                runs.remove(run)
        return run

    def arguments(self, run: PreparedRun, values: Sequence[Stored]) -> list[Stored]:
        """The values, in the layouts and under the masks that the run was prepared for."""
        plan, ready = run.plan, dict(enumerate(values)) | {i: x for i, (_, x) in run.plan.bound.items()}
        unmasked = [i for positions in plan.reserved for i in positions if i not in run.taken]
        moving = unmasked or [i for i, x in ready.items() if x.layout != plan.layouts[i]]
        seeds = run.take_masks(unmasked) if unmasked else None
        header = {"prepared run": str(run.serial)}
        moved = self._engine.convert(
            header, [values[i] for i in moving], [plan.layouts[i] for i in moving], seeds
        )
        return list((ready | dict(zip(moving, moved))).values())

    def _plan(self, job: Job, arguments: Sequence[Sequence[Stored]]) -> Preparation:
        values = [x for leaves in arguments for x in leaves]
        layouts, positions = list(map(planned_layout, values)), iter(range(len(values)))
        groups = [[next(positions) for _ in leaves] for leaves in arguments]
        masked = {i for i, layout in enumerate(layouts) if any(layout.masks(self._engine.context))}
        bound = {i: values[i] for i in sorted(masked) if values[i].engine}
        unready = [i for i, x in bound.items() if x.layout != layouts[i]]
        bound |= zip(
            unready, self._engine.convert({}, [values[i] for i in unready], [layouts[i] for i in unready])
        )
        reserved = [[i for i in group if i in masked and i not in bound] for group in groups]
        return Preparation(
            job,
            layouts,
            {i: (values[i].serial, x) for i, x in bound.items()},
            list(filter(None, reserved)),
        )

    def _make(self, header: OperationHeader, plan: Preparation, count: int) -> list[PreparedRun]:
        engine, runs = self._engine, [PreparedRun(plan, next(self._serials)) for _ in range(count)]
        reserved = [i for positions in plan.reserved for i in positions]
        blanks = [[None] * len(layout.holders(engine.context)) for layout in plan.layouts]
        reserve = reserved and reserving.reserving(engine.settings, tuple(plan.layouts[i] for i in reserved))

        def prepare(party: PartyContext) -> Conversation:
            for run in runs:
                all_shares = dict(enumerate(blanks)) | {
                    i: x.shares[party.rank] for i, (_, x) in plan.bound.items()
                }
                made = (yield from reserve.run(party, [])) if reserve else []
                all_shares.update(zip(reserved, made[::2]))
                run.seeds[party.rank] = dict(zip(reserved, made[1::2]))
                stacks = plan.job.stacking.stack(list(all_shares.values()))
                run.materials[party.rank] = yield from plan.job.compiled.prepare(party, stacks)

        engine.converse({**header, "runs": str(count)}, prepare)
        return runs

    def _size(self, run: PreparedRun, party: str, outside: set[int]) -> int:
        material = run.materials.get(self._engine.options.rank(party))
        owners = {id(x): x for x in map(_owner, _arrays(material and material.made))}
        return sum(x.nbytes + _OBJECT_BYTES for key, x in owners.items() if key not in outside)

    def _require_room(self, count: int, size: int, roughly: str) -> None:
        room = MAX_BYTES - sum(run.size for runs in self._runs.values() for run in runs)
        if count * size > room:
            raise ConfigError(
                f"each prepared run holds {roughly} {size:,} bytes at a party, and {room:,} of the "
                f"{MAX_BYTES:,} allowed are free: at most {room // size:,} runs fit, not {count:,}"
            )


def _most_received(compiled: hal.Compiled) -> int:
    received: dict[int, int] = defaultdict(int)
    for sends in compiled.program.rehearse(ahead=True):
        for (_, receiver), size in frame_sizes(sends).items():
            received[receiver] += size
    return max(received.values(), default=0)


def _arrays(item: Any) -> Iterable[np.ndarray]:
    if isinstance(item, Material):
        return _arrays(item.made)
    if isinstance(item, list | tuple | deque):
        return [array for each in item for array in _arrays(each)]
    return [item] if isinstance(item, np.ndarray) else []


def _owner(array: np.ndarray) -> np.ndarray:
    """The array whose memory a view keeps alive."""
    return _owner(array.base) if isinstance(array.base, np.ndarray) else array
