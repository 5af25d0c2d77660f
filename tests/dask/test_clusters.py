"""Real parties, each with a Dask cluster of two workers. All are threads, so that faults can be planted."""

import asyncio
import contextlib
import itertools
import sys
import threading
import types
from unittest import mock

import dask
import dask.array as da
import dask.dataframe as dd
import distributed
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import spu_kernels as sk
from examples import loans
from protocols.transports.rpc.transport import GrpcTransport
from spu_kernels.dask import coordinator, joining, meeting
from spu_kernels.dask.records import SealedArrays
from tests.dask.test_joining import orders_and_customers, revealed, share
from tests.deploy.parties import NAMES, in_threads, new_cluster
from tests.privacy.structure import Leak
from tests.support import assert_close, grid
from tests.tables.frames import assert_same_rows, merged
from tests.tables.test_grouping import by_pandas
from tests.test_examples import assert_logistic

slow = pytest.mark.slow
ROWS = grid(0, 50, 4)
ATTEND = meeting.Meeting.__call__


@pytest.fixture(scope="module")
def clients():
    def start(stack):
        cluster = distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            processes=False,
            protocol="tcp",
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False},
            memory_limit=0,
        )
        return stack.enter_context(distributed.Client(stack.enter_context(cluster), set_as_default=False))

    # A worker's own client makes itself the default of the whole process.
    with dask.config.set(scheduler=None), contextlib.ExitStack() as stack:
        yield {name: start(stack) for name in NAMES}


@pytest.fixture
def play(clients, tmp_path):
    def run(script, names=NAMES, without=(), timeout=10, numbers=None, **options):
        cluster = new_cluster(names, **options)

        def party(name):
            client = None if name in without else clients[name]
            with (
                sk.connect(cluster, name, numbers=numbers, timeout=timeout) as mpc,
                sk.dask.Workers(mpc, client, folder=tmp_path / name) as workers,
            ):
                return script(mpc, workers)

        return in_threads(party, names)

    return run


def positive_total(mpc, workers):
    x = workers.input("alice", lambda: da.from_array(ROWS, chunks=10))
    weights = mpc.input("bob", lambda: ROWS[0])
    return mpc.reveal(x.map_partitions(lambda x, w: jax.nn.relu(x @ w).sum(), weights).sum()), mpc.traffic


def assert_right(outcomes):
    for outcome in outcomes:
        assert isinstance(outcome, tuple), outcomes
        assert_close(outcome[0], jax.nn.relu(ROWS @ ROWS[0]).sum())


@pytest.mark.thorough
def test_the_example_fits_a_model_on_the_clusters(play, tmp_path, monkeypatch):
    monkeypatch.setattr("tests.deploy.parties.PATIENCE", 600)  # all parties compile in this process
    for party in loans.COLUMNS:
        loans.write_sample(tmp_path / "data", party, rows=2000, files=2)
    outcomes = play(lambda *both: dict(loans.analyse(*both, tmp_path / "data", loans.train, 6)), timeout=60)
    whole = pd.concat([loans.sample(x, 1000) for x in range(2)])
    for outcome in outcomes:
        assert isinstance(outcome, dict), outcomes
        assert_logistic(outcome["Weights"], whole[loans.FEATURES], whole["failed"])


def planted(fault):
    """Bob's tasks become `fault(meeting, number)`."""
    numbers = itertools.count()

    def attend(self):
        return fault(self, next(numbers)) if self.party == "bob" else ATTEND(self)

    return mock.patch.object(meeting.Meeting, "__call__", attend)


def lose_results(self, number):
    """The other parties have finished the first and the fourth, and kept their shares."""
    outcome = ATTEND(self)
    if number in (0, 3):
        raise sk.PartyError("planted")
    return outcome


@pytest.mark.slow
def test_workers_send_what_one_machine_would(play, tmp_path):
    assert_right(outcomes := play(positive_total))
    alone = play(positive_total, without=NAMES)
    assert outcomes[0][1].bytes == pytest.approx(alone[0][1].bytes, rel=0.05)
    assert not list(tmp_path.glob("*/*"))


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="the profiler is safe here")
@pytest.mark.slow
def test_workers_stop_their_profiler(play, clients):
    assert_right(play(positive_total))
    assert not any(
        x.periodic_callbacks["profile"].is_running() for x in clients["bob"].cluster.workers.values()
    )


@slow
def test_two_parties(play):
    assert_right(play(positive_total, NAMES[:2], protocol="two_party"))


@pytest.mark.slow
def test_a_batch_that_one_party_loses_is_done_afresh_and_counted_once(play):
    """The ledger of draws, which is on in every test, holds it to fresh masks."""
    with planted(lose_results):
        assert_right(play(positive_total))


def test_a_retry_with_the_old_keys_would_be_caught(play, watch):
    keys, share_keys, open_transport = {}, GrpcTransport._share_keys, meeting.open_transport

    def old_keys(self, groups):
        fresh = share_keys(self, groups)
        return {group: keys.setdefault(group, key) for group, key in fresh.items()}

    def unnamed(cluster, party, terms, *rest):
        return open_transport(cluster, party, terms | {"attempt": ""}, *rest)

    with (
        planted(lose_results),
        mock.patch.object(GrpcTransport, "_share_keys", old_keys),
        mock.patch.object(meeting, "open_transport", unnamed),
    ):
        play(lambda mpc, workers: workers.input("alice", lambda: da.from_array(ROWS)))
    assert any("drawn twice" in str(leak) for leak in watch.reset())


@slow
def test_a_party_that_counted_a_lost_batch_would_be_caught(play):
    counts = coordinator._counts
    by_itself = {"alice": lambda heard: heard[0] == "done"}

    def script(mpc, workers):
        threading.current_thread().name = next(filter(mpc.is_local, NAMES))
        return positive_total(mpc, workers)

    def hasty(heard):
        return by_itself.get(threading.current_thread().name, counts)(heard)

    with planted(lose_results), mock.patch.object(coordinator, "_counts", hasty):
        outcomes = play(script)
    assert all(isinstance(x, sk.PartyError) and "disagree" in str(x) for x in outcomes), outcomes


@pytest.mark.slow
def test_a_task_that_dask_runs_again_does_nothing(play):
    second_runs = []

    def twice(self, number):
        outcome = ATTEND(self)
        distributed.rejoin()
        try:
            return ATTEND(self) if number == 0 else outcome
        except sk.PartyError as error:
            second_runs.append(error)
            raise

    with planted(twice):
        assert_right(play(positive_total))
    assert len(second_runs) == 1


@slow
def test_a_batch_that_always_fails_ends_the_job_and_quotes_nothing(play):
    def always(self, number):
        raise TimeoutError("a secret")

    with planted(always):
        outcomes = play(positive_total)
    assert all(isinstance(x, sk.PartyError) and "in 4 tries" in str(x) for x in outcomes), outcomes
    assert "a secret" not in repr(outcomes) and "a secret" in str(outcomes[1].__cause__)


@slow
@pytest.mark.parametrize("moment", ["before it reports", "before it is fetched"])
@pytest.mark.one_in(2)
def test_a_worker_that_freezes_after_its_work_is_replaced(play, clients, moment):
    thawed, fetches, gather = threading.Event(), itertools.count(), clients["bob"]._gather

    def freeze(self, number):
        outcome = ATTEND(self)
        if (moment, number) == ("before it reports", 0):
            thawed.wait(60)
        return outcome

    async def fetch(*args, **kwargs):
        if (moment, next(fetches)) == ("before it is fetched", 0):
            await asyncio.sleep(60)
        return await gather(*args, **kwargs)

    with (
        planted(freeze),
        mock.patch.object(clients["bob"], "_gather", fetch),
        mock.patch.object(coordinator.Coordinator, "_raise_if_final", autospec=True) as retried,
    ):
        outcomes = play(positive_total, timeout=3)
    thawed.set()
    assert_right(outcomes)
    assert retried.called


@slow
def test_a_silent_scheduler_is_named(play, clients):
    thawed = threading.Event()
    with mock.patch.object(clients["bob"], "nthreads", thawed.wait):
        outcomes = play(positive_total, timeout=2)
    thawed.set()
    assert all(isinstance(x, sk.PartyError) and "bob" in str(x) for x in outcomes), outcomes


@pytest.mark.parametrize("without", [NAMES, pytest.param((), marks=slow)], ids=["alone", "on clusters"])
def test_parties_that_broadcast_different_values_stop(play, without):
    def script(mpc, workers):
        x, weights = (
            workers.input("alice", lambda: da.ones(4, chunks=2)),
            mpc.input("bob", lambda: [2.0, 3.0]),
        )
        return mpc.reveal(x.map_partitions(jnp.multiply, weights[mpc.is_local("bob")]).sum())

    outcomes = play(script, without=without)
    assert all(isinstance(x, sk.PartyError) and "shared values" in str(x) for x in outcomes), outcomes


@slow
def test_a_save_that_lands_on_a_workers_own_disk_keeps_the_last_one(play, tmp_path):
    save = sk.runtime.sessions.Session.save

    def astray(self, value, path):
        is_lost = self.is_local("bob") and path.parent.name == "partitions"
        save(self, value, tmp_path / "elsewhere" / path.name if is_lost else path)

    def script(mpc, workers):
        x = workers.input("alice", lambda: da.from_array(ROWS, chunks=25))
        workers.save(x, tmp_path / "saved")
        with pytest.raises(sk.ConfigError), planting(mpc):
            workers.save(x.map_partitions(jnp.negative), tmp_path / "saved")
        return mpc.reveal(workers.load(tmp_path / "saved").get_partition(1))

    def planting(mpc):
        patch = mock.patch.object(sk.runtime.sessions.Session, "save", astray)
        return patch if mpc.is_local("bob") else contextlib.nullcontext()

    for result in play(script):
        assert_close(result, ROWS[25:])


@pytest.mark.slow
def test_only_the_owner_reads_why_a_partition_is_refused(play):
    def script(mpc, workers):
        with pytest.raises(sk.RangeError) as refusal:
            workers.input("alice", lambda: da.from_array(np.float32([1, 2, 3e30, 4]), chunks=1))
        return str(refusal.value), positive_total(mpc, workers)

    (own, *others), outcomes = zip(*play(script, numbers="fixed"))
    assert "beyond" in own and all("alice could not" in x and "beyond" not in x for x in others), others
    assert_right(outcomes)


def test_all_parties_give_a_client_or_none(play):
    for error in play(positive_total, without=["carol"]):
        assert isinstance(error, sk.ConfigError) and "carol gave none" in str(error)


@slow
def test_a_function_that_holds_a_shared_value_is_refused(play):
    def script(mpc, workers):
        x, w = workers.input("alice", lambda: da.ones(4, chunks=2)), mpc.input("bob", lambda: 2.0)
        with pytest.raises(sk.UnsupportedError, match="argument"):
            x.map_partitions(lambda x: x * w).sum()

    assert play(script) == [None] * 3


@slow
def test_workers_keep_to_their_ports(play):
    with dask.config.set({"spu-kernels.ports": "many"}):
        assert all("spu-kernels.ports" in str(error) for error in play(positive_total))
    with (
        dask.config.set({"spu-kernels.ports": "17100:17120"}),
        mock.patch.object(meeting, "open_transport", wraps=meeting.open_transport) as opened,
    ):
        assert_right(play(positive_total))
    assert all(17100 <= int(call.args[3].split(":")[1]) <= 17120 for call in opened.call_args_list)


@slow
def test_a_persisted_dataframe_is_saved_loaded_and_grouped(play, clients, tmp_path):
    frame = pd.DataFrame({"g": ROWS[:, 0] > 0, "x": np.float64(ROWS[:, 1])})
    statistics = {"n": ("x", "size"), "mean": ("x", "mean")}

    def script(mpc, workers):
        tables = workers.table("bob", lambda: clients["bob"].persist(dd.from_pandas(frame, npartitions=4)))
        workers.save(tables, tmp_path / "saved")
        return mpc.reveal(workers.load(tmp_path / "saved").group_by("g").agg(**statistics))

    for result in play(script):
        assert isinstance(result, pd.DataFrame), result
        assert_same_rows(result, by_pandas(frame, ["g"], statistics), True)


@slow
def test_many_batches_are_folded_in_order(play):
    digits = np.arange(70, dtype=np.int32)

    def script(mpc, workers):
        x = workers.input("carol", lambda: da.from_array(digits, chunks=1))
        return mpc.reveal(x.fold(lambda a, b: jnp.concatenate([a, b]))).tolist()

    assert play(script) == [digits.tolist()] * 3


def test_no_task_holds_the_key_to_the_working_files(play):
    """Dask logs a task that it cannot unpickle."""
    tasks = []

    def record(self, _):
        tasks.append(distributed.protocol.pickle.dumps(self))
        return ATTEND(self)

    with planted(record):
        _, key, _ = play(lambda mpc, workers: positive_total(mpc, workers) and mpc._engine.sealing_key)
    assert tasks and not any(key in task or key.hex().encode() in task for task in tasks)


@slow
def test_a_join_outlives_a_lost_batch_of_each_pass(play, tmp_path):
    frames, lost = orders_and_customers(), set()

    def lose_the_first(self, _):
        outcome = ATTEND(self)
        if self.task.func.__module__ == joining.__name__ and self.task.func not in lost:
            lost.add(self.task.func)
            raise sk.PartyError("planted")
        return outcome

    def script(mpc, workers):
        orders, customers = share(workers, *frames)
        return revealed(mpc, orders.join(customers, "id", "left", validate="many_to_one", npartitions=2))

    with planted(lose_the_first):
        results = play(script)
    assert len(lost) == 3 and not list(tmp_path.glob("*/*"))
    for result in results:
        assert isinstance(result, pd.DataFrame), result
        assert_same_rows(result, merged(*frames, ["id"], "left"))


def check_the_hash_key(play):
    """The join is refused after its keys have been hashed, which is all that this needs."""
    keys, carried, draw, to_frames = {}, [], joining._hash_key, distributed.comm.tcp.to_frames

    def note(engine, owners):
        return keys.setdefault(next(filter(engine.is_local, NAMES)), draw(engine, owners))

    async def overhear(*args, **kwargs):
        frames = await to_frames(*args, **kwargs)
        carried.append(b"".join(frames))
        return frames

    def script(mpc, workers):
        left, right = share(workers, *[pd.DataFrame({"id": [7, 7]})] * 2, partitions=(1, 1))
        return left.join(right, "id", validate="many_to_one")

    with (
        mock.patch.object(joining, "_hash_key", note),
        mock.patch("distributed.comm.tcp.to_frames", overhear),
    ):
        alice, bob, carol = play(script)
    assert "one has 2 rows" in str(bob) and all("bob could not" in str(x) for x in (alice, carol))
    assert "2 rows" not in repr((alice, carol))
    assert keys["alice"].tobytes() == keys["bob"].tobytes()
    if keys["carol"] is not None:
        raise Leak("the helper has the hash key")
    if any(
        x in message
        for x in (keys["bob"].tobytes(), keys["bob"].tobytes().hex().encode())
        for message in carried
    ):
        raise Leak("Dask carries the hash key")


@slow
def test_only_the_owners_have_the_hash_key(play):
    check_the_hash_key(play)


@slow
def test_a_hash_key_in_a_task_is_caught(play, monkeypatch):
    def in_the_task(engine, path, *arrays, write=SealedArrays.write):
        is_key = path.name in ("left", "right")
        return types.SimpleNamespace(read=lambda _: arrays[0]) if is_key else write(engine, path, *arrays)

    monkeypatch.setattr(SealedArrays, "write", in_the_task)
    with pytest.raises(Leak, match="Dask carries"):
        check_the_hash_key(play)
