"""The primitives that draw secret randomness. Unlike any other, each gives a new value every time it runs.

Their effect keeps JAX and the passes from merging, moving or repeating them. They exist only in a secure run:
in the clear, whoever ran them would know the result.
"""

import operator
from collections.abc import Sequence
from typing import Any, NoReturn

import jax
import numpy as np
from jax.interpreters import batching, mlir, partial_eval

from protocols.errors import UnsupportedError
from protocols.noise import Noise
from spu_kernels.versions import Primitive

DRAWS = frozenset({"dp_noise", "secret_key"})

# Only these rules are asked about a primitive that has no batched operand. Old versions of JAX have none.
_BATCHERS = getattr(batching, "fancy_primitive_batchers", None)
# JAX has no public way to declare an effect that loops and derivatives allow, so this borrows one.
_EFFECTS = frozenset(jax.make_jaxpr(lambda: jax.debug.callback(lambda: None))().effects)
_ANCHOR = np.zeros(1, bool)  # a kernel finds its context in an operand, and so does a loop around it


def _outside_a_run(*_: Any, **__: Any) -> NoReturn:
    raise UnsupportedError(
        "secret randomness exists only inside a function that `mpc.run` or `sk.secure` runs: here, this "
        "process would know it"
    )


def _differentiated(*_: Any, **__: Any) -> NoReturn:
    raise UnsupportedError(
        "to differentiate this, JAX may move secret randomness out of a loop, whose steps would then share "
        "it. Draw it outside the function that is differentiated, and pass it in"
    )


def _define(name: str) -> Any:
    primitive = Primitive(name)

    def batch(axis: Any, operands: Sequence[Any], _: Any, *, shape: Any, **parameters: Any) -> Any:
        return primitive.bind(*operands, shape=(axis.size, *shape), **parameters), 0

    primitive.def_impl(_outside_a_run)
    primitive.def_effectful_abstract_eval(
        lambda _, *, shape, dtype, **__: (jax.core.ShapedArray(shape, dtype), _EFFECTS)
    )
    mlir.register_lowering(primitive, _outside_a_run)
    partial_eval.custom_partial_eval_rules[primitive] = _differentiated
    if _BATCHERS is not None:
        _BATCHERS[primitive] = batch
    return primitive


_noise, _key = _define("dp_noise"), _define("secret_key")


def require_independent_draws() -> None:
    """For a draw that the user's function may transform."""
    if _BATCHERS is None:
        raise UnsupportedError(
            f"secret randomness in a function needs a newer JAX than {jax.__version__}, whose vmap would "
            "give every element the same"
        )


def noise(law: Noise, shape: Sequence[int], dtype: Any) -> Any:
    """Integers of a dtype that the caller knows to be wide enough."""
    return _noise.bind(
        _ANCHOR, shape=tuple(map(operator.index, shape)), dtype=np.dtype(dtype), **law._asdict()
    )


def random_key() -> jax.Array:
    """Returns a JAX key that no party knows, inside a secure function. Every call gives another.

    Whatever `jax.random` draws from it stays secret. JAX's keys have 64 bits, so take the noise for
    differential privacy from `sk.dp`, which is also far cheaper.
    """
    require_independent_draws()
    words = _key.bind(_ANCHOR, shape=(2,), dtype=np.dtype(np.uint32))
    return jax.random.wrap_key_data(words, impl="threefry2x32")
