"""Hosts one core on ZeroMQ. Every socket is encrypted, and admits only the grid's keys."""

import contextlib
import socket
import time
from collections.abc import Callable
from typing import Any

import zmq
from zmq.utils import z85

from aurora.host.disk import SqliteDisk
from aurora.host.keys import Keys
from aurora.protocol import wire
from aurora.protocol.core import Core, GridError, Peer
from aurora.protocol.messages import MOST_MESSAGE_BYTES, Role

# Plain ints, because pyzmq's enums cost microseconds on a path that has few to spare.
_POLLIN, _NOBLOCK, _MORE = int(zmq.POLLIN), int(zmq.NOBLOCK), int(zmq.NOBLOCK | zmq.SNDMORE)
# A core that always has something to do still hears its sockets this often.
_DEAF_SECONDS = 0.002
# An unused connection may be to an address that is gone, which ZeroMQ would dial for ever.
_IDLE_SECONDS = 60.0


def endpoint(host: str, port: int | str) -> str:
    return f"tcp://{host}:{port}"


class Loop:
    def __init__(self, keys: Keys, role: Role) -> None:
        self._keys, self._role = keys, role
        self._context: zmq.Context[zmq.Socket[bytes]] = zmq.Context()
        self._context.setsockopt(zmq.LINGER, 0)
        self._context.setsockopt(zmq.MAXMSGSIZE, MOST_MESSAGE_BYTES)
        self._context.setsockopt(zmq.RECONNECT_IVL, 50)
        self._server: zmq.Socket[bytes] | None = None
        self._dialled: dict[str, zmq.Socket[bytes]] = {}
        self._used: set[str] = set()
        self._readers: dict[Any, Callable[[Core], None]] = {}
        self._watched: list[tuple[Any, int]] = []
        self._is_stopped = False
        self._alarm, self._bell = socket.socketpair()
        self._watch(self._alarm.fileno(), lambda core: None)

    def _watch(self, source: Any, reader: Callable[[Core], None] | None) -> None:
        if reader:
            self._readers[source] = reader
        else:
            del self._readers[source]
        self._watched = [(each, _POLLIN) for each in self._readers]

    def listen(self, host: str, port: int = 0) -> str:
        """Serve on an address, and return it. Port 0 takes any free one."""
        gate = self._context.socket(zmq.REP)
        gate.bind("inproc://zeromq.zap.01")
        self._watch(gate, lambda core: self._admit(gate))
        self._server = server = self._context.socket(zmq.ROUTER)
        server.curve_server, server.curve_secretkey = True, self._keys.secret[self._role].encode()
        # Without these two, a socket whose gate has gone admits everyone.
        server.zap_domain, server.zap_enforce_domain = b"aurora", True
        try:
            server.bind(endpoint(socket.gethostbyname(host), port or "*"))
        except (zmq.ZMQError, OSError) as error:
            raise GridError(f"cannot listen on {host}:{port}: {error.strerror}") from None
        self._watch(server, self._read_caller)
        return server.getsockopt_string(zmq.LAST_ENDPOINT)

    def _admit(self, gate: "zmq.Socket[bytes]") -> None:
        version, request, _, _, _, mechanism, *credentials = gate.recv_multipart()
        key = z85.encode(credentials[0]).decode() if mechanism == b"CURVE" else None
        role = next((role.value for role, public in self._keys.public.items() if public == key), "")
        gate.send_multipart([version, request, b"200" if role else b"400", b"", role.encode(), b""])

    def dial(self, address: str, server: Role = Role.SERVICE) -> "zmq.Socket[bytes]":
        dealer = self._context.socket(zmq.DEALER)
        dealer.curve_serverkey = self._keys.public[server].encode()
        dealer.curve_publickey = self._keys.public[self._role].encode()
        dealer.curve_secretkey = self._keys.secret[self._role].encode()
        try:
            dealer.connect(address)
        except zmq.ZMQError as error:
            dealer.close()
            raise GridError(f"cannot connect to {address}: {error.strerror}") from None
        self._dialled[address] = dealer
        self._watch(dealer, lambda core: self._read_server(core, address, dealer))
        return dealer

    def _hang_up_unused(self) -> None:
        for address in self._dialled.keys() - self._used:
            dealer = self._dialled.pop(address)
            self._watch(dealer, None)
            dealer.close()
        self._used.clear()

    def _read_server(self, core: Core, address: str, dealer: "zmq.Socket[bytes]") -> None:
        data = dealer.recv(copy=False).buffer
        try:
            envelope = wire.decode(data)
        except wire.Unacceptable as error:
            envelope = error.answer
        core.receive(address, envelope, time.monotonic())

    def _read_caller(self, core: Core) -> None:
        assert self._server is not None
        peer, frame = self._server.recv(), self._server.recv(copy=False)
        while frame.more:
            frame = self._server.recv(copy=False)
        try:
            envelope = wire.decode(frame.buffer, Role(frame.get("User-Id")))
        except wire.Unacceptable as error:
            self._send(peer, error.answer)
        else:
            core.receive(peer, envelope, time.monotonic())

    def _send(self, peer: Peer, envelope: wire.Envelope) -> None:
        """A message that cannot be queued is dropped, as any may be; whoever needs it asks again."""
        data = wire.encode(envelope)
        if len(data) > MOST_MESSAGE_BYTES:
            raise GridError(
                f"a {type(envelope.message).__name__} of {len(data):,} bytes is too large to send"
            )
        try:
            if isinstance(peer, str):
                self._used.add(peer)
                (self._dialled.get(peer) or self.dial(peer)).send(data, _NOBLOCK, copy=False)
            elif self._server:
                self._server.send(peer, _MORE)
                self._server.send(data, _NOBLOCK, copy=False)
        except zmq.Again:
            pass

    def flush(self, core: Core, disk: SqliteDisk | None = None) -> None:
        if disk:
            disk.commit()
        outbox, core.outbox = core.outbox, []
        for peer, envelope in outbox:
            self._send(peer, envelope)

    def run(
        self, core: Core, disk: SqliteDisk | None = None, until: Callable[[], bool] = lambda: False
    ) -> None:
        polled_at = tidied_at = time.monotonic()
        while not self._is_stopped:
            core.tick(time.monotonic())
            self.flush(core, disk)
            if until():
                return
            now = time.monotonic()
            wait = min(core.wake_at - now, _IDLE_SECONDS)
            if wait <= 0 and now - polled_at < _DEAF_SECONDS:
                continue
            for source, _ in zmq.zmq_poll(self._watched, int(wait * 1000) + 1 if wait > 0 else 0):
                self._readers[source](core)
            polled_at = time.monotonic()
            if now - tidied_at > _IDLE_SECONDS:
                self._hang_up_unused()
                tidied_at = now

    def stop(self) -> None:
        """May be called from any thread."""
        self._is_stopped = True
        with contextlib.suppress(OSError):
            self._bell.send(b"!")

    def close(self, linger_seconds: float = 0.0) -> None:
        self._context.destroy(linger=int(linger_seconds * 1000))
        self._alarm.close()
        self._bell.close()
