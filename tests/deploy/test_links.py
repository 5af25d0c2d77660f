"""Parties in processes of their own, on links that are slow, fat or dead."""

import ctypes
import os
import signal
import time

import pytest

from benchmarks.yardstick.relay import Relay
from protocols.errors import PartyError
from protocols.transports.rpc import channels
from tests.deploy.parties import (
    NAMES,
    RUN,
    ask,
    count_rounds,
    in_threads,
    join,
    new_cluster,
    ping_pong,
    relayed_views,
)


def connect(state, cluster, name, timeout):
    state["transport"] = join(cluster, name, timeout=timeout)


def run(state, *shape):
    before = state["transport"].traffic
    state["transport"].execute(RUN, ping_pong(*shape))
    return state["transport"].traffic - before


def run_and_close(state, *shape):
    run(state, *shape)
    state["transport"].close()


def hold_the_interpreter(state, seconds):
    ctypes.PyDLL(None).sleep(seconds)


def connect_all(remotes, views, timeout=30):
    for remote, name in zip(remotes, NAMES):
        remote.start(connect, views[name], name, timeout)
    assert [remote.result() for remote in remotes] == [None] * 3


def assert_blamed(victim, remotes, since, seconds):
    for name, remote in zip(NAMES, remotes):
        if name != victim:
            error = remote.result()
            assert isinstance(error, PartyError) and f"lost the connection to {victim}" in str(error)
    assert time.monotonic() - since < seconds


@pytest.mark.parametrize("victim", ["alice", "carol"])
@pytest.mark.one_in(2)
@pytest.mark.slow
def test_a_killed_party_is_named_and_a_rerun_works(spawn, victim):
    views, remotes = dict.fromkeys(NAMES, new_cluster()), spawn(4)
    spare = remotes.pop()
    connect_all(remotes, views)
    for remote in remotes:
        remote.start(run, 10**7, 100, 100)
    time.sleep(0.2)
    remotes[NAMES.index(victim)].stop()
    assert_blamed(victim, remotes, time.monotonic(), 5)
    remotes[NAMES.index(victim)] = spare
    connect_all(remotes, views)
    assert ask(remotes, run_and_close, 3, 100, 100) == [None] * 3


@pytest.mark.slow
@pytest.mark.parametrize(("victim", "size", "timeout"), [("carol", 8 << 20, 6), ("alice", 100, 30)])
@pytest.mark.one_in(2)
def test_a_frozen_party_is_named_within_the_timeout(spawn, victim, size, timeout):
    remotes = spawn(3)
    connect_all(remotes, dict.fromkeys(NAMES, new_cluster()), timeout)
    for remote in remotes:
        remote.start(run, 10**7, size, size)
    time.sleep(0.3)
    os.kill(remotes[NAMES.index(victim)].process.pid, signal.SIGSTOP)
    assert_blamed(victim, remotes, time.monotonic(), timeout)


@pytest.mark.slow
def test_a_write_that_a_frozen_party_holds_up_does_not_hang(spawn):
    alice, bob, carol = remotes = spawn(3)
    connect_all(remotes, dict.fromkeys(NAMES, new_cluster()), timeout=6)
    os.kill(bob.process.pid, signal.SIGSTOP)
    for remote in (alice, carol):
        remote.start(run, 100, 32 << 20, 32 << 20)
    assert_blamed("bob", remotes, time.monotonic(), 6)


@pytest.mark.slow
def test_a_busy_party_is_not_taken_for_dead(spawn):
    remotes = spawn(3)
    connect_all(remotes, dict.fromkeys(NAMES, new_cluster()), timeout=4)
    remotes[1].start(hold_the_interpreter, 9)
    assert ask(remotes, run_and_close, 20, 1 << 20, 1 << 20) == [None] * 3
    assert remotes[1].result() is None


@pytest.mark.parametrize("gap", [0.5, pytest.param(7, marks=pytest.mark.slow)])
def test_parties_start_in_any_order(gap):
    """The longer gap is beyond the time-out."""
    cluster = new_cluster()

    def play(name):
        time.sleep(gap * {"bob": 0, "carol": 0.5, "alice": 1}[name])
        join(cluster, name, timeout=5).close()

    assert in_threads(play) == [None] * 3


@pytest.mark.slow
@pytest.mark.skipif(not channels.FIXED_WINDOWS, reason="this gRPC has to learn the link")
def test_flow_control_adds_no_rounds(spawn):
    relay, remotes = Relay(), spawn(3)
    connect_all(remotes, relayed_views(new_cluster(), relay))
    for shape in [(2, 64 << 20, 64 << 20), (20, 1 << 20, 6 << 20), (100, 10_000, 50_000)]:
        rounds, sent, counted = count_rounds(relay, remotes, run, *shape)
        assert rounds == counted[0].rounds == shape[0]
        assert sent == pytest.approx(counted[0].bytes, rel=0.03)


@pytest.mark.slow
def test_a_long_transfer_on_a_slow_link_is_not_a_timeout(spawn):
    relay, remotes = Relay(), spawn(3)
    connect_all(remotes, relayed_views(new_cluster(), relay), timeout=3)
    relay.delay, relay.rate = 0.02, 20e6
    assert ask(remotes, run_and_close, 1, 16 << 20, 16 << 20) == [None] * 3
