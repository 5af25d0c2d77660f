"""k-means on standardised columns: the seeds of Arthur and Vassilvitskii (SODA 2007), then Lloyd's steps."""

import math
import random
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np

from spu_kernels.hlo.primitives import first_maximum
from spu_kernels.learn import features as inputs
from spu_kernels.learn import models, passes, scaling
from spu_kernels.learn.models import Fault, Model
from spu_kernels.learn.primitives import bounded, in_fixed_point, reused, scaled
from spu_kernels.options import whole_number
from spu_kernels.tables.columns import Column
from spu_kernels.tables.kinds import Kind
from spu_kernels.tables.table import Names, Table

_BITS = 24  # the fraction bits of columns whose norm is 1
_TOLERANCE = 1e-4  # scikit-learn's, for the centres' squared moves over a column's variance


@dataclass(eq=False, kw_only=True)
class KMeans(Model):
    """Clusters the rows, after scaling each column to a variance of 1.

    Args:
        n_clusters: The number of clusters.
        max_iter: The number of steps.
        early_stopping: Whether to stop once the fit has converged. Every party then learns when that is.
        random_state: A public seed for choosing the first centres.
        max_categories: A public bound on the number of values in a column of text.
    """

    n_clusters: int = field(default=8, kw_only=False)
    max_iter: int = 100
    early_stopping: bool = False
    random_state: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        self.n_clusters = whole_number("n_clusters", self.n_clusters, 1, 256)
        self.max_iter = whole_number("max_iter", self.max_iter, 1, 1 << 30)
        self.early_stopping = bool(self.early_stopping)
        self.random_state = whole_number("random_state", self.random_state, 0, 1 << 32)

    def fit(self, table: Any, features: Names | None = None) -> "KMeans":
        """Fits the model to the rows that are present.

        Args:
            table: A table.
            features: The columns to cluster by. By default, all.
        """
        passes.require_whole(table, "KMeans")
        start = partial(self._start, kinds=inputs.checked_names(table, None, features))
        found, data, centres, moments, faults = passes.compute(start, table)
        for _ in range(self.max_iter):
            centres, sizes, has_converged = passes.compute(_lloyd, centres, *data)
            if self.early_stopping and passes.is_done(has_converged):
                break

        def finish(centres: Any, sizes: Any, has_converged: Any, moments: Any, faults: Any) -> Any:
            fault = models.fault_code(faults | {Fault.UNCONVERGED: ~has_converged})
            norms = jnp.where(moments.varies, jnp.sqrt(moments.squares), 0)
            return {
                "offsets": jnp.where(fault == 0, centres.astype(np.float32) * (norms * 2.0**-_BITS), np.nan),
                "sizes": jnp.where(fault == 0, sizes, 0).astype(np.int32),
                "mean": moments.mean,
                "scale": moments.scale,
                "fault": fault,
            }

        return self._fitted(found, passes.compute(finish, centres, sizes, has_converged, moments, faults))

    def _start(self, table: Table, kinds: dict[str, Kind]) -> tuple[Any, ...]:
        features, too_many = inputs.find(table, kinds, None, self.max_categories)
        cells = scaling.cells_of(table, features, used := table._rows.present)
        moments = scaling.moments_of(cells)
        x = reused(scaling.standardised(cells, moments.mean, moments.scale * 2.0 ** (_BITS - scaling.BITS)))
        least_move = (_TOLERANCE * 4.0**_BITS / used.sum().astype(np.float32)).astype(np.int64)
        faults = moments.faults | {Fault.NO_ROWS: used.sum() < self.n_clusters, Fault.CATEGORIES: too_many}
        return features, (x, used, least_move), self._seeds(x, used), moments, faults

    def _seeds(self, x: Any, used: Any) -> Any:
        """Each is the best of a few rows, drawn by their squared distances from the seeds so far."""
        draw, seeds = random.Random(self.random_state).random, list[Any]()
        weights, norms = jnp.where(used, 1 << _BITS, 0), (x * x).sum(1)
        shrink = 2.0 ** min(0, 60 - _distance_bits(x) - len(x).bit_length())
        for _ in range(self.n_clusters):
            running = bounded(jnp.cumsum(weights), 60)
            trials = 2 + int(math.log(self.n_clusters)) if seeds else 1
            is_past = running > jnp.stack([scaled(running[-1:], draw()) for _ in range(trials)])
            rows = jnp.diff(is_past.astype(np.int64), prepend=0) @ x
            distances = jnp.where(used, scaled(norms - _closeness(rows, x), shrink), 0)
            distances = jnp.minimum(bounded(distances, 60), bounded(weights, 60)) if seeds else distances
            best = first_maximum(bounded(-distances.sum(1), 60)).astype(np.int64)
            weights = best @ distances
            seeds.append(best @ rows)
        return jnp.stack(seeds)

    def predict(self, table: Any) -> Any:
        """Returns the number of each row's nearest centre.

        Args:
            table: A table that has the model's features.
        """

        def nearest(table: Table, model: KMeans) -> Any:
            mean, scale = model._state["mean"], model._state["scale"]
            x = scaling.imputed(scaling.cells_of(table, model._features, table._rows.present), mean) - mean
            centres = model._state["offsets"] * scale
            closeness = (x[:, None] * (2 * centres * scale)).sum(2) - jnp.square(centres).sum(1)
            return closeness.argmax(1).astype(np.float32)

        return self._for_rows(table, nearest)

    def _summarise(self) -> tuple[dict[str, Column], Any]:
        order = np.argsort(inputs.owners(self._features), kind="stable")
        cluster = np.repeat(np.arange(self.n_clusters, dtype=np.int32), len(order))
        labels, is_real = models.labels_of(self._features, np.tile(order, self.n_clusters))
        return {
            "cluster": models.numbers(cluster),
            "rows": models.numbers(self._state["sizes"][cluster]),
            **labels,
            "centre": models.numbers((self._state["offsets"] + self._state["mean"])[:, order].ravel()),
        }, is_real


def _distance_bits(x: Any) -> int:
    return 2 * _BITS + (4 * x.shape[1]).bit_length()


def _closeness(centres: Any, x: Any) -> Any:
    """[centre, row]: a row's squared norm, less its squared distance."""
    return 2 * centres @ x.T - (centres * centres).sum(1, keepdims=True)


def _lloyd(centres: Any, x: Any, used: Any, least_move: Any) -> tuple[Any, Any, Any]:
    """The next centres, their clusters' sizes, and whether they have come to rest. An empty one stays."""
    members = (first_maximum(bounded(_closeness(centres, x), _distance_bits(x))) & used).astype(np.int64)
    sizes = members.sum(1, keepdims=True)
    means = in_fixed_point(jnp.divide, members @ x, jnp.maximum(sizes, 1) * (1 << _BITS), bits=_BITS)
    moves = jnp.where(sizes > 0, means - centres, 0)
    return centres + moves, sizes[:, 0], (moves * moves).sum() <= least_move
