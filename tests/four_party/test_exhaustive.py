"""On tiny rings, over every draw that a cheater lacks: its view and its stop do not depend on the secrets."""

import contextlib
import itertools
from unittest import mock

import numpy as np
import pytest

from protocols.boolean.comparators import Tree
from protocols.costs import NETWORKS
from protocols.defaults import Fraction
from protocols.errors import CheatingError
from protocols.four_party import FourParty, checked, evaluation, shares
from protocols.ring import BIT, PLANES, bits_to_planes, planes_to_bits
from protocols.runtime import Graph, Program, executor
from protocols.runtime.graph import Draw, Send
from tests.four_party.cheater import PARTIES, Rigged, unchanged
from tests.four_party.test_cheating import delayed_send
from tests.privacy.structure import Leak
from tests.privacy.tiny import TinyRing

MOST_BITS = 18
GADGETS = {  # with the bits of the ring
    "two products": (2, lambda p, x, y: p.multiply(p.multiply(x, y), y)),
    "truncation": (3, lambda p, x, y: p.truncate(x, Fraction(p.ring.constant(4), 2), False)),
    "sign": (2, lambda p, x, y: p._at(p.signs(p.subtract(x, y), [p.ring.constant(0)], 2), 0)),
    "zero test and conversion": (1, lambda p, x, y: p.convert(p.is_zero(p.subtract(x, y), 1))),
    "conversion and selection": (1, lambda p, x, y: p.multiply(p.convert(p._at(p.bits(x, 1), 0)), y)),
}


class Enumeration:
    """An array element for each outcome of the draws that the cheater lacks. Its own draws are fixed."""

    def __init__(self, bits, gadget, cheater):
        self._ring, self._gadget, self._cheater = TinyRing(bits), gadget, cheater
        self._record(64)
        hidden = sum(self._rows(x) * self._bits(x.ring) for x in self._draws if cheater not in x.holders)
        assert hidden <= MOST_BITS
        self._record(max(1 << hidden, 64))
        outcomes, random, self._drawn = np.arange(self._size, dtype=np.uint64), np.random.default_rng(0), {}
        for draw in self._draws:
            width, rows = self._bits(draw.ring), []
            for _ in range(self._rows(draw)):
                if cheater in draw.holders:
                    rows.append(np.full(self._size, random.integers(1 << width), np.uint64))
                else:
                    outcomes, row = np.divmod(outcomes, np.uint64(1 << width))
                    rows.append(row)
            array = (
                bits_to_planes(np.array(rows, bool))
                if draw.ring is PLANES
                else np.array(rows, draw.ring.dtype)
            )
            self._drawn[draw] = array.reshape(draw.shape)

    def _record(self, size):
        graph, self._size = Graph(4), size
        self._protocol = four = FourParty(graph, self._ring, NETWORKS["wan"], None)
        self._owners = [(self._cheater + step) % 4 for step in (1, 2)]
        arguments = [graph.argument((size,), frozenset({owner})) for owner in self._owners]
        with mock.patch.object(evaluation, "choose_tree", lambda *_: Tree(2, 2)):
            result = self._gadget(
                four, *(four.share(self._ring, *each) for each in zip(arguments, self._owners))
            )
        self._program = Program(graph, arguments, four.parts(result, True))
        work = {x for step in self._program.steps for own in step.work.values() for x in own}
        self._draws = sorted((x for x in work if type(x) is Draw), key=lambda x: x.index)

    def _bits(self, ring):
        return 1 if ring in (BIT, PLANES) else ring.bits

    def _rows(self, tensor):
        return tensor.size * (64 if getattr(tensor, "ring", None) is PLANES else 1) // self._size

    def sends(self, sender):
        """In the order in which `Rigged` sees them."""
        for step in self._program.steps:
            own = [x for x in step.sends if x.sender == sender]
            for receiver in dict.fromkeys(x.receiver for x in own):
                yield from (x for x in own if x.receiver == receiver)

    def attacks(self):
        """None; and for each of the cheater's messages, each error that it might add to every element."""
        yield unchanged
        for number, send in enumerate(self.sends(self._cheater)):
            ring, shape, width = self._form(send)
            for error in range(1, 1 << min(self._bits(ring), width)):
                step = ring.constant(-1 if ring is PLANES else error)

                def alter(at, piece, number=number, ring=ring, shape=shape, width=width, step=step):
                    return (
                        ring.pack(ring.add(ring.unpack(piece, shape, width), step), width)
                        if at == number
                        else piece
                    )

                yield alter

    @staticmethod
    def _form(send):
        while type(send) is Send:
            [send] = send.operands
        return send.function.__self__, send.operands[0].shape, send.operands[1]

    def view(self, secrets, alter):
        """Who has stopped, and a number for each outcome that stands for all that the cheater was sent."""
        run, arrays = Rigged(self._cheater, alter), [np.full(self._size, x, np.uint64) for x in secrets]

        def converse(party):
            return self._program.replay(
                party, [x if party.rank == at else None for x, at in zip(arrays, self._owners)]
            )

        with (
            mock.patch.object(executor, "_draw", lambda draw, *_: self._drawn[draw]),
            contextlib.suppress(CheatingError),
        ):
            run.execute({}, converse)
        code = np.zeros(self._size, np.uint64)
        for sender in PARTIES:
            for send, (receiver, piece) in zip(self.sends(sender), run.sent[sender]):
                if receiver == self._cheater:
                    ring, shape, width = self._form(send)
                    array = ring.unpack(piece, shape, width)
                    for row in (planes_to_bits(array, self._size) if ring is PLANES else array).reshape(
                        -1, self._size
                    ):
                        code = code * np.uint64(0x9E3779B97F4A7C15) + row
        return (
            frozenset(run.stopped),
            tuple(len(run.sent[party]) for party in PARTIES),
            np.sort(code).tobytes(),
        )


@pytest.fixture(autouse=True)
def _whole_vouchers(monkeypatch, watch):
    """A witness sends the whole message, which shows no less than its hash."""
    monkeypatch.setattr(checked, "_HASH_BYTES", 1 << 30)
    watch.keeps_ledger = False


def require_one_view(name, cheater):
    bits, gadget = GADGETS[name]
    enumeration, secrets = (
        Enumeration(bits, gadget, cheater),
        list(itertools.product(range(1 << bits), repeat=2)),
    )
    for count, alter in enumerate(enumeration.attacks()):
        if len({enumeration.view(each, alter) for each in secrets}) > 1:
            raise Leak("a cheater's view depends on the secrets")
        stops = enumeration.view(secrets[0], alter)[0]
        assert bool(stops) == bool(count)


@pytest.mark.parametrize("cheater", PARTIES)
@pytest.mark.parametrize("name", GADGETS)
@pytest.mark.slow
@pytest.mark.one_in(5)
def test_a_cheater_s_view_is_the_same_for_all_secrets(name, cheater):
    require_one_view(name, cheater)


def test_the_enumeration_catches_a_delayed_check(monkeypatch):
    """A party that computes on a false share differs from its witness by a multiple of another share."""
    monkeypatch.setattr(shares, "joint_send", delayed_send)
    monkeypatch.setattr("tests.privacy.four_structure.check", lambda _: None)
    with pytest.raises(Leak, match="depends on the secrets"):
        for cheater in PARTIES:
            require_one_view("two products", cheater)
