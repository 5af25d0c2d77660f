"""Runs an outline in JAX. Whatever follows from shapes and constants alone is worked out as it is traced."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
import onnx

from protocols.errors import ConfigError, Error, RangeError, UnsupportedError, also
from spu_kernels.onnx import limits, widths
from spu_kernels.onnx.operators.elementwise import DTYPES
from spu_kernels.onnx.public_constants import SHAPE_READERS, static_places
from spu_kernels.onnx.reading import WEIGHT, array_of, as_node, opset, shown
from spu_kernels.onnx.table import OPERATORS, OURS, STANDARD, Node
from spu_kernels.onnx.upgrading import upgraded
from spu_kernels.versions import enable_x64

_Misfit = also(ConfigError, ValueError)
_FAULTS = ArithmeticError, AssertionError, AttributeError, LookupError, TypeError, ValueError
_PRODUCTS = {"MatMul", "Gemm", "Einsum", "Conv", "ConvTranspose"}
_FOR_A_WEIGHT, _FOR_AN_INPUT = 8, 1024  # how much each number that is given adds to `limits.MADE`


class Function:
    __name__ = "the model"

    def __init__(self, outline: onnx.ModelProto) -> None:
        graph, self._opset = outline.graph, opset(outline)
        self._of_format_1 = outline if opset(outline, OURS) == 1 else None
        self._nodes = list(map(as_node, graph.node))
        self._constants = {each.name: array_of(each) for each in graph.initializer}
        self._inputs = {
            each.name: each.type.tensor_type for each in graph.input if not each.name.startswith(WEIGHT)
        }
        self._outputs = [each.name for each in graph.output]
        self._static = {self._nodes[index].inputs[position] for index, position in static_places(self._nodes)}
        self._types = {each.name: DTYPES[each.type.tensor_type.elem_type] for each in graph.input}
        self._types |= {name: x.dtype for name, x in self._constants.items()}
        self.weight_types = {
            each.name.removeprefix(WEIGHT): jax.ShapeDtypeStruct(
                [size.dim_value for size in each.type.tensor_type.shape.dim], self._types[each.name]
            )
            for each in graph.input
            if each.name.startswith(WEIGHT)
        }

    def __call__(self, weights: Mapping[str, Any], *inputs: Any) -> list[Any]:
        if len(inputs) != len(self._inputs):
            raise _Misfit(
                f"the model takes its weights and then {shown(', '.join(self._inputs))}, "
                f"not {len(inputs)} inputs"
            )
        shapes = {key: np.shape(x) for key, x in weights.items()} if isinstance(weights, Mapping) else None
        if shapes != {key: x.shape for key, x in self.weight_types.items()}:
            if shapes and self._of_format_1:
                arrays = {key: _array(x) for key, x in weights.items()}
                return Function(upgraded(self._of_format_1, arrays))(weights, *inputs)
            raise _Misfit(
                "these weights are not this model's. Its outline must come from the same file and depth"
            )
        values = self._constants | {WEIGHT + key: widths.as_jax(_array(x)) for key, x in weights.items()}
        room = _FOR_A_WEIGHT * sum(x.size for x in self.weight_types.values())
        values |= {name: self._given(name, _array(x)) for name, x in zip(self._inputs, inputs)}
        room += _FOR_AN_INPUT * sum(values[name].size for name in self._inputs)
        run = _Run(values, dict(self._types), set(self._inputs), self._opset, room)
        for node in self._nodes:
            try:
                run.apply(node)
            except _FAULTS as error:
                if isinstance(error, Error):
                    raise
                raise _Misfit(f"the model's {node.kind} cannot take its inputs: {error!r}") from None
        return [widths.as_jax(values[name]) for name in self._outputs]

    def _given(self, name: str, x: Any) -> Any:
        declared, dtype = self._inputs[name], self._types[name]
        sizes = [each.dim_value if each.dim_value > 0 else None for each in declared.shape.dim]
        if declared.HasField("shape") and (
            len(sizes) != x.ndim or any(size not in (None, own) for size, own in zip(sizes, x.shape))
        ):
            raise _Misfit(f"the input {name!r} has the shape {list(x.shape)}, and the model takes {sizes}")
        if name in self._static:
            if isinstance(x, jax.core.Tracer):
                raise UnsupportedError(f"the input {name!r} decides a shape, so it must be public")
            return np.asarray(x, dtype)
        if isinstance(x, np.ndarray):
            return widths.as_jax(x.astype(dtype, copy=False))
        cast = Node(STANDARD, "Cast", [name], [name], {"to": declared.elem_type})
        return widths.evaluated(cast, _bound(cast, self._opset), [x], [x.dtype])[0]


def require_fit(weights: Mapping[str, np.ndarray]) -> None:
    """As the model loads, since `jax.jit` would narrow such a weight without a word."""
    for key, x in weights.items():
        if not widths.fits(x):
            raise RangeError(
                f"the model's weight {key} holds a number beyond {jax.dtypes.canonicalize_dtype(x.dtype)}: "
                "turn on jax_enable_x64 to keep it"
            )


def _array(x: Any) -> Any:
    return x if isinstance(x, jax.Array) else np.asarray(x)


def _bound(node: Node, version: int | None) -> Callable[..., list[Any]]:
    entry = OPERATORS[node.domain, node.kind]
    extras = {"opset": version, "output_count": len(node.outputs)}
    attributes = node.attributes | {name: value for name, value in extras.items() if name in entry.parameters}

    def results(*operands: Any) -> list[Any]:
        made = entry.function(*operands, **attributes)
        return list(made) if isinstance(made, tuple | list) else [made]

    return results


class _Run:
    """One call of a model. What is known is a NumPy array, which keeps all 64 bits of an index."""

    def __init__(
        self, values: dict[str, Any], types: dict[str, Any], inputs: set[str], version: int | None, room: int
    ) -> None:
        self._values, self._types, self._of_inputs, self._version = values, types, inputs, version
        self._room = limits.MADE._replace(most=limits.MADE.most + room)
        self._known = self._of_weights = 0  # how many numbers have been made so far

    def apply(self, node: Node) -> None:
        function, static = _bound(node, self._version), OPERATORS[node.domain, node.kind].static
        operands = [self._values[name] if name else None for name in node.inputs]
        read = node.inputs[: 0 if node.kind in SHAPE_READERS else 1 if node.kind == "CastLike" else None]
        if not self._of_inputs.isdisjoint(read):
            self._of_inputs.update(filter(None, node.outputs))
        if any(isinstance(x, jax.Array) for x in operands[: len(read)]):
            types = [None if i in static or not x else self._types[x] for i, x in enumerate(node.inputs)]
            results = self._traced(node, lambda *xs: widths.evaluated(node, function, xs, types), operands)
            results = list(map(widths.as_jax, results))
            self._types.update(zip(node.outputs, widths.result_types(node, types, results)))
        else:
            if node.kind == "CastLike":
                operands[1] = np.empty(0, self._types[node.inputs[1]])
            with enable_x64(True):
                results = self._worked_out(node, function, operands)
            self._types.update(zip(node.outputs, (x.dtype for x in results)))
        self._values.update(zip(node.outputs, results))

    def _traced(self, node: Node, function: Callable[..., list[Any]], operands: list[Any]) -> list[Any]:
        is_abstract = any(isinstance(x, jax.core.Tracer) for x in operands)
        results = function(*operands) if is_abstract else _foreseen(function, operands)
        count = _count(node, results)
        if self._of_inputs.isdisjoint(node.outputs):
            count = self._of_weights = self._of_weights + count
        self._room.require(count, f"what the model's {node.kind} makes")
        return results if is_abstract else function(*operands)

    def _worked_out(self, node: Node, function: Callable[..., list[Any]], operands: list[Any]) -> list[Any]:
        """A product or a window counts each of its terms."""
        if node.kind not in (*SHAPE_READERS, "Identity"):
            count = _count(node, _foreseen(function, operands))
            if node.kind in _PRODUCTS:
                count *= max(math.prod(x.size for x in operands if x is not None) // count, 1)
            elif node.kind.endswith("Pool"):
                count *= math.prod(node.attributes.get("kernel_shape", ()))
            self._known += count
            limits.CONSTANTS.require(self._known, f"what the model works out up to its {node.kind}")
        with jax.ensure_compile_time_eval():
            return list(map(np.asarray, function(*operands)))


def _foreseen(function: Callable[..., list[Any]], operands: list[Any]) -> list[Any]:
    """The shapes of the results, with none of them made."""
    return jax.make_jaxpr(lambda: function(*operands))().out_avals


def _count(node: Node, results: list[Any]) -> int:
    return sum(limits.size(x.shape, f"what the model's {node.kind} makes") for x in results)
