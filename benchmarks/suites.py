"""The measurements. Each suite takes names of programs and of systems, and returns figures[name][column]."""

import importlib
import json
import multiprocessing
import os
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from importlib.resources import files
from types import ModuleType
from typing import Any

from benchmarks import programs
from benchmarks.processes import SETTLING_SECONDS, Processes, RunFailed, time_repeatedly
from benchmarks.yardstick.relay import Relay

Figures = dict[str, Any]
Results = dict[str, dict[str, Figures]]

WAN_DELAY, WAN_RATE = 0.020, 100e6
SCALE = 10
_DEFAULTS: dict[str, dict[str, Any]] = {"spu": {}, "ours": {"numbers": "float"}}
ORDINARY = json.loads((files("benchmarks.yardstick") / "ordinary.json").read_text())

# SPU needs hundreds of rounds for each of these, and on the slow network sleeps through over 85% of
# the run. Such runs share the machine, in queues of about equal length. All other timed runs have it alone.
_SLEEPY_QUEUES = (
    ("bcoo_secret_pattern",),
    ("dilated_window", "argsort", "logistic_regression", "argmax_1000"),
    ("adam_step", "bcoo_public_pattern", "vectorized_cosine", "ufunc_accumulate", "top_k"),
)


def side(system: str) -> ModuleType:
    """Imported on demand, so that one system can be measured where the other is not installed."""
    return importlib.import_module({"spu": "benchmarks.spu_side", "ours": "benchmarks.our_side"}[system])


def _log(name: str, column: str, figures: Figures) -> Figures:
    shown = {key: f"{value:.3g}" if isinstance(value, float) else value for key, value in figures.items()}
    print(f"{name} ({column}):", *(f"{key}={value}" for key, value in shown.items()), file=sys.stderr)
    return figures


def on_loopback(parties: Processes, name: str, scale: int = 1) -> Figures:
    """Compile, run once to warm up, then time. Memory is the most that any party grew over all of it."""
    parties.call("reset_peak_memory")
    idle = parties.memory("VmRSS")
    parties.prepare(name, scale)
    first = parties.time_run()
    seconds = time_repeatedly(parties.time_run)
    peaks = parties.memory("VmHWM")
    return {
        "compile_s": parties.compile_seconds(),
        "first_s": first,
        "loopback_s": seconds,
        "memory": max(peak - before for peak, before in zip(peaks, idle)),
        "total_memory": sum(peaks),
        "idle_memory": max(idle),
        **programs.build(name, scale).accuracy(parties.open()),
    }


def _count(parties: Processes, relay: Relay) -> Figures:
    relay.delay, relay.rate = 0.0, None
    return parties.count_run(relay)


def _time_on_wan(parties: Processes, relay: Relay) -> Figures:
    relay.delay, relay.rate = 0.0, None
    parties.share()
    relay.delay, relay.rate = WAN_DELAY, WAN_RATE
    return {"wan_s": parties.time_shared_run()}


def through_relay(
    system: str, steps: Sequence[Callable], names: Sequence[str], **options: Any
) -> dict[str, Figures]:
    if not names:
        return {}
    relay, results = Relay(), {}
    with side(system).Parties(relay, **options) as parties:
        for name in names:
            parties.prepare(name)
            figures = {key: value for step in steps for key, value in step(parties, relay).items()}
            results[name] = _log(name, system, figures)
    return results


def _yield_to_everything() -> None:
    os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))


def _sleepy_spu_runs(names: Sequence[str]) -> list[dict[str, Figures]]:
    """Time these on the slow network, and count their rounds in whatever processor time that leaves idle."""
    queues = [[name for name in queue if name in names] for queue in _SLEEPY_QUEUES]
    spawn = multiprocessing.get_context("spawn")
    with (
        ProcessPoolExecutor(len(queues), spawn, _yield_to_everything) as background,
        ThreadPoolExecutor(len(queues)) as foreground,
    ):
        counts = background.map(partial(through_relay, "spu", [_count]), queues)
        times = foreground.map(partial(through_relay, "spu", [_time_on_wan]), queues)
        return [*counts, *times]


def workloads(names: Sequence[str], systems: Sequence[str]) -> Results:
    results: Results = {name: {} for name in names}
    for system in systems:
        with side(system).Parties() as parties:
            for name in names:
                results[name][system] = _log(name, system, on_loopback(parties, name))
        sleepy = [name for queue in _SLEEPY_QUEUES for name in queue if name in names and system == "spu"]
        parts = [through_relay(system, [_count, _time_on_wan], [n for n in names if n not in sleepy])]
        for part in parts + (_sleepy_spu_runs(sleepy) if sleepy else []):
            for name, figures in part.items():
                results[name][system] |= figures
    for name in names if "ours" in systems else ():
        results[name]["ours"]["predicted_s"] = side("ours").predicted_seconds(name, WAN_DELAY, WAN_RATE)
    for name, figures in _prepared([x for x in names if x in ORDINARY and "ours" in systems]).items():
        results[name]["ours"]["prepared"] = figures
    return results


def floats(names: Sequence[str], systems: Sequence[str]) -> Results:
    """Ours with default options. SPU has only fixed point."""
    results: Results = {name: {} for name in names}
    for system in systems:
        options = _DEFAULTS[system]
        with side(system).Parties(**options) as parties:
            for name in names:
                results[name][system] = _log(name, system, on_loopback(parties, name))
        for name, figures in through_relay(system, [_count, _time_on_wan], names, **options).items():
            results[name][system] |= figures | side(system).boundary(programs.build(name), **options)
    return results


def _prepared(names: Sequence[str]) -> dict[str, Figures]:
    if not names:
        return {}
    with side("ours").PreparedParties() as parties:
        results = {}
        for name in names:
            results[name] = on_loopback(parties, name) | {"ahead_s": parties.time_ahead()}
            parties.time_run()  # or the next workload's inputs might take its masks
    relay = Relay()
    with side("ours").PreparedParties(relay) as parties:
        for name, figures in results.items():
            parties.prepare(name)
            figures |= _count(parties, relay)
            relay.delay, relay.rate, before = WAN_DELAY, WAN_RATE, relay.bytes
            figures |= {"ahead_wan_s": parties.time_ahead(), "ahead_bytes": relay.bytes - before}
            figures |= _time_on_wan(parties, relay)
            _log(name, "prepared", figures)
    return results


def _between_two(system: str, name: str) -> Figures:
    """On new clusters, one at a time: Cheetah's pools of transfers outlast a run, and take gigabytes."""
    with side(system).Parties(two_party=True) as parties:
        figures = on_loopback(parties, name)
    relay = Relay()
    with side(system).Parties(relay, two_party=True) as near:
        if system == "ours":
            figures |= {"set_up_s": parties.connect_seconds, "set_up_bytes": relay.bytes}
        near.prepare(name)
        near.time_run()
        figures |= _count(near, relay)
        near.share()
        time.sleep(SETTLING_SECONDS)
        relay.delay, relay.rate, before = WAN_DELAY, WAN_RATE, relay.bytes
        figures["wan_s"] = near.time_shared_run()
        figures["bytes"] = (figures["bytes"] + relay.bytes - before) // 2
    return _log(name, system, figures)


def two_party(names: Sequence[str], systems: Sequence[str]) -> Results:
    return {name: {system: _between_two(system, name) for system in systems} for name in names}


def _in_simulator(system: str, name: str) -> Figures:
    program = programs.build(name)
    with side(system).simulated(program) as call:

        def time_call() -> float:
            began = time.perf_counter()
            call()
            return time.perf_counter() - began

        accuracy = program.accuracy(call())
        return _log(name, system, {"seconds": time_repeatedly(time_call), **accuracy})


def simulator(names: Sequence[str], systems: Sequence[str]) -> Results:
    return {name: {system: _in_simulator(system, name) for system in systems} for name in names}


def scaling(names: Sequence[str], _: Sequence[str]) -> Results:
    sizes = {"small": 1, "large": SCALE}
    with side("ours").Parties() as parties:
        on_loopback(parties, names[0])  # loading Numba is no part of the growth
        return {
            name: {size: _log(name, size, on_loopback(parties, name, scale)) for size, scale in sizes.items()}
            for name in names
        }


def rings(names: Sequence[str], _: Sequence[str]) -> Results:
    results: Results = {name: {} for name in names}
    for bits in (64, 128):
        with side("ours").Parties(ring=bits) as parties:
            on_loopback(parties, names[0])
            for name in names:
                results[name][str(bits)] = _log(name, f"ring={bits}", on_loopback(parties, name))
    return results


def _run_model(system: str, name: str, **options: Any) -> Figures:
    try:
        with side(system).Parties(**options) as parties:
            figures = on_loopback(parties, name)
        return _log(name, system, figures | through_relay(system, [_count], [name], **options)[name])
    except RunFailed as failure:
        return _log(name, system, {"failure": str(failure)})


def pretrained(names: Sequence[str], systems: Sequence[str]) -> Results:
    results = {name: {system: _run_model(system, name) for system in systems} for name in names}
    for name in names if "ours" in systems else ():
        results[name]["floats"] = _run_model("ours", name, **_DEFAULTS["ours"])
    return results
