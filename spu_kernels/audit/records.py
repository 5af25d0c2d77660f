"""A party's record of what it has agreed to send: a line of JSON for each step. See docs/formats.md."""

import hashlib
import json
import os
import sys
from collections.abc import Mapping, Sequence
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from protocols.errors import ConfigError

VERSION = 1


def main_script() -> dict[str, str | None]:
    """Its path and digest. A notebook has neither."""
    file = getattr(sys.modules.get("__main__"), "__file__", None)
    return script_at(Path(file)) if file and Path(file).is_file() else {"path": None, "sha256": None}


def script_at(path: Path) -> dict[str, str | None]:
    return {"path": str(path), "sha256": hashlib.sha256(path.read_bytes()).hexdigest()}


class Record:
    """Has a file for each of the `local` parties. `certificates` has every real party's fingerprint."""

    def __init__(
        self,
        folder: str | os.PathLike[str],
        local: Sequence[str],
        certificates: Mapping[str, str],
        plan: str | None,
    ) -> None:
        if any(Path(party).name != party for party in local):
            raise ConfigError(f"a record is named after its party, and these cannot all name files: {local}")
        self._paths = {party: Path(folder).absolute() / f"{party}.jsonl" for party in local}
        self._certificates = certificates
        self._common = {"session": os.urandom(8).hex(), "script": main_script(), "plan": plan}

    def append(self, event: str, **fields: Any) -> None:
        """It is on the disk when this returns."""
        time = datetime.now(timezone.utc).isoformat(timespec="milliseconds")
        for party, path in self._paths.items():
            peers = {name: own for name, own in self._certificates.items() if name != party}
            head = {"version": VERSION, "time": time, "party": party, "event": event}
            _append(path, json.dumps({**head, **fields, **self._common, "peers": peers}).encode() + b"\n")


def _append(path: Path, line: bytes) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a+b") as file:
            if file.tell():  # a line that a power cut has torn must not spoil the next
                file.seek(-1, os.SEEK_END)
                line = line if file.read(1) == b"\n" else b"\n" + line
            file.write(line)
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        raise ConfigError(f"cannot write the record {path}: {error.strerror}") from None
