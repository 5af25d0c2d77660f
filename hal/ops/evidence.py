"""What a guarded program leaves beside its results, and how that becomes one secret error bit."""

import functools
import itertools
import math
import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hal.core import BOOL, Context, Value, public, secret, to_secret
from hal.core.hazards import Cause, Clause, Hazard, Mark, Probe
from hal.core.probes import buckets
from hal.ops import logic
from hal.ops.shapes import concatenate, take
from protocols.errors import PrecisionError, RangeError
from protocols.ranges import RangeTest
from protocols.ring.fingerprints import BITS

_BATCH = 1 << 17  # dealt bits: smaller tests wait for others, and share their steps
_REMEDIES = {
    Cause.FIT: "it comes from a model whose fit failed or did not converge. Reveal the model's summary() to "
    "learn why",
    Cause.CLASSES: "a metric needs classes: a target of 0 and 1 for roc_auc and ks, and whole numbers, such "
    "as those of predict(), for accuracy",
    Cause.OVERFLOW: "a number in fixed point overflowed, or came too near the limit for the guard to rule "
    'that out. Scale the data towards 1, or use numbers="float" or ring=128',
    Cause.DIVISOR: "a divisor in fixed point was zero or had rounded to zero. Discard that case with "
    'jnp.where, keep the divisor above the step, or use numbers="float"',
    Cause.PRECISION: "a matrix product of floats dropped digits that were needed, or handed on an "
    'infinity. Give it precision="highest"',
}


@dataclass(frozen=True, eq=False)
class Findings:
    """How to read a program's fingerprints. It is all public."""

    rows: int
    pairs: np.ndarray  # [pair, 2]: a fault, if neither of these rows is zero
    places: np.ndarray  # of each pair's hazard
    causes: np.ndarray  # of each pair
    late: Sequence[RangeTest] = ()  # for the last rows. They would have cost a round, so their values wait

    @property
    def early_rows(self) -> int:
        return self.rows - sum(test.rows for test in self.late)


def error(causes: int, what: object) -> RangeError:
    """One bit cannot say which of its possible causes it was."""
    listed = [text for cause, text in _REMEDIES.items() if cause & causes]
    message = f"{what} is withheld, since {'; or else '.join(listed)}"
    if causes == Cause.PRECISION:
        return PrecisionError(message)
    has_line = causes & ~(Cause.FIT | Cause.CLASSES).value
    return RangeError(f"{message}. A simulation with check=True names the line" if has_line else message)


def collapse(mark: Mark, context: Context) -> None:
    """From here on, all that is being recorded depends on whether any entry was spoilt."""
    if mark.cause != Cause.UNDEFINED:
        bits = to_secret(buckets(mark.where).source).data
        guard, probe = context.recording.guard, Probe(1, bits, context.predicate)
        cause = Cause.OVERFLOW if mark.cause == Cause.SATURATED else mark.cause
        guard.add(cause, [Clause.any_of(probe)], (bits, cause, context.predicate))


def adopt(context: Context, findings: Findings, fingerprints: Value) -> None:
    """The hazards of a routine that this program runs."""
    probe = Probe(findings.rows, fingerprints.data, is_fingerprint=True)
    for cause in np.unique(findings.causes).tolist():
        rows, other_rows = findings.pairs[findings.causes == cause].T
        context.recording.guard.add(Cause(cause), [Clause(probe, rows, probe, other_rows)], (probe, cause))


def gather(
    context: Context, hazards: Mapping[int, Hazard], deadline: int | None = None
) -> tuple[Findings, Value]:
    """Records the probes. A test that would not be over by the `deadline` is left for later."""
    clauses = [
        (at, own.cause, clause) for at, own in hazards.items() for clause in own.clauses if len(clause.rows)
    ]
    probes = list(dict.fromkeys(probe for *_, clause in clauses for probe in (clause.probe, clause.other)))
    times = {
        x: context.protocol.excess_time(x.subject.x, x.subject.width)
        for x in probes
        if isinstance(x.subject, RangeTest)
    }
    late = [
        x
        for x in times
        if deadline is not None
        and times[x] > deadline
        and x.predicate is None
        and isinstance(x.subject.exponents, np.ndarray)
    ]
    for probe in late:
        del times[probe]
    groups = [[x] for x in probes if not isinstance(x.subject, RangeTest)] + _batches(times)
    order = [*itertools.chain(*groups), *late]
    starts = dict(zip(order, itertools.accumulate((x.rows for x in order), initial=0)))
    pairs = [np.stack([starts[x.probe] + x.rows, starts[x.other] + x.other_rows], 1) for *_, x in clauses]
    places, causes = (
        np.repeat([each[i] for each in clauses], list(map(len, pairs))).astype(int) for i in (0, 1)
    )
    findings = Findings(
        sum(x.rows for x in order),
        np.concatenate([np.zeros((0, 2), int), *pairs]),
        places,
        causes,
        [x.subject for x in late],
    )
    nothing = to_secret(public(context, np.zeros((0, BITS), BOOL)))
    return findings, concatenate([nothing, *(_fingerprints(context, group) for group in groups)])


def _batches(times: Mapping[Probe, int]) -> list[list[Probe]]:
    batches: dict[Any, list[list[Probe]]] = {}
    size = dict.fromkeys((probe.predicate for probe in times), _BATCH)
    for probe in sorted(times, key=times.__getitem__):
        own = batches.setdefault(probe.predicate, [])
        size[probe.predicate] += (bits := math.prod(probe.subject.spread))
        if size[probe.predicate] > _BATCH:
            own.append([])
            size[probe.predicate] = bits
        own[-1].append(probe)
    return list(itertools.chain(*batches.values()))


def _fingerprints(context: Context, probes: Sequence[Probe]) -> Value:
    protocol, (first, *_) = context.protocol, probes
    if isinstance(first.subject, RangeTest):
        data = protocol.excess([x.subject for x in probes])
    elif first.is_fingerprint:
        data = first.subject
    else:
        shape = 1, first.subject.size
        data = protocol.fingerprint(protocol.move(lambda a: a.reshape(shape), shape, [first.subject]))
    found = secret(context, data, BOOL)
    return found if first.predicate is None else found & replace(first.predicate, shadow=None)


def error_bits(fingerprints: Value, pairs: Value, counted: Value) -> Value:
    """For each row of `counted`, which is public: whether any of the pairs that it marks is a fault."""
    is_set = logic.any(fingerprints, [1])
    faults = take(is_set, pairs[:, 0]) & take(is_set, pairs[:, 1]) & counted
    if faults.shape[1] > BITS:
        faults = secret(faults.context, faults.context.protocol.fingerprint(faults.data), BOOL)
    return logic.any(faults, [1])


def require_sound(context: Context) -> None:
    """Shows every party the error bit of what is being recorded. No later reveal leaves before it has."""
    guard, graph = context.recording.guard, context.graph
    findings, fingerprints = gather(context, guard.among(guard.reached))
    guard.cleared |= guard.reached
    if len(findings.pairs):
        bit = error_bits(fingerprints, public(context, findings.pairs), public(context, [[True]]))
        opened = graph.publish(context.protocol.reveal(to_secret(bit).data, graph.parties, 1))
        failure = causes_of(findings.causes), f"{graph.source}: what sk.reveal would open"

        def check(is_faulty: np.ndarray) -> None:
            if is_faulty.any():
                raise error(*failure)

        graph.check(check, opened)


def causes_of(causes: Iterable[int]) -> int:
    return functools.reduce(operator.or_, map(int, set(causes)), 0)
