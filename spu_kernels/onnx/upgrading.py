"""Outlines of format 1 have every forest padded to one depth, and a deep one's weights now come in pieces."""

from collections.abc import Mapping
from typing import Any

import onnx
from onnx import helper

from spu_kernels.onnx.outlining import declared_weight
from spu_kernels.onnx.reading import OUTLINE_VERSION, WEIGHT
from spu_kernels.onnx.table import OURS

# How many weights of the same operator in pieces come before its tests.
_BEFORE_TESTS = {"Forest": 5, "ForestClassify": 7}


def upgraded(outline: onnx.ModelProto, weights: Mapping[str, Any]) -> onnx.ModelProto:
    """With its forests in pieces wherever these weights are. Weights are numbered in order of use."""
    result = onnx.ModelProto()
    result.CopyFrom(outline)
    old = {each.name: each for each in outline.graph.input if each.name.startswith(WEIGHT)}
    new: list[onnx.ValueInfoProto] = []
    names: dict[str, str] = {}
    for node in result.graph.node:
        keys = [
            f"{len(new) + i:04}_Deep{node.op_type}" for i in range(_BEFORE_TESTS.get(node.op_type, 0) + 5)
        ]
        if node.op_type in _BEFORE_TESTS and weights.keys() >= set(keys[:-1]):
            if weights[keys[-2]].ndim == 3:  # two matrices pick the features, and not three lists
                keys.pop()
            new += [declared_weight(key, weights[key]) for key in keys if key in weights]
            node.op_type, node.input[1:] = f"Deep{node.op_type}", [WEIGHT + key for key in keys]
            continue
        for name in node.input:
            if name in old and name not in names:
                names[name] = f"{WEIGHT}{len(new):04}_{node.op_type}"
                new.append(helper.make_value_info(names[name], old[name].type))
        node.input[:] = [names.get(name, name) for name in node.input]
    del result.graph.input[:]
    result.graph.input.extend([*(each for each in outline.graph.input if each.name not in old), *new])
    next(each for each in result.opset_import if each.domain == OURS).version = OUTLINE_VERSION
    return result
