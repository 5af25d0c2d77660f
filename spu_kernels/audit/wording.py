"""A plan in plain words."""

import textwrap
from collections.abc import Iterator, Sequence

from spu_kernels.audit.disclosures import Disclosure
from spu_kernels.audit.plans import Plan, Step

_WIDTH = 110
_LEVELS = {
    "rows": "It is row by row",
    "single rows": "It is made from single rows or numbers",
    "groups": "It is by group",
    "total": "It is a total",
}


def printable(text: str) -> str:
    """So that no name can start a line of its own, or steer a terminal."""
    return "".join(x if x.isprintable() else ascii(x)[1:-1] for x in text)


def report(plan: Plan) -> str:
    found = [(step, x) for step in plan.steps for x in step.disclosures]
    inputs = [(step, x) for step, x in found if step.kind in ("input", "load")]
    others = [(step, x) for step, x in found if step.kind not in ("input", "load")]
    lines = [printable(f"{plan.script['path']}, between {_and(plan.session['parties'])}"), "", "Inputs"]
    for step, item in inputs:
        lines += _entry(
            "  ", f"{item.where}: {item.inputs[0]}{_times(step)}", [f"Every party learns {item.what}."]
        )
    lines += ["", "Disclosures"]
    for step, item in others:
        title = f"{item.where}: {_title(item, plan.session['parties'])}{_times(step)}"
        lines += _entry("! " if item.rows_of or item.public_noise else "  ", title, list(_sentences(item)))
    lines += ["  None."] * (not others)
    for sentence in _summary(plan, [x for _, x in others]):
        lines += ["", *textwrap.wrap(printable(sentence), _WIDTH)]
    return "\n".join(lines)


def _entry(mark: str, title: str, sentences: Sequence[str]) -> list[str]:
    wrapper = textwrap.TextWrapper(_WIDTH, " " * 6, " " * 6, break_long_words=False, break_on_hyphens=False)
    return [mark + printable(title), *(line for x in sentences for line in wrapper.wrap(printable(x)))]


def _and(names: Sequence[str]) -> str:
    return f"{', '.join(names[:-1])} and {names[-1]}" if len(names) > 1 else "".join(names)


def _times(step: Step) -> str:
    return ", any number of times" if step.times is None else f", {step.times:,} times" * (step.times > 1)


def _title(item: Disclosure, parties: Sequence[str]) -> str:
    if item.way == "save":
        return "each party saves its shares"
    receivers = "every party" if list(item.receivers) == list(parties) else _and(item.receivers)
    return f"{receivers} learns" + f", by {item.way}" * (item.way != "bit")


def _sentences(item: Disclosure) -> Iterator[str]:
    yield (
        f"{item.what[0].upper()}{item.what[1:]}."
        if item.what.startswith(("a ", "one ", "which "))
        else item.what
    )
    sources = f"depends on {_and(item.inputs) or 'no input'}"
    if item.way == "bit":
        yield f"It {sources}."
        return
    noise = "It is noised by sk.dp" if item.noised else "It is not noised"
    if item.not_noised:
        noise = f"Noise is added to {_and(item.noised)}, and not to {_and(item.not_noised)}"
    yield f"{_LEVELS.get(item.level, f'It is by {item.level}')}, and {sources}. {noise}."
    if item.level == "groups" and (item.not_noised or not item.noised):
        yield "It has no min_size, so a group may be a single row."
    if item.way == "save":
        yield "Nobody learns it now. All the files together give it away, and a later job can reveal it."
    if item.rows_of:
        yield f"ROW-LEVEL DATA from {_and(item.rows_of)} goes to another party."
    for where in item.public_noise:
        yield f"PUBLIC NOISE is added at {where}. Every party knows its key, and can subtract it."


def _summary(plan: Plan, disclosures: Sequence[Disclosure]) -> Iterator[str]:
    count = sum(bool(x.rows_of) for x in disclosures)
    yield f"Disclosures that give row-level data to another party: {count or 'none'}."
    yield (
        "Every party also learns the program and its public values. Sorts and joins open only shuffled "
        "positions, which do not depend on the data."
        + " Whoever receives a result learns one more bit: whether it was withheld for an overflow, a zero "
        "divisor or dropped digits." * bool(plan.session["guard"])
    )
    rows = "these numbers of rows only" if "rows" in plan.fixed else "any number of rows"
    steps = "these numbers of steps only" if "steps" in plan.fixed else "any number of steps in a loop"
    programs = [step.program for step in plan.steps if step.program]
    is_noised = "steps" not in plan.fixed and not all(x.any_steps for x in programs)
    yield f"As a plan, this allows {rows}, and {steps}{' that draws no secret noise' * is_noised}."
    if loose := sorted({x.where for x in plan.steps if x.program and x.program.free}):
        yield f"Some public values change from step to step at {_and(loose)}. It allows any values there."
    if tied := sorted({x.where for x in plan.steps if x.program and x.program.tied}):
        yield f"A public value at {_and(tied)} equals a number of rows or steps. It may change as that does."
    if cut := sorted({x.where for x in plan.steps if "*" in repr(x.operands)}):
        yield f"A loop takes batches of an array at {_and(cut)}. It allows any rows there, even a single one."
