"""The guard's books while a program is recorded: what may go wrong in it, and what depends on that.

A set of hazards is an integer, with a bit for each. The first bits stand for the program's arguments, which
may have gone wrong in an earlier one.
"""

import contextlib
import enum
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np


class Cause(enum.IntFlag):
    OVERFLOW = 1
    DIVISOR = 2
    PRECISION = 4
    UNDEFINED = 8  # 0 / 0 in one of SPU's programs. It spoils its own entry, and is no error
    SATURATED = 16  # an overflow that left the largest number, which will do for a divisor
    FIT = 32  # a model whose fit has failed
    CLASSES = 64  # a metric was given other numbers where it needs classes


@dataclass(eq=False)
class Probe:
    """Rows of fingerprints, each of which is zero unless something is amiss."""

    rows: int
    subject: Any  # a `RangeTest`; bits [row, ...] that should be zero; or the fingerprints themselves
    predicate: Any = None  # the secret condition under which it counts
    is_fingerprint: bool = False
    gates: int = 0  # the selections whose discarded entries it leaves out


class Clause(NamedTuple):
    """A fault, if for some i row `rows[i]` of one probe and row `other_rows[i]` of the other are not zero."""

    probe: Probe
    rows: np.ndarray
    other: Probe
    other_rows: np.ndarray

    @classmethod
    def any_of(cls, probe: Probe, rows: np.ndarray | None = None) -> "Clause":
        rows = np.arange(probe.rows) if rows is None else rows
        return cls(probe, rows, probe, rows)


class Hazard(NamedTuple):
    cause: Cause
    clauses: Sequence[Clause]


class Mark(NamedTuple):
    """The entries of one array that are spoilt. A selection can still discard them."""

    where: Any  # secret booleans, which broadcast to the array
    cause: Cause
    size: Any = None  # of a float that has lost digits: see hal.floats.doubts


class Guard:
    def __init__(self, arguments: int = 1) -> None:
        self.arguments = arguments
        self.hazards: dict[int, Hazard] = {}  # by the place of its bit
        self.reached = 1  # the hazards behind whatever is being recorded
        self.cleared = 0  # those that every party has seen to be harmless
        self.marks: list[Mark] = []  # on the result of the operation that is being recorded
        self.origins: dict[Hashable, Hashable] = {}  # of the marks that are copies of others
        self.follows_marks = True  # or else they become hazards at once
        self.views: dict[Probe, Any] = {}  # the values that it has had tested, in its own shapes
        self.depth = 0  # of operations within operations. Only the outermost has its ranges tested
        self.known: dict[Hashable, Any] = {}  # probes and hazards, so that a repeat costs nothing

    def enter(self, cause: Cause, clauses: Sequence[Clause]) -> int:
        """The set of one new hazard."""
        self.hazards[place := self.arguments + len(self.hazards)] = Hazard(cause, clauses)
        return 1 << place

    def add(self, cause: Cause, clauses: Sequence[Clause], key: Hashable) -> None:
        """What is being recorded depends on this hazard, which may be known by its key."""
        if not any(len(clause.rows) for clause in clauses):
            return
        if key not in self.known:
            self.known[key] = self.enter(cause, clauses)
        self.reached |= self.known[key]

    def among(self, hazards: int) -> dict[int, Hazard]:
        """The program's own, but for those that are cleared."""
        return {
            place: self.hazards[place] for place in places(hazards & ~self.cleared) if place >= self.arguments
        }

    @contextlib.contextmanager
    def nested(self, levels: int = 1) -> Iterator[None]:
        self.depth += levels
        try:
            yield
        finally:
            self.depth -= levels

    @contextlib.contextmanager
    def discarding_nothing(self) -> Iterator[None]:
        """Around steps that use every entry that they make, so that following marks would be in vain."""
        before, self.follows_marks = self.follows_marks, False
        try:
            yield
        finally:
            self.follows_marks = before

    @contextlib.contextmanager
    def unmarked(self) -> Iterator[None]:
        """Around steps whose stray results their caller discards."""
        before = self.marks.copy()
        yield
        self.marks = before


def places(members: int) -> list[int]:
    """Of the bits that are set."""
    found = []
    while members:
        found.append(members.bit_length() - 1)
        members ^= 1 << found[-1]
    return found[::-1]
