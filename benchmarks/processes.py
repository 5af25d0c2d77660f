"""Three party processes, driven and measured in the same way whichever system they run."""

import ctypes
import gc
import multiprocessing
import os
import re
import statistics
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.yardstick.relay import Relay

GIB = 1 << 30
MEMORY_LIMIT, SECONDS_LIMIT = 21 * GIB, 900
MOST_TIMED_RUNS, ENOUGH_SECONDS = 7, 1.5
SETTLING_SECONDS = 0.1  # for the last acknowledgements of what went before


class RunFailed(Exception):
    """A party raised an error, died, or passed a limit. Its cluster is of no further use."""


def memory(pid: int, field: str) -> int:
    found = re.search(rf"{field}:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text())
    return 1024 * int(found[1]) if found else 0


def through(relay: Relay | None, address: str) -> str:
    """The address at which others reach a party that listens on the loopback `address`."""
    host, port = address.split(":")
    return f"{host}:{relay.expose(int(port))}" if relay else address


def time_repeatedly(run: Callable[[], float]) -> float:
    """The median of the seconds that `run` returns. Quick runs are noisier, so they get more tries."""
    times = [run()]
    while len(times) < MOST_TIMED_RUNS and sum(times) < ENOUGH_SECONDS:
        times.append(run())
    return statistics.median(times)


class Party(ABC):
    """What lives in a party's process. The driver calls its methods by name."""

    @abstractmethod
    def forget(self) -> None:
        """Drop all shares."""

    def reset_peak_memory(self) -> None:
        self.forget()
        gc.collect()
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")


def _serve(pipe: Connection, kind: Callable[..., Party], arguments: tuple) -> None:
    try:
        party = kind(*arguments)
        pipe.send(None)
        while True:
            method, arguments = pipe.recv()
            pipe.send(getattr(party, method)(*arguments))
    except EOFError:
        return
    except Exception as error:
        pipe.send(RunFailed(f"{type(error).__name__}: {error}"))


class Group:
    """A process for each party."""

    def __init__(self, kind: Callable[..., Party], arguments: Sequence[tuple]) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipes, self._processes = [], []
        for own in arguments:
            near, far = context.Pipe()
            self._processes.append(context.Process(target=_serve, args=(far, kind, own), daemon=True))
            self._processes[-1].start()
            far.close()
            self._pipes.append(near)
        self._answers()

    def __enter__(self) -> Any:
        return self

    def __exit__(self, *_: object) -> None:
        for process in self._processes:
            process.kill()
            process.join()

    def call(self, method: str, *arguments: Any) -> list[Any]:
        return self.call_each(method, [arguments] * len(self._pipes))

    def timed(self, method: str, *arguments: Any) -> tuple[Any, float]:
        """The first party's answer, and the seconds until all had answered."""
        began = time.perf_counter()
        return self.call(method, *arguments)[0], time.perf_counter() - began

    def counted(self, relay: Relay, method: str, *arguments: Any) -> dict[str, int]:
        time.sleep(SETTLING_SECONDS)
        before = relay.bytes
        rounds = relay.count_rounds(
            [process.pid for process in self._processes],
            start=lambda: self._send(method, [arguments] * len(self._pipes)),
            finished=lambda: all(pipe.poll() for pipe in self._pipes),
        )
        self._answers()
        return {"rounds": rounds, "bytes": relay.bytes - before}

    def call_each(self, method: str, arguments: Sequence[tuple]) -> list[Any]:
        self._send(method, arguments)
        return self._answers()

    def memory(self, field: str) -> list[int]:
        return [memory(process.pid, field) for process in self._processes]

    def processor_seconds(self) -> float:
        """Of all parties together, so far."""
        stats = (Path(f"/proc/{each.pid}/stat").read_text().rpartition(")")[2] for each in self._processes)
        return sum(int(ticks) for stat in stats for ticks in stat.split()[11:13]) / os.sysconf("SC_CLK_TCK")

    def _send(self, method: str, arguments: Sequence[tuple]) -> None:
        for pipe, own in zip(self._pipes, arguments, strict=True):
            pipe.send((method, own))

    def _answers(self) -> list[Any]:
        began, answers = time.monotonic(), {}
        while waiting := [pipe for pipe in self._pipes if pipe not in answers]:
            ready = multiprocessing.connection.wait(waiting, timeout=0.25)
            for pipe in ready:
                try:
                    answers[pipe] = pipe.recv()
                except EOFError:
                    raise RunFailed("a party's process died") from None
                if isinstance(answers[pipe], RunFailed):
                    raise answers[pipe]
            elapsed = time.monotonic() - began
            if elapsed > SECONDS_LIMIT:
                raise RunFailed(f"stopped after {SECONDS_LIMIT} s")
            if not ready and sum(self.memory("VmRSS")) > MEMORY_LIMIT:
                raise RunFailed(f"stopped at {MEMORY_LIMIT // GIB} GiB in all, after {elapsed:.0f} s")
        return [answers[pipe] for pipe in self._pipes]


class Processes(Group, ABC):
    """A system's parties. Only `run` is timed or counted: not compiling, sharing or opening."""

    @abstractmethod
    def prepare(self, name: str, scale: int = 1) -> None:
        """Choose the program, and compile it if that is a step of its own."""

    @abstractmethod
    def compile_seconds(self) -> float:
        """Known once the program has run twice."""

    @abstractmethod
    def share(self) -> None:
        """Share the arguments afresh, so that no run profits from an earlier one."""

    @abstractmethod
    def open(self) -> list[np.ndarray]:
        """The leaves of the last run's result."""

    def time_run(self) -> float:
        self.share()
        return self.time_shared_run()

    def time_shared_run(self) -> float:
        began = time.perf_counter()
        self.call("run")
        return time.perf_counter() - began

    def count_run(self, relay: Relay) -> dict[str, int]:
        self.share()
        return self.counted(relay, "run")
