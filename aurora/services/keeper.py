"""Keeps one run's data safe, and says how much of it may be told.

Every store that a shard lists has every blob of it that the ledger names. So a commit goes in
this order: its blobs are copied to the backups, the ledger is written, the standbys get that
write, and only then are records published and older states freed.
"""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from aurora.protocol.core import Ask, Sleep, Steps, log
from aurora.protocol.messages import HEARTBEAT_SECONDS, SILENCE_SECONDS, Copy, Message, Ok, Refused, Retain
from aurora.protocol.runs import Blob, Chunk, Shard, shard_of
from aurora.services import storage
from aurora.services.ledger import Entry
from aurora.services.term import Term

BLOBS_AT_ONCE = 256
# How long a store that could not take a copy is left alone.
SHUN_SECONDS = 10.0


@dataclass
class _Commit:
    blobs: list[Blob]
    # The stores that they were written to.
    homes: list[str]
    # Told whether they are safe.
    then: Callable[[bool], None]


class Keeper:
    def __init__(self, term: Term, entry: Entry, on_loss: Callable[[str], None]) -> None:
        self._term, self._entry, self._on_loss = term, entry, on_loss
        # What no failover can take back. That is all of a run that was over when this master took office.
        self.is_safe, self.outcome = entry.outcome is not None, entry.outcome
        self.chunks = entry.chunks if entry.outcome else 0
        self._commits: list[_Commit] = []
        # Whether any commit is still on its way.
        self.is_busy = False
        self._is_changed = entry.outcome is None
        self._settling_since = math.inf
        self._shunned_until: dict[str, float] = {}
        self._task = term.spawn(self._keep())

    def homes(self) -> list[str]:
        """The names of the stores that take the run's writes."""
        return [shard.stores[0] for shard in self._entry.shards]

    def addresses(self) -> list[Shard] | None:
        """The shards by their live stores' addresses, unless one cannot be written to."""
        live = self._term.stores("state")
        if not live.keys() >= set(self.homes()):
            return None
        return [
            Shard(shard.end, [live[name].address for name in shard.stores if name in live])
            for shard in self._entry.shards
        ]

    def result_stores(self) -> list[str]:
        live = self._term.stores("state")
        return [live[name].address for name in self._entry.shards[0].stores if name in live]

    def is_full(self) -> bool:
        live = self._term.stores("state")
        return any(live[name].is_full for name in self.homes() if name in live)

    def obstacle(self) -> str | None:
        live = self._term.stores("state")
        for name in self.homes():
            if name not in live and not self._is_roster_complete():
                return "its state store"
            if name not in live:
                return f"its state store {name}; if that is gone for good, run `aurora forget {name}`"
            if live[name].is_full:
                return f"room in the state store {name}, which is full"
        if self._term.core.now - self._settling_since > 2 * SILENCE_SECONDS:
            return "a standby proxy to take its changes, or the broker to excuse that standby"
        return None

    def commit(self, blobs: list[Blob], homes: list[str], then: Callable[[bool], None]) -> None:
        self._commits.append(_Commit(blobs, homes, then))
        self.is_busy = True
        self._term.core.wake(self)

    def save(self, published: list[Chunk] | None = None) -> None:
        self._term.ledger.save(self._entry, published)
        self._is_changed = True
        self._term.core.wake(self)

    def forget(self, store: str) -> None:
        """That store's data is gone."""
        entry = self._entry
        del entry.seats[store]
        # It may turn up after all.
        self._term.ledger.note_garbage(entry.run, store, is_provisional=True)
        for first, shard in zip([0, *(shard.end for shard in entry.shards)], entry.shards, strict=False):
            if shard.stores != [store]:
                shard.stores = [name for name in shard.stores if name != store]
            elif shard is entry.shards[0]:
                self._on_loss(
                    f"the state store {store} is gone, with the only copy of its package and results"
                )
            elif entry.outcome is None:
                what = f"the checkpoints of units {first} to {shard.end - 1}"
                self._on_loss(f"the state store {store} is gone, with the only copy of {what}")
        self.save()

    def close(self) -> None:
        self._term.core.cancel(self._task)

    def _keep(self) -> Steps[None]:
        entry = self._entry
        while True:
            self._promote()
            commits, self._commits, homes = self._commits, [], self.homes()
            fresh = [blob for commit in commits if commit.homes == homes for blob in commit.blobs]
            is_safe = True
            for shard in entry.shards:
                own = [blob for blob in fresh if shard_of(blob, entry.shards) is shard]
                is_safe &= yield from self._secure(shard, own)
                if is_safe and self._needs_backup(shard):
                    yield from self._recruit(shard, own)
            for commit in commits:
                commit.then(is_safe and commit.homes == homes == self.homes())
            self.is_busy = bool(self._commits)
            if self._is_changed:
                self._is_changed = False
                yield from self._publish()
            if not self.is_safe and self.addresses() is not None:
                self.is_safe = True
                self._term.reshare()
            if not (self._commits or self._is_changed):
                # The master wakes it whenever the stores change.
                is_resting = entry.outcome and self.is_safe and not self._shunned_until
                yield Sleep(
                    math.inf if is_resting else SHUN_SECONDS if entry.outcome else HEARTBEAT_SECONDS, self
                )

    def _publish(self) -> Steps[None]:
        term, entry = self._term, self._entry
        chunks, outcome = entry.chunks, entry.outcome
        retain = Retain(entry.run, entry.epoch, (entry.cut.epoch, entry.cut.number) if entry.cut else (0, 0))
        self._settling_since = term.core.now
        yield from term.settle()
        self.chunks, self.outcome, self._settling_since = chunks, outcome, math.inf
        # Tasks have no cuts, and what they have finished stays whatever the epoch.
        for name, store in () if entry.package.is_tasks else term.stores("state").items():
            if name in entry.seats:
                term.notify(store.address, retain)

    def _promote(self) -> None:
        live = self._term.stores("state")
        for shard in self._entry.shards if self._is_roster_complete() else ():
            heir = next((name for name in shard.stores if name in live), shard.stores[0])
            if heir != shard.stores[0]:
                log.info("Run %s: state store %s takes over from %s", self._entry.id, heir, shard.stores[0])
                shard.stores.sort(key=heir.__ne__)
                self.save()

    def _secure(self, shard: Shard, fresh: list[Blob]) -> Steps[bool]:
        """Copy new blobs to the backups, and drop any that cannot take them. False if the source fails."""
        source = shard.stores[0]
        for name in shard.stores[1:] if fresh else ():
            answer = yield from self._copy(source, name, fresh)
            if source not in self._term.stores("state") or (
                isinstance(answer, Refused) and not answer.for_now
            ):
                return False
            if not isinstance(answer, Ok) and name in shard.stores[1:]:
                shard.stores.remove(name)
                self.save()
        return True

    def _needs_backup(self, shard: Shard) -> bool:
        live, (source, *backups) = self._term.stores("state"), shard.stores
        if self._entry.outcome and shard is not self._entry.shards[0]:
            return False
        if backups and (any(name in live for name in backups) or not self._is_roster_complete()):
            return False
        return source in live and live[source].replication_seconds > 0 and len(live) > 1

    def _recruit(self, shard: Shard, fresh: list[Blob]) -> Steps[None]:
        term, entry, now = self._term, self._entry, self._term.core.now
        live = term.stores("state")
        others = [store for name, store in live.items() if self._shunned_until.get(name, -math.inf) < now]
        # Adding up reservations costs time for each run, and matters only where there is a limit.
        taken = (
            term.reserved() if not entry.outcome or any(s.capacity_bytes for s in others) else Counter[str]()
        )
        if backup := storage.backup_for(shard, others, taken):
            entry.seats[backup.name] = backup.seat
            self.save()
            old = [blob for blob in term.ledger.blobs(entry) if shard_of(blob, entry.shards) is shard]
            answer = yield from self._copy(shard.stores[0], backup.name, old + fresh)
            if isinstance(answer, Ok) and backup.name in entry.seats:
                shard.stores.append(backup.name)
                self.save()

    def _is_roster_complete(self) -> bool:
        return self._term.roster.is_complete(self._term.core.now)

    def _copy(self, source: str, target: str, blobs: list[Blob]) -> Steps[Message | None]:
        """The first answer that is not Ok, which is None if either store has died."""
        term = self._term
        for first in range(0, len(blobs), BLOBS_AT_ONCE):
            answer = None
            while answer is None:
                live = term.stores("state")
                if live.keys() >= {source, target}:
                    request = Copy(live[source].address, blobs[first : first + BLOBS_AT_ONCE])
                    answer = yield Ask(live[target].address, request, patience_seconds=2 * HEARTBEAT_SECONDS)
                elif self._is_roster_complete():
                    return None
                else:
                    yield Sleep(HEARTBEAT_SECONDS)
            if isinstance(answer, Refused):
                log.warning("Run %s: no copy on state store %s: %s", self._entry.id, target, answer.reason)
                self._shunned_until[target] = term.core.now + SHUN_SECONDS
                return answer
        return Ok()
