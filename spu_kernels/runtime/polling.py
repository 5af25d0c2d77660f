"""Steps that may fail at one party. All then raise, and so stay in step.

The others learn the class of the error, and never its text.
"""

import builtins
from collections.abc import Callable, Mapping
from typing import TypeVar

from protocols import errors
from protocols.errors import PartyError

_Result = TypeVar("_Result")
Notes = Mapping[str, bytes]  # by party
# Called at every party with a task and its own note. Each gets the notes of all.
Gather = Callable[[str, bytes], Notes]

_FAILED = b"\xff"  # no text starts so
_CLASSES = {
    name: kind
    for name, kind in (vars(builtins) | vars(errors)).items()
    if isinstance(kind, type) and issubclass(kind, Exception) and "Group" not in name
}


def class_name(error: Exception) -> str:
    """Of the nearest class that every party is sure to have."""
    return next(kind.__name__ for kind in type(error).__mro__ if _CLASSES.get(kind.__name__) is kind)


def relayed(party: str, task: str, name: str) -> PartyError:
    """It is of the named class too, so that one `except` clause catches it at every party."""
    kind = _CLASSES.get(name, Exception)
    return errors.also(PartyError, kind)(
        f"{party} could not {task}: {kind.__name__}. The reason is in the error raised there"
    )


def poll(
    exchange: Callable[[Notes], Notes],
    answers: Mapping[str, Callable[[], bytes | None]],
    task: str,
    undo: Callable[[], None] = lambda: None,
) -> Notes:
    """Every party's answer, given the local ones. If one cannot give it, all `undo` theirs and raise."""
    own, failures = {}, []
    for party, answer in answers.items():
        try:
            own[party] = answer() or b""
        except Exception as error:
            own[party] = _FAILED + class_name(error).encode()
            failures.append(error)
    notes = exchange(own)
    failed = {
        party: note[1:].decode(errors="replace") for party, note in notes.items() if note[:1] == _FAILED
    }
    if not (failed or failures):
        return notes
    undo()
    # A party that has only heard of the failure is not its cause.
    causes = [party for party in failed if failed[party] != PartyError.__name__] or list(failed)
    raise failures[0] if failures else relayed(" and ".join(causes), task, failed[causes[0]])


def jointly(gather: Gather, task: str, work: Callable[[], _Result]) -> _Result:
    """This party's `work()`, once every party's has succeeded."""
    results: list[_Result] = []
    poll(lambda own: gather(task, own[""]), {"": lambda: results.append(work())}, task)
    return results[0]
