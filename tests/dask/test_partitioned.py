"""Values in partitions, in simulation."""

import collections
import gc
import itertools
import shutil
import sys
import types
from pathlib import Path

import dask.array as da
import dask.dataframe as dd
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import spu_kernels as sk
from spu_kernels.versions import enable_x64
from tests.support import assert_close, grid
from tests.tables.frames import NAMES, assert_same_rows, random_frame
from tests.tables.test_grouping import DECLARED, VALUES, by_pandas

ROWS = grid(0, 25, 3)
MERGEABLE = {name: ("x", name) for name in ["size", "count", "sum", "mean", "var", "std", "min", "max"]}
Model = collections.namedtuple("Model", "weights bias")


def in_chunks(array, rows=10):
    return lambda: da.from_array(array, chunks=(rows, *[2] * (array.ndim - 1)))


def in_frames(frame, count):
    return lambda: dd.from_pandas(frame, npartitions=count)


@pytest.mark.parametrize(
    "options", [{}, {"protocol": "two_party"}, {"ring": 128}, {"numbers": "fixed"}], ids=str
)
@pytest.mark.one_in(3)
def test_a_gradient_summed_over_two_owners_partitions(options):
    labels, model = ROWS[:, 0] > 0, Model(grid(1, 3), np.float32(0.5))

    def gradient(rows, labels, model, *, scale):
        return jax.grad(lambda m: scale * jnp.sum((rows @ m.weights + m.bias - labels) ** 2))(model)

    with sk.simulate(**options) as mpc, sk.dask.Workers(mpc) as workers:
        x, y = workers.input("alice", in_chunks(ROWS)), workers.input("bob", in_chunks(labels))
        shared = mpc.input("bob", lambda: model, like=model)
        total = mpc.reveal(x.map_partitions(gradient, y, shared, scale=0.5).sum())
    assert_close(total, gradient(ROWS, labels, model, scale=0.5))


def test_a_fold_keeps_the_order(mpc, workers):
    matrices = np.random.default_rng(0).integers(-2, 3, (5, 2, 2), np.int32)
    product = workers.input("alice", in_chunks(matrices, 1)).fold(jnp.matmul)
    assert_close(mpc.reveal(product)[0], np.linalg.multi_dot(matrices))


@pytest.mark.parametrize("mpc", ["fixed"], indirect=True)  # whose sums send nothing
def test_maps_wait_until_they_are_needed_and_persist_runs_them_once(mpc, workers):
    x = workers.input("alice", lambda: {"rows": in_chunks(ROWS)(), "signs": in_chunks(ROWS[:, 0] > 0)()})
    before = mpc.traffic
    positive = x.map_partitions(lambda x: jax.nn.relu(x["rows"]))
    assert mpc.traffic == before and positive.npartitions == 3
    kept = positive.map_partitions(jnp.add, positive).persist()
    before = mpc.traffic
    total = kept.map_partitions(jnp.sum).sum()
    assert (mpc.traffic - before).rounds <= 1  # in which the guard deals
    assert_close(mpc.reveal(total), 2 * jax.nn.relu(ROWS).sum())
    assert_close(mpc.reveal(kept.get_partition(-1)), 2 * jax.nn.relu(ROWS[20:]))
    assert mpc.reveal(x.map_partitions(lambda x: x["signs"][0]).sum()) == (ROWS[::10, 0] > 0).sum()


@pytest.mark.parametrize(
    ("wrap", "unwrap"),
    [
        (lambda k: k, lambda k: k),
        (lambda k: sk.public({"k": k}), lambda given: given["k"]),
        (lambda k: types.SimpleNamespace(k=k), lambda given: given.k),
    ],
    ids=["array", "marked", "object"],
)
def test_a_map_takes_its_public_arguments_as_they_were(mpc, workers, wrap, unwrap):
    factors, x = np.ones(3, np.float32), workers.input("alice", in_chunks(ROWS))
    totals = x.map_partitions(lambda x, k, xp: xp.sum(x, 0) * unwrap(k), wrap(factors), jnp)
    factors *= 5
    assert_close(mpc.reveal(totals.sum()), ROWS.sum(0))


@pytest.mark.slow
def test_files_go_when_nothing_needs_them(mpc, tmp_path):
    def files():
        gc.collect()
        return sum(path.is_file() for path in tmp_path.rglob("*"))

    with sk.dask.Workers(mpc, folder=tmp_path) as workers:
        x = workers.input("alice", in_chunks(ROWS))
        doubled = x.map_partitions(lambda x: 2 * x).persist()
        doubled.map_partitions(jnp.sum).sum()
        assert files() == 6 and [path.stat().st_mode & 0o77 for path in tmp_path.iterdir()] == [0]
        del x
        assert files() == 3
    assert not list(tmp_path.iterdir())
    with pytest.raises(sk.UnsupportedError, match="closed"):
        doubled.sum()


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "by"), [*((kind, ["g"]) for kind in VALUES), ("reals", [])])
@pytest.mark.one_in(2)
def test_statistics_by_group(mpc, workers, kind, by):
    frame = random_frame(0, 48, g=list(range(-4, 9)), x=VALUES[kind], kept=[True, True, False])
    tables = workers.table("alice", in_frames(frame, 3), types={"x": DECLARED.get(kind)}).map_partitions(
        lambda t: t.filter(lambda t: t["kept"])
    )
    result = (tables.group_by(by, max_groups=13) if by else tables).agg(**MERGEABLE)
    assert_same_rows(mpc.reveal(result), by_pandas(frame[frame.kept.fillna(False)], by, MERGEABLE), True)


@pytest.mark.slow
def test_files_whose_types_differ_and_one_with_no_rows(mpc, workers, tmp_path):
    frames = [
        pd.DataFrame({"g": ["north", "south"], "x": [1, 2]}),
        pd.DataFrame({"g": ["north"], "x": [1]})[:0],
        pd.DataFrame({"g": ["north-north-west", "north"], "x": [2.5, np.inf]}),
        pd.DataFrame({"g": ["south", "east"], "x": [None, None]}),
        pd.DataFrame({"g": ["south", "north-north-west"], "x": [2**40, 7]}),
    ]
    paths = [tmp_path / f"{index}.parquet" for index in range(len(frames))]
    for frame, path in zip(frames, paths):
        frame.to_parquet(path)
    statistics = {name: ("x", name) for name in ("count", "mean", "var", "max")}
    result = workers.table("bob", paths).group_by("g", max_groups=4).agg(**statistics)
    whole = pd.concat([frame.astype({"x": float}) for frame in frames])
    assert_same_rows(mpc.reveal(result), by_pandas(whole, ["g"], statistics), True)


PARTS = {
    "ids with a gap": (
        ["x,n\n123456789,1\n", "x,n\n123456790.0,1\n,1\n"],
        "decimal[2]",
        [123456789, 123456790],
    ),
    "ids of which one is padded": (
        ["x,n\n7,1\n123456789,1\n", "x,n\n007,1\n"],
        "text[16]",
        ["007", "123456789", "7"],
    ),
    "more places": (["x,n\n0.125,1\n", "x,n\n,1\n", "x,n\n5,1\n"], "decimal[3]", [0.125, 5]),
    "a time of day": (
        ["x\n2024-01-01\n", "x\n2024-01-01 09:00\n"],
        "timestamp",
        list(pd.date_range("2024", periods=2, freq="9h")),
    ),
    "frames with a gap": ([[2**60 + 1, 2**60], [123456789.0, None]], "int64", [123456789, 2**60, 2**60 + 1]),
}


@pytest.mark.parametrize("name", PARTS)
@pytest.mark.one_in(2)
def test_partitions_get_one_set_of_types(mpc, workers, tmp_path, name):
    parts, kind, keys = PARTS[name]
    paths = [tmp_path / str(i) for i in range(len(parts))]
    for path, part in zip(paths, parts):
        path.write_text(part) if isinstance(part, str) else pd.DataFrame({"x": part}).to_parquet(path)
    tables = workers.table("alice", paths)
    assert {tables.get_partition(i).types["x"] for i in range(len(parts))} == {kind}
    assert mpc.reveal(tables.group_by("x", max_groups=3).agg(n=("x", "size")))["x"].tolist() == keys


@pytest.mark.parametrize(
    ("second", "complaint"),
    [('"1.000,5"', "'x' may have a decimal comma"), ("oops", "decimal.3. in one partition and text")],
)
def test_partitions_that_one_file_would_read_otherwise_are_refused(workers, tmp_path, second, complaint):
    for name, cell in [("a", "1.250"), ("b", second)]:
        (tmp_path / name).write_text(f"n,x\n1,{cell}\n")
    with pytest.raises(sk.ConfigError, match=complaint):
        workers.table("alice", [tmp_path / "a", tmp_path / "b"])


@pytest.mark.slow
@pytest.mark.parametrize("declared", ["decimal[2]", "float64"])
def test_totals_to_the_cent_and_correlations(mpc, workers, declared):
    r = np.random.default_rng(0)
    cents = np.sort(r.integers(0, 10**14, 60) // 10 ** r.integers(0, 13, 60))
    frame = pd.DataFrame({"x": cents / 100, "n": r.integers(0, 9, 60) + np.arange(60)})
    tables = workers.table("alice", in_frames(frame, 4), types={"x": declared})
    assert round(mpc.reveal(tables.agg(x=("x", "sum")))["x"][0] * 100) == cents.sum()
    assert_same_rows(mpc.reveal(tables.corr()), frame.corr(), True, 1e-9)


def test_the_parts_of_a_split_do_not_overlap(mpc, workers):
    tables = workers.table("alice", in_frames(pd.DataFrame({"x": range(16)}), 2))
    train, test = ([mpc.reveal(x.get_partition(i))["x"] for i in range(2)] for x in tables.split(0.25))
    assert sorted(pd.concat(train + test)) == list(range(16)) and list(map(len, test)) == [2, 2]
    with pytest.raises(sk.UnsupportedError, match="would overlap"):
        tables.map_partitions(lambda t: t.split(0.25)[0]).get_partition(0)


def test_noise_is_not_drawn_again_for_each_use(mpc, workers):
    tables = workers.table("alice", in_frames(pd.DataFrame({"x": range(4)}), 2))
    with pytest.raises(sk.UnsupportedError, match="averaged away"):
        tables.map_partitions(lambda t: t["x"].sum() + sk.dp.laplace((), 1)).sum()


@pytest.mark.slow
def test_tables_that_were_saved_in_partitions_give_their_statistics(mpc, workers):
    tables = workers.load(Path(__file__).parents[1] / "fixtures/releases/dd5538e/tables")
    whole = pd.concat([mpc.reveal(tables.get_partition(i)) for i in range(tables.npartitions)])
    statistics = {"n": ("n", "sum"), "x": ("x", "mean"), "spread": ("n", "var")}
    assert_same_rows(mpc.reveal(tables.agg(**statistics)), by_pandas(whole, [], statistics))


def test_groups_need_a_bound(mpc, workers):
    frame = pd.DataFrame({"g": NAMES[:2] * 2 + NAMES[4:6] * 2})
    count = {"n": ("g", "size")}
    tables = workers.table("alice", in_frames(frame, 2))
    with pytest.raises(sk.UnsupportedError, match="max_groups"):
        tables.group_by("g").agg(**count)
    with pytest.raises(sk.ConfigError, match="more groups than max_groups=3"):
        tables.group_by("g", max_groups=3).agg(**count)
    declared = workers.table("alice", in_frames(frame, 2), types={"g": sorted(set(frame.g))})
    assert_same_rows(mpc.reveal(declared.group_by("g").agg(**count)), by_pandas(frame, ["g"], count), True)


def test_saving_again_replaces_every_partition(mpc, workers, tmp_path):
    path = tmp_path / "saved"
    for rows in (5, 10):
        workers.save(workers.input("alice", in_chunks(ROWS, rows)).map_partitions(jnp.negative), path)
    assert len(list(path.rglob("bob.shares"))) == 1 + 3
    with sk.simulate() as later, sk.dask.Workers(later) as others:
        loaded = others.load(path)
        assert_close(np.concatenate([later.reveal(loaded.get_partition(i)) for i in range(3)]), -ROWS)
        shutil.rmtree(next((path / "partitions").iterdir()))
        with pytest.raises(sk.ConfigError, match="cannot read"):
            others.load(path)


def test_a_save_of_the_first_release_opens(mpc, workers):
    loaded = workers.load(Path(__file__).parents[1] / "fixtures/partitioned")
    assert [mpc.reveal(loaded.get_partition(i)).tolist() for i in range(2)] == [[0.5, -1.0], [2.0]]


@pytest.mark.parametrize("x64", [False, True])
def test_what_was_saved_in_fixed_point_by_default_opens_by_default(x64):
    saved = Path(__file__).parents[1] / "fixtures/releases/dd5538e"
    with enable_x64(x64), sk.simulate(check=False) as mpc, sk.dask.Workers(mpc) as workers:
        arrays, tables = workers.load(saved / "arrays"), workers.load(saved / "tables")
        last = {"count": np.int32([2**31 - 1]), "flag": np.array([True]), "real": np.float32([1000])}
        assert_close(mpc.reveal(arrays.get_partition(1)), last, 0, 0)
        powers = arrays.map_partitions(lambda x: (x["real"] ** 5).sum()).sum()
        assert mpc.reveal(powers) == pytest.approx(1e15)
        expected = pd.DataFrame({"g": ["north", "south"], "n": [1, 2], "x": [2.5e9, None]})
        assert_same_rows(mpc.reveal(tables.get_partition(0)), expected)


def test_a_save_that_fails_leaves_the_earlier_one_and_nothing_else(mpc, workers, tmp_path, monkeypatch):
    path, x = tmp_path / "saved", workers.input("alice", in_chunks(ROWS))
    workers.save(x, path)
    before, save, calls = set(path.rglob("*")), type(mpc).save, itertools.count()

    def fill_the_disk(*arguments):
        if next(calls) == 2:
            raise sk.ConfigError("no space is left")
        save(*arguments)

    monkeypatch.setattr(type(mpc), "save", fill_the_disk)
    with pytest.raises(sk.ConfigError, match="no space"):
        workers.save(x.map_partitions(jnp.negative), path)
    assert set(path.rglob("*")) == before
    assert_close(mpc.reveal(workers.load(path).get_partition(0)), ROWS[:10])


def test_files_may_have_a_delimiter_of_their_own(mpc, workers, tmp_path):
    (tmp_path / "a.csv").write_text("x:y\n1:2\n")
    table = workers.table("alice", [tmp_path / "a.csv"], delimiter=":").get_partition(0)
    assert mpc.reveal(table).to_dict("list") == {"x": [1], "y": [2]}


REFUSALS = {
    "must return a Dask array": lambda w, x: w.input("alice", lambda: ROWS),
    "takes a function": lambda w, x: w.input("alice", in_chunks(ROWS)()),
    "same chunks": lambda w, x: w.input("alice", lambda: [in_chunks(ROWS, n)() for n in (5, 10)]),
    "read_parquet": lambda w, x: w.table("alice", "folder"),
    "is empty": lambda w, x: w.table("alice", []),
    "there is no file": lambda w, x: w.table("alice", ["absent.parquet"]),
    "'dave'": lambda w, x: w.input("dave", in_chunks(ROWS)),
    "cannot be paired": lambda w, x: x.map_partitions(jnp.add, w.input("bob", in_chunks(ROWS, 5))),
    "shapes differ": lambda w, x: x.sum(),
    "no partition 3": lambda w, x: x.get_partition(3),
    "are tables": lambda w, x: x.agg(n=("x", "size")),
    "does not partition": lambda w, x: x.agg(middle=("x", "median")),
    "use `agg`": lambda w, x: w.table("bob", in_frames(pd.DataFrame({"x": [1]}), 1)).sum(),
    "mpc.save": lambda w, x: w.save(x.get_partition(0), "nowhere"),
    "map_partitions": lambda w, x: w._session.run(jnp.sum, x),
    "get_partition": lambda w, x: w._session.reveal(x),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_a_mistake_is_named_and_the_session_goes_on(mpc, workers, message):
    x = workers.input("alice", in_chunks(ROWS))
    with pytest.raises(sk.Error, match=message):
        REFUSALS[message](workers, x)
    assert_close(mpc.reveal(x.get_partition(0)), ROWS[:10])


def test_an_ordinary_save_is_not_taken_for_partitions(mpc, workers, tmp_path):
    mpc.save({"partitions": mpc.input("alice", lambda: ROWS)}, tmp_path)
    with pytest.raises(sk.ConfigError, match="no partitioned value"):
        workers.load(tmp_path)


def test_the_missing_extra_is_named(workers, monkeypatch):
    monkeypatch.setitem(sys.modules, "dask", None)
    monkeypatch.delitem(sys.modules, "spu_kernels.dask.sources", raising=False)
    monkeypatch.delattr(sk.dask, "sources", raising=False)
    with pytest.raises(sk.ConfigError, match=r"spu-kernels\[dask\]"):
        workers.table("alice", ["a.parquet"])


@pytest.mark.parametrize("first", [1, 2**14])
def test_an_overflow_in_one_partition_is_an_error_of_the_total(first, tmp_path):
    rows = np.r_[np.float32([[first] * 3]), ROWS]
    with sk.simulate(numbers="fixed", check=False) as mpc, sk.dask.Workers(mpc) as workers:
        squares = workers.input("alice", in_chunks(rows)).map_partitions(jnp.square).persist()
        workers.save(squares, tmp_path)
        assert_close(mpc.reveal(squares.get_partition(1)), rows[10:20] ** 2)
        for each in (squares, workers.load(tmp_path)):
            total = each.map_partitions(jnp.sum).sum()
            if first == 1:
                assert_close(mpc.reveal(total), np.square(rows).sum())
            else:
                with pytest.raises(sk.RangeError, match="withheld"):
                    mpc.reveal(total)
