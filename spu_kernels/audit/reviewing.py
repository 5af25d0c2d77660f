"""Makes a plan of the steps that a script takes. The steps of a training loop become one."""

from collections import Counter
from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any

from protocols.errors import UnsupportedError
from spu_kernels.audit import plans
from spu_kernels.audit.disclosures import Disclosure
from spu_kernels.audit.events import Event
from spu_kernels.audit.outlines import Outline
from spu_kernels.audit.plans import Plan, Program, Step
from spu_kernels.options import Options


@dataclass
class _Draft:
    first: Event
    outline: Outline | None
    code: str
    operands: list[set[tuple[str, ...]]]  # for each, the names of each value that it has been
    disclosures: list[Disclosure] = field(default_factory=list)
    ancestors: set[int] = field(default_factory=set)
    sites: Counter[Any] = field(default_factory=Counter)
    free: set[int] = field(default_factory=set)
    last: int = 0  # when it was last taken


class Review:
    """`fixed` says whether the numbers of "rows" and of "steps" are to stay as they are."""

    def __init__(self, fixed: Collection[str] = ()) -> None:
        self._fixed = sorted(set(fixed))
        self._drafts: list[_Draft] = []
        self._known: dict[Hashable, int] = {}  # by all that a step is
        self._alike: dict[Hashable, list[int]] = {}  # by all but its operands and numbers
        self._clock = 0
        self._session: Mapping[str, Any] | None = None

    def begin(self, options: Options) -> None:
        if self._session not in (None, plans.terms_of(options)):
            raise UnsupportedError("a plan serves sessions that have the same parties and options")
        self._session = plans.terms_of(options)

    def admit(self, event: Event) -> list[int]:
        run = event.computation
        outline = run.outline(run.types, self._any_steps(event)) if run else None
        form = repr((event.kind, event.terms, event.repeat, len(event.operands), run and run.types))
        names = tuple(x.names for x in event.operands)
        whole = form, names, outline and (outline.digest, tuple(outline.numbers))
        alike = self._alike.setdefault((form, event.site, outline and outline.digest), [])
        parents = {int(own[0].partition(".")[0]) for own in names if own}
        ancestors = parents.union(*(self._drafts[x].ancestors for x in parents))
        number = self._known.get(whole)
        if number is None and self._any_steps(event):
            number = next((x for x in reversed(alike) if self._is_next_round(x, ancestors)), None)
        if number is None:
            alike.append(number := len(self._drafts))
            self._drafts.append(_Draft(event, outline, run.code() if run else "", [set() for _ in names]))
        self._known[whole], draft = number, self._drafts[number]
        self._clock = draft.last = self._clock + 1
        draft.sites[event.site] += 1
        draft.ancestors |= ancestors
        draft.disclosures += [x for x in event.disclosures if x not in draft.disclosures]
        for seen, own in zip(draft.operands, names):
            seen.add(own)
        if outline and draft.outline:
            draft.free.update(
                i for i, (a, b) in enumerate(zip(outline.numbers, draft.outline.numbers)) if a != b
            )
        return [number]

    def _any_steps(self, event: Event) -> bool:
        """More steps with fresh noise would spend more privacy."""
        return "steps" not in self._fixed and not (event.computation and event.computation.draws_noise)

    def _is_next_round(self, number: int, ancestors: set[int]) -> bool:
        """Whether a step follows from its own result, or from a loop that has gone round meanwhile."""
        drafts = self._drafts
        return number in ancestors or any(
            x in drafts[x].ancestors and drafts[x].last > drafts[number].last for x in ancestors
        )

    def plan(self, script: Mapping[str, str | None]) -> Plan | None:
        """None if no session was opened."""
        if self._session is None:
            return None
        rows = {count for draft in self._drafts for count in draft.first.rows}
        steps = [self._step(number, rows) for number in range(len(self._drafts))]
        return Plan(script, plans.versions(), self._session, self._fixed, steps)

    def _step(self, number: int, rows: set[int]) -> Step:
        draft = self._drafts[number]
        event, terms = draft.first, dict(draft.first.terms)
        is_repeated = max(draft.sites.values()) > 1
        if event.kind == "input":  # the last that a loop shares stands for any more
            terms["repeat"] = event.repeat
            later = (x.first for x in self._drafts[number + 1 :])
            is_repeated = event.repeat > 0 and not any(x.site == event.site for x in later)
        return Step(
            event.kind,
            event.where,
            terms,
            list(map(_allowed, draft.operands)),
            None if is_repeated and self._any_steps(event) else draft.sites.total(),
            event.rows,
            self._program(draft, rows),
            draft.disclosures,
        )

    def _program(self, draft: _Draft, rows: set[int]) -> Program | None:
        run, outline, any_steps = draft.first.computation, draft.outline, self._any_steps(draft.first)
        if not (run and outline):
            return None
        numbers: dict[int, Any] = {i: x for i, x in enumerate(outline.numbers) if i not in draft.free}
        lengths = {
            i: x.value
            for i, x in numbers.items()
            if any_steps and x.role == "length" and x.value not in run.row_counts
        }
        steps, counts = set(lengths.values()) - {0, 1}, set() if "rows" in self._fixed else rows - {0, 1}
        tied = {
            i: x.value
            for i, x in numbers.items()
            if (x.role == "parameter" and x.value in steps)
            or (x.role == "constant" and x.value in steps | counts)
        }
        return Program(
            outline.digest,
            plans.numbers_digest(outline, {*lengths, *tied, *draft.free}),
            {str(i): x for i, x in lengths.items()},
            {str(i): x for i, x in tied.items()},
            sorted(draft.free),
            any_steps,
            run.results,
            run.types,
            draft.code,
        )


def _allowed(seen: set[tuple[str, ...]]) -> list[str]:
    """Once a loop has taken two batches of an array's rows, it may take any."""
    loosest = Counter(names[-1] for names in seen if names)
    return sorted({names[-1] if loosest[names[-1]] > 1 else names[0] for names in seen if names})
