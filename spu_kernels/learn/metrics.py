"""Measures of predictions, over the rows that have both a target and a prediction. With none, each is NaN."""

from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np

from hal.core.hazards import Cause
from spu_kernels.learn import passes
from spu_kernels.learn.features import numeric
from spu_kernels.learn.labels import Labels
from spu_kernels.learn.primitives import bounded, withheld_if
from spu_kernels.tables.columns import Column, Rows
from spu_kernels.tables.table import Table


def roc_auc(table: Any, target: str, score: str) -> Any:
    """Returns the area under the ROC curve, as a shared number. It is NaN if there is only one class.

    Args:
        table: A table.
        target: A column of booleans, or of 0 and 1.
        score: A column that is higher where the positive class is likelier.
    """
    return _of_ranks(table, target, score, lambda ones, zeros: ones @ (2 * jnp.cumsum(zeros) - zeros))


def ks(table: Any, target: str, score: str) -> Any:
    """Returns the Kolmogorov-Smirnov statistic: the widest gap between the classes' distributions of scores.

    Args:
        table: A table.
        target: A column of booleans, or of 0 and 1.
        score: A column of numbers.
    """

    def widest_gap(ones: Any, zeros: Any) -> Any:
        gaps = jnp.cumsum(ones) * zeros.sum() - jnp.cumsum(zeros) * ones.sum()
        return 2 * abs(bounded(gaps, 2 * len(gaps).bit_length())).max()

    return _of_ranks(table, target, score, widest_gap)


def _of_ranks(table: Any, target: str, score: str, measure: Callable[[Any, Any], Any]) -> Any:
    """From each class's count at each distinct score, rising, `measure` gives halves of pairs of rows."""
    passes.require_whole(table, "a metric that sorts")

    def body(table: Table) -> Any:
        labels, scores = Labels.of(table, target), numeric(table, score)
        used = labels.used & ~scores.missing
        rows = Rows(OrderedDict(), used).having({"score": scores, "y": Column.of(labels.is_one, ~used)}, used)
        counts = Table(rows).group_by("score").agg(ones=("y", "sum"), rows=("y", "size"))._rows.columns
        ones, sizes = (counts[name].units().int64 for name in ("ones", "rows"))
        pairs = 2 * ones.sum() * (sizes - ones).sum()
        share = measure(ones, sizes - ones).astype(np.float32) / pairs.astype(np.float32)
        return withheld_if((labels.is_other & used).any(), share, Cause.CLASSES)

    return passes.compute(body, passes.first_table(table))


def accuracy(table: Any, target: str, prediction: str) -> Any:
    """Returns the share of the rows whose predicted class is right, as a shared number.

    Args:
        table: A table, which may be partitioned.
        target: A column of booleans or whole numbers.
        prediction: Another.
    """

    def counts(table: Table) -> tuple[Any, Any, Any]:
        both, used = _pairs(table, target, prediction)
        return ((both[0] == both[1]) & used).sum(), used.sum(), ((both != jnp.floor(both)) & used).any()

    def share(hits: Any, rows: Any, has_fractions: Any) -> Any:
        return withheld_if(has_fractions, hits.astype(np.float32) / rows.astype(np.float32), Cause.CLASSES)

    passes.first_table(table)
    return passes.compute(share, *passes.total(counts, table))


def rmse(table: Any, target: str, prediction: str) -> Any:
    """Returns the root of the mean squared error, as a shared number.

    Args:
        table: A table, which may be partitioned.
        target: A column of numbers.
        prediction: Another.
    """

    def sums(table: Table) -> tuple[Any, Any]:
        both, used = _pairs(table, target, prediction)
        return jnp.where(used, jnp.square(both[0] - both[1]), 0).sum(), used.sum()

    passes.first_table(table)
    return passes.compute(lambda x, rows: jnp.sqrt(x / rows.astype(np.float32)), *passes.total(sums, table))


def _pairs(table: Table, *names: str) -> tuple[Any, Any]:
    first, second = (numeric(table, name) for name in names)
    return jnp.stack([x.floats(np.float32) for x in (first, second)]), ~first.missing & ~second.missing
