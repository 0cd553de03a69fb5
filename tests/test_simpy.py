"""SimPy LPs, and their recovery by replay."""

import gc
import random
from typing import NamedTuple

import hospitals
import psutil
import pytest
import simpy
from models import answer, rows, single
from simulated import Grid

import aurora
from aurora.kernel.budget import Budget
from aurora.services import conductor

RUN = {"until": 60.0, "seed": 3, "warmup": 5.0}


def town(travel=1.0):
    return hospitals.build(hospitals=4, beds=4, load=4.0, travel=travel)


@pytest.fixture
def hasty(monkeypatch):
    monkeypatch.setattr(Budget, "learn", lambda budget, *_: setattr(budget, "handlers", 20))
    monkeypatch.setattr(conductor, "CUT_SECONDS", 0.2)
    monkeypatch.setattr(conductor, "CUT_SHARE", 1)


class Note(NamedTuple):
    what: int
    clock: float


def story(env, rng, note):
    """Ties, conditions, preemption and a container, in plain SimPy."""
    machine, tank = simpy.PreemptiveResource(env), simpy.Container(env, 10)

    def job(number):
        with machine.request(rng.randrange(3)) as turn:
            try:
                if turn in (yield turn | env.timeout(2)):
                    yield env.timeout(rng.randrange(3)) & tank.put(1)
                    note(number)
                    yield tank.get(1)
            except simpy.Interrupt:
                note(-number)

    for number in range(200):
        yield env.timeout(rng.choice([0, 0.1, 1]))
        env.process(job(number))


def test_processes_run_exactly_as_in_simpy():
    class Teller(aurora.SimPyLP):
        def on_start(self):
            yield from story(self.env, random.Random(1), lambda what: self.record(Note(what, self.env.now)))

        def on_finish(self):
            self.record(Note(0, self.env.now))

    env, told = simpy.Environment(), []
    env.process(story(env, random.Random(1), lambda what: told.append((env.now, 0, what, env.now))))
    env.run(50)
    assert rows(aurora.run(single(Teller), 50), "Note") == [*told, (50, 0, 0, 50)]
    assert min(what for _, _, what, _ in told) < 0


@aurora.compiled
class Caller(aurora.LP):
    def on_start(self):
        self.send(1, 1.0, 7)
        self.send(1, 2.0, (0.5,))
        self.send(1, 2.0)

    def on_reply(self, what: int):
        self.record(Note(what, self.now))


class Desk(aurora.SimPyLP):
    def on_start(self):
        self.env.timeout(2.0).callbacks.append(lambda _: self.record(Note(-1, self.now)))
        while True:
            item = yield self.inbox.get()
            self.record(Note(item or 0, self.env.now))

    def on_pause(self, seconds: tuple[float]):
        yield self.env.timeout(*seconds)
        self.send(0, 1.0, 9)


def test_payloads_go_to_a_handler_or_else_the_inbox_after_the_lps_own_events():
    model = single(Caller)
    model.add(Desk)
    result = aurora.run(model, trace=[1])
    assert rows(result, "Note") == [(1, 1, 7, 1), (2, 1, -1, 2), (2, 1, 0, 2), (3.5, 0, 9, 3.5)]
    assert {"env", "inbox", "on_pause"} == set(result.tables["trace"]["handler"].to_pylist())


@pytest.mark.parametrize("sync", ["auto", "optimistic"])
@pytest.mark.parametrize("seed", range(3))
def test_lost_clients_and_rollbacks_do_not_change_the_answer(hasty, sync, seed):
    grid, model = Grid(3, seed), town(1.0 if sync == "auto" else 0.05)
    task = grid.submit(model, workers=2, sync=sync, **RUN)
    for name, time in (("client0", 20), ("client1", 40)):
        grid.run_to(time)
        grid.lose_client(name)
    result = grid.wait(task)
    assert answer(result) == answer(aurora.run(model, workers=0, **RUN))
    assert result.stats["cuts"] and result.stats["leases_lost"] and rows(result, "Transfer")
    assert bool(result.stats["rollbacks"]) == (sync == "optimistic")


@pytest.mark.skipif(not psutil.POSIX, reason="kills a worker")
def test_a_killed_worker_does_not_change_the_answer(monkeypatch):
    def kill(progress):
        if progress.time > 150 and not killed:
            killed.append(
                next(each for each in psutil.Process().children() if "aurora.worker" in str(each.cmdline()))
            )
            killed[0].kill()

    monkeypatch.setattr(conductor, "CUT_SECONDS", 0.05)
    model, killed = hospitals.build(beds=60), []
    result = aurora.run(model, 400, workers=2, progress=kill)
    assert answer(result) == answer(aurora.run(model, 400, workers=0))
    assert result.stats["leases_lost"] == 1 and result.stats["cuts"]


class Chatty(aurora.SimPyLP):
    def on_start(self):
        try:
            while True:
                yield self.env.timeout(1)
                print(f"{self.id} at {self.now:g}")
                self.send(1 - self.id, 1.0, {"stock": [self.now]})
                (yield self.inbox.get())["stock"].clear()
        finally:
            self.tally("ghosts", 1)


def test_a_replay_is_silent_and_so_are_the_processes_that_it_replaces(hasty, capsys):
    grid = Grid(3)
    task = grid.submit(single(Chatty, 2), until=200, workers=2)
    grid.run_to(150)
    grid.lose_client("client0")
    grid.run_to(190)
    gc.collect()
    assert grid.wait(task).summary == {}
    assert capsys.readouterr().out.splitlines().count("0 at 1") == 1


@pytest.mark.parametrize("slip", ["delay", "payload", "tally", "draw"])
def test_a_replay_that_diverges_is_an_error_that_says_so(hasty, slip):
    class Fickle(aurora.SimPyLP):
        def on_start(self):
            while True:
                noise = dict.fromkeys(["delay", "payload", "tally", "draw"], 0.0) | {slip: random.random()}
                yield self.env.timeout(1 + noise["delay"])
                self.send(1 - self.id, 1.0, ("x", [noise["payload"]]))
                self.tally("x", noise["tally"])
                for _ in range(int(1000 * noise["draw"])):
                    self.rng.random()

    grid = Grid(3)
    task = grid.submit(single(Fickle, 2), until=200, workers=2)
    grid.run_to(150)
    grid.lose_client("client0")
    with pytest.raises(aurora.ModelError, match=r"Fickle \(LP \d\).*replay diverged.*modules random"):
        grid.wait(task)


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda lp: 1 / 0, "at time 2.0: ZeroDivisionError"),
        (lambda lp: lp.env.timeout(-1), "Negative delay"),
        (lambda lp: lp.env.run(5), r"leave out env.run\(\)"),
        (lambda lp: lp.send(1, 0.5), "below the lookahead"),
        (lambda lp: lp.cancel(lp.send(0, 1)), "cannot cancel"),
    ],
)
def test_a_processs_error_names_its_own_line(act, message):
    class Clumsy(aurora.SimPyLP):
        def on_start(self):
            yield self.env.timeout(2)
            act(self)

    with pytest.raises(aurora.ModelError, match=message) as raised:
        aurora.run(single(Clumsy, 2), 5)
    assert (raised.value.file, raised.value.line) == (__file__, act.__code__.co_firstlineno)


def test_what_a_simpy_lp_cannot_be_is_refused():
    with pytest.raises(aurora.ModelError, match="cannot be compiled"):
        single(aurora.compiled(type("Fast", (aurora.SimPyLP,), {})))
    with pytest.raises(aurora.ModelError, match=r"Own.env takes a name that aurora.SimPyLP reserves"):
        single(type("Own", (aurora.SimPyLP,), {"env": None}))


@pytest.mark.parametrize("payload", [7, "text", {"a": [1]}])
def test_any_payload_arrives_at_its_time_and_is_replayed(payload, hasty):
    class Pen(aurora.SimPyLP):
        def on_start(self):
            self.env.process(self.write())
            self.env.process(self.read())

        def write(self):
            while True:
                yield self.env.timeout(1)
                self.send(1 - self.id, 1.5, payload)

        def read(self):
            while (yield self.inbox.get()) == payload:
                self.record(Note(0, self.env.now))

    grid = Grid(2)
    task = grid.submit(single(Pen, 2), until=200, workers=2)
    grid.run_to(100)
    grid.lose_client("client0")
    clocks = grid.wait(task).tables["Note"]["clock"].to_pylist()
    assert clocks[::2] == [time + 2.5 for time in range(198)]
