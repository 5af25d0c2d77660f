"""What to write in place of pandas' names and Python's types."""

import decimal
import inspect
from collections.abc import Mapping
from typing import Any, NoReturn

from protocols.errors import UnsupportedError, also

_STATISTICS = ["size", "count", "nunique", "sum", "mean", "var", "std", "min", "max", "median"]
OF_GROUPS = {name: f"agg({name}=('x', {name!r}))" for name in _STATISTICS} | {
    "quantile": "agg(top=('x', 'quantile', 0.9))",
    "aggregate": "agg(total=('x', 'sum'))",
}
OF_TABLES = OF_GROUPS | {
    "groupby": "group_by('key').agg(total=('x', 'sum'))",
    "value_counts": "group_by('x').agg(n=('x', 'size'))",
    "describe": "agg(mean=('x', 'mean'), std=('x', 'std'))",
    "merge": "join(other, on='key')",
    "sort_values": "sort('x')",
    "nlargest": "sort('x', descending=True).head(n)",
    "nsmallest": "sort('x').head(n)",
    "sample": "split(fraction)",
    "dtypes": "types",
    "unique": "drop_duplicates('x')",
    "drop": "[['a', 'b']], with the columns to keep",
    **dict.fromkeys(("query", "loc", "where"), "filter(lambda t: t['x'] > 0)"),
    **dict.fromkeys(("concat", "append"), "stack(other)"),
    **dict.fromkeys(("isna", "isnull", "notna", "notnull"), "missing('x')"),
    **dict.fromkeys(("to_numpy", "values"), "array(['a', 'b'])"),
    **dict.fromkeys(("apply", "astype", "map"), "assign(y=lambda t: t['x'] * 2)"),
}
DECIMAL = "JAX takes no `Decimal`. Write the constant as 0.10, which a table takes for exactly that"
_BY_COMPLAINT = {
    ("Decimal",): DECIMAL,
    ("timedelta", "Timedelta", "attribute days", "attribute total_seconds"): (
        "The difference of two dates is a number of days already. For a duration, declare them as 'timestamp'"
    ),
    ("attribute isin",): "For numbers, write jnp.isin(t['x'], jnp.array([1, 2]))",
    (
        "<class 'str'>",
        "Cells",
        "<U",
    ): "JAX takes numbers alone. For text or times, write sk.where(condition, a, b)",
}


def advice_on(error: Exception) -> str | None:
    """Of JAX's complaints about a function of a row."""
    return next(
        (advice for words, advice in _BY_COMPLAINT.items() if any(x in str(error) for x in words)), None
    )


def uses_decimal(function: Any) -> bool:
    names = inspect.getclosurevars(function) if inspect.isfunction(function) else None
    values = (
        [*names.globals.values(), *names.nonlocals.values(), *(function.__defaults__ or ())] if names else []
    )
    return any(x is decimal or x is decimal.Decimal or isinstance(x, decimal.Decimal) for x in values)


def refuse(what: str, name: str, ours: Mapping[str, str]) -> NoReturn:
    advice = f". Write t{'.' * ours[name][0].isalpha()}{ours[name]}" if name in ours else ""
    raise also(UnsupportedError, AttributeError)(f"{what} has no `{name}`{advice}")
