"""Calls whose arguments are all secret unless marked public."""

import functools
from collections.abc import Callable
from typing import Any

import jax

from spu_kernels.options import Options
from spu_kernels.sessions import simulate
from spu_kernels.shared import is_public_marker


def with_secrets(arguments: Any, share: Callable[[list[Any]], list[Any]]) -> Any:
    """The pytree with `share(arrays)` in place of its arrays and numbers. Text stays as it is."""
    leaves, tree = jax.tree.flatten(arguments, is_leaf=is_public_marker)
    is_data = [hasattr(leaf, "shape") or isinstance(leaf, int | float | complex) for leaf in leaves]
    shared = iter(share([leaf for leaf, secret in zip(leaves, is_data) if secret]))
    return jax.tree.unflatten(
        tree, [next(shared) if secret else leaf for leaf, secret in zip(leaves, is_data)]
    )


def secure(function: Callable[..., Any], /, **options: Any) -> Callable[..., Any]:
    """`function`, simulated on secret shares of its arguments, with its results revealed."""
    owner = Options.parse(**options).parties[0]

    @functools.wraps(function, updated=())
    def simulated(*args: Any, **kwargs: Any) -> Any:
        with simulate(**options) as mpc:
            args, kwargs = with_secrets((args, kwargs), lambda arrays: mpc.input(owner, lambda: arrays))
            return mpc.reveal(mpc.run(function, *args, **kwargs), to=owner)

    return simulated
