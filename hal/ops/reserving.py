"""The small programs that reserve masks for the arguments of a prepared run, and put values under them.

Their arguments end with the reservations: the seeds of each field of each value, one array each.
"""

import functools
from itertools import chain

from hal.core import Settings, ring_of
from hal.ops.boundary import Layouts
from hal.ops.routine import Compiled, Layout, Routine, by_field, export, packed, unpacked
from protocols.crypto.symmetric import SEED_SHAPE
from protocols.ring import PLANES
from protocols.runtime import Tensor

_cached = functools.lru_cache(32)


def _seeds(routine: Routine) -> list[Tensor]:
    reservations = routine.context.protocol.reservations
    assert reservations
    return [routine.array(SEED_SHAPE, holders) for holders in reservations.seed_holders]


@_cached
def reserving(settings: Settings, layouts: Layouts) -> Compiled:
    """Gives two results for each value: its arrays, with None for all but masks, and its seeds."""
    routine = Routine(settings, [])
    graph, reservations = routine.context.graph, routine.context.protocol.reservations
    results: list[list[Tensor | None]] = []
    assert reservations
    for layout in layouts:
        fields = layout.fields()
        seeds = [[graph.draw(PLANES, SEED_SHAPE, x) for x in reservations.seed_holders] for _ in fields]
        masks = [
            reservations.masks(ring_of(settings, x.dtype), x.shape, own) for x, own in zip(fields, seeds)
        ]
        results += [[*chain(*masks), *[None] * layout.observed], list(chain(*seeds))]
    return routine.finish_with(results, layouts)


@_cached
def sharing(settings: Settings, layouts: Layouts, owner: int) -> Compiled:
    """As `boundary.sharing`."""
    routine = Routine(settings, [])
    protocol, fields = routine.context.protocol, [field for layout in layouts for field in layout.fields()]
    arrays = iter([routine.array(field.shape, frozenset({owner})) for field in fields])

    def parts(field: Layout) -> list[Tensor]:
        assert protocol.reservations
        x = protocol.reservations.share(ring_of(settings, field.dtype), next(arrays), owner, _seeds(routine))
        return protocol.parts(x, ready=True)

    return routine.finish_with([list(chain(*map(parts, layout.fields()))) for layout in layouts], layouts)


@_cached
def converting(settings: Settings, given: Layouts, layouts: Layouts, remask: bool) -> Compiled:
    """Brings values into other layouts and, if asked, under reserved masks. The results have no shadows."""
    routine = Routine(settings, given)
    protocol, results = routine.context.protocol, []
    for x, own, layout in zip(routine.arguments, given, layouts):
        layout = layout._replace(observed=False, ready=own.ready if remask else layout.ready)
        is_alike = layout == own._replace(observed=False, ready=layout.ready)
        parts = export(x if is_alike else unpacked(packed(x), x.format), layout)
        if remask and protocol.reservations:
            fields = zip(layout.fields(), by_field(layout, parts))
            secrets = [protocol.from_parts(ring_of(settings, field.dtype), each) for field, each in fields]
            moved = [protocol.reservations.remask(each, _seeds(routine)) for each in secrets]
            parts = list(chain(*(protocol.parts(each, ready=True) for each in moved)))
        results.append(parts)
    return routine.finish_with(results, layouts)
