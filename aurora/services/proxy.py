"""The proxy: while the broker names it master, it takes packages and leases their units to clients."""

from dataclasses import dataclass

from aurora.protocol.core import Ask, Caller, Core, Disk, Sleep, Steps, log
from aurora.protocol.messages import (
    HEARTBEAT_SECONDS,
    ClientAlive,
    CutSaved,
    Drop,
    GiveUp,
    Master,
    Message,
    Ok,
    ProxyAlive,
    Refused,
    Remove,
    Reserve,
    Reserved,
    Stats,
    Status,
    StoreAlive,
    Submit,
    Watch,
)
from aurora.services.conductor import Conductor
from aurora.services.ledger import Entry, Ledger
from aurora.services.roster import Client, Roster
from aurora.services.store import STALE

CHUNKS_AT_ONCE = 1000


# A submitter asks again every second while it uploads.
ABANDONED_SECONDS = 600.0


@dataclass
class Upload:
    id: str
    state_store: str
    heard_at: float


class Proxy(Core):
    def __init__(self, alive: ProxyAlive, broker: str, disk: Disk) -> None:
        super().__init__()
        self._alive = alive
        self._ledger = Ledger(disk)
        # 0 while it is not the master.
        self._term = 0
        self._roster = Roster(0)
        self._runs: dict[str, Conductor] = {}
        self._uploads: dict[str, Upload] = {}
        self.spawn(self._beat(broker))
        self.spawn(self._expire())

    def _beat(self, broker: str) -> Steps[None]:
        while True:
            master = yield Ask(broker, self._alive)
            if isinstance(master, Master):
                term = master.term if master.life == self._alive.life else 0
                if term != self._term:
                    self._change_term(term)
            yield Sleep(HEARTBEAT_SECONDS)

    def _change_term(self, term: int) -> None:
        for conductor in self._runs.values():
            conductor.suspend()
        log.info("Proxy: %s", f"master in term {term}" if term else "standing by")
        self._term, self._roster, self._runs = term, Roster(term), {}
        for entry in self._ledger.entries() if term else ():
            self._conduct(entry)

    def _conduct(self, entry: Entry) -> None:
        self._runs[entry.run] = Conductor(
            self, self._alive.address, self._term, self._roster, self._ledger, entry
        )

    def _expire(self) -> Steps[None]:
        while True:
            due_at = self.now + HEARTBEAT_SECONDS
            yield Sleep(HEARTBEAT_SECONDS)
            # If this process was paused, the silence was its own.
            if self.now - due_at > HEARTBEAT_SECONDS:
                self._roster.excuse(self.now)
            for client in self._roster.silent(self.now):
                self._lose(client, None)
            for run, upload in list(self._uploads.items()):
                store = self._roster.stores("state", self.now).get(upload.state_store)
                if store and self.now - upload.heard_at > ABANDONED_SECONDS:
                    self.tell(store, Drop(run))
                    del self._uploads[run]

    def _lose(self, client: Client, crash: str | None) -> None:
        log.info("Client %s: %s", client.name, f"its worker {crash}" if crash else "gone")
        if crash is None:
            del self._roster.clients[client.name]
        conductor = self._runs.get(client.run or "")
        if conductor and conductor.epoch and client in conductor.epoch.clients:
            conductor.on_lease_lost(crash)

    def handle(self, message: Message, caller: Caller) -> Message | None:
        if not self._term:
            return Refused("this proxy is not the master", for_now=True) if caller.number else None
        match message:
            case StoreAlive():
                self._roster.hear_store(message, self.now)
                return None
            case ClientAlive():
                return self._hear_client(message, caller)
            case CutSaved() | GiveUp():
                conductor = self._runs.get(message.lease.run)
                if conductor is None or not conductor.holds(message.lease):
                    return STALE
                if isinstance(message, GiveUp):
                    conductor.end(message.outcome)
                else:
                    conductor.on_cut_saved(message)
                return Ok()
            case Reserve():
                return self._reserve(message)
            case Submit():
                return self._submit(message)
            case Watch() | Remove():
                conductor = self._find(message.id)
                if conductor is None:
                    return Refused(f"the grid has no run with the ID {message.id}")
                if isinstance(message, Watch):
                    return self._status(conductor, message.chunks_seen)
                self._runs.pop(conductor.entry.run).remove()
                return Ok()
        return self.unexpected(message, caller)

    def _hear_client(self, alive: ClientAlive, caller: Caller) -> Message | None:
        client = self._roster.hear_client(alive, caller.peer, self.now)
        if alive.is_leaving:
            self._lose(client, None)
            return None
        if alive.serial != client.assignment.serial:
            return client.assignment
        lease, conductor = client.assignment.lease, self._runs.get(client.run or "")
        if alive.crash and lease and conductor and conductor.holds(lease.id):
            self._lose(client, alive.crash)
        return None

    def _find(self, run_id: str) -> Conductor | None:
        return next((conductor for conductor in self._runs.values() if conductor.entry.id == run_id), None)

    def _taken(self, run: str, run_id: str) -> Refused | None:
        holder = self._find(run_id)
        if holder and holder.entry.run != run:
            return Refused(f"the ID {run_id} is taken; choose another, or free it with `aurora rm {run_id}`")
        return None

    def _reserve(self, request: Reserve) -> Message:
        if refusal := self._taken(request.run, request.id):
            return refusal
        stores = self._roster.stores("state", self.now)
        if request.run in self._runs:
            # A late question. A new reservation would one day be dropped, and the run's data with it.
            name = self._runs[request.run].entry.state_store
        elif request.run in self._uploads:
            name, self._uploads[request.run].heard_at = self._uploads[request.run].state_store, self.now
        else:
            name = min(stores, key=[each.entry.state_store for each in self._runs.values()].count, default="")
            if name:
                self._uploads[request.run] = Upload(request.id, name, self.now)
        return (
            Reserved(stores[name])
            if name in stores
            else Refused("no state store has joined the grid", for_now=True)
        )

    def _submit(self, request: Submit) -> Message:
        if request.run in self._runs:
            return Ok()
        if request.run not in self._uploads:
            return Refused("the proxy restarted during the upload; upload it again")
        package, cut = request.package, request.cut
        units = [unit for link in package.links or () for unit in link[:2]]
        if max(units, default=0) >= package.units or (cut and len(cut.units) != package.units):
            return Refused(f"the package does not describe its {package.units} units")
        upload = self._uploads[request.run]
        if refusal := self._taken(request.run, upload.id):
            return refusal
        del self._uploads[request.run]
        entry = Entry(request.run, upload.id, upload.state_store, package, cut, Stats())
        self._ledger.save(entry)
        self._conduct(entry)
        return Ok()

    def _status(self, conductor: Conductor, seen: int) -> Message:
        entry, store = conductor.entry, conductor.state_store()
        if store is None:
            return Refused("the run's state store has not joined the grid", for_now=True)
        listed = range(seen, min(seen + CHUNKS_AT_ONCE, entry.chunks))
        return Status(
            entry.run,
            entry.package.start,
            entry.package.until,
            entry.package.report,
            store,
            conductor.waiting_for,
            *conductor.progress,
            entry.stats,
            self._ledger.chunks(entry, listed),
            entry.outcome if listed.stop >= entry.chunks else None,
        )
