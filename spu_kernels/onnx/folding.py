"""Makes one ensemble of the trees that an exporter has written out one by one, as for an isolation forest.

There each tree gives the number of its leaf, which a LabelEncoder and some arithmetic turn into a score, and
a Sum adds the scores. The owner can work out each leaf's score beforehand. That saves all those steps, and
the outline no longer shows the size of each tree.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from spu_kernels.onnx import limits
from spu_kernels.onnx.table import CLASSICAL, LIFTS, OPERATORS, STANDARD, Node, rounded_up
from spu_kernels.versions import enable_x64

_BY_ELEMENT = {"Add", "Sub", "Mul", "Div", "Max", "Min", "Log", "Neg", "Equal", "Greater", "Less", "Cast"}
_ENSEMBLE = "TreeEnsembleRegressor"
_STRUCTURE = "nodeids", "modes", "values", "truenodeids", "falsenodeids"


class _OfLeaves(NamedTuple):
    """A column whose every row depends only on which leaf of one tree that row reaches."""

    tree: Node
    values: np.ndarray  # [leaf, 1]
    is_encoded: bool = False


def folded(nodes: Sequence[Node], constants: Mapping[str, np.ndarray]) -> list[Node]:
    """The same nodes but for such a Sum. Those that it read may now be of no use."""
    if not any(node.kind == "LabelEncoder" for node in nodes):
        return list(nodes)
    makers, known, result = {name: x for x in nodes for name in x.outputs}, dict[str, _OfLeaves](), []
    count = 0
    for node in nodes:
        terms = [known[name] for name in node.inputs if name in known]
        if (node.domain, node.kind) == (STANDARD, "Sum") and terms and len(terms) == len(node.inputs):
            node = _merged(terms, node.outputs, makers, constants) or node
        elif own := _of_tree(node) or _followed(node, known, constants):
            count += own.values.size
            limits.CONSTANTS.require(count, "what the model works out from its leaves")
            known[node.outputs[0]] = own
        result.append(node)
    return result


def _of_tree(node: Node) -> _OfLeaves | None:
    get = node.attributes.get
    if (node.domain, node.kind, get("n_targets")) != (CLASSICAL, _ENSEMBLE, 1):
        return None
    is_plain = get("post_transform", "NONE") == "NONE" and get("aggregate_function", "SUM") == "SUM"
    if not is_plain or any(name.startswith("base") or name.endswith("tensor") for name in node.attributes):
        return None
    leaves = [leaf for leaf, mode in zip(get("nodes_nodeids", ()), get("nodes_modes", ())) if mode == "LEAF"]
    if len(set(get("nodes_treeids", ()))) != 1 or sorted(leaves) != sorted(get("target_nodeids", ())):
        return None
    # Leaves are repeated up to one of a few lengths, since JAX compiles each step for each shape.
    weights = np.asarray(get("target_weights"), np.float32)
    return _OfLeaves(node, np.resize(weights, (rounded_up(max(len(weights), 256)), 1)))


def _followed(
    node: Node, known: Mapping[str, _OfLeaves], constants: Mapping[str, np.ndarray]
) -> _OfLeaves | None:
    sources = [known[name] for name in node.inputs if name in known]
    others: list[Any] = [constants.get(name) for name in node.inputs if name not in known]
    if len({id(source.tree) for source in sources}) != 1 or any(x is None for x in others):
        return None
    if node.kind == "Reshape":
        return sources[0] if [np.ravel(x).tolist() for x in others] == [[-1, 1]] else None
    operands = [known[name].values if name in known else constants[name] for name in node.inputs]
    if (node.domain, node.kind) == (CLASSICAL, "LabelEncoder"):
        _, _, (keys, values) = LIFTS[node.kind](**node.attributes)
        places = {key: place for place, key in enumerate(keys.tolist(), 1)}
        found = [[places.get(key, 0)] for key in operands[0].ravel().tolist()]
        return None if np.isnan(keys).any() else _OfLeaves(sources[0].tree, values[found], True)
    if node.domain or node.kind not in _BY_ELEMENT or any(np.shape(x) not in ((), (1,)) for x in others):
        return None
    with enable_x64(True):
        values = np.asarray(OPERATORS[STANDARD, node.kind].function(*operands, **node.attributes))
    return _OfLeaves(sources[0].tree, values, any(source.is_encoded for source in sources))


def _features(tree: Node, makers: Mapping[str, Node], constants: Mapping[str, Any]) -> tuple[str, list[int]]:
    """Which array it reads and which columns of that, from before a Gather that picks some."""
    name, features = tree.inputs[0], tree.attributes["nodes_featureids"]
    maker = makers.get(name)
    if maker and maker.kind == "Gather" and maker.attributes.get("axis") == 1:
        picked: Any = constants.get(maker.inputs[1])
        if np.ndim(picked) == 1 and min(*features, *picked) >= 0:
            return maker.inputs[0], picked[features].tolist()
    return name, features


def _merged(
    terms: Sequence[_OfLeaves], outputs: list[str], makers: Mapping[str, Node], constants: Mapping[str, Any]
) -> Node | None:
    if not all(term.is_encoded and term.values.dtype == np.float32 for term in terms):
        return None
    limits.LEAVES.require(sum(len(term.tree.attributes["target_nodeids"]) for term in terms), "a forest")
    lists, inputs = defaultdict[str, list[Any]](list), set()
    for number, (tree, values, _) in enumerate(terms):
        name, features = _features(tree, makers, constants)
        leaves, tracks = tree.attributes["target_nodeids"], "nodes_missing_value_tracks_true"
        own = {f"nodes_{field}": tree.attributes[f"nodes_{field}"] for field in _STRUCTURE} | {
            "nodes_treeids": [number] * len(features),
            "nodes_featureids": features,
            tracks: tree.attributes.get(tracks) or [0] * len(features),
            "target_treeids": [number] * len(leaves),
            "target_nodeids": leaves,
            "target_ids": [0] * len(leaves),
            "target_weights": values[: len(leaves), 0].tolist(),
        }
        for key, items in own.items():
            lists[key] += items
        inputs.add(name)
    attributes = {"n_targets": 1, **lists}
    return Node(CLASSICAL, _ENSEMBLE, list(inputs), outputs, attributes) if len(inputs) == 1 else None
