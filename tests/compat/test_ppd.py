"""`ppd`, simulated and as real nodes. A real node's process runs this file too."""

import collections
import json
import os
import subprocess
import sys
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest

import spu_kernels as sk
from protocols.rpc import identity
from spu_kernels.cluster import loopback_addresses
from spu_kernels.compat import ppd

Pair = collections.namedtuple("Pair", ["left", "right"])
x, y = np.array([1.5, -2.25, 3.0]), np.array([0.5, 4.0, -1.0])


def cluster_file(owners=(0, 1), members=3, protocol="ABY3", **extra):
    """As SPU's own files: P1 and P2 are on the nodes `owners`, which may lie outside the SPU."""
    names = [f"node:{number}" for number in range(max(members, max(owners) + 1))]
    addresses = list(loopback_addresses(map(str, range(len(names) + members))).values())
    spu = {
        "node_ids": names[:members],
        "spu_internal_addrs": addresses[len(names) :],
        "runtime_config": {"protocol": protocol, "field": "FM64"},
    }
    devices = {f"P{n}": {"kind": "PYU", "config": {"node_id": names[at]}} for n, at in enumerate(owners, 1)}
    return dict(zip(names, addresses)), devices | {"SPU": {"kind": "SPU", "config": spu | extra}}


def with_keys(nodes, folder):
    pinned = {}
    for node, address in nodes.items():
        name = node.replace(":", "-")
        key, certificate = folder / f"{name}.key", folder / f"{name}.crt"
        for path, pem in zip((key, certificate), identity.generate(name)):
            path.write_bytes(pem)
        tls_opts = {"server_ssl_opts": {"private_key_path": str(key)}}
        pinned[node] = {"address": address, "certificate": str(certificate), "tls_opts": tls_opts}
    return pinned


def script():
    """Returns what every node learns, and what this one's PYU functions saw."""
    seen = []

    @ppd.device("P1")
    def load():
        seen.append("loaded")
        return x, {"name": "données", "third": 1 / 3}

    def look(product, third):
        seen.append([product.tolist(), third])

    left, facts = load()
    pair = ppd.device("P2")(lambda scale: Pair(y * scale, 1), like=Pair(0, 0))(2)
    product, head = ppd.device("SPU")(lambda a, n, b, c: (a * b.left + c, a[:n]), static_argnums=1)(
        left, 2, pair, c=1
    )
    assert (head.shape, head.dtype, left.shape) == ((2,), np.float32, (3,))
    ppd.device("P2")(look)(product, facts["third"])
    negated, plain, facts, constant = ppd.get([ppd.device("SPU")(jnp.negative)(head), left, facts, 7])
    return [negated.tolist(), plain.tolist(), facts, constant], seen


LEARNT = [(-x[:2]).tolist(), x.tolist(), {"name": "données", "third": 1 / 3}, 7]
SEEN_AT_P2 = [pytest.approx(2 * x * y + 1, abs=1e-4), 1 / 3]


@pytest.mark.parametrize("layout", [{}, {"owners": (3, 4)}, {"members": 2, "protocol": "SEMI2K"}])
def test_simulation(layout):
    ppd.init(*cluster_file(**layout), timeout=60)
    assert script() == (LEARNT, ["loaded", SEEN_AT_P2])


def run_nodes(folder, task, **layout):
    nodes, devices = cluster_file(**layout)
    path = folder / "cluster.json"
    path.write_text(json.dumps({"nodes": with_keys(nodes, folder), "devices": devices}))
    processes = [
        subprocess.Popen(
            [sys.executable, "-m", __name__, path, task],
            cwd=Path(__file__).parents[2],
            env=os.environ | {"SPU_KERNELS_NODE": node},
            stdout=subprocess.PIPE,
        )
        for node in nodes
    ]
    try:
        return [json.loads(process.communicate(timeout=300)[0]) for process in processes]
    finally:
        for process in processes:
            process.kill()


@pytest.mark.slow
@pytest.mark.parametrize(
    "layout", [{"owners": (3, 4)}, {"owners": (0, 1), "protocol": "SEMI2K", "helper": "node:2"}]
)
def test_real_nodes_run_only_their_own_functions(layout, tmp_path):
    seen_at = dict(zip(layout["owners"], (["loaded"], [SEEN_AT_P2])))
    for number, report in enumerate(run_nodes(tmp_path, "script", **layout)):
        assert report == [LEARNT, seen_at.get(number, [])]


def failing_script():
    try:
        ppd.device("P1")(lambda: int("a secret"))()
    except (ValueError, sk.PartyError) as error:
        return str(error)


@pytest.mark.slow
def test_a_failure_names_its_node_and_quotes_nothing(tmp_path):
    own, *others = run_nodes(tmp_path, "failing_script")
    assert "a secret" in own
    assert all("node-0" in message and "a secret" not in message for message in others)


@pytest.mark.parametrize(
    ("layout", "message"),
    [
        ({}, r'`spu-kernels keygen node-0`.*"certificate": "node-0.crt"'),
        ({"members": 2, "protocol": "SEMI2K"}, '"helper": "node:2"'),
        ({"protocol": "SEMI2K"}, "needs a helper"),
        ({"members": 2, "protocol": "SEMI2K", "helper": "node:1"}, "besides the helper"),
        ({"members": 2, "protocol": "CHEETAH"}, "CHEETAH promises"),
        ({"protocol": "REF2K"}, "simulation only"),
        ({"node_id": "node:0"}, "unknown key `node_id`"),
        ({"helper": "node:9"}, "'node:9' is not among the nodes"),
    ],
)
def test_real_nodes_refuse_before_they_connect(layout, message):
    with pytest.raises(sk.ConfigError, match=message):
        ppd.init(*cluster_file(**layout), node_id="node:1")


def test_a_node_needs_its_own_key(tmp_path):
    nodes, devices = cluster_file()
    nodes = with_keys(nodes, tmp_path)
    nodes["node:1"]["tls_opts"] = nodes["node:0"]["tls_opts"]
    with pytest.raises(sk.ConfigError, match="does not belong to node-1"):
        ppd.init(nodes, devices, node_id="node:1")
    del nodes["node:1"]["tls_opts"]
    with pytest.raises(sk.ConfigError, match="private_key_path"):
        ppd.init(nodes, devices, node_id="node:1")
    with pytest.raises(sk.ConfigError, match=r"call ppd\.init first"):
        ppd.device("SPU")


if __name__ == "__main__":
    configuration = json.loads(Path(sys.argv[1]).read_text())
    ppd.init(configuration["nodes"], configuration["devices"], check=True)
    print(json.dumps(globals()[sys.argv[2]]()))
