"""How a sweep's runs are leased, in the seeded simulator, and what travels to real clients."""

import bisect
import itertools
import os
import textwrap
import zipfile

import msgspec
import psutil
import pyarrow.parquet
import pytest
from mayhem import Witness
from processes import eventually
from simulated import Grid, Library

import aurora
from aurora.grid.submitter import TasksFailed
from aurora.grid.tasks import TaskRequest
from aurora.kernel.work import ErrandFailed
from aurora.model.tasks import Tasks
from aurora.protocol.runs import BATCH_SECONDS, Needs

posix = pytest.mark.skipif(not psutil.POSIX, reason="sends POSIX signals")


class Timed(Library):
    """Its units take the simulated seconds that a function gives, or crash if that is None."""

    def __init__(self, grid, seconds):
        super().__init__()
        self.grid, self.seconds, self.begun = grid, seconds, []

    def errand(self, units):
        self.begun.append(units)
        costs, simulator = list(map(self.seconds, units)), self.grid.simulator
        if None in costs:
            raise ErrandFailed("it crashed")
        # As a real batch does, it stops when its time is up.
        totals = list(itertools.accumulate(costs))
        units = units[: bisect.bisect(totals, 2 * BATCH_SECONDS) + 1]
        end = simulator.now + totals[len(units) - 1]

        class Errand:
            done = len(units)

            def poll(self):
                return msgspec.msgpack.encode(list(units)) if simulator.now >= end else None

            def close(self):
                pass

        return Errand()


def swept(count, *speeds, cores=1, is_sweep=True):
    grid, witness = Grid(0), Witness()
    libraries = [Timed(grid, seconds) for seconds in speeds]
    for library in libraries:
        grid.add_client(cores, library=library)
    grid.run_for(2)
    job = TaskRequest(Tasks(count, None, [], [], {}), Needs(), None).standing_job()
    job.report.is_sweep = is_sweep
    grid.upload(job)
    grid.wait(grid.begin(grid.submitter.follow("run", witness, lambda _: None)))
    assert {unit for chunk in witness.chunks for unit in msgspec.msgpack.decode(chunk)} == set(range(count))
    return grid.simulator.now, [units for library in libraries for units in library.begun]


def test_tiny_runs_are_batched_and_long_ones_are_not():
    assert len(swept(10_000, lambda _: 1e-3, cores=2)[1]) < 100
    assert sorted(unit for units in swept(20, lambda _: 1.0, cores=2)[1] for unit in units) == list(range(20))
    assert len(swept(20, lambda _: 1.0, cores=2)[1]) == 20


@pytest.mark.parametrize("cores", [1, 3])
def test_a_straggler_is_run_again_on_another_client_but_a_program_is_not(cores):
    speeds = (lambda _: 100.0), (lambda _: 1.0)
    assert swept(20, *speeds, cores=cores)[0] < 40
    assert swept(20, *speeds, cores=cores, is_sweep=False)[0] > 100


def test_a_run_that_is_long_anywhere_is_copied_only_once():
    _, begun = swept(10, *[lambda unit: 30.0 if unit == 9 else 1.0] * 4)
    assert begun.count(range(9, 10)) == 2


def test_a_batch_of_slow_runs_is_shared_out():
    assert swept(1000, lambda unit: 5.0 if 500 <= unit < 516 else 1e-3, cores=4)[0] < 35


def test_a_crash_in_a_batch_is_traced_to_its_run():
    with pytest.raises(TasksFailed) as raised:
        swept(2000, lambda unit: None if unit in (700, 1999) else 1e-3)
    assert list(raised.value.units) == [700, 1999]


def test_a_sweep_that_always_crashes_is_given_up():
    with pytest.raises(aurora.GridError, match="31 attempts have failed; last, it crashed"):
        swept(2000, lambda _: None)


SCRIPT = """
    import aurora, helper

    def run(seed, size):
        return {"x": helper.slowly(seed) * size + float(open("data/more.txt").read())}

    result = aurora.sweep(run, {"size": [1, 2]}, 30, files=["data"], **OPTIONS)
    print("Made", result.stats["runs_made"], "and lost", result.stats["leases_lost"])
"""
HELPER = """
    import os, time
    BASE = float(open("data/base.txt").read())

    def slowly(seed):
        with open(os.environ.get("DIARY", os.devnull), "a") as diary:
            diary.write(".")
        time.sleep(0.1 * ("DIARY" in os.environ))
        return BASE + seed
"""


def write_project(lab, **options):
    (lab.folder / "own" / "data").mkdir(parents=True, exist_ok=True)
    files = {"helper.py": HELPER, "data/base.txt": "7", "data/more.txt": "0.5"}
    for name, text in (files | {"script.py": SCRIPT.replace("OPTIONS", repr(options))}).items():
        (lab.folder / "own" / name).write_text(textwrap.dedent(text))


@posix
def test_code_and_files_travel_and_neither_a_client_nor_the_submitter_is_needed(lab, monkeypatch):
    write_project(lab, out="here", workers=0)
    lab.call("python", "script.py", cwd="own")
    write_project(lab, out="there", grid=f"127.0.0.1:{lab.port}")
    (diary := lab.folder / "diary").touch()
    monkeypatch.setenv("DIARY", str(diary))
    for program in ("a2broker", "a2proxy", "a2statesrv", "a2msgsrv"):
        lab.start(program, keys="")
    client, script = lab.start("a2client", keys="Cores = 1"), lab.start("python", "script.py", cwd="own")
    eventually(lambda: len(diary.read_text()) > 10)
    script.kill()
    client.kill()
    lab.start("a2client", keys="Cores = 2")
    assert "lost 1" in lab.call("python", "script.py", cwd="own")
    here, there = (
        pyarrow.parquet.read_table(lab.folder / "own" / n / "runs.parquet") for n in ("here", "there")
    )
    assert here == there
    assert len(diary.read_text()) < 70
    assert lab.status()["runs"] == []


def write_wheel(folder):
    with zipfile.ZipFile(folder / "tiny_need-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tiny_need.py", "ANSWER = 42")
        wheel.writestr(
            "tiny_need-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny-need\nVersion: 1.0"
        )
        wheel.writestr("tiny_need-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        wheel.writestr("tiny_need-1.0.dist-info/RECORD", "")
    return folder / "tiny_need-1.0-py3-none-any.whl"


NEEDY = """
import aurora

class Needy(aurora.LP):
    def on_start(self):
        import tiny_need
        self.tally("answer", tiny_need.ANSWER)

def run(seed):
    import tiny_need
    return tiny_need.ANSWER

model = aurora.Model(1.0)
model.add(Needy)
"""


@posix
def test_only_a_client_whose_owner_allows_it_builds_an_environment(lab, monkeypatch, tmp_path_factory):
    wheel, grid = write_wheel(lab.folder), ("--grid", f"127.0.0.1:{lab.port}")
    cache = tmp_path_factory.mktemp("cache")
    for section in os.scandir(os.environ["AURORA_CACHE"]):
        if section.name != "environments":
            (cache / section.name).symlink_to(section.path)
    for name, value in {"PIP_NO_INDEX": 1, "PIP_FIND_LINKS": lab.folder, "AURORA_CACHE": cache}.items():
        monkeypatch.setenv(name, str(value))
    (lab.folder / "needy.py").write_text(NEEDY)
    for program in ("a2broker", "a2proxy", "a2statesrv", "a2msgsrv", "a2client"):
        lab.start(program, keys="")
    unlisted = lab.start("aurora", "sweep", "needy.py", "--out", "unlisted", *grid)
    listed = lab.start("aurora", "sweep", "needy.py", "--require", "tiny-need==1.0", *grid)
    eventually(lambda: "No module named 'tiny_need'" in unlisted.said())
    eventually(lambda: "lacks tiny-need==1.0, and its owner has not set InstallRequirements" in listed.said())
    unlisted.terminate()
    lab.start("a2client", keys="InstallRequirements = true")
    assert listed.wait() == 0 and " 42 " in listed.said()

    # A package lists them too, and finds the environment cached.
    wheel.unlink()
    (lab.folder / "needy.ini").write_text(
        "[SimPkg]\nRequirements = tiny-need==1.0\n[Library]\nAny = needy.py"
    )
    assert " 42 " in lab.call("aurora", "run", "needy.ini", *grid)
    assert "this Python lacks tiny-need==1.0" in lab.call("aurora", "run", "needy.ini", fails=True)
