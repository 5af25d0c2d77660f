"""SPU's `spu.utils.distributed`, with no driver: every node runs the script, and no code is shipped."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax

from protocols.errors import ConfigError, UnsupportedError
from spu_kernels.compat.devices import PYU, SPU, Object, Saved
from spu_kernels.compat.layout import Layout
from spu_kernels.compat.unit import ADAPTERS
from spu_kernels.runtime.oversight import require_none

__all__ = [
    "PYU",
    "SAMPLE_DEVICES_DEF",
    "SAMPLE_NODES_DEF",
    "SPU",
    "current",
    "device",
    "get",
    "init",
    "load",
    "save",
]

SAMPLE_NODES_DEF = {f"node:{rank}": f"127.0.0.1:{61327 + rank}" for rank in range(3)}
SAMPLE_DEVICES_DEF: dict[str, Any] = {
    "SPU": {
        "kind": "SPU",
        "config": {
            "node_ids": list(SAMPLE_NODES_DEF),
            "spu_internal_addrs": [f"127.0.0.1:{61437 + rank}" for rank in range(3)],
            "runtime_config": {"protocol": "ABY3", "field": "FM128"},
            "experimental_data_folder": [f"/tmp/spu_data_{rank}/" for rank in range(3)],
        },
    },
    **{f"P{rank + 1}": {"kind": "PYU", "config": {"node_id": f"node:{rank}"}} for rank in range(2)},
}


@dataclass(frozen=True)
class Context:
    nodes_def: Mapping[str, Any]
    devices_def: Mapping[str, Any]
    devices: dict[str, PYU | SPU]


_context: Context | None = None


def init(
    nodes_def: Mapping[str, Any],
    devices_def: Mapping[str, Any],
    *,
    node_id: str | None = None,
    **options: Any,
) -> None:
    """Makes the devices that SPU's JSON file describes.

    Args:
        nodes_def: The file's "nodes".
        devices_def: The file's "devices".
        node_id: Which node this process is. The default is the variable SPU_KERNELS_NODE. With neither, this
            process simulates all nodes.
        **options: The options of `simulate` and `connect`.
    """
    global _context
    require_none(ADAPTERS, options)
    earlier, _context = _context, None
    for each in earlier.devices.values() if earlier else ():
        each.close()
    layout, node_id = Layout(nodes_def, devices_def), node_id or os.environ.get("SPU_KERNELS_NODE")
    devices = layout.connect(node_id, options) if node_id else layout.simulate(options)
    _context = Context(nodes_def, devices_def, devices)


def current() -> Context:
    """Returns what the last `init` was given, and the devices that it made."""
    if _context is None:
        raise ConfigError("there are no devices: call ppd.init first")
    return _context


def device(name: str) -> PYU | SPU:
    """Returns a device. `device(name)(fn)` is a function that runs `fn` there.

    Args:
        name: The device's name in the file.
    """
    devices = current().devices
    if name not in devices:
        raise ConfigError(f"there is no device {name!r}: the devices are {', '.join(devices)}")
    return devices[name]


def get(args: Any) -> Any:
    """Reveals objects to every node.

    Args:
        args: A pytree whose leaves may be objects of any device.
    """
    leaves, tree = jax.tree.flatten(args)
    for source in dict.fromkeys(leaf.device for leaf in leaves if isinstance(leaf, Object)):
        leaves = source.replace(leaves, source.broadcast)
    return jax.tree.unflatten(tree, leaves)


def save(args: Any, filename: str | os.PathLike[str] | None = None) -> dict[str, Any]:
    """Has each node write its own shares, in its `experimental_data_folder`.

    Args:
        args: A pytree whose objects are on one SPU device.
        filename: The name to save them under. By default one is made up.

    Returns:
        What `load` takes. It is the same at every node and holds nothing secret.
    """
    leaves, tree = jax.tree.flatten(args)
    objects = [leaf for leaf in leaves if isinstance(leaf, Object)]
    if objects:
        spu = objects[0].device
        if not isinstance(spu, SPU) or any(each.device is not spu for each in objects):
            raise UnsupportedError(
                "ppd.save takes objects of one SPU: write a PYU's in a function of that PYU"
            )
        if spu is not current().devices.get(spu.name):
            raise UnsupportedError(f"an object on {spu.name} dates from before the last ppd.init")
        filename = spu.save(objects, filename)
    leaves = [Saved.of(leaf) if isinstance(leaf, Object) else leaf for leaf in leaves]
    return {"spu_object": jax.tree.unflatten(tree, leaves), "experimental_filename": filename}


def load(meta: Mapping[str, Any]) -> Any:
    """Returns the pytree that `save` kept, in this run of the script or an earlier one.

    Args:
        meta: What `save` returned.
    """
    if not isinstance(meta, Mapping) or not meta.keys() >= {"spu_object", "experimental_filename"}:
        raise ConfigError("ppd.load takes what ppd.save returned")
    leaves, tree = jax.tree.flatten(meta["spu_object"])
    if saved := [leaf for leaf in leaves if isinstance(leaf, Saved)]:
        spu = device(saved[0].device)
        if not isinstance(spu, SPU):
            raise ConfigError(f"the objects were saved on {spu.name}, which is not an SPU now")
        objects = iter(spu.load(saved, meta["experimental_filename"]))
        leaves = [next(objects) if isinstance(leaf, Saved) else leaf for leaf in leaves]
    return jax.tree.unflatten(tree, leaves)
