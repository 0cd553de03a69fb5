"""Several feeders: lockstep groups, and sessions that they share."""

import dataclasses
import importlib
import json
import math
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from models import single
from processes import eventually
from simulated import Grid
from test_sessions import Ear

import aurora
from aurora.grid.request import check
from aurora.grid.result import Collector
from aurora.grid.submitter import Submitter
from aurora.host.simulator import Weather
from aurora.kernel.injection import Injector
from aurora.protocol.core import GridError, Sleep
from aurora.protocol.messages import Agreed, Gather, Role
from aurora.protocol.runs import INSTANT_END
from aurora.sessions.feeder import Feeder
from aurora.sessions.lockstep import Marcher

SERVICES = ("broker", "proxy0", "proxy1", "states", "messages")
ARRIVALS = [[0, 10, 20, 20.5], [5, 10, 25], [10, 11]]


def stormy(seed, clients=0):
    return Grid(clients, seed, Weather(0.02, 0.03, 0.1, 3.0), SERVICES)


def launch(grid, name, program):
    grid.simulator.add(name, core := Submitter("broker"), Role.SUBMITTER)
    task = core.spawn(program(core))
    grid.simulator.flush(name)
    return task


def march(number, life="a", feeders=3, pause=lambda: 0):
    def program(core):
        marcher = Marcher(
            core, core.proxy, Gather("group", feeders, number, f"{life}{number}", Agreed()), print
        )
        core.spawn(marcher.beat())
        held, seen = [*ARRIVALS[number], math.inf], []
        while (agreed := (yield from marcher.agree(held[0]))).time < math.inf:
            seen.append(agreed.time)
            held = [time for time in held if time > agreed.time]
            yield Sleep(pause())
        return seen, set(agreed.lost)

    return program


def fail_over(grid):
    if master := grid.master():
        grid.simulator.crash(master)
        grid.simulator.after(6, lambda: grid.start(master))


@pytest.mark.parametrize("seed", range(20))
def test_a_group_keeps_step_through_a_failover_and_its_name_can_be_used_again(seed):
    grid, rng = stormy(seed), random.Random(seed)
    grid.simulator.after(rng.uniform(1, 8), lambda: fail_over(grid))
    for life in "ab":
        pause = lambda: rng.choice([0, 0, 1, 15])  # noqa: E731
        tasks = [launch(grid, f"feeder{n}", march(n, life, pause=pause)) for n in range(3)]
        assert [grid.wait(task) for task in tasks] == [([0, 5, 10, 11, 20, 20.5, 25], set())] * 3


@pytest.mark.parametrize(("victim", "lost"), [(1, {1}), (2, set())])
def test_a_dead_feeder_is_reported_unless_it_held_nothing(victim, lost):
    grid = Grid(0)
    tasks = [launch(grid, f"feeder{n}", march(n, pause=lambda: 1)) for n in range(3)]
    grid.run_for(4.7)
    grid.simulator.crash(f"feeder{victim}")
    assert grid.wait(tasks[0])[1] == lost


def test_a_seat_cannot_be_taken_twice():
    grid = Grid(0)
    launch(grid, "first", march(0))
    grid.run_for(1)
    with pytest.raises(GridError, match="already has a feeder 0"):
        grid.wait(launch(grid, "second", march(0, "b")))


def share(grid, pause):
    request = check(single(Ear, 2), workers=2)
    token = grid.upload(dataclasses.replace(request.job(2, 2), feeders=3))

    def program(number):
        def steps(core):
            feeder, injector = (
                Feeder(core, "run", token, number, f"life{number}"),
                Injector(request.program, number),
            )
            core.spawn(feeder.beat())
            yield from feeder.advance((0.0, 0))
            for time in map(float, ARRIVALS[number]):
                for word in (f"{number}", f"late {number}"):
                    yield Sleep(pause())
                    yield from feeder.inject(injector.pack(np.array([1]), np.array([time]), [word], 0))
                    yield from feeder.advance((time, INSTANT_END))
            yield from feeder.finish(math.inf)
            result = yield core.spawn(core.follow("run", Collector(request.report, None), lambda _: None))
            yield from feeder.leave()
            return result.tables["Heard"]["word"].to_pylist(), feeder.news.lost

        return steps

    return [launch(grid, f"feeder{n}", program(n)) for n in range(3)]


@pytest.mark.parametrize("seed", range(12))
def test_feeders_that_share_a_session_break_ties_by_index_whatever_their_timing(seed):
    grid, rng = stormy(seed, clients=2), random.Random(seed)
    tasks = share(grid, lambda: rng.choice([0, 0, 0.3, 2, 35]))
    grid.simulator.after(rng.uniform(1, 40), lambda: fail_over(grid))
    grid.simulator.after(rng.uniform(1, 40), lambda: grid.lose_client("client0"))
    instants = sorted({time for times in ARRIVALS for time in times})
    words = [f"{late}{n}" for t in instants for late in ("", "late ") for n in range(3) if t in ARRIVALS[n]]
    assert [grid.wait(task) for task in tasks] == [(words, [])] * 3
    grid.run_for(10)
    assert not any(key.startswith("cue/") for key in grid.disks[grid.master()].items)


def test_a_shared_session_goes_on_without_a_dead_feeder():
    grid = Grid(2)
    tasks = share(grid, lambda: 1)
    grid.run_for(3)
    grid.simulator.crash("feeder1")
    assert grid.wait(tasks[0])[1] == grid.wait(tasks[2])[1] == [1]
    assert grid.survey().runs == []


def test_a_session_that_nobody_calls_gives_up_its_cores_until_somebody_does():
    grid = Grid(1)
    token = grid.upload(dataclasses.replace(check(single(Ear)).job(1, 1), feeders=1))
    feeder = Feeder(grid.submitter, "run", token, 0, "life")
    for time in (1.0, 2.0):
        grid.wait(grid.begin(feeder.advance((time, 0))))
        assert grid.survey().runs[0].slots == 1
        grid.run_for(35)
        assert (grid.survey().runs[0].slots, grid.survey().runs[0].waiting_for) == (0, "a call from a feeder")


@pytest.mark.parametrize("feeders", [1, 2])
def test_a_session_that_has_caught_up_is_shown_as_waiting(feeders):
    grid = Grid(1)
    token = grid.upload(dataclasses.replace(check(single(Ear)).job(1, 1), feeders=feeders))
    own = [Feeder(grid.submitter, "run", token, number, f"life{number}") for number in range(feeders)]
    for time in (1.0, 2.0):
        # Where there are two, the second is ahead, and waits for the first.
        calls = [grid.begin(feeder.advance((time + 5 * number, 0))) for number, feeder in enumerate(own)]
        grid.wait(calls[0])
        assert grid.survey().runs[0].state == "running"
        grid.run_for(4)
        (run,) = grid.survey().runs
        assert (run.state, run.waiting_for, run.held_back_by) == ("waiting", "a call from a feeder", None)
        assert (run.slots, grid.notices) == (1, [])
        for call in calls:
            grid.submitter.cancel(call)


FEEDER = """
import json, math, os, sys, aurora

class Ear(aurora.LP):
    words: list = []

    def on_word(self, word: str):
        self.words.append(word)

number, arrivals, grid = int(sys.argv[1]), [*json.loads(sys.argv[2]), math.inf], (sys.argv[3:] or [None])[0]
model = aurora.Model(1.0)
model.add(Ear, 4)
shared = {"grid": grid, "name": "ears", "feeder": number, "feeders": 2} if grid else {}
with aurora.Session(model, **shared) as session, aurora.Lockstep("ears", number, 2, grid) as group:
    print("joined", flush=True)
    while True:
        try:
            if (time := group.earliest(arrivals[0])) == math.inf:
                break
        except aurora.FeederLost as loss:
            print(loss)
            continue
        if time == arrivals[0] == 13:
            os._exit(1)
        while arrivals[0] == time:
            session.inject(0, arrivals.pop(0), f"{number}@{time:g}")
        session.advance_to(time)
    print(*session.inspect(0).words, "digest", session.finish().digest)
"""


def test_two_processes_share_a_session_on_a_standing_grid(lab):
    (lab.folder / "feeder.py").write_text(FEEDER)
    lab.up()
    lab.start("a2client", keys="")
    (lab.folder / "elsewhere.py").write_text("\n" + FEEDER)
    feeders = [
        lab.start(
            "python",
            "feeder.py" if n else "elsewhere.py",
            n,
            json.dumps(ARRIVALS[n]),
            f"127.0.0.1:{lab.port}",
        )
        for n in (1, 0)
    ]
    assert [each.wait() for each in feeders] == [0, 0], [each.said() for each in feeders]
    (last_line,) = {each.said().splitlines()[-1] for each in feeders}
    assert last_line.startswith("0@0 1@5 0@10 1@10 0@20 0@20.5 1@25 digest")
    assert lab.status()["runs"] == []


def test_a_group_on_one_machine_outlives_the_feeder_that_hosts_it(lab):
    (lab.folder / "feeder.py").write_text(FEEDER)
    host = lab.start("python", "feeder.py", 0, "[1, 13, 30]")
    eventually(lambda: "all its 2 feeders" in host.said())
    other = lab.start("python", "feeder.py", 1, "[5, 20]")
    assert (host.wait(), other.wait()) == (1, 0)
    assert "feeder 0 of the group ears died or left before the end\n1@5 1@20 digest" in other.said()


def test_a_feeder_that_leaves_early_and_a_payload_that_cannot_travel(lab, monkeypatch):
    (lab.folder / "latecomer.py").write_text("class Word(str): pass")
    monkeypatch.syspath_prepend(lab.folder)
    lab.up()
    lab.start("a2client", keys="")

    def join(number):
        return aurora.Session(single(Ear), grid=f"127.0.0.1:{lab.port}", name="s", feeder=number, feeders=2)

    def go_further():
        with join(1) as other:
            other.inject(0, 25, "far")
            other.advance_to(30)

    with ThreadPoolExecutor() as pool:
        pool.submit(go_further).add_done_callback(lambda done: done.result())
        with join(0) as session:
            with pytest.raises(ValueError, match=r"clients lack latecomer\.Word"):
                session.inject(0, 1, importlib.import_module("latecomer").Word("x"))
            with pytest.raises(aurora.FeederLost, match="feeder 1 of the session s"):
                session.finish(10)
            with pytest.raises(ValueError, match=r"is ending at 10\.0"):
                session.inject(0, 5, "too late")
            assert (session.finish(10).end_time, session.events) == (30, 1)
