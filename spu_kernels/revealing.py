"""Opens shared values. A large one goes in slices, since opening takes several copies of it at once."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

import hal
from hal import boundary
from protocols.transport import Terms
from spu_kernels.frontend.arrays import from_hal, is_key
from spu_kernels.shared import Shared

if TYPE_CHECKING:
    from spu_kernels.sessions import Session

SLICE_ELEMENTS = 1 << 21


def open_values(
    session: "Session", values: Sequence[Shared], ranks: tuple[int, ...], terms: Terms
) -> dict[Shared, Any] | None:
    """Each value's array, if one of the receivers is in this process."""
    here = next((rank for rank in ranks if rank in session._transport.local), None)

    def open_now(layouts: Sequence[hal.Layout], helds: Mapping[int, Sequence[hal.Held]]) -> list[Any]:
        compiled = boundary.revealing(session._settings, tuple(layouts), ranks)
        results = session._execute(terms, compiled, helds)
        return [] if here is None else [array for [array] in results[here]]

    def open_in_slices(x: Shared) -> np.ndarray:
        tail = x._layout.shape[x.ndim :]  # the two parts of a complex number
        rows = {
            rank: [None if array is None else array.reshape(x.size, *tail) for array in held]
            for rank, held in x._held.items()
        }
        whole = np.empty(0 if here is None else x.size, x.dtype)
        for start in range(0, x.size, SLICE_ELEMENTS):
            place = slice(start, min(start + SLICE_ELEMENTS, x.size))
            layout = x._layout._replace(shape=(place.stop - start, *tail))
            helds = {rank: [[None if a is None else a[place] for a in held]] for rank, held in rows.items()}
            for array in open_now([layout], helds):
                whole[place] = from_hal(array, x.dtype)
        return whole if here is None else whole.reshape(x.shape)

    small = [x for x in values if x.size <= 2 * SLICE_ELEMENTS or is_key(x.dtype)]
    opened = open_now([x._layout for x in small], session._helds(small))
    arrays = {x: from_hal(array, x.dtype) for x, array in zip(small, opened)}
    together = set(small)
    arrays |= {x: open_in_slices(x) for x in values if x not in together}
    return None if here is None else arrays
