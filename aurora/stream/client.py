"""A client of the service."""

import itertools
import queue
from collections import deque
from pathlib import Path
from typing import Any

import grpc

from aurora.host import access
from aurora.stream.schema import METHOD, MOST_MESSAGE_BYTES, PORT, SERVICE, ClientMessage, ServerMessage

_OPTIONS = [("grpc.max_receive_message_length", MOST_MESSAGE_BYTES), ("grpc.enable_http_proxy", 0)]


class Stream:
    """It uses TLS with `ca`, or to any address but loopback. A request that is refused raises ValueError."""

    def __init__(self, address: str, ca: Path | None = None, token_file: Path | None = None) -> None:
        self._address, is_loopback = access.resolve(address, PORT)
        metadata = [(access.HEADER, access.credential(token_file))] if token_file else []
        if is_loopback and ca is None:
            self._channel = grpc.insecure_channel(self._address, _OPTIONS)
        else:
            roots = grpc.ssl_channel_credentials(ca.read_bytes() if ca else None)
            self._channel = grpc.secure_channel(self._address, roots, _OPTIONS)
        self._requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._numbers, self._awaited = itertools.count(1), deque[int]()
        session: Any = self._channel.stream_stream(
            f"/{SERVICE}/{METHOD}", ClientMessage.SerializeToString, ServerMessage.FromString
        )
        self._responses = session(iter(self._requests.get, None), metadata=metadata)

    def send(self, request: str, /, **fields: Any) -> None:
        message = ClientMessage(request_id=next(self._numbers), **{request: fields})
        self._awaited.append(message.request_id)
        self._requests.put(message)

    def receive(self) -> Any:
        """The response to the earliest request that has had none."""
        try:
            message = next(self._responses, None)
        except grpc.RpcError as error:
            raise ConnectionError(f"the stream to {self._address} failed: {error.details()}") from None
        if message is None or message.request_id != self._awaited.popleft():
            raise ConnectionError(f"{self._address} did not answer a request")
        if message.HasField("error"):
            raise ValueError(message.error.message)
        return getattr(message, message.WhichOneof("response"))

    def drain(self) -> None:
        while self._awaited:
            self.receive()

    def call(self, request: str, /, **fields: Any) -> Any:
        self.send(request, **fields)
        while len(self._awaited) > 1:
            self.receive()
        return self.receive()

    def close(self) -> None:
        self._requests.put(None)
        self._channel.close()
