"""Cuts, epochs and placement, in the seeded simulator."""

import pytest
from models import answer, single, town
from simulated import SERVICES, Grid

import aurora
from aurora.grid.request import check
from aurora.host.simulator import Weather
from aurora.kernel.budget import Budget
from aurora.protocol import blobs
from aurora.protocol.core import Ask
from aurora.protocol.messages import Assignment, CutSaved, Exchange, Ok, Put, Refused, Remove, Role

RUN = {"until": 150.0, "seed": 5, "warmup": 10.0, "sample_every": 2.5, "trace": [1, 12]}


@pytest.fixture(scope="module")
def expected():
    return answer(aurora.run(town(), workers=0, **RUN))


def test_units_are_restored_into_different_leases(expected, compile, monkeypatch):
    # Simulated computing takes random times, which would shift the shares.
    monkeypatch.setattr("aurora.services.balance.WORTHWHILE", 2.0)
    grid = Grid(3, weather=Weather(0.03))
    task = grid.submit(town(), workers=3, units=7, compile=compile, **RUN)
    holders = set()
    grid.on(Assignment, lambda sent: sent.lease and holders.add(tuple(sent.lease.work.holders)))
    grid.run_to(40)
    grid.lose_client("client0")
    grid.run_to(90)
    grid.add_client()
    result = grid.wait(task)
    assert {(0, 0, 0, 0, 1, 1, 1), (0, 0, 0, 1, 1, 2, 2)} <= holders
    assert (result.stats["leases_lost"], result.stats["moves"], result.stats["clients_used"]) == (1, 1, 4)
    assert result.stats["cuts"] > 2
    assert answer(result) == expected


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("victim", [*SERVICES, "worker"])
def test_a_restart_returns_the_run_to_its_cut(expected, victim, seed):
    grid = Grid(2, seed, Weather(0.03, loss=0.02, repetition=0.05))
    task = grid.submit(town(), workers=2, **RUN)
    for time in (30, 80):
        grid.run_to(time)
        grid.children["client1"].crash() if victim == "worker" else grid.start(victim)
    assert answer(grid.wait(task)) == expected


def test_writes_from_an_earlier_epoch_are_refused(expected):
    grid = Grid(2, weather=Weather(0.03))
    task, written = grid.submit(town(), workers=2, **RUN), {}
    grid.simulator.eavesdrop = lambda _, peer, envelope: written.update(
        {type(envelope.message): (peer, envelope)}
    )
    grid.simulator.run(lambda: CutSaved in written)
    stale = [written[kind] for kind in (Exchange, Put, CutSaved)]
    grid.children["client0"].crash()
    grid.simulator.run(lambda: written[Exchange][1].message.lease.epoch > stale[0][1].message.lease.epoch)

    def replay():
        answers = []
        for peer, envelope in stale:
            answers.append((yield Ask(peer, envelope.message)))
        return answers

    ghost = type(grid.submitter)("broker")
    replaying = ghost.spawn(replay())
    grid.simulator.add("ghost", ghost, Role.CLIENT)
    assert grid.wait(replaying) == [Refused("the run has moved on to a later epoch")] * 3
    assert answer(grid.wait(task)) == expected


def test_records_are_published_by_cuts_and_old_states_are_freed():
    grid = Grid(2, weather=Weather(0.03))
    task, most = grid.submit(town(), workers=2, units=4, **RUN | {"until": 300.0}), 0
    while not task.is_done:
        grid.run_for(0.2)
        most = max(most, sum("/state/" in key for key in grid.disks["states"].items))
    grid.run_for(1)
    assert task.result.stats["cuts"] > 5
    assert 4 <= most <= 8
    assert not any("/state/" in key for key in grid.disks["states"].items)
    assert grid.ask(Remove("run")) == Ok()
    grid.run_for(1)
    assert not grid.disks["states"].sizes("blob/")
    assert list(grid.disks["proxy"].items) == ["starts", "mark"]


def test_a_model_that_always_crashes_fails_its_own_run_only(expected):
    grid = Grid(1)
    task = grid.submit(town(), "poison", workers=1, **RUN)
    grid.simulator.eavesdrop = lambda _, __, envelope: (
        isinstance(envelope.message, Exchange) and grid.simulator.after(0, grid.children["client0"].crash)
    )
    with pytest.raises(aurora.GridError, match=r"3 attempts.*crashed by the test"):
        grid.wait(task)
    grid.simulator.eavesdrop = lambda *_: None
    assert answer(grid.run(town(), workers=1, **RUN)) == expected


def test_a_damaged_checkpoint_is_never_used():
    grid = Grid(2, weather=Weather(0.03))
    task, disk = grid.submit(town(), workers=2, **RUN), grid.disks["states"]
    grid.run_to(40)
    grid.children["client0"].crash()
    for key in (key for key in disk.items if "/state/" in key):
        disk.items[key] = disk.items[key][:-1] + b"?"
    with pytest.raises(aurora.GridError, match="damaged"):
        grid.wait(task)


def test_runs_wait_their_turn_and_an_id_is_taken_once(expected):
    grid = Grid(1)
    first, second = (grid.submit(town(), name, **RUN) for name in ("first", "second"))
    assert answer(grid.wait(first)) == answer(grid.wait(second)) == expected
    with pytest.raises(aurora.GridError, match="ID first is taken"):
        grid.submit(town(), "first", **RUN)


def test_bytecode_goes_only_to_the_same_python():
    class Local(aurora.LP):
        def on_start(self):
            self.tally("started", 1)

    grid = Grid(0)
    grid.add_client(python="3.99")
    task = grid.submit(single(Local))
    grid.run_for(10)
    assert "client0 has Python 3.99, and code from a script needs 3." in grid.notices[-1]
    grid.add_client()
    assert grid.wait(task).summary["started"].count == 1


def test_large_blocks_and_blobs_travel_in_pieces(expected, monkeypatch):
    monkeypatch.setattr("aurora.services.storage.MOST_MESSAGE_BYTES", 2000)
    monkeypatch.setattr("aurora.client.tenure.CHUNK_BYTES", 500)
    monkeypatch.setattr("aurora.grid.parquet.ROW_GROUP_BYTES", 1000)
    monkeypatch.setattr(blobs, "PIECE_BYTES", 700)
    grid = Grid(3, weather=Weather(0.005, loss=0.01, repetition=0.05))
    assert answer(grid.run(town(), workers=3, **RUN)) == expected


def test_the_same_seed_tells_the_same_story():
    def story(seed):
        grid, heard = Grid(2, seed, Weather(0.03, loss=0.05)), []
        grid.simulator.eavesdrop = lambda *sent: heard.append((grid.simulator.now, *sent[:2], sent[2].number))
        grid.run(town(), workers=2, until=30.0)
        return heard

    assert story(1) == story(1) != story(2)


class Source(aurora.LP):
    def on_start(self):
        self.send(self.id, 1.0)

    def on_tick(self):
        self.send(self.id, 1.0)
        for neighbor in self.neighbors:
            self.send(neighbor, 1.0, 0)

    def on_work(self, step: int):
        if step < 100:
            self.send(self.id, 0.0, step + 1)


def test_a_lease_that_nothing_holds_back_does_not_run_away(monkeypatch):
    monkeypatch.setattr(Budget, "learn", lambda budget, *_: setattr(budget, "handlers", 5000))
    model = single(Source, 2)
    model.connect(0, 1)
    expected = aurora.run(model, 5000, workers=0).digest

    def longest_lead(sync, seed=0):
        grid, reached, leads = Grid(2, seed), [0.0, 0.0], []

        def watch(post):
            reached[post.lease.number] = post.reached
            leads.append(abs(reached[0] - reached[1]))

        grid.on(Exchange, watch)
        assert grid.run(model, workers=2, until=5000, sync=sync).digest == expected
        return max(leads)

    assert longest_lead("conservative") < 210
    assert max(longest_lead("auto", seed) for seed in range(8)) < 210


def test_results_are_fetched_from_a_state_store_that_has_moved(expected):
    grid = Grid(1)
    task = grid.submit(town(), **RUN)
    grid.simulator.eavesdrop = lambda _, __, envelope: (
        getattr(envelope.message, "outcome", None) and grid.simulator.crash("states")
    )
    grid.run_for(20)
    assert not task.is_done
    grid.start("states", address="elsewhere")
    assert answer(grid.wait(task)) == expected


def test_an_abandoned_upload_is_freed():
    grid = Grid(0, weather=Weather(0.2))
    grid.begin(grid.submitter.submit("token", "run", check(town()).job(1, 1)))
    grid.simulator.run(lambda: grid.disks["states"].sizes("blob/"))
    grid.simulator.crash("submitter")
    grid.run_for(700)
    assert not grid.disks["states"].sizes("blob/")
