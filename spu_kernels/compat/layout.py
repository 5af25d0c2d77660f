"""From SPU's JSON cluster file to devices, simulated or real."""

import json
import re
from collections.abc import Mapping
from typing import Any

from protocols.errors import ConfigError
from spu_kernels.compat.devices import PYU, SPU
from spu_kernels.compat.hosts import Hosts, SimulatedHosts
from spu_kernels.compat.nodes import Node, pinned_cluster
from spu_kernels.compat.options import refuse_unknown
from spu_kernels.compat.settings import Settings, notice_ignored
from spu_kernels.compat.unit import RealUnit, SimulatedUnit, Unit

_KEYS = {
    "PYU": ("node_id",),
    "SPU": ("node_ids", "spu_internal_addrs", "runtime_config", "experimental_data_folder", "helper"),
}
_ADD_HELPER = 'add a node to "node_ids" and "spu_internal_addrs", and name it beside them: "helper": "node:2"'


def build_devices(
    nodes_def: Mapping[str, Any],
    devices_def: Mapping[str, Any],
    node_id: str | None,
    options: Mapping[str, Any],
) -> dict[str, PYU | SPU]:
    """`node_id` is this process, or None to simulate. Everything is checked before anything connects."""
    nodes = {key: _node(key, entry) for key, entry in nodes_def.items()}

    def party(key: Any) -> str:
        if not isinstance(key, str) or key not in nodes:
            raise ConfigError(f"{key!r} is not among the nodes {', '.join(nodes)}")
        return nodes[key].name

    configs: dict[str, dict[str, Any]] = {kind: {} for kind in _KEYS}
    for name, entry in sorted(devices_def.items()):
        refuse_unknown(entry, ("kind", "config"), f"the device {name}")
        if entry.get("kind") not in _KEYS:
            raise ConfigError(f"the `kind` of {name} must be PYU or SPU, not {entry.get('kind')!r}")
        refuse_unknown(entry.get("config", {}), _KEYS[entry["kind"]], f"the `config` of {name}")
        configs[entry["kind"]][name] = entry.get("config", {})

    spus = configs["SPU"]
    owners = {name: party(config.get("node_id")) for name, config in configs["PYU"].items()}
    members = {name: list(map(party, config.get("node_ids", ()))) for name, config in spus.items()}
    helpers = {name: party(config["helper"]) for name, config in spus.items() if "helper" in config}
    settings = {name: Settings.read(config.get("runtime_config", {})) for name, config in spus.items()}
    ignored = [key for each in settings.values() for key in each.ignored]
    ignored += [key for config in spus.values() for key in config if key == "experimental_data_folder"]
    notice_ignored(dict.fromkeys(ignored))

    hosts: Hosts | SimulatedHosts
    units: dict[str, Unit] = {}
    if node_id is None:
        hosts = SimulatedHosts()
        for name, each in settings.items():
            roles = each.simulated_roles(members[name], helpers.get(name))
            units[name] = SimulatedUnit(*roles, each.arithmetic | dict(options))
    else:
        helpers = {
            name: settings[name].real_helper(members[name], helpers.get(name), _ADD_HELPER) for name in spus
        }
        own, used = party(node_id), sorted({*owners.values()}.union(*members.values()))
        if own not in used:
            raise ConfigError(f"no device is on {node_id}")
        by_name = {node.name: node for node in nodes.values()}
        everyone = pinned_cluster([by_name[name] for name in used], used[-1], own)
        clusters = {}
        for name, config in spus.items():
            if len(config.get("spu_internal_addrs", ())) != len(members[name]):
                raise ConfigError(f"`spu_internal_addrs` of {name} needs an address for each of `node_ids`")
            cluster = pinned_cluster([by_name[member] for member in members[name]], helpers[name], own)
            clusters[name] = cluster.rerouted(dict(zip(members[name], config["spu_internal_addrs"])))
        layout = json.dumps([owners, members, helpers])
        hosts = Hosts(everyone, own, layout, by_name[own].listen, options.get("timeout"))
        for name, cluster in clusters.items():
            outsiders = [other for other in used if other not in cluster.names]
            units[name] = RealUnit(
                cluster, own, outsiders, hosts.carry, settings[name].arithmetic | dict(options)
            )

    devices: dict[str, PYU | SPU] = {name: SPU(name, hosts, unit) for name, unit in units.items()}
    return devices | {name: PYU(name, hosts, owner) for name, owner in owners.items()}


def _node(key: str, entry: Any) -> Node:
    """A party's name becomes part of file names, so "node:0" is called "node-0"."""
    return Node.read(
        re.sub(r"[^\w.-]", "-", key), entry if isinstance(entry, Mapping) else {"address": entry}
    )
