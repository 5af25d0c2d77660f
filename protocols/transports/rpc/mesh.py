"""One party's connections: it calls every peer to send, and is called by every peer to receive."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future

import grpc
from cryptography import x509

from protocols.errors import PartyError, party_error
from protocols.transports.rpc import channels, wire
from protocols.transports.rpc.identity import Member
from protocols.transports.rpc.link import Link

# Parties that start apart wait this many time-outs for one another.
STARTING_TIMEOUTS = 5

_FIRST_RETRY_SECONDS, _LAST_RETRY_SECONDS = 0.02, 0.5
# A refusal that will not go away still leaves the peer time to call us, and learn of the fault too.
_REFUSAL_SECONDS = 1.5
_REBUFFS_TO_BELIEVE = 3  # one may only mean that the server came up just after we called
_FAILURE_DELIVERY_SECONDS = 1.0
_UNBIND_SECONDS = 0.1
_MESSAGE_CHARACTERS = 2000


class Mesh:
    def __init__(self, members: Sequence[Member], rank: int, key: bytes, listen: str, timeout: float) -> None:
        self._member, self._key, self._timeout = members[rank], key, timeout
        self._peers = {other: member for other, member in enumerate(members) if other != rank}
        self.changed = threading.Condition()
        self.links = {
            other: Link(self._member.name, peer.name, self.changed) for other, peer in self._peers.items()
        }
        self._callers: set[int] = set()
        self._answered: set[int] = set()
        self._obstacles = dict.fromkeys(self._peers, "it does not answer")
        self._rebuffs = dict.fromkeys(self._peers, 0)
        self._refusers: set[int] = set()
        self._calls: dict[int, grpc.RpcContext] = {}
        self._closed = threading.Event()
        self._deadline = time.monotonic() + STARTING_TIMEOUTS * timeout
        self._server = channels.open_server(
            self._member, key, [*self._peers.values()], listen, timeout, self._answer
        )
        self._diallers = {
            other: threading.Thread(target=self._dial, args=(other,), daemon=True) for other in self._peers
        }
        for dialler in self._diallers.values():
            dialler.start()

    def wait_for_peers(self) -> None:
        with self.changed:
            while missing := sorted(self._peers.keys() - (self._callers & self._answered)):
                patience = self._deadline - time.monotonic()
                if patience <= 0:
                    missing.sort(key=lambda other: other not in self._refusers)
                    raise PartyError("; ".join(map(self._describe_absence, missing)))
                self.changed.wait(min(patience, self._check_alarms() or patience))

    def wait(self, pending: Callable[[], Sequence[Link]]) -> None:
        """With `changed` held, waits until no link is pending, or raises why that will never be."""
        while True:
            patience = self._check_alarms()
            links = pending()
            if not links:
                return
            for link in links:
                if link.ended:
                    raise party_error(_printable(link.ended))
            self.changed.wait(patience)

    def close(self, failure: str | None) -> None:
        with self.changed:
            self._closed.set()
            for link in self.links.values():
                link.discard()
                link.outbox.finish(failure and _printable(failure))
            listening = [other for other in self._answered if not self.links[other].ended]
        # A call ends when the peer has read our goodbye. Hanging up sooner would look like a crash.
        deadline = time.monotonic() + (_FAILURE_DELIVERY_SECONDS if failure else self._timeout)
        try:
            for other in listening:
                self._diallers[other].join(max(0, deadline - time.monotonic()))
        finally:
            for call in self._calls.values():
                call.cancel()
            # Without a grace period, gRPC would log an error at every peer that has not hung up yet.
            # That takes a thread, which an interpreter that is exiting may refuse to start.
            grace = _FAILURE_DELIVERY_SECONDS if threading.main_thread().is_alive() else None
            self._server.stop(grace).wait(_UNBIND_SECONDS)

    def _check_alarms(self) -> float | None:
        """Raises the first alarm if it is due; otherwise returns the seconds until then."""
        alarms = [link.alarm for link in self.links.values() if link.alarm]
        if not alarms:
            return None
        due, reason = min(alarms)
        if (remaining := due - time.monotonic()) <= 0:
            raise party_error(_printable(reason))
        return remaining

    def _describe_absence(self, other: int) -> str:
        peer, own = self._peers[other], self._member
        if other in self._answered:
            return f"{peer.name} answers but has not called back: can it reach {own.name} at {own.address}?"
        return _printable(f"could not connect to {peer.name} at {peer.address}: {self._obstacles[other]}")

    def _answer(self, messages: Iterator[bytes], context: grpc.ServicerContext) -> Iterator[bytes]:
        link = self._admit(context)
        context.add_callback(lambda: self._lose(link))
        yield b""
        with contextlib.suppress(grpc.RpcError):
            link.read(messages)

    def _admit(self, context: grpc.ServicerContext) -> Link:
        """TLS would accept a certificate that one peer issued in another's name, so compare it whole."""
        claims = dict(context.invocation_metadata())
        presented = x509.load_pem_x509_certificate(context.auth_context()["x509_pem_cert"][0])
        ranks = {peer.certificate: other for other, peer in self._peers.items()}
        if presented not in ranks or claims.get("party-bin") != self._peers[ranks[presented]].name.encode():
            context.abort(
                grpc.StatusCode.UNAUTHENTICATED, "its cluster file has another certificate under this name"
            )
        if claims.get("version") != wire.VERSION:
            context.abort(
                grpc.StatusCode.FAILED_PRECONDITION,
                f"it speaks protocol version {wire.VERSION}, not {claims.get('version')}",
            )
        other = ranks[presented]
        with self.changed:
            if other in self._callers or self._closed.is_set():
                context.abort(grpc.StatusCode.ALREADY_EXISTS, "it is still in another session")
            self._callers.add(other)
            self.changed.notify_all()
        return self.links[other]

    def _dial(self, other: int) -> None:
        pause = _FIRST_RETRY_SECONDS
        while not self._closed.is_set():
            # Only this thread closes the channel, which blocks while a frozen peer holds up a write.
            with channels.open_channel(self._member, self._key, self._peers[other]) as channel:
                try:
                    self._call(other, channel)
                except grpc.RpcError as error:
                    self._note_obstacle(other, error)
                if other in self._answered:
                    self._lose(self.links[other])
                    return
            self._closed.wait(pause)
            pause = min(1.5 * pause, _LAST_RETRY_SECONDS)

    def _call(self, other: int, channel: grpc.Channel) -> None:
        admitted: Future[bool] = Future()

        def messages() -> Iterator[bytes]:
            if admitted.result():  # a failed attempt must not eat from the outbox
                yield from self.links[other].outbox.messages()

        metadata = [("version", wire.VERSION), ("party-bin", self._member.name.encode())]
        replies = channel.stream_stream(f"/{wire.SERVICE}/{wire.METHOD}")(messages(), metadata=metadata)
        try:
            with self.changed:
                if self._closed.is_set():
                    return
                self._calls[other] = replies
            if next(replies, None) is None:
                return
            with self.changed:
                self._answered.add(other)
                self.changed.notify_all()
        finally:
            admitted.set_result(other in self._answered)
        next(replies, None)

    def _note_obstacle(self, other: int, error: grpc.RpcError) -> None:
        obstacle = error.details() or error.code().name
        lasting = error.code() in (grpc.StatusCode.UNAUTHENTICATED, grpc.StatusCode.FAILED_PRECONDITION)
        if "CERTIFICATE_VERIFY_FAILED" in obstacle:
            obstacle, lasting = "its certificate is not the one in our cluster file", True
        elif error.code() == grpc.StatusCode.UNAVAILABLE:
            obstacle = f"it is not running or cannot be reached ({obstacle})"
            reached = "Connection refused" not in obstacle and channels.is_listening(self._peers[other])
            self._rebuffs[other] = self._rebuffs[other] + 1 if reached else 0
            if self._rebuffs[other] >= _REBUFFS_TO_BELIEVE:
                obstacle, lasting = f"its cluster file has another certificate for {self._member.name}", True
        with self.changed:
            if lasting or other not in self._refusers:
                self._obstacles[other] = obstacle
            if lasting:
                self._refusers.add(other)
                self._deadline = min(self._deadline, time.monotonic() + _REFUSAL_SECONDS)
                self.changed.notify_all()

    def _lose(self, link: Link) -> None:
        with self.changed:
            link.lose()


def _printable(text: str) -> str:
    """A peer's words reach our terminal and our logs."""
    return "".join(c if c.isprintable() else " " for c in text[:_MESSAGE_CHARACTERS])
