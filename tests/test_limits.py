"""What is too much is refused quickly, with no option given, under a cap on memory and time."""

import jax
import numpy as np
import pytest

import spu_kernels as sk
from spu_kernels import machine, options
from tests.capped import capped
from tests.support import assert_close, grid

GIB = 1 << 30
# As on a machine with 6 GiB, whatever this one has.
_PRELUDE = """
import jax, jax.numpy as jnp, numpy as np, pandas as pd, spu_kernels as sk
sk.options.default_memory = lambda: 2 << 30
mpc = sk.simulate(check=False)

def refusal(work):
    before = mpc.traffic.bytes
    try:
        work()
    except sk.Error as error:
        assert mpc.traffic.bytes < before + 1000  # the others are told that it failed
        print(type(error).__name__, repr(str(error)))
"""


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/", {"memory.max": 3 * GIB}, GIB),
        ("0::/a/b", {"a/memory.max": 5 * GIB, "a/b/memory.max": "max"}, 3 * GIB // 2),
        ("0::/a/b", {"a/memory.max": 4_900_000_123}, 3 * GIB // 2),
        ("5:cpu:/x\n4:memory:/docker/x", {"memory/memory.limit_in_bytes": GIB}, GIB // 4),
    ],
)
def test_the_default_is_a_rounded_share_of_the_container(membership, files, expected, tmp_path, monkeypatch):
    for name, text in {"cgroup": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(machine, "_MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr(machine, "_GROUPS", tmp_path)
    assert machine.default_memory() == expected


def all_pairs(x):
    return jax.nn.relu(x[:, None] - x).sum()


def test_a_run_that_fits_costs_what_it_would_with_no_limit():
    costs = [sk.cost(all_pairs, grid(0, 300), **given) for given in ({}, {"memory": 1 << 50})]
    assert len({(cost.rounds, cost.bytes) for cost in costs}) == 1


def test_a_larger_run_goes_in_tiles(monkeypatch):
    x, whole = grid(0, 300), sk.cost(all_pairs, grid(0, 300))
    monkeypatch.setattr(options, "default_memory", lambda: 48 << 20)
    assert sk.cost(all_pairs, x).rounds > whole.rounds
    assert_close(sk.secure(all_pairs, check=False)(x), all_pairs(x), 1e-5)


@pytest.mark.slow
def test_all_pairs_of_twenty_thousand_are_planned_in_tiles():
    source = "print(sk.cost(lambda x: jax.nn.relu(x[:, None] - x).sum(), np.ones(20_000)).rounds)"
    assert int(capped(_PRELUDE + source, 2)) > 1000


@pytest.mark.slow
def test_arrays_that_cannot_fit():
    source = """
x = mpc.input("alice", lambda: np.ones(20_000, np.float32))
for function in (
    lambda x: jnp.sort((x[:, None] - x).ravel())[0],
    lambda x: jnp.cumsum(x[:, None] - x)[-1],
    lambda x: x[:, None] - x,
    lambda x: jnp.tril(x[:, None] - x).sum(),
    lambda x: jnp.pad(x, 10**9).max(),
    lambda x: jnp.convolve(jnp.tile(x, 10), x).max(),
):
    refusal(lambda: mpc.run(function, x))
refusal(lambda: mpc.input("bob", lambda: np.broadcast_to(np.float32(1), 500_000_000)))
assert mpc.reveal(mpc.run(jnp.sum, x)) == 20_000
"""
    refusals = capped(_PRELUDE + source, 2).splitlines()
    assert [line.startswith("ConfigError") and "`memory`" in line for line in refusals] == [True] * 7


@pytest.mark.slow
def test_tables_that_cannot_fit(tmp_path):
    (tmp_path / "a.csv").write_text("id,note\n" + "1,a\n" * 200_000 + f"2,{'b' * 1000}\n" + "1,a\n" * 99_999)
    source = f"""
three = mpc.table("alice", lambda: pd.DataFrame(dict(id=[1, 2, 3])))
refusal(lambda: three.join(three, "id", max_rows=50_000_000))
path = {str(tmp_path / "a.csv")!r}
refusal(lambda: mpc.table("alice", path))
refusal(lambda: mpc.table("alice", path, types=dict(id="text[1024]", note="text[1024]")))
"""
    join, cell, declared = capped(_PRELUDE + source, 2).splitlines()
    assert "`memory`" in join and "row 200001" in cell.replace(",", "") and "beyond the limit" in declared


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "memory"), [("float32", 4 * GIB), ("float64", 9 * GIB // 2)])
def test_a_join_of_a_million_rows_is_within_the_default_of_a_small_machine(monkeypatch, dtype, memory):
    """A float64 has twice the words."""
    monkeypatch.setattr(options, "default_memory", lambda: memory)
    with sk.simulate(check=False) as mpc:
        columns = dict.fromkeys("abcde", np.ones(1, dtype))
        frame = pytest.importorskip("pandas").DataFrame({"id": [1], **columns})
        table = mpc.table("alice", lambda: frame)
    large = jax.tree.map(lambda x: jax.ShapeDtypeStruct((10**6, *x.shape[1:]), x.dtype), table)
    assert sk.cost(lambda a, b: a.join(b, "id"), large, large).rounds < 200
