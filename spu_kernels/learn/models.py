"""What all models share: their place in pytrees and saves, their summaries, and how a fit fails."""

import dataclasses
import enum
import json
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from numbers import Real
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from protocols.errors import ConfigError, RangeError, UnsupportedError
from spu_kernels.learn import features as inputs
from spu_kernels.learn import passes
from spu_kernels.learn.features import Features
from spu_kernels.learn.primitives import withheld_if
from spu_kernels.options import whole_number
from spu_kernels.runtime.revealing import with_frames
from spu_kernels.runtime.structure import NAMED_NODES
from spu_kernels.tables.columns import Column, Rows, concatenated
from spu_kernels.tables.kinds import WORD, Kind
from spu_kernels.tables.primitives import step
from spu_kernels.tables.running import is_secret, session_of
from spu_kernels.tables.table import Names, Table
from spu_kernels.tables.tracing import markers
from spu_kernels.versions import enable_x64

_Model = TypeVar("_Model", bound="Model")
_Supervised = TypeVar("_Supervised", bound="Supervised")


class FitError(RangeError):
    """A fit has failed or has not converged. Only a party that receives the model or its summary hears so."""

    is_private = True


class Fault(enum.IntEnum):
    """Why a fit failed. The lowest that applies is reported. Saves hold these numbers."""

    NO_ROWS = 1
    LABELS = 2
    ONE_CLASS = 3
    CATEGORIES = 4
    INFINITE = 5
    DIGITS = 6
    SINGULAR = 7
    UNCONVERGED = 8


_MESSAGES = {
    Fault.NO_ROWS: "there are too few rows that are present and have a target",
    Fault.LABELS: "the target has values other than 0 and 1. Make booleans of it with `assign`",
    Fault.ONE_CLASS: "the target has one class only",
    Fault.CATEGORIES: "a column of text has more than max_categories values. Raise that, or declare its "
    "categories in `types`",
    Fault.INFINITE: "a column has an infinity, or numbers whose squares are beyond float32",
    Fault.DIGITS: "a column varies too little beside its size for the seven digits of float32. Subtract a "
    "typical value from it with `assign`",
    Fault.SINGULAR: "the coefficients are not determined. Some features are collinear or nearly so, or they "
    "separate the classes, or one has an extreme outlier. Drop or clip such a feature; for a logistic "
    "regression, a lower C may do",
    Fault.UNCONVERGED: "it has not converged. Raise max_iter. If features separate the classes of a logistic "
    "regression, lower C",
}


def fault_code(faults: Mapping[Fault, Any]) -> Any:
    """Zero if none is set."""
    flags = jnp.stack([faults[fault] for fault in sorted(faults)])
    is_first = flags & ~(flags & np.tri(len(faults), k=-1, dtype=bool)).any(1)
    return jnp.where(is_first, np.array(sorted(faults), np.int32), 0).sum(dtype=np.int32)


def _raise_if_revealed(fault: Any) -> None:
    if isinstance(fault, np.ndarray | np.integer) and fault.shape == () and int(fault) in _MESSAGES:
        raise FitError(f"the fit has failed: {_MESSAGES[Fault(int(fault))]}")


def real_number(name: str, value: Any, low: float, high: float) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not low <= float(value) <= high:
        raise ConfigError(f"{name} must be a number from {low:g} to {high:g}, not {value!r}")
    return float(value)


@dataclasses.dataclass(eq=False, kw_only=True)
class Model:
    """Its fields are public settings. Once it is fitted, it is a pytree of shared values."""

    max_categories: int = 16

    def __post_init__(self) -> None:
        self.max_categories = whole_number("max_categories", self.max_categories, 1, 1024)
        self._features: Features = OrderedDict()
        self._state: dict[str, Any] = {}

    def __init_subclass__(cls) -> None:
        NAMED_NODES[cls.__name__] = jax.tree_util.register_pytree_node_class(cls)

    def tree_flatten(self) -> tuple[Any, str]:
        kinds = [[name, x and x.kind] for name, x in self._features.items()]
        categories = [x and (x.words, x.missing) for x in self._features.values()]
        return (categories, self._state), json.dumps([dataclasses.asdict(self), kinds])

    @classmethod
    def tree_unflatten(cls: type[_Model], text: str, children: Any) -> _Model:
        (settings, kinds), (categories, state) = json.loads(text), children
        model = cls(**settings)
        for (name, kind), arrays in zip(kinds, categories, strict=True):
            model._features[name] = kind and Column(Kind.parse(*kind), *arrays)
        model._state = state
        _raise_if_revealed(state.get("fault"))
        return model

    def _fitted(self: _Model, features: Features, state: dict[str, Any]) -> _Model:
        """Declared categories become values of the session too, so that a save takes them."""
        self._state, self._features = passes.compute(lambda *both: both, state, features)
        return self

    def _require_fitted(self) -> None:
        if not self._state:
            raise UnsupportedError(f"this {type(self).__name__} is not fitted yet: call `fit` first")

    def _applied(self, function: Callable[[Table, Any], Any], table: Any) -> Any:
        """`function(table, model)`, for the table or for each of its partitions."""
        self._require_fitted()
        if session_of(self._state) and isinstance(table, Table) and not session_of(table._rows):
            raise UnsupportedError(
                "a function cannot close over a secret model. Use the model outside it, as in "
                "t.assign(p=model.predict(t)), or pass it to `run` as an argument"
            )
        return passes.each(function, table, self)

    def _for_rows(self, table: Any, body: Callable[[Table, Any], Any]) -> Any:
        """`body(table, model)`, which gives floats for each row. They have gaps where rows are absent."""

        def checked(table: Table, model: Model) -> Any:
            has_failed = model._state["fault"] != 0
            values = jnp.where(has_failed | ~table._rows.present, np.nan, body(table, model))
            return withheld_if(has_failed, values)

        def predict(table: Table, model: Model) -> Any:
            own = passes.first_table(table)[list(model._features)]
            return markers.earlier(step("column", checked, own, model), own._rows.present)

        return self._applied(predict, table)

    def _margins(self, table: Table) -> Any:
        """What a regressor predicts, or a classifier's log-odds."""
        raise NotImplementedError

    def summary(self) -> Any:
        """Returns what was fitted, as a table. That of a revealed model is a data frame."""
        self._require_fitted()

        def rows(model: Model) -> Rows:
            columns, present = model._summarise()
            return Rows(OrderedDict(), present).having(columns, present & (model._state["fault"] == 0))

        def guarded(rows: Rows, fault: Any) -> Rows:
            return jax.tree.map(partial(withheld_if, fault != 0), rows)

        if not is_secret(fault := self._state["fault"]):
            with enable_x64(True):
                return with_frames(Table(jax.tree.map(np.asarray, rows(self))))
        own = passes.compute(rows, self)
        summary = _Summary(passes.compute(guarded, own, fault), is_sorted=True)
        summary._opening = _Opening(Table(own, is_sorted=True), fault)
        return summary

    def _summarise(self) -> tuple[dict[str, Column], Any]:
        """The columns, and which of their rows are present."""
        raise NotImplementedError


class Supervised(Model):
    def fit(self: _Supervised, table: Any, target: str, features: Names | None = None) -> _Supervised:
        """Fits the model to the rows that are present and have a target, and returns it.

        Args:
            table: A table, which may be partitioned.
            target: The column to predict. If it has classes, they are booleans, or 0 and 1.
            features: The columns to predict it from. By default, all the others.
        """
        return self._fitted(*self._fit(table, target, inputs.checked_names(table, target, features)))

    def _fit(self, table: Any, target: str, kinds: dict[str, Kind]) -> tuple[Features, dict[str, Any]]:
        raise NotImplementedError


class Regressor(Supervised):
    def predict(self, table: Any) -> Any:
        """Returns the predicted target of each row.

        Args:
            table: A table that has the model's features.
        """
        return self._for_rows(table, lambda table, model: model._margins(table))


class Classifier(Supervised):
    def predict_proba(self, table: Any) -> Any:
        """Returns the chance of the positive class for each row.

        Args:
            table: A table that has the model's features.
        """
        return self._for_rows(table, lambda table, model: jax.nn.sigmoid(model._margins(table)))

    def decision_function(self, table: Any) -> Any:
        """Returns the log-odds of the positive class for each row.

        Args:
            table: A table that has the model's features.
        """
        return self._for_rows(table, lambda table, model: model._margins(table))

    def predict(self, table: Any) -> Any:
        """Returns the likelier class of each row, as 0 or 1.

        Args:
            table: A table that has the model's features.
        """
        return self._for_rows(table, lambda table, model: (model._margins(table) > 0).astype(np.float32))


@jax.tree_util.register_pytree_with_keys_class
class _Summary(Table):
    """A table that tells its receiver why the fit failed, if it did. What is made from it is withheld."""

    _opening: Any = None

    def _for_revealing(self) -> Any:
        if not self._opening:
            return super()._for_revealing()
        return _Opening(self._opening.table._for_revealing(), self._opening.fault)


@jax.tree_util.register_pytree_node_class
@dataclasses.dataclass
class _Opening:
    table: Any
    fault: Any

    def tree_flatten(self) -> tuple[Any, None]:
        return (self.table, self.fault), None

    @classmethod
    def tree_unflatten(cls, _: None, children: Any) -> Any:
        table, fault = children
        _raise_if_revealed(fault)
        return table if isinstance(fault, np.ndarray | np.integer) else cls(table, fault)


def numbers(values: Any, missing: Any = False) -> Column:
    """A column of a summary."""
    values = jnp.asarray(values)
    return Column.of(values, jnp.broadcast_to(missing, values.shape))


def names(choices: Sequence[str], places: Any, missing: Any = False) -> Column:
    """A column of a summary that has one of these names in each row."""
    distinct = list(dict.fromkeys(choices))
    codes = jnp.asarray([distinct.index(name) + 1 for name in choices], WORD)[places]
    column = Column(Kind("category", categories=tuple(distinct)), codes[:, None], jnp.zeros(len(codes), bool))
    return column.hidden(jnp.broadcast_to(missing, codes.shape))


def labels_of(features: Features, columns: Any) -> tuple[dict[str, Column], Any]:
    """For a summary: the feature of each of these inputs, and its category if some feature has any.

    The numbers count first, then the flags, and -1 is none. The flags that pad a feature's are not real.
    """
    places, columns = inputs.owners(features), jnp.asarray(columns)
    labels = {"feature": names(list(features), jnp.asarray(places)[columns], columns < 0)}
    if not (categories := inputs.categories_of(features)):
        return labels, jnp.ones(len(columns), bool)
    blank = Column.blank(categories.kind, count := len(places) - len(categories.missing))
    own = jax.tree.map(lambda x: x[columns], concatenated([blank, categories], categories.kind))
    return labels | {"category": own.hidden(columns < 0)}, (columns < count) | ~own.missing
