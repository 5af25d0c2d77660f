"""Centres and scales a model's inputs, so that every sum of their products has a known range.

A scaled column has a Euclidean norm of at most 1, however many rows it has and whatever its outliers. By the
inequality of Cauchy and Schwarz, no inner product of two columns then exceeds 1 either.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from spu_kernels.learn import features as inputs
from spu_kernels.learn import passes
from spu_kernels.learn.features import Features
from spu_kernels.learn.models import Fault
from spu_kernels.tables.table import Table

BITS = 30  # the fraction bits of a scaled number
_LEAST_SPREAD = 2.0**-18  # beside its mean, for a column to vary in more than its last few bits


class Cells(NamedTuple):
    """Each is [rows, columns]. Of `known` and all that follows from it, the flags' columns come last."""

    numbers: Any
    flags: Any
    known: Any
    words: Any  # [rows, numbers, words], which have all the numbers' digits


class Moments(NamedTuple):
    """Of each column, over its known cells."""

    mean: Any
    squares: Any  # the sum of the squared deviations
    varies: Any
    faults: dict[Fault, Any]

    @property
    def scale(self) -> Any:
        """What brings the deviations to a norm of 1."""
        return jnp.where(self.varies, jax.lax.rsqrt(self.squares), 0)


def cells_of(table: Table, features: Features, used: Any) -> Cells:
    given = inputs.inputs(table, features, used, inputs.as_floats)
    own = [table._rows.columns[name].words for name, categories in features.items() if categories is None]
    width = max((x.shape[1] for x in own), default=0)
    words = [jnp.pad(x, [(0, 0), (0, width - x.shape[1])]) for x in own]
    return Cells(
        jnp.where(given.has_number, given.numbers, 0),
        given.flags,
        given.known(features),
        jnp.stack(words, 1) if words else jnp.zeros((len(used), 0, 0), np.uint32),
    )


def moments_of(cells: Any) -> Moments:
    """Two passes, so that no digits cancel."""
    means = passes.compute(_means, passes.total(_sums, cells))
    return passes.compute(_moments, means, passes.total(_deviations, cells, means))


def _sums(cells: Cells) -> dict[str, Any]:
    has_number = cells.known[:, : cells.numbers.shape[1], None]
    return {
        "count": cells.known.sum(0),
        "ones": cells.flags.sum(0),
        "numbers": cells.numbers.sum(0),
        "words": jnp.where(has_number, cells.words.astype(np.int64), 0).sum(0),
    }


def _means(sums: dict[str, Any]) -> dict[str, Any]:
    totals = jnp.concatenate([sums["numbers"], sums["ones"].astype(np.float32)])
    return sums | {"mean": totals / jnp.maximum(sums["count"], 1).astype(np.float32)}


def _deviations(cells: Cells, sums: dict[str, Any]) -> tuple[Any, Any]:
    """The sum of their squares; and whether there are any, which the words decide exactly."""
    has_number = cells.known[:, : (count := cells.numbers.shape[1])]
    deviations = jnp.where(has_number, cells.numbers - sums["mean"][:count], 0)
    differs = (cells.words.astype(np.int64) * sums["count"][:count, None] != sums["words"]).any(2)
    return jnp.square(deviations).sum(0), (differs & has_number).any(0)


def _moments(sums: dict[str, Any], deviations: tuple[Any, Any]) -> Moments:
    (squares, varies), mean = deviations, sums["mean"]
    count, ones = len(squares), sums["ones"]
    zeros = sums["count"][count:] - ones
    least = jnp.square(mean[:count] * _LEAST_SPREAD) * sums["count"][:count].astype(np.float32)
    return Moments(
        mean,
        jnp.concatenate([squares, mean[count:] * zeros.astype(np.float32)]),
        jnp.concatenate([varies, (ones > 0) & (zeros > 0)]),
        {Fault.INFINITE: ~(squares < 1e37).all(), Fault.DIGITS: (varies & (squares <= least)).any()},
    )


def standardised(cells: Cells, mean: Any, scale: Any) -> Any:
    """(x - mean) * scale, in units of 2^-BITS. An unknown cell is 0, which is to say that it has the mean."""
    count, factor = cells.numbers.shape[1], scale * 2.0**BITS
    numbers = ((cells.numbers - mean[:count]) * factor[:count]).astype(np.int64)
    off, on = ((np.array([[0], [1]], np.float32) - mean[count:]) * factor[count:]).astype(np.int64)
    return jnp.where(cells.known, jnp.concatenate([numbers, jnp.where(cells.flags, on, off)], 1), 0)


def imputed(cells: Cells, mean: Any) -> Any:
    """As floats, in their own units."""
    return jnp.where(cells.known, jnp.concatenate([cells.numbers, cells.flags.astype(np.float32)], 1), mean)
