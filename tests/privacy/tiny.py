"""Runs a gadget on a ring of a few bits, with one array element for each outcome of all its draws."""

import math
from unittest import mock

import numpy as np

from protocols.boolean.comparators import Tree
from protocols.costs import NETWORKS
from protocols.masked import Masked, trees
from protocols.ring import BIT, PLANES, RING64, bits_to_planes, planes_to_bits
from protocols.runtime import executor
from protocols.runtime.graph import Draw, Graph, Local, Send
from protocols.transports.simulator import Simulator

PARTIES, HELPER = range(3), 2
_MAX_RANDOM_BITS = 20


class TinyRing(type(RING64)):
    """The integers modulo 2^bits, one to a word."""

    def __init__(self, bits):
        self.bits = bits

    def _cut(self, x):
        return self.low_bits(x, self.bits)

    def constant(self, n):
        return np.array(n % (1 << self.bits), np.uint64)

    def add(self, x, y):
        return self._cut(super().add(x, y))

    def subtract(self, x, y):
        return self._cut(super().subtract(x, y))

    def negate(self, x):
        return self._cut(super().negate(x))

    def multiply(self, x, y):
        return self._cut(super().multiply(x, y))

    def shift_left(self, x, n):
        return self._cut(super().shift_left(x, n))

    def multiply_high(self, x, y):
        return self.shift_right(super().multiply(x, y), self.bits)

    def _accumulate(self, total, x):
        return self.add(total, x)

    def to_planes(self, x, width):
        return RING64.to_planes(x, width)

    def packed_size(self, count, width):
        return RING64.packed_size(count, width)

    def pack(self, x, width):
        return RING64.pack(x, width)

    def unpack(self, buffer, shape, width):
        return RING64.unpack(buffer, shape, width)


class Enumeration:
    """`gadget(protocol, *secrets)` gives a secret. It is opened, revealed to all, or left as it is."""

    def __init__(self, ring, gadget, inputs, ending):
        self._ring, self._gadget, self._inputs, self._ending = ring, gadget, inputs, ending
        self._record(64)
        self.random_bits = sum(self._width(draw) for draw in self._draws)
        assert 6 <= self.random_bits <= _MAX_RANDOM_BITS
        self._record(1 << self.random_bits)
        outcomes, self._drawn = np.arange(self._size, dtype=np.uint64), {}
        for draw in self._draws:
            self._drawn[draw], outcomes = self._take(draw, outcomes), outcomes >> np.uint64(self._width(draw))

    def run(self, *secrets):
        """The result for each outcome, and each party's views as sorted numbers: their exact distribution."""
        arrays = [np.full(self._size, x, ring.dtype) for x, (ring, _) in zip(secrets, self._inputs)]

        def converse(party):
            own = [x if party.rank == owner else None for x, (_, owner) in zip(arrays, self._inputs)]
            return self._program.replay(party, own)

        with mock.patch.object(executor, "_draw", lambda draw, *_: self._drawn[draw]):
            held = Simulator(len(PARTIES), False).execute({}, converse)
        result = self._protocol.reconstruct(self._result.ring, [held[party][:1] for party in PARTIES])
        return result, [self._view(held[party][-len(self._seen) :]) for party in PARTIES]

    def _record(self, size):
        graph = Graph(len(PARTIES))
        self._size, self._protocol = size, Masked(graph, self._ring, NETWORKS["wan"], HELPER)
        protocol = self._protocol
        arguments = [graph.argument((size,), frozenset({owner})) for _, owner in self._inputs]
        secrets = [protocol.share(ring, x, owner) for x, (ring, owner) in zip(arguments, self._inputs)]
        with mock.patch.object(trees, "choose_tree", lambda *_, **__: Tree(2, 2)):
            self._result = result = self._gadget(protocol, *secrets)
        results = protocol.parts(result, ready=False)
        if self._ending == "open":
            results += [result.clean().known, result.clean().mask.value]
        elif self._ending == "reveal":
            results.append(protocol.reveal(result, PARTIES, result.ring.bits))
        steps = executor.Program(graph, arguments, results).steps
        work = dict.fromkeys(tensor for step in steps for own in step.work.values() for tensor in own)
        self._draws = sorted((tensor for tensor in work if isinstance(tensor, Draw)), key=lambda x: x.index)
        messages = [x for x in work if isinstance(x, Local) and isinstance(x.operands[0], Send)]
        self._seen = [*self._draws, *messages]
        self._program = executor.Program(graph, arguments, [*results, *self._seen])

    @staticmethod
    def _ring_of(tensor):
        return tensor.ring if isinstance(tensor, Draw) else tensor.function.__self__

    def _width(self, tensor):
        """Its bits for each outcome."""
        return tensor.size * self._ring_of(tensor).bits // self._size

    def _take(self, draw, outcomes):
        bits = 1 if draw.ring in (BIT, PLANES) else draw.ring.bits
        shifts = np.arange(0, self._width(draw), bits, np.uint64)[:, np.newaxis]
        rows = (outcomes >> shifts) & np.uint64((1 << bits) - 1)
        rows = bits_to_planes(rows.astype(bool)) if draw.ring is PLANES else rows.astype(draw.ring.dtype)
        return (rows.T if draw.shape[0] == self._size else rows).reshape(draw.shape)

    def _view(self, arrays):
        code, used = np.zeros(self._size, np.uint64), 0
        for tensor, array in zip(self._seen, arrays):
            if array is not None:
                if self._ring_of(tensor) is PLANES:
                    array = planes_to_bits(array, self._size)
                bits = self._width(tensor) * self._size // math.prod(array.shape)
                for row in (array.T if len(array) == self._size else array).reshape(-1, self._size):
                    code, used = code << np.uint64(bits) | row, used + bits
        assert used <= 64
        return np.sort(code)
