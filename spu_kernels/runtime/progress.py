"""Shows what takes more than a moment: as a bar on a terminal, and otherwise now and then in the log."""

import contextlib
import logging
import sys
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from tqdm import tqdm

from protocols.runtime import Conversation

QUIET_SECONDS, _REFRESH_SECONDS, LOG_SECONDS = 1.5, 0.25, 30.0
_ELAPSED_ONLY = "{desc} [{elapsed}]"
logger = logging.getLogger("spu_kernels")


@dataclass
class Task:
    """The work raises `done`. `total` is asked for only once the task shows, since it may take long."""

    name: str
    total: Callable[[], float] | None
    unit: str
    done: float = 0
    is_watched: bool = False

    def counting_bytes(self, conversation: Conversation) -> Conversation:
        """One party's conversation, which knows the frames on every link."""
        inbox = [None]
        while True:
            try:
                exchange = conversation.send(inbox.pop())  # type: ignore[arg-type]
            except StopIteration as end:
                return end.value
            self.done += sum(exchange.sizes.values())
            inbox.append((yield exchange))  # type: ignore[arg-type]


class Progress:
    """A session's display. Of tasks within one another, it shows the outermost."""

    def __init__(self, is_quiet: bool = False) -> None:
        self._is_quiet, self._busy = is_quiet, threading.Lock()

    @contextlib.contextmanager
    def __call__(self, name: str, total: Callable[[], float] | None = None, unit: str = "") -> Iterator[Task]:
        task, on_terminal = Task(name, total, unit), bool(sys.stderr and sys.stderr.isatty())
        is_wanted = not self._is_quiet and (on_terminal or logger.isEnabledFor(logging.INFO))
        if not (is_wanted and self._busy.acquire(blocking=False)):
            yield task
            return
        task.is_watched, ended = True, threading.Event()
        watcher = threading.Thread(target=_draw if on_terminal else _log, args=(task, ended), daemon=True)
        watcher.start()
        try:
            yield task
        finally:
            ended.set()
            watcher.join()
            self._busy.release()


def _draw(task: Task, ended: threading.Event) -> None:
    if ended.wait(QUIET_SECONDS):
        return
    total, layout = task.total and task.total(), None if task.unit else _ELAPSED_ONLY
    style: dict[str, Any] = {"unit": task.unit, "unit_scale": True, "bar_format": layout, "leave": False}
    with tqdm(desc=task.name, total=total, initial=task.done, mininterval=0, miniters=0, **style) as bar:
        while not ended.wait(_REFRESH_SECONDS):
            bar.update(task.done - bar.n)


def _log(task: Task, ended: threading.Event) -> None:
    began, total = time.monotonic(), None
    while not ended.wait(LOG_SECONDS):
        total, layout = total or (task.total and task.total()), None if task.unit else _ELAPSED_ONLY
        style: dict[str, Any] = {"unit": task.unit, "unit_scale": True, "bar_format": layout, "ncols": 0}
        logger.info(
            tqdm.format_meter(task.done, total or 0, time.monotonic() - began, prefix=task.name, **style)
        )
