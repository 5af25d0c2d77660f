"""Compiles a jaxpr to a schedule, or finds that it already has."""

import functools
import threading
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import jax

import hal
from protocols.errors import ConfigError
from protocols.runtime import Source, collector_paused
from spu_kernels.frontend import control, kernels  # noqa: F401 - they fill the table of rules
from spu_kernels.frontend.fingerprint import Fingerprint
from spu_kernels.frontend.interpreter import interpret
from spu_kernels.frontend.tiling.tiler import LEAST_BYTES, Tiler, is_small

_CACHED_SCHEDULES = 32
_schedules: OrderedDict[Any, hal.Compiled] = OrderedDict()
_lock = threading.Lock()


def compile_jaxpr(
    jaxpr: Any,
    fingerprint: Fingerprint,
    source: Source,
    settings: hal.Settings,
    layouts: tuple[hal.Layout, ...],
    prepared: bool = False,
    memory: int | None = None,
) -> hal.Compiled:
    key = fingerprint, source, settings, layouts, prepared, memory
    with _lock:
        compiled = _schedules.pop(key, None)
    if compiled is None and memory and is_small(jaxpr, memory, settings.floating):
        whole = compile_jaxpr(jaxpr, fingerprint, source, settings, layouts, prepared)
        if whole.program.fits(memory):
            return whole
    if compiled is None:
        routine = functools.partial(hal.Routine, settings, layouts, prepared)
        compiled = _within(memory, jaxpr, source, routine) if memory else record(jaxpr, source, routine())
    with _lock:
        _schedules[key] = compiled
        while len(_schedules) > _CACHED_SCHEDULES:
            _schedules.popitem(last=False)
    return compiled


def _within(memory: int, jaxpr: Any, source: Source, new_routine: Callable[[], hal.Routine]) -> hal.Compiled:
    """Tiles get less and less, until they and all that lies between them fit."""
    budget = memory
    while True:
        routine = new_routine()
        routine.context.tiler = Tiler(budget)
        compiled = record(jaxpr, source, routine)
        if (needed := compiled.program.memory()) <= memory:
            return compiled
        if budget <= LEAST_BYTES:
            raise ConfigError(
                f"{source.file}:{source.line}: this run needs {needed:,} bytes of working memory, and the "
                f"`memory` option allows {memory:,}. docs/large-data.md says what runs in tiles"
            )
        budget = max(min(budget - (needed - memory), budget * 3 // 4), LEAST_BYTES)


def record(jaxpr: Any, source: Source, routine: hal.Routine) -> hal.Compiled:
    # Kernels that are written in JAX mix dtypes and ranks, whatever the user has forbidden.
    with collector_paused(), jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        routine.context.graph.source = source._replace(operation="")
        results = interpret(routine.context, jaxpr, routine.arguments)
        routine.context.graph.source = source
        layouts, settings = list(map(hal.Layout.of_output, results)), routine.context.settings
        settings.require_room(sum(x.share_bytes(settings) for x in layouts), source)
        return routine.finish(results, layouts)
