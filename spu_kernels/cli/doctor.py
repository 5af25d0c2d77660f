"""`doctor`: checks the cluster file and its certificates, then measures every link."""

import argparse
import itertools
import json
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import Any

import numpy as np

from protocols.errors import ConfigError
from protocols.runtime import Conversation, Exchange, Link, Transport
from spu_kernels.cli.run import add_connection_flags
from spu_kernels.deploy.cluster import Cluster, read_cluster
from spu_kernels.deploy.connection import open_transport

_TIMEOUT = 6.0  # so that an absent party is reported in half a minute
_PINGS = 7
# A link is sent ever more until that takes long enough to time.
_PROBE_BYTES = (1 << 18, 1 << 20, 1 << 22, 1 << 24, 1 << 25)
_PROBE_SECONDS = 0.3
_WORD = np.zeros(8, np.uint8)


def register(commands: Any) -> None:
    parser = commands.add_parser("doctor", help="check a cluster file, its certificates and its links")
    file = parser.add_mutually_exclusive_group()
    file.add_argument("file", metavar="FILE", type=Path, nargs="?", help="default: cluster.toml")
    file.add_argument("--cluster", metavar="FILE", type=Path, help="the same as FILE")
    parser.add_argument(
        "--party",
        metavar="NAME",
        help="who this is; every party runs doctor. Without it, all are played here",
    )
    add_connection_flags(parser)
    parser.set_defaults(command=doctor)


def doctor(arguments: argparse.Namespace) -> None:
    if arguments.listen and not arguments.party:
        raise ConfigError("--listen needs --party")
    path = arguments.file or arguments.cluster or Path("cluster.toml")
    cluster = read_cluster(path)
    helper = f"{cluster.helper} as the helper" if cluster.helper else "no helper"
    helper += ". Any one of them may cheat" * (cluster.protocol == "four_party")
    print(f"{path} is in order: {len(cluster.members)} parties, with {helper}")
    for member in cluster.members:
        print(f"  {member.name} at {member.address}, until {member.certificate.not_valid_after_utc:%Y-%m-%d}")
        print(f"    fingerprint {member.fingerprint}")

    players = [arguments.party] if arguments.party else cluster.names
    try:
        cluster = read_cluster(path, players)
    except ConfigError as error:
        advice = "" if arguments.party else ". To check one party's key and links, give --party NAME"
        raise ConfigError(f"{error}{advice}") from None
    print("Connecting. Every party must run doctor now." if arguments.party else "Connecting.", flush=True)
    timeout = _TIMEOUT if arguments.timeout is None else arguments.timeout

    def examine(party: str) -> list[list[float]]:
        transport = open_transport(cluster, party, {"command": "doctor"}, arguments.listen, timeout)
        figures = [_measure(transport, link) for link in _links(cluster)]
        transport.close()
        return figures

    if arguments.party:
        _print_links(cluster, examine(arguments.party))
        return
    with ThreadPoolExecutor(len(players)) as threads:
        # The first failure is the cause of the others.
        figures = [done.result() for done in as_completed(threads.submit(examine, name) for name in players)]
    _print_links(cluster, figures[0])


def _links(cluster: Cluster) -> list[Link]:
    return list(itertools.permutations(range(len(cluster.members)), 2))


def _measure(transport: Transport, link: Link) -> list[float]:
    """A link's latency and bandwidth, measured by its sender while all the others are silent."""
    [rank] = transport.local

    def agreed(figure: float) -> float:
        return float(json.loads(transport.announce({}, {rank: json.dumps(figure).encode()})[link[0]]))

    def round_trip(size: int) -> float:
        return transport.execute({}, lambda _: _round_trips(rank, link, size))[rank]

    latency = agreed(round_trip(_WORD.size)) / 2
    for size in _PROBE_BYTES:
        seconds = agreed(round_trip(size)) - 2 * latency
        if seconds >= _PROBE_SECONDS:
            break
    return [latency, 8 * size / max(seconds, 1e-6)]


def _round_trips(rank: int, link: Link, size: int) -> Conversation:
    """The least time that `size` bytes and a short answer take."""
    sender, receiver = link
    payload, times = np.zeros(size, np.uint8), []
    for _ in range(_PINGS if size == _WORD.size else 1):
        began = time.perf_counter()
        yield Exchange({link: size}, {receiver: [payload]} if rank == sender else {})
        yield Exchange({(receiver, sender): _WORD.size}, {sender: [_WORD]} if rank == receiver else {})
        times.append(time.perf_counter() - began)
    return min(times)


def _print_links(cluster: Cluster, figures: list[list[float]]) -> None:
    labels = [f"{cluster.names[sender]} -> {cluster.names[to]}" for sender, to in _links(cluster)]
    width = max(map(len, labels))
    print(f"  {'link':{width}}  latency, one way  {'bandwidth':>16}")
    for label, (latency, bandwidth) in zip(labels, figures):
        print(f"  {label:{width}}  {1e3 * latency:13.2f} ms  {bandwidth / 1e6:9,.1f} Mbit/s")
