"""Times boosting beside SecretFlow's SS-XGB on SPU, and rewrites that table in docs/learning.md.

python -m benchmarks.boosting    # with the `secretflow` extra

Each system runs as three processes on loopback. SecretFlow is in its production mode, which needs no Ray.
"""

import os
import sys
import tempfile
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.metrics import roc_auc_score

import spu_kernels as sk
from benchmarks.our_side import PARTIES
from benchmarks.pages import rewrite
from benchmarks.processes import SECONDS_LIMIT, Group, Party, through
from benchmarks.yardstick.relay import Relay
from spu_kernels.deploy.cluster import Cluster, loopback_addresses, trial_cluster

ROWS, COLUMNS = 20_000, 20
TREES, DEPTH, BINS = 10, 5, 10  # SS-XGB's defaults


def sample(seed: int) -> pd.DataFrame:
    """Columns in units from 0.01 to a million, of which a twentieth of the cells are missing."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(ROWS, COLUMNS))
    margins = x[:, :8] @ np.linspace(0.8, 0.1, 8) + x[:, 10] * x[:, 11] + (abs(x[:, 12]) > 1) - 1.5
    cells = np.where(random.random(x.shape) < 0.05, np.nan, (x + 3) * np.geomspace(1e-2, 1e6, COLUMNS))
    return pd.DataFrame(cells).add_prefix("x").assign(y=random.random(ROWS) < expit(margins))


class _Trainer(Party):
    def __init__(self) -> None:
        self._train, self._test = sample(0), sample(1)

    def forget(self) -> None:
        self._model: Any = None


class _Ours(_Trainer):
    def connect(self, cluster: Cluster, name: str, listen: str) -> None:
        self._mpc = sk.connect(cluster, party=name, listen=listen, timeout=SECONDS_LIMIT)

    def fit(self, trees: int) -> None:
        """It makes no use of who owns a column, so one party shares them all."""
        model = sk.learn.GradientBoostingClassifier(n_estimators=trees, max_depth=DEPTH, max_bin=BINS)
        self._model = model.fit(self._mpc.table("alice", lambda: self._train), "y")

    def auc(self) -> float:
        scores = self._model.predict_proba(self._mpc.table("alice", lambda: self._test))
        return roc_auc_score(self._test.y, self._mpc.reveal(scores))


class _Theirs(_Trainer):
    def connect(self, name: str, drivers: dict[str, Any], nodes: list[Any], folder: str) -> None:
        import secretflow as sf
        import spu

        parties = {"parties": drivers, "self_party": name}
        sf.init(
            ray_mode=False,
            cluster_config=parties,
            cross_silo_comm_backend="brpc_link",
            cross_silo_comm_options={"recv_timeout_ms": 1000 * SECONDS_LIMIT},
            logging_level="error",
        )
        logs = spu.logging.LogOptions()
        logs.enable_console_logger, logs.system_log_path = False, f"{folder}/{name}.log"
        # As in `spu_side.link`: large messages go whole, so that the link adds no rounds.
        link = {"http_max_payload_size": 60 << 20, "throttle_window_size": 0}
        link |= dict.fromkeys(["recv_timeout_ms", "http_timeout_ms"], 1000 * SECONDS_LIMIT)
        cluster = {"nodes": nodes, "runtime_config": {"protocol": "ABY3", "field": "FM64"}}
        self._device = sf.SPU(cluster, link_desc=link, log_options=logs)
        sf.wait(self._device(lambda x: x + 1)(sf.to(sf.PYU("alice"), np.zeros(1))))

    def _features(self, frame: pd.DataFrame) -> Any:
        """SS-XGB has no side for missing cells, so they take the mean."""
        from benchmarks.secretflow.models import split_array

        return split_array(frame.fillna(self._train.mean()).drop(columns="y").to_numpy())

    def fit(self, trees: int) -> None:
        import secretflow as sf

        from benchmarks.secretflow.models import Xgb, at_bob

        parameters = {"num_boost_round": trees, "max_depth": DEPTH, "reg_lambda": 1.0}
        parameters["sketch_eps"] = 1 / BINS
        labels = at_bob(self._train.y.to_numpy(float))
        self._model = Xgb(self._device).train(parameters, self._features(self._train), labels)
        sf.wait(self._model.weights)

    def auc(self) -> float:
        import secretflow as sf

        return roc_auc_score(self._test.y, sf.reveal(self._model.predict(self._features(self._test))).ravel())


def _ours(relay: Relay | None, _: str) -> Group:
    listening, group = loopback_addresses(PARTIES), Group(_Ours, [()] * len(PARTIES))
    cluster = trial_cluster({name: through(relay, address) for name, address in listening.items()})
    group.call_each("connect", [(cluster, name, listening[name]) for name in PARTIES])
    return group


def _theirs(relay: Relay | None, folder: str) -> Group:
    """The relay sees SPU's links, and not those between SecretFlow's drivers."""
    group = Group(_Theirs, [()] * len(PARTIES))
    own = loopback_addresses([*PARTIES, *(f"driver of {name}" for name in PARTIES)])
    drivers = {name: {"address": own[f"driver of {name}"]} for name in PARTIES}
    nodes = [{"party": x, "address": through(relay, own[x]), "listen_address": own[x]} for x in PARTIES]
    group.call_each("connect", [(name, drivers, nodes, folder) for name in PARTIES])
    return group


Start = Callable[[Relay | None, str], Group]


def timed(start: Start) -> str:
    with tempfile.TemporaryDirectory() as folder, start(None, folder) as parties:
        before = parties.processor_seconds()
        seconds, load = parties.timed("fit", TREES)[1], os.getloadavg()[0]
        processor = parties.processor_seconds() - before
        cells = f"{seconds:.0f} | {load:.1f} | {processor:.0f} | {parties.call('auc')[0]:.3f}"
    print("timed", start.__name__, cells, file=sys.stderr, flush=True)
    return cells


def counted(start: Start) -> str:
    """Counting holds up every round, so it takes fits of one tree and two, and extends their difference."""
    relay = Relay()
    with tempfile.TemporaryDirectory() as folder, start(relay, folder) as parties:
        one, two = (parties.counted(relay, "fit", trees) for trees in (1, 2))
    print("counted", start.__name__, one, two, file=sys.stderr, flush=True)
    rounds, sent = (one[name] + (two[name] - one[name]) * (TREES - 1) for name in ("rounds", "bytes"))
    return f"{rounds:,} | {sent / 1e9:.2f}"


def main() -> None:
    counts = counted(_ours)  # first, since it leaves Numba's loops compiled, as any earlier use would
    lines = [
        "| System | Seconds | Load | Processor seconds | Held-out AUC | Rounds | GB |",
        "|---|--:|--:|--:|--:|--:|--:|",
        f"| `sk.learn` | {timed(_ours)} | {counts} |",
        f"| SS-XGB | {timed(_theirs)} | {counted(_theirs)} |",
    ]
    rewrite("learning.md", "secretflow", lines)


if __name__ == "__main__":
    main()
