"""The public numbers that a guarantee rests on."""

import math
from numbers import Integral, Real
from typing import Any

import jax
import numpy as np

from protocols.errors import UnsupportedError


def public_number(value: Any) -> float:
    """NaN, which fails every test of a range, if it is none."""
    is_array = isinstance(value, np.ndarray | jax.Array) and not isinstance(value, jax.core.Tracer)
    value = value.item() if is_array and not value.shape else value
    return float(value) if isinstance(value, Real) and not isinstance(value, bool) else math.nan


def positive(argument: str, value: Any) -> float:
    if not 0 < (number := public_number(value)) < math.inf:
        raise UnsupportedError(f"`{argument}` takes a public number above 0, not {value!r}")
    return number


def chance(argument: str, value: Any) -> float:
    if not 0 <= (number := public_number(value)) < 1:
        raise UnsupportedError(f"`{argument}` takes a public number from 0 to less than 1, not {value!r}")
    return number


def at_least_one(argument: str, value: Any) -> int:
    if not (isinstance(value, Integral) and public_number(value) >= 1):
        raise UnsupportedError(f"`{argument}` takes a public whole number from 1 up, not {value!r}")
    return int(value)
