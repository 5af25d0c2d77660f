"""The handles that users hold on arrays."""

import functools
import math
import operator
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from protocols.errors import UnsupportedError, also
from protocols.runtime import Shape
from spu_kernels.audit.events import Lineage
from spu_kernels.compiler.arrays import ArrayType
from spu_kernels.runtime.engine import Stored, digest
from spu_kernels.tables.tracing.axes import ONE_ROW

_UNKNOWN = Lineage()


class Shared:
    """An array that stays secret-shared. Its shape and dtype are public.

    Pass it to `Session.run` to compute with it, and to `Session.reveal` to read it. It has a `len`, and takes
    public indices by NumPy's rules.
    """

    def __init__(self, array_type: ArrayType, stored: Stored, origin: str = "an earlier result") -> None:
        self._type, self._stored = array_type, stored
        self._origin = origin  # what errors call it
        self._column: Any = None  # of a table, if it is one: that has all the digits
        self._lineage = _UNKNOWN  # which an audited session keeps

    @property
    def shape(self) -> Shape:
        """The length of each axis."""
        return self._type.shape

    @property
    def dtype(self) -> Any:
        """The dtype that it has once it is revealed."""
        return self._type.dtype

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def _session(self) -> Any:
        return self._stored.engine and self._stored.engine.session

    @functools.cached_property
    def _undefined(self) -> "Shared | None":
        """Where it is 0 / 0, if it may be anywhere."""
        marks = self._stored.undefined
        if marks is None:
            return None
        # Marks that follow from a fault are withheld with the value.
        return Shared(self._type.marks(), marks._replace(hazards=self._stored.hazards), self._origin)

    def _in_role(self, role: str) -> "Shared":
        copy = Shared(self._type._replace(role=role), self._stored, self._origin)
        copy._lineage = self._lineage
        return copy

    def __repr__(self) -> str:
        return f"Shared({self.dtype}{list(self.shape)})"

    def _repr_html_(self) -> str:
        return (
            f"<p><b>Secret array</b> <code>{self.dtype}{list(self.shape)}</code>. Reveal it to read it.</p>"
        )

    def __len__(self) -> int:
        if not self.shape:
            raise also(UnsupportedError, TypeError)(f"{self!r} has no axis, and so no length")
        return self.shape[0]

    def __iter__(self) -> Iterator["Shared"]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: Any) -> "Shared":
        """At a public index, by NumPy's rules. Each party cuts its own share, and nothing is sent."""
        parts = [_as_index(part) for part in (index if isinstance(index, tuple) else (index,))]
        try:
            shape = np.broadcast_to(False, self.shape)[tuple(parts)].shape
        except (IndexError, TypeError, ValueError) as error:
            raise also(UnsupportedError, type(error))(f"cannot index {self!r}: {error}") from None
        tail = self._stored.layout.shape[self.ndim :]  # the parts of a complex number or a key
        has_ellipsis = any(part is Ellipsis for part in parts)
        place = (*parts, *[slice(None)] * len(tail)) if has_ellipsis else (*parts, ...)

        def part_of(array: Any) -> Any:
            return array if array is None else np.asarray(array)[place]

        def cut(whole: Stored) -> Stored:
            return whole._replace(
                layout=whole.layout._replace(shape=(*shape, *tail)),
                shares={rank: list(map(part_of, own)) for rank, own in whole.shares.items()},
                # Parties that later compute with different pieces must find that out.
                serial=digest(repr((whole.serial, [_spelt(part) for part in parts])).encode()),
                undefined=whole.undefined and cut(whole.undefined),
                owned=whole.owned and (whole.owned[0], part_of(whole.owned[1])),
            )

        stored = cut(self._stored)
        rows = self._type.rows and _axes_after(self.shape, self._type.rows, tuple(parts))
        result = Shared(self._type._replace(shape=shape, rows=rows), stored, f"a part of {self._origin}")
        if self._lineage is not _UNKNOWN:
            result._lineage = _lineage_of_part(self, tuple(parts))
        return result

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise also(UnsupportedError, TypeError)(
            f"{self!r} is secret: pass it as an argument of `run` to compute with it, `reveal` it to read "
            "it, or `save` it to keep it"
        )

    __array__ = __bool__ = __float__ = __int__ = __reduce__ = _refuse
    __lt__ = __le__ = __gt__ = __ge__ = _refuse

    def __deepcopy__(self, _: Any = None) -> "Shared":
        return self

    __copy__ = __deepcopy__


def _as_index(part: Any) -> Any:
    if isinstance(part, slice):
        return slice(
            *(end if end is None else operator.index(end) for end in (part.start, part.stop, part.step))
        )
    if part is None or part is Ellipsis or type(part) is int:
        return part
    array = np.asarray(part)
    return array if array.size or array.dtype == bool else array.astype(int)


def _lineage_of_part(whole: Shared, index: tuple[Any, ...]) -> Lineage:
    flow = whole._lineage.flow
    marks = frozenset(
        (label, axis)
        for label, before in flow.marks
        for axis in (before != ONE_ROW and _axes_after(whole.shape, (before,), index)) or [ONE_ROW]
    )
    texts = [digest(repr(_spelt(x)).encode()) if hasattr(x, "shape") else repr(x) for x in index]
    return whole._lineage.part(texts, flow._replace(marks=marks))


def _spelt(part: Any) -> Any:
    return (
        (part.dtype.kind == "b", part.shape, part.astype(np.int64).tobytes())
        if hasattr(part, "shape")
        else part
    )


@dataclass(frozen=True, eq=False)
class _Public:
    value: Any


def public(value: Any) -> Any:
    """Marks an argument of `secure` or `cost` as known to every party.

    Args:
        value: The argument, or any part of one.
    """
    return _Public(value)


def is_public_marker(leaf: Any) -> bool:
    return isinstance(leaf, _Public)


def _axes_after(shape: tuple[int, ...], axes: tuple[int, ...], index: Any) -> tuple[int, ...]:
    """The axes of an indexed array along which a position on one of these `axes` varies."""
    places = [np.broadcast_to(np.indices(shape, sparse=True)[axis], shape)[index] for axis in axes]
    return tuple(i for i in range(places[0].ndim) if any(np.diff(x, axis=i).any() for x in places))
