"""A table's step is a run of its own, or a part of the run in which it is called."""

from collections.abc import Callable, Mapping
from typing import Any

import jax

from protocols.errors import ConfigError
from spu_kernels.tables.columns import Rows
from spu_kernels.tables.primitives import required, step
from spu_kernels.tables.tracing import markers


def is_shared(value: Any) -> bool:
    return hasattr(type(value), "_session")


def is_secret(value: Any) -> bool:
    return is_shared(value) or isinstance(value, jax.core.Tracer)


def session_of(operands: Any) -> Any:
    """None within a run."""
    return next((x._session for x in jax.tree.leaves(operands) if is_shared(x)), None)


def run(name: str, body: Callable[..., Any], *operands: Any, arrays: Any = None) -> Any:
    """The body takes the operands and then, if they are given, the secret `arrays` as columns."""

    def function(*operands: Any, arrays: Any) -> Any:
        columns = [] if arrays is None else [jax.tree.map(markers.new_column, arrays)]
        return step(name, body, *operands, *columns)

    function.__name__ = name
    session = session_of(operands)
    return session.run(function, *operands, arrays=arrays) if session else function(*operands, arrays=arrays)


def checked(rows: Rows, faults: Mapping[str, Any]) -> Rows:
    """Every party learns whether each fault is set. Outside a run, the session goes on after one."""
    session = session_of(rows)
    for message, fault in (session._reveal(faults, None, True) if session and faults else faults).items():
        if not session:
            rows = required(fault, message, rows)
        elif fault:
            raise ConfigError(message)
    return rows
