"""Range tests that would have cost their run a round. They are made beside a later run, or at a reveal."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace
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
        # Copies, since another thread of a simulation may complete the same evidence meanwhile.
        self._waiting = {x: own for x in hazards if (own := replace(x)).findings.late}

    def __bool__(self) -> bool:
        return bool(self._waiting)

    def _compiled(self, evidence: Evidence) -> hal.Compiled:
        tests = [
            (x.x, x.stride, np.asarray(x.exponents, int).tobytes(), x.exponents.shape, x.width)
            for x in evidence.findings.late
        ]
        return boundary.testing(self._context.settings, tuple(tests))

    def beside(self, program: Program, room: int) -> "LateTests":
        """Only those that add no round to it, unless the values that wait are too many or too large."""
        tests = [test for x in self._waiting.values() for test in x.findings.late]
        size = sum(test.x.share_bytes(self._context.settings) for test in tests)
        if self and len(self._waiting) <= _MOST_WAITING and size <= room:
            most = _rounds(program)
            self._waiting = {
                x: own for x, own in self._waiting.items() if _rounds(self._compiled(own).program) <= most
            }
        return self

    def conversations(self, party: PartyContext) -> list[Conversation]:
        def values(x: Evidence) -> Sequence[hal.LocalShares]:
            if party.rank in x.shares:
                return x.shares[party.rank][1:]
            return [[None] * len(test.x.holders(self._context)) for test in x.findings.late]  # the observer's

        return [self._compiled(x).run(party, values(x)) for x in self._waiting.values()]

    def complete(self, results: Mapping[int, Sequence[Any]]) -> None:
        """With what each party's conversations have returned. Every value that has the evidence gains."""
        for i, (evidence, own) in enumerate(self._waiting.items()):
            rows = {
                rank: np.concatenate([held[0][0], results[rank][i][0][0]])
                for rank, held in own.shares.items()
            }
            evidence.findings = replace(own.findings, late=())
            evidence.shares = {rank: [[each]] for rank, each in rows.items()}
