"""The primitives of SPU's own package, matched by name. Its `reveal` has the same name as ours."""

from typing import Any

from hal import Value
from spu_kernels.compiler.rules import CONSTANTS, rule

CONSTANTS["epsilon"] = lambda context: 2.0**-context.fraction_bits


@rule("make_cached_var", "drop_cached_var", takes_public=True)
def cache_hint(x: Value, *_dependencies: Value, **_: Any) -> Value:
    """These ask SPU to remember a value's opening, as happens here to every value."""
    return x
