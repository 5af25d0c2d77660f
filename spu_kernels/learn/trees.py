"""Grows one tree level by level, from histograms of gradients, as XGBoost does (Chen and Guestrin, KDD 2016).

A secret matrix says which rows each candidate split sends left, so a level's histograms are one matrix
product. Every tree is complete, and its nodes are in the order of a heap. A node that is not worth splitting
sends all its rows left.
"""

from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from spu_kernels.hlo.primitives import first_maximum
from spu_kernels.learn import bins, passes
from spu_kernels.learn.features import Features, Inputs, groups
from spu_kernels.learn.primitives import bounded, in_fixed_point, log_size, reused

MARGIN_BITS = 20
_SCORE_BITS, _SCORE_WHOLE_BITS = 16, 9  # a score is a sum of logarithms
_FAR = 1 << bins.KEY_BITS  # takes a missing cell past any threshold


class Growth(NamedTuple):
    """Public settings. The sums of gradients and Hessians, and the last two of these, count 2^-bits."""

    depth: int
    learning_rate: float
    rows: int
    bits: int
    penalty: int
    least_weight: int


class Splits(NamedTuple):
    """For each node. A row goes left if its key is at most the threshold."""

    columns: Any  # [node, column], one-hot; or zero, where there is no split
    sides: Any  # the same, but negative if missing cells go left
    thresholds: Any


def cells_of(keys: Inputs, features: Features) -> Any:
    """[rows, 2 * columns]: the keys, with 0 where a cell is missing; and then whether it is."""
    known = keys.known(features)
    values = jnp.concatenate([keys.numbers, jnp.where(keys.flags, bins.ONE, bins.ZERO)], 1)
    return reused(jnp.concatenate([jnp.where(known, values, 0), (~known).astype(np.int64)], 1))


def candidates_of(keys: Inputs, used: Any, features: Features, edges: Any) -> Any:
    """[rows, candidate]: who goes left. First all do; a column's last candidate takes its known cells."""
    known = keys.has_category[:, groups(features)]
    blocks = used, bins.at_most(keys, edges), jnp.stack([known ^ keys.flags, known], 2)
    return reused(jnp.concatenate([x.reshape(len(used), -1) for x in blocks], 1).astype(np.int64))


def descended(members: Any, cells: Any, splits: Splits) -> Any:
    """From which rows are in each node of a level [rows, ..., node], those in each node of the next."""
    picked = jnp.inner(cells, jnp.concatenate([splits.columns, splits.sides * _FAR], -1))
    excess = jnp.where(members, picked - splits.thresholds, 0).sum(-1, keepdims=True)
    left = members & (bounded(excess, bins.KEY_BITS + 1) <= 0)
    return jnp.stack([left, members ^ left], -1).reshape(*members.shape[:-1], -1)


def grown(gradients: Any, candidates: Any, cells: Any, edges: Any, growth: Growth) -> tuple[Any, Any, Any]:
    """The splits of each level, the leaves' values, and which rows are in each leaf.

    `gradients` is [2, rows], with the Hessians second, and is zero in the rows that are not used.
    """

    def sums_of_left_nodes(gradients: Any, candidates: Any, members: Any) -> Any:
        own = jnp.where(members[:, ::2].T, gradients[:, None], 0)
        return (own.reshape(-1, len(members)) @ candidates).reshape(2, own.shape[1], -1)

    def with_siblings(sums: Any, parents: Any) -> Any:
        return jnp.stack([sums, parents - sums], 2).reshape(2, -1, sums.shape[2])

    members = passes.compute(lambda cells: jnp.ones((len(cells), 1), bool), cells)
    levels, histograms = list[Splits](), None
    for _ in range(growth.depth):
        sums = passes.total(sums_of_left_nodes, gradients, candidates, members)
        histograms = passes.compute(with_siblings, sums, histograms) if levels else sums
        splits, children = passes.compute(partial(_best, growth=growth), histograms, edges)
        members = passes.compute(descended, members, cells, splits)
        levels.append(splits)
    return levels, passes.compute(partial(_leaves, growth=growth), children), members


def _best(histograms: Any, edges: Any, growth: Growth) -> tuple[Splits, Any]:
    """From the sums [2, node, candidate] of the rows that go left. It also gives the children's sums."""
    count, width = len(edges), edges.shape[1] + 1
    flags = (histograms.shape[2] - 1 - count * width) // 2
    widths = np.array([width] * count + [2] * flags)
    column = np.repeat(np.arange(len(widths)), widths)
    whole = histograms[..., :1]
    missing = whole - histograms[..., np.cumsum(widths)]
    # Each candidate comes again, with the missing cells on its left.
    left = jnp.concatenate([histograms, histograms[..., 1:] + missing[..., column]], 2)

    narrow = partial(bounded, bits=growth.rows.bit_length() + growth.bits + 1)
    is_allowed = (narrow(left[1]) >= growth.least_weight) & (narrow((whole - left)[1]) >= growth.least_weight)
    has_missing = (narrow(missing[1]) > 0)[:, column]
    is_allowed &= jnp.pad(has_missing, [(0, 0), (histograms.shape[2], 0)], constant_values=True)
    is_allowed |= np.arange(left.shape[2]) == 0
    scores = jnp.where(is_allowed, _scores(left, whole - left, growth.penalty), -1 << _SCORE_BITS + 8)
    chosen = first_maximum(bounded(scores, _SCORE_BITS + _SCORE_WHOLE_BITS).T).T.astype(np.int64)

    upper = jnp.pad(edges.astype(np.int64), [(0, 0), (0, 1)], constant_values=bins.INFINITY)
    thresholds = jnp.append(upper, np.tile([bins.ZERO, bins.INFINITY], flags))
    to_right, to_left = jnp.split(chosen[:, 1:], 2, 1)
    running = jnp.cumsum(jnp.stack([to_right + to_left, to_right - to_left]), 2)[..., np.cumsum(widths) - 1]
    columns, sides = jnp.diff(running, prepend=0)
    sums = jnp.einsum("knc,nc->kn", left, chosen)
    return (
        Splits(columns, sides, (to_right + to_left) @ thresholds),
        jnp.stack([sums, whole[..., 0] - sums], 2).reshape(2, -1),
    )


def _scores(left: Any, right: Any, penalty: int) -> Any:
    """They rise with the gain G²/a + F²/b, where a and b are the sides' Hessians plus the penalty.

    The gain is (Gb - Fa)² / ab(a + b), plus a term that is the same throughout a node, as a + b is.
    Logarithms of those two exact integers need no division, and cannot overflow.
    """
    a, b = left[1] + penalty, right[1] + penalty
    terms = jnp.stack([left[0] * b - right[0] * a, a * b])
    logarithms = in_fixed_point(log_size, terms, bits=_SCORE_BITS)
    return 2 * logarithms[0] - logarithms[1]


def _leaves(sums: Any, growth: Growth) -> Any:
    def value(gradient: Any, hessian: Any) -> Any:
        return gradient / hessian * -growth.learning_rate

    return in_fixed_point(value, sums[0], sums[1] + growth.penalty, bits=MARGIN_BITS)
