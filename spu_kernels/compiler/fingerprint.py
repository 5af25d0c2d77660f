"""A digest of a jaxpr that is the same in every process that traces the same program."""

import hashlib
import itertools
import re
import weakref
from typing import Any, NamedTuple

import jax
import numpy as np

from spu_kernels.compiler.arrays import is_key
from spu_kernels.compiler.sources import user_line
from spu_kernels.versions import ClosedJaxpr, Jaxpr, Literal

_CALLBACKS = itertools.count()
_ADDRESS = re.compile(r"0x[0-9a-f]+")


class Fingerprint(NamedTuple):
    program: bytes
    lines: int  # tells apart equal programs written in different places; it means nothing to other hosts
    outline: bytes  # the same for programs that differ in the values of their constants alone


class _Constant(NamedTuple):
    value: Any


_KNOWN: weakref.WeakKeyDictionary[Any, Fingerprint] = weakref.WeakKeyDictionary()


def fingerprint(item: Any) -> Fingerprint:
    """Of jaxprs, arrays and plain Python data, in any nesting of tuples, lists and dicts."""
    outline, constants, lines = hashlib.sha256(), hashlib.sha256(), []
    digest = outline

    def write(text: str) -> None:
        digest.update(f"{len(text)}:{text}".encode(errors="backslashreplace"))

    def visit(item: Any) -> None:
        nonlocal digest
        if isinstance(item, _Constant):
            digest = constants
            visit(item.value)
            digest = outline
        elif isinstance(item, ClosedJaxpr):
            visit((item.jaxpr, _Constant(item.consts)))
        elif isinstance(item, Jaxpr):
            if item not in _KNOWN:
                inner = fingerprint(_outline(item))
                _KNOWN[item] = inner._replace(lines=hash((inner.lines, *map(user_line, item.eqns))))
            outline.update(_KNOWN[item].outline)
            constants.update(_KNOWN[item].program)
            lines.append(_KNOWN[item].lines)
        elif isinstance(item, str):
            write(item)
        elif isinstance(item, tuple | list | dict):
            write(f"[{len(item)}")
            for element in sorted(item.items()) if isinstance(item, dict) else item:
                visit(element)
        elif isinstance(item, np.ndarray | jax.Array) or hasattr(type(item), "__array__"):
            write(f"{item.dtype}{item.shape}")
            digest.update(np.asarray(jax.random.key_data(item) if is_key(item.dtype) else item).tobytes())
        elif callable(item) or hasattr(item, "call_wrapped"):
            write("function")  # what it does is in the jaxprs beside it, unless it is a callback
            if "callback" in type(item).__name__.lower():
                lines.append(next(_CALLBACKS))
        else:
            write(_ADDRESS.sub("", repr(item)))

    visit(item)
    constants.update(outline.digest())
    return Fingerprint(constants.digest(), hash(tuple(lines)), outline.digest())


def _outline(jaxpr: Any) -> list[Any]:
    numbers: dict[Any, int] = {}

    def name(atom: Any) -> Any:
        kind = f"{getattr(atom.aval, 'dtype', '')}{getattr(atom.aval, 'shape', '')}"
        if isinstance(atom, Literal):
            return kind, _Constant(atom.val)
        return f"{kind}{numbers.setdefault(atom, len(numbers))}"

    return [
        list(map(name, [*jaxpr.constvars, *jaxpr.invars])),
        [(x.primitive.name, list(map(name, [*x.invars, *x.outvars])), dict(x.params)) for x in jaxpr.eqns],
        list(map(name, jaxpr.outvars)),
    ]
