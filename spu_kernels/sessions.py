"""A session: parties that share inputs, run programs on them and reveal results."""

import hashlib
import itertools
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import TracebackType
from typing import Any

import jax
import numpy as np

import hal
from hal import boundary
from hal.encoding import shadow_of
from protocols.errors import PartyError, UnsupportedError
from protocols.executor import Program
from protocols.graph import Source
from protocols.simulator import Simulator
from protocols.transport import Terms, Traffic, Transport
from spu_kernels import storage, structure
from spu_kernels.frontend.arrays import hal_dtype, hal_shape, to_hal
from spu_kernels.frontend.compiler import compile_call, trace
from spu_kernels.options import Options
from spu_kernels.revealing import open_values
from spu_kernels.shared import Shared
from spu_kernels.structure import ArrayType

Helds = Mapping[int, Sequence[hal.Held]]  # by rank, then by value

# Told of every `run` in this process, so that `spu-kernels cost` can report on a whole script.
run_listeners: list[Callable[[Program, Options], None]] = []


def input_layout(settings: hal.Settings, array_type: ArrayType) -> hal.Layout:
    return hal.Layout.of_input(
        settings, hal_shape(array_type.shape, array_type.dtype), hal_dtype(array_type.dtype)
    )


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


class Session:
    """Made by `simulate`, `connect` or `session`. Every party calls the same methods in the same order."""

    def __init__(self, options: Options, transport: Transport) -> None:
        self._options = options
        self._settings = options.settings
        self._transport = transport
        self._serials = itertools.count()

    def __enter__(self) -> "Session":
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if error is None or (isinstance(error, SystemExit) and not error.code):
            self._transport.close()
        else:
            self._fail(error)

    @property
    def traffic(self) -> Traffic:
        """The `rounds` and `bytes` so far, counted by the transport."""
        return self._transport.traffic

    def is_local(self, party: str) -> bool:
        """Whether that party runs in this process. In simulation, all do."""
        return self._options.rank(party) in self._transport.local

    def input(self, owner: str, loader: Callable[[], Any], like: Any = None) -> Any:
        """Shares the pytree of arrays that `loader` returns. It is called at `owner` only.

        `like` is a pytree of the same structure, needed if that has more than dicts, lists and tuples.
        """
        rank, settings = self._options.rank(owner), self._settings
        if not callable(loader):
            raise UnsupportedError(
                "`input` takes a function, so that only the owner needs the data: write `lambda: data`"
            )
        notes = dict.fromkeys(self._transport.local, b"")
        elements: list[Any] = []
        shadows: list[Any] = []
        if self.is_local(owner):
            try:
                notes[rank] = self._encode(loader(), f"{owner}'s input", like is None, elements, shadows)
            except BaseException as error:
                self._fail(error)
                raise
        description = self._transport.announce({"operation": "input", "owner": owner}, notes)[rank]
        tree, types = structure.rebuild(description, like)

        layouts = tuple(input_layout(settings, each) for each in types)
        arguments = {
            party: [[array] for array in elements] if party == rank else [[None]] * len(types)
            for party in self._transport.local
        }
        terms = {"operation": "share", "structure": _digest(description)}
        helds = self._execute(terms, boundary.sharing(settings, layouts, rank), arguments)
        return jax.tree.unflatten(tree, self._adopt(types, layouts, helds, shadows))

    def run(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """`function` on shared values; any other argument is public. The results stay shared."""
        call = trace(function, args, kwargs)
        shared_values = self._identify(call.operands)
        compiled = compile_call(call, self._settings)
        terms = {
            "operation": "run",
            "public arguments": call.public_arguments.hex(),
            "program": call.fingerprint.program.hex(),
            "shared values": shared_values,
            "values computed in the clear": compiled.program.constants_digest,
        }
        for listener in run_listeners:
            listener(compiled.program, self._options)
        helds = self._execute(terms, compiled, self._helds(call.operands))
        if self._settings.observed:
            for layout, held in zip(compiled.layouts, helds[self._settings.party_count]):
                if layout.observed:
                    self._judge(held[-1], call.source)
        return jax.tree.unflatten(call.result_tree, self._adopt(call.result_types, compiled.layouts, helds))

    def reveal(self, value: Any, to: str | None = None) -> Any:
        """A pytree of shared values as NumPy arrays, at the party `to` or at all; None at the others."""
        ranks = tuple(range(self._settings.party_count)) if to is None else (self._options.rank(to),)
        leaves, tree = jax.tree.flatten(value)
        values = list(dict.fromkeys(leaf for leaf in leaves if isinstance(leaf, Shared)))
        terms = {"operation": "reveal", "receiver": to or "everyone", "shared values": self._identify(values)}
        arrays = open_values(self, values, ranks, terms)
        if arrays is None:
            return None
        return jax.tree.unflatten(
            tree, [arrays[leaf] if isinstance(leaf, Shared) else leaf for leaf in leaves]
        )

    def save(self, value: Any, path: str | os.PathLike[str]) -> None:
        """Each party writes its shares of a pytree of shared values to `path`/<party>.shares."""
        storage.save(self, value, Path(path))

    def load(self, path: str | os.PathLike[str], like: Any = None) -> Any:
        """What `save` wrote, in this session or an earlier one. `like` is as for `input`."""
        return storage.load(self, Path(path), like)

    def _additive_shares(self, values: Sequence[Shared]) -> dict[int, list[np.ndarray]]:
        """By local rank: fresh shares of ring elements, which add up to the values encoded as inputs are."""
        terms = {"operation": "split", "shared values": self._identify(values)}
        compiled = boundary.splitting(self._settings, tuple(x._layout for x in values))
        helds = self._execute(terms, compiled, self._helds(values))
        return {
            rank: [share for [share] in own]
            for rank, own in helds.items()
            if rank < self._settings.party_count
        }

    def _from_additive_shares(
        self,
        types: Sequence[ArrayType],
        huges: Sequence[tuple[float, float]],
        shares: Mapping[int, Sequence[np.ndarray]],
    ) -> list[Shared]:
        """The inverse. `huges` has the `_layout.huge` of each value that was split."""
        layouts = tuple(
            input_layout(self._settings, each)._replace(huge=huge) for each, huge in zip(types, huges)
        )
        nothing: Any = [None] * len(types)
        arguments = {rank: [[share] for share in shares.get(rank, nothing)] for rank in self._transport.local}
        terms = {"operation": "join", "structure": _digest(repr(layouts).encode())}
        return self._adopt(
            types, layouts, self._execute(terms, boundary.joining(self._settings, layouts), arguments)
        )

    def _encode(
        self, tree: Any, what: str, rebuildable: bool, elements: list[Any], shadows: list[Any]
    ) -> bytes:
        """Fills the two lists, and returns the public description."""
        leaves = jax.tree.leaves(tree)
        types = [structure.type_of(leaf, what) for leaf in leaves]
        description = structure.describe(tree, types, rebuildable)
        for leaf, array_type in zip(leaves, types):
            array = to_hal(structure.as_array(leaf, array_type, what), array_type.dtype)
            elements.append(hal.encode(self._settings, array, what))
            if self._settings.observed:
                shadows.append(shadow_of(array, input_layout(self._settings, array_type).scale))
        return description

    def _judge(self, shadow: np.ndarray, source: Source) -> None:
        hal.check.verdict(shadow, self._settings, source)

    def _fail(self, error: BaseException) -> None:
        # Any other message might quote a secret.
        self._transport.close(str(error) if isinstance(error, PartyError) else type(error).__name__)

    def _identify(self, values: Sequence[Shared]) -> str:
        if any(x._session is not self for x in values):
            raise UnsupportedError(
                "a shared value belongs to another session: `save` it there and `load` it here"
            )
        return _digest(repr([x._serial for x in values]).encode())

    def _helds(self, values: Sequence[Shared]) -> Helds:
        return {rank: [x._held[rank] for x in values] for rank in self._transport.local}

    def _execute(self, terms: Terms, compiled: hal.Compiled, arguments: Helds) -> Helds:
        return self._transport.execute(terms, lambda seat: compiled.run(seat, arguments[seat.rank]))

    def _adopt(
        self,
        types: Sequence[ArrayType],
        layouts: Sequence[hal.Layout],
        helds: Helds,
        shadows: Sequence[Any] = (),
    ) -> list[Shared]:
        """Results as shared values. Unless given shadows, the observer starts again from what they are."""
        values, settings = [], self._settings
        context = hal.Context(settings) if settings.observed else None
        for index, (array_type, layout) in enumerate(zip(types, layouts)):
            held = {rank: own[index] for rank, own in helds.items()}
            if context and layout.observed:
                count = len(layout.holders(context)) - 1
                parts = [held[rank][:count] for rank in range(settings.party_count)]
                shadow = shadows[index] if shadows else boundary.shadow(context, layout, parts)
                held = {rank: [*own, None] for rank, own in enumerate(parts)}
                held[settings.party_count] = [*[None] * count, shadow]
            values.append(Shared(array_type, layout, held, self, next(self._serials)))
        return values


def simulate(**options: Any) -> Session:
    """A session with every party in this process. Each holds only its own shares."""
    parsed = Options.parse(**options)
    return Session(parsed, Simulator(len(parsed.parties), parsed.helper_rank, parsed.check))
