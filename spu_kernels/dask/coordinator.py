"""How the parties' scripts agree on which attempts count. Dask places the tasks.

At each tick they tell one another how every attempt stands, and all decide alike from what they heard.
docs/protocol.md has the argument.
"""

import contextlib
import json
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent import futures
from typing import Any

import jax

from protocols.errors import PartyError
from protocols.transports.rpc.mesh import STARTING_TIMEOUTS
from spu_kernels.dask.attempt import BUSY, DONE, LOST, Attempt
from spu_kernels.dask.folders import Folder
from spu_kernels.dask.meeting import Meeting
from spu_kernels.dask.tasks import Task
from spu_kernels.dask.worker_spill import SealSpills
from spu_kernels.runtime.engine import Engine, digest
from spu_kernels.runtime.polling import class_name, relayed

_TICK_SECONDS = 0.05
_BATCH = 16  # partitions at most: what one failure costs
_TRIES = 4  # for a batch


class Coordinator:
    """For one pass over the partitions."""

    def __init__(self, engine: Engine, client: Any, new_folder: Callable[[], Folder]) -> None:
        self._engine, self._client, self._new_folder = engine, client, new_folder
        self._party = engine.options.parties[engine.transport.local[0]]
        self._timeout = engine.transport.timeout or 0.0
        self._running: list[Attempt] = []
        self._ended: list[Attempt] = []  # and not yet closed
        self._workers: list[str] = []
        self._silent: set[str] = set()  # Dask takes minutes to drop a frozen worker
        self._last_staffed = time.monotonic()

    def run(self, count: int, task_for: Callable[[range], Task]) -> Iterator[tuple[range, Folder, list[Any]]]:
        """Each of `count` partitions is in exactly one of the batches, which come in any order."""
        unassigned, again, failures = range(count), deque[range](), Counter[range]()
        try:
            while unassigned or again or self._running:
                width, states = self._tick()
                for attempt, heard in zip(self._running.copy(), states):
                    if not self._has_ended(attempt, heard):
                        continue
                    if _counts(heard):
                        results, traffic = attempt.outcome
                        self._engine.transport.traffic += traffic
                        yield attempt.batch, attempt.folder, results
                    else:
                        failures[attempt.batch] += 1
                        self._raise_if_final(attempt, heard, failures[attempt.batch])
                        again.append(attempt.batch)
                while (again or unassigned) and (idle := width - len(self._running)) > 0:
                    size = 0 if again else _batch_size(len(unassigned), idle, width)
                    batch, unassigned = again.popleft() if again else unassigned[:size], unassigned[size:]
                    self._start(batch, task_for(batch))
                time.sleep(_TICK_SECONDS)
        finally:
            self._ended += self._running
            with contextlib.suppress(Exception):  # the cluster may be gone
                self._in_time(self._close_ended, 1)

    def _tick(self) -> tuple[int, list[tuple[Any, ...]]]:
        """The fewest workers that a party has, and each attempt's state at each party."""
        engine, names = self._engine, repr([(x.folder.path.name, x.batch) for x in self._running])
        header = {"operation": "tick", "attempts": digest(names.encode())}
        before = engine.transport.traffic  # ticks, like pings, follow the clock and are not counted
        heard = engine.poll(
            header, "use its Dask cluster", lambda _: self._in_time(self._report, STARTING_TIMEOUTS)
        )
        engine.transport.traffic = before
        counts, *states = zip(*map(json.loads, heard.values()))
        return min(counts), states

    def _report(self) -> str:
        self._close_ended()
        if not self._workers:
            with contextlib.suppress(PartyError):  # a frozen worker does not answer, and takes it up later
                self._in_time(lambda: self._client.register_plugin(SealSpills()), 1)
        listed = self._client.nthreads()
        self._workers = sorted(listed.keys() - self._silent or listed)
        if listed:
            self._last_staffed = time.monotonic()
        elif time.monotonic() - self._last_staffed > STARTING_TIMEOUTS * self._timeout:
            raise PartyError(f"{self._party}'s Dask cluster has no worker")
        return json.dumps([len(self._workers), *(x.advance(self._client) for x in self._running)])

    def _close_ended(self) -> None:
        while self._ended:
            self._ended.pop().close()

    def _in_time(self, call: Callable[[], Any], timeouts: int) -> Any:
        """Dask would wait for a frozen scheduler without end, and the other parties for us."""
        answer: futures.Future[Any] = futures.Future()

        def work() -> None:
            try:
                answer.set_result(call())
            except BaseException as error:
                answer.set_exception(error)

        threading.Thread(target=work, daemon=True).start()
        if not futures.wait([answer], timeouts * self._timeout).done:
            raise PartyError(f"{self._party}'s Dask scheduler does not answer")
        return answer.result()

    def _has_ended(self, attempt: Attempt, heard: Sequence[Any]) -> bool:
        if all(isinstance(state, list) for state in heard):
            attempt.introduce(heard)
        elif any(state == LOST or isinstance(state, dict) for state in heard):
            attempt.give_up()
        elif DONE in heard:
            attempt.expect_end()
        if any(state == BUSY or isinstance(state, list) for state in heard):
            return False
        self._running.remove(attempt)
        self._ended.append(attempt)
        if not (attempt.error or attempt.outcome):
            self._silent.add(attempt.worker)
        return True

    def _start(self, batch: range, task: Task) -> None:
        worker = min(self._workers, key=[attempt.worker for attempt in self._running].count)
        folder, x64 = self._new_folder(), jax.config.values["jax_enable_x64"]
        meeting = Meeting(folder.path, task, self._party, self._engine.options, self._timeout, x64)
        self._running.append(Attempt(meeting, batch, folder, worker, self._engine.sealing_key))

    def _raise_if_final(self, attempt: Attempt, heard: Sequence[Any], failures: int) -> None:
        """An error in the program or the data would only come again."""
        states, error = dict(zip(self._engine.options.parties, heard)), attempt.error
        task = f"work on partitions {attempt.batch[0]} to {attempt.batch[-1]}"
        if faulty := [party for party, state in states.items() if isinstance(state, dict)]:
            if self._party in faulty:
                raise error
            raise relayed(" and ".join(faulty), task, states[faulty[0]]["error"])
        if failures == _TRIES:
            # The other parties are told this text, and any other error's might quote a secret.
            reason = error if isinstance(error, PartyError) else error and class_name(error)
            reason = reason or "a worker did not answer. Dask may have paused it for its memory"
            raise PartyError(f"the workers could not {task} in {_TRIES} tries: {reason}") from error


def _counts(heard: Sequence[Any]) -> bool:
    return all(state == DONE for state in heard)


def _batch_size(left: int, idle: int, width: int) -> int:
    """Equal parts, so that the workers end together."""
    more_turns = max(0, -(-(left - idle * _BATCH) // (width * _BATCH)))
    return -(-left // (idle + more_turns * width))
