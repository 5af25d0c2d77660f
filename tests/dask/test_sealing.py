"""A party's working files are useless without the key in its script's memory."""

import itertools
import zlib

import dask.array as da
import distributed
import numpy as np
import pytest

import spu_kernels as sk
from spu_kernels.dask import sealing
from spu_kernels.dask.records import SealedArrays
from spu_kernels.dask.worker_spill import SealSpills

SECRET = 0x1234567


def words_in(path):
    data = path.read_bytes()
    return np.concatenate([np.frombuffer(data, np.uint64, (len(data) - i) // 8, i) for i in range(8)])


def assert_nothing_is_read(workers, folder):
    """An owner holds x + r and r, and nothing else."""
    kept = workers.input("alice", lambda: da.full(20, SECRET, np.int32, chunks=10))
    files = [path for path in folder.rglob("*") if path.is_file()]
    assert len(files) >= kept.npartitions
    for words in map(words_in, files):
        assert not np.any(words[:, None] - words == SECRET)


def test_no_subtraction_gives_the_data(workers, tmp_path):
    assert_nothing_is_read(workers, tmp_path)


def test_a_file_that_is_not_encrypted_is_caught(workers, tmp_path, monkeypatch):
    class NoCipher:
        def encrypt(self, nonce, chunk, _):
            return bytes(chunk)

    monkeypatch.setattr(sealing.Key, "_cipher", lambda *_: NoCipher())
    with pytest.raises(AssertionError):
        assert_nothing_is_read(workers, tmp_path)


@pytest.mark.parametrize(
    "damage", [lambda own, _: own[:-1], lambda own, _: own[::-1], lambda _, other: other]
)
def test_a_file_that_was_changed_does_not_open(workers, tmp_path, damage):
    kept = workers.input("alice", lambda: da.ones(20, chunks=10))
    first, second = sorted(path for path in tmp_path.rglob("*") if path.is_file())
    first.write_bytes(damage(first.read_bytes(), second.read_bytes()))
    with pytest.raises(sk.ConfigError, match="changed or damaged"):
        kept.get_partition(0)


def test_no_key_stream_repeats():
    key, chunks = sealing.Key(), []
    for _ in range(2):
        key.seal([memoryview(bytes(3 << 20)), memoryview(bytes(64))], chunks.append)
    assert len({chunk[:16] for chunk in chunks}) == len(chunks) == 8


def test_what_a_worker_spills_is_encrypted(tmp_path):
    options = {"processes": False, "dashboard_address": None, "host": "127.0.0.1", "protocol": "tcp"}
    options["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0", "dashboard": False}
    with (
        distributed.LocalCluster(
            n_workers=1, memory_limit="1TB", local_directory=tmp_path, **options
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        client.register_plugin(SealSpills())
        plain = client.submit(np.full, 5000, SECRET)
        plain.exception()  # waits
        client.run(lambda dask_worker: dask_worker.data.evict())
        [spilled] = [path.read_bytes() for path in tmp_path.glob("**/storage/*")]
        assert len(zlib.compress(spilled)) >= len(spilled)
        assert (plain.result() == SECRET).all()


def test_any_rows_of_sealed_arrays_are_read_alone(mpc, tmp_path):
    arrays = np.arange(2048), np.zeros(0), np.arange(15_000, dtype=np.uint32).reshape(-1, 3)
    file = SealedArrays.write(mpc._engine, tmp_path / "arrays", *arrays)
    for number, array in enumerate(arrays):
        for span in itertools.combinations_with_replacement([0, 1, 1365, 1366, 2048, 4096, 5000], 2):
            np.testing.assert_array_equal(file.read(mpc._engine, number, slice(*span)), array[slice(*span)])
    file.path.write_bytes(file.path.read_bytes()[:-1])
    with pytest.raises(sk.ConfigError, match="changed or damaged"):
        file.read(mpc._engine, 2, slice(4999, 5000))
