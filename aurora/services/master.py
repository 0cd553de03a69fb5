"""A proxy's work while it is the master: it takes packages, runs them and reports on them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from aurora.protocol.core import Ask, Caller, Core, Sleep, Steps
from aurora.protocol.messages import (
    HEARTBEAT_SECONDS,
    ClientAlive,
    ClientRow,
    CutSaved,
    Drop,
    Feed,
    FeederAlive,
    Forget,
    Gather,
    GiveUp,
    Message,
    Ok,
    Order,
    Overview,
    Printed,
    Recount,
    Refused,
    Remove,
    Reserve,
    Status,
    StoreAlive,
    StoreRow,
    Story,
    Submit,
    Survey,
    TaskDone,
    Watch,
)
from aurora.protocol.runs import Outcome, Shard
from aurora.services.conductor import Conductor
from aurora.services.dispatcher import Dispatcher
from aurora.services.foreman import Foreman
from aurora.services.groups import Groups
from aurora.services.ledger import Entry, Ledger
from aurora.services.replication import Leader
from aurora.services.roster import Roster
from aurora.services.run import Run
from aurora.services.store import STALE
from aurora.services.term import Term
from aurora.services.uploads import Uploads

CHUNKS_AT_ONCE = 1000
MOST_RUNS = 10_000


@dataclass(frozen=True)
class ProxyOptions:
    push_seconds: float = 0.01
    sweep_seconds: float = 0.25
    # Between batches of changes to standbys. 0 for no replication.
    replication_seconds: float = 0.01
    aliases: Mapping[str, str] = field(default_factory=dict)
    clock_offset: float = 0.0


class Master:
    def __init__(
        self, core: Core, name: str, address: str, ledger: Ledger, leader: Leader, options: ProxyOptions
    ) -> None:
        number = leader.testament[0]
        roster = Roster(number, core.now, options.aliases)
        self._name, self._leader = name, leader
        self.term = term = Term(
            core, number, address, roster, ledger, leader.settle, self._shards, options.clock_offset
        )
        self._runs: dict[str, Run] = {}
        self._removed: dict[str, bool] = {}
        self._uploads, self._groups = Uploads(term), Groups(core)
        self._foreman = Foreman(term, self._runs, options.push_seconds, options.sweep_seconds)
        for entry in ledger.entries():
            self._begin(entry)
            if entry.outcome is None:
                self._runs[entry.run].chronicler.take_over()
        term.spawn(self._tidy())

    def _begin(self, entry: Entry) -> None:
        self._runs[entry.run] = (Dispatcher if entry.package.is_tasks else Conductor)(self.term, entry)
        self.term.reshare()

    def _shards(self) -> Iterator[Shard]:
        yield from self._uploads.shards()
        for run in self._runs.values():
            yield from () if run.entry.outcome else run.entry.shards

    def _tidy(self) -> Steps[None]:
        term, stores = self.term, None
        while True:
            yield Sleep(HEARTBEAT_SECONDS, self)
            self._uploads.expire()
            if stores != (stores := (term.stores("state").keys(), term.roster.is_complete(term.core.now))):
                for each in self._runs.values():
                    term.core.wake(each.keeper)
            garbage = [(store, self._garbage(name)) for name, store in term.stores("state").items()]
            removed = list(self._removed)
            yield from term.settle()
            self._removed.update((run_id, True) for run_id in removed if run_id in self._removed)
            for store, runs in garbage:
                for run in runs:
                    if not isinstance((yield Ask(store.address, Drop(run), patience_seconds=2.0)), Ok):
                        break
                    term.ledger.forget_garbage(run, store.name)

    def _garbage(self, store: str) -> list[str]:
        """Strays, runs that were removed, and uploads that were abandoned, even under an earlier master."""
        found = self.term.ledger.garbage(store).items()
        wanted = self._uploads.may_resume
        return [run for run, may_stay in found if not (may_stay and (wanted(run) or run in self._runs))]

    def handle(self, message: Message, caller: Caller) -> Message | None:
        match message:
            case ClientAlive():
                return self._foreman.hear(message, caller)
            case StoreAlive():
                return self._hear_store(message)
            case CutSaved() | TaskDone() | GiveUp():
                run = self._runs.get(message.lease.run)
                if run is None or (slot := run.holder(message.lease)) is None:
                    return STALE
                if not isinstance(message, GiveUp):
                    return run.on_report(message)
                run.on_give_up(slot, message)
                return Ok()
            case Reserve():
                if message.run in self._runs:
                    return self._acknowledge(message.run)
                return self._taken(message.id) or self._uploads.reserve(message)
            case Submit():
                return self._submit(message)
            case Watch() | Order() | Recount():
                run = self._find(message.id)
                return self._serve(run, message, caller) if run else _unknown(message.id)
            case Printed(lease, text):
                if (run := self._runs.get(lease.run)) and (slot := run.holder(lease)):
                    run.chronicler.note(text, "output", f"{slot.name}: ")
                return Ok()
            case Remove(run_id):
                return self._remove(run_id)
            case Feed() | FeederAlive():
                return self._feed(message, caller)
            case Gather():
                return self._groups.hear(message, caller)
            case Survey():
                return self._overview()
            case Forget(name):
                if name in self.term.stores("state") or not self._forget(name):
                    return Refused(f"no proxy or state store called {name} is missing")
                return Ok()
        return self.term.core.unexpected(message, caller)

    def _serve(self, run: Run, message: Watch | Order | Recount, caller: Caller) -> Message | None:
        if isinstance(message, Watch):
            return self._status(run, message.chunks_seen)
        outcome = run.entry.outcome or Outcome()
        if isinstance(message, Recount):
            return Story(
                run.entry.run, run.standing(), run.chronicler.chronicle, outcome.fault, outcome.error
            )
        if run.entry.outcome is None:
            run.obey(message.verb)
        elif not (message.verb == "cancel" and outcome.is_cancelled):
            return Refused(f"the run {message.id} is over")

        def acknowledge() -> Steps[None]:
            yield from self.term.settle()
            self.term.core.answer(caller, Ok())

        self.term.spawn(acknowledge())
        return None

    def _feed(self, message: Feed | FeederAlive, caller: Caller) -> Message | None:
        run = self._runs.get(message.run)
        if not (isinstance(run, Conductor) and run.feeding):
            return Refused("the session has been removed from the grid")
        answer = run.feeding.handle(message, caller)
        if run.feeding.is_deserted:
            self._remove(run.entry.id)
        return answer

    def _hear_store(self, store: StoreAlive) -> Message:
        term = self.term
        is_new = store.name not in term.stores(store.kind)
        term.roster.hear_store(store, term.core.now)
        # Only strays, and not all that the ledger lacks: a proxy with an empty one may be the master.
        for token in store.strays:
            if token not in self._runs and self._uploads.id_of(token) is None:
                term.ledger.note_garbage(token, store.name)
        if is_new:
            seats = {name: seat for run in self._runs.values() for name, seat in run.entry.seats.items()}
            for name, seat in seats.items():
                if seat == store.seat and name != store.name:
                    self._forget(name)
            for run in self._runs.values():
                term.core.wake(run)
                term.core.wake(run.keeper)
            term.reshare()
        return Ok()

    def _forget(self, store: str) -> bool:
        runs = [run for run in self._runs.values() if store in run.entry.seats]
        for run in runs:
            run.keeper.forget(store)
        return bool(runs)

    def _find(self, run_id: str) -> Run | None:
        return next((run for run in self._runs.values() if run.entry.id == run_id), None)

    def _taken(self, run_id: str) -> Refused | None:
        if len(self._runs) >= MOST_RUNS:
            return Refused(f"a grid keeps at most {MOST_RUNS:,} runs; free some with `aurora rm`")
        if self._find(run_id):
            return Refused(f"the ID {run_id} is taken; choose another, or free it with `aurora rm {run_id}`")
        return None

    def _submit(self, request: Submit) -> Message:
        if request.run not in self._runs:
            run_id = self._uploads.id_of(request.run) or ""
            entry = self._taken(run_id) or self._uploads.complete(request)
            if isinstance(entry, Refused):
                return entry
            self._removed.pop(run_id, None)
            for store in entry.seats:
                self.term.ledger.forget_garbage(entry.run, store)
            self.term.ledger.save(entry)
            self._begin(entry)
            self._runs[entry.run].chronicler.note(f"Uploaded, with {entry.package.units:,} units")
        return self._acknowledge(request.run)

    def _acknowledge(self, run: str) -> Message:
        is_safe = self._runs[run].keeper.is_safe
        return Ok() if is_safe else Refused("the package is being replicated", for_now=True)

    def _remove(self, run_id: str) -> Message:
        if run := self._find(run_id):
            self._runs.pop(run.entry.run).remove()
            # Remembered for a while, since the answer may be lost and the question repeated.
            self._removed = dict(list(self._removed.items())[-100:]) | {run_id: False}
            self.term.core.wake(self)
        if run_id not in self._removed:
            return _unknown(run_id)
        return Ok() if self._removed[run_id] else Refused("the removal is being replicated", for_now=True)

    def _status(self, run: Run, seen: int) -> Message:
        entry, keeper = run.entry, run.keeper
        listed = range(seen, min(seen + CHUNKS_AT_ONCE, keeper.chunks))
        return Status(
            entry.run,
            run.standing(),
            entry.package.report,
            keeper.result_stores(),
            self.term.ledger.chunks(entry, listed),
            keeper.outcome if listed.stop >= keeper.chunks else None,
        )

    def _overview(self) -> Overview:
        term, ids = self.term, {token: run.entry.id for token, run in self._runs.items()}
        taken = term.reserved() + term.message_bytes
        return Overview(
            [run.standing() for run in self._runs.values()],
            [
                ClientRow(
                    c.name,
                    c.profile,
                    c.address is not None,
                    [ids.get(s.run or "") for s in c.slots],
                    c.away,
                    term.core.now - c.heard_at,
                )
                for c in term.roster.clients.values()
            ],
            [StoreRow(s, taken[s.name]) for kind in ("state", "message") for s in term.stores(kind).values()],
            [self._name, *self._leader.heirs],
            term.roster.missing(term.core.now),
            term.number,
        )


def _unknown(run_id: str) -> Refused:
    return Refused(f"the grid has no run with the ID {run_id}")
