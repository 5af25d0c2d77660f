"""SPU's simulator."""

from collections.abc import Callable, Sequence
from typing import Any

import jax

from spu_kernels.compat.arguments import as_arrays, shapes_of, split_static
from spu_kernels.compat.options import RuntimeConfig
from spu_kernels.compat.settings import Settings, notice_compiler_options, notice_ignored
from spu_kernels.compat.unit import SimulatedUnit


class Simulator:
    """Stands in for SPU's simulator, with every party in this process.

    Args:
        wsize: The number of parties.
        rt_config: A `RuntimeConfig`, ours or SPU's.
        **options: The options of `simulate`, such as `check`.
    """

    def __init__(self, wsize: int, rt_config: Any, **options: Any) -> None:
        self.wsize, self.rt_config = wsize, rt_config
        settings = Settings.read(rt_config)
        self._options = settings.session_options(options)
        self._roles = settings.simulated_roles([f"party{rank}" for rank in range(wsize)], None, self._options)
        notice_ignored(settings.ignored)

    @classmethod
    def simple(cls, wsize: int, prot: Any, field: Any, **options: Any) -> "Simulator":
        """Makes a simulator from a protocol and a field.

        Args:
            wsize: The number of parties.
            prot: A `ProtocolKind`.
            field: A `FieldType`.
            **options: The options of `simulate`.
        """
        return cls(wsize, RuntimeConfig(prot, field), **options)


def sim_jax(
    sim: Simulator, fun: Callable[..., Any], static_argnums: int | Sequence[int] = (), copts: Any = None
) -> "SimulatedFunction":
    """Wraps a function so that it runs on secret shares and returns NumPy arrays.

    Args:
        sim: The simulator.
        fun: A JAX function.
        static_argnums: The positions of its public arguments. The others are secret.
        copts: SPU's compiler options, which have no effect.
    """
    notice_compiler_options(copts)
    return SimulatedFunction(sim, fun, static_argnums)


class SimulatedFunction:
    def __init__(self, sim: Simulator, fun: Callable[..., Any], static_argnums: int | Sequence[int]) -> None:
        self._sim, self._fun, self._static_argnums = sim, fun, static_argnums

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        function, operands = split_static(self._fun, args, kwargs, numbers=self._static_argnums)
        arrays, tree = jax.tree.flatten(as_arrays(operands))
        shapes = shapes_of(arrays)
        self._last_call = function, jax.tree.unflatten(tree, shapes)
        unit = SimulatedUnit(*self._sim._roles, self._sim._options)
        owner = unit.parties[0]
        shared = jax.tree.unflatten(tree, unit.share(owner, arrays, shapes))
        return unit.reveal(unit.run(function, *shared), to=owner)

    @property
    def pphlo(self) -> str:
        """The program of the last call, which here is a jaxpr."""
        function, shapes = self._last_call
        return str(jax.make_jaxpr(function)(*shapes))
