"""Events from outside a model, checked and packed as leases send them to each other."""

import io
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
import numpy as np

from aurora.kernel import parcels, symbols
from aurora.kernel.bridge import encode
from aurora.kernel.faults import BrokenRule
from aurora.kernel.layout import (
    COUNT_SHIFT,
    INLINE_BYTES,
    LONG_MESSAGE,
    OUTSIDE,
    PICKLED,
    PRIORITY_BIAS,
    SHORT_MESSAGE,
    SPILLED,
    Event,
)
from aurora.kernel.program import Program
from aurora.kernel.structs import c_type
from aurora.model.reach import is_local
from aurora.model.values import Unpickler
from aurora.protocol.messages import MOST_CUE_BYTES

_EVENT: np.dtype[Any] = np.dtype(c_type(Event))
# A feeder's index is above its count of injections, so it breaks ties first.
FEEDER_SHIFT = 36
BLOCK_BYTES = MOST_CUE_BYTES // 4
MOST_PAYLOAD_BYTES = MOST_CUE_BYTES // 2
# Numbers of these types travel as they are stored.
WORD_TYPES = (np.dtype("<f8"), np.dtype("<i8"))


class _Customs(Unpickler):
    def __init__(self, data: bytes, program: Program, shipped: set[str]) -> None:
        super().__init__(io.BytesIO(data), program.constants)
        self._shipped = shipped

    def find_class(self, module: str, name: str) -> Any:
        if is_local(module) and module not in self._shipped:
            raise BrokenRule(f"clients lack {module}.{name}, as the model does not use that module")
        return super().find_class(module, name)


class Injector:
    def __init__(self, program: Program, feeder: int) -> None:
        self._program, self._sort_of, self._count = program, program.sort_of(), feeder << FEEDER_SHIFT
        # If clients have no other of the caller's own modules than these.
        self.shipped: set[str] | None = None
        self._handled: set[tuple[int, int, type]] = set()

    def pack(
        self, lps: np.ndarray, times: np.ndarray, payloads: Sequence[Any] | np.ndarray | None, priority: int
    ) -> list[bytes]:
        """Raises ValueError, and counts nothing, if any LP could not take its payload.

        An array of payloads must have one of WORD_TYPES.
        """
        sorts, which = self._sort_of[lps], slice(None)
        if payloads is None or isinstance(payloads, np.ndarray):
            sample = None if payloads is None else payloads.item(0)
            sorts, firsts, which = np.unique(sorts, return_index=True, return_inverse=True)  # type: ignore[assignment]
            encoded = [self._encode(lp, sort, sample) for lp, sort in zip(lps[firsts], sorts, strict=True)]
        else:
            encoded = list(map(self._encode, lps.tolist(), sorts.tolist(), payloads))
        kinds = np.array([kind for kind, _ in encoded], np.int64)[which]
        inline = (
            len(data).to_bytes(8, "little").rjust(INLINE_BYTES, b"\0")
            if kind & SPILLED
            else data.ljust(INLINE_BYTES, b"\0")
            for kind, data in encoded
        )
        words = np.frombuffer(b"".join(inline), np.int64).reshape(-1, 2)[which]
        if isinstance(payloads, np.ndarray):
            words[:, 0] = payloads.view(np.int64)

        events = np.zeros(len(lps), _EVENT)
        events["time"], events["rank"], events["sender"] = times, priority + PRIORITY_BIAS, OUTSIDE
        events["target"], events["first"], events["second"] = lps, words[:, 0], words[:, 1]
        events["serial"] = (self._count + np.arange(len(lps))) << COUNT_SHIFT | kinds
        self._count += len(lps)
        blocks = _blocks(events, [data for kind, data in encoded if kind & SPILLED])
        return [
            msgspec.msgpack.encode(parcels.Events(symbols.KINDS.texts, memoryview(each))) for each in blocks
        ]

    def _encode(self, lp: int, sort: int, payload: Any) -> tuple[int, bytes]:
        spec = self._program.sorts[sort].spec
        try:
            kind, data = _message(payload) if spec.is_plugin else encode(self._program, payload)
            if len(data) > MOST_PAYLOAD_BYTES:
                raise BrokenRule(f"an injected payload has at most {MOST_PAYLOAD_BYTES:,} bytes")
            if self.shipped is not None and kind == PICKLED | SPILLED:
                _Customs(data, self._program, self.shipped).load()
            if (key := (sort, kind, type(payload))) in self._handled or spec.is_plugin:
                return kind, data
            if spec.handler_for(payload) is None:
                raise BrokenRule(f"it has no handler for the payload {payload!r:.60}")
            if kind == PICKLED | SPILLED and self._program.sorts[sort].row:
                raise BrokenRule(
                    "it is compiled, so it takes only None, numbers, and its NamedTuples or tuples"
                )
        except BrokenRule as error:
            raise ValueError(f"cannot inject into {spec.name} (LP {lp}): {error}") from None
        # A pickled tuple's handler also depends on its items.
        if key[1:] != (PICKLED | SPILLED, tuple):
            self._handled.add(key)
        return kind, data


def _message(payload: Any) -> tuple[int, bytes]:
    if not isinstance(payload, bytes | bytearray | memoryview | None):
        raise BrokenRule(f"it is a plugin, so it takes bytes, not {payload!r:.60}")
    if len(data := bytes(payload or b"")) >= INLINE_BYTES:
        return LONG_MESSAGE | SPILLED, data
    return SHORT_MESSAGE, data.ljust(INLINE_BYTES - 1, b"\0") + bytes([len(data)])


def _blocks(events: np.ndarray, spills: list[bytes]) -> Iterator[bytes]:
    small = events[events["serial"] & SPILLED == 0] if spills else events
    step, block = BLOCK_BYTES // _EVENT.itemsize, bytearray()
    for first in range(0, len(small), step):
        yield small[first : first + step].tobytes()
    for event, data in zip(events[events["serial"] & SPILLED != 0] if spills else (), spills, strict=True):
        block += event.tobytes() + data + bytes(-len(data) % 8)
        if len(block) > BLOCK_BYTES:
            yield bytes(block)
            block.clear()
    if block:
        yield bytes(block)
