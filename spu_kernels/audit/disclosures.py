"""Each thing that a job makes known, in the terms in which a person decides about it."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from spu_kernels.audit.flows import ROWS, Flow, Opening, union
from spu_kernels.tables.kinds import Kind
from spu_kernels.tables.tracing.axes import ONE_ROW

_LISTED = 12  # arrays, of a pytree that may have thousands


class Disclosure(NamedTuple):
    """As a plan and a record store it. docs/formats.md describes the fields."""

    where: str
    way: str
    receivers: Sequence[str]
    what: str
    inputs: Sequence[str] = ()
    level: str = ""
    rows_of: Sequence[str] = ()
    noised: Sequence[str] = ()
    not_noised: Sequence[str] = ()
    public_noise: Sequence[str] = ()


def disclosure(
    where: str, way: str, receivers: Sequence[str], what: str, parts: Mapping[str, Flow]
) -> Disclosure:
    """`parts` are its columns or arrays, by name."""
    whole = union(parts.values())
    rows = {given for grain, given in whole.labels if grain == ROWS}
    is_whole = any(grain == ROWS and axis != ONE_ROW for (grain, _), axis in whole.marks)
    finest = min((grain for grain, _ in whole.labels), key=lambda x: (len(x), x), default="total")
    level = "single rows" if rows and not is_whole else finest
    noised = [name for name, x in parts.items() if x.is_noised]
    return Disclosure(
        where,
        way,
        sorted(receivers),
        what,
        sorted(x.name for x in whole.inputs),
        level,
        sorted(x.name for x in rows if set(receivers) - {x.owner}),
        noised,
        [name for name, x in parts.items() if x.is_bare and noised],
        sorted(whole.public_noise),
    )


def bit(where: str, receivers: Sequence[str], fault: str, flow: Flow) -> Disclosure:
    """`fault` is the error that follows if it is set, whose first clause states it."""
    clause = fault.split(". ")[0].split(": ")[0].split(", so ")[0]
    what = f"one bit, which stops the job if {clause}"
    return disclosure(
        where, "bit", receivers, what, {"": flow._replace(marks=frozenset(), draws=frozenset())}
    )


def of_arrays(
    where: str, way: str, receivers: Sequence[str], arrays: Iterable[tuple[str, Any, Flow]]
) -> list[Disclosure]:
    """From each array's path, type and flow. Those of which there is the same to say go together."""
    alike = defaultdict(list)
    for path, array, flow in arrays:
        alike[repr(disclosure(where, way, receivers, "", {"it": flow}))].append((path, array, flow))
    return [
        disclosure(
            where, way, receivers, listed((path, x) for path, x, _ in own), {"it": union(x for *_, x in own)}
        )
        for own in alike.values()
    ]


def of_openings(openings: Sequence[Opening], parties: Sequence[str]) -> list[Disclosure]:
    found = []
    for (where, fault), group in itertools.groupby(openings, lambda x: (x.where, x.fault)):
        if fault is None:
            found += of_arrays(where, "sk.reveal", parties, [("", x.aval, x.flow) for x in group])
        else:
            found.append(bit(where, parties, fault, union(x.flow for x in group)))
    return list({repr(x): x for x in found}.values())


def listed(arrays: Iterable[tuple[str, Any]]) -> str:
    """Arrays by their paths and types."""
    texts = [f"{x.dtype}{list(x.shape)}" + f" at {path}" * bool(path) for path, x in arrays]
    more = [f"and {len(texts) - _LISTED:,} more"] * (len(texts) > _LISTED)
    return ", ".join([*texts[:_LISTED], *more]) or "nothing"


def columns(kinds: Mapping[str, Kind]) -> str:
    return ", ".join(
        f"{name!r} ({kind}" + f": {', '.join(map(repr, kind.categories))}" * bool(kind.categories) + ")"
        for name, kind in kinds.items()
    )
