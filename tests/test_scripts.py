"""Models as people keep them, in scripts and folders, and what is left when a run is cut short."""

import re
import signal
import subprocess
import textwrap

import psutil
import pytest
from processes import ROOT, SCRIPTS, call, digest_in, eventually, is_gone, running


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(text))


UNGUARDED = """
    from __future__ import annotations
    import dataclasses, typing, aurora
    from rules import pace

    class Hop(typing.NamedTuple):
        count: int

    @dataclasses.dataclass
    class Letter:
        text: str

    @aurora.compiled
    class Fast(aurora.LP):
        def on_hop(self, hop: Hop):
            self.send(1, pace.delay(hop.count), Hop(hop.count + 1))

    class Slow(aurora.LP):
        def on_start(self):
            self.send(0, 1.0, Hop(0))

        def on_hop(self, hop: Hop):
            import late
            self.send(1, late.DELAY, Letter(str(hop.count)))

        def on_letter(self, letter: Letter):
            self.send(0, 1.0, Hop(int(letter.text)))

    pace.BASE = 2.0
    model = aurora.Model(1.0)
    model.add(Fast)
    model.add(Slow)
    for workers in (0, 2):
        print("Digest:", aurora.run(model, 100, workers=workers).digest)
"""
HELPERS = {
    "rules/__init__.py": "",
    "rules/pace.py": """
        from .limits import MOST
        BASE = 1.0
        def delay(count):
            return BASE + min(count, MOST)
    """,
    "rules/limits.py": "MOST = 3",
    "late.py": "DELAY = 0.5",
}


@pytest.mark.parametrize("how", [["study.py"], ["-c", "import study"], ["-c", textwrap.dedent(UNGUARDED)]])
def test_a_script_needs_no_guard(tmp_path, how):
    write(tmp_path, {"study.py": UNGUARDED, **HELPERS})
    first, second = call("python", *how, cwd=tmp_path).splitlines()
    assert first == second
    assert digest_in(call("aurora", "run", "study.py", "--workers", 2, cwd=tmp_path)) == digest_in(first)


def test_local_modules_travel_as_source(tmp_path):
    write(tmp_path, {"study.py": UNGUARDED.split("    for workers")[0], **HELPERS})
    script = """
        import msgspec, study
        from aurora.grid.request import check
        parcel = check(study.model).job(1, 1).parcel
        print(*msgspec.msgpack.decode(parcel.code), parcel.has_bytecode)
    """
    output = call("python", "-c", textwrap.dedent(script), cwd=tmp_path)
    assert output.split() == ["late", "rules", "rules.limits", "rules.pace", "study", "False"]


def test_a_file_edited_since_its_import_is_not_mixed_in(tmp_path):
    write(tmp_path, {"study.py": UNGUARDED.split("    for workers")[0], **HELPERS})
    script = """
        import pathlib, aurora, study
        file = pathlib.Path("rules/pace.py")
        file.write_text(file.read_text().replace("+", "*"))
        aurora.run(study.model, 100, workers=1)
    """
    assert "pace.py has changed" in call("python", "-c", textwrap.dedent(script), cwd=tmp_path, fails=True)


def test_a_warm_cache_needs_no_compiler(tmp_path):
    call("aurora", "new", "demo", cwd=tmp_path)
    script = "import sys, aurora, demo.model; aurora.run(demo.model.model); print('numba' in sys.modules)"
    assert [call("python", "-c", script, cwd=tmp_path) for _ in range(2)] == ["True\n", "False\n"]


ENDLESS = """
    import os, pathlib, aurora

    class Witness(aurora.LP):
        def on_start(self):
            pathlib.Path(f"started-{self.id}").touch()
            self.send(self.id, 1.0)

        def on_event(self):
            while STUCK:
                sum(range(10**12))
            self.send(self.id, 1.0)

    model = aurora.Model(1.0)
    model.add(Witness, 2)
"""


@pytest.mark.skipif(not psutil.LINUX, reason="sends POSIX signals")
@pytest.mark.parametrize("is_stuck", [False, True])
@pytest.mark.parametrize("how", ["SIGINT", "SIGTERM", "SIGKILL"])
def test_no_process_outlives_the_submitter(tmp_path, how, is_stuck):
    write(tmp_path, {"model.py": textwrap.dedent(ENDLESS) + f"STUCK = {is_stuck}"})
    options = {"cwd": tmp_path, "stderr": subprocess.PIPE, "text": True}
    with running("aurora", "run", "--workers", 2, **options) as submitter:
        eventually(lambda: len(list(tmp_path.glob("started-*"))) == 2)
        workers = psutil.Process(submitter.pid).children(recursive=True)
        submitter.send_signal(getattr(signal, how))
        assert submitter.wait() == (-9 if how == "SIGKILL" else 130)
        eventually(lambda: all(map(is_gone, workers)))
        assert len(workers) == 2
        assert "Traceback" not in submitter.stderr.read()


@pytest.mark.skipif(not psutil.POSIX, reason="sends POSIX signals")
def test_a_signal_reaches_a_compiled_loop_in_this_process(tmp_path):
    model = """
        import aurora

        @aurora.compiled
        class Spinner(aurora.LP):
            turns: int = 0

            def on_start(self):
                print("spinning")
                while self.turns < 2:
                    self.turns = 1 - self.turns

        model = aurora.Model(1.0)
        model.add(Spinner)
    """
    write(tmp_path, {"model.py": model})
    with running(
        "python", "-u", SCRIPTS / "aurora", "run", cwd=tmp_path, stdout=subprocess.PIPE
    ) as submitter:
        assert submitter.stdout.readline() == b"spinning\n"
        submitter.terminate()
        assert submitter.wait() == 130


def test_a_worker_that_dies_is_replaced(tmp_path):
    text = textwrap.dedent(ENDLESS).replace("sum(range(10**12))", "pathlib.Path('died').touch(); os._exit(7)")
    write(tmp_path, {"model.py": text.replace("STUCK", "self.id and not os.path.exists('died')")})
    assert "18 events" in call("aurora", "run", "--workers", 2, "--until", 10, cwd=tmp_path)
    write(tmp_path, {"model.py": text.replace("STUCK", "True")})
    assert "exited with code 7" in call("aurora", "run", "--workers", 1, cwd=tmp_path, fails=True)


def test_pdb_stops_in_a_handler(tmp_path):
    text = textwrap.dedent(ENDLESS).replace("STUCK", "self.id and breakpoint()")
    write(tmp_path, {"model.py": text + "aurora.run(model, 2, workers=0)"})
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with running("python", "model.py", cwd=tmp_path, **pipes) as script:
        assert "(1, 1.0)" in script.communicate("p self.id, self.now\ncontinue\n")[0]


def test_a_mistake_in_the_file_is_shown_at_its_line(tmp_path):
    write(tmp_path, {"queue.py": "import aurora\nmodel = aurora.Model(-1)"})
    output = call("aurora", "run", "queue.py", cwd=tmp_path, fails=True)
    assert 'queue.py", line 2' in output
    assert "Traceback" not in output


@pytest.mark.parametrize("ending", ["os._exit(1)", "time.sleep(999)"])
def test_a_crash_or_hang_that_lies_past_a_stop_does_not_fail_the_run(tmp_path, ending):
    model = """
        import os, pathlib, time, aurora

        class Stopper(aurora.LP):
            def on_start(self):
                self.send(self.id, 1.0)

            def on_event(self):
                pathlib.Path("stopped").touch()
                self.stop()

        class Crasher(aurora.LP):
            def on_start(self):
                self.send(self.id, 2.0)

            def on_event(self):
                while not os.path.exists("stopped"):
                    time.sleep(0.01)
                time.sleep(0.5)
                os._exit(1)

        model = aurora.Model(10.0)
        model.add(Stopper)
        model.add(Crasher)
    """
    write(tmp_path, {"model.py": model.replace("os._exit(1)", ending)})
    assert "1 events up to time 1," in call("aurora", "run", "--workers", 2, cwd=tmp_path)


def test_a_run_shows_its_progress_its_summary_and_its_tables(tmp_path):
    output = call("aurora", "run", ROOT / "simpkgs" / "Queue.ini", "--until", 3000, cwd=tmp_path)
    assert re.search(r"time 3,000 of 3,000 +[\d,]+ events/s +0:00:00 left", output)
    assert re.search(r"^sojourn +4\.2", output, re.MULTILINE)
    assert re.search(r"Results are in results.Queue\n +Batch\.parquet", output)
