"""What speculation does must never show."""

import logging
import math
import os
import random
import sys
import textwrap
from typing import NamedTuple

import pytest
import ring
from models import answer, single, town
from processes import call
from simulated import Grid
from test_plugins import PackedShop, Shop

import aurora
from aurora.grid.request import check
from aurora.host.simulator import Weather
from aurora.kernel.engine import Engine
from aurora.kernel.partition import blocks
from aurora.kernel.plain import PlainPopulation
from aurora.protocol import messages
from aurora.protocol.messages import Exchange, Open, Pace
from aurora.protocol.runs import NEVER, Gamble
from aurora.services.optimism import Optimism
from aurora.services.rounds import Rounds

RUN = {"until": 60.0, "seed": 5, "warmup": 10.0, "sample_every": 2.5, "trace": [1, 3]}


def without_lookahead(model):
    model.lookahead = 0.0
    return model


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "build",
    [town, lambda: single(ring.Ring, 6), lambda: single(Shop, 6), lambda: single(PackedShop, 6)],
    ids=["LPs", "ring", "plugins", "packed plugins"],
)
def test_every_kind_of_state_is_rolled_back(build, compile, seed):
    grid, model = Grid(3, seed, Weather(0.01, loss=0.01, repetition=0.02)), without_lookahead(build())
    task = grid.submit(model, workers=3, units=6, sync="optimistic", compile=compile, **RUN)
    grid.run_to(30)
    grid.lose_client("client0")
    result = grid.wait(task)
    assert answer(result) == answer(aurora.run(model, workers=0, **RUN))
    assert result.stats["speculated"] > 0
    assert not any("Slow" in notice for notice in grid.notices)


class Talker(aurora.LP):
    def on_start(self):
        self.send(self.id, self.rng.random())

    def on_event(self):
        print("at", self.id, self.now)
        self.send(self.rng.integers(8), self.rng.exponential(1.0))


@aurora.compiled
class CompiledTalker(Talker):
    pass


@pytest.mark.parametrize("cls", [Talker, CompiledTalker])
def test_only_committed_work_prints(cls, capsys):
    aurora.run(single(cls, 8, 0.0), 40, workers=0)
    expected = sorted(capsys.readouterr().out.splitlines())
    result = Grid(2).run(single(cls, 8, 0.0), until=40, workers=2, sync="optimistic")
    assert sorted(capsys.readouterr().out.splitlines()) == expected
    assert result.stats["rollbacks"] > 0


def test_a_logger_that_holds_the_stream_shows_only_committed_work(capsys):
    logger = logging.getLogger("talk")

    class Logger(Talker):
        def on_event(self):
            logging.getLogger("talk").warning("%s %s %s", sys.stdout.encoding, self.id, self.now)
            self.send(self.rng.integers(8), self.rng.exponential(1.0))

    logger.addHandler(handler := logging.StreamHandler(sys.stdout))
    result = Grid(2).run(single(Logger, 8, 0.0), until=40, workers=2, sync="optimistic")
    logger.removeHandler(handler)
    assert result.stats["rollbacks"] > 0
    assert len(capsys.readouterr().out.splitlines()) == result.events


def test_all_that_is_printed_before_an_error_shows(capsys):
    class Doomed(Talker):
        def on_event(self):
            super().on_event()
            assert self.now < 20

    printed = []
    for run in (aurora.run, lambda model: Grid(2).run(model, workers=2, sync="optimistic")):
        with pytest.raises(aurora.ModelError):
            run(single(Doomed, 8, 0.0))
        printed.append(sorted(capsys.readouterr().out.splitlines()))
    assert printed[0] == printed[1]


class Batcher(aurora.LP):
    """Forwards what it has gathered, so its payloads' pickles depend on whether it has been restored."""

    held: list = []

    def on_start(self):
        self.send(self.id, self.rng.random(), [])

    def on_event(self, orders):
        self.held = [*self.held[-2:], *orders[:1], {"item": f"bolt {self.id}"}]
        self.send(self.id if self.rng.random() < 0.8 else self.rng.integers(4), self.rng.random(), self.held)


def test_payloads_that_pickle_differently_after_a_rollback_are_still_the_same():
    grid = Grid(2)
    result = grid.run(single(Batcher, 4, 0.0), until=300, workers=2, sync="optimistic")
    assert result.digest == aurora.run(single(Batcher, 4, 0.0), 300).digest
    assert (grid.notices, result.stats["rollbacks"] > 0) == ([], True)


def test_state_that_cannot_be_saved_for_a_while_ends_optimism_and_not_the_run():
    class Lazy(Talker):
        def on_event(self):
            self.numbers = (n for n in range(3)) if self.now < 0.9 else None
            self.send(self.id, 0.125)

    result = Grid(2, weather=Weather(1e-4)).run(single(Lazy, 2, 0.0), until=9, workers=2, sync="optimistic")
    assert result.digest == aurora.run(single(Lazy, 2, 0.0), 9).digest


def test_a_cancelled_event_in_the_far_future_is_not_sampled():
    class Patient(aurora.LP):
        def on_start(self):
            self.timeout = self.send(self.id, 1e15)
            self.send(self.id, 1.0)

        def on_event(self):
            self.level("calm", self.cancel(self.timeout))

    engine = engine_of(single(Patient, 2), sample_every=0.5)
    engine.speculate((0.0, 0), NEVER, 100)
    engine.retreat(NEVER)
    assert (engine.failure, engine.events, engine.reached) == (None, 2, 1.0)


def test_payloads_count_towards_the_log(monkeypatch):
    class Sower(aurora.LP):
        def on_start(self):
            self.send(self.id, 1.0, bytes(100_000))

        def on_event(self, payload):
            self.on_start()

    monkeypatch.setattr("aurora.kernel.speculation.MOST_LOG_BYTES", 1_000_000)
    engine = engine_of(single(Sower, 1))
    for rounds in range(1, 5):
        engine.speculate(engine.next_moment(), NEVER, 1000)
        assert (engine.gamble.executed, engine.gamble.is_full) == (5 * rounds, True)


def test_a_round_that_retreats_is_still_watched_for_a_hang():
    rounds = Rounds(Open("store", "run", 1, 2, 0.0, None, math.inf, math.inf, "optimistic"))
    post = Exchange(None, 0, (1.0, 0), {}, False, 0, math.inf, 0, 0.01, None, False, Gamble(is_ahead=True))
    rounds.close_round([post, post], 0.0)
    rounds.cuts_wanted = 1
    assert (rounds.close_round([post, post], 1.0)[0].step, rounds.pace.venture) == (
        messages.Step.RETREAT,
        1.0,
    )


def engine_of(model, **arguments):
    program = check(model, **arguments).program
    engine = Engine(program, blocks(program.size, 1), [0])
    assert engine.start(10**6)
    return engine


def test_saving_costs_in_proportion_to_the_lps_that_ran(monkeypatch):
    class Sleeper(aurora.LP):
        def on_start(self):
            if self.id < 3:
                self.send(self.id, 1.0)

        def on_event(self):
            self.send(self.id, 1.0)

    engine, saved, keep = engine_of(single(Sleeper, 1000)), [], PlainPopulation.keep
    monkeypatch.setattr(PlainPopulation, "keep", lambda self, index: saved.append(index) or keep(self, index))
    engine.speculate((0.0, 0), (100.0, 0), 10**6)
    assert (saved, engine.gamble.executed, engine.events) == ([0, 1, 2], 297, 0)


def test_a_full_log_stops_speculation_but_not_the_run(monkeypatch):
    monkeypatch.setattr("aurora.kernel.speculation.MOST_LOG_BYTES", 2000)
    engine = engine_of(town())
    engine.speculate((0.0, 0), NEVER, 10**6)
    assert engine.gamble.is_full
    assert engine.gamble.executed < 10
    monkeypatch.setattr("aurora.kernel.speculation.MOST_LOG_BYTES", 0)
    result = Grid(2, weather=Weather(0.001)).run(town(), workers=2, sync="optimistic", until=8.0)
    assert result.digest == aurora.run(town(), 8.0, workers=0).digest


def test_the_log_is_freed_as_gvt_passes():
    engine = engine_of(town())
    for _ in range(300):
        engine.speculate(engine.next_moment(), NEVER, 50)
    log = engine._kernel.log
    assert engine.events > 10_000
    assert log.deeds.capacity + log.notes.capacity < 200_000


class Step(NamedTuple):
    size: float


class Fickle(aurora.LP):
    def on_start(self):
        self.send(self.id, self.rng.random())

    def on_event(self):
        self.record(Step(random.random()))
        self.send(self.id if self.rng.random() < 0.9 else self.rng.integers(4), self.rng.exponential(1.0))


def test_a_model_that_replays_differently_goes_on_without_optimism():
    grid = Grid(2)
    result = grid.run(single(Fickle, 4, 0.0), until=2000, workers=2, sync="optimistic")
    assert result.events == result.tables["Step"].num_rows == aurora.run(single(Fickle, 4, 0.0), 2000).events
    assert any("Fickle (LP" in notice and "aurora check" in notice for notice in grid.notices)


def settled_window(undone_share, is_full=False):
    """Each round computes for 10 ms at most, and waits for 1."""
    optimism, pace, now, gvt = Optimism("optimistic", 0.0), Pace(venture=0.0), 0.0, 0.0
    for _ in range(300):
        gamble = pace.gamble
        pace.gamble = Gamble(
            gamble.executed + 1000, gamble.undone + int(1000 * undone_share(optimism.window))
        )
        now, gvt = now + 0.011, gvt + 1e-3
        post = Exchange(None, 0, (1e9, 0), {}, False, 0, 0, 0, 0.01, None, False, Gamble(is_full=is_full))
        optimism.learn(pace, [post], gvt, now)
    return optimism.window


def test_the_window_adapts_to_rollbacks_and_to_memory():
    assert 0.02 < settled_window(lambda window: min(window, 1)) < 0.04
    assert 2 < settled_window(lambda window: min(window / 100, 1)) < 4
    assert settled_window(lambda window: 0, is_full=True) < 1e-3


TRAP = """
    import os, time, aurora

    class Waiter(aurora.LP):
        ready: bool = False

        def on_start(self):
            # So soon after "ready" that no window ends between them.
            self.send(self.id, 4.500001, "check")

        def on_event(self, payload):
            if payload == "ready":
                self.ready = True
            elif not self.ready:
                open("trapped", "w").close()
                TRAP

    class Dawdler(aurora.LP):
        def on_start(self):
            self.send(self.id, 1.0)

        def on_event(self):
            if self.now < 4:
                self.send(self.id, 1.0 if self.now < 3 else 1.5)
            else:
                self.send(0, 0.0, "ready")

    model = aurora.Model(0.0)
    model.add(Waiter)
    model.add(Dawdler)
    result = aurora.run(model, workers=2, units=2, sync="optimistic")
    print(result.events, "events up to", result.end_time)
"""


@pytest.mark.parametrize(
    "trap", ["1 / 0", "self.stop()", "self.send(9, 0)", "os._exit(1)", "time.sleep(999)"]
)
def test_what_only_speculation_reaches_does_not_end_the_run(tmp_path, trap):
    (tmp_path / "model.py").write_text(textwrap.dedent(TRAP).replace("TRAP", trap))
    assert "6 events up to 4.500001" in call("python", "model.py", cwd=tmp_path)
    assert (tmp_path / "trapped").exists()


def test_a_real_crash_still_fails_the_run():
    class Crasher(aurora.LP):
        def on_start(self):
            self.send(self.id, 1.0)

        def on_event(self):
            os._exit(3)

    with pytest.raises(aurora.GridError, match="exited with code 3"):
        aurora.run(single(Crasher, 2, 0.0), workers=2, sync="optimistic")


def test_conservative_at_zero_lookahead_finishes_and_says_why_it_is_slow():
    grid, model = Grid(2), without_lookahead(town())
    result = grid.run(model, until=10, workers=2, sync="conservative")
    assert (result.digest, result.stats["speculated"]) == (aurora.run(model, 10, workers=0).digest, 0)
    assert any(notice.startswith("Slow: its lookahead of 0 lets it run only") for notice in grid.notices)


@pytest.mark.parametrize(("cautious", "bold"), [(1.0, 5.0), (5.0, 1.0)])
def test_auto_keeps_whichever_way_it_measures_to_be_faster(cautious, bold):
    optimism, pace, rounds_on = Optimism("auto", 0.1), Pace(), 0
    for number in range(3000):
        pace.events += 100 * (bold if optimism.is_on else cautious)
        optimism.learn(
            pace, [Exchange(None, 0, NEVER, {}, False, 0, 0, 0, 0, None, False, Gamble())], 0.0, number / 100
        )
        rounds_on += optimism.is_on
    assert rounds_on / 3000 == pytest.approx(int(bold > cautious), abs=0.05)
