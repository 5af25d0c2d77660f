"""A script's side of one attempt at a batch: a task on its own cluster, and how that stands."""

import math
import time
from collections.abc import Sequence
from typing import Any

import distributed

from protocols.errors import PartyError, UnsupportedError
from protocols.transports.rpc.mesh import STARTING_TIMEOUTS
from spu_kernels.dask.folders import Folder
from spu_kernels.dask.meeting import Meeting, offers_name, roster_name
from spu_kernels.runtime.polling import class_name

BUSY, DONE, LOST = "busy", "done", "lost"  # a state may also be an offer, or {"error": its class}

_GRACE_SECONDS = 3  # after a failure elsewhere, for our own task to tell its cause
_PASSING = (
    PartyError,
    TimeoutError,
    distributed.TimeoutError,  # a class of its own before Python 3.11
    distributed.KilledWorker,
    distributed.CancelledError,
)


class Attempt:
    """Only `advance` and `close` talk to Dask."""

    def __init__(self, meeting: Meeting, batch: range, folder: Folder, worker: str, key: bytes) -> None:
        self._key = key
        self._meeting, self.batch, self.folder, self.worker = meeting, batch, folder, worker
        self.error: Any = None
        self.outcome: Any = None
        self._future: Any = None
        self._offer: Any = None
        self._roster: Sequence[Any] | None = None
        self._is_told = False
        self._patience = STARTING_TIMEOUTS * meeting.timeout
        self._deadline = time.monotonic() + self._patience

    def introduce(self, offers: Sequence[Any]) -> None:
        self._roster, self._deadline = offers, math.inf

    def expect_end(self) -> None:
        """Another party is done, so the session has closed and our task has only to report."""
        self._end_within(self._patience)

    def give_up(self) -> None:
        self._roster = self._roster or []
        self._end_within(_GRACE_SECONDS)

    def advance(self, client: Any) -> Any:
        """Returns its state."""
        if not (self._future or self.error):
            self._submit(client)
        if self._roster is not None and not self._is_told:
            self._variable.set([self._key.hex(), *self._roster])
            self._is_told = True
        if not (self.error or self.outcome) and self._future.done():
            try:
                self.outcome = self._future.result(self._meeting.timeout)  # it comes from the worker
            except Exception as error:
                self.error = error
        if self.outcome:
            return DONE
        if self.error:
            return LOST if isinstance(self.error, _PASSING) else {"error": class_name(self.error)}
        if time.monotonic() > self._deadline:
            return LOST
        if not self._offer and self._offers.qsize():
            self._offer = list(self._offers.get())
        return self._offer if self._offer and self._roster is None else BUSY

    def close(self) -> None:
        if self._future:
            if not self._is_told:
                self._variable.set([""])
            self._future.cancel()
            self._variable.delete()
            self._offers.close()

    def _end_within(self, seconds: float) -> None:
        self._deadline = min(self._deadline, time.monotonic() + seconds)

    def _submit(self, client: Any) -> None:
        party, name = self._meeting.party, self.folder.path.name
        self._offers = distributed.Queue(offers_name(party, name), client)
        self._variable = distributed.Variable(roster_name(party, name), client)
        try:
            placement = {"workers": [self.worker], "allow_other_workers": True}
            self._future = client.submit(self._meeting, key=f"spu-kernels-{name}", **placement)
        except Exception as error:
            self.error = UnsupportedError(
                f"Dask cannot send the work to a worker: {error.__cause__ or error}"
            )
