"""How many columns a model's trees read, where the declared types decide it."""

import onnx
from onnx import helper

from spu_kernels.onnx import limits
from spu_kernels.onnx.table import CLASSICAL

_SMALL = 1 << 10  # bytes: a larger constant decides no shape


def columns(model: onnx.ModelProto) -> dict[str, int]:
    """By the name of their input.

    ONNX infers one node at a time here, since left to itself it lets the number of axes grow without end.
    """
    graph, steps = model.graph, []
    read = {x.input[0] for x in graph.node if x.domain == CLASSICAL and x.op_type.startswith("TreeEnsemble")}
    read |= {x.input[0] for x in graph.node if x.op_type == "Gather" and not read.isdisjoint(x.output)}
    wanted = set(read)
    for node in reversed(graph.node):
        if not wanted.isdisjoint(filter(None, node.output)):
            steps.append(node)
            wanted.update(node.input)
    tensors = {each.name: each for each in graph.initializer if each.name in wanted}
    types = {name: helper.make_tensor_value_info(name, x.data_type, x.dims) for name, x in tensors.items()}
    types |= {each.name: each for each in (*graph.output, *graph.value_info, *graph.input)}
    constants = {name: x for name, x in tensors.items() if x.ByteSize() < _SMALL}
    makers = {x.output[0]: x for x in steps if x.op_type == "Constant" and x.ByteSize() < _SMALL}
    for node in reversed(steps):
        _require_few_axes(node, types)
        names = list(dict.fromkeys(node.input))
        step = helper.make_graph(
            [*(makers[name] for name in names if name in makers), node],
            "step",
            [types[name] for name in names if name in types and name not in makers],
            [],
            [constants[name] for name in names if name in constants],
            value_info=[types[name] for name in node.output if name in types],
        )
        alone = helper.make_model(step, opset_imports=model.opset_import, ir_version=model.ir_version)
        types |= {each.name: each for each in onnx.shape_inference.infer_shapes(alone).graph.value_info}
    shapes = {name: types[name].type.tensor_type.shape.dim for name in read & types.keys()}
    return {name: shape[-1].dim_value for name, shape in shapes.items() if shape and shape[-1].dim_value}


def _require_few_axes(node: onnx.NodeProto, types: dict[str, onnx.ValueInfoProto]) -> None:
    for position, name in enumerate(node.input):
        shape = [each.dim_value for each in types[name].type.tensor_type.shape.dim] if name in types else []
        is_shape = (node.op_type, position) in (("ConstantOfShape", 0), ("Expand", 1), ("Reshape", 1))
        limits.AXES.require(max([len(shape), *shape * is_shape]), f"an input of the model's {node.op_type}")
