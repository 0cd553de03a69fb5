"""The message store passes blocks of events between leases, and closes each round.

It keeps nothing durable: a lease snapshots after taking its inputs, so a cut has no message in flight.
"""

import math

from aurora.protocol.core import Caller
from aurora.protocol.messages import (
    HEARTBEAT_SECONDS,
    Drop,
    Exchange,
    Message,
    Missing,
    Ok,
    Open,
    Refused,
    Steer,
    StoreAlive,
    Window,
)
from aurora.services.rounds import Rounds
from aurora.services.store import STALE, Store


class Table:
    """The posts of the open round, and the last round's answers in case one was lost."""

    def __init__(self, plan: Open) -> None:
        self.rounds = Rounds(plan)
        self.posts: dict[int, tuple[Exchange, Caller]] = {}
        self.answers: list[Window] = []
        # The lease that a huddle is waiting for.
        self.missing: list[int] = []
        # A session's wait for its feeders is no part of its pace.
        self.idle_since, self.idle_seconds = math.inf, 0.0


class MessageStore(Store):
    def __init__(self, alive: StoreAlive, broker: str) -> None:
        super().__init__(alive, broker)
        self._tables: dict[str, Table] = {}
        # Outlast the tables, so that a late copy of an Open cannot begin an epoch again.
        self._epochs: dict[str, int] = {}

    def handle(self, message: Message, caller: Caller) -> Message | None:
        match message:
            case Exchange():
                table = self._table(message.lease.run, message.lease.epoch)
                return self._post(table, message, caller) if isinstance(table, Table) else table
            case Steer(run, epoch, cuts_wanted, is_ending, cues):
                if not isinstance(table := self._table(run, epoch), Table):
                    return table
                table.rounds.cuts_wanted = max(table.rounds.cuts_wanted, cuts_wanted)
                table.rounds.is_ending |= is_ending
                if prompter := table.rounds.prompter:
                    prompter.hear(cues)
                    self._close_round(table)
                leases = *table.missing, *range(table.rounds.plan.leases)
                return table.rounds.report(
                    next((lease for lease in leases if lease not in table.posts), None)
                )
            case Missing(lease, number):
                if isinstance(table := self._table(lease.run, lease.epoch), Table):
                    table.missing = [number]
                return Ok()
            case Open():
                return self._open(message)
            case Drop(run):
                self._tables.pop(run, None)
                return Ok()
        return super().handle(message, caller)

    def _open(self, plan: Open) -> Message:
        if plan.store != self.alive.name:
            return Refused("the message store has restarted")
        if any(max(link[:2]) >= plan.leases for link in plan.links or ()):
            return Refused(f"this epoch has only {plan.leases} leases")
        if self._epochs.get(plan.run, -1) < plan.epoch:
            self._tables[plan.run], self._epochs[plan.run] = Table(plan), plan.epoch
        return Ok()

    def _table(self, run: str, epoch: int) -> Table | Refused:
        table = self._tables.get(run)
        if table is None or table.rounds.plan.epoch < epoch:
            return Refused("the message store does not know this epoch", for_now=True)
        return table if table.rounds.plan.epoch == epoch else STALE

    def _post(self, table: Table, post: Exchange, caller: Caller) -> Message | None:
        leases, open_round = table.rounds.plan.leases, table.rounds.pace.rounds
        if max([post.lease.number, *post.outputs]) >= leases:
            return Refused(f"this epoch has only {leases} leases")
        if post.round == open_round - 1:
            return table.answers[post.lease.number]
        if post.round != open_round:
            return Refused(f"round {open_round} is open, not {post.round}")
        table.posts[post.lease.number] = post, caller
        # Known before the round closes, in case what lies past it keeps the round from closing.
        pace = table.rounds.pace
        pace.limit = min(pace.limit, post.stop, post.failure.moment[0] if post.failure else post.stop)
        self._close_round(table)
        return None

    def _close_round(self, table: Table) -> None:
        """If all have posted. An idle session still has one now and then, in case a lease is leaving."""
        if len(table.posts) < table.rounds.plan.leases:
            return
        table.idle_since = min(table.idle_since, self.now)
        if table.rounds.is_idle and self.now - table.idle_since < HEARTBEAT_SECONDS:
            return
        table.idle_since, table.idle_seconds = math.inf, table.idle_seconds + self.now - table.idle_since
        posts, table.missing = [table.posts.pop(number) for number in range(len(table.posts))], []
        table.answers = table.rounds.close_round([each for each, _ in posts], self.now - table.idle_seconds)
        for (_, waiting), window in zip(posts, table.answers, strict=True):
            self.answer(waiting, window)
