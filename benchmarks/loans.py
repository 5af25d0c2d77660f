"""examples/descent.py under deploy/dask.yml: a job that can be watched, slowed and checked."""

import contextlib
import json
import re
import runpy
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np

from benchmarks.containers import ROOT, Compose, log, output
from benchmarks.our_side import PARTIES
from benchmarks.processes import memory
from spu_kernels.versions import enable_x64

EXAMPLE = ROOT / "examples/descent.py"
_STARTING_SECONDS = 120


@contextlib.contextmanager
def clusters(checkout: Path, **settings: Any) -> Iterator[Compose]:
    compose = Compose(checkout / "deploy/dask.yml", **settings)
    compose("build", "--force-rm", "alice")  # all services have one image
    try:
        yield compose
    finally:
        compose("down", "--volumes", "--timeout", "1")
        output("docker", "rmi", compose.project)


class Job:
    """`megabits` limits what each worker sends to other parties, in a second."""

    example = EXAMPLE

    def __init__(
        self, compose: Compose, rows: int, files: int, epochs: int = 10, workers: int = 2, megabits: int = 0
    ) -> None:
        self._rows, self._files, self._epochs = rows, files, epochs
        self._network = f"{compose.project}_parties"
        settings: dict[str, Any] = {"ROWS": rows, "FILES": files, "EPOCHS": epochs, "WORKERS": workers}
        settings |= {"EXAMPLE": self.example.stem}
        compose("down", "--volumes", "--timeout", "1")
        compose("up", "--detach", *(f"{party}-worker" for party in PARTIES), **settings)
        self.workers = {party: compose("ps", "--quiet", f"{party}-worker").split() for party in PARTIES}
        self.schedulers = {party: compose("ps", "--quiet", f"{party}-scheduler") for party in PARTIES}
        for worker in self._running():
            await_line(worker, "Registered to", _STARTING_SECONDS)
            if megabits:
                limit = "tbf", "rate", f"{megabits}mbit", "burst", "256kb", "latency", "200ms"
                self._inside(
                    worker, "tc", "qdisc", "add", "dev", self._link(worker)["ifname"], "root", *limit
                )
        compose("up", "--detach", "--no-deps", *PARTIES, **settings)
        self.scripts = {party: compose("ps", "--all", "--quiet", party) for party in PARTIES}

    def finish(self) -> dict[str, Any]:
        """Its figures, once its answers have been checked."""
        if output("docker", "wait", *self.scripts.values(), timeout=4 * 3600).split() != ["0"] * len(PARTIES):
            raise RuntimeError("\n".join(map(log, self.scripts.values())))
        printed = output("docker", "logs", self.scripts["alice"])
        seconds, counted = re.findall(r"after (\S+) s and (\S+) bytes", printed)[-1]
        return {
            "seconds": float(seconds),
            "bytes": int(counted.replace(",", "")),
            "wire": self.sent(),
            "peak": max(map(_peak_bytes, self._running())),
            **self._checked(printed),
        }

    def _checked(self, printed: str) -> dict[str, float]:
        return errors(printed, self._rows, self._files, self._epochs)

    def sent(self) -> int:
        """By all running workers to other parties, with TLS and TCP."""
        return sum(self._link(worker)["stats64"]["tx"]["bytes"] for worker in self._running())

    def _running(self) -> list[str]:
        return [x for own in self.workers.values() for x in own if _details(x)["State"]["Running"]]

    def _inside(self, container: str, *command: str) -> str:
        return output("nsenter", "--net", "--target", _details(container)["State"]["Pid"], *command)

    def _link(self, worker: str) -> dict[str, Any]:
        address = _details(worker)["NetworkSettings"]["Networks"][self._network]["MacAddress"]
        links = json.loads(self._inside(worker, "ip", "-json", "-statistics", "link"))
        return next(link for link in links if link["address"] == address)


def await_line(container: str, text: str, seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while text not in log(container):
        if time.monotonic() > deadline or not _details(container)["State"]["Running"]:
            raise RuntimeError(log(container))
        time.sleep(0.5)


def names() -> dict[str, Any]:
    """Those of the example, and of loans.py, which it builds on."""
    return runpy.run_path(str(EXAMPLE.with_name("loans.py"))) | runpy.run_path(str(EXAMPLE))


def errors(printed: str, rows: int, files: int, epochs: int) -> dict[str, float]:
    """Of what the example printed, against JAX in float64. Raises if they are large."""
    example = names()
    frames = [example["sample"](number, rows // files) for number in range(files)]
    region = np.concatenate(
        [sum(i * (x.region == name) for i, name in enumerate(example["REGIONS"])) for x in frames]
    )
    with enable_x64(True):
        whole = {
            name: jnp.concatenate([x[name].to_numpy(float) for x in frames]) for name in frames[0].columns[1:]
        }
        incomes = [whole["income"][region == i] for i in range(len(example["REGIONS"]))]
        wanted = np.array([[x.mean(), x.var(ddof=1)] for x in incomes])
        data, weights = example["features"](whole, whole), jnp.zeros(4)
        for _ in range(epochs):
            weights = example["descend"](weights, *example["gradient"](data, weights))
    statistics = np.float64(
        [re.search(rf"{name} +(\S+) +(\S+)", printed).groups() for name in example["REGIONS"]]
    )
    trained = np.float64(re.findall(r"Weights.*: (.*)", printed)[0].split())
    np.testing.assert_allclose(statistics, wanted, rtol=1e-5)
    np.testing.assert_allclose(trained, weights, atol=1e-4)
    return {
        "statistics_error": np.abs(statistics / wanted - 1).max(),
        "weights_error": np.abs(trained - np.asarray(weights)).max(),
    }


def _details(container: str) -> dict[str, Any]:
    return json.loads(output("docker", "inspect", container))[0]


def _peak_bytes(container: str) -> int:
    """Of all its processes together."""
    _, *pids = output("docker", "top", container, "-o", "pid").split()
    return sum(memory(int(pid), "VmHWM") for pid in pids)
