"""What the command that runs a script asks of the sessions that the script opens.

The command puts this among the script's own globals, so it lasts as long as the script does, and no longer.
"""

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from spu_kernels.audit.approval import Approval
from spu_kernels.audit.reviewing import Review
from spu_kernels.report.profile import Run
from spu_kernels.runtime.dry_run import Placeholders

GLOBAL_NAME = "__spu_kernels_launcher__"


@dataclass
class Launcher:
    cluster: Any = None  # with none, the parties are simulated
    party: str = ""
    options: Mapping[str, Any] = field(default_factory=dict)
    is_quiet: bool = False
    observer: Callable[[Run], None] | None = None  # is told of each simulated run
    placeholders: Placeholders | None = None  # for the inputs, if nothing is to be computed
    review: Review | None = None
    approval: Approval | None = None
    record: Path | None = None
    is_taken: bool = False  # whether the script has called `session`


def launcher_of_script() -> Launcher:
    """A script that Python runs by itself has the default."""
    return getattr(sys.modules.get("__main__"), GLOBAL_NAME, None) or Launcher()
