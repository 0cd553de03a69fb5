"""Seeded faults in every role, and proof that the seeds would notice a broken protocol."""

from collections import Counter

import pytest
from mayhem import trial

from aurora.protocol.messages import Put, Retain
from aurora.services.broker import Broker
from aurora.services.conductor import Conductor
from aurora.services.message_store import MessageStore
from aurora.services.replication import Leader
from aurora.services.state_store import StateStore
from aurora.services.store import STALE

SEEDS = 150


@pytest.mark.parametrize("first", [0, SEEDS])
def test_no_series_of_faults_changes_the_answer(first):
    seen = sum(map(trial, range(first, first + SEEDS)), Counter())
    faults = ("crash", "torn write", "pause", "partition", "one way", "worker", "leave")
    roles = ("broker", "proxy", "states", "messages", "client", "submitter")
    assert (
        min(
            seen[each]
            for each in (
                *faults,
                *roles,
                "steady",
                "fickle",
                "tasks",
                "replays",
                "failovers",
                "rollbacks",
                "cascades",
                "huddles",
            )
        )
        >= 3
    )


def no_epoch_check(monkeypatch):
    def holder(self, lease):
        leases = self.epoch.leases if self.epoch else []
        return leases[lease.number][0] if lease.number < len(leases) else None

    monkeypatch.setattr(Conductor, "holder", holder)
    monkeypatch.setattr(MessageStore, "_table", lambda self, run, epoch: self._tables.get(run, STALE))


def history_freed_early(monkeypatch):
    handle = StateStore.handle

    def hasty(self, message, caller):
        if isinstance(message, Put) and (blob := message.blob).kind == "state":
            handle(self, Retain(blob.lease.run, blob.lease.epoch, (blob.lease.epoch, blob.cut)), caller)
        return handle(self, message, caller)

    monkeypatch.setattr(StateStore, "handle", hasty)


def published_before_the_cut(monkeypatch):
    on_report = Conductor.on_report

    def hasty(self, report):
        if report.cut > self.epoch.cuts_complete and report.lease.number not in self.epoch.saved.get(
            report.cut, ()
        ):
            self.keeper.save(report.chunks)
        report.chunks = []
        return on_report(self, report)

    monkeypatch.setattr(Conductor, "on_report", hasty)


def published_before_standbys_have_it(monkeypatch):
    monkeypatch.setattr(Leader, "settle", lambda self: iter(()))


def any_standby_takes_over(monkeypatch):
    may_take_over = Broker._may_take_over
    monkeypatch.setattr(
        Broker,
        "_may_take_over",
        lambda self, proxy: (
            may_take_over(self, proxy) or not self._is_live(self._office and self._office.name)
        ),
    )


@pytest.mark.parametrize(
    "plant",
    [
        no_epoch_check,
        history_freed_early,
        published_before_the_cut,
        published_before_standbys_have_it,
        any_standby_takes_over,
    ],
)
def test_a_planted_bug_is_caught_and_its_seed_is_given(plant, monkeypatch):
    plant(monkeypatch)
    with pytest.raises(Exception, match="The seed is"):
        for seed in range(2 * SEEDS):
            trial(seed)
    monkeypatch.undo()
    assert trial(seed)
