"""The links between `ppd`'s nodes, for plain values and what is public about them."""

import copy
import io
import json
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from protocols.errors import UnsupportedError
from protocols.transport import Conversation, Exchange, Seat
from spu_kernels import structure
from spu_kernels.cluster import Cluster
from spu_kernels.compat.arguments import shapes_of
from spu_kernels.connection import open_transport


class SimulatedHosts:
    """Every node is this process."""

    def at(self, owner: str, work: Callable[[], Any]) -> Any:
        return work()

    def flatten(self, owner: str, tree: Any, like: Any) -> tuple[list[Any], Any]:
        return jax.tree.flatten(tree)

    def shapes(self, owner: str, values: list[Any]) -> list[Any]:
        return shapes_of(values)

    def send(self, sender: str, receiver: str, value: Any) -> Any:
        return value if sender == receiver else copy.deepcopy(value)

    def broadcast(self, sender: str, value: Any) -> Any:
        return copy.deepcopy(value)

    def close(self) -> None:
        pass


class Hosts:
    """Every node calls each method, in the same order. Only data crosses these links, never code."""

    def __init__(self, cluster: Cluster, party: str, layout: str, listen: str | None, timeout: Any) -> None:
        self._party, self._cluster = party, cluster
        self._transport = open_transport(cluster, party, {"devices": layout}, listen, timeout)

    def at(self, owner: str, work: Callable[[], Any]) -> Any:
        """Does `work` at its owner. If it fails, the others hear that it did, but not why."""
        try:
            return work() if owner == self._party else None
        except BaseException as error:
            self._transport.close(type(error).__name__)
            raise

    def flatten(self, owner: str, tree: Any, like: Any) -> tuple[list[Any], Any]:
        """Every node learns the structure of the owner's pytree, and nothing of its leaves."""
        leaves = jax.tree.leaves(tree)
        blanks = [structure.ArrayType((), np.dtype(bool))] * len(leaves)
        description = self._publish(owner, "a result", lambda: structure.describe(tree, blanks, like is None))
        definition, _ = structure.rebuild(description, like)
        return leaves if owner == self._party else [None] * definition.num_leaves, definition

    def shapes(self, owner: str, values: list[Any]) -> list[Any]:
        def describe() -> bytes:
            return structure.describe(values, [structure.type_of(x, "an object") for x in values], True)

        _, types = structure.rebuild(self._publish(owner, "shapes", describe))
        return [jax.ShapeDtypeStruct(each.shape, each.dtype) for each in types]

    def send(self, sender: str, receiver: str, value: Any) -> Any:
        """A plain value, exactly, at its receiver, and None elsewhere."""
        if sender == receiver:
            return value
        message = self.carry(sender, receiver, self.at(sender, lambda: _encode(value)))
        return _decode(message) if receiver == self._party else None

    def broadcast(self, sender: str, value: Any) -> Any:
        message = self.at(sender, lambda: _encode(value))
        return _decode(self._transmit(sender, self._cluster.names, message))

    def carry(self, sender: str, receiver: str, message: bytes) -> bytes:
        return self._transmit(sender, [receiver], message)

    def close(self) -> None:
        self._transport.close()

    def _publish(self, owner: str, what: str, describe: Callable[[], bytes]) -> bytes:
        notes = {self._cluster.rank(self._party): self.at(owner, describe) or b""}
        heard = self._transport.announce({"operation": f"describe {what}", "owner": owner}, notes)
        return heard[self._cluster.rank(owner)]

    def _transmit(self, sender: str, receivers: Sequence[str], message: bytes) -> bytes:
        """The other nodes learn only the message's length."""
        source = self._cluster.rank(sender)
        targets = [self._cluster.rank(receiver) for receiver in receivers if receiver != sender]
        size = int(
            self._publish(sender, f"a message to {', '.join(receivers)}", lambda: b"%d" % len(message))
        )

        def converse(seat: Seat) -> Conversation:
            outgoing = {to: [np.frombuffer(message, np.uint8)] for to in targets if seat.rank == source}
            frames = yield Exchange({(source, to): size for to in targets}, outgoing)
            return frames[source].tobytes() if seat.rank in targets else message

        return self._transport.execute({"operation": "send"}, converse)[self._cluster.rank(self._party)]


def _encode(value: Any) -> bytes:
    if isinstance(value, np.ndarray | np.generic | jax.Array) and not value.dtype.hasobject:
        buffer = io.BytesIO()
        np.save(buffer, value, allow_pickle=False)
        return buffer.getvalue()
    if isinstance(value, int | float | str):
        return json.dumps(value).encode()
    raise UnsupportedError(
        f"a {type(value).__name__} cannot leave its node: return arrays of numbers, numbers or strings"
    )


def _decode(message: bytes) -> Any:
    if message.startswith(np.lib.format.MAGIC_PREFIX):
        return np.load(io.BytesIO(message), allow_pickle=False)[()]
    return json.loads(message)
