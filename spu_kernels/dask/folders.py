"""Folders of spill files, which last as long as something needs them."""

import shutil
import weakref
from pathlib import Path

from protocols.errors import ConfigError


class Folder:
    """Only the script makes and removes them, so a task that was given up has nowhere to write."""

    def __init__(self, path: Path, parent: "Folder | None" = None) -> None:
        self.path, self._parent = path, parent
        try:
            path.mkdir(0o700, parents=parent is None)
        except OSError as error:
            raise ConfigError(f"cannot make {path}: {error.strerror}") from None
        self.remove = weakref.finalize(self, shutil.rmtree, path, ignore_errors=True)
