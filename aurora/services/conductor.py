"""Takes a run of rounds from its last cut to its end, in as many epochs as that needs.

Whatever ends an epoch early, be it a lost client, an overshot stop or a
better placement, the next one starts from the last committed cut. So a result is one history.
"""

import functools
import math
from collections import Counter
from collections.abc import Sequence

import msgspec

from aurora.protocol.blobs import UPLOAD_BYTES_PER_SECOND
from aurora.protocol.core import Ask, Sleep, Steps, Task, log
from aurora.protocol.messages import (
    SILENCE_SECONDS,
    CutSaved,
    Drop,
    GiveUp,
    Message,
    Ok,
    Pace,
    Refused,
    Steer,
)
from aurora.protocol.runs import Bookmark, Chunk, Cut, LeaseId, Outcome, Stats, Totals
from aurora.services import holdback, placement, storage
from aurora.services.balance import Balance
from aurora.services.epoch import Epoch
from aurora.services.feeding import Feeding
from aurora.services.ledger import Entry
from aurora.services.roster import Client, Slot
from aurora.services.run import MOST_ATTEMPTS, TURN_SECONDS, Run
from aurora.services.sharing import Claim, real_cores
from aurora.services.stopwatch import MEASURE_SECONDS
from aurora.services.term import Term

# Each look at the message store holds up leases that share its cores, so an older epoch gets fewer.
POLL_SECONDS, POLL_SHARE, LONGEST_POLL_SECONDS = 0.05, 0.1, 0.25
# A cut every so often, or less often if cuts would take more than this share of the time.
CUT_SECONDS = 2.0
CUT_SHARE = 0.03
# How long a run that asks for a number of clients waits for them, before it starts with fewer.
MUSTER_SECONDS = 5.0
# How long a round may stay open after a stop or an error, which its slow leases may be past.
DOUBT_SECONDS = 2.0
# The same while they run ahead. It is longer than a dead client takes to notice, and doubles with use.
VENTURE_SECONDS = SILENCE_SECONDS + 1


def cut_interval(cost_seconds: float) -> float:
    return max(CUT_SECONDS, cost_seconds / CUT_SHARE)


class Conductor(Run):
    def __init__(self, term: Term, entry: Entry) -> None:
        super().__init__(term, entry)
        self.epoch: Epoch | None = None
        self._waiting_for: str | None = "a client"
        self._placement = placement.Placement(entry.package)
        self._balance = Balance(entry.package.units, entry.package.is_pinned)
        self._barrier = math.inf
        self._attempts = 0
        self._sync, self._venture_seconds = entry.package.sync, VENTURE_SECONDS
        # Speculation may have caused a crash or a hang. Nothing runs ahead until the run has passed this.
        self._careful_until = -math.inf
        self._past_seconds, states = 0.0, entry.cut.units if entry.cut else []
        self._cut_cost_seconds = sum(blob.size for blob in states) / UPLOAD_BYTES_PER_SECOND
        # How long an epoch has lately lasted before something was lost.
        self._calm_seconds = math.inf
        self.feeding = Feeding(self) if entry.package.feeders else None
        self._task: Task | None = None if entry.outcome else term.spawn(self._conduct())

    def claim(self, clients: list[Client]) -> Claim:
        package, wanted = self.entry.package, 1 if self._is_careful() else self._placement.wanted
        clients = [] if self.feeding and self.feeding.is_resting else clients
        wanted = wanted if package.is_pinned else min(wanted, real_cores(clients))
        sizes = package.units, package.needs.unit_bytes
        return Claim(self.entry.run, clients, wanted, *sizes, not package.is_pinned, self._balance.speeds)

    def _is_careful(self) -> bool:
        return self._careful_until > -math.inf

    def fits(self, rooms: dict[Slot, int]) -> bool:
        return bool(placement.shifts(self.entry.package, rooms))

    def progress(self) -> tuple[float, int]:
        entry, epoch = self.entry, self.epoch
        if epoch:
            return max(epoch.pace.time, epoch.reached), epoch.events + epoch.pace.events
        return (entry.cut.reached, entry.cut.events) if entry.cut else (entry.package.start, 0)

    def certain_progress(self) -> tuple[float, int]:
        (time, events), epoch = self.progress(), self.epoch
        return max(min(time, epoch.pace.gvt), epoch.reached) if epoch else time, events

    def stats(self) -> Stats:
        stats, pace = self.entry.stats, self.epoch.pace if self.epoch else Pace()
        return msgspec.structs.replace(
            stats,
            rounds=stats.rounds + pace.rounds + pace.laps,
            speculated=stats.speculated + pace.gamble.executed,
            rollbacks=stats.rollbacks + pace.gamble.undone,
            cascades=stats.cascades + pace.gamble.cascades,
        )

    def held_back_by(self) -> str | None:
        if (epoch := self.epoch) is None:
            return None
        stalled_seconds, lookahead = self.term.core.now - epoch.moved_at, self.entry.package.lookahead
        return holdback.describe(
            epoch.leases, epoch.pace, epoch.lately or epoch.pace, stalled_seconds, lookahead
        )

    def waiting_for(self) -> str | None:
        return "a call from a feeder" if self.feeding and self.feeding.is_resting else self._waiting_for

    def holder(self, lease: LeaseId) -> Slot | None:
        if self.epoch and lease.epoch == self.entry.epoch and lease.number < len(self.epoch.leases):
            return self.epoch.leases[lease.number][0]
        return None

    def _conduct(self) -> Steps[None]:
        epoch = yield from self._muster()
        if not (yield from self._open(epoch)):
            return self._return_to_cut()
        core, feeding = self.term.core, self.feeding
        while True:
            is_due = core.now >= epoch.cut_due_at
            if epoch.cuts_wanted <= epoch.cuts_committed and (
                feeding.wants_cut(is_due) if feeding else is_due
            ):
                epoch.cuts_wanted = epoch.cuts_committed + 1
            steers = [
                Steer(self.entry.run, self.entry.epoch, epoch.cuts_wanted, epoch.is_ending)
                for _ in epoch.message_stores
            ]
            steers[0].cues = feeding.cues_from(epoch.pace.next_cue) if feeding else {}
            paces = yield from self._ask_stores(epoch, steers)
            writable = [shard.stores[0] for shard in self.keeper.addresses() or ()]
            if not all(isinstance(pace, Pace) for pace in paces) or writable != [
                s.stores[0] for s in epoch.shards
            ]:
                return self._return_to_cut()
            pace = paces[0]
            assert isinstance(pace, Pace)
            if pace.rounds > epoch.pace.rounds:
                epoch.moved_at = core.now
            epoch.pace, epoch.lately = (
                pace,
                epoch.stopwatch.lap(pace, holdback.RECENT_SECONDS) or epoch.lately,
            )
            if feeding:
                feeding.hear(pace.bookmark)
            if pace.failure:
                return self.end(Outcome(fault=pace.failure.fault))
            if pace.limit < math.inf:
                self._barrier = pace.limit
            if pace.is_overshot or (pace.limit < epoch.barrier and core.now - epoch.moved_at > DOUBT_SECONDS):
                return self._return_to_cut()
            if pace.venture is not None and core.now - epoch.moved_at > self._venture_seconds:
                self._venture_seconds *= 2
                self._take_care(pace.venture)
                return self._return_to_cut()
            if pace.time > self._careful_until > -math.inf:
                self._careful_until = -math.inf
                self.term.reshare()
            if self._sync == "conservative":
                self.note = self.note or placement.complaint(self.entry.package, pace, len(epoch.leases))
            if pace.rounds and epoch.began_at == math.inf:
                epoch.began_at = core.now
                self._schedule_cut(epoch)
            epoch.is_ending = epoch.is_ending or self._should_move(epoch)
            if epoch.is_ending and self.keeper.is_full():
                # It cannot be cut, and others are waiting for its cores.
                return self._return_to_cut()
            is_news = epoch.is_ending and not steers[0].is_ending
            pause = min(
                POLL_SHARE * (core.now - epoch.began_at), epoch.cut_due_at - core.now, LONGEST_POLL_SECONDS
            )
            pause = min(max(pause, POLL_SECONDS), feeding.patience_seconds if feeding else math.inf)
            yield Sleep(0 if is_news else pause, self)

    def _take_care(self, until: float) -> None:
        """On one core, which needs no speculation however small the lookahead is."""
        self._careful_until, self.rooms = until, {}
        self.term.reshare()

    def on_give_up(self, slot: Slot, report: GiveUp) -> None:
        if report.blame != "optimism":
            return super().on_give_up(slot, report)
        self._sync = self._placement.sync = "conservative"
        self.note = f"it cannot run optimistically, since {report.outcome.error}; `aurora check` can say why"
        if not self.entry.package.lookahead:
            self._take_care(math.inf)
        return self._return_to_cut()

    def _ask_stores(self, epoch: Epoch, messages: Sequence[Message]) -> Steps[list[Message | None]]:
        def ask(store: str, message: Message) -> Steps[Message | None]:
            return (yield Ask(store, message, 0.25, SILENCE_SECONDS))  # type: ignore[no-any-return]

        return self.term.core.together(map(ask, epoch.message_stores, messages), len(messages))

    def _should_move(self, epoch: Epoch) -> bool:
        now, move_seconds = self.term.core.now, 0.3 + 2 * self._cut_cost_seconds
        package, is_late = self.entry.package, False
        self.turn_seconds = max(TURN_SECONDS, 10 * move_seconds)
        if package.is_replayed:
            # A move repeats all the work so far, which a turn must outweigh and the rest of the run repay.
            self.turn_seconds += 3 * self._past_seconds
            is_late = 3 * (epoch.pace.time - package.start) > package.until - package.start
        if epoch.cuts_wanted > epoch.cuts_committed and now - epoch.cut_due_at > MEASURE_SECONDS:
            # A slow cut would be taken for slow rounds.
            self._placement.stopwatch.restart()
        if not (epoch.is_paged or is_late):
            # First, since a number of cores can be judged only when they are evenly loaded.
            if not package.is_replayed and self._balance.review(
                epoch.pace, epoch.leases, epoch.rooms, package.until, move_seconds
            ):
                return True
            if self._balance.suspect is None and self._placement.review(
                epoch.pace, len(epoch.rooms), self.fair_share, epoch.seats, now, move_seconds
            ):
                self.term.reshare()
        # What is wanted back goes at once. More is taken only now and then, as clients may come in droves.
        if any(self.rooms.get(slot, 0) < count for slot, count in epoch.leases):
            return True
        has_more = len(self.rooms) > len(epoch.rooms) or (epoch.is_paged and self.rooms != epoch.rooms)
        is_free = all(self.can_take(slot, 0) for slot in self.rooms)
        return has_more and is_free and not is_late and now - epoch.began_at > 2 * move_seconds

    def _muster(self) -> Steps[Epoch]:
        entry, term, package = self.entry, self.term, self.entry.package
        enough_at = term.core.now + (MUSTER_SECONDS if package.is_pinned and not entry.epoch else 0.0)
        while True:
            shards, stores, rooms = self.keeper.addresses(), term.stores("message"), self.rooms
            leases = self._balance.leases(rooms) or placement.shifts(package, rooms)
            sizes = Counter[Client]()
            for slot, count in dict(reversed(leases)).items():
                sizes[slot.client] += count * package.needs.unit_bytes
            if shards is None or not stores:
                self._waiting_for = "a message store" if shards else "its state store"
            elif not leases or not all(self.can_take(slot, sizes[slot.client]) for slot in rooms):
                self._waiting_for = self.lack_of_clients()
            elif len(rooms) < self._placement.wanted and term.core.now < enough_at:
                self._waiting_for = f"{self._placement.wanted} cores"
            else:
                break
            self.hold([slot for slot in self.slots if slot in rooms and not slot.held_bytes])
            yield Sleep(POLL_SECONDS, self)
        self._waiting_for = None
        self.hold(list(dict(leases)))
        for slot, count in reversed(leases):
            slot.held_bytes = count * package.needs.unit_bytes
        shares = storage.message_shares(len(rooms), list(stores.values()), term.message_bytes)
        sync = "conservative" if len(leases) > len(rooms) or self._is_careful() else self._sync
        addresses, (reached, events) = [stores[name].address for name in shares], self.progress()
        return Epoch(
            rooms,
            leases,
            shards,
            self.keeper.homes(),
            addresses,
            shares,
            self._barrier,
            sync,
            events,
            reached,
        )

    def _open(self, epoch: Epoch) -> Steps[bool]:
        """Whether the message stores have taken the epoch on."""
        entry, cut = self.entry, self.entry.cut
        self.epoch, epoch.moved_at = epoch, self.term.core.now
        self.term.message_bytes.update(epoch.message_bytes)
        self.next_epoch()
        self.keeper.save()
        cores = len(dict(epoch.leases))
        log.info("Run %s: on %d core(s) from time %g", entry.id, cores, epoch.reached)
        self.chronicler.note(f"Running on {cores:,} core(s), from time {epoch.reached:g}")
        self._placement.stopwatch.restart()
        self._balance.restart()
        plans = epoch.plans(entry)
        plans[0].bookmark = ((cut and cut.bookmark) or Bookmark()) if self.feeding else None
        answers = yield from self._ask_stores(epoch, plans)
        if not all(isinstance(answer, Ok) for answer in answers):
            return False

        for slot, first, rota in epoch.rotas(entry.package, cut):
            self.lease(slot, first, epoch.shards, rota)
        return True

    def _schedule_cut(self, epoch: Epoch) -> None:
        stores = self.term.stores("message")
        # What passes through a message store is saved by cuts alone, so its own pace is theirs.
        paces = [stores[name].replication_seconds for name in epoch.message_bytes if name in stores]
        usual = cut_interval(self._cut_cost_seconds)
        epoch.cut_due_at = self.term.core.now + min(usual, self._calm_seconds / 3, *filter(None, paces))

    def on_report(self, report: CutSaved) -> Message:
        epoch = self.epoch
        if not isinstance(report, CutSaved) or epoch is None:
            return Refused("this run has no tasks")
        units, totals = self.entry.package.units, msgspec.structs.astuple(report.totals)
        is_misplaced = any(
            blob.kind != "state" or not unit == blob.number < units for unit, blob in report.states.items()
        )
        results = filter(None, [report.final, *(chunk.blob for chunk in report.chunks)])
        if (
            is_misplaced
            or any(blob.kind != "result" for blob in results)
            or not 0 <= min(totals) <= max(totals) < 2**53
        ):
            return Refused("the report is not well formed")
        if report.cut > epoch.cuts_complete:
            epoch.saved.setdefault(report.cut, {})[report.lease.number] = report
        while len(epoch.saved.get(epoch.cuts_complete + 1, ())) == len(epoch.leases):
            epoch.cuts_complete += 1
            parts = [part for _, part in sorted(epoch.saved.pop(epoch.cuts_complete).items())]
            blobs = [blob for part in parts for blob in (*part.states.values(), part.final) if blob]
            blobs += [chunk.blob for part in parts for chunk in part.chunks]
            self.keeper.commit(blobs, epoch.homes, functools.partial(self._commit, epoch, parts))
        return Ok()

    def _commit(self, epoch: Epoch, parts: list[CutSaved], is_safe: bool) -> None:
        entry, first = self.entry, parts[0]
        if epoch is not self.epoch:
            return None
        if failures := [part.failure for part in parts if part.failure]:
            return self.end(Outcome(fault=min(failures, key=lambda failure: failure.order).fault))
        if not is_safe:
            return self._return_to_cut()
        floor = entry.cut.reached if entry.cut else entry.package.start
        chunks = [Chunk(max(chunk.since, floor), chunk.blob) for part in parts for chunk in part.chunks]
        chunks.sort(key=lambda chunk: chunk.since)
        states = {unit: blob for part in parts for unit, blob in part.states.items()}
        reached = max(part.reached for part in parts)
        events = epoch.events + sum(part.totals.events for part in parts)
        for number, ((slot, _), part) in enumerate(zip(epoch.leases, parts, strict=True)):
            self.credit(slot.client.name, part.totals - epoch.credited.get(number, Totals()))
            epoch.credited[number] = part.totals
        units = [blob for _, blob in sorted(states.items())]
        entry.cut = Cut(entry.epoch, first.cut, reached, events, units, first.bookmark)
        if first.final:
            return self.end(Outcome(reached, events, [part.final for part in parts if part.final]), chunks)
        entry.stats.cuts += 1
        epoch.cuts_committed, self._attempts = first.cut, 0
        self._calm_seconds = max(self._calm_seconds, self.term.core.now - epoch.began_at)
        self._cut_cost_seconds = max(part.seconds for part in parts)
        self._schedule_cut(epoch)
        self.keeper.save(chunks)
        if first.is_last:
            entry.stats.moves += 1
            self._begin_again()
        return None

    def on_lease_lost(self, slot: Slot, blame: Outcome | None) -> None:
        self.rooms = {each: room for each, room in self.rooms.items() if each is not slot or blame}
        self.term.reshare()
        if self.epoch is None:
            return
        self.entry.stats.leases_lost += 1
        # The last that was heard may be from before it began to run ahead.
        if blame and self.epoch.sync != "conservative" and len(self.epoch.leases) > 1:
            self._take_care(max(self.epoch.pace.venture or -math.inf, *self.progress()[:1]))
        elif blame:
            self._attempts += 1
            self.set_aside(slot.client, f"is set aside for now, since {blame.error}")
        if blame and self._attempts >= MOST_ATTEMPTS:
            self.end(
                Outcome(error=f"{MOST_ATTEMPTS} attempts in a row made no progress; last, {blame.error}")
            )
        else:
            self._return_to_cut()

    def _return_to_cut(self) -> None:
        self.entry.stats.replays += 1
        if self.epoch:
            # Under steady churn, a cut must fit between two losses.
            self._calm_seconds = max(self.term.core.now - self.epoch.began_at, POLL_SECONDS)
        self._begin_again()

    def _begin_again(self) -> None:
        self._close_epoch()
        self._task = self.term.spawn(self._conduct())

    def _close_epoch(self) -> None:
        self.term.core.cancel(self._task)
        if self.epoch:
            self.entry.stats = self.stats()
            self._past_seconds += self.epoch.pace.slowest_seconds
            self.term.message_bytes.subtract(self.epoch.message_bytes)
        if self.feeding:
            self.feeding.hear(None)
        self.epoch = None

    def remove(self) -> None:
        if self.feeding:
            self.feeding.close()
        super().remove()

    def suspend(self) -> None:
        self._close_epoch()
        for store in self.term.stores("message").values():
            self.term.notify(store.address, Drop(self.entry.run))
