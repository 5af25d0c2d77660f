"""The secret error bit of a value between programs.

Working it out takes rounds, so a value carries the *evidence* instead: shares of the fingerprints that each
run behind it has left. They are read only when the value is revealed or saved.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

import hal
from hal.core.hazards import places
from hal.ops.evidence import Findings, causes_of
from protocols.ring.fingerprints import BITS

MOST_APART = 16  # runs of one program. More are taken as one, so that a long chain of runs takes no more room


@dataclass(eq=False)
class Evidence:
    """Of one run."""

    findings: Findings
    program: bytes  # its digest
    shares: Mapping[
        int, Sequence[hal.LocalShares]
    ]  # by rank: the fingerprints, and the value of each late test

    @property
    def kind(self) -> tuple[Any, ...]:
        """Evidence of one kind can be added up."""
        return self.program, self.findings.rows, self.findings.pairs.tobytes(), self.findings.places.tobytes()

    @classmethod
    def of_bit(cls, causes: int, shares: Mapping[int, Any]) -> "Evidence":
        """From an error bit that was saved."""
        findings = Findings(1, np.zeros((1, 2), int), np.zeros(1, int), np.array([causes]))
        rows = {rank: [[np.broadcast_to(bit, (1, BITS))]] for rank, bit in shares.items()}
        return cls(findings, repr(causes).encode(), rows)


Hazards = Mapping[Evidence, int]  # the set of those that a value depends on, in each run


def union(each: Iterable[Hazards]) -> Hazards:
    together: dict[Evidence, int] = defaultdict(int)
    for hazards in {id(x): x for x in list(each)}.values():
        for evidence, members in hazards.items():
            together[evidence] |= members
    return dict(together)


def of_result(depends: int, arguments: Sequence[Hazards], own: Evidence | None) -> Hazards:
    """`depends` is a set of a program's arguments, and of its own hazards."""
    count = len(arguments)
    inherited = [arguments[place] for place in places(depends & (1 << count) - 1)] if any(arguments) else []
    return union([*inherited, {own: depends >> count << count} if own and depends >> count else {}])


def thinned(each: Sequence[Hazards], name: str) -> list[Hazards]:
    """With one in place of many of a kind. `name` is the same at every party, and new each time."""
    kinds: dict[Any, list[Evidence]] = defaultdict(list)
    together = union(each)
    for evidence in together if len(together) > MOST_APART else ():
        if not evidence.findings.late:
            kinds[evidence.kind].append(evidence)
    sums: dict[Evidence, Evidence] = {}
    for alike in kinds.values():
        sums |= dict.fromkeys(alike, _sum(alike, name)) if len(alike) > MOST_APART else {}
    if not sums:
        return list(each)
    done = {id(x): union({sums.get(key, key): members} for key, members in x.items()) for x in each}
    return [done[id(x)] for x in each]


def _sum(alike: Sequence[Evidence], name: str) -> Evidence:
    """Each goes through a random linear map of its own, since two may share a fault, which would cancel."""
    random = hashlib.shake_128(name.encode()).digest(len(alike) * BITS * BITS // 8)
    maps = np.unpackbits(np.frombuffer(random, np.uint8)).reshape(-1, BITS).astype(np.float32)

    def share(rank: int) -> np.ndarray:
        return (np.concatenate([x.shares[rank][0][0] for x in alike], 1) @ maps) % 2 > 0

    return replace(alike[0], shares={rank: [[share(rank)]] for rank in alike[0].shares})


class Case(NamedTuple):
    """All that decides some error bits."""

    fingerprints: dict[int, np.ndarray]  # by rank
    pairs: np.ndarray
    counted: np.ndarray  # [bit, pair]
    causes: list[int]  # that each bit may have


def case_for(groups: Sequence[Hazards]) -> Case:
    """A bit for each group. No test may be late."""
    rows: dict[int, list[np.ndarray]] = defaultdict(list)
    pairs, counted, causes, start = [], [], [], 0
    for evidence in union(groups):
        findings = evidence.findings
        members = np.array([np.isin(findings.places, places(group.get(evidence, 0))) for group in groups])
        needed = members.any(0)
        used, renumbered = np.unique(findings.pairs[needed], return_inverse=True)
        for rank, ([own], *_) in evidence.shares.items():
            rows[rank].append(own[used])
        pairs.append(start + renumbered.reshape(-1, 2))
        counted.append(members[:, needed])
        causes.append(findings.causes[needed])
        start += len(used)
    table, listed = np.concatenate(counted, 1), np.concatenate(causes)
    return Case(
        {rank: np.concatenate(own) for rank, own in rows.items()},
        np.concatenate(pairs).astype(hal.INDEX),
        table,
        [causes_of(listed[own]) for own in table],
    )
