"""What SecretFlow and `ppd` call an SPU: a session, which parties outside it may feed and read."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import jax

import hal
from protocols.errors import PrecisionWarning, RangeError
from spu_kernels.compat.arguments import as_arrays
from spu_kernels.deploy.cluster import Cluster
from spu_kernels.deploy.connection import connect
from spu_kernels.runtime.oversight import require_none, simulate
from spu_kernels.runtime.polling import Gather, jointly
from spu_kernels.runtime.sessions import Session
from spu_kernels.runtime.storage import export_shares, import_shares

# Called at every party with (sender, receiver, the sender's message). The receiver gets the message.
Courier = Callable[[str, str, bytes], bytes]

ADAPTERS = "the adapters for SPU, `ppd` and SecretFlow"

_Result = TypeVar("_Result")


def _forgiving(shadow: Any, actual: Any, settings: hal.Settings, source: Any) -> None:
    """SPU's programs may leave a domain in rows that they discard later, so the check only warns.

    It leaves overflows and zero divisors to the guard, as real parties do.
    """
    try:
        hal.check.verdict(
            hal.check.beyond_the_guard(shadow) if settings.guard else shadow, actual, settings, source
        )
    except RangeError as error:
        warnings.warn(f"part of a result is meaningless: {error}", PrecisionWarning, stacklevel=1)


class SimulatedUnit:
    """Every party lives in this process, so one of the session's own stands in for any outsider."""

    def __init__(self, parties: Sequence[str], helper: str | None, options: Mapping[str, Any]) -> None:
        require_none(ADAPTERS, options)
        self.parties = tuple(parties)
        self.session = simulate(parties=self.parties, helper=helper, **_without(options, "listen", "timeout"))
        if not options.get("check"):
            self.session._engine.judge = _forgiving

    def share(self, owner: str, arrays: Any, shapes: list[Any]) -> list[Any]:
        """`arrays`, a list, matters at its owner only. Its `shapes` are known to all."""
        return self.session.input(self._representative(owner), lambda: as_arrays(arrays))

    def among_members(self, task: str, work: Callable[[Session], _Result]) -> _Result | None:
        return work(self.session)

    def run(self, function: Callable[..., Any], *operands: Any) -> Any:
        return self.session.run(function, *operands)

    def reveal(self, value: Any, to: str | None = None) -> Any:
        return self.session.reveal(value, to=to and self._representative(to))

    def close(self) -> None:
        self.session.__exit__(None, None, None)

    def _representative(self, party: str) -> str:
        return party if party in self.parties else self.parties[0]


class RealUnit:
    """The same, at one real party. An outsider has no session, and follows the script on shapes alone.

    Were outsiders to join the session, each could read everything by colluding with the helper. So an
    outsider deals and reconstructs its own values, in a simulation of its own, and exchanges one share
    with each member.
    """

    def __init__(
        self,
        cluster: Cluster,
        party: str,
        outsiders: Sequence[str],
        courier: Courier,
        gather: Gather,
        options: Mapping[str, Any],
    ) -> None:
        require_none(ADAPTERS, options)
        self.parties, self._roles = cluster.names, {"protocol": cluster.protocol, "helper": cluster.helper}
        self._party, self._outsiders, self._courier, self._gather = party, outsiders, courier, gather
        self._arithmetic = {
            key: options[key] for key in ("ring", "fraction_bits", "numbers") if key in options
        }
        options = _without(options, "check")
        self.session = connect(cluster, party=party, **options) if party in self.parties else None

    def share(self, owner: str, arrays: Any, shapes: list[Any]) -> list[Any]:
        def load() -> Any:
            return as_arrays(arrays)

        def deal() -> dict[str, bytes]:
            if owner != self._party:
                return {}
            with self._simulate() as dealer:
                return export_shares(dealer._engine, dealer.input(self.parties[0], load))

        if owner in self.parties:
            return self.among_members("share its input", lambda session: session.input(owner, load)) or shapes
        dealt = jointly(self._gather, "share its input", deal)
        received = {member: self._courier(owner, member, dealt.get(member, b"")) for member in self.parties}
        return (
            import_shares(self.session._engine, {self._party: received[self._party]})
            if self.session
            else shapes
        )

    def among_members(self, task: str, work: Callable[[Session], _Result]) -> _Result | None:
        """`work` must raise at all members or at none. Outsiders then do the same, or get None."""

        def own() -> _Result | None:
            return work(self.session) if self.session else None

        return jointly(self._gather, task, own) if self._outsiders else own()

    def run(self, function: Callable[..., Any], *operands: Any) -> Any:
        return self.session.run(function, *operands) if self.session else jax.eval_shape(function, *operands)

    def reveal(self, value: Any, to: str | None = None) -> Any:
        opened: Any = None
        if self.session and to not in self._outsiders:
            opened = _caught(self.session.reveal, value, to)
        for outsider in self._outsiders:
            if to in (None, outsider):
                delivered = _caught(self._deliver, value, outsider)
                opened = delivered if outsider == self._party else opened
        if isinstance(opened, RangeError):
            raise opened
        return opened

    def close(self) -> None:
        if self.session:
            self.session.__exit__(None, None, None)

    def _deliver(self, value: Any, outsider: str) -> Any:
        leaves, structure = jax.tree.flatten(value)
        own = self.among_members(
            "hand over its shares", lambda s: export_shares(s._engine, leaves)[self._party]
        )
        received = {member: self._courier(member, outsider, own or b"") for member in self.parties}
        if outsider != self._party:
            return None
        with self._simulate() as reader:
            return jax.tree.unflatten(structure, reader.reveal(import_shares(reader._engine, received)))

    def _simulate(self) -> Session:
        return simulate(parties=self.parties, **self._roles, **self._arithmetic)


def _caught(step: Callable[..., Any], *arguments: Any) -> Any:
    """A receiver whose result is withheld still plays its part for the other receivers."""
    try:
        return step(*arguments)
    except RangeError as error:
        return error


def _without(options: Mapping[str, Any], *names: str) -> dict[str, Any]:
    """One script serves simulation and real parties, so each passes over the other's options."""
    return {name: value for name, value in options.items() if name not in names}


Unit = SimulatedUnit | RealUnit
