"""Real parties as SecretFlow and `ppd` list them, each with a pinned certificate."""

import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from protocols.errors import ConfigError
from protocols.transports.rpc.identity import Member
from spu_kernels.compat.options import refuse_unknown
from spu_kernels.deploy.cluster import Cluster

_TLS_KEYS = ("certificate_path", "private_key_path", "ca_file_path", "verify_depth")


@dataclass(frozen=True)
class NodeSpec:
    name: str
    address: str
    listen: str | None
    certificate: str | None
    # From `tls_opts`. These paths are on the node's own host, so they pin nothing for its peers.
    own_files: Mapping[str, Any]

    @classmethod
    def read(cls, name: Any, entry: Mapping[str, Any]) -> "NodeSpec":
        if not isinstance(name, str):
            raise ConfigError("every entry of `nodes` needs a `party`")
        keys = ("party", "id", "address", "listen_address", "certificate", "tls_opts")
        refuse_unknown(entry, keys, f"the node {name}")
        tls_opts = entry.get("tls_opts") or {}
        refuse_unknown(tls_opts, ("server_ssl_opts", "client_ssl_opts"), f"{name}'s `tls_opts`")
        for side in tls_opts.values():
            refuse_unknown(side, _TLS_KEYS, f"{name}'s `tls_opts`")
        address, listen = entry.get("address", ""), entry.get("listen_address") or None
        return cls(name, address, listen, entry.get("certificate"), tls_opts.get("server_ssl_opts", {}))


def pinned_cluster(nodes: Sequence[NodeSpec], helper: str | None, party: str) -> Cluster:
    """Reads every node's certificate, and `party`'s key."""
    members, keys = [], {}
    for node in nodes:
        name = node.name
        keygen, entry = f"`spu-kernels keygen {shlex.quote(name)}`", f"{name}'s entry in `nodes`"
        certificate = node.certificate or (name == party and node.own_files.get("certificate_path"))
        if not certificate:
            raise ConfigError(
                f"{name} has no pinned certificate. Have {name} run {keygen} and hand over {name}.crt, "
                f'then add "certificate": "{name}.crt" to {entry}'
            )
        members.append(Member(name, node.address, _read(certificate, f"{name}'s `certificate`")))
        if name == party:
            if "private_key_path" not in node.own_files:
                raise ConfigError(
                    f'{name} has no private key. Add "tls_opts": {{"server_ssl_opts": {{"private_key_path": '
                    f'"{name}.key"}}}} to {entry}; {keygen} makes the key'
                )
            keys[name] = _read(node.own_files["private_key_path"], f"{name}'s `private_key_path`")
    return Cluster(tuple(members), helper, keys)


def _read(path: str | os.PathLike[str], what: str) -> bytes:
    if "-----BEGIN" in str(path):  # a pasted key must not be quoted back
        raise ConfigError(f"{what} must be the path of a PEM file, not its text")
    try:
        return Path(path).expanduser().read_bytes()
    except OSError as error:
        raise ConfigError(f"cannot read {what}, {path}: {error.strerror}") from None
