"""Holds a session to a plan. Each step must be one of the plan's, on the results of the same steps."""

import os
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any

from protocols.errors import ApprovalError
from spu_kernels.audit import plans
from spu_kernels.audit.events import Computation, Event
from spu_kernels.audit.outlines import Outline
from spu_kernels.audit.plans import Program, Step
from spu_kernels.audit.wording import printable
from spu_kernels.options import Options


class Approval:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path, (self._plan, self.digest) = path, plans.read(path)
        self._taken = Counter[int]()
        self._counts = set[tuple[int, int]]()  # each input's rows: in the review, and now
        self._fitting = set[Hashable]()  # steps, each with a program that is known to be its own

    def begin(self, options: Options) -> None:
        for name, ours in plans.terms_of(options).items():
            if (theirs := self._plan.session.get(name)) != ours:
                raise self._refusal(f"it is for {name}={theirs!r}, and this session has {ours!r}")

    def admit(self, event: Event) -> list[int]:
        steps = self._plan.steps
        found = [i for i, step in enumerate(steps) if step.kind == event.kind]
        for fits, fault in (
            (self._has_terms, self._other_terms),
            (self._has_operands, lambda *_: f"it has no such {event.name} of these values"),
            (self._has_rows, lambda *_: "it fixes the number of rows, and this input has another"),
            (self._has_program, self._other_program),
        ):
            found, before = [i for i in found if fits(event, i)], found
            if not found:
                raise self._refusal(fault(event, [steps[i] for i in before]), event)
        left = [i for i in found if (times := steps[i].times) is None or self._taken[i] < times]
        if not left:
            raise self._refusal(f"this {event.name} has been done as often as it says", event)
        self._taken[left[0]] += 1
        self._counts.update(zip(steps[left[0]].rows, event.rows))
        return found

    def _has_terms(self, event: Event, number: int) -> bool:
        step = self._plan.steps[number]
        repeat = step.terms.get("repeat", 0)
        is_due = event.repeat == repeat or (step.times is None and event.repeat > repeat)
        return is_due and {key: x for key, x in step.terms.items() if key != "repeat"} == event.terms

    def _has_operands(self, event: Event, number: int) -> bool:
        allowed = self._plan.steps[number].operands
        return len(allowed) == len(event.operands) and not any(
            set(x.names).isdisjoint(names) for x, names in zip(event.operands, allowed)
        )

    def _has_rows(self, event: Event, number: int) -> bool:
        return "rows" not in self._plan.fixed or list(event.rows) == self._plan.steps[number].rows

    def _has_program(self, event: Event, number: int) -> bool:
        run, program = event.computation, self._plan.steps[number].program
        if not (run and program):
            return run is program
        if (number, run.identity) not in self._fitting and self._fits(run, program):
            self._fitting.add((number, run.identity))
        return (number, run.identity) in self._fitting

    def _fits(self, run: Computation, program: Program) -> bool:
        """At another size, the function is traced again at the reviewed one.

        It could tell the two apart and behave for that one alone. So its code must then be the same too.
        """
        if run.results != program.results or (run.types != program.types and run.code() != program.code):
            return False
        outline = run.outline(program.types, program.any_steps)
        return bool(outline and outline.digest == program.outline and self._has_numbers(outline, program))

    def _has_numbers(self, outline: Outline, program: Program) -> bool:
        values = {str(i): x.value for i, x in enumerate(outline.numbers)}
        changes = self._counts | {(length, values.get(place)) for place, length in program.lengths.items()}
        places = {*program.lengths, *program.tied, *map(str, program.free)}
        return program.numbers == plans.numbers_digest(
            outline, set(map(int, places & values.keys()))
        ) and all(
            x == values.get(place) or (x, values.get(place)) in changes for place, x in program.tied.items()
        )

    def _other_terms(self, event: Event, steps: Sequence[Step]) -> str:
        def differences(step: Step) -> list[str]:
            return [key for key, x in event.terms.items() if step.terms.get(key) != x]

        if event.kind == "input":
            steps = [x for x in steps if not {"owner", "number"} & set(differences(x))]
        keys = differences(nearest := min(steps, key=lambda x: len(differences(x)))) if steps else []
        if not keys:
            return f"it has no such {event.name}"
        theirs, ours = _first_difference(nearest.terms.get(keys[0]), event.terms[keys[0]])
        return (
            f"this {event.name} has {ours} for its {keys[0]}, and the plan's at {nearest.where} has {theirs}"
        )

    def _other_program(self, event: Event, steps: Sequence[Step]) -> str:
        ours, theirs = plans.versions(), self._plan.versions
        changed = ", ".join(f"{name} {theirs.get(name)}" for name in ours if ours[name] != theirs.get(name))
        return (
            f"this {event.name} does not compute what the one at {steps[0].where} did: its function or a "
            "public value differs" + f". The plan was made with {changed}, which may be why" * bool(changed)
        )

    def _refusal(self, fault: str, event: Event | None = None) -> ApprovalError:
        what = f"{event.where}: {self._path} does not allow this" if event else f"{self._path} does not apply"
        return ApprovalError(printable(f"{what}: {fault}. If the change is meant, review the script again"))


def _first_difference(theirs: Any, ours: Any) -> tuple[Any, Any]:
    """Of two long lists, the first items that differ."""
    if isinstance(theirs, list) and isinstance(ours, list) and len(repr((theirs, ours))) > 100:
        return next((a, b) for a, b in zip([*theirs, "no more"], [*ours, "no more"]) if a != b)
    return theirs, ours
