"""Memory that a client's workers share, for their huddles.

A processor may show another's writes in any order. So what is read counts only if its checksum is right.
"""

import struct
import time
import zlib
from typing import Any

import msgspec

from aurora.host import system

PLACE_BYTES = 4 << 20
# After the stamp: the size of the index, and its checksum.
_HEAD = struct.Struct("II")
_encode = msgspec.msgpack.Encoder().encode
# The note, and for each reader where its block starts and ends, and its checksum.
_decode = msgspec.msgpack.Decoder(tuple[bytes, dict[int, tuple[int, int, int]]]).decode


def size_for(cores: int) -> int:
    return 2 * cores * PLACE_BYTES


class Board:
    def __init__(self, memory: Any, spin_seconds: float) -> None:
        self._memory, self._spin_seconds = memory, spin_seconds

    def pin(self, place: int, stamp: bytes, note: bytes, blocks: dict[int, bytes]) -> bool:
        memory, at, spans = self._memory, place * PLACE_BYTES, {}
        end = at + PLACE_BYTES
        if sum(map(len, blocks.values())) + len(note) + 32 * len(blocks) + 1024 > PLACE_BYTES:
            return False
        for reader, block in blocks.items():
            memory[end - len(block) : end] = block
            spans[reader] = end - len(block), end, zlib.crc32(block)
            end -= len(block)
        index = _encode((note, spans))
        text = stamp + _HEAD.pack(len(index), zlib.crc32(stamp + index)) + index
        memory[at : at + len(text)] = text
        return True

    def read(self, place: int, stamp: bytes, reader: int, may_spin: bool) -> tuple[bytes, bytes] | None:
        memory, at = self._memory, place * PLACE_BYTES
        head, give_up_at = at + len(stamp), time.monotonic() + self._spin_seconds * may_spin
        while True:
            if memory[at:head] == stamp:
                size, checksum = _HEAD.unpack_from(memory, head)
                index = memory[head + _HEAD.size : min(head + _HEAD.size + size, at + PLACE_BYTES)]
                if zlib.crc32(stamp + index) == checksum:
                    note, spans = _decode(index)
                    start, end, checksum = spans.get(reader, (0, 0, 0))
                    if zlib.crc32(block := memory[start:end]) == checksum:
                        return note, block
            if time.monotonic() >= give_up_at:
                return None
            system.give_way()
