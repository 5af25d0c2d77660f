"""The links between `ppd`'s nodes, for plain values and what is public about them."""

import copy
import io
import json
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from protocols.errors import UnsupportedError
from protocols.runtime import Conversation, Exchange, PartyContext
from spu_kernels.compat.arguments import shapes_of
from spu_kernels.deploy.cluster import Cluster
from spu_kernels.deploy.connection import open_transport
from spu_kernels.runtime import structure
from spu_kernels.runtime.polling import poll


class SimulatedHosts:
    """Every node is this process."""

    def call(self, owner: str, work: Callable[[], Any], like: Any) -> tuple[list[Any], Any]:
        return jax.tree.flatten(work())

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

    def call(self, owner: str, work: Callable[[], Any], like: Any) -> tuple[list[Any], Any]:
        """`work()` at its owner, flattened. The others learn its structure, and nothing of its leaves."""
        leaves: list[Any] = []

        def describe() -> bytes:
            tree = work()
            leaves.extend(jax.tree.leaves(tree))
            return structure.describe(
                tree, [structure.ArrayType((), np.dtype(bool))] * len(leaves), like is None
            )

        definition, _ = structure.rebuild(self._publish(owner, "run its function", describe), like)
        return leaves if owner == self._party else [None] * definition.num_leaves, definition

    def shapes(self, owner: str, values: list[Any]) -> list[Any]:
        def describe() -> bytes:
            return structure.describe(values, [structure.type_of(x, "an object") for x in values], True)

        _, types = structure.rebuild(self._publish(owner, "describe its objects", describe))
        return [jax.ShapeDtypeStruct(each.shape, each.dtype) for each in types]

    def send(self, sender: str, receiver: str, value: Any) -> Any:
        """A plain value, exactly, at its receiver, and None elsewhere."""
        if sender == receiver:
            return value
        message = self._transmit(sender, [receiver], lambda: _encode(value))
        return _decode(message) if receiver == self._party else None

    def broadcast(self, sender: str, value: Any) -> Any:
        return _decode(self._transmit(sender, self._cluster.names, lambda: _encode(value)))

    def carry(self, sender: str, receiver: str, message: bytes) -> bytes:
        return self._transmit(sender, [receiver], lambda: message)

    def gather(self, task: str, note: bytes, owner: str = "") -> dict[str, bytes]:
        notes = {self._cluster.rank(self._party): note}
        return dict(
            zip(self._cluster.names, self._transport.announce({"operation": task, "owner": owner}, notes))
        )

    def close(self) -> None:
        self._transport.close()

    def _publish(self, owner: str, task: str, describe: Callable[[], bytes]) -> bytes:
        """What `describe` returns at its owner. If it fails, every node raises and the links stay up."""
        answers = {self._party: describe if owner == self._party else lambda: None}
        try:
            return poll(lambda own: self.gather(task, own[self._party], owner), answers, task)[owner]
        except (KeyboardInterrupt, SystemExit) as error:
            self._transport.close(type(error).__name__)
            raise

    def _transmit(self, sender: str, receivers: Sequence[str], compose: Callable[[], bytes]) -> bytes:
        """The other nodes learn only the message's length."""
        source, message = self._cluster.rank(sender), b""
        targets = [self._cluster.rank(receiver) for receiver in receivers if receiver != sender]

        def measure() -> bytes:
            nonlocal message
            message = compose()
            return b"%d" % len(message)

        size = int(self._publish(sender, f"send a value to {', '.join(receivers)}", measure))

        def converse(party: PartyContext) -> Conversation:
            outgoing = {to: [np.frombuffer(message, np.uint8)] for to in targets if party.rank == source}
            frames = yield Exchange({(source, to): size for to in targets}, outgoing)
            return frames[source].tobytes() if party.rank in targets else message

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
