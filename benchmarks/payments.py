"""examples/payments.py under deploy/dask.yml: a join whose totals must be exactly pandas'."""

import re
import runpy

import pandas as pd

from benchmarks import loans
from benchmarks.containers import ROOT


class Job(loans.Job):
    example = ROOT / "examples/payments.py"

    def _checked(self, printed: str) -> dict[str, float]:
        require_right(printed, self._rows, self._files)
        (shared, before), (joined, after), _ = (
            (float(seconds), int(count.replace(",", "")))
            for seconds, count in re.findall(r"after (\S+) s and (\S+) bytes", printed)
        )
        return {
            "sharing_seconds": shared,
            "joining_seconds": joined - shared,
            "joining_bytes": after - before,
        }


def require_right(printed: str, rows: int, files: int) -> None:
    example = runpy.run_path(str(Job.example))
    payments, cards = (
        pd.concat(example["sample"](party, number, rows, files) for number in range(files))
        for party in ("alice", "bob")
    )
    both = example["with_excess"](payments.dropna().astype({"card": "int64"}).merge(cards, on="card"))
    wanted = " ".join(f"{name}={both[column].agg(how)}" for name, (column, how) in example["TOTALS"].items())
    if not printed.strip().endswith(f": {wanted}"):
        raise RuntimeError(f"pandas has {wanted}, and the job printed:\n{printed}")
