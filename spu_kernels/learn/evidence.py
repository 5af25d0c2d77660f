"""Weight of evidence and information value, as credit scorecards use them."""

from collections import OrderedDict
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from spu_kernels.learn import bins, models, passes
from spu_kernels.learn import features as inputs
from spu_kernels.learn.features import Features, Inputs
from spu_kernels.learn.labels import Labels
from spu_kernels.learn.models import Fault, Supervised
from spu_kernels.learn.primitives import withheld_if
from spu_kernels.options import whole_number
from spu_kernels.tables.columns import Column
from spu_kernels.tables.kinds import WORD, Kind
from spu_kernels.tables.primitives import step
from spu_kernels.tables.table import Table


@dataclass(eq=False, kw_only=True)
class WeightOfEvidence(Supervised):
    """Bins each feature, and weighs each bin by how much rarer the positive class is there.

    Each category is a bin, and so are a feature's missing cells.

    Args:
        max_bin: The number of quantile bins of each numeric feature.
        max_categories: A public bound on the number of values in a column of text.
    """

    max_bin: int = 10

    def __post_init__(self) -> None:
        super().__post_init__()
        self.max_bin = whole_number("max_bin", self.max_bin, 2, 256)

    def _fit(self, table: Any, target: str, kinds: dict[str, Kind]) -> tuple[Features, Any]:
        return passes.together(partial(self._weigh, target=target, kinds=kinds), table)

    def _weigh(self, table: Any, target: str, kinds: dict[str, Kind]) -> tuple[Features, Any]:
        features, too_many = inputs.find(table, kinds, target, self.max_categories)

        def read(table: Table, features: Features) -> tuple[Inputs, Any, Labels]:
            labels = Labels.of(table, target)
            return inputs.inputs(table, features, labels.used, inputs.as_keys), labels.used, labels

        def count(keys: Any, edges: Any) -> tuple[Any, Any]:
            classes = jnp.stack([keys[1] ^ keys[2].is_one, keys[2].is_one]).astype(np.int64)
            return classes @ _members(keys[0], edges).astype(np.int64), keys[2].classes

        def finish(counts: Any, classes: Any, edges: Any, too_many: Any) -> dict[str, Any]:
            fault = models.fault_code(classes.faults | {Fault.CATEGORIES: too_many})
            totals = jnp.stack([classes.rows - classes.ones, classes.ones])[:, None].astype(np.float32)
            # A bin that has one class only gets half a row more of each.
            shares = (
                counts.astype(np.float32) + jnp.where((counts == 0).any(0), np.float32(0.5), 0)
            ) / totals
            weights = jnp.where((counts == 0).all(0), 0, jnp.log(shares[0] / shares[1]))
            state = {"edges": edges, "counts": counts.astype(np.int32), "weights": weights}
            state["information"] = (shares[0] - shares[1]) * weights
            return {name: jnp.where(fault == 0, x, 0) for name, x in state.items()} | {"fault": fault}

        keys = passes.compute(read, table, features)
        edges, _ = bins.edges_of(passes.part(keys, 0), passes.part(keys, 1), self.max_bin)
        return features, passes.compute(finish, *passes.total(count, keys, edges), edges, too_many)

    def transform(self, table: Any) -> Any:
        """Returns the table with the weights of its bins in the place of each feature.

        Args:
            table: A table that has the model's features. A bin that had no rows in the fit weighs 0.
        """

        def weights(table: Table, model: WeightOfEvidence) -> dict[str, Column]:
            state, present = model._state, table._rows.present
            members = _members(inputs.inputs(table, model._features, present, inputs.as_keys), state["edges"])
            # A row is in one bin of each feature, so the sum is that bin's weight, bit for bit.
            words = jnp.where(members, jax.lax.bitcast_convert_type(state["weights"], WORD), 0)
            words, owners = withheld_if(state["fault"] != 0, words), model._owners()
            return {
                name: Column(
                    Kind("float32"), words[:, owners == place].sum(1, WORD, keepdims=True), ~present
                ).hidden(~present | (state["fault"] != 0))
                for place, name in enumerate(model._features)
            }

        def replaced(table: Table, model: WeightOfEvidence) -> Table:
            made = step("assign", weights, passes.first_table(table)[list(model._features)], model)
            return Table(
                replace(table._rows, columns=OrderedDict(table._rows.columns) | made), table._is_sorted
            )

        return self._applied(replaced, table)

    def _owners(self) -> np.ndarray:
        """The place among the features of each bin, in the order of `_members`."""
        is_category = [x is not None for x in self._features.values()]
        return np.append(inputs.owners(self._features, self.max_bin), np.argsort(is_category, kind="stable"))

    def _summarise(self) -> tuple[dict[str, Column], Any]:
        state, owners = self._state, self._owners()
        order, count = np.argsort(owners, kind="stable"), len(state["edges"])
        numeric = count * self.max_bin
        # The input that each bin is of, with -1 for those of missing cells.
        flags = np.arange(count, len(inputs.owners(self._features)))
        columns = np.concatenate([np.arange(numeric) // self.max_bin, flags, [-1] * len(self._features)])
        ends = jnp.pad(state["edges"], [(0, 0), (1, 1)], constant_values=[(0, 0), bins.INFINITIES])
        lower, upper = (jnp.pad(x.ravel(), (0, len(order) - numeric)) for x in (ends[:, :-1], ends[:, 1:]))
        values = [state["information"][owners == place].sum() for place in range(len(self._features))]
        rows = state["counts"].sum(0, np.int32)[order]
        return models.labels_of(self._features, columns[order])[0] | {
            "feature": models.names(list(self._features), owners[order]),
            "lower": bins.as_column(lower[order], order >= numeric),
            "upper": bins.as_column(upper[order], order >= numeric),
            "rows": models.numbers(rows),
            "positives": models.numbers(state["counts"][1, order]),
            "weight": models.numbers(state["weights"][order]),
            "information_value": models.numbers(jnp.stack(values)[owners[order]]),
        }, rows > 0


def _members(keys: Inputs, edges: Any) -> Any:
    """[rows, bin]: those of the numbers, then the categories, and then each feature's missing cells."""
    below = bins.at_most(keys, edges)
    numbers = below ^ jnp.pad(below, [(0, 0), (0, 0), (1, 0)])[..., :-1]
    return jnp.concatenate(
        [numbers.reshape(len(below), -1), keys.flags, ~keys.has_number, ~keys.has_category], 1
    )
