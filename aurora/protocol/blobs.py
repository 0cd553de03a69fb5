"""Moving blobs to and from a state store, in pieces."""

import hashlib
from collections.abc import Callable
from typing import Any

from aurora.protocol.core import Ask, Core, GridError, Peer, Steps, expect
from aurora.protocol.messages import PIECE_BYTES, Blob, Get, LeaseId, Ok, Piece, Put

Store = Peer | Callable[[], Peer | None]

AT_ONCE = 4
# Long enough for a few pieces on a slow network.
REPEAT_SECONDS = 2.0


def describe(lease: LeaseId, cut: int, kind: Any, number: int, data: bytes) -> Blob:
    return Blob(lease, cut, kind, number, len(data), hashlib.sha256(data).hexdigest())


def _pieces(blob: Blob) -> range:
    return range(-(-blob.size // PIECE_BYTES))


def upload(core: Core, store: Store, blob: Blob, data: bytes) -> Steps[Blob]:
    def put(piece: int) -> Steps[None]:
        part = memoryview(data)[piece * PIECE_BYTES : (piece + 1) * PIECE_BYTES]
        expect((yield Ask(store, Put(blob, piece, part), REPEAT_SECONDS)), Ok)

    yield from core.together(map(put, _pieces(blob)), AT_ONCE)
    return blob


def download(core: Core, store: Store, blob: Blob) -> Steps[bytes]:
    def get(piece: int) -> Steps[memoryview]:
        return expect((yield Ask(store, Get(blob, piece), REPEAT_SECONDS)), Piece).data

    data = b"".join((yield from core.together(map(get, _pieces(blob)), AT_ONCE)))
    if hashlib.sha256(data).hexdigest() != blob.sha256:
        raise GridError(f"the state store's copy of a {blob.kind} of this run is damaged")
    return data
