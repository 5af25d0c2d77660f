"""The structural check: every message of a program is a one-time pad, or a re-randomised reveal.

Messages are taken in the order they were recorded. A draw is *fresh* for a message if it is added to the
payload, and neither the rest of that payload nor any earlier message depends on it. If a coalition lacks a
fresh draw of each message it receives, those messages are uniform and independent, whatever the secrets.
docs/protocol.md has the argument.
"""

import functools
import itertools
from collections import defaultdict

from protocols.crypto import dpf
from protocols.masked.reserved import Expansion
from protocols.ring import IntegerRing
from protocols.runtime.graph import Argument, Block, Draw, Each, Local, Send, Tensor

_SIGNS = {"add": (1, 1), "subtract": (1, -1), "negate": (-1,)}


class Leak(AssertionError):
    """A party could learn something that it must not."""


@functools.cache
def coalitions(party_count, helper):
    """Who may pool their views: the helper alone, or computing parties short of all of them."""
    computing = [party for party in range(party_count) if party != helper]
    groups = (itertools.combinations(computing, size) for size in range(1, len(computing)))
    return [frozenset({helper}), *map(frozenset, itertools.chain.from_iterable(groups))]


def check(graph, helper, steps):
    """Raises `Leak` at the first message that the argument does not cover."""
    seeds = {x.operands[0] for x in graph.tensors if _is_expansion(x) and type(x.operands[0]) is Argument}
    audit = _Audit(len(graph.parties), helper, seeds)
    for send in sorted((send for step in steps for send in step.sends), key=lambda send: send.index):
        ring = packing_ring(send)
        if send.purpose == "reveal":
            audit.check_reveal(send, ring)
        else:
            audit.check_padded(send, ring)


def fail(send, fault):
    raise Leak(f"{send.source}: the {send.purpose} from party {send.sender} to {send.receiver} {fault}")


def copy_at(party, data):
    while type(data) is Each:
        data = data.parts.get(party)
    return data


def _is_expansion(data):
    return type(data) is Local and isinstance(data.function, Expansion)


def packing_ring(send):
    packed = send.operands[0]
    ring = getattr(getattr(packed, "function", None), "__self__", None)
    if ring is None or packed.function != ring.pack or packed.operands[1] != send.width:
        fail(send, "is not cut to its width")
    if copy_at(send.sender, packed.operands[0]) is not copy_at(send.sender, send.payload):
        fail(send, "does not carry its payload")
    return ring


class _Audit:
    def __init__(self, party_count, helper, seeds):
        self._seeds = seeds  # of reserved masks: each counts as a draw, as does its expansion
        self._nonces = set()  # of keys: they are public
        self._parties, self._helper = range(party_count), helper
        self._spent = set()  # the draws that messages so far depend on
        self._walked = [set() for _ in self._parties]  # by party: the tensors whose draws are all spent
        self._pads = {}  # of each payload, which may go to several receivers

    def check_padded(self, send, ring):
        if send.receiver == self._helper:
            fail(send, "reaches the helper, which may receive only reveals")
        key = copy_at(send.sender, send.payload), send.sender
        if not isinstance(key[0], Tensor):
            return  # a constant of the program
        if key[0] in self._nonces or getattr(key[0], "function", None) is dpf.make_keys:
            return self._check_keys(send, key[0])
        if key not in self._pads:
            [self._pads[key]] = self._spend(ring, send.payload, [send.sender])
        groups = frozenset(draw.holders for draw, count in self._pads[key].items() if count % 2)
        if exposed := _exposed(len(self._parties), self._helper, send.sender, send.receiver, groups):
            fail(send, f"has no fresh mask that parties {sorted(exposed)} lack")

    def _check_keys(self, send, keys):
        """A key is taken to be pseudorandom, if each party's root is fresh and the other party lacks it."""
        if keys in self._nonces or keys in self._pads:
            return
        _, *roots, nonce = keys.operands
        groups = {frozenset({party, self._helper}) for party in self._parties if party != self._helper}
        are_draws = all(type(each) is Draw and each not in self._spent for each in (*roots, nonce))
        if not are_draws or {root.holders for root in roots} != groups or nonce.holders != {self._helper}:
            fail(send, "is a key without fresh roots")
        self._spend_all(keys, self._helper)
        self._nonces.add(nonce)
        self._pads[keys] = {}

    def check_reveal(self, send, ring):
        """All parties' shares are taken together: their fresh draws must be sharings of zero."""
        if send.payload not in self._pads:
            pads = self._spend(ring, send.payload, self._parties)
            groups = set()
            for draw in set().union(*pads):
                counts = {party: own[draw] for party, own in enumerate(pads) if own.get(draw, 0) % 2}
                cancels = not isinstance(ring, IntegerRing) or sum(counts.values()) == 0
                if len(counts) == 2 and cancels and counts.keys() == draw.holders:
                    groups.add(draw.holders)
            self._pads[send.payload] = frozenset(groups)
        if exposed := _unmixed(len(self._parties), self._helper, send.receiver, self._pads[send.payload]):
            fail(send, f"is not re-randomised: parties {sorted(exposed)} see more than the sum")

    def _spend(self, ring, payload, parties):
        """For each party, the fresh draws in its copy of the payload, with their coefficients."""
        sums = [self._summands(ring, payload, party) for party in parties]
        pads = [{draw: count for draw, count in own.items() if draw not in self._spent} for own in sums]
        self._spent.update(*pads)
        return pads

    def _summands(self, ring, payload, party):
        """The draws that are added to the payload. Those that reach it in any other way are spent."""
        counts, stack, expanded = defaultdict(int), [(payload, 1)], set()
        walked = self._walked[party]
        while stack:
            data, sign = stack.pop()
            data = copy_at(party, data)
            # A smaller array would be broadcast, and cover several elements with each of its own.
            whole = isinstance(data, Tensor) and data.shape == payload.shape
            if whole and ((type(data) is Draw and data.ring is ring) or data in self._seeds):
                counts[data] += sign
            elif (
                whole
                and _is_expansion(data)
                and data.function.ring is ring
                and data.operands[0] in self._seeds
            ):
                counts[data.operands[0]] += sign
            elif whole and data not in walked and data not in expanded and (signs := _signs(ring, data)):
                expanded.add(data)
                stack += [(operand, sign * own) for operand, own in zip(data.operands, signs)]
            else:
                self._spend_all(data, party)
        walked |= expanded
        return counts

    def _spend_all(self, data, party):
        stack, walked = [data], self._walked[party]
        while stack:
            data = copy_at(party, stack.pop())
            kind = type(data)
            if kind is Draw or (kind is Argument and data in self._seeds):
                self._spent.add(data)
            elif isinstance(data, Tensor) and kind not in (Send, Argument) and data not in walked:
                walked.add(data)
                if kind is Block:
                    for operand, holder in itertools.product(data.operands, self._parties):
                        self._spend_all(operand, holder)
                else:
                    stack += data.operands


def _signs(ring, tensor):
    """Of the operands, if the tensor is their signed sum."""
    if type(tensor) is not Local or getattr(tensor.function, "__self__", None) is not ring:
        return None
    name = tensor.function.__name__
    return (1,) * len(tensor.operands) if name == "add_all" else _SIGNS.get(name)


@functools.cache
def _exposed(party_count, helper, sender, receiver, groups):
    """A coalition that overhears the message and holds a key of every one of these groups."""
    for coalition in coalitions(party_count, helper):
        if receiver in coalition and sender not in coalition and all(group & coalition for group in groups):
            return coalition
    return None


@functools.cache
def _unmixed(party_count, helper, receiver, pairs):
    """A coalition outside which these pairs do not connect all parties."""
    for coalition in coalitions(party_count, helper):
        others = set(range(party_count)) - coalition
        reached = {min(others)}
        for _ in others:
            reached.update(*(pair for pair in pairs if pair <= others and pair & reached))
        if receiver in coalition and reached != others:
            return coalition
    return None
