"""An owner that aligns its input for a product shows no more of it than when it first shared it."""

import jax.numpy as jnp
import numpy as np
import pytest

import spu_kernels as sk
from hal.floats import movement
from hal.floats.blocks import form
from protocols.masked.parties import Parties
from spu_kernels.compiler.passes.blocks import plan
from tests.privacy import structure
from tests.privacy.scenarios import assert_private, reals, running
from tests.privacy.structure import Leak

SECRETS = reals([[0] * 3], [[0]] * 3), reals([[np.nan, 3e38, -1e-30]], [[-np.inf], [7], [1e-20]])


@pytest.fixture(autouse=True)
def _small_products_are_blocks(monkeypatch, watch):
    monkeypatch.setattr(plan, "FEW_TERMS", 0)
    watch.keeps_ledger = False
    yield
    watch.leaks.clear()


def product(bandwidth):
    """On a network of its own, so that no cache holds another test's program."""
    return running(jnp.matmul, *SECRETS, numbers="float", network=sk.Network(0.02, bandwidth))


@pytest.mark.slow
@pytest.mark.parametrize("party", ["alice", "bob", "carol"])
def test_views_of_a_product_do_not_tell_two_secrets_apart(party):
    assert_private(product(9e7), [party])


def vast(bandwidth):
    """The weights are one limb, the mask of the vector is dealt again, and a row is read from its owner."""
    weights = np.float32(np.resize([np.nan, 3e38, -1e-30, -np.inf, 7], (8, 64)))
    secrets = (np.int32(0), np.zeros((8, 64), np.float32)), (np.int32(5), weights)
    network = sk.Network(0.02, bandwidth)
    return running(lambda i, w: w[i, :8] @ w, *secrets, numbers="float", network=network)


@pytest.fixture
def _small_weights_are_vast(monkeypatch):
    monkeypatch.setattr(plan, "_VAST", 0)
    monkeypatch.setattr(plan, "_SIDES", range(8, 100))
    monkeypatch.setattr(movement, "_LARGE", 0)


@pytest.mark.slow
@pytest.mark.usefixtures("_small_weights_are_vast")
@pytest.mark.parametrize("party", ["alice", "bob", "carol"])
def test_views_of_a_product_with_vast_weights_do_not_either(party):
    assert_private(vast(8e7), [party])


@pytest.mark.usefixtures("_small_weights_are_vast")
def test_the_structural_check_catches_a_mask_that_is_dealt_whole(monkeypatch):
    def deal(parties, ring, value, width, drawer=None, sound=Parties.deal):
        if drawer is None:
            return sound(parties, ring, value, width)
        graph, other = parties.graph, 1 - drawer
        whole = graph.send(ring, value, parties.helper, other, width, "preprocessing")
        return graph.each(value.shape, {drawer: ring.zeros(value.shape), other: whole})

    monkeypatch.setattr(Parties, "deal", deal)
    with pytest.raises(Leak, match="no fresh mask"):
        assert_private(vast(8e7 + 1), ["alice"])


def unmasked_exponents(monkeypatch):
    def shared(clear, context, ring, function, sound=form.Clear.shared):
        if ring is not context.ring or clear.array.size > 1:
            return sound(clear, context, ring, function)
        graph, elements = context.graph, context.graph.local(function, (1, 1), clear.array)
        copies = {
            party: elements
            if party == clear.owner
            else graph.send(ring, elements, clear.owner, party, 64, "input")
            for party in context.protocol.parties.computing
        }
        return context.protocol._difference(ring, graph.each((1, 1), copies), ring.zeros((1, 1)))

    monkeypatch.setattr(form.Clear, "shared", shared)


def test_the_structural_check_catches_exponents_sent_in_the_clear(monkeypatch):
    unmasked_exponents(monkeypatch)
    with pytest.raises(Leak, match="no fresh mask"):
        assert_private(product(9e7 + 1), ["alice"])


@pytest.mark.slow
def test_the_views_show_them(monkeypatch):
    unmasked_exponents(monkeypatch)
    monkeypatch.setattr(structure, "check", lambda *_: None)
    with pytest.raises(Leak, match="depends on the secret"):
        assert_private(product(9e7 + 2), ["alice"])
