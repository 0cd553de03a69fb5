"""Keeping standbys' ledgers equal to the master's.

A change is settled once every heir has it on disk, and nothing that depends on a change is told
before then. Only an heir can become master, and from then on it refuses the old master's changes.
The old master could stop waiting for it only with the broker's leave, so it settles nothing more.
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass

import msgspec

from aurora.protocol.core import Ask, Core, Disk, Sleep, Steps, log
from aurora.protocol.messages import (
    SILENCE_SECONDS,
    Council,
    Message,
    Ok,
    Refused,
    Relay,
    Replicate,
    Serial,
)

# The keys that are replicated.
PREFIXES = ("run/", "chunk/", "drop/", "cue/", "log/")
BATCH_BYTES = 2 << 20
LEADING = 2**62


class Mark(msgspec.Struct):
    origin: str
    position: Serial = (0, 0)


class Replica:
    """One proxy's copy of the ledger. It is a Disk that notes which keys change."""

    def __init__(self, disk: Disk, name: str) -> None:
        self._disk = disk
        self.get, self.sizes, self.free_bytes = disk.get, disk.sizes, disk.free_bytes
        saved = disk.get("mark")
        self.mark = msgspec.msgpack.decode(saved, type=Mark) if saved else Mark(name)
        self.on_change: Callable[[str], None] = lambda _: None

    def put(self, key: str, value: bytes | memoryview) -> None:
        self._disk.put(key, value)
        self.on_change(key)

    def delete(self, key: str) -> None:
        self._disk.delete(key)
        self.on_change(key)

    def keys(self) -> list[str]:
        return [key for prefix in PREFIXES for key in self.sizes(prefix)]

    def move_to(self, mark: Mark) -> None:
        self.mark = mark
        self._disk.put("mark", msgspec.msgpack.encode(mark))

    def apply(self, changes: Replicate) -> Message:
        if changes.origin != self.mark.origin and self.sizes("run/"):
            return Refused("it holds another grid's runs, which it will not overwrite")
        mine = self.mark.position if changes.origin == self.mark.origin else (0, 0)
        if mine == changes.position:
            return Ok()
        if mine != changes.after and (changes.after or changes.position < mine):
            return Refused("its ledger is not where those changes begin")
        for key in () if changes.after else self.keys():
            self._disk.delete(key)
        for key, value in changes.items.items():
            self._disk.delete(key) if value is None else self._disk.put(key, value)
        self.move_to(Mark(changes.origin, changes.position))
        return Ok()


@dataclass
class _Standby:
    address: str
    dirty: set[str]
    # How many of the master's changes it has. Nothing waits for it while it catches up.
    changes: float = math.inf


class Leader:
    """The master's side. With `pause_seconds` 0 it has no heirs."""

    def __init__(self, core: Core, replica: Replica, broker: str, term: int, pause_seconds: float) -> None:
        self._core, self._replica, self._broker, self._pause_seconds = core, replica, broker, pause_seconds
        self.testament, self.heirs = (term, 1), list[str]()
        self._recorded: Serial = (0, 0)
        self._standbys: dict[str, _Standby] = {}
        self._changes, self._batches = 0, itertools.count(1)
        self._is_relayed = True
        self._task = core.spawn(self._lead())
        self._newcomers: list[str] = []
        replica.on_change = self._note
        replica.move_to(Mark(replica.mark.origin, (term, LEADING)))

    @property
    def is_confirmed(self) -> bool:
        """Whether the broker knows that the last master's heirs are no longer in line."""
        return self._recorded[0] == self.testament[0]

    def resign(self) -> None:
        self._core.cancel(self._task)
        self._replica.on_change = lambda _: None

    def hear(self, council: Council) -> None:
        self._recorded, self._is_relayed = council.testament, True
        for name, address in council.standbys.items() if self.is_confirmed and self._pause_seconds else ():
            if name not in self._standbys:
                self._standbys[name] = _Standby(address, set(self._replica.keys()))
                self._newcomers.append(name)
            self._standbys[name].address = address
        self._core.wake(self)

    def settle(self) -> Steps[None]:
        changes = self._changes
        while any(standby.changes < changes for standby in self._standbys.values()):
            yield Sleep(math.inf, self)

    def _note(self, key: str) -> None:
        self._changes += 1
        for standby in self._standbys.values():
            standby.dirty.add(key)
        if self._standbys:
            self._core.wake(self)

    def _lead(self) -> Steps[None]:
        while True:
            while self._newcomers:
                self._core.spawn(self._serve(self._newcomers.pop()), is_child=True)
            yield Sleep(math.inf, self)

    def _serve(self, name: str) -> Steps[None]:
        standby = self._standbys[name]
        reason = yield from self._feed(name, standby)
        log.info("Proxy: standby %s is out of line: %s", name, reason)
        self._bequeath([heir for heir in self.heirs if heir != name])
        testament = self.testament
        while self._recorded < testament:
            yield Sleep(math.inf, self)
        standby.changes = math.inf
        self._core.wake(self)
        yield Sleep(SILENCE_SECONDS)
        del self._standbys[name]

    def _bequeath(self, heirs: list[str]) -> None:
        if heirs != self.heirs:
            self.heirs, self.testament = heirs, (self.testament[0], self.testament[1] + 1)
            self._core.wake(self._replica)

    def _feed(self, name: str, standby: _Standby) -> Steps[str]:
        """Returns why it could not go on."""
        after = None
        while True:
            items, changes = self._batch(standby.dirty), self._changes
            standby.dirty -= items.keys()
            if is_whole := not standby.dirty:
                # From now on it is waited for.
                standby.changes = min(standby.changes, changes)
            position = (self.testament[0], next(self._batches))
            answer = yield from self._send(name, Replicate(self._replica.mark.origin, after, position, items))
            if not isinstance(answer, Ok):
                return answer.reason if isinstance(answer, Refused) else "it does not answer"
            after = position
            if is_whole:
                standby.changes = changes
                if name not in self.heirs:
                    log.info("Proxy: standby %s is in line", name)
                    self._bequeath([*self.heirs, name])
                self._core.wake(self)
                yield Sleep(self._pause_seconds)
                while not standby.dirty:
                    yield Sleep(math.inf, self)

    def _batch(self, keys: set[str]) -> dict[str, bytes | None]:
        """A run's entry goes before the rest of it goes, and comes after, so a batch may end anywhere."""
        is_gone = {key: key not in self._replica.sizes(key) for key in keys if key.startswith("run/")}
        items, size = dict[str, bytes | None](), 0
        for key in sorted(keys, key=lambda key: (not is_gone.get(key), key in is_gone, key)):
            if size < BATCH_BYTES:
                items[key] = value = self._replica.get(key)
                size += len(key) + len(value or b"")
        return items

    def _send(self, name: str, changes: Replicate) -> Steps[Message | None]:
        """Through the broker, so that proxies need not reach each other; directly while it is away."""
        patience = SILENCE_SECONDS / 2
        if self._is_relayed:
            answer = yield Ask(self._broker, Relay(name, changes), patience_seconds=patience)
            if isinstance(answer, Ok):
                return answer
            self._is_relayed = False
        return (yield Ask(self._standbys[name].address, changes, patience_seconds=patience))  # type: ignore[no-any-return]
