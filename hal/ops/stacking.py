"""Many small values of one layout as the rows of one, so that a program on them is short."""

from collections import defaultdict
from collections.abc import Mapping, Sequence, Sized
from typing import Any, NamedTuple

import numpy as np

from hal.ops.routine import Layout, LocalShares

MANY, SMALL = 64, 1 << 12  # arrays are stacked if there are so many alike, of so many elements at most
Place = int | tuple[int, ...]  # of a value in a list, or of the rows of a stack
Pick = tuple[int, int | None]  # a value in a list and, if that is a stack, the row


class Stacking(NamedTuple):
    places: Sequence[Place]
    picks: Sequence[Pick]

    @classmethod
    def none(cls, operands: Sized, results: Sized | None = None) -> "Stacking":
        return cls(
            range(len(operands)), [(i, None) for i in range(len(operands if results is None else results))]
        )

    @classmethod
    def of(cls, layouts: Sequence[Layout]) -> "Stacking":
        """Its picks undo its places."""
        alike: dict[Layout, list[int]] = defaultdict(list)
        for position, layout in enumerate(layouts):
            alike[layout].append(position)
        places: list[Place] = []
        for layout, positions in alike.items():
            places += (
                [tuple(positions)] if len(positions) >= MANY and np.prod(layout.shape) <= SMALL else positions
            )
        picks: dict[int, Pick] = {}
        for index, place in enumerate(places):
            picks |= (
                {place: (index, None)}
                if isinstance(place, int)
                else {x: (index, row) for row, x in enumerate(place)}
            )
        return cls(places, [picks[position] for position in range(len(layouts))])

    def layouts(self, layouts: Sequence[Layout]) -> tuple[Layout, ...]:
        return tuple(
            layouts[at]
            if isinstance(at, int)
            else layouts[at[0]]._replace(shape=(len(at), *layouts[at[0]].shape))
            for at in self.places
        )

    def stack(self, all_shares: Sequence[LocalShares]) -> list[LocalShares]:
        def stacked(arrays: Sequence[Any]) -> Any:
            return None if any(x is None for x in arrays) else np.stack(arrays)

        return [
            all_shares[at] if isinstance(at, int) else list(map(stacked, zip(*(all_shares[i] for i in at))))
            for at in self.places
        ]

    def pick_layouts(self, layouts: Sequence[Layout]) -> list[Layout]:
        rows = [x._replace(shape=x.shape[1:]) for x in layouts]
        return [layouts[index] if row is None else rows[index] for index, row in self.picks]

    def pick(self, all_shares: Mapping[int, Sequence[LocalShares]]) -> dict[int, list[LocalShares]]:
        return {
            rank: [
                [x if x is None or row is None else x[row, ...] for x in own[index]]
                for index, row in self.picks
            ]
            for rank, own in all_shares.items()
        }
