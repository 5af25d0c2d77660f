"""Everything that can go wrong, in the terms that users see."""

import contextlib
from collections.abc import Iterator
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
