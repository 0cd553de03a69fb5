"""Drawn models, partitions and networks: the simulated grid against the naive simulator."""

import math
from typing import NamedTuple

import numpy as np
import pytest
import reference
from hypothesis import example, given
from hypothesis import strategies as st
from models import answer, rows
from simulated import Grid

import aurora
from aurora.host.simulator import Weather
from aurora.kernel.partition import Partition

PRIME = 2_147_483_647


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
    stop_at: int = -1
    crash_at: int = -1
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


MOST_LINKS = 16
LOOKAHEADS = st.sampled_from([0.0, 1e-20, 0.1, 1.0, 2.5])
RARELY = st.one_of(*[st.just(-1)] * 12, st.integers(0, 30))


@st.composite
def cases(draw):
    size = draw(st.integers(1, 9))
    lp = st.integers(0, size - 1)
    lookahead = draw(LOOKAHEADS)
    links = draw(st.just([]) | st.lists(st.tuples(lp, lp, LOOKAHEADS), min_size=size, max_size=MOST_LINKS))
    lps = []
    for number in range(size):
        floors = [floor for source, _, floor in links if source == number] if links else [lookahead]
        fields = {
            "size": size,
            "mix": draw(st.integers(1, 1000)),
            "floors": np.resize(floors or [0.0], MOST_LINKS),
            "grain": draw(st.sampled_from([0.0, 0.1, 1.0, 1.0, 1e6])),
            "is_linked": bool(links),
            "fuel": draw(st.integers(5, 40)),
            "stop_at": draw(RARELY) - 100 * draw(st.booleans()),
            "crash_at": draw(RARELY) - 100 * draw(st.booleans()),
        }
        lps.append((draw(st.sampled_from([CompiledActor, Actor, Talker])), fields))
    unit_of = np.unique(draw(st.lists(lp, min_size=size, max_size=size)), return_inverse=True)[1]
    return lps, links, lookahead, draw(st.sampled_from([math.inf, 3.0, 20.0])), unit_of.tolist()


WEATHERS = st.builds(
    Weather, st.sampled_from([0.001, 0.02, 0.1]), st.sampled_from([0.0, 0.05]), st.sampled_from([0.0, 0.1])
)
STOP_BEHIND = [
    (Actor, {"size": 2, "floors": np.full(1, 2.5), "fuel": 30, "grain": 0.1, "stop_at": s}) for s in (9, -99)
]


@given(cases(), st.integers(1, 4), WEATHERS, st.integers(0, 1000))
@example((STOP_BEHIND, [], 2.5, math.inf, [0, 1]), 2, Weather(0.1), 0)
def test_any_grid_gives_the_naive_simulators_answer(case, clients, weather, seed):
    lps, links, lookahead, until, unit_of = case
    model = aurora.Model(lookahead)
    for cls, fields in lps:
        model.add(cls, **fields)
    for link in links:
        model.connect(*link)
    partition = Partition(max(unit_of) + 1, np.array(unit_of, np.int32))

    def on_the_grid():
        return Grid(clients, seed, weather).run(model, until=until, workers=clients, partition=partition)

    def alone():
        return aurora.run(model, until, workers=0)

    try:
        expected = reference.World(lps, links, until)
    except reference.Crash as crash:
        for run in (on_the_grid, alone):
            with pytest.raises(aurora.ModelError, match="ZeroDivisionError") as caught:
                run()
            assert (caught.value.lp, caught.value.time) == (crash.lp, crash.time)
        return
    result = on_the_grid()
    assert (result.events, result.end_time) == (expected.events, expected.now)
    assert {name: rows(result, name) for name in result.tables} == expected.rows
    assert answer(result) == answer(alone())
