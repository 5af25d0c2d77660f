"""Gradient boosting, with XGBoost's losses and settings."""

import math
from collections import OrderedDict
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from protocols.errors import UnsupportedError
from spu_kernels.learn import bins, models, passes, scaling, trees
from spu_kernels.learn import features as inputs
from spu_kernels.learn.features import Features
from spu_kernels.learn.labels import Classes, Labels
from spu_kernels.learn.models import Classifier, Fault, Regressor, Supervised
from spu_kernels.learn.primitives import bounded, in_fixed_point, scaled
from spu_kernels.learn.trees import MARGIN_BITS, Growth, Splits
from spu_kernels.options import whole_number
from spu_kernels.tables.columns import Column
from spu_kernels.tables.kinds import WORD, Kind
from spu_kernels.tables.table import Table

_ONE = 1 << MARGIN_BITS
_MOST_ROWS = 60_000_000  # leaves a gradient four fraction bits


@dataclass(eq=False, kw_only=True)
class _Boosting(Supervised):
    n_estimators: int = 30
    max_depth: int = 4
    learning_rate: float = 0.3
    max_bin: int = 32
    reg_lambda: float = 1.0
    min_child_weight: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self.n_estimators = whole_number("n_estimators", self.n_estimators, 1, 2000)
        self.max_depth = whole_number("max_depth", self.max_depth, 1, 10)
        self.learning_rate = models.real_number("learning_rate", self.learning_rate, 1e-3, 1)
        self.max_bin = whole_number("max_bin", self.max_bin, 2, 256)
        self.reg_lambda = models.real_number("reg_lambda", self.reg_lambda, 0, 1e6)
        self.min_child_weight = models.real_number("min_child_weight", self.min_child_weight, 0, 1e9)

    def _fit(self, table: Any, target: str, kinds: dict[str, Kind]) -> tuple[Features, Any]:
        start = partial(self._start, target=target, kinds=kinds)
        found, margins, data, edges, rows, state = passes.together(start, table)
        grown = []
        for _ in range(self.n_estimators):
            margins, tree = passes.together(self._boost, margins, data, edges, rows)
            grown.append(tree)
        return found, passes.compute(_stacked, state, grown)

    def _growth(self, rows: int) -> Growth:
        """No sum exceeds the number of rows, and a product of two sums must fit in 61 bits."""
        if rows > _MOST_ROWS:
            raise UnsupportedError(f"boosting takes at most {_MOST_ROWS:,} rows, and these are {rows:,}")
        bits = min(MARGIN_BITS, int(30.5 - math.log2(rows + self.reg_lambda + 1)))
        penalty, least = (max(1, round(x * 2**bits)) for x in (self.reg_lambda, self.min_child_weight))
        return Growth(self.max_depth, self.learning_rate, rows, bits, penalty, least)

    def _start(self, table: Any, target: str, kinds: dict[str, Kind]) -> tuple[Any, ...]:
        features, too_many = inputs.find(table, kinds, target, self.max_categories)

        def read(table: Table, features: Features) -> tuple[Any, Any]:
            used = inputs.used_rows(table, target)
            return inputs.inputs(table, features, used, inputs.as_keys), used

        def prepare(keys: Any, outcomes: Any, features: Features, edges: Any) -> tuple[Any, ...]:
            candidates = trees.candidates_of(keys[0], keys[1], features, edges)
            return candidates, trees.cells_of(keys[0], features), outcomes, keys[1]

        keys = passes.compute(read, table, features)
        edges, rows = bins.edges_of(passes.part(keys, 0), passes.part(keys, 1), self.max_bin)
        outcomes, margins, (base, unit, faults) = self._outcomes(table, target)
        state = {"base": base, "unit": unit, "fault": faults | {Fault.CATEGORIES: too_many}}
        return features, margins, passes.compute(prepare, keys, outcomes, features, edges), edges, rows, state

    def _outcomes(self, table: Any, target: str) -> tuple[Any, Any, Any]:
        """The rows' targets and first margins; and the base and the unit of a prediction, with any faults."""
        raise NotImplementedError

    @staticmethod
    def _derivatives(margins: Any, outcomes: Any, bits: int) -> list[Any]:
        """The first and second of each row's loss, with so many fraction bits."""
        raise NotImplementedError

    def _boost(self, margins: Any, data: Any, edges: Any, rows: Any) -> tuple[Any, Any]:
        growth = self._growth(len(rows))  # within the run, so that a plan allows another number of rows

        def derivatives(margins: Any, data: Any) -> Any:
            return jnp.where(data[3], jnp.stack(self._derivatives(margins, data[2], growth.bits)), 0)

        def advanced(margins: Any, members: Any, leaves: Any) -> Any:
            return margins + members.astype(np.int64) @ leaves

        gradients = passes.compute(derivatives, margins, data)
        candidates, cells = passes.part(data, 0), passes.part(data, 1)
        levels, leaves, members = trees.grown(gradients, candidates, cells, edges, growth)
        return passes.compute(advanced, margins, members, leaves), (levels, leaves)

    def _margins(self, table: Table) -> Any:
        keys = inputs.inputs(table, self._features, table._rows.present, inputs.as_keys)
        cells, state = trees.cells_of(keys, self._features), self._state
        marks = state["columns"][..., None] == np.arange(cells.shape[1] // 2, dtype=np.int32)
        columns, to_left = (x.astype(np.int64) for x in (marks, marks & state["missing_left"][..., None]))
        splits = Splits(columns, columns - 2 * to_left, state["thresholds"].astype(np.int64))
        members = jnp.ones((len(cells), len(marks), 1), bool)
        for level in range(self.max_depth):
            nodes = slice(2**level - 1, 2 ** (level + 1) - 1)
            members = trees.descended(members, cells, Splits(*(x[:, nodes] for x in splits)))
        leaves = (state["leaves"] * _ONE).astype(np.int64)
        total = members.reshape(len(cells), -1).astype(np.int64) @ leaves.ravel()
        return state["base"] + total.astype(np.float32) * (state["unit"] / _ONE)

    def _summarise(self) -> tuple[dict[str, Column], Any]:
        state, inner = self._state, 2**self.max_depth - 1
        tree, node = np.indices((self.n_estimators, 2 * inner + 1), np.int32).reshape(2, -1)

        def padded(name: str, fill: Any = 0) -> Any:
            return jnp.pad(state[name], [(0, 0), (0, inner + 1)], constant_values=fill).ravel()

        columns = padded("columns", -1)
        values = jnp.pad(state["leaves"] * state["unit"], [(0, 0), (inner, 0)])
        return {
            "tree": models.numbers(tree),
            "node": models.numbers(node),
            **models.labels_of(self._features, columns)[0],
            "threshold": bins.as_column(padded("thresholds"), columns < 0),
            "missing_left": models.numbers(padded("missing_left"), columns < 0),
            "value": models.numbers(values.at[0].add(state["base"]).ravel(), node < inner),
        }, np.ones(len(node), bool)


def _stacked(state: dict[str, Any], grown: list[Any]) -> dict[str, Any]:
    whole = [(jax.tree.map(lambda *x: jnp.concatenate(x), *levels), leaves) for levels, leaves in grown]
    splits, leaves = jax.tree.map(lambda *x: jnp.stack(x), *whole)
    return state | {
        "columns": (splits.columns @ np.arange(1, splits.columns.shape[2] + 1) - 1).astype(np.int32),
        "missing_left": bounded(splits.sides.sum(2), 1) < 0,
        "thresholds": splits.thresholds.astype(WORD),
        "leaves": leaves.astype(np.float32) / _ONE,
        "fault": models.fault_code(state["fault"]),
    }


@dataclass(eq=False, kw_only=True)
class GradientBoostingClassifier(_Boosting, Classifier):
    """Boosted trees for two classes.

    Args:
        n_estimators: The number of trees.
        max_depth: The depth of each.
        learning_rate: The factor on each tree's leaves.
        max_bin: The number of quantile bins of each numeric feature.
        reg_lambda: The L2 penalty on the leaves.
        min_child_weight: The least sum of Hessians on each side of a split.
        max_categories: A public bound on the number of values in a column of text.
    """

    def _outcomes(self, table: Any, target: str) -> tuple[Any, Any, Any]:
        def start(labels: Labels, base: Any) -> tuple[Any, Any]:
            margin = (base * _ONE).astype(np.int64)
            return labels.is_one.astype(np.int64) * _ONE, jnp.broadcast_to(margin, labels.used.shape)

        def prior(classes: Classes) -> tuple[Any, Any, Any]:
            return classes.log_odds, jnp.ones((), np.float32), classes.faults

        labels = passes.compute(lambda table: Labels.of(table, target), table)
        known = passes.compute(prior, passes.total(lambda labels: labels.classes, labels))
        rows = passes.compute(start, labels, known[0])
        return passes.part(rows, 0), passes.part(rows, 1), known

    @staticmethod
    def _derivatives(margins: Any, outcomes: Any, bits: int) -> list[Any]:
        chances = in_fixed_point(jax.nn.sigmoid, margins, bits=MARGIN_BITS)
        factor = 2.0 ** (bits - MARGIN_BITS)
        return [scaled(chances - outcomes, factor), scaled(chances * (_ONE - chances), factor / _ONE)]


@dataclass(eq=False, kw_only=True)
class GradientBoostingRegressor(_Boosting, Regressor):
    """Boosted trees for squared error. Its arguments are those of `GradientBoostingClassifier`."""

    def _outcomes(self, table: Any, target: str) -> tuple[Any, Any, Any]:
        """With a deviation of 1. No tree raises the squared error, so the errors' sizes average at most 1."""

        def read(table: Table) -> scaling.Cells:
            return scaling.cells_of(table, OrderedDict.fromkeys([target]), inputs.used_rows(table, target))

        def prior(moments: scaling.Moments, rows: Any) -> tuple[Any, Any, Any]:
            unit = jnp.where(moments.varies, jnp.sqrt(moments.squares / rows.astype(np.float32)), 0)
            return moments.mean[0], unit[0], moments.faults | {Fault.NO_ROWS: rows == 0}

        def start(cells: scaling.Cells, mean: Any, unit: Any) -> tuple[Any, Any]:
            scale = jnp.where(unit > 0, 2.0 ** (MARGIN_BITS - scaling.BITS) / unit, 0)
            outcomes = scaling.standardised(cells, mean[None], scale[None])[:, 0]
            return outcomes, jnp.zeros_like(outcomes)

        cells = passes.compute(read, table)
        known = passes.compute(prior, scaling.moments_of(cells), passes.total(lambda x: x.known.sum(), cells))
        rows = passes.compute(start, cells, *known[:2])
        return passes.part(rows, 0), passes.part(rows, 1), known

    @staticmethod
    def _derivatives(margins: Any, outcomes: Any, bits: int) -> list[Any]:
        return [scaled(margins - outcomes, 2.0 ** (bits - MARGIN_BITS)), jnp.full_like(margins, 1 << bits)]
