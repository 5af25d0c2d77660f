"""The table from a primitive's name to its kernel."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from spu_kernels.compiler.sources import jax_function

Kernel = TypeVar("Kernel", bound=Callable[..., Any])


class Rule(NamedTuple):
    kernel: Callable[..., Any]
    takes_public: bool


RULES: dict[str, Rule] = {}
COMPLEX_RULES: dict[str, Rule] = {}  # for equations with a complex operand or result
FLOAT_RULES: dict[str, Rule] = {}  # for equations on secret floats, where the usual rule would not do
KEY_RULES: dict[str, Rule] = {}  # for equations with a random key, where the usual rule would not do
CONSTANTS: dict[str, Callable[[Any], Any]] = {}  # for primitives that depend on the context alone
# For JAX's own jitted functions, by name: `shortcut(equation, *operands)` gives their results, or None.
# One that has a custom derivative instead is known as "jax.name".
LIBRARY_KERNELS: dict[str, Callable[..., Any]] = {}
REFUSALS: dict[str, str] = {}  # why a primitive has no kernel, and what to do instead


def rule(
    *names: str, takes_public: bool = False, table: dict[str, Rule] = RULES, complex_too: bool = False
) -> Callable[[Kernel], Kernel]:
    """Registers `kernel(*operands, **parameters)`, which returns a value or a list of them.

    Beside the primitive's own parameters it is given `equation`; `**_` absorbs those that it has no use
    for. JAX itself evaluates an equation that has no secret operand, unless the kernel `takes_public`:
    that promises the same answer without waiting for XLA to compile.
    """

    def register(kernel: Kernel) -> Kernel:
        table.update(dict.fromkeys(names, Rule(kernel, takes_public)))
        COMPLEX_RULES.update(dict.fromkeys(names if complex_too else (), Rule(kernel, False)))
        return kernel

    return register


def library_kernel(equation: Any) -> Callable[..., Any] | None:
    """The kernel, if there is one, for the function that this equation calls."""
    is_custom = equation.primitive.name == "custom_jvp_call"
    callee = jax_function(equation.params["call_jaxpr"]) if is_custom else None
    return LIBRARY_KERNELS.get(callee or equation.params.get("name"))
