"""Pausing, cancelling and watching runs; the handle, the doctor and notebooks."""

import json
import pickle
import re
import socket
import sys
from typing import NamedTuple

import pytest
from jupyter_client.manager import KernelManager
from mayhem import TASKS, Errands
from models import answer, single, town
from processes import eventually, free_port
from simulated import Grid

import aurora
from aurora.grid import doctor
from aurora.grid.tasks import TaskRequest
from aurora.host.addresses import BrokerAddress
from aurora.kernel.budget import Budget
from aurora.model.tasks import Tasks
from aurora.protocol import wire
from aurora.protocol.messages import Ok, Order, Recount, Role
from aurora.protocol.runs import Needs
from aurora.services import chronicler


@pytest.fixture
def slow(monkeypatch):
    monkeypatch.setattr(Budget, "learn", lambda budget, *_: setattr(budget, "handlers", 5))


def test_a_pause_frees_the_cores_outlasts_a_failover_and_loses_nothing(slow):
    grid = Grid(2, services=("broker", "proxy0", "proxy1", "states", "messages"))
    task = grid.submit(town(), until=300, workers=2)
    grid.run_to(100)
    assert grid.ask(Order("run", "pause")) == Ok()
    grid.run_for(2)
    paused = grid.survey().runs[0]
    grid.simulator.crash(grid.master())
    grid.run_for(15)
    assert (paused.state, paused.slots, grid.survey().runs[0].time) == ("paused", 0, paused.time)
    grid.ask(Order("run", "resume"))
    result = grid.wait(task)
    assert (answer(result), result.stats["replays"]) == (answer(aurora.run(town(), 300, workers=0)), 0)
    assert "is over" in grid.ask(Order("run", "pause")).reason


def test_cancelled_tasks_keep_what_they_had_finished():
    grid = Grid(0)
    grid.library = Errands()
    grid.add_client()
    grid.upload(TaskRequest(Tasks(TASKS, None, [], [], {}), Needs(), None).standing_job())
    grid.run_for(2)
    assert re.fullmatch(r"unit \d+ on client0/0: the longest.*", grid.survey().runs[0].held_back_by)
    assert grid.ask(Order("run", "cancel")) == grid.ask(Order("run", "cancel")) == Ok()
    (run,) = grid.survey().runs
    assert (run.state, run.slots, 0 < run.events < TASKS) == ("cancelled", 0, True)


def test_the_chronicle_has_losses_and_failovers_and_keeps_to_its_size(slow, monkeypatch):
    monkeypatch.setattr(chronicler, "MOST_SAMPLES", 20)
    grid = Grid(3, services=("broker", "proxy0", "proxy1", "states", "messages"))
    grid.submit(single(Crier, 4), until=1e6, workers=2)
    grid.run_for(10)
    victim = next(client.name for client in grid.survey().clients if client.slots[0])
    grid.simulator.pause(grid.machine(victim), 100)
    grid.run_for(2.2)
    assert f" on {victim}/0: still in one window, or cut off" in grid.survey().runs[0].held_back_by
    grid.run_for(10)
    assert [each.name for each in grid.survey().missing] == [victim]
    grid.simulator.crash(grid.master())
    grid.run_for(60)
    story = grid.ask(Recount("run"))
    samples, stints, lines = story.chronicle.samples, story.chronicle.stints, story.chronicle.lines
    assert sorted(stint.ending for stint in stints if stint.ending != "returned") == ["failover"] * 2 + [
        "lost",
        "open",
        "open",
    ]
    assert [line.kind for line in lines if line.kind != "grid"] == ["loss", "failover"]
    assert 5 < len(samples) <= 20 and samples[0].at < 2 and samples[-1].at > 80
    now = story.standing
    assert now.seconds_left == pytest.approx(1e6 * now.events / now.time / now.events_per_second, rel=0.3)


class Crier(aurora.LP):
    def on_start(self):
        print("hear \x1b[2J ye")
        self.send(self.id, 1.0)

    def on_event(self):
        self.record(Cry(self.now))
        self.send(self.id, 1.0)


class Cry(NamedTuple):
    when: float


def test_a_handle_can_be_left_and_picked_up_and_the_shell_does_the_same(lab):
    lab.up()
    run = aurora.submit(single(Crier), 3, id="crier")
    assert "Paused crier" in lab.call("aurora", "pause", "crier")
    endless = pickle.loads(pickle.dumps(aurora.submit(single(Crier), 1e15, seed=1)))
    lab.start("a2client", keys="")
    eventually(lambda: endless.status().events_per_second)
    watcher = lab.start("aurora", "status", "--watch", "--json")
    eventually(lambda: watcher.said().count("\n") > 1)
    assert [each["state"] for each in json.loads(watcher.said().splitlines()[1])["runs"]] == [
        "paused",
        "running",
    ]
    assert json.loads(lab.call("aurora", "status", "--json")).keys() == lab.status().keys()
    assert "is held back by unit 0 on" in lab.call("aurora", "status")
    endless.cancel()
    with pytest.raises(aurora.GridError, match="it was cancelled"):
        endless.result()

    follower = lab.start("aurora", "logs", "crier", "-f")
    run.resume()
    assert aurora.Run("crier").result().digest == aurora.run(single(Crier), 3).digest
    assert follower.wait() == 0
    assert re.search(
        r"Uploaded.*Paused.*Resumed.*/\d: hear \\x1b\[2J ye.*Finished", follower.said(), re.DOTALL
    )
    lab.call("aurora", "results", "crier", "--csv", "--out", "out")
    assert (lab.folder / "out" / "Cry.csv").read_text().split() == ["time,lp,when", "1,0,1", "2,0,2"]
    run.remove()
    with pytest.raises(aurora.GridError, match="no run with the ID crier"):
        run.logs()


def test_a_run_that_has_no_id_of_its_own_is_named_for_what_it_is(lab):
    def cry(seed):
        return 1

    lab.up()
    lab.start("a2client", keys="")
    grid, seen = f"127.0.0.1:{lab.port}", set()
    aurora.submit(single(Crier), 3)
    with aurora.Session(single(Crier), grid=grid):
        aurora.sweep(cry, grid=grid, progress=lambda _: seen.update(r["id"] for r in lab.status()["runs"]))
    assert sorted(each.rpartition("-")[0] for each in seen) == ["run-Crier", "session-Crier", "sweep-cry"]


def test_the_doctor_names_each_cause(lab, monkeypatch):
    def diagnosis(machine=None, fails=True):
        return lab.call("aurora", "doctor", "--grid", f"127.0.0.1:{lab.port}", machine=machine, fails=fails)

    assert "FAIL  Broker: nothing listens at" in diagnosis()
    lab.up()
    assert "FAIL  Clients: 0. Start a2client." in diagnosis()
    assert "has no submitter key" in diagnosis("newcomer")
    lab.call("aurora", "up", "--grid", "256.0.0.1:1", machine="founder", fails=True)
    assert "submitter key is for another grid" in diagnosis("founder")
    lab.call("aurora", "join", lab.call("aurora", "invite", "--name", "desk").split()[0], machine="desk")
    assert "ok    Master proxy" in diagnosis("desk", fails=False)
    lab.call("aurora", "revoke", "desk")
    assert "client key has been revoked" in diagnosis("desk")

    monkeypatch.setattr(wire, "VERSION", 1)
    is_fine, text = list(doctor.examine(BrokerAddress(port=lab.port), Role.SUBMITTER))[-1]
    assert not is_fine and re.match("Version: .* upgrade the older", text)


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's way with a full backlog")
def test_the_doctor_tells_a_blocked_port_from_another_program(monkeypatch):
    monkeypatch.setattr(doctor, "PATIENCE_SECONDS", 0.3)
    with socket.create_server(("127.0.0.1", port := free_port()), backlog=0):
        # The first caller fills the backlog, and then calls go unanswered, as behind a firewall.
        first, second = (next(doctor.examine(BrokerAddress(port=port), Role.CLIENT))[1] for _ in range(2))
    assert "another program than Aurora" in first and f"a firewall blocks port {port}" in second


CELL = """
import aurora
class Clock(aurora.LP):
    def on_start(self):
        self.tally("<b>", 2)
        self.send(0, 1.0)
    def on_tick(self):
        pass
model = aurora.Model(1.0)
model.add(Clock)
aurora.run(model, 2, progress=True)
"""


def test_a_notebook_shows_a_bar_and_a_table(tmp_path):
    manager, messages = KernelManager(transport="ipc", ip=str(tmp_path / "k")), []
    manager.start_kernel()
    client = manager.client()
    try:
        client.start_channels()
        client.wait_for_ready(120)
        client.execute_interactive(CELL, output_hook=messages.append, timeout=120)
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
    pages = [each["content"]["data"].get("text/html", "") for each in messages if "data" in each["content"]]
    assert '<progress value="1.0000">' in pages[-2]
    assert ">Digest<" in pages[-1] and "&lt;b&gt;" in pages[-1]
    assert "value.mean" in aurora.sweep(lambda seed: 1, workers=0)._repr_html_()
