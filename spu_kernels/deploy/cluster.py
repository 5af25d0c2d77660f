"""Who the parties are and where they listen, in memory and as `cluster.toml`."""

import contextlib
import difflib
import itertools
import json
import os
import re
import socket
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from protocols.errors import ConfigError
from protocols.registry import PROTOCOLS
from protocols.transports.rpc import identity
from protocols.transports.rpc.identity import Member
from spu_kernels.options import COUNTS

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_ADDRESS = re.compile(r"(?:[\w.-]+|\[[0-9A-Fa-f:.]+\]):(?P<port>[0-9]{1,5})", re.ASCII)
_NAME = re.compile(r"\w[\w .-]*")
_NAME_BYTES = 64  # the most that a certificate's common name holds
REAL_PROTOCOLS = "masked", "two_party", "four_party"


@dataclass(frozen=True)
class Cluster:
    """`members` are in order of rank. `keys` holds the PEM private keys that this process may use.

    Without a `helper`, two members run the two-party protocol, and four the four-party one.
    """

    members: tuple[Member, ...]
    helper: str | None
    keys: Mapping[str, bytes] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        _check_count(len(self.members), self.protocol)
        if self.helper not in (None, *self.names):
            raise ConfigError(f"`helper` is {self.helper!r}, which is not among {', '.join(self.names)}")
        for member in self.members:
            self._check(member)
        for one, other in itertools.combinations(self.members, 2):
            clashes = {
                "address": one.address.lower() == other.address.lower(),
                "certificate": one.certificate.public_key() == other.certificate.public_key()
                or one.certificate.subject == other.certificate.subject,
            }
            for key in filter(clashes.get, clashes):
                raise ConfigError(
                    f"`parties.{one.name}.{key}` and `parties.{other.name}.{key}` stand for the same "
                    "party: each needs its own"
                )
            if one.hides(other):
                raise ConfigError(
                    f"`parties.{one.name}.certificate` and `parties.{other.name}.certificate` have names "
                    "that differ only in case or spacing, which TLS ignores: rename one of them"
                )
        # gRPC reads PEM more strictly than the checks do: an editor's byte-order mark would stop it.
        object.__setattr__(self, "members", tuple(replace(each, pem=each.pinned) for each in self.members))
        keys = {name: identity.bare_key(self.keys[name]) for name in self.names if name in self.keys}
        object.__setattr__(self, "keys", keys)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(member.name for member in self.members)

    @property
    def protocol(self) -> str:
        if self.helper is None:
            return "four_party" if len(self.members) == 4 else "two_party"
        return "masked"

    def rank(self, party: str) -> int:
        if party not in self.names:
            raise ConfigError(f"`party` is {party!r}, which is not among {', '.join(self.names)}")
        return self.names.index(party)

    def rerouted(self, addresses: Mapping[str, str]) -> "Cluster":
        """The same parties, some of them reached at other addresses."""
        members = (replace(each, address=addresses.get(each.name, each.address)) for each in self.members)
        return replace(self, members=tuple(members))

    def _check(self, member: Member) -> None:
        check_name(member.name)
        check_address(member.address, f"parties.{member.name}.address")
        if fault := member.certificate_fault():
            raise ConfigError(f"`parties.{member.name}.certificate` {fault}")
        if member.name in self.keys and (fault := member.key_fault(self.keys[member.name])):
            raise ConfigError(f"`parties.{member.name}.key` {fault}")


def _check_count(count: int, protocol: str) -> None:
    if (due := PROTOCOLS[protocol].roles.most) and count != due:
        raise ConfigError(
            f'with protocol = "{protocol}", `parties` must list {COUNTS[due]} parties, not {count}'
        )
    if protocol == "masked" and count < 3:
        advice = (
            '. For two and no helper, put protocol = "two_party" at the top of the file, or pass --protocol'
            * (count == 2)
        )
        raise ConfigError(f"`parties` must list three or more parties, not {count}{advice}")


def _check_helper(is_named: bool, protocol: str) -> None:
    if is_named and protocol != "masked":
        raise ConfigError(f'the protocol "{protocol}" has no `helper`: leave out one or the other')


def check_name(name: str) -> None:
    """A party's name becomes part of file names."""
    if not _NAME.fullmatch(name) or len(name.encode()) > _NAME_BYTES:
        raise ConfigError(
            f"{name!r} cannot name one of the `parties`: use at most {_NAME_BYTES} bytes of letters, "
            "digits, spaces, '.', '-' and '_', starting with a letter or a digit"
        )


def check_address(address: object, key: str) -> None:
    match = _ADDRESS.fullmatch(address) if isinstance(address, str) else None
    if not match or not 0 < int(match["port"]) < 1 << 16:
        raise ConfigError(f'`{key}` must be "HOST:PORT", with a port from 1 to 65535, not {address!r}')


def loopback_addresses(names: Iterable[str]) -> dict[str, str]:
    """A port that is free just now for each name."""
    with contextlib.ExitStack() as held:
        probes = {name: held.enter_context(socket.create_server(("127.0.0.1", 0))) for name in names}
        return {name: f"127.0.0.1:{probe.getsockname()[1]}" for name, probe in probes.items()}


def trial_cluster(
    addresses: Mapping[str, str], helper: str | None = None, protocol: str = "masked"
) -> Cluster:
    """A cluster with new keys for everyone. A helper is the last party unless it is named."""
    _check_helper(bool(helper), protocol)
    _check_count(len(addresses), protocol)
    members, keys = [], {}
    for name, address in addresses.items():
        check_name(name)
        keys[name], certificate = identity.generate(name)
        members.append(Member(name, address, certificate))
    return Cluster(tuple(members), helper or members[-1].name if protocol == "masked" else None, keys)


def read_cluster(path: str | os.PathLike[str], key_holders: Sequence[str] = ()) -> Cluster:
    """Reads the private keys of `key_holders` only. Ranks follow the names, not the order in the file."""
    path = Path(path)
    try:
        return _parse(tomllib.loads(path.read_text(encoding="utf-8-sig")), path.parent, key_holders)
    except OSError as error:
        raise ConfigError(f"cannot read the cluster file {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8 text: save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f"{path} is not valid TOML: {error}{_quote_line(path, error)}") from None
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}") from None


def format_cluster(cluster: Cluster) -> str:
    """The cluster file, for certificates that lie beside it as NAME.crt."""

    def quote(text: str) -> str:
        return json.dumps(text, ensure_ascii=False)

    lines = [
        f"helper = {quote(cluster.helper)}" if cluster.helper else f"protocol = {quote(cluster.protocol)}"
    ]
    for member in cluster.members:
        name = member.name if re.fullmatch(r"[\w-]+", member.name, re.ASCII) else quote(member.name)
        lines += [
            f"\n[parties.{name}]",
            f"address = {quote(member.address)}",
            f"certificate = {quote(f'{member.name}.crt')}",
        ]
    return "\n".join(lines) + "\n"


def _parse(document: dict[str, Any], folder: Path, key_holders: Sequence[str]) -> Cluster:
    _refuse_unknown(document, ("protocol", "helper", "parties"), "")
    parties = document.get("parties")
    if not isinstance(parties, dict):
        raise ConfigError("`parties` must hold a table [parties.NAME] for each party")
    members, keys = [], {}
    for name, table in sorted(parties.items()):
        prefix = f"parties.{name}."
        if not isinstance(table, dict):
            raise ConfigError(f"`parties.{name}` must be a table with an `address` and a `certificate`")
        _refuse_unknown(table, ("address", "certificate", "key"), prefix)
        address = _text(table, "address", prefix)
        members.append(Member(name, address, _file(table, "certificate", prefix, folder)))
        if name in key_holders:
            keys[name] = _file({"key": f"{name}.key"} | table, "key", prefix, folder)
    protocol = _text({"protocol": "masked"} | document, "protocol", "")
    if protocol not in REAL_PROTOCOLS:
        raise ConfigError(f'`protocol` must be "masked", "two_party" or "four_party", not {protocol!r}')
    _check_helper("helper" in document, protocol)
    _check_count(len(members), protocol)
    return Cluster(tuple(members), _text(document, "helper", "") if protocol == "masked" else None, keys)


def _refuse_unknown(table: Mapping[str, Any], known: Sequence[str], prefix: str) -> None:
    for key in table:
        if key not in known:
            guesses = difflib.get_close_matches(key.lower(), known, n=1)
            advice = f"did you mean `{guesses[0]}`?" if guesses else f"the keys here are {', '.join(known)}"
            if key in ("helper", "protocol"):
                advice = f"`{key}` belongs at the top of the file, before any table"
            raise ConfigError(f"unknown key `{prefix}{key}`: {advice}")


def _text(table: Mapping[str, Any], key: str, prefix: str) -> str:
    if key not in table:
        raise ConfigError(f"`{prefix}{key}` is missing")
    if not isinstance(table[key], str):
        raise ConfigError(f"`{prefix}{key}` must be a string in quotes, not {table[key]!r}")
    return table[key].strip()


def _file(table: Mapping[str, Any], key: str, prefix: str, folder: Path) -> bytes:
    name = _text(table, key, prefix)
    if "-----BEGIN" in name or not name.isprintable():  # a pasted key must not be quoted back
        raise ConfigError(f"`{prefix}{key}` must be the path of a PEM file; write a path's \\ as /")
    path = folder / os.path.expanduser(name)
    try:
        return path.read_bytes()
    except OSError as error:
        raise ConfigError(f"`{prefix}{key}`: cannot read {path}: {error.strerror}") from None


def _quote_line(path: Path, error: Exception) -> str:
    """TOML's message gives a line's number; its key is what the user will recognise."""
    where = re.search(r"at line (\d+)", str(error))
    line = path.read_text(encoding="utf-8-sig").split("\n")[int(where[1]) - 1] if where else ""
    key = re.match(r"\s*(\w+)\s*[=:]", line)
    return f", at the key `{key[1]}`" if key else ""
