"""What is private to JAX, or has moved between the versions that are supported."""

import contextlib
import importlib
from collections.abc import Sequence
from typing import Any

import jax

_core = importlib.import_module("jax.core" if jax.__version_info__ < (0, 4, 36) else "jax.extend.core")

ClosedJaxpr: Any = _core.ClosedJaxpr
Jaxpr: Any = _core.Jaxpr
Literal: Any = _core.Literal
Primitive: Any = _core.Primitive

enable_x64: Any = (
    jax if hasattr(jax, "enable_x64") else importlib.import_module("jax.experimental")
).enable_x64


def scope_batched_branches(scope: str) -> None:
    """From now on, what vmap makes of a `cond` with a batched index lies in this name scope."""

    def scoped(rule: Any) -> Any:
        def batch(*args: Any, **parameters: Any) -> Any:
            is_batched = args[-1][0] is not None and "branches_platforms" not in parameters
            with jax.named_scope(scope) if is_batched else contextlib.nullcontext():
                return rule(*args, **parameters)

        return batch

    batching = importlib.import_module("jax._src.interpreters.batching")
    for name in ("fancy_primitive_batchers", "axis_primitive_batchers", "spmd_axis_primitive_batchers"):
        rules = getattr(batching, name, None)
        if isinstance(rules, dict) and jax.lax.cond_p in rules:
            rules[jax.lax.cond_p] = scoped(rules[jax.lax.cond_p])


def jaxpr_of(
    debug_info: Any, arguments: Sequence[Any], equations: Sequence[Any], results: Sequence[Any]
) -> Any:
    """A jaxpr of some equations of the one that has this `debug_info`."""
    unnamed = getattr(debug_info, "with_unknown_names", lambda: None)()
    return Jaxpr([], list(arguments), list(results), list(equations), debug_info=unnamed)
