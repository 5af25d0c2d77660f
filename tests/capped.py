"""Runs a program under caps, so that a refusal which fails to come cannot take the machine with it."""

import subprocess
import sys
import textwrap
import threading
from pathlib import Path

import psutil

_SAMPLE_SECONDS = 0.02


def capped(source, gib=4, seconds=60):
    """What the Python source prints. It fails if it raises, or passes that resident memory or CPU time.

    The memory is watched, as a container's is. A limit on address space would count what JAX only reserves.
    """
    command = [sys.executable, "-c", textwrap.dedent(source)]
    root, done, passed = Path(__file__).parents[1], threading.Event(), []
    child = psutil.Popen(command, cwd=root, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)

    def watch():
        while not passed and not done.wait(_SAMPLE_SECONDS):
            try:
                if child.memory_info().rss > gib * 2**30:
                    passed.append(f"{gib} GiB")
                elif sum(child.cpu_times()[:2]) > seconds:
                    passed.append(f"{seconds} s")
            except psutil.NoSuchProcess:
                return
        if passed:
            child.kill()

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        printed, errors = child.communicate(timeout=10 * seconds)
    finally:
        done.set()
        watcher.join()
        if child.poll() is None:
            child.kill()
    assert not passed, f"it passed the cap of {passed[0]}"
    assert child.returncode == 0, errors
    return printed
