"""Only what the program asks for is opened, and a failure tells the peers nothing of the data."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import spu_kernels as sk
from spu_kernels.compiler import disclosure
from tests import fixed
from tests.deploy.parties import in_threads, new_cluster
from tests.fixed import assert_matches_jax
from tests.privacy.views import ring_elements

CONDITIONS, VALUES = np.array([True, False]), np.array([[1, 2], [3, 4]], np.float32)


def open_if(condition, x, opening=sk.reveal):
    return lax.cond(condition, opening, lambda x: x, x)


@jax.custom_vjp
def opened_on_the_way_back(x):
    return x


opened_on_the_way_back.defvjp(lambda x: (x, x), lambda x, cotangent: (cotangent * sk.reveal(x),))


def twice(array):
    return jnp.stack([array, array])


def hoisted(p, x):
    return lax.scan(lambda total, row: (total + jax.vmap(open_if)(p, row).sum(), None), 0.0, twice(x))[0]


BATCHED_BRANCHES = {
    "cond": jax.vmap(open_if),
    "integers": jax.vmap(lambda p, x: open_if(p, x.astype(jnp.int32))),
    "closure": jax.vmap(lambda p, x: lax.cond(p, lambda: sk.reveal(x * 2), lambda: x)),
    "switch": jax.vmap(lambda p, x: lax.switch(2 * p, [jnp.abs, jnp.negative, sk.reveal], x)),
    "jit inside": jax.vmap(lambda p, x: open_if(p, x, jax.jit(sk.reveal))),
    "jit outside": jax.jit(jax.vmap(open_if)),
    "loop inside": jax.vmap(lambda p, x: open_if(p, x, lambda x: lax.map(sk.reveal, x))),
    "two batches": lambda p, x: jax.vmap(jax.vmap(open_if), (None, 1))(p, x),
    "two batches of conditions": lambda p, x: jax.vmap(jax.vmap(open_if), (1, None))(jnp.stack([p, p]), x),
    "after an inner branch": jax.vmap(
        lambda p, x: open_if(p, x, lambda x: sk.reveal(open_if(p, x, jnp.abs)))
    ),
    "gradient": lambda p, x: jax.value_and_grad(lambda x: jax.vmap(open_if)(p, x).sum())(x),
    "public conditions": lambda _, x: jax.vmap(open_if)(CONDITIONS, x),
    "map of a vmap": lambda p, x: lax.map(lambda a: jax.vmap(open_if)(*a), (twice(p), twice(x))),
    "vmap of a map": lambda p, x: jax.vmap(lambda *a: lax.map(lambda a: open_if(*a), a))(twice(p), twice(x)),
    "summing loop": lambda p, x: lax.fori_loop(0, 2, lambda i, c: c + jax.vmap(open_if)(p, x + i), x),
    "hoisted predicate": lambda p, x: jax.value_and_grad(hoisted, 1)(p, x),
    "remat": lambda p, x: jax.value_and_grad(jax.checkpoint(hoisted), 1)(p, x),
    "residual": lambda p, x: jax.grad(lambda x: (jax.vmap(open_if)(p, x) ** 2).sum())(x),
    "backward pass": lambda p, x: jax.grad(
        lambda x: jax.vmap(lambda p, x: open_if(p, x, opened_on_the_way_back))(p, x).sum()
    )(x),
    "piecewise": lambda p, x: jnp.piecewise(x, [x > 2], [lambda x: sk.reveal(x), 0.0]),
    "reducer": lambda p, x: lax.reduce(x, 0.0, lambda a, b: a + open_if(b > 2, b), [0]),
    "while": jax.vmap(lambda p, x: lax.while_loop(lambda y: y[0] < 3, lambda y: sk.reveal(y) + 1, x)),
}
if jax.__version_info__ >= (0, 4, 31):
    BATCHED_BRANCHES["batched map"] = lambda p, x: lax.map(lambda a: open_if(*a), (p, x), batch_size=2)


@pytest.mark.parametrize("function", BATCHED_BRANCHES.values(), ids=BATCHED_BRANCHES)
def test_vmap_does_not_smuggle_a_reveal_out_of_its_branch(function):
    with pytest.raises(sk.UnsupportedError, match=r"test_reveals.py:\d+ .* under vmap"):
        fixed.cost(function, CONDITIONS, VALUES)


def test_a_reveal_before_or_after_a_batched_branch_is_allowed():
    def function(p, x):
        return sk.reveal(open_if(p, sk.reveal(x) + x, lambda x: open_if(x[0] > 2, x, jnp.negative)))

    assert_matches_jax(jax.vmap(function), CONDITIONS, VALUES)


def test_a_branch_whose_condition_is_not_batched_may_reveal():
    def function(p, x):
        return jax.vmap(open_if, (None, 0))(sk.reveal(p[0]), x)

    assert_matches_jax(function, CONDITIONS, VALUES)


def test_every_reveal_is_refused_if_jax_drops_the_marks(monkeypatch):
    monkeypatch.setattr(disclosure, "_SCOPE", "a mark that never arrives")
    monkeypatch.setattr(disclosure, "_marks_survive", disclosure._marks_survive.__wrapped__)
    with pytest.raises(sk.UnsupportedError, match="under vmap"):
        fixed.cost(lambda p, x: jax.vmap(open_if)(p, x), CONDITIONS, VALUES)


def test_a_reveal_cannot_be_applied_at_some_indices():
    with pytest.raises(sk.UnsupportedError, match="would open them all"):
        fixed.cost(lambda x: x.at[jnp.array([0])].apply(sk.reveal), VALUES)


def test_the_shares_of_an_infinity_do_not_show_what_was_added_to_it():
    """A party outside a SecretFlow device is given all of them."""
    with fixed.simulate() as mpc:
        x = mpc.input("alice", lambda: np.array([1, 500], np.float32))
        first, second = ring_elements(mpc, mpc.run(lambda x: jnp.where(x > 0, -jnp.inf, 0) + x, x))
    assert first == second


def failing_loader():
    raise ValueError("row 7: patient 31337")


@pytest.mark.parametrize(
    "loader", [failing_loader, lambda: np.array([3.1337e30]), lambda: np.array(["patient 31337"])]
)
def test_peers_learn_only_the_kind_of_an_error(loader):
    cluster = new_cluster()

    def play(party):
        with sk.connect(cluster, party, numbers="fixed") as mpc:
            mpc.input("alice", loader)

    own, *others = in_threads(play)
    for error in others:
        assert isinstance(error, sk.PartyError)
        assert str(error) == (
            f"alice could not share its input: {type(own).__name__}. The reason is in the error raised there"
        )
