"""What to write in place of pandas' names."""

from collections.abc import Mapping
from typing import NoReturn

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


def refuse(what: str, name: str, ours: Mapping[str, str]) -> NoReturn:
    advice = f". Write t{'.' * ours[name][0].isalpha()}{ours[name]}" if name in ours else ""
    raise also(UnsupportedError, AttributeError)(f"{what} has no `{name}`{advice}")
