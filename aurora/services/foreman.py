"""The master's dealings with clients: heartbeats, the delivery and expiry of leases, and shares."""

import math

from aurora.protocol.core import Caller, Sleep, Steps, log
from aurora.protocol.directory import show
from aurora.protocol.messages import HEARTBEAT_SECONDS, Briefing, ClientAlive, Message, Refused
from aurora.protocol.runs import Outcome
from aurora.services import sharing
from aurora.services.roster import Client, Slot
from aurora.services.run import Run
from aurora.services.term import Term

SHARE_SECONDS = 0.25
# A lease that a push client has not taken by then goes down the client's own connection.
UNREACHABLE_SECONDS = 2.0
MOST_CLIENTS = 10_000


class Foreman:
    def __init__(self, term: Term, runs: dict[str, Run], push_seconds: float, sweep_seconds: float) -> None:
        self._term, self._runs = term, runs
        self._warned: set[str] = set()
        term.spawn(self._share())
        term.spawn(self._push(push_seconds))
        term.spawn(self._sweep(sweep_seconds))

    def hear(self, alive: ClientAlive, caller: Caller) -> Message | None:
        term, now = self._term, self._term.core.now
        client = term.roster.clients.get(alive.name)
        if alive.mood == "gone":
            if client:
                self._lose(client, has_vanished=False)
            return None
        if client is None:
            if len(term.roster.clients) >= MOST_CLIENTS:
                return Refused(f"a grid has at most {MOST_CLIENTS:,} clients")
            client = self._admit(alive, caller)
        if alive.beat <= client.beat or len(alive.slots) != len(client.slots):
            return None
        client.beat, client.peer, client.heard_at = alive.beat, caller.peer, now
        if (alive.mood == "leaving", alive.away) != (client.is_leaving, client.away):
            client.is_leaving, client.away = alive.mood == "leaving", alive.away
            term.reshare()
        for slot, state in zip(client.slots, alive.slots, strict=True):
            if state.is_open != slot.state.is_open:
                term.reshare()
            slot.state = state
            if not slot.is_current:
                self._remind(slot)
            elif state.crash or state.has_declined:
                self._revoke(slot, state.crash and f"the model's process {state.crash}")
        return self._brief(client, alive)

    def _admit(self, alive: ClientAlive, caller: Caller) -> Client:
        client = self._term.roster.join(alive, caller.peer, self._term.core.now)
        entries = (run.entry for run in self._runs.values())
        client.credits = {
            entry.run: entry.credits[alive.name] for entry in entries if alive.name in entry.credits
        }
        client.credited = self._term.roster.serial()
        self._term.reshare()
        return client

    def _brief(self, client: Client, alive: ClientAlive) -> Briefing:
        is_done = client.is_leaving
        if client.profile.bound_to:
            run = next((run for run in self._runs.values() if run.entry.id == client.profile.bound_to), None)
            client.has_met_run |= run is not None
            is_done |= client.has_met_run and (run is None or run.keeper.outcome is not None)
        is_idle = not any(slot.run for slot in client.slots)
        # A task that it has finished is credited once it is committed.
        is_owed = is_done and any(
            run.keeper.is_busy for run in self._runs.values() if run.entry.package.is_tasks
        )
        if alive.credited == client.credited:
            client.credits = {}
        return Briefing(client.credited, client.credits or None, is_done and is_idle and not is_owed)

    def _remind(self, slot: Slot) -> None:
        client, core = slot.client, self._term.core
        if client.address and core.now - slot.pushed_at < UNREACHABLE_SECONDS:
            return
        if client.address and client.name not in self._warned:
            self._warned.add(client.name)
            log.warning("Client %s: cannot be reached at %s, so it pulls", client.name, show(client.address))
        core.tell(client.peer, slot.assignment)

    def _revoke(self, slot: Slot, blame: str | None) -> None:
        lease, run = slot.assignment.lease, self._runs.get(slot.run or "")
        if lease and run and run.holder(lease.id) is slot:
            if blame:
                log.info("Client %s: %s", slot.client.name, blame)
            run.chronicler.lose(slot, blame or "its client took the core back")
            run.on_lease_lost(slot, Outcome(error=blame) if blame else None)

    def _lose(self, client: Client, has_vanished: bool = True) -> None:
        log.info("Client %s: gone", client.name)
        self._term.roster.remove(client, has_vanished)
        self._warned.discard(client.name)
        for slot in client.slots:
            if run := self._runs.get(slot.run or ""):
                run.chronicler.lose(slot, "its client fell silent" if has_vanished else "its client left")
                run.on_lease_lost(slot, None)
        self._term.reshare()

    def _push(self, seconds: float) -> Steps[None]:
        core, last_at = self._term.core, dict[Slot, float]()
        while True:
            clients = [client for client in self._term.roster.clients.values() if client.address]
            due = [slot for client in clients for slot in client.slots if not slot.is_current]
            last_at = {slot: last_at.get(slot, -math.inf) for slot in due}
            for slot in due:
                if slot.pushed_at == math.inf or core.now - last_at[slot] > HEARTBEAT_SECONDS:
                    slot.pushed_at, last_at[slot] = min(slot.pushed_at, core.now), core.now
                    core.tell(slot.client.address or "", slot.assignment)
            yield Sleep(seconds) if clients else Sleep(math.inf, self._term)

    def _sweep(self, seconds: float) -> Steps[None]:
        term = self._term
        while True:
            yield Sleep(seconds)
            for client in term.roster.silent(term.core.now):
                self._lose(client)
            for run in self._runs.values():
                deadline = run.entry.package.needs.deadline_seconds or math.inf
                for slot in run.slots:
                    if slot.is_current and slot.state.busy_seconds > deadline:
                        self._revoke(slot, f"it ran past its Deadline of {deadline:g} s")

    def _share(self) -> Steps[None]:
        term, last_at = self._term, self._term.core.now
        while True:
            runs = [run for run in self._runs.values() if run.entry.outcome is None]
            for run in runs:
                run.chronicler.sample(*run.certain_progress())
                run.usage += len(run.slots) * min(term.core.now - last_at, 2 * SHARE_SECONDS)
            last_at = term.core.now
            # Nobody is owed more than two turns, however long it could not or did not want to run.
            floor = min((run.usage for run in runs if run.slots), default=0.0)
            most_owed = 2 * max((run.turn_seconds for run in runs), default=0.0)
            for run in runs:
                run.usage = max(run.usage - floor, -most_owed)
            runs.sort(key=lambda run: run.usage - run.turn_seconds * bool(run.slots))
            claims = []
            for run in runs:
                unfit = run.unfit()
                clients = [client for client in term.roster.clients.values() if client not in unfit]
                # An heir that lacked the run would take its checkpoints for strays, and bar it for good.
                is_ready = run.keeper.addresses() and (run.keeper.is_safe or run.entry.epoch)
                claims.append(run.claim(clients if is_ready and not run.entry.is_paused else []))
            _divide(dict(zip(runs, claims, strict=True)))
            taken = {slot for claim in claims for slot in claim.rooms}
            for run, claim in zip(runs, claims, strict=True):
                slots = [slot for client in claim.clients for slot in client.slots]
                fair = max(len(claim.rooms) + len(set(slots) - taken), len(slots) // len(runs))
                run.fair_share = min(fair, sharing.real_cores(claim.clients))
                run.on_share(claim.rooms)
            yield Sleep(SHARE_SECONDS, term)


def _divide(claims: dict[Run, sharing.Claim]) -> None:
    """A run that needs more memory than its share gets it in its turn, or nothing."""
    for run, claim in list(claims.items()):
        if claim.unit_bytes:
            sharing.share([claim])
        run.is_cramped = bool(claim.rooms) and not run.fits(claim.rooms)
        if run.is_cramped:
            claims.pop(run).rooms = {}
    while claims:
        sharing.share(list(claims.values()))
        if all(run.fits(claim.rooms) for run, claim in claims.items() if claim.rooms and claim.unit_bytes):
            return
        claims.popitem()[1].rooms = {}
