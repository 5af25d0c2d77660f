"""Compiles once for calls that differ only in their public values, such as a rate or a batch.

A first call is compiled for its constants, which is cheapest to run. Those that then change become
parameters, unless that would cost rounds or precision. Every party sees the same calls, and so decides alike.
"""

import contextlib
import functools
import hashlib
import threading
from collections import OrderedDict, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from protocols.errors import Error
from protocols.runtime import Program, Traffic, traffic
from spu_kernels.compiler import pipeline
from spu_kernels.compiler.arrays import to_hal
from spu_kernels.compiler.parameters import constants_of, with_parameters
from spu_kernels.compiler.pipeline import Executable, Request

Bound = tuple[Executable, Sequence[Any]]  # with the value of each of its parameters

_FUNCTIONS = 32  # that a session remembers
_ATTEMPTS = 6  # at a general program, for one function
_MORE_ROUNDS, _MORE_BYTES = 1.05, 1.3  # than for constants, at most
_FEW_BYTES = 1 << 12  # so many more are never worth a compilation


class _General(NamedTuple):
    groups: list[list[int]]  # for each parameter, the places of the constants that it stands for
    executable: Executable
    cost: Traffic


@dataclass
class _History:
    """Of the calls that have one outline."""

    first: bytes  # the fingerprint of the first call
    marks: list[bytes]  # and of each of its constants
    program: Program  # the first call's
    varying: set[int] = field(default_factory=set)
    generals: list[_General] = field(default_factory=list)
    attempts: int = 0

    @functools.cached_property
    def cost(self) -> Traffic:
        """The most that a program for constants has had. Counted late: a long loop takes long to count."""
        return traffic(self.program.rehearse())

    def admits(self, general: _General) -> bool:
        cost, is_exact = general.cost, not general.executable.compiled.program.estimated
        is_cheap = (
            cost.rounds <= _MORE_ROUNDS * self.cost.rounds
            and cost.bytes <= _MORE_BYTES * self.cost.bytes + _FEW_BYTES
        )
        return is_cheap and (is_exact or self.program.estimated)


class SpecialisationCache:
    """A session has its own, since what it decides depends on the calls so far."""

    def __init__(self) -> None:
        self._histories: OrderedDict[Hashable, _History] = OrderedDict()
        self._lock = threading.Lock()

    def bind(self, request: Request) -> Bound:
        key = request.fingerprint.outline, request.fingerprint.lines, request.source, request.layouts
        with self._lock:
            history = self._histories[key] = self._histories.get(key) or _first(request)
            self._histories.move_to_end(key)
            while len(self._histories) > _FUNCTIONS:
                self._histories.popitem(last=False)
            if request.fingerprint.program == history.first:
                return pipeline.compile_once(request), ()
            return _general(request, history) or _special(request, history)


def _first(request: Request) -> _History:
    program = pipeline.compile_once(request).compiled.program
    return _History(request.fingerprint.program, list(map(_mark, _arrays(request))), program)


def _special(request: Request, history: _History) -> Bound:
    executable = pipeline.compile_once(request)
    cost = traffic(executable.compiled.program.rehearse())
    history.cost = Traffic(max(cost.rounds, history.cost.rounds), max(cost.bytes, history.cost.bytes))
    return executable, ()


def _general(request: Request, history: _History) -> Bound | None:
    arrays = _arrays(request)
    history.varying |= {
        i for i, x in enumerate(arrays) if i not in history.varying and _mark(x) != history.marks[i]
    }
    # Scalars that change together are one parameter, so that the steps of an unrolled loop stay alike.
    classes = {
        i: i if arrays[i].ndim else (history.marks[i], arrays[i].dtype, arrays[i].tobytes())
        for i in sorted(history.varying)
    }
    history.generals = [each for each in history.generals if sum(map(len, each.groups)) == len(classes)]
    for general in history.generals:
        if all(classes[i] == classes[group[0]] for group in general.groups for i in group):
            with contextlib.suppress(Error):  # the program for constants will say what is wrong
                values = general.executable.parameters.evaluate([arrays[own[0]] for own in general.groups])
                if values is not None:
                    return (general.executable, values) if history.admits(general) else None
    if history.attempts < _ATTEMPTS:
        history.attempts += 1
        with contextlib.suppress(Error):
            history.generals.append(general := _compile(request, classes, arrays))
            if history.admits(general):
                return general.executable, [each.example for each in general.executable.parameters.all]
    return None


def _compile(request: Request, classes: dict[int, Any], arrays: Sequence[np.ndarray]) -> _General:
    constants, alike = constants_of(request.jaxpr), defaultdict(list)
    for place, key in classes.items():
        aval = constants[place][1]
        alike[key, aval.dtype, aval.weak_type].append(place)
    groups = list(alike.values())
    general = replace(request, jaxpr=with_parameters(request.jaxpr, groups))
    executable = pipeline.compile(general, [arrays[group[0]] for group in groups])
    return _General(groups, executable, traffic(executable.compiled.program.rehearse()))


def _arrays(request: Request) -> list[np.ndarray]:
    return [to_hal(value, aval.dtype) for value, aval in constants_of(request.jaxpr)]


def _mark(array: np.ndarray) -> bytes:
    return hashlib.sha256(array.tobytes()).digest()
