"""Splits a model into its outline and its weights.

The outline is a new model, written from nothing, so that only what is copied on purpose can reach it. Its
weights are inputs. Every constant but the `public_constants` is a weight, and inner names are numbers.
"""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from protocols.errors import ConfigError, Error
from spu_kernels.onnx import limits, public_constants
from spu_kernels.onnx.columns import columns
from spu_kernels.onnx.folding import folded
from spu_kernels.onnx.reading import OUTLINE_VERSION, WEIGHT, array_of, as_node, checked, opset, shown
from spu_kernels.onnx.table import CLASSICAL, LIFTS, OURS, STANDARD, Node

_IR_VERSION, _USUAL_OPSET = 10, 21
# Exporters merge constants that happen to be equal. Each use gets its own, but for large, tied weights.
_TIED = 1 << 16


def split(model: onnx.ModelProto, depth: int | None = None) -> tuple[onnx.ModelProto, dict[str, np.ndarray]]:
    if opset(model, OURS):
        return model, {}
    try:
        outline, weights = _split(model, depth)
    except Error:
        raise
    except (AttributeError, LookupError, TypeError, ValueError, onnx.shape_inference.InferenceError) as error:
        raise ConfigError(f"the model is malformed: {error!r}") from None
    return checked(outline, "the model"), weights


def _split(model: onnx.ModelProto, depth: int | None) -> tuple[onnx.ModelProto, dict[str, np.ndarray]]:
    constants = {each.name: array_of(each) for each in model.graph.initializer}
    inputs = [each for each in model.graph.input if each.name not in constants]
    outputs = [each.name for each in model.graph.output]
    nodes = _needed(list(_plain_nodes(model, constants, depth)), outputs)
    if clash := [each.name for each in (*inputs, *model.graph.output) if each.name.startswith((WEIGHT, "#"))]:
        raise ConfigError(f"rename {clash[0]!r}: an outline has names like that for its own use")

    names = {name: name for name in ("", *(each.name for each in inputs), *outputs)}
    numbers, reasons = itertools.count(), public_constants.reasons(nodes, constants)
    weights: dict[str, np.ndarray] = {}
    kept, protos, tied = [], [], {}

    def operand(place: tuple[int, int], name: str) -> str:
        if name not in constants:
            return names[name]
        array = constants[name]
        if place in reasons:
            kept.append(numpy_helper.from_array(array, f"#{next(numbers)}"))
            kept[-1].doc_string = reasons[place]
            return kept[-1].name
        if array.size < _TIED or id(array) not in tied:
            tied[id(array)] = f"{len(weights):04}_{nodes[place[0]].kind}"
            weights[tied[id(array)]] = array
        return WEIGHT + tied[id(array)]

    for index, node in enumerate(nodes):
        operands = [operand((index, position), name) for position, name in enumerate(node.inputs)]
        results = [
            names[name] if name in names else names.setdefault(name, f"#{next(numbers)}")
            for name in node.outputs
        ]
        protos.append(helper.make_node(node.kind, operands, results, domain=node.domain, **node.attributes))
    graph = helper.make_graph(
        protos,
        "outline",
        [*map(_type_alone, inputs), *itertools.starmap(declared_weight, weights.items())],
        [*map(_type_alone, model.graph.output)],
        kept,
    )
    opsets = [
        helper.make_opsetid(STANDARD, opset(model) or _USUAL_OPSET),
        helper.make_opsetid(OURS, OUTLINE_VERSION),
    ]
    return helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION), weights


def declared_weight(key: str, x: Any) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(WEIGHT + key, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)


def _type_alone(value: onnx.ValueInfoProto) -> onnx.ValueInfoProto:
    tensor = value.type.tensor_type
    if not tensor.elem_type:  # a map from each class to its probability, which here stays a matrix
        return helper.make_tensor_value_info(value.name, onnx.TensorProto.FLOAT, [None, None])
    sizes = [
        each.dim_value if each.HasField("dim_value") else each.dim_param or None for each in tensor.shape.dim
    ]
    return helper.make_tensor_value_info(
        value.name, tensor.elem_type, sizes if tensor.HasField("shape") else None
    )


def _plain_nodes(model: onnx.ModelProto, constants: dict[str, Any], depth: int | None) -> Iterator[Node]:
    """In which every array is an input. `constants` gains those that were attributes."""
    outputs, widths, names = {each.name for each in model.graph.output}, columns(model), itertools.count()
    nodes, lifted = _needed(folded(list(map(as_node, model.graph.node)), constants), list(outputs)), 0

    def constant(array: Any) -> str:
        name = f"#lifted {next(names)}"
        constants[name] = np.asarray(array)
        return name

    for name in sorted(outputs & constants.keys()):
        yield Node(STANDARD, "Identity", [constant(constants.pop(name))], [name])
    for node in nodes:
        if node.kind == "Constant":
            [(form, value)] = node.attributes.items()
            array = (
                value if form == "value" else np.asarray(value, np.float32 if "float" in form else np.int64)
            )
            node = Node(STANDARD, "Identity", [constant(array)], node.outputs)
        elif node.kind == "ConstantOfShape":
            fill = node.attributes.get("value", np.zeros(1, np.float32)).reshape(())
            node = Node(STANDARD, "Expand", [constant(fill), *node.inputs], node.outputs)
        elif node.domain == CLASSICAL and node.kind in LIFTS:
            if node.kind == "LabelEncoder":
                node.attributes["opset"] = opset(model, CLASSICAL)
            kind, attributes, arrays = LIFTS[node.kind](widths.get(node.inputs[0]), depth, **node.attributes)
            lifted += sum(limits.size(x.shape, "the model") for x in arrays)
            limits.LIFTED.require(lifted, "the model")
            node = Node(OURS, kind, [*node.inputs, *map(constant, arrays)], node.outputs, attributes)
        if node.kind == "Identity" and node.inputs[0] in constants and node.outputs[0] not in outputs:
            constants[node.outputs[0]] = constants[node.inputs[0]]
        else:
            yield node


def _needed(nodes: list[Node], outputs: list[str]) -> list[Node]:
    wanted, live = set(outputs), []
    for node in reversed(nodes):
        if wanted.intersection(node.outputs):
            live.append(node)
            wanted.update(filter(None, node.inputs))
    return live[::-1]


def describe(outline: onnx.ModelProto) -> list[str]:
    """All that an outline says beyond its operators and shapes, for its owner to read."""
    uses = {name: node.op_type for node in outline.graph.node for name in node.input}
    lines = [
        f"{uses.get(each.name, 'unused')}: {_spelt(array_of(each))}, {each.doc_string}"
        for each in outline.graph.initializer
    ]
    for node in map(as_node, outline.graph.node):
        lines += [f"{node.kind}: {name} = {_spelt(value)}" for name, value in node.attributes.items()]
    counts = {line: sum(1 for _ in same) for line, same in itertools.groupby(sorted(lines))}
    return [shown(line) + f" ({count} times)" * (count > 1) for line, count in counts.items()]


def _spelt(value: Any) -> str:
    array = np.asarray(value)
    return np.array2string(
        array, separator=", ", max_line_width=10**6, threshold=math.prod(array.shape) + 1
    ).replace("\n", "")
