"""Everything that can go wrong, in the terms that users see."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import TypeVar


class Error(Exception):
    """The base of every error that spu-kernels raises on purpose."""


class UnsupportedError(Error):
    """The program asks for something that cannot be done on secret values."""


class RangeError(Error):
    """A number does not fit the fixed-point encoding, or a result depends on one that did not."""

    is_private = False  # whether it tells of an error bit that the other parties have not seen


class PrecisionError(RangeError):
    """A result in floats needs digits that a matrix product has dropped."""


class PartyError(Error):
    """Another party failed, vanished or disagrees."""


class CheatingError(PartyError):
    """Some party has departed from the protocol. The session has ended, and nothing false was used."""


DEPARTED = "a party has departed from the protocol"


def party_error(reason: str) -> PartyError:
    """Of the class that its reason shows, which may have been passed on by other parties."""
    return (CheatingError if DEPARTED in reason else PartyError)(reason)


class Mismatch(CheatingError):
    """What one party has differs from what others have vouched for. It knows the parties by rank alone."""

    def __init__(self, finder: int, suspects: Sequence[int]) -> None:
        self._finder, self._suspects = finder, suspects
        super().__init__(DEPARTED)

    def named(self, parties: Sequence[str]) -> CheatingError:
        suspects = " and ".join(parties[rank] for rank in self._suspects)
        return CheatingError(
            f"{DEPARTED}: {parties[self._finder]} found that {suspects} disagree about a share"
        )


class ConfigError(Error):
    """An option, a cluster file or a share file is wrong."""


class ApprovalError(Error):
    """A step of the job is not in the plan that this party has approved."""


class PrecisionWarning(UserWarning):
    """Rounding to fixed point has ruined a result."""


_Ours = TypeVar("_Ours", bound=Error)


def also(ours: type[_Ours], other: type[Exception]) -> type[_Ours]:
    """One of our classes, which `except other` catches as well. It takes a message alone."""
    if issubclass(ours, other):
        return ours
    plain = {"__init__": Exception.__init__, "__str__": Exception.__str__, "__module__": __name__}
    return type(ours.__name__, (other, ours) if issubclass(other, ours) else (ours, other), plain)


@contextlib.contextmanager
def needing_extra(extra: str) -> Iterator[None]:
    """Around the import of a module that needs optional packages."""
    try:
        yield
    except ModuleNotFoundError as error:
        message = f'this needs {error.name}: pip install "spu-kernels[{extra}]"'
        raise also(ConfigError, ModuleNotFoundError)(message) from None
