"""Calls to JAX's public functions, and how each is judged against JAX itself."""

import contextlib
import importlib
from typing import Any, NamedTuple

import jax
import numpy as np

import spu_kernels as sk
from tests.support import assert_close

MODULES = ["numpy", "numpy.linalg", "numpy.fft", "lax", "lax.linalg", "nn", "scipy.special"]
_LARGEST = 2.0**24  # of a result that must come out right; a larger one may be a RangeError instead
_TRIED_OUTSIDE = 4  # points outside the domain of an elementwise function


class Call(NamedTuple):
    """NumPy arrays among the arguments are secret, and everything else is public."""

    module: str
    name: str
    args: tuple
    kwargs: dict
    elementwise: bool = False
    summary: Any = None  # of a result that is not unique, such as eigenvectors

    @property
    def title(self):
        return f"jax.{self.module}.{self.name}"

    @property
    def function(self):
        """None if this version of JAX lacks it."""
        return vars(importlib.import_module(f"jax.{self.module}")).get(self.name)

    def split(self):
        """A function of the secret arrays alone, and those arrays."""
        leaves, tree = jax.tree.flatten((self.args, self.kwargs))

        def of_secrets(*secrets):
            rest = iter(secrets)
            args, kwargs = tree.unflatten(next(rest) if isinstance(x, np.ndarray) else x for x in leaves)
            result = self.function(*args, **kwargs)
            return self.summary(result) if self.summary else result

        return of_secrets, [x for x in leaves if isinstance(x, np.ndarray)]


class Table(list):
    def __init__(self, module):
        self.module = module

    def add(self, names, *args, summary=None, **kwargs):
        self.extend(Call(self.module, name, args, kwargs, summary=summary) for name in names.split())

    def elementwise(self, names, *args, **kwargs):
        """On every combination of the arrays' elements, inside the function's domain or not."""
        grids = iter(np.meshgrid(*(x for x in args if isinstance(x, np.ndarray))))
        args = tuple(next(grids).ravel() if isinstance(x, np.ndarray) else x for x in args)
        self.extend(Call(self.module, name, args, kwargs, elementwise=True) for name in names.split())


def _is_in_range(results):
    """For each point, whether all that JAX gave for it is a number of an ordinary size."""
    leaves = map(np.asarray, jax.tree.leaves(results))
    return np.all([(abs(x.astype(complex)) < _LARGEST) | (x.dtype.kind in "iu") for x in leaves], 0)


def judge(call, narrow=False, **options):
    """Passes if fixed point gives JAX's answer. Where that is NaN or out of range, a RangeError passes too.

    For a function with a `narrow` domain each point is tried alone. Any may raise, but not all.
    """
    function, arrays = call.split()
    plain, secure = jax.jit(function), sk.secure(function, numbers="fixed", **options)
    if narrow:
        doubtful = np.arange(0, len(arrays[0]), len(arrays[0]) // 18 + 1)
    elif call.elementwise:
        inside = _is_in_range(plain(*arrays))
        assert inside.any()
        safe = [np.where(inside, x, x[np.argmax(inside)]) for x in arrays]
        assert_close(secure(*safe), plain(*safe))
        doubtful = np.flatnonzero(~inside)
        doubtful = doubtful[:: len(doubtful) // _TRIED_OUTSIDE + 1]
    else:
        assert_close(secure(*arrays), plain(*arrays))
        return
    answered = not narrow
    for index in doubtful:
        point = [np.full_like(x, x[index]) for x in arrays]
        with contextlib.suppress(sk.RangeError):
            assert_close(secure(*point), plain(*point))
            answered = True
    assert answered, "every point raised"
