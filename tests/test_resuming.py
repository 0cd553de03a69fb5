"""A run that is cut short resumes from its folder."""

import contextlib
import dataclasses
import sqlite3
import textwrap

import pytest
from models import answer, single, town
from processes import call, digest_in, eventually, free_port, running

import aurora
from aurora.grid.submitter import Submitter
from aurora.kernel.budget import Budget
from aurora.kernel.program import Program

RUN = {"until": 3000.0, "seed": 5, "sample_every": 25}


class Interrupted(BaseException):
    pass


@pytest.fixture(scope="module")
def expected():
    return answer(aurora.run(town(), workers=0, **RUN))


@pytest.fixture
def out(tmp_path, monkeypatch):
    """The folder of a run in this process that was interrupted a third of the way."""
    with monkeypatch.context() as patch, pytest.raises(Interrupted):
        patch.setattr("aurora.services.conductor.CUT_SECONDS", 0.0)
        patch.setattr("aurora.services.conductor.CUT_SHARE", 1e9)
        patch.setattr(Budget, "learn", lambda budget, *_: setattr(budget, "handlers", 5000))

        def interrupt(progress):
            if progress.time > 1000:
                raise Interrupted

        aurora.run(town(), workers=0, out=tmp_path / "out", progress=interrupt, **RUN)
    return tmp_path / "out"


@pytest.mark.parametrize("workers", [0, 1, 2, None])
def test_it_resumes_on_any_number_of_workers(out, expected, workers):
    seen = []
    assert answer(aurora.run(town(), workers=workers, out=out, progress=seen.append, **RUN)) == expected
    assert min(progress.time for progress in seen) > 500
    assert not (out / "checkpoints").exists()


@pytest.mark.parametrize(("shops", "change"), [(12, {"seed": 6}), (13, {}), (12, {"compile": False})])
def test_another_run_is_refused_and_spoils_nothing(out, expected, shops, change):
    with pytest.raises(FileExistsError, match=r"checkpoints of a run with other|written with compile=True"):
        aurora.run(town(shops), out=out, **RUN | change)
    assert answer(aurora.run(town(), workers=0, out=out, **RUN)) == expected


@pytest.mark.parametrize("workers", [0, 1])
def test_a_damaged_checkpoint_is_named(out, workers):
    with contextlib.closing(sqlite3.connect(out / "checkpoints" / "states.sqlite")) as database, database:
        database.execute("UPDATE items SET value = zeroblob(length(value)) WHERE key LIKE '%/state/%'")
    with pytest.raises(aurora.GridError, match=r"(?s)checkpoint of unit \d is damaged.*to start afresh"):
        aurora.run(town(), workers=workers, out=out, **RUN)


@dataclasses.dataclass
class Parcel:
    weight: float = 1.0


USUAL = Parcel()


class Porter(aurora.LP):
    def on_start(self):
        self.send(self.id, USUAL.weight, [Parcel()])

    def on_event(self, parcels):
        self.send(self.id, 1.0, parcels)


def test_a_run_is_known_again_once_its_classes_have_been_pickled(tmp_path):
    assert len({aurora.run(single(Porter, 2), 5, out=tmp_path).digest for _ in range(3)}) == 1


def test_a_folder_may_have_the_identity_of_an_earlier_release(out, expected, monkeypatch):
    identity = Program.identity
    monkeypatch.setattr(
        Program, "identity", lambda self, as_before=False: identity(self) + "!" * (not as_before)
    )
    assert answer(aurora.run(town(), workers=0, out=out, **RUN)) == expected


def test_a_later_format_is_refused(out):
    ticket = out / "checkpoints" / "run.json"
    ticket.write_text(ticket.read_text().replace('"format":1', '"format":2'))
    with pytest.raises(aurora.GridError, match="later release"):
        aurora.run(town(), out=out, **RUN)


MODEL = """
    import os, time, typing, aurora

    class Tick(typing.NamedTuple):
        draw: float

    class Clock(aurora.LP):
        def on_start(self):
            with open("starts", "a") as file:
                file.write("!")
            self.send(self.id, 1.0)

        def on_event(self):
            if os.path.exists("slow"):
                time.sleep(0.02)
                open(f"at-{self.now // 100:.0f}", "w").close()
            self.record(Tick(self.rng.random()))
            self.send(1 - self.id, 1.0)

    model = aurora.Model(1.0)
    model.add(Clock, 2)
"""
SHORT = ("run", "--until", 2000)


@pytest.fixture
def study(tmp_path):
    """Returns the uninterrupted run's digest and table."""
    (tmp_path / "model.py").write_text(textwrap.dedent(MODEL))
    digest = digest_in(call("aurora", *SHORT, "--workers", 0, "--out", "whole", cwd=tmp_path))
    (tmp_path / "starts").unlink()
    (tmp_path / "slow").touch()
    return digest, (tmp_path / "whole" / "Tick.parquet").read_bytes()


def kill_and_repeat(folder, first, second):
    with running("aurora", *SHORT, "--out", "out", *first, cwd=folder) as submitter:
        # Some seconds in, and so past a checkpoint.
        eventually((folder / "at-2").exists)
        if "--grid" not in first:
            assert "another process" in call("aurora", *SHORT, "--out", "out", cwd=folder, fails=True)
        submitter.kill()
    (folder / "slow").unlink()
    digest = digest_in(call("aurora", *SHORT, "--out", "out", *second, cwd=folder))
    assert (folder / "starts").read_text() == "!!"
    return digest, (folder / "out" / "Tick.parquet").read_bytes()


@pytest.mark.parametrize(("first", "second"), [((), ("--workers", 2)), (("--workers", 2), ("--workers", 0))])
def test_it_resumes_after_kill_9(tmp_path, study, first, second):
    assert kill_and_repeat(tmp_path, first, second) == study


def test_other_code_is_refused(tmp_path, study):
    with running("aurora", *SHORT, "--out", "out", "--workers", 1, cwd=tmp_path):
        eventually((tmp_path / "at-0").exists)
    (tmp_path / "model.py").write_text(textwrap.dedent(MODEL).replace("1 - self.id", "self.id"))
    assert "other code" in call("aurora", *SHORT, "--out", "out", cwd=tmp_path, fails=True)


def test_a_killed_submitter_takes_its_run_on_a_standing_grid_up_again(tmp_path, study):
    port = free_port()
    (tmp_path / "a2client.ini").write_text(f"[Broker]\nPort = {port}")
    grid = ("--grid", f"127.0.0.1:{port}")
    with running("aurora", "up", *grid, cwd=tmp_path), running("a2client", cwd=tmp_path):
        assert kill_and_repeat(tmp_path, grid, grid) == study
        assert "No runs" in call("aurora", "status", *grid, cwd=tmp_path)


def test_a_submitter_that_cannot_write_leaves_its_run_on_the_grid(tmp_path, expected, monkeypatch):
    def add(*_):
        raise OSError("no space left")

    grid = f"127.0.0.1:{free_port()}"
    (tmp_path / "a2client.ini").write_text(f"[Broker]\nPort = {grid.split(':')[1]}")
    with running("aurora", "up", "--grid", grid, cwd=tmp_path), running("a2client", cwd=tmp_path):
        with monkeypatch.context() as patch, pytest.raises(OSError, match="The grid still has the run"):
            patch.setattr("aurora.grid.result.Collector.add", add)
            aurora.run(town(), grid=grid, out=tmp_path / "out", **RUN)
        assert "No runs" not in call("aurora", "status", "--grid", grid, cwd=tmp_path)
        assert answer(aurora.run(town(), grid=grid, out=tmp_path / "out", **RUN)) == expected


def test_a_run_that_is_interrupted_as_it_arrives_is_taken_off_the_grid(lab, monkeypatch):
    def submit(*arguments, usual=Submitter.submit):
        yield from usual(*arguments)
        raise Interrupted

    monkeypatch.setattr(Submitter, "submit", submit)
    lab.up()
    with pytest.raises(Interrupted):
        aurora.run(town(), grid=f"127.0.0.1:{lab.port}", **RUN)
    assert lab.status()["runs"] == []
