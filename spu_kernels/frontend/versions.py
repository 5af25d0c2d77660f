"""The names that have moved between the versions of JAX that are supported."""

import importlib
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
