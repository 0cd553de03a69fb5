"""A client on someone's desktop."""

import os
import plistlib
import subprocess
import sys
import time
from datetime import datetime, timedelta
from xml.etree import ElementTree

import psutil
import pytest
from models import answer, single, town
from processes import eventually
from simulated import Grid

import aurora
from aurora import folders
from aurora.host import autostart, manners, pruning
from aurora.host.hours import Hours
from aurora.host.manners import Gauge, Manners, Reading
from aurora.kernel.budget import Budget

MONDAY = datetime(2024, 1, 1)
CALM = Reading(0.1, 0.5, False, False)


@pytest.mark.parametrize(
    "text",
    [
        "Mon-Fri 18:00-08:00,Sat-Sun",
        "monday to FRIDAY 6pm \u2013 8 am, sa, Su",
        "Mon-Fri 18-8.00,Sat-Sun 0-24",
    ],
)
def test_hours_as_people_write_them(text):
    hours = Hours(text.split(","))
    closed = [hour for hour in range(7 * 24) if not hours.allow(MONDAY + timedelta(hours=hour))]
    assert closed == [*range(8), *(24 * day + hour for day in range(5) for hour in range(8, 18))]


@pytest.mark.parametrize("text", ["evenings", "25:00-3:00", "18:00", "6-8pm", "T 1-2"])
def test_unclear_hours_are_refused(text):
    with pytest.raises(ValueError, match="write days, times or both"):
        Hours([text])


def test_a_day_that_may_share_the_next_ones_times_is_refused():
    with pytest.raises(ValueError, match="whether Mon has the times"):
        Hours(["Mon", " Wed 18:00-08:00"])


def test_a_program_that_only_mentions_aurora_is_the_owners():
    ours = ["/v/bin/python3 /v/bin/a2client", "python -P -m aurora up", "C:\\v\\aurora.exe run"]
    theirs = ["python burn.py /home/me/aurora", "make -C aurora", "python", ""]
    assert [manners.is_aurora(line.split()) for line in ours + theirs] == [True] * 3 + [False] * 4


def test_a_child_that_ends_is_not_counted_again(monkeypatch):
    gauge, idle = Gauge(), psutil.cpu_times()
    child = psutil.Popen([sys.executable, "-c", "while True: pass"])
    monkeypatch.setattr(psutil, "cpu_times", lambda: idle)
    monkeypatch.setattr(gauge, "_our_processes", lambda _: {psutil.Process(), child})
    eventually(lambda: child.cpu_times().user > 1)
    gauge.read(0)
    child.kill()
    child.wait()
    assert gauge.read(1).load * psutil.cpu_count() > -0.5


def excuses(monkeypatch, readings, dedicated=False, battery=False):
    """One for each second."""
    own, found = Manners(Hours([]), dedicated, 0.3, battery), []
    for second, reading in enumerate(readings):
        monkeypatch.setattr(manners.time, "monotonic", lambda second=second: second)
        own.gauge.read = lambda _, reading=reading: reading
        found.append(own.excuse())
    monkeypatch.undo()
    return found


def test_it_yields_to_lasting_load_short_memory_and_the_battery_and_comes_back(monkeypatch):
    busy, unplugged = CALM._replace(load=0.4), CALM._replace(is_on_battery=True)
    found = excuses(monkeypatch, [busy, CALM, busy, busy, *[CALM] * 16])
    assert found == [None] * 3 + ["its owner is using the processor"] * 15 + [None] * 2
    assert excuses(monkeypatch, [unplugged]) == ["its machine is on battery"]
    short = [Reading(0, 0.1, True, False), Reading(0, 0.5, True, False)]
    assert excuses(monkeypatch, short) == [None, "its machine is short of memory"]
    assert (
        excuses(monkeypatch, [unplugged], battery=True)
        == excuses(monkeypatch, [unplugged], dedicated=True)
        == [None]
    )


def test_the_gauge_does_not_take_its_own_workers_for_the_owner(monkeypatch):
    gauge, child = Gauge(), psutil.Popen([sys.executable, "-c", "while True: pass"])
    idle = psutil.cpu_times()
    # A machine on which the child is all that runs, whatever the other tests are doing.
    monkeypatch.setattr(psutil, "cpu_times", lambda: idle._replace(user=sum(child.cpu_times()[:2])))
    monkeypatch.setattr(
        gauge, "_our_processes", lambda now: Gauge._our_processes(gauge, now) & {psutil.Process(child.pid)}
    )
    try:
        loads = []
        for second in range(3):
            eventually(lambda second=second: child.cpu_times().user > 0.3 * second)
            loads.append(gauge.read(second).load * psutil.cpu_count())
            if second == 1:
                monkeypatch.setattr(gauge, "_our_processes", lambda _: set())
    finally:
        child.kill()
        child.wait()
    assert abs(loads[1]) < 0.1 < 0.2 < loads[2]


@pytest.mark.parametrize("is_stuck", [False, True])
def test_a_client_that_is_away_hands_back_within_seconds_and_returns(is_stuck, monkeypatch):
    monkeypatch.setattr(Budget, "learn", lambda budget, *_: setattr(budget, "handlers", 5))
    grid = Grid(1)
    task = grid.submit(town(), until=200)
    grid.run_to(50)
    if is_stuck:
        grid.simulator.pause(["client0/0"], 100)
    grid.cores["client0"].away = "it is raining"
    grid.run_for(4.5)
    (run,) = grid.survey().runs
    assert (run.slots, run.unfit, grid.machine("client0")) == (
        0,
        {"client0": "is away, since it is raining"},
        ["client0"],
    )
    grid.cores["client0"].away = None
    result = grid.wait(task)
    assert (answer(result), result.stats["leases_lost"]) == (
        answer(aurora.run(town(), 200, workers=0)),
        is_stuck,
    )


class Gauger(aurora.LP):
    def on_start(self):
        self.tally("nice", psutil.Process().nice())


@pytest.mark.skipif(sys.platform == "win32", reason="has other priorities")
def test_real_clients_keep_their_hours_and_only_guests_have_the_lowest_priority(lab, monkeypatch):
    def nice(**where):
        return aurora.run(single(Gauger), workers=1, **where).summary["nice"].mean

    monkeypatch.delenv("AURORA_DEDICATED")
    lab.up()
    lab.start("a2client", keys=f"Hours = {datetime.now() + timedelta(days=3):%a}")
    eventually(lambda: [each["away"] for each in lab.status()["clients"]] == ["it is outside its Hours"])
    guest = lab.start("a2client", keys="OwnerLoad = 100\nOnBattery = true")
    assert nice(grid=f"127.0.0.1:{lab.port}") == 19
    guest.terminate()
    guest.wait()
    lab.start("a2client", keys="Dedicated = true")
    assert nice(grid=f"127.0.0.1:{lab.port}") == nice() == psutil.Process().nice()


def test_the_cache_loses_what_is_stale_and_then_what_is_oldest(tmp_path, monkeypatch):
    monkeypatch.setenv("AURORA_CACHE", str(tmp_path))
    ages = {
        "code/new": 0,
        "native/recent": 1,
        "environments/older/a.py": 2,
        "tasks/busy/a": 3,
        "tasks/left/a": 40,
    }
    for name, days in ages.items():
        (path := folders.cache("") / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(bytes(100))
        for each in (path, path.parent):
            os.utime(each, (time.time() - 86400 * days,) * 2)
    pruning.prune(250)
    assert [name for name in ages if (tmp_path / name).exists()] == [
        "code/new",
        "native/recent",
        "tasks/busy/a",
    ]


@pytest.mark.skipif(sys.platform != "linux", reason="needs a stand-in for systemctl")
def test_install_writes_a_unit_whose_command_starts_the_client_with_no_token_in_it(lab, monkeypatch):
    (fake := lab.folder / "systemctl").write_text('#!/bin/sh\necho "$@" >> "$0.log"')
    fake.chmod(0o755)
    monkeypatch.setenv("PATH", f"{lab.folder}:{os.environ['PATH']}")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(lab.folder))
    lab.up()
    token, unit = (
        lab.call("aurora", "invite").split()[0],
        lab.folder / "systemd" / "user" / "aurora-client.service",
    )
    (lab.folder / "my pc.ini").write_text("[Configuration]\nCores = 3")
    assert "at each login" in lab.call(
        "a2client", "--join", token, "--install", "-c", "my pc.ini", machine="desk"
    )
    assert (
        token not in unit.read_text()
        and "--user enable aurora-client" in fake.with_suffix(".log").read_text()
    )
    lines = [line.partition("=") for line in unit.read_text().splitlines()]
    script = "exec env " + " ".join(
        value for key in ("Environment", "ExecStart") for name, _, value in lines if name == key
    )
    with subprocess.Popen(script, shell=True, cwd="/") as client:
        try:
            eventually(lambda: [len(each["slots"]) for each in lab.status()["clients"]] == [3])
        finally:
            client.terminate()
    assert "no longer" in lab.call("a2client", "--uninstall") and not unit.exists()


def test_each_systems_file_keeps_odd_names_whole():
    words = ["C:\\Python\\python.exe", "-c", 'a "b" & <c> 100% $d']
    assert plistlib.loads(autostart.launchd(words, {}).content)["ProgramArguments"] == words
    task = ElementTree.fromstring(autostart.task_scheduler(words, {}).content)
    assert [each.text for each in task.find(".//{*}Exec")] == [
        "C:\\Python\\pythonw.exe",
        subprocess.list2cmdline(words[1:]),
    ]
    assert b'"a \\"b\\" & <c> 100%% $$d"' in autostart.systemd(words, {}).content
