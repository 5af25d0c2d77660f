"""The checks that are on in every test: each program's structure, who reveals, and the ledger of draws."""

import contextlib
import inspect
import traceback
import weakref
from collections import defaultdict
from unittest import mock

from protocols.crypto import extension, silent
from protocols.defaults import Protocol
from protocols.four_party import FourParty
from protocols.masked import Masked
from protocols.runtime.executor import Program
from protocols.runtime.streams import Streams
from protocols.two_party import TwoParty
from tests.privacy import four_structure, pair_structure, structure
from tests.privacy.structure import Leak

_MARK_BYTES = 8

# The modules that may open a value. A new one needs its argument in docs/protocol.md.
_REVEALERS = {
    "hal.ops.boundary",
    "hal.ops.evidence",
    "hal.ordering.counting",
    "hal.ordering.quicksort",
    "spu_kernels.compiler.lowering.control",
}


class Watch:
    def __init__(self):
        self.leaks = []  # kept as well as raised, in case a test or a thread swallows the exception
        self.keeps_ledger = True
        self._ledger = defaultdict(set)  # by party: how each of its draws began
        self._secret_graphs = weakref.WeakKeyDictionary()  # with the helper of each

    def reset(self):
        """Returns the leaks since the last call."""
        leaks, self.leaks, self.keeps_ledger = self.leaks, [], True
        self._ledger.clear()
        return leaks

    @contextlib.contextmanager
    def installed(self):
        with (
            _after(Protocol, "__init__", self._note_protocol),
            _after(Program, "__init__", self._check_program),
            _after(Masked, "reveal", self._check_revealer),
            _after(TwoParty, "reveal", self._check_revealer),
            _after(FourParty, "reveal", self._check_revealer),
            _after(Streams, "draw", self._enter_draw),
            _after(extension, "receive", self._enter_extension),
            _after(silent, "expand", self._enter_trees),
        ):
            yield self

    def _note_protocol(self, _, protocol, *args, **kwargs):
        if isinstance(protocol, Masked | TwoParty | FourParty):
            self._secret_graphs[protocol.graph] = protocol.helper

    def _check_program(self, _, program, graph, *args, **kwargs):
        if graph in self._secret_graphs:
            try:
                if (helper := self._secret_graphs[graph]) is not None:
                    structure.check(graph, helper, program.steps)
                elif len(graph.parties) == 2:
                    pair_structure.check(program.steps)
                else:
                    four_structure.check(program)
            except Leak as leak:
                self._report(leak)

    def _check_revealer(self, *args, **kwargs):
        modules = (frame.f_globals["__name__"] for frame, _ in traceback.walk_stack(inspect.currentframe()))
        caller = next(module for module in modules if module not in (__name__, "hal.ops.routine"))
        if caller.partition(".")[0] in ("protocols", "hal", "spu_kernels") and caller not in _REVEALERS:
            self._report(Leak(f"{caller} makes a reveal that is not declared"))

    def _report(self, leak):
        self.leaks.append(leak)
        raise leak

    def _enter_draw(self, random, streams, group, *args, **kwargs):
        """Judges by the bytes, not by the position asked for, so that a fault in keying shows too."""
        if self.keeps_ledger and len(random) >= _MARK_BYTES:
            marks, mark = self._ledger[frozenset(streams._keys)], random[:_MARK_BYTES].tobytes()
            if mark in marks:
                self._report(Leak(f"a position in the stream of parties {sorted(group)} is drawn twice"))
            marks.add(mark)

    def _enter_extension(self, result, *_):
        self._enter_transfers("extension", {result[1][0].tobytes()})

    def _enter_trees(self, _, span, base, nonce, message, delta=None):
        """A tree is known by the base transfer at its root."""
        if delta is not None:
            roots = base[span.lpn.dimension :: span.lpn.depth][span.first : span.first + span.trees]
            self._enter_transfers("trees", {root.tobytes() for root in roots})

    def _enter_transfers(self, source, marks):
        if self.keeps_ledger:
            if marks & self._ledger[source]:
                self._report(Leak(f"a transfer from the {source} is used twice"))
            self._ledger[source] |= marks


def _after(owner, name, listener):
    """Calls `listener(result, *arguments)` after each call of a method."""
    method = getattr(owner, name)

    def heard(*args, **kwargs):
        result = method(*args, **kwargs)
        listener(result, *args, **kwargs)
        return result

    return mock.patch.object(owner, name, heard)
