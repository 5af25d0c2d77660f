"""Faults that leave every answer right. Each is planted, and must be noticed."""

import functools
import operator

import jax.numpy as jnp
import numpy as np
import pytest

import spu_kernels as sk
from protocols.crypto import flooding, pads, rlwe, symmetric
from protocols.crypto.pads import Elements
from protocols.ring import PLANES, RING64
from protocols.two_party import lookup, products, transfers
from protocols.two_party.pair import PARTIES, Pair
from tests.privacy.structure import Leak
from tests.privacy.test_plantings import options  # noqa: F401 - a fixture
from tests.support import grid
from tests.two_party import checks

PROGRAMS = {
    "few products": (lambda x: x * x[::-1] * x, grid(0, 4)),
    "many products": (lambda x: x * x[::-1] * x, grid(0, 4000)),
    "matrix product": (lambda x: x @ x, grid(0, 40, 40)),
    "comparisons": (lambda x: (x < 0, x < x[::-1]), grid(0, 2000)),
    "table": (jnp.tanh, grid(0, 4)),
    "shuffle": (jnp.sort, grid(0, 200)),
}


def transfer_used_twice(monkeypatch):
    monkeypatch.setattr(transfers.Transfers, "request", functools.cache(transfers.Transfers.request))


def tree_used_twice(monkeypatch):
    def claim(iteration, count, spare=0, sound=transfers._Iteration.claim):
        return sound(iteration, count, spare)._replace(first=0)

    monkeypatch.setattr(transfers._Iteration, "claim", claim)


def nonce_used_twice(monkeypatch):
    monkeypatch.setattr(Pair, "nonce", functools.cache(Pair.nonce))


def triple_used_twice(monkeypatch):
    def triples(pool, count, sound=products.Products._triples):
        pool._used = 0
        return sound(pool, count)

    monkeypatch.setattr(products.Products, "_triples", triples)


def mask_from_the_common_key(monkeypatch):
    def private(pair, ring, shape, party, sound=Pair.private):
        if shape == symmetric.SEED_SHAPE and ring is PLANES:
            return sound(pair, ring, shape, party)
        return pair.graph.at(party, pair.graph.draw(ring, shape, frozenset(PARTIES)))

    monkeypatch.setattr(Pair, "private", private)


def seed_from_the_common_key(monkeypatch):
    monkeypatch.setattr(Pair, "seed", lambda pair, party: pair.graph.at(party, pair.nonce()))


def pad_that_cancels(monkeypatch):
    def hidden(pair, ring, value, pad, *others, sound=Pair.hidden, **keywords):
        both = pair.graph.local(lambda value, _: value, pad.shape, value, pad)
        return sound(pair, ring, both, pad, *others, **keywords)

    monkeypatch.setattr(Pair, "hidden", hidden)


def base_that_cancels(monkeypatch):
    def hidden(pair, ring, value, pad, *others, sound=Pair.hidden, **keywords):
        if ring is RING64:
            base = pair.graph.local(operator.getitem, pad.shape, pad.operands[0], 0)
            value = pair.graph.local(ring.subtract, pad.shape, value, base)
        return sound(pair, ring, value, pad, *others, **keywords)

    monkeypatch.setattr(Pair, "hidden", hidden)


def narrow_index_mask(monkeypatch):
    def opened(pair, ring, shares, masks, width=None, sound=Pair.opened):
        is_index = any(isinstance(getattr(mask, "function", None), lookup.Spelled) for mask in masks)
        return sound(pair, ring, shares, masks, width + 1 if is_index else width)

    monkeypatch.setattr(Pair, "opened", opened)


@pytest.mark.parametrize(
    ("plant", "program", "complaint"),
    [
        (transfer_used_twice, "few products", "a second time"),
        (transfer_used_twice, "shuffle", "a second time"),
        (tree_used_twice, "comparisons", "from the trees is used twice"),
        (nonce_used_twice, "few products", "from the extension is used twice"),
        (triple_used_twice, "many products", "a second time"),
        (mask_from_the_common_key, "many products", "no pad that its receiver lacks"),
        (mask_from_the_common_key, "matrix product", "no pad that its receiver lacks"),
        (mask_from_the_common_key, "table", "no pad that its receiver lacks"),
        (seed_from_the_common_key, "few products", "no seed that its receiver lacks"),
        (pad_that_cancels, "comparisons", "depends on its own pad"),
        (base_that_cancels, "few products", "depends on its own pad"),
        (narrow_index_mask, "table", "no pad that its receiver lacks"),
    ],
)
def test_the_watch_catches(plant, program, complaint, monkeypatch, options):  # noqa: F811
    function, x = PROGRAMS[program]
    plant(monkeypatch)
    with pytest.raises(Leak, match=complaint):
        sk.secure(function, protocol="two_party", **{"numbers": "fixed"} | options)(x)


@pytest.mark.parametrize("count", [1000, 100_000])
def test_an_unhashed_pad_is_caught(count, monkeypatch):
    monkeypatch.setattr(pads, "hashed", lambda _, blocks: blocks)
    [(base, difference, chosen, choice)] = checks.transfers([Elements(RING64, (count,))])
    np.testing.assert_array_equal(chosen, base + choice * difference)
    with pytest.raises(Leak, match="the pads repeat"):
        checks.assert_pads_are_independent(base, difference)


def no_flooding(monkeypatch):
    def flood(*arguments, sound=flooding.flood):
        rows, weights = sound(*arguments)
        return np.zeros_like(rows), weights

    monkeypatch.setattr(flooding, "flood", flood)


def flood_with_edges(monkeypatch):
    def flood(*arguments, sound=flooding.flood):
        rows, weights = sound(*arguments)
        return rows, [4 * weight for weight in weights]

    monkeypatch.setattr(flooding, "FLOOD_TERMS", 1)
    monkeypatch.setattr(flooding, "flood", flood)


def no_encryption_of_zero(monkeypatch):
    monkeypatch.setattr(rlwe.Scheme, "_with_new_zero", lambda scheme, _, x, __: scheme.basis.coefficients(x))


@pytest.mark.parametrize(
    ("plant", "complaint"),
    [(no_flooding, "not flooded"), (flood_with_edges, "not flooded"), (no_encryption_of_zero, "a reply's a")],
)
def test_a_reply_that_tells_is_caught(plant, complaint, monkeypatch):
    plant(monkeypatch)
    with pytest.raises(Leak, match=complaint):
        checks.assert_replies_hide_the_factor(64)


@pytest.mark.parametrize("plant", [no_flooding, flood_with_edges])
def test_a_mask_that_tells_is_caught(plant, monkeypatch):
    plant(monkeypatch)
    with pytest.raises(Leak, match="not masked"):
        checks.assert_masks_hide_the_products(64)
