"""What a run costs, read off its schedule."""

from collections.abc import Callable
from typing import Any

from protocols.executor import Program
from protocols.schedule import traffic
from spu_kernels.frontend.compiler import compile_call, trace
from spu_kernels.options import Options
from spu_kernels.sessions import input_layout
from spu_kernels.shared import Shared
from spu_kernels.shortcuts import with_secrets
from spu_kernels.structure import type_of


class Cost:
    """`rounds` and `bytes`. They are `estimated` if the schedule depends on values that a run reveals."""

    def __init__(self, program: Program, options: Options) -> None:
        self._program, self._options = program, options
        total = traffic(program.rehearse())
        self.rounds, self.bytes, self.estimated = total.rounds, total.bytes, program.estimated

    def __repr__(self) -> str:
        return f"Cost(rounds={self.rounds}, bytes={self.bytes}, estimated={self.estimated})"


def cost(function: Callable[..., Any], /, *args: Any, **options: Any) -> Cost:
    """Of running `function` on inputs like `args`, which may be `jax.ShapeDtypeStruct`s."""
    parsed = Options.parse(**options | {"check": False})

    def placeholder(leaf: Any) -> Shared:
        array_type = type_of(leaf, "an argument")
        return Shared(array_type, input_layout(parsed.settings, array_type), {}, None, 0)

    call = trace(function, with_secrets(args, lambda leaves: list(map(placeholder, leaves))), {})
    return Cost(compile_call(call, parsed.settings).program, parsed)
