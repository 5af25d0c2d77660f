"""Runs compiled programs on values that the parties hold. It knows nothing of JAX or of pytrees."""

import functools
import hashlib
import itertools
import os
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

import hal
from hal.core.encoding import shadow_of
from hal.ops import boundary, evidence, reserving
from hal.ops.stacking import Pick, Stacking
from protocols.errors import DEPARTED, CheatingError, Mismatch, UnsupportedError
from protocols.ring import threads
from protocols.runtime import (
    Conversation,
    Material,
    OperationHeader,
    PartyContext,
    Program,
    Source,
    Transport,
    compact,
    side_by_side,
    traffic,
)
from protocols.transports.simulator import Simulator
from spu_kernels.options import Options
from spu_kernels.runtime import error_bits
from spu_kernels.runtime.error_bits import Hazards
from spu_kernels.runtime.inheritance import Inheritance
from spu_kernels.runtime.late_tests import LateTests
from spu_kernels.runtime.polling import Notes, poll
from spu_kernels.runtime.progress import Progress

SharesByRank = Mapping[int, Sequence[hal.LocalShares]]  # by rank, then by value


class Stored(NamedTuple):
    """A value between programs."""

    layout: hal.Layout
    shares: Mapping[int, hal.LocalShares]  # by the rank of each party in this process
    engine: "Engine | None" = None
    serial: Hashable = 0  # the same at every party, so that they can agree on which value is meant
    hazards: Hazards = MappingProxyType({})  # what its error bit is made of
    undefined: "Stored | None" = None  # where it is 0 / 0, in one of SPU's programs
    owned: tuple[int, np.ndarray | None] | None = None  # an input's owner, and its own copy if it is here

    def with_owner(self) -> "Stored":
        """For a run in which the owner is to align it."""
        if not self.owned:
            return self
        owner, array = self.owned
        end = -1 if self.layout.observed else None
        shares = {
            rank: [*own[:end], array if rank == owner else None, *(own[end:] if end else ())]
            for rank, own in self.shares.items()
        }
        return self._replace(layout=self.layout._replace(owner=owner), shares=shares)


class ErrorBits(NamedTuple):
    bits: Stored  # booleans
    causes: list[int]  # that each may have


class Job(NamedTuple):
    """A program, and all else that one run of it takes beside its operands."""

    compiled: hal.Compiled
    stacking: Stacking
    parameters: Sequence[Any] = ()
    materials: Mapping[int, Material] | None = None  # by rank

    @property
    def digest(self) -> bytes:
        digest = hashlib.sha256(self.compiled.program.digest + repr(self.stacking).encode())
        for value in self.parameters:
            if isinstance(value, np.ndarray):
                digest.update(compact(value).tobytes())
        return digest.digest()


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


class Engine:
    """With no transport, it simulates every party. `judge` is told of each result of a checked run."""

    computes = True

    def __init__(
        self, options: Options, transport: Transport | None = None, progress: Progress | None = None
    ) -> None:
        self.progress = progress or Progress()
        self.sealing_key = os.urandom(32)  # for this party's working files, and never for a mask
        self.options, self.settings = options, options.settings
        self.transport = transport or Simulator(len(options.parties), options.check, self.settings.may_cheat)
        self.judge: Callable[..., None] = hal.check.verdict
        self.session: Any = None  # in which its values' own methods run
        self.permitted: Collection[str] | None = None  # in an audited session, the operations that may send
        self._serials = itertools.count()
        self.context = context = hal.Context.new(self.settings)
        self._kept: dict[int, dict[str, Any]] = {}
        if kept := {
            **context.protocol.set_up(),
            **(context.protocol.set_up_wide() if context.floating else {}),
        }:
            program = Program(context.graph, [], list(kept.values()))
            results = self.converse({"operation": "set up"}, lambda party: program.replay(party, []))
            self._kept = {rank: dict(zip(kept, own)) for rank, own in results.items()}

    def require_trust(self, what: str, advice: str) -> None:
        """For what relies on every party to follow the protocol."""
        if self.settings.may_cheat:
            raise UnsupportedError(
                f'{what} is not safe against a cheater, so protocol="four_party" refuses it. {advice}'
            )

    def is_local(self, party: str) -> bool:
        return self.options.rank(party) in self.transport.local

    def load(self, owner: str, loader: Callable[..., Any], like: Any, table: Any) -> Any:
        return loader()

    def _require_permitted(self, header: OperationHeader) -> None:
        """All that a session sends goes through `poll` or `converse`, and so through here."""
        if self.permitted is not None and header["operation"] not in self.permitted:
            raise UnsupportedError(f"`{header['operation']}` cannot be reviewed, approved or recorded")

    def poll(
        self,
        header: OperationHeader,
        task: str,
        answer: Callable[[str], str | None],
        undo: Callable[[], None] = lambda: None,
        speaker: str | None = None,
    ) -> dict[str, str]:
        """Every party's public answer. If one cannot give it, all `undo` theirs and raise, in step.

        With a `speaker`, the others have nothing to say, and so cannot fail in its place.
        """
        self._require_permitted(header)
        parties = self.options.parties

        def exchange(own: Notes) -> Notes:
            with self.progress(f"{header['operation']}: waiting for the other parties"):
                heard = self.transport.announce(header, {parties.index(x): note for x, note in own.items()})
            for party, note in zip(parties, heard):
                if note and speaker not in (None, party):
                    raise CheatingError(f"{DEPARTED}: {party} has answered in the place of {speaker}")
            return dict(zip(parties, heard))

        def encoded(party: str) -> bytes:
            return (answer(party) or "").encode()

        answers = {party: functools.partial(encoded, party) for party in filter(self.is_local, parties)}
        return {x: note.decode(errors="replace") for x, note in poll(exchange, answers, task, undo).items()}

    def identify(self, values: Sequence[Stored]) -> str:
        if any(x.engine is not self for x in values):
            raise UnsupportedError(
                "a shared value belongs to another session: `save` it there and `load` it here"
            )
        return digest(repr([x.serial for x in values]).encode())

    def share(
        self,
        header: OperationHeader,
        owner: int,
        layouts: Sequence[hal.Layout],
        inputs: Sequence[tuple[Any, Any]],
        seeds: SharesByRank | None = None,
    ) -> list[Stored]:
        """`inputs` has each array and its encoding, at the owner only. `seeds` are of reserved masks."""
        stacking = Stacking.none(layouts) if seeds else Stacking.of(layouts)
        stacks = stacking.layouts(layouts)
        unheld = [[None] * boundary.input_arrays(self.settings, x) for x in stacks]
        arguments: Any = {rank: unheld.copy() for rank in self.transport.local}
        if owner in arguments:
            arguments[owner] = stacking.stack([elements for _, elements in inputs])
        for rank, own in (seeds or {}).items():
            arguments[rank] += own
        all_shares = self._execute(
            header, (reserving if seeds else boundary).sharing(self.settings, stacks, owner), arguments
        )
        return self._keep(layouts, stacking.pick(all_shares), [array for array, _ in inputs])

    def run(
        self, header: OperationHeader, job: Job, values: Sequence[Stored], sources: Sequence[Source]
    ) -> list[Stored]:
        compiled, stacking, parameters, materials = job
        given = Inheritance([x.hazards for x in values], stacking, lambda: self._new_name(values))
        if opened := given.among(compiled.opens):
            self._require_sound(opened)
        late = LateTests(self.context, given.all).beside(compiled.program, self.options.memory // 4)

        def run(party: PartyContext) -> Conversation:
            party.parameters = parameters
            all_shares = stacking.stack([x.shares[party.rank] for x in values])
            own = compiled.run(party, all_shares, materials[party.rank] if materials else None)
            results, *tested = yield from side_by_side(party.rank, [own, *late.conversations(party)])
            return results, party.evidence.get(compiled.findings), tested

        outcomes = self.converse(header, run, compiled.program)
        all_shares, found, tested = ({rank: own[i] for rank, own in outcomes.items()} for i in range(3))
        late.complete(tested)
        found.pop(self.settings.party_count, None)
        behind = given.of_results(compiled, found)
        results = self._keep(
            stacking.pick_layouts(compiled.layouts), stacking.pick(all_shares), sources=sources
        )
        return [
            x._replace(
                hazards=behind[pick[0]],
                undefined=self._undefined(compiled, all_shares, pick),
            )
            for x, pick in zip(results, stacking.picks)
        ]

    def _new_name(self, values: Sequence[Stored]) -> str:
        return self.identify(values) + str(next(self._serials))

    def _undefined(self, compiled: hal.Compiled, all_shares: SharesByRank, pick: Pick) -> Stored | None:
        if pick[0] not in compiled.undefined:
            return None
        marks = Stacking((), [(len(compiled.depends) + compiled.undefined.index(pick[0]), pick[1])])
        return self._keep(marks.pick_layouts(compiled.layouts), marks.pick(all_shares))[0]

    def finish_tests(self, hazards: Hazards) -> None:
        if late := LateTests(self.context, hazards):
            header = {"operation": "test ranges"}
            late.complete(self.converse(header, lambda own: side_by_side(own.rank, late.conversations(own))))

    def error_bits(self, groups: Sequence[Hazards]) -> ErrorBits:
        """A secret bit for each group, none of which is empty."""
        self.finish_tests(error_bits.union(groups))
        case = error_bits.case_for(groups)
        compiled = boundary.judging(self.settings, int(case.pairs.max()) + 1, *case.counted.shape[::-1])
        arguments: Any = {
            rank: [[case.fingerprints.get(rank)], [case.pairs], [case.counted]]
            for rank in self.transport.local
        }
        [bits] = self._keep(
            compiled.layouts, self._execute({"operation": "find the error bit"}, compiled, arguments)
        )
        return ErrorBits(bits, case.causes)

    def _require_sound(self, hazards: Hazards) -> None:
        bits, [causes] = self.error_bits([hazards])
        [is_faulty] = self.reveal(
            {"operation": "reveal the error bit"}, [bits], tuple(range(self.settings.party_count))
        )
        if is_faulty.any():
            raise evidence.error(causes, "what sk.reveal would open")

    def convert(
        self,
        header: OperationHeader,
        values: Sequence[Stored],
        layouts: Sequence[hal.Layout],
        seeds: SharesByRank | None = None,
    ) -> list[Stored]:
        """The same values in other layouts and, with `seeds`, under reserved masks."""
        if not values:
            return []
        given = tuple(x.layout for x in values)
        compiled = reserving.converting(self.settings, given, tuple(layouts), bool(seeds))
        arguments = {
            rank: [*(x.shares[rank] for x in values), *(seeds[rank] if seeds else ())]
            for rank in self.transport.local
        }
        header = {**header, "operation": "convert", "shared values": self.identify(values)}
        results = self._keep(layouts, self._execute(header, compiled, arguments))
        return [x._replace(hazards=own.hazards) for x, own in zip(results, values)]

    def reveal(
        self,
        header: OperationHeader,
        values: Sequence[Stored],
        ranks: tuple[int, ...],
        error: ErrorBits | None = None,
    ) -> list[np.ndarray]:
        """Nothing, unless one of the receivers is in this process. With an `error` bit, that comes last."""
        layouts = [x.layout for x in values]
        stacking = Stacking.of(layouts)
        arguments = {rank: stacking.stack([x.shares[rank] for x in values]) for rank in self.transport.local}
        stacks = stacking.layouts(layouts)
        if error:
            arguments = {rank: [*own, error.bits.shares[rank]] for rank, own in arguments.items()}
            stacking = stacking._replace(picks=[*stacking.picks, (len(stacks), None)])
            stacks = *stacks, error.bits.layout
        compiled = boundary.revealing(self.settings, stacks, ranks, bool(error))
        all_shares = stacking.pick(self._execute(header, compiled, arguments))
        return next(([array for [array] in all_shares[rank]] for rank in ranks if rank in all_shares), [])

    def split(self, values: Sequence[Stored], bits: Sequence[int | None] = ()) -> dict[int, list[np.ndarray]]:
        """By local rank: fresh shares to store, of the values encoded as inputs are.

        With `bits`, the last value has error bits, and each other one is zeroed by the bit in that place.
        """
        header = {"operation": "split", "shared values": self.identify(values)}
        compiled = boundary.splitting(self.settings, tuple(x.layout for x in values), tuple(bits))
        all_shares = self._on(header, compiled, values)
        return {
            rank: [x for [x] in own] for rank, own in all_shares.items() if rank < self.settings.party_count
        }

    def join(
        self,
        header: OperationHeader,
        saved: boundary.Saved,
        layouts: Sequence[hal.Layout],
        shares: Mapping[int, Any],
    ) -> list[Stored]:
        """The inverse, into other `layouts`."""
        compiled, nothing = boundary.joining(self.settings, saved, tuple(layouts)), [None] * len(layouts)
        arguments = {rank: [[share] for share in shares.get(rank, nothing)] for rank in self.transport.local}
        header = {**header, "operation": "join", "encoding": digest(repr(saved).encode())}
        return self._keep(layouts, self._execute(header, compiled, arguments))

    def adopt(self, layout: hal.Layout, shares: Mapping[int, hal.LocalShares]) -> Stored:
        return Stored(layout, shares, self, next(self._serials))

    def _on(self, header: OperationHeader, compiled: hal.Compiled, values: Sequence[Stored]) -> SharesByRank:
        return self._execute(
            header, compiled, {rank: [x.shares[rank] for x in values] for rank in self.transport.local}
        )

    def _execute(
        self, header: OperationHeader, compiled: hal.Compiled, arguments: SharesByRank
    ) -> SharesByRank:
        return self.converse(
            header, lambda party: compiled.run(party, arguments[party.rank]), compiled.program
        )

    def converse(
        self,
        header: OperationHeader,
        conversation: Callable[[PartyContext], Conversation],
        program: Program | None = None,
    ) -> dict[int, Any]:
        """Each local party's result. The `program` that it replays, if there is one, tells how long it is."""
        self._require_permitted(header)

        def with_kept(party: PartyContext) -> Conversation:
            party.kept = self._kept.get(party.rank, {})
            is_counted = task.is_watched and party.rank == self.transport.local[0]
            try:
                return (
                    yield from task.counting_bytes(conversation(party)) if is_counted else conversation(party)
                )
            except Mismatch as mismatch:
                raise mismatch.named(self.options.parties) from None

        total = None if program is None else lambda: traffic(program.rehearse()).bytes
        with self.progress(header["operation"], total, "B") as task, threads.using(self.options.threads):
            return self.transport.execute(header, with_kept)

    def _keep(
        self,
        layouts: Sequence[hal.Layout],
        all_shares: SharesByRank,
        arrays: Sequence[Any] = (),
        sources: Sequence[Source] = (),
    ) -> list[Stored]:
        """The observer judges a run's results, and starts again from the `arrays` or the shares."""
        values, observer = [], self.settings.party_count
        for index, layout in enumerate(layouts):
            shares = {rank: own[index] for rank, own in all_shares.items()}
            if layout.observed:
                count = len(layout.holders(self.context)) - 1
                parts = [shares[rank][:count] for rank in range(observer)]
                array = arrays[index] if arrays else boundary.reconstructed(self.context, layout, parts)
                if sources:
                    actual = array if layout.may_lose_digits(self.settings) else None
                    self.judge(shares[observer][-1], actual, self.settings, sources[index])
                shares = {rank: [*own, None] for rank, own in enumerate(parts)}
                shares[observer] = [*[None] * count, shadow_of(array, 0 if layout.format else layout.scale)]
            values.append(self.adopt(layout, shares))
        return values
