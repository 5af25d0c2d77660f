"""What a run costs, read off its schedule."""

import json
import os
from collections.abc import Sequence
from pathlib import Path

from protocols.costs import Network
from protocols.runtime import Traffic, traffic
from spu_kernels.options import Options
from spu_kernels.report import profile, tables, timeline


class Cost:
    """What a run sends. Printed, or shown in a notebook, it tells which lines and operations cause that.

    Attributes:
        rounds: The length of the longest chain of messages.
        bytes: The bytes on all links. For a prepared run, both count from when its inputs exist.
        bytes_ahead: The bytes that a prepared run sends before its inputs exist.
        estimated: Whether a real run may differ, because its schedule depends on values that it reveals.
    """

    def __init__(self, runs: Sequence[profile.Run], network: Network | None = None) -> None:
        self._runs, self._network = runs, network or runs[0].options.network
        total = sum((traffic(run.program.rehearse()) for run in runs), Traffic())
        self.rounds, self.bytes = total.rounds, total.bytes
        self.bytes_ahead = sum(traffic(run.program.rehearse(ahead=True)).bytes for run in runs)
        self.estimated = any(run.program.estimated for run in runs)

    def seconds(self, network: str | Network | None = None, *, computing: bool = True) -> float:
        """Predicts how long the run takes.

        Args:
            network: "wan", "lan" or a `Network`. The default is the `network` option.
            computing: Whether to include the parties' own work, and not only their messages.
        """
        chosen = self._network if network is None else Options.parse(network=network).network
        return max((turn.end for turn in timeline.play(self._runs, chosen, computing)), default=0.0)

    def write_trace(self, path: str | os.PathLike[str]) -> None:
        """Writes the predicted timeline in a form that Perfetto opens.

        Args:
            path: The JSON file to write.
        """
        events = timeline.trace_events(timeline.play(self._runs, self._network))
        Path(path).write_text(json.dumps({"traceEvents": events}))

    def __repr__(self) -> str:
        return f"Cost(rounds={self.rounds}, bytes={self.bytes}, estimated={self.estimated})"

    def __str__(self) -> str:
        return tables.as_text(self._headline(), self._tables())

    def _repr_html_(self) -> str:
        return tables.as_html(self._headline(), self._tables())

    def _headline(self) -> str:
        latency, bandwidth = self._network.latency * 1e3, self._network.bandwidth / 1e6
        return (
            f"{self.rounds:,} round{'s' * (self.rounds != 1)} and {self.bytes:,} bytes"
            f"{' (estimated: the control flow depends on revealed values)' * self.estimated}: "
            f"{self.seconds():,.3f} s at {latency:g} ms one way and {bandwidth:,g} Mbit/s"
            + f"; and {self.bytes_ahead:,} bytes ahead"
            * bool(self.bytes_ahead)
        )

    def _tables(self) -> list[tables.Table]:
        has_helper = any(run.options.helper for run in self._runs)
        return tables.tabulate(profile.charges(self._runs), self._network, has_helper) if self.bytes else []
