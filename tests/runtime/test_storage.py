"""Saved values come back exactly, or are refused; an interrupted save loses nothing."""

import collections
import errno
import shutil

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import spu_kernels as sk
from spu_kernels.runtime import storage
from spu_kernels.runtime.share_file import ShareFile
from tests.deploy.parties import NAMES, in_threads, new_cluster

OLD, NEW, NEWER = (np.arange(4, dtype=np.int32) + start for start in (10, 20, 30))


def save(value, folder, **options):
    with sk.simulate(**options) as mpc:
        mpc.save(mpc.input("alice", lambda: value, like=value), folder)


def load(folder, like=None, **options):
    with sk.simulate(**options) as mpc:
        return mpc.reveal(mpc.load(folder, like=like))


def shares(folder, party):
    return ShareFile.parse((folder / f"{party}.shares").read_bytes(), party).shares[0].view(np.uint64)


@pytest.mark.parametrize("options", [{}, {"ring": 128}, {"parties": [*NAMES, "dave"]}, {"protocol": "plain"}])
def test_a_pytree_comes_back_exactly(tmp_path, options):
    value = {
        "real": np.array([[1.5, -2.25]], np.float32),
        "rest": (np.array([True, False, True]), [np.int8(-3), None, np.zeros((0, 2), np.float32)]),
        "größe": np.array([1 - 2j], np.complex64),
    }
    save(value, tmp_path / "a" / "model", **options)
    loaded = load(str(tmp_path / "a" / "model"), **options)
    assert jax.tree.structure(loaded) == jax.tree.structure(value)
    for got, wanted in zip(jax.tree.leaves(loaded), jax.tree.leaves(value)):
        np.testing.assert_array_equal(got, wanted, strict=True)


def test_results_of_every_form_are_saved_and_used_again_and_again(tmp_path):
    x = np.array([1.5, -2.0, 3.0], np.float32)

    def results(x):
        return x * x, x > 0, jnp.ones(3), jnp.where(x > 0, x, -jnp.inf)

    with sk.simulate() as mpc:
        mpc.save(mpc.run(results, mpc.input("bob", lambda: x)), tmp_path)
    with sk.simulate() as mpc:
        loaded = mpc.load(tmp_path)
        np.testing.assert_allclose(mpc.reveal(loaded), results(x), atol=1e-4)
        for _ in range(3):
            np.testing.assert_allclose(mpc.reveal(mpc.run(lambda y: y * y, loaded[0])), x**4, atol=1e-3)


def test_other_pytrees_need_like(tmp_path):
    state = collections.namedtuple("State", "count mean")(OLD, NEW)
    save(state, tmp_path)
    with pytest.raises(sk.UnsupportedError, match="like="):
        load(tmp_path)
    np.testing.assert_array_equal(load(tmp_path, like=state).mean, NEW)


def test_files_are_private_fresh_and_as_documented(tmp_path):
    with sk.simulate() as mpc:
        x = mpc.input("alice", lambda: np.full(1000, 1.5, np.float32))
        mpc.save(x, tmp_path / "first")
        mpc.save(x, tmp_path / "second")
    files = sorted((tmp_path / "first").iterdir())
    assert [(path.name, path.stat().st_mode & 0o777) for path in files] == [
        (f"{n}.shares", 0o600) for n in NAMES
    ]
    first, second = (np.array([shares(tmp_path / save, n) for n in NAMES]) for save in ("first", "second"))
    assert set(first.sum(0)) == set(second.sum(0)) == {np.float32(1.5).view(np.uint32)}
    assert len(np.unique([first, second])) == 6000


def flip(offset):
    def damage(path, _):
        data = bytearray(path.read_bytes())
        data[offset] ^= 2
        path.write_bytes(data)

    return damage


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path, _: shutil.copy(path.with_name("alice.shares"), path), "shares of alice, not of bob"),
        (lambda path, other: shutil.copy(other / path.name, path), "do not belong to one finished save"),
        (lambda path, _: path.unlink(), "cannot read .*bob.shares"),
        (lambda path, _: path.write_bytes(b""), "bob.shares is damaged"),
        (lambda path, _: path.write_bytes(path.read_bytes()[:-8]), "bob.shares is damaged"),
        (flip(30), "bob.shares is damaged"),
        (flip(-40), "bob.shares is damaged"),
        (flip(9), "is in format .*, and this release reads up to 4"),
    ],
)
def test_a_wrong_file_is_refused(tmp_path, damage, message):
    save(OLD, tmp_path / "model")
    save(OLD, tmp_path / "other")
    damage(tmp_path / "model" / "bob.shares", tmp_path / "other")
    with pytest.raises(sk.ConfigError, match=message):
        load(tmp_path / "model")


@pytest.mark.parametrize("options", [{"ring": 128}, {"fraction_bits": 20}, {"parties": [*NAMES, "dave"]}])
def test_fixed_point_refuses_other_options(tmp_path, options):
    save(OLD, tmp_path, numbers="fixed", **options)
    with pytest.raises(sk.ConfigError, match=f"saved with {next(iter(options))}="):
        load(tmp_path, numbers="fixed")


def test_floats_take_any_number_of_fraction_bits(tmp_path):
    save(OLD, tmp_path, fraction_bits=11)
    np.testing.assert_array_equal(load(tmp_path), OLD)


@pytest.mark.parametrize("failure", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()])
def test_a_save_that_fails_midway_leaves_nothing(tmp_path, failure, monkeypatch):
    def pieces(file):
        yield b"SPUKSHRS"
        if file.party == "bob" or isinstance(failure, KeyboardInterrupt):
            raise failure

    save(OLD, tmp_path)
    with monkeypatch.context() as patch, pytest.raises((sk.ConfigError, KeyboardInterrupt)):
        patch.setattr(storage.ShareFile, "pieces", pieces)
        save(NEW, tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == [f"{name}.shares" for name in NAMES]
    np.testing.assert_array_equal(load(tmp_path), OLD)


def test_only_shared_values_are_saved(tmp_path):
    with sk.simulate() as mpc, pytest.raises(sk.UnsupportedError, match="not this ndarray"):
        mpc.save({"w": OLD}, tmp_path)


def crash_while_saving(value, folder, step, survivors):
    """Dies when `step` has been taken by that many parties."""
    real, calls = getattr(storage, step), iter(range(survivors))

    def dying(*args):
        if next(calls, None) is None:
            raise KeyboardInterrupt
        return real(*args)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(storage, step, dying)
        save(value, folder)


@pytest.mark.parametrize(
    ("step", "survivors", "kept"),
    [("_write", 0, OLD), ("_write", 2, OLD), ("_commit", 0, OLD), ("_commit", 1, NEW), ("_commit", 2, NEW)],
)
def test_a_crash_leaves_one_whole_save(tmp_path, step, survivors, kept):
    save(OLD, tmp_path)
    crash_while_saving(NEW, tmp_path, step, survivors)
    np.testing.assert_array_equal(load(tmp_path), kept)
    crash_while_saving(NEWER, tmp_path, "_write", 2)
    np.testing.assert_array_equal(load(tmp_path), kept)
    save(NEWER, tmp_path)
    np.testing.assert_array_equal(load(tmp_path), NEWER)
    assert len(list(tmp_path.iterdir())) == 3


def test_real_parties_keep_the_old_save_when_one_cannot_write(tmp_path):
    cluster = new_cluster()

    def play(name):
        with sk.connect(cluster, party=name) as mpc:
            mpc.save(mpc.input("carol", lambda: OLD), tmp_path / name)
            if name == "bob":
                (tmp_path / "bob" / "bob.shares.new").mkdir()
            with pytest.raises(sk.ConfigError if name == "bob" else sk.PartyError, match="bob"):
                mpc.save(mpc.input("carol", lambda: NEW), tmp_path / name)
        with sk.connect(cluster, party=name) as mpc:
            return mpc.reveal(mpc.load(tmp_path / name)).tolist()

    assert in_threads(play) == [OLD.tolist()] * 3
    assert [path.name for path in tmp_path.glob("alice/*")] == ["alice.shares"]
