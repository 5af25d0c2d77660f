"""Range tests that would have cost their run a round. They are made beside a later run, or at a reveal."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

import hal
from hal.ops import boundary
from protocols.runtime import Conversation, PartyContext, Program
from spu_kernels.runtime.error_bits import Evidence, Hazards

_MOST_WAITING = 64  # runs: then their tests are made, whatever that costs
_LONGEST = 8  # rounds, beyond those of any test


def _rounds(program: Program) -> int:
    return sum(1 for _ in itertools.islice(filter(None, program.rehearse()), _LONGEST))


class LateTests:
    def __init__(self, context: hal.Context, hazards: Hazards) -> None:
        self._context = context
        self._programs = {x: self._compiled(x) for x in hazards if x.findings.late}

    def __bool__(self) -> bool:
        return bool(self._programs)

    def _compiled(self, evidence: Evidence) -> hal.Compiled:
        tests = [
            (x.x, x.stride, np.asarray(x.exponents, int).tobytes(), x.exponents.shape, x.width)
            for x in evidence.findings.late
        ]
        return boundary.testing(self._context.settings, tuple(tests))

    def beside(self, program: Program, room: int) -> "LateTests":
        """Only those that add no round to it, unless the values that wait are too many or too large."""
        size = sum(
            test.x.share_bytes(self._context.settings) for x in self._programs for test in x.findings.late
        )
        if self and len(self._programs) <= _MOST_WAITING and size <= room:
            most = _rounds(program)
            self._programs = {x: own for x, own in self._programs.items() if _rounds(own.program) <= most}
        return self

    def conversations(self, party: PartyContext) -> list[Conversation]:
        def values(x: Evidence) -> Sequence[hal.LocalShares]:
            if party.rank in x.shares:
                return x.shares[party.rank][1:]
            return [[None] * len(test.x.holders(self._context)) for test in x.findings.late]  # the observer's

        return [compiled.run(party, values(x)) for x, compiled in self._programs.items()]

    def complete(self, results: Mapping[int, Sequence[Any]]) -> None:
        """With what each party's conversations have returned."""
        for i, evidence in enumerate(self._programs):
            evidence.complete({rank: results[rank][i][0][0] for rank in evidence.shares})
