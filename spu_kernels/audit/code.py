"""A digest of the user's Python and the texts that a call can reach, without numbers or line numbers."""

import functools
import hashlib
import inspect
import sys
from collections.abc import Iterator
from types import CodeType
from typing import Any

from spu_kernels.compiler.sources import is_library
from spu_kernels.tables.kinds import Kind


def code_digest(roots: Any) -> str:
    """Follows closures, globals, defaults, containers and the user's own classes and modules."""
    seen: dict[int, Any] = {}
    digests, waiting = set[str](), [roots]
    while waiting:
        if id(item := waiting.pop()) in seen:
            continue
        seen[id(item)] = item
        if inspect.isfunction(item) and not is_library(item.__code__.co_filename):
            digests.add(repr([(x.co_code, x.co_names) for x in _nested(item.__code__)]))
        elif isinstance(item, str):  # one that is longer than a reviewed column leaves no trace in a program
            digests.add(repr(item))
        waiting += _reached(item)
    return hashlib.sha256(repr(sorted(digests)).encode()).hexdigest()


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _is_users(module: Any) -> bool:
    file = getattr(module, "__file__", None)
    return not is_library(file) if file else getattr(module, "__name__", "") == "__main__"


def _reached(item: Any) -> list[Any]:
    if isinstance(item, Kind):  # it follows the data
        return []
    if isinstance(item, dict | list | tuple | set | frozenset):
        return list(item.values() if isinstance(item, dict) else item)
    if isinstance(item, functools.partial):
        return [item.func, item.args, item.keywords]
    if inspect.ismethod(item):
        return [item.__func__, item.__self__]
    if inspect.isfunction(item):
        found = [item.__defaults__, item.__kwdefaults__, *map(_contents, item.__closure__ or ())]
        if is_library(item.__code__.co_filename):
            return found
        names = {name for code in _nested(item.__code__) for name in code.co_names}
        found += map(item.__globals__.get, names)
        found += (x for code in _nested(item.__code__) for x in code.co_consts if x is not item.__doc__)
        return found + [
            vars(x).get(name) for x in found if inspect.ismodule(x) and _is_users(x) for name in names
        ]
    kind = item if inspect.isclass(item) else type(item)
    if _is_users(sys.modules.get(kind.__module__)):
        fields = getattr(item, "__dict__", {}).items()
        return [kind, *kind.__bases__, *(x for key, x in fields if key not in ("__doc__", "__module__"))]
    return [getattr(item, "__wrapped__", None)] if callable(item) else []  # as of `jax.jit`


def _contents(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # its variable has no value yet
        return None
