"""Moving blobs to and from state stores, in pieces."""

import hashlib
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from aurora.protocol.core import Ask, Core, GridError, Peer, Steps, expect, insist
from aurora.protocol.messages import PIECE_BYTES, Get, Ok, Piece, Put
from aurora.protocol.runs import Blob, LeaseId

Store = Peer | Callable[[], Peer | None]

AT_ONCE = 4
# Long enough for a few pieces on a slow network.
REPEAT_SECONDS = 2.0
PATIENCE_SECONDS = 60.0
# Hashing, encrypting and storing, as far as they take processor time from the run.
UPLOAD_BYTES_PER_SECOND, UPLOAD_SECONDS = 300e6, 200e-6


class Lost(GridError):
    """A blob is missing or damaged."""


def describe(lease: LeaseId, cut: int, kind: Any, number: int, data: bytes) -> Blob:
    return Blob(lease, cut, kind, number, len(data), hashlib.sha256(data).hexdigest())


def piece_numbers(blob: Blob) -> range:
    return range(-(-blob.size // PIECE_BYTES))


def pieces(blob: Blob, data: bytes) -> Iterator[Put]:
    for piece in piece_numbers(blob):
        yield Put(blob, piece, memoryview(data)[piece * PIECE_BYTES : (piece + 1) * PIECE_BYTES])


def name(blob: Blob) -> str:
    if blob.kind == "state":
        return f"the checkpoint of unit {blob.number}"
    return "the package" if blob.kind == "package" else "a part of the results"


def join(blob: Blob, parts: Iterable[bytes | memoryview]) -> bytes:
    data = b"".join(parts)
    if hashlib.sha256(data).hexdigest() != blob.sha256:
        raise Lost(f"the stored copy of {name(blob)} is damaged")
    return data


def upload(core: Core, store: Store, blob: Blob, data: bytes) -> Steps[Blob]:
    """Waits while the store is full."""

    def put(piece: Put) -> Steps[None]:
        expect((yield from insist(Ask(store, piece, REPEAT_SECONDS))), Ok)

    yield from core.together(map(put, pieces(blob, data)), AT_ONCE)
    return blob


def download(
    core: Core, stores: Iterable[Store], blob: Blob, patience_seconds: float = math.inf
) -> Steps[bytes]:
    """From the first store whose copy is sound."""

    def get(store: Store, piece: int) -> Steps[memoryview]:
        answer = yield Ask(store, Get(blob, piece), REPEAT_SECONDS, patience_seconds)
        if answer is None:
            raise GridError("a state store does not answer")
        if not isinstance(answer, Piece):
            raise Lost(f"the state store no longer has {name(blob)}")
        return answer.data

    loss = Lost(f"no state store has {name(blob)}")
    for store in stores:
        try:
            gets = (get(store, piece) for piece in piece_numbers(blob))
            return join(blob, (yield from core.together(gets, AT_ONCE)))
        except Lost as error:
            loss = error
    raise loss
