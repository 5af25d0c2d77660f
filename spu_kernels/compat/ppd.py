"""SPU's `spu.utils.distributed`, with no driver: every node runs the script, and no code is shipped."""

import os
from collections.abc import Mapping
from typing import Any

import jax

from protocols.errors import ConfigError
from spu_kernels.compat.devices import PYU, SPU, Object
from spu_kernels.compat.layout import Layout

__all__ = ["device", "get", "init"]

_devices: dict[str, PYU | SPU] = {}


def init(
    nodes_def: Mapping[str, Any],
    devices_def: Mapping[str, Any],
    *,
    node_id: str | None = None,
    **options: Any,
) -> None:
    """Takes the "nodes" and "devices" of SPU's JSON file, and options of `sk.simulate` and `sk.connect`.

    This process is the node `node_id`, or else the one in the variable SPU_KERNELS_NODE. With neither,
    it simulates all of them.
    """
    for earlier in _devices.values():
        earlier.close()
    _devices.clear()
    layout, node_id = Layout(nodes_def, devices_def), node_id or os.environ.get("SPU_KERNELS_NODE")
    _devices.update(layout.connect(node_id, options) if node_id else layout.simulate(options))


def device(name: str) -> PYU | SPU:
    """`device(name)(fn)` is `fn`, run on that device."""
    if name not in _devices:
        advice = f"the devices are {', '.join(_devices)}" if _devices else "call ppd.init first"
        raise ConfigError(f"there is no device {name!r}: {advice}")
    return _devices[name]


def get(args: Any) -> Any:
    """A pytree with its objects in the clear, at every node."""
    leaves, tree = jax.tree.flatten(args)
    for source in dict.fromkeys(leaf.device for leaf in leaves if isinstance(leaf, Object)):
        leaves = source.replace(leaves, source.broadcast)
    return jax.tree.unflatten(tree, leaves)
