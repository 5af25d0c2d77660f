"""How much memory a party takes when it is given no limit."""

import os
import resource
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

_SHARE = 3  # a simulation, or `run --local`, has three parties on one machine
_MEMBERSHIP, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
_LIMIT_FILES = {"": "memory.max", "memory": "memory.limit_in_bytes"}  # by controller: cgroup v2, and v1


def default_memory() -> int:
    """A third of what this process may use. Peers hear it, so it is rounded down to 2 or 3 times 2^k."""
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    ulimits = [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    share = min(physical, *(x for x in ulimits if x > 0), *_container_limits()) // _SHARE
    dropped = share.bit_length() - 2
    return share >> dropped << dropped


def _container_limits() -> Iterator[int]:
    """Those of this process's control group and of every group above it."""
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else ():
        _, controller, group = line.split(":", 2)
        if controller in _LIMIT_FILES:
            own = PurePosixPath(group.lstrip("/"))
            for folder in (own, *own.parents):
                path = _GROUPS / controller / folder / _LIMIT_FILES[controller]
                if path.exists() and (text := path.read_text().strip()).isdecimal():
                    yield int(text)
