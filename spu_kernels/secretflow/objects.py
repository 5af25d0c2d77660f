"""Shared values as SecretFlow sees them, and the transfers that make them."""

import functools
import typing
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NoReturn

import jax
import secretflow as sf
from secretflow.device import DeviceType, PYUObject, SPUObject
from secretflow.device.device.base import register_to
from secretflow.distributed.fed import FedObject

from protocols.errors import ConfigError, UnsupportedError
from spu_kernels.compat.arguments import as_arrays, shapes_of
from spu_kernels.compat.unit import Unit
from spu_kernels.hlo.primitives import reveal
from spu_kernels.runtime.polling import jointly
from spu_kernels.runtime.storage import export_shares, import_shares
from spu_kernels.secretflow import driver


class Kind(IntEnum):
    """SecretFlow finds a transfer by the number of its source and the name of its target."""

    SPU_KERNELS = DeviceType.SPU.value


class Holder(typing.Protocol):
    """What an object needs of its device."""

    _unit: Unit


class Object(SPUObject):
    """A pytree of shared or public arrays. A real party holds only its own shares of it."""

    device: Holder

    def __init__(self, device: Holder, value: Any) -> None:
        # `sf.reveal` insists on a FedObject here, and hands it back to `Device.outfeed_shares`.
        super().__init__(device, meta=None, shares_name=[FedObject("", "", 0, value)])
        self._value = value

    def __del__(self) -> None:
        """Shares go with their last reference. `SPUObject` would call its actors here."""

    def to(self, device: Any, config: Any = None) -> Any:
        if device is self.device:
            return self
        if isinstance(device, sf.PYU):
            return driver.hold(device.party, self.device._unit.reveal(self._value, to=device.party))
        if device.device_type is Kind.SPU_KERNELS:
            return Object(device, self._move(device))
        refuse_conversion()

    def _move(self, device: Holder) -> Any:
        source, target = self.device._unit, device._unit
        if source.parties != target.parties:
            raise UnsupportedError("shares move only between devices that have the same parties")
        leaves, structure = jax.tree.flatten(self._value)
        files = source.among_members(
            "move its shares", lambda session: export_shares(session._engine, leaves)
        )
        moved = target.among_members(
            "move its shares", lambda session: import_shares(session._engine, files or {})
        )
        return jax.tree.unflatten(structure, moved or leaves)


@register_to(DeviceType.PYU, Kind.SPU_KERNELS)
def share(held: PYUObject, device: Holder, spu_vis: str = "secret") -> Object:
    if spu_vis not in ("secret", "public"):
        raise ConfigError(f"`spu_vis` must be 'secret' or 'public', not {spu_vis!r}")
    owner = held.device.party

    def prepare() -> tuple[Any, Any]:
        arrays = as_arrays(driver.content(held))
        return arrays, shapes_of(arrays)

    # Not as a PYU's task: SecretFlow would send its error's text to every party, and then stop them all.
    with driver.recovering():
        arrays, own = jointly(functools.partial(driver.gather, speakers=[owner]), "share its input", prepare)
    shapes, structure = jax.tree.flatten(sf.reveal(driver.hold(owner, own)))
    leaves = device._unit.share(owner, jax.tree.leaves(arrays), shapes)
    if spu_vis == "public":
        leaves = device._unit.run(reveal, leaves)
    return Object(device, jax.tree.unflatten(structure, leaves))


@register_to(DeviceType.HEU, Kind.SPU_KERNELS)
@register_to(DeviceType.SPU, Kind.SPU_KERNELS)
def refuse_conversion(*_: Any, **__: Any) -> NoReturn:
    raise UnsupportedError(
        "values on this device do not convert to or from HEU, TEEU or sf.SPU: keep that step on sf.SPU, "
        "or pass through a PYU whose party may see the value"
    )


@jax.tree_util.register_pytree_node_class
@dataclass(eq=False)
class Opening:
    """A pytree with no leaves, which opens a value to everyone when it has been rebuilt `rebuilds` times.

    `sf.reveal` returns the tree that it rebuilds around the leaves that libspu reconstructs. SecretFlow's
    HEU export asks for shares in the same way but never rebuilds, so it opens nothing.
    """

    device: Holder
    value: Any
    rebuilds: int

    def tree_flatten(self) -> tuple[tuple[()], "Opening"]:
        return (), self

    @classmethod
    def tree_unflatten(cls, opening: "Opening", _: Any) -> Any:
        if opening.rebuilds > 1:
            return cls(opening.device, opening.value, opening.rebuilds - 1)
        return opening.device._unit.reveal(opening.value)


class NoShares(list[Any]):
    """Empty. Only the HEU export looks inside."""

    __getitem__ = refuse_conversion
