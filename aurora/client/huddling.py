"""Conservative rounds among the leases of one client, through its memory and without the message store.

Each lease pins a note, with its next event and its outputs, and reads everyone else's. A lease that needs
the store pins a blank one. All then drop that round, and post the same outputs to the store, which
therefore sees nothing but one long round.
"""

import hashlib
import struct
from typing import Protocol

import msgspec

from aurora.kernel.work import Outputs
from aurora.protocol.core import Core, Sleep, Steps
from aurora.protocol.horizons import Horizons
from aurora.protocol.messages import HEARTBEAT_SECONDS, Missing
from aurora.protocol.runs import LeaseId, Moment, Rota

# The store is visited this often, to hear of cuts and to tell of progress.
HUDDLE_SECONDS = 0.1
LONGEST_NAP_SECONDS = 0.05
_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(tuple[Moment, dict[int, Moment]]).decode


class Board(Protocol):
    """Two places for each core, since a lease is at most one round ahead of another."""

    def pin(self, place: int, stamp: bytes, note: bytes, blocks: dict[int, bytes]) -> bool:
        """Whether the blocks fit. If not, nothing is pinned."""

    def read(self, place: int, stamp: bytes, reader: int, may_spin: bool) -> tuple[bytes, bytes] | None:
        """The note with that stamp and the reader's block, once they are there."""


class Huddle:
    def __init__(self, core: Core, lease: LeaseId, rota: Rota, board: Board) -> None:
        assert rota.seating is not None
        self._core, self._lease, self._store, self._board = core, lease, rota.message_stores[0], board
        self._seats = seats = rota.seating.cores
        self._others = [number for number in range(len(seats)) if number != lease.number]
        self._horizons = Horizons(len(seats), rota.seating.lookahead, rota.seating.links)
        self._laps = 0
        self._epoch = hashlib.sha256(_encode((lease.run, lease.epoch))).digest()[:16]

    def exchange(
        self, round_: int, lap: int, earliest: Moment | None, outputs: Outputs, end: Moment
    ) -> Steps[tuple[Moment, list[bytes]] | None]:
        """The lease's horizon and inputs, or None if all are to go to the store, as no `earliest` asks."""
        board, own, stamp = self._board, self._lease.number, self._epoch + struct.pack("qq", round_, lap)
        firsts, blocks = (
            {to: first for to, (first, _) in outputs.items()},
            {to: outputs[to][1] for to in outputs},
        )
        place = 2 * self._seats[own] + lap % 2
        if earliest is None or not board.pin(place, stamp, _encode((earliest, firsts)), blocks):
            board.pin(place, stamp, b"", {})
            return None
        nexts, sent, inputs = [earliest] * len(self._seats), [firsts], []
        for other in self._others:
            place = 2 * self._seats[other] + lap % 2
            note, block = board.read(place, stamp, own, True) or (yield from self._await(place, stamp, other))
            if not note:
                return None
            nexts[other], firsts = _decode(note)
            sent.append(firsts)
            inputs += [block] * bool(block)
        for firsts in sent:
            for to, first in firsts.items():
                nexts[to] = min(nexts[to], first)
        if min(nexts) >= end:
            return None
        self._laps += 1
        return self._horizons.of(nexts, end, round_ + self._laps)[own], inputs

    def _await(self, place: int, stamp: bytes, other: int) -> Steps[tuple[bytes, bytes]]:
        core = self._core
        began_at = told_at = core.now
        while True:
            yield Sleep(min(1e-4 + (core.now - began_at) / 50, LONGEST_NAP_SECONDS))
            if found := self._board.read(place, stamp, self._lease.number, False):
                return found
            if core.now - told_at > HEARTBEAT_SECONDS:
                core.tell(self._store, Missing(self._lease, other))
                told_at = core.now
