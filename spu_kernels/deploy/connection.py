"""Sessions between real parties, and the choice between those and a simulation."""

import os
import struct
from dataclasses import replace
from numbers import Real
from typing import Any

from protocols.crypto import parameters
from protocols.errors import DEPARTED, CheatingError, ConfigError
from protocols.registry import PROTOCOLS
from protocols.runtime import OperationHeader, Traffic, Transport
from spu_kernels.deploy.cluster import Cluster, check_address, read_cluster
from spu_kernels.deploy.warming import warm_up
from spu_kernels.options import MIN_MEMORY, Options
from spu_kernels.release import RELEASE
from spu_kernels.runtime.engine import Engine
from spu_kernels.runtime.launcher import launcher_of_script
from spu_kernels.runtime.oversight import Oversight, require_none, simulate
from spu_kernels.runtime.progress import Progress
from spu_kernels.runtime.sessions import Session, parse

_DEFAULT_TIMEOUT = 30.0
_MIN_TIMEOUT, _MAX_TIMEOUT = 0.1, 7 * 24 * 3600.0  # gRPC counts milliseconds in 31 bits
_LIMITS = struct.Struct(">QQ")


def connect(
    cluster: str | os.PathLike[str] | Cluster,
    party: str,
    *,
    listen: str | None = None,
    timeout: float | None = None,
    **options: Any,
) -> Session:
    """Joins a session as one real party. It returns once every other party has connected.

    Args:
        cluster: The path of the cluster file, which lists the parties' addresses and certificates.
        party: This party's name.
        listen: The `HOST:PORT` to bind, if that is not the advertised address.
        timeout: After how many seconds a silent peer counts as dead. The default is 30, and a peer that has
            not started yet is given five times as long.
        **options: The options of `simulate`.
    """
    is_reviewed = launcher_of_script().review is not None
    if not isinstance(cluster, Cluster):
        cluster = read_cluster(cluster, [] if is_reviewed else [party])
    if is_reviewed:
        return simulate(**options | roster_of(cluster))
    return _join(cluster, party, listen, timeout, options, Progress())


def session(**options: Any) -> Session:
    """Opens the session that `spu-kernels run` asked for. Without that command, it opens a simulation.

    Args:
        **options: The options of `connect`. The command's flags override `listen` and `timeout`.
    """
    launcher = launcher_of_script()
    launcher.is_taken = True
    for name in ("protocol", "parties", "helper"):
        if name in options and name in launcher.options:
            _require_same(name, options[name], launcher.options[name], f"--{name}")
    options |= launcher.options
    listen, timeout = options.pop("listen", None), options.pop("timeout", None)
    if launcher.cluster is None:
        return simulate(**options)
    options.pop("check", None)  # for the day that the script is simulated
    return _join(launcher.cluster, launcher.party, listen, timeout, options, Progress(launcher.is_quiet))


def roster_of(cluster: Cluster) -> dict[str, Any]:
    """The options of a simulation that has its parties."""
    return {"protocol": cluster.protocol, "parties": cluster.names, "helper": cluster.helper}


def open_transport(
    cluster: Cluster, party: str, header: OperationHeader, listen: str | None, timeout: float | None
) -> Transport:
    """For links that are no session's."""
    require_none("a link outside a session")
    return _open_transport(cluster, party, header, listen, timeout)


def _open_transport(
    cluster: Cluster, party: str, header: OperationHeader, listen: str | None, timeout: float | None
) -> Transport:
    from protocols.transports.rpc.transport import GrpcTransport  # a simulation need not load gRPC

    rank = cluster.rank(party)
    if party not in cluster.keys:
        raise ConfigError(f"the cluster holds no private key for {party}")
    if listen is not None:
        check_address(listen, "listen")
    timeout = _DEFAULT_TIMEOUT if timeout is None else timeout
    if not (isinstance(timeout, Real) and _MIN_TIMEOUT <= timeout <= _MAX_TIMEOUT):
        raise ConfigError(f"`timeout` must be from {_MIN_TIMEOUT} seconds to a week, not {timeout!r}")
    key, header = cluster.keys[party], {**header, "release": RELEASE, "helper": str(cluster.helper)}
    if cluster.protocol == "two_party":
        header["cryptographic parameters"] = str(parameters.VERSION)
    may_cheat = PROTOCOLS[cluster.protocol].roles.may_cheat
    return GrpcTransport(
        cluster.members, rank, key, header, listen=listen, timeout=float(timeout), may_cheat=may_cheat
    )


def _join(
    cluster: Cluster,
    party: str,
    listen: str | None,
    timeout: float | None,
    options: dict[str, Any],
    progress: Progress,
) -> Session:
    if options.get("protocol") == "plain":
        raise ConfigError('protocol="plain" keeps nothing secret, so it runs in simulation only')
    roster = {"parties": cluster.names, "helper": cluster.helper}
    if {"two_party", "four_party"} & {cluster.protocol, options.get("protocol")}:
        roster = {"protocol": cluster.protocol, **roster}
    for name, value in roster.items():
        _require_same(name, options.get(name), value, f"the cluster (or `run --local --{name}`)")
    oversight = Oversight(options, is_real=True)
    parsed = parse(options | roster)
    if options.get("check"):
        raise ConfigError("check=True looks at every party's shares, so it works in simulation only")
    parsed = replace(parsed, check=False)
    cluster.rank(party)
    oversight.begin(parsed, [party], {member.name: member.fingerprint for member in cluster.members})
    with progress("waiting for the other parties to start"):
        transport = _open_transport(cluster, party, parsed.header(), listen, timeout)
        parsed = _with_least_memory(parsed, transport)
    warm_up(parsed.ring)
    return oversight.session(Engine(parsed, transport, progress))


def _with_least_memory(options: Options, transport: Transport) -> Options:
    """Every party must cut the same tiles. This is a part of connecting, whose traffic is not counted."""
    own = _LIMITS.pack(options.memory, options.room)
    notes = transport.announce({"operation": "memory"}, {transport.local[0]: own})
    transport.traffic = Traffic()
    for party, note in zip(options.parties, notes):
        if len(note) != _LIMITS.size or min(_LIMITS.unpack(note)) < MIN_MEMORY:
            reason = f"{DEPARTED}: {party} has announced a memory that no option gives"
            transport.close(reason)
            raise CheatingError(reason)
    memory, room = map(min, zip(*map(_LIMITS.unpack, notes)))
    return replace(options, memory=memory, room=room)


def _require_same(name: str, asked: Any, given: Any, giver: str) -> None:
    """The order of the parties does not matter."""
    same = set(asked) == set(given) if isinstance(asked, list | tuple) else asked in (None, given)
    if not same:
        offered = "none" if given is None else repr(given)
        raise ConfigError(f"the script asks for {name}={asked!r}, but {giver} gives {offered}")
