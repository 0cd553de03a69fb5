"""Messages as bytes."""

import functools
import operator
from typing import Annotated, Any

import msgspec

from aurora.protocol.messages import PERMITTED, VERSION, Assignment, Message, Put, Refused, Role


class Envelope(msgspec.Struct, array_like=True):
    """A request has a positive number, its answer has the negative, and anything else has 0."""

    number: int
    message: Message


_ANY: Any = functools.reduce(operator.or_, Message.__subclasses__())
_encode = msgspec.msgpack.Encoder().encode
# A number whose negative also fits in a message.
_NUMBER: Any = Annotated[int, msgspec.Meta(ge=-(2**62), le=2**62)]
_decode = msgspec.msgpack.Decoder(tuple[int, _NUMBER, _ANY]).decode
_decode_head = msgspec.msgpack.Decoder(tuple[int, _NUMBER, msgspec.Raw]).decode


class Unacceptable(Exception):
    """Carries the answer to a message that no core should see."""

    def __init__(self, number: int, reason: str) -> None:
        super().__init__(reason)
        self.answer = Envelope(-abs(number), Refused(reason))


def encode(envelope: Envelope) -> bytes:
    return _encode((VERSION, envelope.number, envelope.message))


def head(data: bytes | memoryview) -> tuple[int, int]:
    """A message's version and number, as far as they can be read."""
    try:
        return _decode_head(data)[:2]
    except (msgspec.DecodeError, RecursionError):
        return VERSION, 0


def decode(data: bytes | memoryview, role: Role | None = None) -> Envelope:
    """Read a message from a caller with that role, or from a server that this process has called."""
    try:
        version, number, message = _decode(data)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        version, number = head(data)
        if version == VERSION:
            raise Unacceptable(number, f"malformed message: {error!s:.200}") from None
    if version != VERSION:
        raise Unacceptable(
            number, f"one side speaks protocol {VERSION} and the other {version}; upgrade the older"
        )
    if role is None:
        # A server may be a push client, which must not make requests of whoever dials it.
        if number > 0 or (number == 0 and not isinstance(message, Assignment | Refused)):
            raise Unacceptable(0, f"a server may not send a {type(message).__name__}")
    else:
        # Epoch 0 holds the package, which only a submitter writes; all others are the clients'.
        is_foreign = isinstance(message, Put) and (message.blob.lease.epoch == 0) != (role is Role.SUBMITTER)
        if number < 0 or is_foreign or type(message) not in PERMITTED[role]:
            raise Unacceptable(number, f"a {role.value}'s key does not allow this {type(message).__name__}")
    return Envelope(number, message)
