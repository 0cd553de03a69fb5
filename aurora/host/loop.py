"""Hosts one core on ZeroMQ. Every socket is encrypted, and admits only the grid's keys."""

import contextlib
import math
import socket
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import zmq
from zmq.utils import z85

from aurora.host import system
from aurora.host.disk import BufferedDisk, DiskFull
from aurora.host.keys import Keys
from aurora.protocol import wire
from aurora.protocol.core import Core, GridError, Peer, log
from aurora.protocol.directory import show
from aurora.protocol.messages import MOST_MESSAGE_BYTES, PIECE_BYTES, Get, Ping, Refused, Role

# Plain ints, because pyzmq's enums cost microseconds on a path that has few to spare.
_POLLIN, _NOBLOCK, _MORE = int(zmq.POLLIN), int(zmq.NOBLOCK), int(zmq.NOBLOCK | zmq.SNDMORE)
# A core that always has something to do still hears its sockets this often.
_DEAF_SECONDS = 0.002
# An unused connection may be to an address that is gone, which ZeroMQ would dial for ever.
_IDLE_SECONDS = 60.0
# One that has been turned away is never dialled again, and one across a broken link may hang for
# minutes. So a connection that leaves requests unanswered is replaced, with time for a slow network.
_MUTE_SECONDS, _SLOW_BYTES_PER_SECOND = 2.0, 25e3
# A core that has gone to sleep is slow to wake, so an eager one stays up for answers that come this soon.
# Not if it has had little to do: then it would only be in the way of those that it waits for.
SPIN_SECONDS = 0.002
_WRITES_PER_COMMIT = 32
_BULK_BYTES = 1 << 16
# Far above any core's own numbers.
_ECHOES = 2**61


def endpoint(host: str, port: int | str) -> str:
    return f"tcp://{host}:{port}"


@dataclass(slots=True)
class _Line:
    dealer: "zmq.Socket[bytes]"
    used_at: float
    # Since when a request has waited with nothing heard, and the largest message either way.
    asked_at: float = math.inf
    largest: int = 0
    # Bulky requests that may still be queued, each with the number of echoes that were sent before it.
    queued: dict[int, int] = field(default_factory=dict)
    echoes: int = 0

    def in_place_of(self, number: int, data: bytes, size: int) -> bytes:
        """Repeats would choke a slow link. A ping goes instead, whose echo shows that the queue has gone."""
        self.largest = max(self.largest, size)
        if size < _BULK_BYTES or number <= 0:
            return data
        if number not in self.queued:
            self.queued[number] = self.echoes
            return data
        self.echoes += 1
        return wire.encode(wire.Envelope(_ECHOES + self.echoes, Ping()))

    def hear(self, number: int, size: int) -> None:
        self.asked_at, self.largest = math.inf, max(self.largest, size)
        self.queued.pop(number, None)
        if number > _ECHOES:
            self.queued = {each: echoes for each, echoes in self.queued.items() if echoes >= number - _ECHOES}


class Loop:
    def __init__(self, keys: Keys, role: Role, io_threads: int = 1) -> None:
        self._secret, self._broker_key = keys.secret[role], keys.public[Role.SERVICE]
        self._key = zmq.curve_public(self._secret.encode()).decode()
        self._always_admitted = {self._broker_key: Role.SERVICE, self._key: role}
        self._context: zmq.Context[zmq.Socket[bytes]] = zmq.Context(io_threads)
        self._context.setsockopt(zmq.LINGER, 0)
        self._context.setsockopt(zmq.MAXMSGSIZE, MOST_MESSAGE_BYTES)
        self._context.setsockopt(zmq.RECONNECT_IVL, 50)
        self._server: zmq.Socket[bytes] | None = None
        self._lines: dict[str, _Line] = {}
        self._readers: dict[Any, Callable[[Core], None]] = {}
        self._watched: list[tuple[Any, int]] = []
        self._is_stopped = False
        self._alarm, self._bell = socket.socketpair()
        self._errands: deque[Callable[[], object]] = deque()
        self._watch(self._alarm.fileno(), self._do_errands)

    def _watch(self, source: Any, reader: Callable[[Core], None] | None) -> None:
        if reader:
            self._readers[source] = reader
        else:
            del self._readers[source]
        self._watched = [(each, _POLLIN) for each in self._readers]

    def listen(self, host: str, port: int = 0, known_as: str | None = None) -> str:
        """Serve on one more address, and return it as others must dial it. Port 0 takes any free one."""
        if self._server is None:
            gate = self._context.socket(zmq.REP)
            gate.bind("inproc://zeromq.zap.01")
            self._watch(gate, lambda core: self._admit(core, gate))
            self._server = server = self._context.socket(zmq.ROUTER)
            server.curve_server, server.curve_secretkey = True, self._secret.encode()
            # Without these two, a socket whose gate has gone admits everyone.
            server.zap_domain, server.zap_enforce_domain = b"aurora", True
            # Frees the connections of machines that have vanished.
            server.tcp_keepalive = 1
            self._watch(server, self._read_caller)
        try:
            self._server.bind(endpoint(socket.gethostbyname(host), port or "*"))
        except (zmq.ZMQError, OSError) as error:
            raise GridError(f"cannot listen on {host}:{port}: {error.strerror}") from None
        bound = self._server.getsockopt_string(zmq.LAST_ENDPOINT)
        address = endpoint(known_as, bound.rpartition(":")[2]) if known_as else bound
        return address if self._key == self._broker_key else f"{address}#{self._key}"

    def _role_of(self, core: Core, key: str) -> Role | None:
        return core.admissions.roles.get(key) or self._always_admitted.get(key)

    def _admit(self, core: Core, gate: "zmq.Socket[bytes]") -> None:
        version, request, _, _, _, mechanism, *credentials = gate.recv_multipart()
        key = z85.encode(credentials[0]) if mechanism == b"CURVE" else b""
        verdict = b"200" if self._role_of(core, key.decode()) else b"400"
        gate.send_multipart([version, request, verdict, b"", key, b""])

    def dial(
        self, address: str, prepare: Callable[["zmq.Socket[bytes]"], object] = lambda _: None
    ) -> "zmq.Socket[bytes]":
        place, _, server_key = address.partition("#")
        dealer = self._context.socket(zmq.DEALER)
        try:
            dealer.curve_serverkey = (server_key or self._broker_key).encode()
            dealer.curve_publickey, dealer.curve_secretkey = self._key.encode(), self._secret.encode()
            prepare(dealer)
            dealer.connect(place)
        except zmq.ZMQError:
            dealer.close()
            raise
        line = self._lines[address] = _Line(dealer, time.monotonic())
        self._watch(dealer, lambda core: self._read_server(core, address, line))
        return dealer

    def _hang_up(self, core: Core, now: float) -> None:
        for address, line in list(self._lines.items()):
            is_mute = now - line.asked_at > _MUTE_SECONDS + line.largest / _SLOW_BYTES_PER_SECOND
            if (is_mute or now - line.used_at > _IDLE_SECONDS) and not line.dealer.poll(0):
                self._watch(self._lines.pop(address).dealer, None)
                line.dealer.close()
                core.ask_again(address)

    def _read_server(self, core: Core, address: str, line: _Line) -> None:
        data = line.dealer.recv(copy=False).buffer
        try:
            envelope = wire.decode(data)
        except wire.Unacceptable as error:
            envelope = error.answer
            if not envelope.number:
                return
        line.hear(-envelope.number, len(data))
        core.receive(address, envelope, time.monotonic())

    def _read_caller(self, core: Core) -> None:
        assert self._server is not None
        peer, frame = self._server.recv(), self._server.recv(copy=False)
        while frame.more:
            frame = self._server.recv(copy=False)
        try:
            # Asked anew for each message, since a key may be revoked while it is connected.
            if (role := self._role_of(core, str(frame.get("User-Id")))) is None:
                raise wire.Unacceptable(wire.head(frame.buffer)[1], "this key has been revoked")
            envelope = wire.decode(frame.buffer, role)
        except wire.Unacceptable as error:
            self._send(peer, error.answer)
        else:
            core.receive(peer, envelope, time.monotonic())

    def _send(self, peer: Peer, envelope: wire.Envelope) -> None:
        """A message that cannot be queued is dropped, as any may be; whoever needs it asks again."""
        data = wire.encode(envelope)
        if len(data) > MOST_MESSAGE_BYTES:
            reason = f"a {type(envelope.message).__name__} of {len(data):,} bytes is too large to send"
            if isinstance(peer, str):
                raise GridError(reason)
            data = wire.encode(wire.Envelope(envelope.number, Refused(reason)))
        try:
            if isinstance(peer, str):
                if peer not in self._lines:
                    self.dial(peer)
                line = self._lines[peer]
                line.used_at, message = time.monotonic(), envelope.message
                size = min(message.blob.size, PIECE_BYTES) if isinstance(message, Get) else len(data)
                data = line.in_place_of(envelope.number, data, size)
                if envelope.number:
                    line.asked_at = min(line.asked_at, line.used_at)
                line.dealer.send(data, _NOBLOCK, copy=False)
            elif self._server:
                self._server.send(peer, _MORE)
                self._server.send(data, _NOBLOCK, copy=False)
        except zmq.Again:
            pass
        except zmq.ZMQError as error:
            log.warning("Cannot reach %s: %s", show(str(peer)), error.strerror)

    def flush(self, core: Core, disk: BufferedDisk | None = None) -> None:
        if disk and disk.pending:
            self._commit(disk)
        outbox, core.outbox = core.outbox, []
        for peer, envelope in () if disk and disk.pending else outbox:
            self._send(peer, envelope)

    def _commit(self, disk: BufferedDisk) -> None:
        """Nothing may be said until it is written, so the service stands still while its disk is full."""
        has_warned = False
        while not self._is_stopped:
            try:
                return disk.commit()
            except DiskFull as error:
                if not has_warned:
                    log.error("Waiting for room: %s", error)
                has_warned = True
                time.sleep(0.5)
        return None

    def run(
        self,
        core: Core,
        disk: BufferedDisk | None = None,
        until: Callable[[], bool] = lambda: False,
        is_eager: bool = False,
    ) -> None:
        polled_at = tidied_at = woke_at = time.monotonic()
        was_quick = False
        while not self._is_stopped:
            core.tick(time.monotonic())
            self.flush(core, disk)
            if until():
                return
            now = time.monotonic()
            wait = min(core.wake_at - now, _MUTE_SECONDS)
            if wait <= 0 and now - polled_at < _DEAF_SECONDS:
                continue
            may_spin = is_eager and was_quick and now - woke_at > SPIN_SECONDS / 2
            ready = self._spin(now + min(wait, SPIN_SECONDS)) if may_spin else []
            ready = ready or zmq.zmq_poll(self._watched, int(wait * 1000) + 1 if wait > 0 else 0)
            if wait > 0:
                woke_at = time.monotonic()
                was_quick = woke_at - now < SPIN_SECONDS
            for _ in range(_WRITES_PER_COMMIT):
                for source, _ in ready:
                    self._readers[source](core)
                if not (disk and disk.pending and (ready := zmq.zmq_poll(self._watched, 0))):
                    break
            polled_at = time.monotonic()
            if now - tidied_at > _MUTE_SECONDS / 4:
                self._hang_up(core, now)
                tidied_at = now

    def _spin(self, end: float) -> list[Any]:
        while time.monotonic() < end:
            if ready := zmq.zmq_poll(self._watched, 0):
                return ready
            system.give_way()
        return []

    def _do_errands(self, core: Core) -> None:
        self._alarm.recv(4096)
        while self._errands:
            self._errands.popleft()()

    def call(self, errand: Callable[[], object]) -> None:
        """Have the loop's own thread do something. This and `stop` may be called from any other."""
        self._errands.append(errand)
        with contextlib.suppress(OSError):
            self._bell.send(b"!")

    def stop(self) -> None:
        self._is_stopped = True
        self.call(lambda: None)

    def close(self, linger_seconds: float = 0.0) -> None:
        self._context.destroy(linger=int(linger_seconds * 1000))
        self._alarm.close()
        self._bell.close()
