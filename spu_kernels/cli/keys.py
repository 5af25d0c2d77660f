"""`init` and `keygen`: keys, certificates and the cluster file."""

import argparse
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from protocols.errors import ConfigError
from protocols.transports.rpc import identity
from spu_kernels.deploy.cluster import REAL_PROTOCOLS, Cluster, check_name, format_cluster, trial_cluster


def register(commands: Any) -> None:
    parser = commands.add_parser("init", help="write a cluster file and every party's key, for a trial")
    parser.add_argument("folder", metavar="DIR", type=Path)
    parser.add_argument("parties", metavar="NAME=HOST:PORT", nargs="+")
    parser.add_argument("--helper", metavar="NAME", help="default: the last party")
    parser.add_argument(
        "--protocol", choices=REAL_PROTOCOLS, default="masked", help="only masked has a helper"
    )
    parser.set_defaults(command=init)

    parser = commands.add_parser("keygen", help="make one party's key, and the certificate to hand over")
    parser.add_argument("name", metavar="NAME")
    parser.add_argument("folder", metavar="DIR", type=Path, nargs="?", default=Path(), help="default: here")
    parser.set_defaults(command=keygen)


def init(arguments: argparse.Namespace) -> None:
    addresses: dict[str, str] = {}
    for entry in arguments.parties:
        name, separator, address = entry.partition("=")
        if not separator:
            raise ConfigError(f"give each party as NAME=HOST:PORT, not {entry!r}")
        if name in addresses:
            raise ConfigError(f"{name} is given twice")
        addresses[name] = address
    path = write_cluster(trial_cluster(addresses, arguments.helper, arguments.protocol), arguments.folder)
    print(f"Wrote {path}, with a key and a certificate for {', '.join(addresses)}.")
    print("Whoever holds these keys can act as every party. Real parties each run `spu-kernels keygen`.")


def keygen(arguments: argparse.Namespace) -> None:
    name, folder = arguments.name, arguments.folder
    check_name(name)
    key, certificate = identity.generate(name)
    _create(folder, {f"{name}.key": key, f"{name}.crt": certificate})
    print(f"Keep {folder / f'{name}.key'} to yourself, and give {folder / f'{name}.crt'} to the others.")
    print(f"Its fingerprint is {identity.Member(name, '', certificate).fingerprint}")


def write_cluster(cluster: Cluster, folder: Path) -> Path:
    files = {f"{name}.key": key for name, key in cluster.keys.items()}
    files |= {f"{member.name}.crt": member.pem for member in cluster.members}
    _create(folder, files | {"cluster.toml": format_cluster(cluster).encode()})
    return folder / "cluster.toml"


def _create(folder: Path, files: Mapping[str, bytes]) -> None:
    """Never overwrites: a lost key cannot be made again."""
    try:
        for name in files:
            if (folder / name).exists():
                raise ConfigError(f"{folder / name} exists already: remove it, or choose another folder")
        folder.mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            mode = 0o600 if name.endswith(".key") else 0o644
            with open(os.open(folder / name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
                file.write(content)
    except OSError as error:
        raise ConfigError(f"cannot write {error.filename or folder}: {error.strerror}") from None
