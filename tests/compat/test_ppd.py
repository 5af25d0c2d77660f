"""`ppd`, simulated and as real nodes. A real node's process runs this file too."""

import collections
import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest

import spu_kernels as sk
from protocols.transports.rpc import identity
from spu_kernels.compat import ppd
from spu_kernels.deploy.cluster import loopback_addresses
from spu_kernels.runtime.share_file import ShareFile

Pair = collections.namedtuple("Pair", ["left", "right"])
x, y = np.array([1.5, -2.25, 3.0]), np.array([0.5, 4.0, -1.0])


def cluster_file(owners=(0, 1), members=3, protocol="ABY3", **extra):
    """As SPU's own files: P1 and P2 are on the nodes `owners`, which may lie outside the SPU."""
    names = [f"node:{number}" for number in range(max(members, max(owners) + 1))]
    addresses = list(loopback_addresses(map(str, range(len(names) + members))).values())
    spu = {
        "node_ids": names[:members],
        "spu_internal_addrs": addresses[len(names) :],
        "experimental_data_folder": [f"at {number}" for number in range(members)],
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
            cwd=folder,
            env=os.environ | {"SPU_KERNELS_NODE": node, "PYTHONPATH": str(Path(__file__).parents[2])},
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
    "layout",
    [
        {"owners": (3, 4)},
        {"owners": (0, 1), "protocol": "SEMI2K", "helper": "node:2"},
        {"owners": (0, 1), "protocol": "CHEETAH", "members": 2},
        {"owners": (2, 3), "protocol": "CHEETAH", "members": 2},
    ],
)
@pytest.mark.one_in(2)
def test_real_nodes_run_only_their_own_functions(layout, tmp_path):
    seen_at = dict(zip(layout["owners"], (["loaded"], [SEEN_AT_P2])))
    for number, report in enumerate(run_nodes(tmp_path, "script", **layout)):
        assert report == [LEARNT, seen_at.get(number, [])]


def failing_script():
    """Each step fails at P1's node alone. Returns the errors, and what a later query gives."""
    p1, p2, spu = map(ppd.device, ("P1", "P2", "SPU"))
    negative, errors = spu(jnp.negative), []
    for kind, step in [
        (ValueError, p1(lambda: int("a secret"))),
        (KeyError, p1(lambda: {}["a secret"])),
        (sk.UnsupportedError, p1(lambda: Pair("a secret", 1))),
        (sk.UnsupportedError, lambda: ppd.get(p1(lambda: {"a secret"})())),
        (sk.UnsupportedError, lambda: p2(len)(p1(lambda: {"a secret"})())),
        (sk.UnsupportedError, lambda: negative(p1(lambda: "a secret")())),
        (sk.RangeError, lambda: negative(p1(lambda: np.array([np.nan]))())),
        (sk.RangeError, lambda: negative(p1(lambda: np.ma.masked_less(x, 0))())),
    ]:
        with pytest.raises(kind) as caught:
            step()
        errors.append([isinstance(caught.value, sk.PartyError), str(caught.value)])
    return errors, ppd.get(negative(p1(lambda: x)())).tolist()


def test_a_simulation_outlasts_a_failure():
    ppd.init(*cluster_file())
    p1 = ppd.device("P1")
    with pytest.raises(sk.RangeError):
        ppd.device("SPU")(jnp.negative)(p1(lambda: np.nan)())
    assert ppd.get(ppd.device("SPU")(jnp.negative)(p1(lambda: 2)())) == -2


@pytest.mark.slow
@pytest.mark.parametrize("owners", [(1, 0), (1, 3), (3, 0)])
@pytest.mark.one_in(2)
def test_a_failure_at_one_node_raises_at_all_and_the_script_goes_on(owners, tmp_path):
    for number, (errors, later) in enumerate(run_nodes(tmp_path, "failing_script", owners=owners)):
        assert later == (-x).tolist()
        if number == owners[0]:
            assert "a secret" in errors[0][1] and not any(relayed for relayed, _ in errors)
            continue
        for relayed, message in errors:
            assert relayed and message.startswith(f"node-{owners[0]} ") and "a secret" not in message


def test_the_sample_configuration_and_the_current_devices():
    ppd.init(ppd.SAMPLE_NODES_DEF, ppd.SAMPLE_DEVICES_DEF)
    context = ppd.current()
    assert (context.nodes_def, context.devices_def) == (ppd.SAMPLE_NODES_DEF, ppd.SAMPLE_DEVICES_DEF)
    plain = ppd.device("P1")(lambda: x)()
    shared = ppd.device("SPU")(jnp.negative)(plain)
    assert isinstance(plain, ppd.PYU.Object) and not isinstance(plain, ppd.SPU.Object)
    assert isinstance(shared, ppd.SPU.Object) and not isinstance(shared, ppd.PYU.Object)
    assert (plain.device, shared.device) == (context.devices["P1"], context.devices["SPU"])
    details = shared.device.details()
    assert all(fact in details for fact in ("name: SPU", ":61327", ":61439", "ABY3", "FM128"))


def saving_script():
    """As in SPU's examples, the script itself pickles what `save` returns."""
    model = ppd.device("SPU")(lambda a: Pair(-a, (a > 0, 7)))(ppd.device("P1")(lambda: x)())
    meta = ppd.save({"model": model, "epochs": 3})
    ppd.save(model.right)  # a second save replaces nothing
    Path(f"{os.environ.get('SPU_KERNELS_NODE')}.meta").write_bytes(pickle.dumps(meta))
    return meta["experimental_filename"]


def loading_script():
    loaded = ppd.load(pickle.loads(Path(f"{os.environ.get('SPU_KERNELS_NODE')}.meta").read_bytes()))
    model = loaded["model"]
    assert isinstance(model, Pair) and isinstance(model.left, ppd.SPU.Object)
    total = ppd.device("SPU")(lambda model: model.left * model.right[0] + model.right[1])(model)

    meta = ppd.save(total, "named")
    ppd.save(model, "named")
    with pytest.raises(sk.ConfigError, match=r"holds other objects|could not load"):
        ppd.load(meta)
    meta = ppd.save(total, "named")
    ppd.device("P2")(lambda: Path("at 1/named.node-1.shares").unlink())()
    with pytest.raises(sk.ConfigError, match="node-1"):
        ppd.load(meta)
    return [ppd.get(total).tolist(), loaded["epochs"]]


LOADED = [[5.5, 7, 4], 3]


@pytest.mark.parametrize("layout", [{}, {"members": 2, "protocol": "SEMI2K"}])
def test_a_later_simulation_loads_a_save(layout, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ppd.init(*cluster_file(**layout))
    saving_script()
    ppd.init(*cluster_file(**layout))
    assert loading_script() == LOADED


@pytest.mark.slow
def test_cheetah_loads_a_save_that_holds_a_simulated_helpers_shares(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ppd.init(*cluster_file(members=2, protocol="CHEETAH"), protocol="masked")
    saving_script()
    ppd.init(*cluster_file(members=2, protocol="CHEETAH"))
    assert loading_script() == LOADED


@pytest.mark.slow
def test_each_real_node_saves_its_own_shares_and_a_later_run_loads_them(tmp_path):
    [name] = set(run_nodes(tmp_path, "saving_script", owners=(3, 1)))
    assert len({path.read_bytes() for path in tmp_path.glob("*.meta")}) == 1
    for number in range(3):
        [path] = (tmp_path / f"at {number}").glob(f"{name}*")
        assert ShareFile.parse(path.read_bytes(), "").party == f"node-{number}"
    assert run_nodes(tmp_path, "loading_script", owners=(3, 1)) == [LOADED] * 4


def test_what_cannot_be_saved_is_refused():
    ppd.init(*cluster_file(experimental_data_folder=None))
    plain = ppd.device("P1")(lambda: x)()
    shared = ppd.device("SPU")(jnp.negative)(plain)
    assert ppd.load(ppd.save({"epochs": 3})) == {"epochs": 3}
    with pytest.raises(sk.UnsupportedError, match="objects of one SPU"):
        ppd.save([shared, plain])
    with pytest.raises(sk.ConfigError, match="needs `experimental_data_folder`"):
        ppd.save(shared)
    with pytest.raises(sk.ConfigError, match=r"what ppd\.save returned"):
        ppd.load("model")
    ppd.init(*cluster_file())
    with pytest.raises(sk.UnsupportedError, match=r"before the last ppd\.init"):
        ppd.save(shared)


@pytest.mark.parametrize(
    ("layout", "message"),
    [
        ({}, r'`spu-kernels keygen node-0`.*"certificate": "node-0.crt"'),
        ({"members": 2, "protocol": "SEMI2K"}, '"helper": "node:2"'),
        ({"protocol": "SEMI2K"}, "needs a helper"),
        ({"members": 2, "protocol": "SEMI2K", "helper": "node:1"}, "besides the helper"),
        ({"protocol": "CHEETAH"}, "takes 2 parties"),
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
