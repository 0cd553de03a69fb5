"""The calendar keeps the order of keys, whatever the spread of the times."""

from typing import NamedTuple

import numpy as np
import pytest
from models import single

import aurora
from aurora.grid.request import check
from aurora.kernel.engine import Engine
from aurora.kernel.partition import blocks

SPREADS = ["even", "whole", "one instant", "twelve orders", "far future", "bursts", "shrinking", "zero"]


class Key(NamedTuple):
    generation: int
    priority: int
    sender: int
    count: int


@aurora.compiled
class Source(aurora.LP):
    spread: int = 0
    population: int = 1
    fuel: int = 0
    sent: int = 0

    def delay(self):
        if self.spread == 0:
            return self.rng.exponential(1.0)
        if self.spread == 1:
            return float(self.rng.integers(4))
        if self.spread == 2:
            return 1.0
        if self.spread == 3:
            return 10.0 ** self.rng.uniform(-6, 6)
        if self.spread == 4:
            return 10.0 ** self.rng.integers(300) if self.rng.random() < 0.01 else self.rng.random()
        if self.spread == 5:
            return 1e5 - self.now % 1e5 if self.rng.random() < 0.2 else self.rng.exponential(1e-4)
        if self.spread == 6:
            return self.rng.random() * 1.002**self.fuel
        return 0.0

    def emit(self, generation):
        time, priority = self.now + self.delay(), self.rng.integers(-2, 2)
        key = Key(generation + 1 if time == self.now else 0, priority, self.id, self.sent)
        self.send_at(self.rng.integers(8), time, key, priority)
        self.sent += 1

    def on_start(self):
        for _ in range(self.population):
            self.emit(0)

    def on_key(self, key: Key):
        self.record(key)
        self.fuel -= 1
        if self.fuel >= 0:
            self.emit(key.generation)


@pytest.mark.parametrize("population", [2, 5000])
@pytest.mark.parametrize("spread", SPREADS)
def test_every_event_runs_once_and_in_order(spread, population):
    model = single(Source, 8, 0.0, spread=SPREADS.index(spread), population=population, fuel=15_000)
    result = aurora.run(model, start=-3.0, workers=0)
    arrow = result.tables["Key"]
    table = {name: arrow[name].to_numpy() for name in arrow.column_names}
    for lp in range(8):
        keys = [table[name][table["lp"] == lp] for name in ("time", *Key._fields)]
        assert (np.lexsort(keys[::-1]) == np.arange(len(keys[0]))).all()
        counts = np.sort(table["count"][table["sender"] == lp])
        assert (counts == np.arange(population + min(len(keys[0]), 15_000))).all()
    assert result.events == len(table["time"])


@aurora.compiled
class Watchdog(aurora.LP):
    alarm: int = 0

    def on_start(self):
        self.send(self.id, 1.0, 1)

    def on_tick(self, tick: int):
        self.tally("withdrawn", self.cancel(self.alarm))
        self.alarm = self.send(self.id, 1e9)
        self.send(self.id, 1.0, tick)

    def on_alarm(self):
        raise AssertionError("a withdrawn event ran")


@aurora.compiled
class Juggler(aurora.LP):
    """Its handles are of all ages, since it fills any of them with a send to itself or to another."""

    handles: np.ndarray
    is_pending: np.ndarray

    def on_start(self):
        self.send(self.id, 1.0)

    def on_tick(self):
        for _ in range(self.rng.choice((0, 0, 1, 62, 63, 64, 200))):
            self.send(1 - self.id, 1.0, 0.0)
        hand = self.rng.integers(len(self.handles))
        self.tally("mistakes", self.cancel(self.handles[hand]) != self.is_pending[hand])
        self.handles[hand], self.is_pending[hand] = self.send(self.id, self.rng.exponential(4.0), hand), True
        self.send(self.id, 1.0)

    def on_catch(self, hand: int):
        self.tally("mistakes", not self.is_pending[hand])
        self.is_pending[hand] = False
        self.tally("caught", 1)

    def on_noise(self, _: float):
        pass


def test_a_send_can_be_cancelled_however_many_have_followed_it():
    model = single(Juggler, 2, handles=np.zeros(4, int), is_pending=np.zeros(4, bool))
    summary = aurora.run(model, 3000, workers=0).summary
    assert summary["mistakes"].total == 0 and 2000 < summary["caught"].count < 4000


def test_withdrawn_timeouts_do_not_pile_up():
    engine = Engine(check(single(Watchdog, 10)).program, blocks(10, 1), [0])
    engine.start(10)
    engine.advance((50_000.0, 0), 10**9)
    assert engine.failure is None
    assert engine.events == 499_990
    assert engine._kernel.calendar.count < 10_000
    engine.close()
