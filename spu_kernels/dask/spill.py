"""Shares between sessions of one party. They wait in sealed files, and Dask carries only what is public."""

import contextlib
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

import hal
from protocols.errors import ConfigError
from protocols.runtime import Shape, compact
from spu_kernels.compiler.arrays import ArrayType
from spu_kernels.dask.sealing import Key, Seal
from spu_kernels.runtime.engine import Engine, Stored
from spu_kernels.runtime.error_bits import Evidence, union
from spu_kernels.runtime.shared import Shared


class _Array(NamedTuple):
    number: int  # in the file
    dtype: np.dtype[Any]
    stored_shape: Shape  # before it was broadcast
    shape: Shape


@dataclass(frozen=True)
class _Label:
    type: ArrayType
    layout: hal.Layout
    serial: Hashable
    arrays: dict[int, list[_Array | None]]  # that each local party holds, by rank
    hazards: dict[int, int]  # by the number of their evidence
    undefined: "_Label | None"


@dataclass(frozen=True)
class SpillFile:
    """A pytree of shared and public values. The names of its folder and file are the same at every party."""

    path: Path
    seal: Seal
    tree: Any
    leaves: list[Any]
    evidence: list[Evidence]  # with places in the file for shares

    @classmethod
    def pack(cls, engine: Engine, value: Any, path: Path) -> "SpillFile":
        leaves, tree = jax.tree.flatten(value)
        buffers: list[memoryview] = []

        def enter(array: Any) -> _Array:
            stored = compact(np.asarray(array))
            buffers.append(stored.ravel().view(np.uint8).data)
            return _Array(len(buffers) - 1, stored.dtype, stored.shape, np.shape(array))

        values = [leaf._stored for leaf in leaves if isinstance(leaf, Shared)]
        engine.identify(values)
        engine.finish_tests(hazards := union(x.hazards for x in values))
        numbers = {each: number for number, each in enumerate(hazards)}
        evidence = [
            replace(x, shares={rank: [[enter(own)]] for rank, [[own]] in x.shares.items()}) for x in hazards
        ]

        def label(leaf: Shared) -> _Label:
            stored, marks = leaf._stored, leaf._undefined
            arrays = {
                rank: [x if x is None else enter(x) for x in own] for rank, own in stored.shares.items()
            }
            own = {numbers[each]: members for each, members in stored.hazards.items()}
            undefined = None if marks is None else label(marks)
            return _Label(leaf._type, stored.layout, stored.serial, arrays, own, undefined)

        leaves = [label(x) if isinstance(x, Shared) else x for x in leaves]
        with reporting("write", path), path.open("xb") as file:
            return cls(path, Key(engine.sealing_key).seal(buffers, file.write), tree, leaves, evidence)

    def open(self, engine: Engine) -> Any:
        with reporting("read", self.path), self.path.open("rb") as file:
            buffers = Key(engine.sealing_key).open(self.seal, file.read, str(self.path))

        def array(x: _Array) -> np.ndarray:
            return np.broadcast_to(np.ndarray(x.stored_shape, x.dtype, buffers[x.number]), x.shape)

        evidence = [
            replace(x, shares={rank: [[array(own)]] for rank, [[own]] in x.shares.items()})
            for x in self.evidence
        ]

        def stored(label: _Label) -> Stored:
            held = {
                rank: [None if x is None else array(x) for x in own] for rank, own in label.arrays.items()
            }
            # Parties compare this before they compute, so shares of two attempts or values never meet.
            serial = self.path.parent.name, self.path.name, label.serial
            marks = stored(label.undefined) if label.undefined else None
            hazards = {evidence[number]: members for number, members in label.hazards.items()}
            return Stored(label.layout, held, engine, serial, hazards, marks)

        leaves = [
            Shared(x.type, stored(x), "a partition") if isinstance(x, _Label) else x for x in self.leaves
        ]
        return jax.tree.unflatten(self.tree, leaves)


@contextlib.contextmanager
def reporting(action: str, path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ConfigError(
            f"cannot {action} {path}: {error.strerror}. A party's script and all its workers must see "
            "`folder` at one path, as one user"
        ) from None
