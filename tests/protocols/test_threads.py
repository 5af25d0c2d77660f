"""Threads change no result."""

import threading

import jax
import numpy as np
import pytest

import spu_kernels as sk
from protocols.ring import RING64, threads
from protocols.runtime import Streams
from tests import fixed
from tests.fixed import assert_matches_jax
from tests.support import grid


@pytest.fixture
def eager(monkeypatch):
    """Everything is cut into parts, however small."""
    monkeypatch.setattr(threads, "LEAST_WORK", 4)
    monkeypatch.setattr(threads, "_idle", lambda: 2 * bool(getattr(threads._here, "team", None)))


@pytest.mark.parametrize("options", [{}, {"ring": 128}, {"protocol": "two_party"}])
@pytest.mark.slow
def test_programs_in_parts(eager, options):
    def program(x, w):
        return jax.nn.softmax(jax.nn.gelu(x @ w)), (x[:, None] < w.T).sum(0), (w.T @ x.T).max(1)

    assert_matches_jax(program, grid(0, 333, 7), grid(1, 7, 9), threads=3, **options)


@pytest.mark.parametrize("size", [0, 15, 1000, 1_000_003])
def test_a_draw_is_the_same_in_parts(eager, size, watch):
    watch.keeps_ledger = False

    def draw(count):
        group = frozenset({0})
        with threads.using(count):
            return Streams({group: bytes(32)}, b"").draw(group, b"", 1, 2, size)

    np.testing.assert_array_equal(draw(1), draw(3))


@pytest.mark.parametrize("shapes", [((9, 5, 4), (9, 4, 3)), ((1, 40, 4), (1, 4, 9)), ((2, 3, 4), (1, 4, 50))])
def test_a_matrix_product_is_cut_along_any_axis(eager, shapes):
    x, y = (np.random.default_rng(0).integers(0, 2**64, shape, np.uint64) for shape in shapes)
    with threads.using(3):
        np.testing.assert_array_equal(RING64.matmul(x, y), x @ y)


def test_tasks_run_at_once_and_an_error_reaches_the_caller():
    both = threading.Barrier(2, timeout=60)
    with threads.using(2):
        assert sorted(threads.together([both.wait, both.wait])) == [0, 1]
        with pytest.raises(ZeroDivisionError):
            threads.together([int, lambda: 1 / 0])


def test_the_option():
    assert fixed.simulate()._engine.options.threads == threads.usable_cores()
    for wrong in (0, -1, 1.5, "2"):
        with pytest.raises(sk.ConfigError, match="threads must be"):
            fixed.simulate(threads=wrong)
