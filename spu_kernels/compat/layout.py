"""From SPU's JSON cluster file to devices, simulated or real."""

import json
import re
from collections.abc import Mapping
from typing import Any

from protocols.errors import ConfigError
from spu_kernels.compat.devices import PYU, SPU, SPUConfig
from spu_kernels.compat.hosts import Hosts, SimulatedHosts
from spu_kernels.compat.nodes import NodeSpec, pinned_cluster
from spu_kernels.compat.options import refuse_unknown
from spu_kernels.compat.settings import Settings, notice_ignored
from spu_kernels.compat.unit import RealUnit, SimulatedUnit, Unit
from spu_kernels.deploy.cluster import Cluster

_KEYS = {
    "PYU": ("node_id",),
    "SPU": ("node_ids", "spu_internal_addrs", "runtime_config", "experimental_data_folder", "helper"),
}
_ADD_HELPER = 'add a node to "node_ids" and "spu_internal_addrs", and name it beside them: "helper": "node:2"'


class Layout:
    """The nodes and devices of a cluster file, checked."""

    def __init__(self, nodes_def: Mapping[str, Any], devices_def: Mapping[str, Any]) -> None:
        # A party's name becomes part of file names, so "node:0" is called "node-0".
        self._names = {key: re.sub(r"[^\w.-]", "-", key) for key in nodes_def}
        self._nodes = {
            name: NodeSpec.read(name, entry if isinstance(entry, Mapping) else {"address": entry})
            for name, entry in zip(self._names.values(), nodes_def.values())
        }
        if len(self._nodes) < len(self._names):
            raise ConfigError("two of the `nodes` have names that differ only in punctuation")
        self._owners: dict[str, str] = {}
        self._spus: dict[str, SPUConfig] = {}
        ignored: list[str] = []
        for name, entry in sorted(devices_def.items()):
            refuse_unknown(entry, ("kind", "config"), f"the device {name}")
            kind, config = entry.get("kind"), entry.get("config", {})
            if kind not in _KEYS:
                raise ConfigError(f"the `kind` of {name} must be PYU or SPU, not {kind!r}")
            refuse_unknown(config, _KEYS[kind], f"the `config` of {name}")
            if kind == "PYU":
                self._owners[name] = self._party(config.get("node_id"))
                continue
            members = list(map(self._party, config.get("node_ids", ())))
            self._spus[name] = SPUConfig(
                members,
                [self._nodes[member].address for member in members],
                config.get("spu_internal_addrs", []),
                config.get("experimental_data_folder"),
                self._party(config["helper"]) if "helper" in config else None,
                Settings.read(config.get("runtime_config", {})),
            )
            ignored += self._spus[name].settings.ignored
        notice_ignored(dict.fromkeys(ignored))

    def simulate(self, options: Mapping[str, Any]) -> dict[str, PYU | SPU]:
        units = {}
        for name, (members, *_, helper, settings) in self._spus.items():
            own = settings.session_options(options)
            units[name] = SimulatedUnit(*settings.simulated_roles(members, helper, own), own)
        return self._devices(SimulatedHosts(), units)

    def connect(self, node_id: str, options: Mapping[str, Any]) -> dict[str, PYU | SPU]:
        """As one real node. Every certificate is checked before anything connects."""
        own = self._party(node_id)
        used = sorted({*self._owners.values()}.union(*(spu.members for spu in self._spus.values())))
        if own not in used:
            raise ConfigError(f"no device is on {node_id}")
        clusters = {name: self._cluster(name, own) for name in self._spus}
        everyone = pinned_cluster([self._nodes[name] for name in used], used[-1] if used[2:] else None, own)
        placement = json.dumps([self._owners, {name: spu.members for name, spu in self._spus.items()}])
        hosts = Hosts(everyone, own, placement, self._nodes[own].listen, options.get("timeout"))
        units = {}
        for name, spu in self._spus.items():
            outsiders = [other for other in used if other not in spu.members]
            session_options = spu.settings.session_options(options)
            units[name] = RealUnit(clusters[name], own, outsiders, hosts.carry, hosts.gather, session_options)
        return self._devices(hosts, units)

    def _cluster(self, name: str, own: str) -> Cluster:
        members, _, addresses, _, helper, settings = self._spus[name]
        helper = settings.real_helper(members, helper, _ADD_HELPER)
        if len(addresses) != len(members):
            raise ConfigError(f"`spu_internal_addrs` of {name} needs an address for each of `node_ids`")
        cluster = pinned_cluster([self._nodes[member] for member in members], helper, own)
        return cluster.rerouted(dict(zip(members, addresses)))

    def _devices(self, hosts: Hosts | SimulatedHosts, units: Mapping[str, Unit]) -> dict[str, PYU | SPU]:
        pyus = {name: PYU(name, hosts, owner) for name, owner in self._owners.items()}
        return {**pyus, **{name: SPU(name, hosts, unit, self._spus[name]) for name, unit in units.items()}}

    def _party(self, node_id: Any) -> str:
        if not isinstance(node_id, str) or node_id not in self._names:
            raise ConfigError(f"{node_id!r} is not among the nodes {', '.join(self._names)}")
        return self._names[node_id]
