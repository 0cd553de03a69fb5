"""Large things, in this process and between real workers.

PYTEST_DONT_REWRITE, so that asserts in handlers can compile.
"""

import hashlib
import threading
from typing import NamedTuple

import pytest
from models import answer, rows, single, town

import aurora
from aurora.grid.outgrowing import Outgrowing, sample_of
from aurora.grid.request import check
from aurora.host import system
from aurora.kernel.budget import Budget

PLACES = pytest.mark.parametrize("workers", [0, 2])


class Item(NamedTuple):
    number: int
    half: float


@aurora.compiled
class Hoarder(aurora.LP):
    pile: aurora.Fifo[Item]
    added: int = 0
    taken: int = 0

    def on_start(self):
        self.send(self.id, 1.0)

    def on_event(self):
        # Taking some each time keeps the ring's head moving while it grows.
        for _ in range(3000):
            self.pile.append(Item(self.added, self.added / 2))
            self.added += 1
        for _ in range(1000):
            assert self.pile.popleft() == Item(self.taken, self.taken / 2)
            self.taken += 1
        self.send(self.id, 1.0)

    def on_finish(self):
        self.record(self.pile[0])
        self.record(self.pile[len(self.pile) - 1])


@PLACES
def test_a_fifo_grows(workers, compile):
    result = aurora.run(single(Hoarder, 2), until=51, workers=workers, compile=compile)
    assert [row[2] for row in rows(result, "Item")] == [50_000, 149_999] * 2


class Receipt(NamedTuple):
    size: int
    sha256: str


class Courier(aurora.LP):
    parcels: int = 1

    def on_start(self):
        for _ in range(self.parcels):
            self.send(1 - self.id, 1.0, bytes(range(256)) * 4096)

    def on_parcel(self, parcel: bytes):
        self.record(Receipt(len(parcel), hashlib.sha256(parcel).hexdigest()))
        self.send(1 - self.id, 1.0, parcel)


@PLACES
@pytest.mark.parametrize("parcels", [1, 70])
def test_megabyte_payloads_arrive_whole(workers, parcels):
    result = aurora.run(single(Courier, 2, parcels=parcels), until=3, workers=workers)
    receipt = (2**20, hashlib.sha256(bytes(range(256)) * 4096).hexdigest())
    assert [row[2:] for row in rows(result, "Receipt")] == [receipt] * 4 * parcels


@aurora.compiled
class Broadcaster(aurora.LP):
    last: int = -1

    def on_start(self):
        if self.id == 0:
            self.send(0, 1.0)

    def on_signal(self):
        for number in range(100_000):
            self.send(number % 4, 1.0, number)

    def on_number(self, number: int):
        assert number > self.last
        self.last = number
        self.tally("number", number)


@PLACES
def test_one_handler_sends_a_hundred_thousand(workers, compile):
    result = aurora.run(single(Broadcaster, 4), workers=workers, compile=compile)
    assert result.events == 100_001
    assert result.summary["number"].total == pytest.approx(sum(range(100_000)), rel=1e-12)


@pytest.fixture
def eager(monkeypatch):
    """Any run counts as long, and as faster on two cores."""
    for name in ("TRIAL_SECONDS", "WORTH_A_GRID_SECONDS"):
        monkeypatch.setattr(f"aurora.grid.outgrowing.{name}", 0.0)
    monkeypatch.setattr("aurora.grid.running.WORKER_START_SECONDS", 0.0)
    monkeypatch.setattr("aurora.services.placement.Sample.best", lambda *_: 2)


def test_a_run_stays_in_this_process_unless_its_windows_are_heavy_and_its_records_few():
    def best(*stretch):
        return sample_of(check(town(), sync="conservative"), *stretch).best(2)

    assert best(1.0, 1.0, 1000, 0, 0) == 2
    assert best(1.0, 1e6, 10**7, 0, 0) == best(1.0, 1.0, 1000, 2e8, 0) == best(1.0, 1.0, 1000, 0, 0.5) == 1


def test_a_run_moves_after_checkpoints_of_its_own(eager, monkeypatch, tmp_path):
    monkeypatch.setattr("aurora.services.conductor.CUT_SECONDS", 0.0)
    monkeypatch.setattr(Budget, "learn", lambda budget, *_: setattr(budget, "handlers", 500))
    monkeypatch.setattr(Outgrowing, "leases", lambda _, local: 1 + (local.engine.reached > 200))
    moved = aurora.run(town(), 600, out=tmp_path / "out")
    assert moved.stats["clients_used"] == min(system.cores(), 2)
    assert answer(moved) == answer(aurora.run(town(), 600, workers=0))


def test_a_run_that_proves_long_moves_to_a_grid(eager, compile):
    arguments = {"until": 600, "sample_every": 10, "compile": compile}
    moved = aurora.run(town(), **arguments)
    assert moved.stats["clients_used"] >= 1
    assert answer(moved) == answer(aurora.run(town(), workers=0, **arguments))


def test_a_long_run_whose_code_cannot_travel_stays(eager):
    lock = threading.Lock()

    class Careful(aurora.LP):
        def on_start(self):
            self.send(self.id, 1.0)

        def on_event(self):
            with lock:
                self.send(self.id, 1.0)

    result = aurora.run(single(Careful), until=1001)
    assert (result.events, result.stats["clients_used"]) == (1000, 0)
    with pytest.raises(aurora.ModelError, match=r"cannot be sent to clients.*lock"):
        aurora.run(single(Careful), until=1001, workers=1)
