"""What an equation takes in memory at the least, from its shapes alone.

Recording a kernel lays out public indices as large as its work, so what cannot fit is refused before that.
Each figure is a little under what the schedule of such a kernel comes to, in bytes.
"""

import math
from typing import Any

_RESULT = 32  # for an element
_IN_A_ROW = {"sort": 800, "top_k": 96, "cummax": 96, "cummin": 96, "cumprod": 96, "cumlogsumexp": 96}
_IN_A_ROW_OF_FLOATS = _IN_A_ROW | {"cumsum": 2400}
_TERM = 40  # for each element of each window
_MAKE_NO_ARRAY = {"broadcast_in_dim", "reshape", "squeeze", "transpose", "scan", "while", "cond"}


def least_bytes(equation: Any, is_secret: bool, floating: bool) -> int:
    name = equation.primitive.name
    if name in _MAKE_NO_ARRAY:
        return 0
    results = _RESULT * sum(math.prod(x.aval.shape) for x in equation.outvars)
    return max(results, _for_one_of_a_batch(equation, floating)) if is_secret else results


def _for_one_of_a_batch(equation: Any, floating: bool) -> int:
    name, params = equation.primitive.name, equation.params
    if each := (_IN_A_ROW_OF_FLOATS if floating else _IN_A_ROW).get(name):
        return each * int(equation.invars[0].aval.shape[params.get("dimension", params.get("axis", -1))])
    if name == "conv_general_dilated":
        _, kernel_axes, result_axes = params["dimension_numbers"]
        kernel, result = equation.invars[1].aval.shape, equation.outvars[0].aval.shape
        terms = [kernel[axis] for axis in kernel_axes[1:]] + [result[axis] for axis in result_axes[2:]]
        return _TERM * int(math.prod(terms))
    if "window_dimensions" in params:
        windows = equation.invars[0] if name.startswith("select_and_scatter") else equation.outvars[-1]
        sizes = zip(params["window_dimensions"], windows.aval.shape)
        return _TERM * int(math.prod(size * count for size, count in sizes if size > 1))
    return 0
