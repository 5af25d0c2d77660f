"""Reads a model file, as data, and refuses at once whatever could not be run."""

import math
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError
from onnx import TensorProto, external_data_helper, helper, numpy_helper

from protocols.errors import ConfigError, UnsupportedError
from spu_kernels.onnx import limits, operators  # noqa: F401 - they fill the table
from spu_kernels.onnx.inlining import inlined
from spu_kernels.onnx.operators.elementwise import DTYPES
from spu_kernels.onnx.table import CLASSICAL, LIFTS, OPERATORS, OURS, STANDARD, Node, domain_of

OUTLINE_VERSION = 2
WEIGHT = "weight:"  # in an outline, it begins the name of each input that is one
_CONSTANT = {"value", "value_float", "value_floats", "value_int", "value_ints"}


def read(path: Path) -> onnx.ModelProto:
    try:
        model = onnx.load_model_from_string(path.read_bytes())
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None
    except DecodeError:
        raise ConfigError(f"{path} is not an ONNX model") from None
    if not model.graph.output:
        raise ConfigError(f"{path} is not an ONNX model")
    attributes = (each for node in model.graph.node for each in node.attribute)
    tensors = [*model.graph.initializer, *(each.t for each in attributes if each.HasField("t"))]
    limits.DECLARED.require(sum(limits.size(each.dims, str(path)) for each in tensors), str(path))
    for tensor in tensors:
        if external_data_helper.uses_external_data(tensor):
            _read_beside(path, tensor)
    return checked(model, str(path))


def _read_beside(path: Path, tensor: TensorProto) -> None:
    try:
        location, folder = external_data_helper.ExternalDataInfo(tensor).location, path.parent.resolve()
        # A model hub's cache keeps a model and its data as links, to files that lie side by side elsewhere.
        data = (folder / location).resolve()
        if Path(location).is_absolute() or not (
            data.is_relative_to(folder) or data.parent == path.resolve().parent
        ):
            raise ValueError(f"{location!r} is not beside the model")
        next(each for each in tensor.external_data if each.key == "location").value = data.name
        external_data_helper.load_external_data_for_tensor(tensor, str(data.parent))
        if len(tensor.raw_data) > 16 * math.prod(tensor.dims):
            raise ValueError(f"there is too much of it for {tensor.name!r}")
    except (OSError, ValueError, StopIteration, onnx.checker.ValidationError) as error:
        raise ConfigError(f"cannot read the external data of {path}: {shown(str(error))}") from None
    tensor.data_location = TensorProto.DEFAULT
    del tensor.external_data[:]


def checked(model: onnx.ModelProto, name: str) -> onnx.ModelProto:
    """With its own functions written out."""
    model = inlined(model, name)
    is_outline = bool(opset(model, OURS))
    missing = {fault for node in model.graph.node for fault in _missing(node, is_outline)}
    if listed := "; ".join(map(shown, sorted(missing | set(_missing_types(model))))):
        raise UnsupportedError(f"{name} needs what is not supported: {listed}. See docs/onnx.md")
    _require_room(model.graph, name)
    known = {"", *(each.name for each in model.graph.input), *(each.name for each in model.graph.initializer)}
    for node in model.graph.node:
        if undefined := [each for each in node.input if each not in known]:
            raise ConfigError(f"{name} is malformed: {undefined[0]!r} is used before it is made")
        known.update(node.output)
    if undefined := [each.name for each in model.graph.output if each.name not in known]:
        raise ConfigError(f"{name} is malformed: nothing makes its output {undefined[0]!r}")
    return model


def _require_room(graph: onnx.GraphProto, name: str) -> None:
    sizes = {
        each.name: limits.size((size.dim_value for size in each.type.tensor_type.shape.dim), name)
        for each in graph.input
    }
    weights = sum(size for key, size in sizes.items() if key.startswith(WEIGHT))
    limits.DECLARED.require(max([weights, *sizes.values()]), name)


def shown(text: str) -> str:
    """Text from a file, with nothing that a terminal would obey."""
    return text if text.isprintable() else repr(text)


def opset(model: onnx.ModelProto, domain: str = STANDARD) -> int | None:
    return next((each.version for each in model.opset_import if domain_of(each) == domain), None)


def as_node(node: onnx.NodeProto) -> Node:
    def plain(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(plain, value))
        if isinstance(value, TensorProto):
            return array_of(value)
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    attributes = {each.name: plain(helper.get_attribute_value(each)) for each in node.attribute}
    return Node(domain_of(node), node.op_type, list(node.input), list(node.output), attributes)


def array_of(tensor: TensorProto) -> Any:
    try:
        return numpy_helper.to_array(tensor)
    except (ValueError, TypeError, KeyError):
        raise ConfigError(f"the tensor {tensor.name!r} is malformed") from None


def _missing(proto: onnx.NodeProto, is_outline: bool) -> list[str]:
    domain, kind, names = domain_of(proto), proto.op_type, [each.name for each in proto.attribute]
    if not is_outline and (domain, kind) == (STANDARD, "Constant"):
        return [f"Constant with {name}" for name in names if name not in _CONSTANT]
    is_rewritten = (domain == CLASSICAL and kind in LIFTS) or (domain, kind) == (STANDARD, "ConstantOfShape")
    if is_rewritten and not is_outline:
        return []
    if (domain, kind) not in OPERATORS:
        graphs = (each.g for each in proto.attribute if each.HasField("g"))
        inner = [fault for graph in graphs for node in graph.node for fault in _missing(node, is_outline)]
        return [f"{domain}.{kind}".lstrip("."), *inner]
    entry, attributes = OPERATORS[domain, kind], as_node(proto).attributes
    unknown = [f"{kind} with {name}" for name in names if name not in entry.parameters]
    refused = [
        name
        for name, allowed in entry.choices.items()
        if name in attributes and attributes[name] not in allowed
    ]
    return unknown + [f"{kind} with {name}={attributes[name]}" for name in refused]


def _missing_types(model: onnx.ModelProto) -> list[str]:
    graph, missing = model.graph, []
    if (opset(model, OURS) or 0) > OUTLINE_VERSION:
        missing.append("an outline from a later release")
    if graph.sparse_initializer:
        missing.append("sparse initialisers")
    constants = [
        each.t for node in graph.node if not domain_of(node) for each in node.attribute if each.HasField("t")
    ]
    kinds = [(each.name, each.type.tensor_type.elem_type) for each in graph.input]
    kinds += [(each.name, each.data_type) for each in (*graph.initializer, *constants)]
    return missing + [f"{name!r}, which is no array of numbers" for name, kind in kinds if kind not in DTYPES]
