"""A target that has two classes."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from spu_kernels.learn.features import numeric
from spu_kernels.learn.models import Fault
from spu_kernels.tables.table import Table


class Classes(NamedTuple):
    """Totals, which add across partitions."""

    rows: Any
    ones: Any
    has_others: Any

    @property
    def log_odds(self) -> Any:
        return jnp.log(self.ones.astype(np.float32) / (self.rows - self.ones).astype(np.float32))

    @property
    def faults(self) -> dict[Fault, Any]:
        return {
            Fault.NO_ROWS: self.rows == 0,
            Fault.LABELS: self.has_others,
            Fault.ONE_CLASS: (self.ones == 0) | (self.ones == self.rows),
        }


class Labels(NamedTuple):
    """Booleans for each row."""

    used: Any  # whether it is present and has a label
    is_one: Any
    is_other: Any  # than 0 or 1

    @classmethod
    def of(cls, table: Table, target: str) -> "Labels":
        column = numeric(table, target)
        if column.kind.name == "bool":
            return cls(~column.missing, column.truths(), jnp.zeros_like(column.missing))
        is_one = (values := column.floats(np.float32)) == 1
        return cls(~column.missing, is_one, ~is_one & (values != 0))

    @property
    def classes(self) -> Classes:
        return Classes(self.used.sum(), self.is_one.sum(), self.is_other.any())
