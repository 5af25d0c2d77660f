"""DP-SGD, after Abadi and others, "Deep Learning with Differential Privacy" (CCS 2016)."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from protocols.errors import UnsupportedError, needing_extra
from protocols.noise import MAX_SCALE, Noise
from spu_kernels.dp import accounting
from spu_kernels.dp.arguments import at_least_one, chance, positive
from spu_kernels.hlo import draws
from spu_kernels.hlo.primitives import floating, in_kind_of
from spu_kernels.tables.primitives import step

_RADIUS_BITS = 24  # a float32 has no more
_MARGIN = 1 - 2**-12  # far more than floats round by, so that a clipped gradient passes the exact test


def aggregate(l2_norm_clip: float, noise_multiplier: float) -> Any:
    """Makes an Optax transformation that clips each example's gradient, and takes their mean with noise.

    It must come first in its chain, and takes gradients whose first axis is the batch. An example whose
    gradient is not finite counts as zero.

    Args:
        l2_norm_clip: The largest norm that one example's gradient keeps, over all its leaves.
        noise_multiplier: The standard deviation of the noise in the sum, as a multiple of `l2_norm_clip`.
    """
    clip, multiplier = positive("l2_norm_clip", l2_norm_clip), positive("noise_multiplier", noise_multiplier)
    if multiplier * 2**_RADIUS_BITS > MAX_SCALE:
        raise UnsupportedError(f"noise with noise_multiplier={multiplier:g} would overflow")
    with needing_extra("dp"):
        import optax

    def update(gradients: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
        leaves, tree = jax.tree.flatten(jax.tree.map(jnp.asarray, gradients))
        _require_a_batch(leaves)
        matrix = jnp.hstack([floating(x).reshape(len(x), math.prod(x.shape[1:])) for x in leaves])
        mean = step("dp.aggregate", functools.partial(_noisy_mean, clip=clip, multiplier=multiplier), matrix)
        parts = jnp.split(mean, np.cumsum([math.prod(x.shape[1:]) for x in leaves])[:-1])
        means = [in_kind_of(part.reshape(x.shape[1:]).astype(x.dtype), x) for part, x in zip(parts, leaves)]
        return jax.tree.unflatten(tree, means), state

    return optax.GradientTransformation(lambda _: optax.EmptyState(), update)


def _require_a_batch(leaves: list[Any]) -> None:
    batches = {x.shape[0] if x.ndim else 0 for x in leaves}
    if len(batches) != 1 or 0 in batches or not all(jnp.issubdtype(x.dtype, jnp.floating) for x in leaves):
        given = ", ".join(f"{x.dtype}{list(x.shape)}" for x in leaves)
        raise UnsupportedError(
            "`sk.dp.aggregate` takes real gradients with the batch as their first axis, as "
            f"jax.vmap(jax.grad(loss)) gives them, not {given}"
        )


def _noisy_mean(gradients: Any, clip: float, multiplier: float) -> Any:
    radius = 1 << min(_RADIUS_BITS, (62 - gradients.shape[1].bit_length()) // 2)
    total = clipped_sum(gradients, clip, radius)
    total += draws.noise(Noise("gaussian", multiplier * radius), total.shape, np.int64)
    return total.astype(jnp.promote_types(gradients.dtype, np.float32)) * (clip / radius / len(gradients))


def clipped_sum(gradients: Any, clip: float, radius: int) -> Any:
    """Of the rows as integers, in units of clip / radius. No row adds a vector that is longer than `radius`.

    Floats do the clipping, but the bound does not rest on them: an exact test drops any row that exceeds it.
    """
    gradients = gradients.astype(jnp.promote_types(gradients.dtype, np.float32))
    norms = jnp.sqrt((gradients * gradients).sum(1, keepdims=True))
    scaled = gradients * (radius / jnp.maximum(norms / _MARGIN, clip))
    whole = jnp.clip(scaled.astype(np.int32), -radius, radius).astype(np.int64)
    is_short = jnp.einsum("ij,ij->i", whole, whole) <= radius**2
    return is_short.astype(np.int64) @ whole


def training_epsilon(noise_multiplier: float, epochs: int, delta: float) -> float:
    """Returns the epsilon of training with `aggregate`, on batches that the parties may know.

    Args:
        noise_multiplier: As it was given to `aggregate`.
        epochs: The most steps that any one person's example is in.
        delta: The chance with which the bound may fail.
    """
    # Replacing an example moves the sum by up to twice the clipping norm.
    rho = at_least_one("epochs", epochs) * 2 / positive("noise_multiplier", noise_multiplier) ** 2
    return accounting.epsilon_of_zcdp(rho, chance("delta", delta))
