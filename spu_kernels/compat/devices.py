"""`ppd`'s devices. Each leaf of a function's result is an object, which stays where it was computed."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np

from protocols.errors import UnsupportedError
from spu_kernels.compat.arguments import as_arrays, split_static
from spu_kernels.compat.hosts import Hosts, SimulatedHosts
from spu_kernels.compat.settings import notice_compiler_options
from spu_kernels.compat.unit import Unit


@dataclass(frozen=True, eq=False)
class Object:
    device: "PYU | SPU"
    _value: Any = field(repr=False)  # of a PYU: None at the other nodes

    @property
    def shape(self) -> tuple[int, ...]:
        return self.device.describe([self._value])[0].shape

    @property
    def dtype(self) -> np.dtype:
        return self.device.describe([self._value])[0].dtype


class _Device:
    def __init__(self, name: str, hosts: Hosts | SimulatedHosts) -> None:
        self.name, self._hosts = name, hosts

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name})"

    def replace(self, leaves: list[Any], convert: Callable[[list[Any]], list[Any]]) -> list[Any]:
        """`leaves` with this device's objects converted, all in one call, and each once."""
        ours = list(
            dict.fromkeys(leaf for leaf in leaves if isinstance(leaf, Object) and leaf.device is self)
        )
        converted = dict(zip(ours, convert([each._value for each in ours])))
        return [converted.get(leaf, leaf) if isinstance(leaf, Object) else leaf for leaf in leaves]

    def close(self) -> None:
        self._hosts.close()

    def _place(self, operands: Any) -> Any:
        """A pytree with each object's value on this device."""
        leaves, tree = jax.tree.flatten(operands)
        for source in dict.fromkeys(leaf.device for leaf in leaves if isinstance(leaf, Object)):
            if source._hosts is not self._hosts:
                raise UnsupportedError(f"an object on {source.name} dates from before the last ppd.init")
            leaves = source.replace(leaves, functools.partial(self._fetch, source))
        return jax.tree.unflatten(tree, leaves)

    def _fetch(self, source: "PYU | SPU", values: list[Any]) -> list[Any]:
        raise NotImplementedError


class PYU(_Device):
    """One node, which computes in the clear."""

    def __init__(self, name: str, hosts: Hosts | SimulatedHosts, owner: str) -> None:
        super().__init__(name, hosts)
        self.owner = owner

    def __call__(self, fn: Callable[..., Any], like: Any = None) -> Callable[..., Any]:
        """`fn` runs at the owner only. Real peers need `like` for a result beyond dicts, lists and tuples."""

        def call(*args: Any, **kwargs: Any) -> Any:
            args, kwargs = self._place((args, kwargs))
            result = self._hosts.at(self.owner, lambda: fn(*args, **kwargs))
            leaves, tree = self._hosts.flatten(self.owner, result, like)
            return jax.tree.unflatten(tree, [Object(self, leaf) for leaf in leaves])

        return call

    def describe(self, values: list[Any]) -> list[Any]:
        return self._hosts.shapes(self.owner, values)

    def broadcast(self, values: list[Any]) -> list[Any]:
        return [self._hosts.broadcast(self.owner, value) for value in values]

    def _fetch(self, source: "PYU | SPU", values: list[Any]) -> list[Any]:
        if isinstance(source, PYU):
            return [self._hosts.send(source.owner, self.owner, value) for value in values]
        return source.unit.reveal(values, to=self.owner) or [None] * len(values)


class SPU(_Device):
    """Several nodes, which compute on shares."""

    def __init__(self, name: str, hosts: Hosts | SimulatedHosts, unit: Unit) -> None:
        super().__init__(name, hosts)
        self.unit = unit

    def __call__(
        self, fn: Callable[..., Any], static_argnums: int | Sequence[int] = (), copts: Any = None
    ) -> Callable[..., Any]:
        """An argument that is on no device comes from the script, which every node has: it is public."""
        notice_compiler_options(copts)

        def call(*args: Any, **kwargs: Any) -> Any:
            function, operands = split_static(fn, args, kwargs, numbers=static_argnums)
            operands = jax.tree.map(
                lambda leaf: leaf if isinstance(leaf, Object) else as_arrays(leaf), operands
            )
            return jax.tree.map(
                lambda leaf: Object(self, leaf), self.unit.run(function, *self._place(operands))
            )

        return call

    def describe(self, values: list[Any]) -> list[Any]:
        return values

    def broadcast(self, values: list[Any]) -> list[Any]:
        return self.unit.reveal(values)

    def close(self) -> None:
        self.unit.close()
        super().close()

    def _fetch(self, source: "PYU | SPU", values: list[Any]) -> list[Any]:
        if source is self:
            return values
        if isinstance(source, SPU):
            raise UnsupportedError(f"an object cannot move from {source.name} to {self.name}, as in SPU")
        arrays = self._hosts.at(source.owner, lambda: as_arrays(values))
        return self.unit.share(source.owner, arrays, source.describe(values))
