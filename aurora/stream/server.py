"""The gRPC server: a thread and a simulation for each stream."""

import contextlib
import functools
import hmac
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import grpc
from google.protobuf.message import DecodeError

from aurora.host import access
from aurora.stream.folder import Folder
from aurora.stream.schema import METHOD, MOST_MESSAGE_BYTES, PORT, SERVICE, ClientMessage, ServerMessage
from aurora.stream.simulation import Simulation

OPTIONS = {
    "grpc.max_receive_message_length": MOST_MESSAGE_BYTES,
    # Else a second server would share the port, and get half of the streams.
    "grpc.so_reuseport": 0,
    # Frees the sessions of machines that have vanished.
    "grpc.keepalive_time_ms": 60_000,
    "grpc.http2.max_pings_without_data": 0,
}


@dataclass(frozen=True)
class Settings:
    folder: Folder
    most_sessions: int
    most_jobs: int
    # The private key and the chain of certificates, as PEM.
    tls: tuple[bytes, bytes] | None
    credential: str | None


class _Stream:
    def __init__(self, settings: Settings, context: grpc.ServicerContext) -> None:
        self._settings, self._context = settings, context
        self._simulation: Simulation | None = None

    def _check_caller(self) -> None:
        if not self._context.is_active():
            raise ValueError("the caller has gone")

    def answer(self, data: bytes) -> Any:
        number = 0
        try:
            message = ClientMessage.FromString(data)
            number, name = message.request_id, message.WhichOneof("request")
            return ServerMessage(request_id=number, **{name: self._carry_out(name, message) or {}})
        except (ValueError, DecodeError) as error:
            reason = str(error)
        except OSError as error:
            # Its own words would give away the server's paths.
            reason = f"the server cannot use a file: {error.strerror}"
        return ServerMessage(request_id=number, error={"message": reason.encode(errors="replace").decode()})

    def _carry_out(self, name: str | None, message: Any) -> Any:
        if name is None:
            raise ValueError("Empty or unrecognized request")
        if name == "init":
            if self._simulation:
                raise ValueError("Init already called; finish_simulation ends this simulation")
            settings = self._settings
            self._simulation = Simulation(
                message.init, settings.folder, settings.most_jobs, self._check_caller
            )
        if self._simulation is None:
            raise ValueError("Init must be called first")
        fields = getattr(self._simulation, name)(getattr(message, name))
        if name == "finish_simulation":
            self._simulation = None
        return fields


def _converse(settings: Settings, requests: Iterator[bytes], context: grpc.ServicerContext) -> Iterator[Any]:
    shown = str(dict(context.invocation_metadata()).get(access.HEADER, ""))
    if settings.credential and not hmac.compare_digest(shown.encode(), settings.credential.encode()):
        context.abort(
            grpc.StatusCode.UNAUTHENTICATED, "this server needs its token, as `authorization: Bearer TOKEN`"
        )
    return map(_Stream(settings, context).answer, requests)


@contextlib.contextmanager
def serving(address: str, settings: Settings) -> Iterator[str]:
    """Gives the address that it listens on."""
    address, is_loopback = access.resolve(address, PORT)
    if not (is_loopback or (settings.tls and settings.credential)):
        raise ValueError(f"{address} is open to other machines, so it needs --cert, --key and --token-file")
    session: Any = grpc.stream_stream_rpc_method_handler(
        functools.partial(_converse, settings), response_serializer=ServerMessage.SerializeToString
    )
    server = grpc.server(
        ThreadPoolExecutor(settings.most_sessions),
        [grpc.method_handlers_generic_handler(SERVICE, {METHOD: session})],
        options=list(OPTIONS.items()),
        maximum_concurrent_rpcs=settings.most_sessions,
    )
    try:
        if settings.tls:
            port = server.add_secure_port(address, grpc.ssl_server_credentials([settings.tls]))
        else:
            port = server.add_insecure_port(address)
    except RuntimeError:
        advice = ", or --cert and --key are not a pair in PEM" * bool(settings.tls)
        raise OSError(f"cannot listen on {address}: it is in use or not this machine's{advice}") from None
    server.start()
    try:
        yield f"{address.rpartition(':')[0]}:{port}"
    finally:
        server.stop(0).wait()
