"""Calls whose arguments are all secret unless marked public."""

import functools
from collections.abc import Callable
from typing import Any

import jax

from spu_kernels.compiler import pipeline
from spu_kernels.options import Options
from spu_kernels.report.cost import Cost
from spu_kernels.report.profile import Run
from spu_kernels.runtime.calls import placeholder, trace
from spu_kernels.runtime.engine import Engine
from spu_kernels.runtime.launcher import launcher_of_script
from spu_kernels.runtime.sessions import Session, parse, simulated_engine
from spu_kernels.runtime.shared import is_public_marker


def with_secrets(args: Any, kwargs: Any, share: Callable[[list[Any], list[str]], list[Any]]) -> Any:
    """Both, with `share(arrays, names)` in place of their arrays and numbers. Text stays as it is."""
    leaves, tree = jax.tree_util.tree_flatten_with_path((args, kwargs), is_leaf=is_public_marker)
    data = {
        path: leaf
        for path, leaf in leaves
        if hasattr(leaf, "shape") or isinstance(leaf, int | float | complex)
    }
    names = [f"argument {jax.tree_util.keystr(path[1:])}" for path in data]
    shared = dict(zip(data, share(list(data.values()), names)))
    return jax.tree.unflatten(tree, [shared.get(path, leaf) for path, leaf in leaves])


def secure(function: Callable[..., Any], /, **options: Any) -> Callable[..., Any]:
    """Wraps a function so that it runs in simulation, on secret shares of its arguments.

    Args:
        function: A JAX function. Its arrays and numbers are secret unless `public` marks them.
        **options: The options of `simulate`.

    Returns:
        A function that takes the same arguments and returns the revealed results as NumPy arrays.
    """
    owner = Options.parse(**options).parties[0]

    @functools.wraps(function, updated=())
    def simulated(*args: Any, **kwargs: Any) -> Any:
        # All its data is this process's own, so it has nothing to review, approve or record.
        launcher, parsed = launcher_of_script(), parse(options)
        with Session(
            Engine(parsed) if launcher.review else simulated_engine(parsed), launcher.observer
        ) as mpc:
            args, kwargs = with_secrets(
                args, kwargs, lambda arrays, names: mpc._share(owner, lambda: arrays, None, names)
            )
            return mpc.reveal(mpc.run(function, *args, **kwargs), to=owner)

    return simulated


def cost(function: Callable[..., Any], /, *args: Any, prepared: bool = False, **options: Any) -> Cost:
    """Predicts what a run of a function sends. It reads only shapes and dtypes, and runs nothing.

    Args:
        function: A JAX function.
        *args: Its arguments, or a `jax.ShapeDtypeStruct` for each. They are secret unless `public` marks
            them.
        prepared: Whether to count a run that `Session.prepare` has made ready, from when its inputs exist.
        **options: The options of `simulate`.

    Returns:
        The rounds and bytes. Printing the result shows which lines cause them.
    """
    parsed = parse(options | {"check": False})
    placeholder_for = functools.partial(placeholder, settings=parsed.settings)
    args, kwargs = with_secrets(args, {}, lambda *named: list(map(placeholder_for, *named)))
    call = trace(function, args, kwargs, parsed.ring)
    return Cost([Run(pipeline.compile_once(call.request(parsed, prepared)).compiled.program, parsed)])
