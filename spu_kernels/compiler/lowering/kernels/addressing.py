"""Where a gather reads or a scatter writes: equal windows of an array, each at its own start."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import hal
from hal import Value
from hal.ordering.segments import set_rows
from protocols.runtime import Shape


def _columns(indices: Value) -> list[Value]:
    """JAX joins public and secret columns into one array, but they are far cheaper apart."""
    axis, pieces = indices.notes.pieces or (None, ())
    if axis == indices.ndim - 1:
        return [column for piece in pieces for column in _columns(piece)]
    return [indices[..., i] for i in range(indices.shape[-1])]


def starts_of(indices: Value, axes: Sequence[int], numbers: Any, kind: str) -> dict[int, Value]:
    """The start along each axis of the operand, from XLA's index vectors and batching dimensions."""
    starts = dict(zip(map(int, axes), _columns(indices)))
    places = indices.shape[:-1]
    batching = (getattr(numbers, f"{name}_batching_dims", ()) for name in ("operand", f"{kind}_indices"))
    for axis, along in zip(*batching):
        counts = np.indices(places, hal.INDEX, sparse=True)[along]
        starts[int(axis)] = hal.public(indices.context, np.broadcast_to(counts, places))
    return starts


def _restore(x: Value, axes: Sequence[int], shape: Shape) -> Value:
    """An array of `shape`, from its elements in the order that transposing it by `axes` gives."""
    return hal.transpose(hal.reshape(x, [shape[axis] for axis in axes]), np.argsort(axes).tolist())


class Windows:
    """A window of `sizes` in x for each of `places`. One that sticks out is pushed back in if it `clips`.

    Otherwise it is not `inside`.
    """

    def __init__(
        self, x: Value, sizes: Sequence[int], starts: Mapping[int, Value], places: Shape, clips: bool
    ) -> None:
        self.x, self.places, self.clips = x, places, clips
        self.sizes = (*map(int, sizes), *x.shape[len(sizes) :])  # complex numbers and keys have more axes
        self.inside = hal.full(x.context, places, True, bool)
        self.starts: dict[int, Value] = {}
        for axis, start in starts.items():
            last = x.shape[axis] - self.sizes[axis]
            nearest, inside = hal.confine(start, last)
            if not clips:
                self.inside &= inside
                if start.is_secret:  # no need to wait for the range test
                    nearest = hal.assume(hal.cast(start, hal.INDEX), 0, last)
            if last:
                self.starts[axis] = nearest
        self.is_secret = any(start.is_secret for start in self.starts.values())

    def read(self) -> Value:
        """[*places, *sizes], with anything at all for a window that is not inside."""
        if not self.is_secret:
            return _read(self.x, self.sizes, self.starts, self.places)
        view = Tables(self)
        return view.from_rows(hal.gather_rows(view.tables, view.index, offsets=view.offsets))


def _read(x: Value, sizes: Shape, starts: Mapping[int, Value], places: Shape) -> Value:
    """At public starts."""

    def windows(array: np.ndarray, *corners: np.ndarray) -> np.ndarray:
        at = dict.fromkeys(range(len(sizes)), np.zeros((), int)) | dict(zip(starts, corners))
        if all(corner.size == 1 for corner in corners):  # a view will do
            chosen = array[tuple(slice(i.item(), i.item() + n) for i, n in zip(at.values(), sizes))]
        else:
            chosen = sliding_window_view(array, sizes)[tuple(at.values())]
        return np.broadcast_to(chosen, (*places, *sizes))

    return hal.rearrange(windows, x, publics=list(starts.values()))


class Tables:
    """Windows as the HAL takes them: `tables` [batch, rows, width], and an `index` [batch, count] of rows.

    Beside secret starts, public ones choose a table for each batch, provided that no two tables overlap.
    """

    def __init__(self, windows: Windows) -> None:
        x, sizes, places = windows.x, windows.sizes, windows.places
        self._windows = windows
        self._corners, batched = self._split_off_public()
        self._place_axes = [*batched, *(axis for axis in range(len(places)) if axis not in batched)]
        self._batch_shape = tuple(places[axis] for axis in batched)
        batch = math.prod(self._batch_shape)

        # Any axis that public starts have not dealt with, and that a window does not fill, counts rows.
        self._extent = tuple(sizes[axis] if axis in self._corners else n for axis, n in enumerate(x.shape))
        row_axes = [axis for axis in range(x.ndim) if sizes[axis] < self._extent[axis]]
        self._axes = [*row_axes, *(axis for axis in range(x.ndim) if axis not in row_axes)]
        extents = [self._extent[axis] for axis in row_axes]
        rows = math.prod(extents)

        tables = _read(x, self._extent, self._corners, self._batch_shape) if self._corners else x
        tables = hal.transpose(
            hal.reshape(tables, [batch, *self._extent]), [0, *(1 + axis for axis in self._axes)]
        )
        self.tables = hal.reshape(tables, [batch, rows, math.prod(self._extent) // rows])

        index, self.offsets = hal.full(x.context, places, 0, hal.INDEX), np.zeros(1, hal.INDEX)
        for position, axis in enumerate(row_axes):
            stride = math.prod(extents[position + 1 :])
            steps = np.arange(sizes[axis], dtype=hal.INDEX) * stride
            self.offsets = np.add.outer(self.offsets, steps).ravel()
            if axis in windows.starts:
                index += windows.starts[axis] * stride
        if windows.inside.is_secret:
            index = hal.to_secret(index)
        self.index = self._by_batch(hal.assume(index, 0, rows - 1 - int(self.offsets[-1])))
        self.inside = self._by_batch(windows.inside)

    def _split_off_public(self) -> tuple[dict[int, Value], list[int]]:
        """The public starts of the tables, and the axes of the places along which they vary."""
        windows = self._windows
        corners = {axis: start for axis, start in windows.starts.items() if not start.is_secret}
        if not (windows.is_secret and corners):
            return {}, []
        if math.prod(windows.places) == 1:
            return {axis: hal.reshape(start, []) for axis, start in corners.items()}, []
        corners = {axis: at for axis, at in corners.items() if at.is_constant and windows.sizes[axis] == 1}
        axes = range(len(windows.places))
        batched = [axis for axis in axes if any(np.diff(at.data, axis=axis).any() for at in corners.values())]
        first = tuple(slice(None) if axis in batched else 0 for axis in axes)
        corners = {axis: start[first] for axis, start in corners.items()}
        columns = np.array([start.data.ravel() for start in corners.values()])
        is_distinct = corners and np.unique(columns, axis=1).shape == columns.shape
        return (corners, batched) if is_distinct else ({}, [])

    def _by_batch(self, x: Value) -> Value:
        return hal.reshape(hal.transpose(x, self._place_axes), [self.tables.shape[0], -1])

    @functools.cached_property
    def _window_axes(self) -> list[int]:
        return [*self._place_axes, *(len(self._place_axes) + axis for axis in self._axes)]

    def to_rows(self, windows: Value) -> Value:
        """[*places, *sizes] as [batch, count, offsets, width]."""
        shape = *self.index.shape, len(self.offsets), self.tables.shape[2]
        return hal.reshape(hal.transpose(windows, self._window_axes), shape)

    def from_rows(self, rows: Value) -> Value:
        return _restore(rows, self._window_axes, (*self._windows.places, *self._windows.sizes))

    def with_tables(self, tables: Value) -> Value:
        """The whole array, with other tables in place of these."""
        x, batch = self._windows.x, self.tables.shape[0]
        blocks = _restore(tables, [0, *(1 + axis for axis in self._axes)], (batch, *self._extent))
        if not self._corners:
            return hal.reshape(blocks, x.shape)
        view = Tables(Windows(x, self._extent, self._corners, self._batch_shape, clips=True))
        rows = view.to_rows(hal.reshape(blocks, (*self._batch_shape, *self._extent)))
        places = hal.each_row(view.index, view.offsets)[0]
        return view.with_tables(set_rows(view.tables[0], places, hal.reshape(rows, [places.size, -1]))[None])
