import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import random

import spu_kernels as sk
from tests import fixed
from tests.fixed import assert_matches_jax


def test_a_secret_key_gives_jaxs_numbers():
    assert_matches_jax(lambda key: random.uniform(key, (5,)), np.asarray(random.PRNGKey(7)), atol=1e-5)


@pytest.mark.slow
def test_secret_keys_are_split_folded_and_moved():
    def sample(seed, choice):
        keys = random.split(random.fold_in(random.key(seed), 3), (2, 2)).T.reshape(4)
        key = jnp.where(choice > 1, keys[choice], keys[0])
        dice = jax.vmap(lambda key: random.randint(key, (), 1, 7))(jnp.stack([key, keys[1]]))
        return random.normal(key, (3,)), random.bernoulli(key, 0.3, (8,)), random.permutation(key, 5), dice

    assert_matches_jax(sample, np.int32(5), np.int32(2))


def test_a_typed_key_is_refused_with_the_ways_out():
    with pytest.raises(sk.UnsupportedError, match=r"public.*key_data"):
        fixed.secure(random.bits)(random.key(1))
