"""A worker's side of an attempt: it meets its counterparts in a session for that attempt alone."""

import contextlib
import socket
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import dask
import distributed

from protocols.errors import ConfigError, PartyError
from protocols.runtime import Traffic
from protocols.transports.rpc import identity
from protocols.transports.rpc.mesh import STARTING_TIMEOUTS
from spu_kernels.dask.tasks import Task
from spu_kernels.deploy.cluster import Cluster
from spu_kernels.deploy.connection import open_transport
from spu_kernels.options import Options
from spu_kernels.runtime.engine import Engine
from spu_kernels.runtime.sessions import Session
from spu_kernels.versions import enable_x64


@dataclass(frozen=True)
class Meeting:
    folder: Path  # its name is the attempt's
    task: Task
    party: str
    options: Options
    timeout: float
    x64: bool

    def __call__(self) -> tuple[list[Any], Traffic]:
        """Dask may call this any number of times. Each call has a new key, and only one key is introduced."""
        distributed.secede()  # reading a partition may need the thread for another task
        worker = distributed.get_worker()
        _stop_profiling(worker)
        name, threads = self.folder.name, worker.state.nthreads
        key, certificate = identity.generate(self.party)
        with _free_port() as (address, listen):
            distributed.Queue(offers_name(self.party, name)).put([address, certificate.decode()])
            variable = distributed.Variable(roster_name(self.party, name))
            sealing_key, *roster = variable.get(self.timeout * STARTING_TIMEOUTS)
        if [address, certificate.decode()] not in map(list, roster):
            raise PartyError(f"a worker of {self.party} was lost")
        members = [identity.Member(x, at, pem.encode()) for x, (at, pem) in zip(self.options.parties, roster)]
        cluster = Cluster(tuple(members), self.options.helper, {self.party: key})
        header = self.options.header() | {"attempt": name}
        try:
            transport = open_transport(cluster, self.party, header, listen, self.timeout)
        except ConfigError as error:  # another task took the port first
            raise PartyError(str(error)) from None
        with enable_x64(self.x64), Session(Engine(replace(self.options, threads=threads), transport)) as mpc:
            mpc._engine.sealing_key = bytes.fromhex(sealing_key)
            return self.task(mpc, self.folder), mpc.traffic


def offers_name(party: str, attempt: str) -> str:
    return f"spu-kernels offers of {party} for {attempt}"


def roster_name(party: str, attempt: str) -> str:
    return f"spu-kernels roster of {party} for {attempt}"


def _stop_profiling(worker: Any) -> None:
    """Before Python 3.12 a sample deadlocks, if JAX's garbage hook runs in it as gRPC starts a thread."""
    if sys.version_info < (3, 12) and (sampler := worker.periodic_callbacks.get("profile")):
        worker.loop.add_callback(sampler.stop)


@contextlib.contextmanager
def _free_port() -> Iterator[tuple[str, str]]:
    """The address at which other parties reach it, and the one to bind. It is held meanwhile."""
    host = str(dask.config.get("spu-kernels.host", distributed.get_worker().ip))
    listen, ports = str(dask.config.get("spu-kernels.listen", host)), dask.config.get("spu-kernels.ports", 0)
    first, _, last = str(ports).partition(":")
    if not (first + last).isdecimal() or max(int(first), int(last or 0)) >> 16:
        raise ConfigError(f'spu-kernels.ports must be a port, or a range such as "7100:7103", not {ports!r}')
    family, reason = socket.AF_INET6 if ":" in listen else socket.AF_INET, "the range is empty"
    for port in range(int(first), int(last or first) + 1):
        try:
            held = socket.create_server((listen, port), family=family)
        except OSError as error:
            reason = str(error)
            continue
        with held:
            port = held.getsockname()[1]
            yield _address(host, port), _address(listen, port)
        return
    raise ConfigError(f"a worker cannot listen on {listen}, with spu-kernels.ports={ports}: {reason}")


def _address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
