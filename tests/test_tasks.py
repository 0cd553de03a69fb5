"""Task-parallel packages, with real programs."""

import json
import shutil
import subprocess
import sys

import psutil
import pytest
from processes import ROOT, call, digest_in, eventually, is_gone, running

from aurora.model.platforms import detected

CAPABILITY = f"""
[Capability]
Capability = python
Program = "{sys.executable}"
Arguments = -X from_client
Versions = old
[Versions]
old = other-python
"""
ECHO = """
import json, os, pathlib, sys
pathlib.Path("sub").mkdir()
seen = [sys.executable, list(sys._xoptions), sys.argv[1:], sorted(os.listdir())]
json.dump(seen, open("sub/seen.json", "w"))
print("hello")
"""


@pytest.fixture
def run(tmp_path):
    (tmp_path / "a2client.ini").write_text(CAPABILITY)
    (tmp_path / "other-python").symlink_to(sys.executable)

    def run(script, keys="", units=2, *, fails=False, prepare_only=False):
        (tmp_path / "task.py").write_text(script)
        head = (
            f"[SimPkg]\nType = TASK-PARALLEL\nCapability = Python\nInputFiles = task.py\nWorkUnits = {units}"
        )
        arguments = "" if "Arguments" in keys else "Arguments = task.py {unit}"
        (tmp_path / "job.ini").write_text(f"{head}\n{arguments}\n{keys}")
        return prepare_only or call("aurora", "run", "job.ini", "--out", "out", cwd=tmp_path, fails=fails)

    return run


def test_the_sample_estimates_pi_the_same_on_any_number_of_cores(tmp_path):
    sample = (ROOT / "simpkgs" / "Pi.ini", "-c", ROOT / "simpkgs" / "a2client.ini")
    one, two = (call("aurora", "run", *sample, "--workers", count, cwd=tmp_path) for count in (1, 2))
    assert digest_in(one) == digest_in(two)
    rows = [
        path.read_text().split()[1].split(",") for path in sorted(tmp_path.glob("results/Pi/unit-*/*.csv"))
    ]
    assert [int(row[0]) for row in rows] == list(range(12))
    assert sum(float(row[2]) for row in rows) / 12 == pytest.approx(3.1416, abs=0.004)


def test_arguments_go_as_a_list_to_the_version_that_is_required(run, tmp_path):
    run(
        ECHO,
        "RequiredVersion = OLD\nOutputFiles = sub\\*.json\n"
        'Arguments = task.py "$(touch x) | y" * {unit}/{units}',
    )
    seen = json.loads((tmp_path / "out" / "unit-1" / "sub" / "seen.json").read_text())
    words = ["$(touch x) | y", "*", "1/2"]
    assert seen == [str(tmp_path / "other-python"), ["from_client"], words, ["sub", "task.py"]]
    assert (tmp_path / "out" / "unit-0" / "aurora.log").read_text() == "hello\n"


@pytest.mark.parametrize("name", ["../x", "/etc/passwd", "C:\\x", "a\\..\\..\\x", "."])
def test_a_name_cannot_leave_the_units_folder(run, name):
    assert "not inside the unit's folder" in run("", f"OutputFiles = {name}", fails=True)


def test_names_that_some_system_forbids_are_escaped(run, tmp_path):
    run(
        "for name in (b'a:b.o', b'caf\\xe9.o', b'aurora.log'): open(name, 'w'); print(1)",
        "OutputFiles = *.*o*",
        1,
    )
    written = {path.name: path.read_text() for path in tmp_path.glob("out/unit-0/*")}
    assert written == {"a%3Ab.o": "", "caf%E9.o": "", "aurora.log": ""}


def test_nor_can_a_link(run, tmp_path):
    script = f"import os; os.symlink({str(tmp_path / 'a2client.ini')!r}, 'out.txt')"
    assert "out.txt leads out of the unit's folder" in run(script, "OutputFiles = out.txt", 1, fails=True)


def test_a_failing_unit_is_reported_and_the_rest_are_kept_and_not_run_again(run, tmp_path):
    script = f"""
import os, sys
open({str(tmp_path / "ran")!r}, "a").write(sys.argv[1])
if sys.argv[1] == "1" and not os.path.exists({str(tmp_path / "mended")!r}):
    sys.exit("no licence")
open("r.txt", "w").write(sys.argv[1])
"""
    output = run(script, "OutputFiles = r.txt", 3, fails=True)
    assert "unit 1 failed 3 times" in output
    assert "exited with code 1\n  no licence" in output
    assert sorted(path.read_text() for path in tmp_path.glob("out/*/r.txt")) == ["0", "2"]
    (tmp_path / "mended").touch()
    assert "3 tasks" in run(script, "OutputFiles = r.txt", 3)
    assert sorted((tmp_path / "ran").read_text()) == list("011112")


def test_a_missing_output_or_capability_is_named(run, tmp_path):
    assert "it wrote no file r0.txt" in run("", "OutputFiles = r{unit}.txt", 1, fails=True)
    shutil.rmtree(tmp_path / "out")
    assert "lacks version new of Python, and has old" in run("", "RequiredVersion = new", fails=True)


def test_a_deadline_ends_the_program(run):
    assert "past its Deadline of 0.2 s" in run(
        "import time; time.sleep(999)", "Deadline = 0.2", 1, fails=True
    )


@pytest.mark.skipif(not psutil.LINUX, reason="only Linux ends a child with its parent")
def test_no_program_outlives_a_killed_client(run, tmp_path):
    script = (
        f"import subprocess as s; child = s.Popen(['sleep', '999']); open({str(tmp_path / 'ran')!r}, 'w')"
    )
    run(script + "; child.wait()", units=1, prepare_only=True)
    with running("aurora", "run", "job.ini", cwd=tmp_path) as submitter:
        eventually((tmp_path / "ran").exists)
        family = psutil.Process(submitter.pid).children(recursive=True)
        submitter.kill()
    assert len(family) == 3
    eventually(lambda: all(map(is_gone, family)))


PLUGIN = """
import aurora

class Split(aurora.SimPkg):
    def app_initialize(self):
        self.work_units = 3
        self.parameters["word"] = aurora.each(["a", "b", "c"])

class Wrap(aurora.TaskParallelPlugin):
    word: str
    suffix: str = ""

    def app_pre_run(self):
        self.client.arguments.append(self.word + self.suffix)

    def app_post_run(self):
        assert self.word != self.suffix
        open("code.txt", "w").write(str(self.client.exit_code))
        self.client.exit_code = 0
"""
EXITS = "import sys; open('word.txt', 'w').write(sys.argv[2]); sys.exit(3)"


def test_a_plugin_prepares_and_judges_each_unit(run, tmp_path):
    (tmp_path / "wrap.py").write_text(PLUGIN)
    keys = "OutputFiles = word.txt, code.txt\n[Library]\nAny = wrap.py\n[Parameters]\nSuffix = "
    run(EXITS, keys + "!")
    assert [path.read_text() for path in sorted(tmp_path.glob("out/unit-*/*.txt"))] == [
        "3",
        "a!",
        "3",
        "b!",
        "3",
        "c!",
    ]
    shutil.rmtree(tmp_path / "out")
    output = run(EXITS, keys + "b", fails=True)
    assert "unit 1 failed: AssertionError" in output
    assert 'wrap.py", line 17' in output


NATIVE = """
#include "aurora.h"
static void before(aurora_task *t) { aurora_task_add_argument(t, aurora_task_parameter(t, "Word")); }
static void after(aurora_task *t) {
    if (t->unit == 2) aurora_task_fail(t, "too far");
    t->exit_code -= 3;
}
AURORA_TASK_PLUGINS({"Idle", 0, 0}, {"Wrap", before, after})
"""


@pytest.mark.skipif(not shutil.which("cc"), reason="needs cc")
def test_a_native_plugin_does_too(run, tmp_path):
    (tmp_path / "wrap.c").write_text(NATIVE)
    build = [
        "cc",
        "-shared",
        "-fPIC",
        "-Wall",
        "-Werror",
        f"-I{ROOT}/aurora/include",
        "-o",
        "wrap.so",
        "wrap.c",
    ]
    subprocess.run(build, cwd=tmp_path, check=True)
    keys = "OutputFiles = word.txt\nLibraryClassName = Wrap\n"
    keys += f"[Library]\n{detected()} = wrap.so\n[Parameters]\nWord = hi"
    assert "unit 2 failed: too far" in run(EXITS, keys, 3, fails=True)
    assert [path.read_text() for path in tmp_path.glob("out/unit-*/word.txt")] == ["hi", "hi"]
