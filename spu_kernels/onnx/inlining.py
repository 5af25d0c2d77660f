"""Writes a model's own functions out, once it is known that there is room for them."""

from collections import Counter, defaultdict
from collections.abc import Iterable

import onnx
from onnx import inliner

from protocols.errors import ConfigError, UnsupportedError
from spu_kernels.onnx import limits
from spu_kernels.onnx.table import domain_of


def inlined(model: onnx.ModelProto, name: str) -> onnx.ModelProto:
    _Census(model, name).of(model.graph.node, 0)
    try:
        return inliner.inline_local_functions(model) if model.functions else model
    except (RuntimeError, ValueError, onnx.checker.ValidationError) as error:
        raise ConfigError(f"{name} is malformed: {error!r}") from None


class _Census:
    """Visits each function once, however often it is called."""

    def __init__(self, model: onnx.ModelProto, name: str) -> None:
        self._name, self._functions = name, defaultdict(list)
        for function in model.functions:
            self._functions[domain_of(function), function.name, function.overload].append(function)
        self._counted: dict[tuple[str, str, str], Counter[str]] = {}
        self._largest = self._longest = 0  # of the attributes and the names that calls hand on

    def of(self, nodes: Iterable[onnx.NodeProto], depth: int) -> Counter[str]:
        limits.NESTING.require(depth, self._name)
        total = Counter[str]()
        for node in nodes:
            total.update(nodes=1, operands=len(node.input) + len(node.output))
            if depth:
                handed = sum(bool(each.ref_attr_name) for each in node.attribute)
                total.update(bytes=node.ByteSize(), handed=handed, named=len(node.input) + len(node.output))
            if (key := (domain_of(node), node.op_type, node.overload)) in self._functions:
                total.update(self._call(node, key, depth))
            for each in node.attribute:
                for graph in (each.g, *each.graphs) if each.HasField("g") else each.graphs:
                    total.update(self.of(graph.node, depth + 1))
            limits.NODES.require(total["nodes"], self._name)
            limits.OPERANDS.require(total["operands"], self._name)
        copied = total["handed"] * self._largest + total["named"] * self._longest
        limits.WRITTEN_OUT.require(total["bytes"] + copied, self._name)
        return total

    def _call(self, node: onnx.NodeProto, key: tuple[str, str, str], depth: int) -> Counter[str]:
        functions = self._functions[key]
        given = [*node.attribute]
        if key not in self._counted:
            given += [each for function in functions for each in function.attribute_proto]
            self._counted[key] = self.of(
                (each for function in functions for each in function.node), depth + 1
            )
            self._counted[key].update(bytes=sum(x.ByteSize() for each in functions for x in each.value_info))
        if any(each.HasField("g") or each.graphs for each in given):
            raise UnsupportedError(f"{self._name} hands a graph to its function {node.op_type!r}")
        self._largest = max([self._largest, *(each.ByteSize() for each in given)])
        self._longest = max([self._longest, *map(len, node.input), *map(len, node.output)])
        return self._counted[key]
