"""Drawn models, partitions and networks: the simulated grid against the naive simulator."""

import math
import random
from collections import Counter
from typing import NamedTuple

import numpy as np
import pytest
import reference
from hypothesis import given, settings
from hypothesis import strategies as st
from models import answer, rows
from simulated import Grid

import aurora
from aurora.host.simulator import Weather
from aurora.kernel.partition import Partition
from aurora.protocol.messages import Exchange
from aurora.services.overlap import Overlap

PRIME = 2_147_483_647
NEVER = 10**6


class Small(NamedTuple):
    value: int


class Large(NamedTuple):
    value: int
    share: float
    pair: tuple[int, bool]


class Seen(NamedTuple):
    mix: int
    withdrew: bool


class Last(NamedTuple):
    mix: int


class Actor(aurora.LP):
    """Folds all it sees into a hash that steers it, so one event out of order changes everything."""

    size: int = 1
    mix: int = 1
    # Delays are a floor plus a multiple of the grain, so that many times tie.
    floors: np.ndarray = np.zeros(1)
    grain: float = 1.0
    is_linked: bool = False
    fuel: int = 0
    stop_at: int = NEVER
    crash_at: int = NEVER
    timer: int = 0

    def draw(self, count):
        self.mix = (self.mix * 48271 + 11) % PRIME
        return self.mix // 7 % count

    def act(self, value):
        self.mix = (self.mix * 31 + value) % PRIME
        self.record(Seen(self.mix, self.draw(3) == 0 and self.cancel(self.timer)))
        if self.fuel == self.stop_at:
            self.stop()
        if self.fuel == self.crash_at:
            self.mix //= 0
        self.fuel -= 1
        for _ in range(1 + self.draw(2) if self.fuel >= 0 else 0):
            self.emit()

    def emit(self):
        to, floor = self.id, 0.0
        if self.is_linked and len(self.neighbors) and self.draw(3):
            link = self.draw(len(self.neighbors))
            to, floor = int(self.neighbors[link]), self.floors[link]
        elif not self.is_linked and self.draw(3):
            to, floor = self.draw(self.size), self.floors[0]
        delay, priority, kind = floor + self.grain * self.draw(4), self.draw(3) - 1, self.draw(4)
        if kind == 0:
            handle = self.send(to, delay, priority=priority)
        elif kind == 1:
            handle = self.send_at(to, self.now + delay, self.mix, priority)
        elif kind == 2:
            handle = self.send(to, delay, Small(self.mix), priority)
        else:
            handle = self.send(to, delay, Large(self.mix, 0.5, (self.id, True)), priority)
        if to == self.id:
            self.timer = handle

    def on_start(self):
        self.act(self.id)

    def on_int(self, value: int):
        self.act(value)

    def on_small(self, small: Small):
        self.act(small.value + 1)

    def on_large(self, large: Large):
        self.act(large.value + int(large.share * 4) + large.pair[0] + large.pair[1])

    def on_other(self, payload):
        self.act(5)

    def on_finish(self):
        self.record(Last(self.mix))


@aurora.compiled
class CompiledActor(Actor):
    pass


class Talker(Actor):
    """Also sends itself payloads that must be pickled."""

    def on_start(self):
        self.send(self.id, self.grain, ["a", "list"])
        self.act(self.id)

    def on_list(self, words: list):
        self.act(len(words))


MOST_LINKS = 30


def draw_model(rng):
    size = rng.randint(1, 10)
    lookaheads = rng.sample([0.0, 1e-20, 0.1, 1.0, 1.0, 2.5], 2)
    pairs = [(rng.randrange(size), rng.randrange(size)) for _ in range(rng.choice([0, 3 * size]))]
    links = [(*pair, rng.choice(lookaheads)) for pair in pairs]
    lps = []
    for number in range(size):
        floors = [floor for source, _, floor in links if source == number] if links else lookaheads[:1]
        fields = {
            "size": size,
            "mix": rng.randint(1, 1000),
            "floors": np.resize(floors or [0.0], MOST_LINKS),
            "grain": rng.choice([0.0, 0.1, 0.1, 1.0, 1.0, 1e6]),
            "is_linked": bool(links),
            "fuel": rng.randint(20, 60),
        }
        lps.append((rng.choice([CompiledActor, Actor, Talker]), fields))
    for ending, count in (("stop_at", rng.choice([0, 1, 2])), ("crash_at", rng.choice([0, 0, 0, 3]))):
        for _, fields in rng.choices(lps, k=count):
            fields[ending] = rng.randint(0, fields["fuel"])
    return lps, links, lookaheads[0]


def compare(seed, seen):
    rng = random.Random(seed)
    lps, links, lookahead = draw_model(rng)
    model = aurora.Model(lookahead)
    for cls, fields in lps:
        model.add(cls, **fields)
    for link in links:
        model.connect(*link)
    until, clients = rng.choice([math.inf, math.inf, 20.0]), rng.randint(1, 4)
    units, unit_of = np.unique(rng.choices(range(6), k=len(lps)), return_inverse=True)
    partition = Partition(len(units), unit_of.astype(np.int32))
    weather = Weather(rng.choice([0.001, 0.03, 0.1]), rng.choice([0.0, 0.03]), rng.choice([0.0, 0.1]))
    sync, laps = rng.choice(["conservative", "conservative", "optimistic", "optimistic", "auto"]), []

    def on_the_grid():
        # On one client, they huddle.
        grid = Grid(0, seed, weather)
        for cores in [clients] if rng.random() < 0.4 else [1] * clients:
            grid.add_client(cores)
        grid.on(Exchange, lambda post: post.laps and laps.append(post.laps))
        if rng.random() < 0.3:
            grid.simulator.after(rng.uniform(0, 200) * weather.delay_seconds, grid.children["client0"].crash)
        return grid.run(model, until=until, workers=clients, partition=partition, sync=sync)

    def alone():
        return aurora.run(model, until, workers=0)

    try:
        expected = reference.World(lps, links, until)
    except reference.Crash as crash:
        for run in (on_the_grid, alone):
            with pytest.raises(aurora.ModelError, match="ZeroDivisionError") as caught:
                run()
            assert (caught.value.lp, caught.value.time) == (crash.lp, crash.time)
        seen["errors"] += 1
        return
    result = on_the_grid()
    assert (result.events, result.end_time) == (expected.events, expected.now)
    assert {name: rows(result, name) for name in result.tables} == expected.rows
    assert answer(result) == answer(alone())
    stats = result.stats
    seen["huddles"] += bool(laps)
    seen["cuts"] += stats["cuts"] > 0
    seen["rollbacks"] += stats["rollbacks"] > 0
    seen["cascades"] += stats["cascades"] > 0
    seen["lost leases"] += stats["leases_lost"] > 0
    seen["overshot stops"] += stats["replays"] > stats["leases_lost"]


def test_any_grid_gives_the_naive_simulators_answer(monkeypatch):
    monkeypatch.setattr("aurora.services.conductor.CUT_SECONDS", 0.05)
    monkeypatch.setattr("aurora.services.conductor.CUT_SHARE", 1.0)
    # These runs are too short to earn an overlap.
    monkeypatch.setattr(Overlap, "span", lambda _, pace, *__: (0.0, 0.3, 0.0, 0.6, 5.0)[pace.events % 5])
    monkeypatch.setattr("aurora.client.tenure.HUDDLE_SECONDS", 1.0)
    seen = Counter()

    @given(st.integers(0, 2**32))
    @settings(max_examples=2 * settings().max_examples)
    def check(seed):
        compare(seed, seen)

    check()
    # The drawn cases must keep reaching the hard paths.
    paths = ("errors", "cuts", "lost leases", "overshot stops", "rollbacks", "cascades", "huddles")
    assert min(seen[path] for path in paths) >= 5, seen
