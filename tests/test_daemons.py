"""The daemons' switches and keys, the install check, and invitations, with real processes."""

import re
import shutil
import signal
import stat
import subprocess
from pathlib import Path

import psutil
import pytest
from processes import ROOT, call, digest_in, eventually, free_port, is_gone

from aurora.model.platforms import detected

SERVICES = ("a2broker", "a2proxy", "a2statesrv", "a2msgsrv")
pytestmark = pytest.mark.skipif(not psutil.POSIX, reason="sends POSIX signals")


def totals_in(text):
    return [int(number) for number in re.findall(r"Total (?:events|state|messages) \w+: (\d+)", text)]


def listening(process):
    return {
        tuple(each.laddr) for each in psutil.Process(process.pid).net_connections() if each.status == "LISTEN"
    }


def test_the_install_check_gives_the_totals_in_the_docs(lab):
    # A token leaves each unit at time 0 and is passed on at each whole time before the end.
    units, end = 8, 1000
    arrivals = [time for _ in range(units) for time in range(1, end + 1)]
    # A state is a MessagePack array of two doubles.
    expected = [sum(time < end for time in arrivals), units * (1 + 2 * 9), len(arrivals)]
    assert totals_in((ROOT / "docs" / "grid.md").read_text("utf-8")) == expected

    (lab.folder / "bin").mkdir()
    for ini in (ROOT / "config").iterdir():
        (lab.folder / "bin" / ini.name).write_text(ini.read_text().replace("7470", str(lab.port)))
    services = [lab.start(program, cwd="bin") for program in SERVICES]
    eventually(lambda: "listening" in services[0].said())
    assert "Waiting: Test needs a client" in lab.call("simpkg-upload", "TestSimPkg.ini", cwd="simpkgs")
    client = lab.start("a2client", cwd="simpkgs")
    eventually(lambda: lab.status()["runs"][0]["state"] == "finished")
    client.send_signal(signal.SIGINT)
    assert client.wait() == 0
    assert totals_in(client.said()) == expected
    assert re.search(r"Iterations: \d+/0\n.*computing [\d.]+ \(\d+%\).*idle", client.said(), re.DOTALL)
    alone = lab.call("aurora", "run", "TestSimPkg.ini", "--workers", 0)
    assert digest_in(lab.call("aurora", "results", "Test")) == digest_in(alone)


@pytest.mark.skipif(
    detected() != "Linux-x86_64" or not shutil.which("make"), reason="builds for Linux-x86_64"
)
def test_bound_clients_push_and_pull_share_the_native_sample_and_then_exit(lab):
    lab.call("aurora", "new", "copy", "--sample", "TestSimPkg")
    subprocess.run(["make", "-C", lab.folder / "copy" / "plugins"], check=True)
    lab.up()
    port, keys = free_port(), "SimPkgID = TestNative\nCores = 1\n"
    pull, push = (
        lab.start("a2client", keys=keys),
        lab.start("a2client", keys=f"{keys}Port = {port}\nBind = 127.0.0.2"),
    )
    eventually(lambda: sorted(client["is_push"] for client in lab.status()["clients"]) == [False, True])
    assert {ip for ip, _ in listening(pull)} == {"127.0.0.1"}
    assert ("127.0.0.2", port) in listening(push)
    lab.call("simpkg-upload", "copy/simpkgs/TestNative.ini", "--workers", 2)
    assert [pull.wait(), push.wait()] == [0, 0]
    assert totals_in(pull.said()) == totals_in(push.said()) == [4 * 999, 4 * 16, 4 * 1000]
    python = lab.call("aurora", "run", "simpkgs/TestSimPkg.ini")
    assert digest_in(lab.call("aurora", "results", "TestNative")) == digest_in(python)


TWIN = """
import aurora, helper

class Teller(aurora.LP):
    def on_start(self):
        self.tally(helper.NAME, 1)

model = aurora.Model(1.0)
model.add(Teller)
"""


def test_one_client_serves_packages_whose_modules_share_a_name_and_then_tasks(lab):
    lab.up()
    for name in ("one", "two"):
        (lab.folder / name).mkdir()
        (lab.folder / name / "model.py").write_text(TWIN)
        (lab.folder / name / "helper.py").write_text(f"NAME = 'said {name}'")
        lab.call("simpkg-upload", name)
    lab.call("simpkg-upload", "simpkgs/Pi.ini")
    keys = "Cores = 1\nIterations = 5\n[Capability]\nCapability = python\nProgram = python3"
    client = lab.start("a2client", keys=keys)
    assert all(f"said {name}" in lab.call("aurora", "results", name) for name in ("one", "two"))
    assert client.wait() == 0
    assert "Iterations: 5/5" in client.said()
    assert [run["events"] for run in lab.status()["runs"] if run["id"] == "Pi"] == [5]


def test_the_uploader_and_status_say_which_requirement_fails_on_which_client(lab):
    lab.up()
    lab.start(
        "a2client", keys="Cores = 1\nMemory = 0.5\nDisk = 0.0001\nWhetstoneTime = 0.01\nDhrystoneTime = 0.02"
    )
    lab.start("a2client", keys="Cores = 3")
    eventually(lambda: len(lab.status()["clients"]) == 2)
    assert sorted(len(client["slots"]) for client in lab.status()["clients"]) == [1, 3]
    ini = lab.folder / "simpkgs" / "TestSimPkg.ini"
    ini.write_text(ini.read_text().replace("Deadline = 60", "Whetstone = 1e9\nDhrystone = 1e9"))
    for output in (lab.call("simpkg-upload", ini), lab.call("aurora", "status")):
        assert re.search(
            r"\w has Memory 0.5 MiB, and needs 1; has Disk .*; has Whetstone \d+, and needs 1e", output
        )
        assert re.search(r"\w has Whetstone \d+, and needs 1e\+09; has Dhrystone \d+", output)

    # A module that is there for the uploader alone, as an installed library would be.
    (lab.folder / "needy.py").write_text(
        "import sys\nif 'aurora.worker' in sys.modules: import rare\n" + TWIN
    )
    (lab.folder / "helper.py").write_text("NAME = 'x'")
    lab.call("simpkg-upload", "needy.py")
    eventually(lambda: "cannot load it: No module named 'rare'" in lab.call("aurora", "status"))


@pytest.mark.parametrize("program", [*SERVICES, "a2client", "simpkg-upload", "aurora"])
def test_help_names_the_system(program, tmp_path):
    assert f"Detected System: {detected()}" in call(program, "-h", cwd=tmp_path)


@pytest.mark.skipif(not psutil.LINUX, reason="reads the names of threads")
@pytest.mark.parametrize("program", [*SERVICES, "a2client"])
def test_bind_threads_and_log_file_apply_to_every_program(lab, program):
    port = lab.port if program == "a2broker" else free_port()
    own = "" if program == "a2broker" else f"Port = {port}"
    process = lab.start(program, keys=f"{own}\nBind = 127.0.0.3\nThreads = 3\nLogFile = logs\\own.log")
    log = lab.folder / "logs" / "own.log"
    eventually(lambda: log.exists() and program in log.read_text())
    assert ("127.0.0.3", port) in listening(process)
    names = [path.read_text() for path in Path(f"/proc/{process.pid}/task").glob("*/comm")]
    assert sum(name.startswith("ZMQbg/IO") for name in names) == 3


def test_daemon_returns_once_started_and_reports_a_failed_start(lab):
    (lab.folder / "a2broker.properties").write_text(
        f"Configuration.Port = {lab.port}\nConfiguration.LogFile = no.log"
    )
    daemon = psutil.Process(
        int(re.search(r"process (\d+)", lab.call("a2broker", "--daemon", "-l", "b.log"))[1])
    )
    try:
        assert listening(daemon) == {("127.0.0.1", lab.port)}
        assert "listening" in (lab.folder / "b.log").read_text()
        assert not (lab.folder / "no.log").exists()
        assert "cannot listen" in lab.call("a2broker", "--daemon", fails=True)
    finally:
        daemon.terminate()
    eventually(lambda: is_gone(daemon))


@pytest.mark.parametrize(
    ("forgetful", "words"),
    [(None, "Digest"), ("a2statesrv", "only copy of its package"), ("a2proxy", "no run with the ID Test")],
)
def test_a_run_survives_kill_9_of_everything_unless_saving_is_off(lab, forgetful, words):
    def start_all():
        own = {"a2broker": "ProxyHeartbeat = 100", forgetful: "FaultToleranceSaveToDisk = no"}
        processes = [lab.start(program, keys=own.get(program, "")) for program in SERVICES]
        eventually(lambda: "listening" in processes[0].said())
        return [*processes, lab.start("a2client", keys="Cores = 1")]

    processes, source = start_all(), ("simpkgs/TestSimPkg.ini", "--until", 10**9)
    if forgetful is None:
        slow = (
            "def app_run(self) -> None:\n        import os, time; time.sleep(0.01 * os.path.exists('slow'))"
        )
        ring = lab.folder / "plugins" / "ring.py"
        ring.write_text(ring.read_text().replace("def app_run(self) -> None:", slow))
        (lab.folder / "slow").touch()
        source = source[:1]
    lab.call("simpkg-upload", *source)
    if forgetful is None:
        eventually(lambda: lab.status()["runs"][0]["stats"]["cuts"])
    for process in processes:
        process.kill()
        process.wait()
    (lab.folder / "slow").unlink(missing_ok=True)
    proxy = start_all()[1]
    output = lab.call("aurora", "results", "Test", fails=forgetful is not None)
    assert words in output
    if forgetful is None:
        assert float(re.search(r"from time (\S+)", proxy.said())[1]) > 0
        assert digest_in(output) == digest_in(lab.call("aurora", "run", *source, "--workers", 0))


def test_a_token_is_the_whole_set_up_of_any_role_and_can_be_revoked(lab):
    broker = lab.start("a2broker", keys="")
    eventually(lambda: "listening" in broker.said())

    def invite(role, name):
        return re.search(r"^aurora-\w+$", lab.call("aurora", "invite", "--role", role, "--name", name), re.M)[
            0
        ]

    for program in SERVICES[1:]:
        lab.start(program, "--join", invite("service", program), machine=program)
    token = invite("client", "desk")
    assert "is taken" in lab.call("aurora", "invite", "--name", "desk", fails=True)
    assert "not a whole token" in lab.call("a2client", "--join", token[:-4], machine="desk", fails=True)
    assert "is for a client" in lab.call("a2proxy", "--join", token, machine="desk", fails=True)
    client = lab.start("a2client", "--join", token, machine="desk")
    lab.call("aurora", "join", invite("submitter", "laptop"), machine="laptop")
    lab.call("simpkg-upload", "simpkgs/TestSimPkg.ini", machine="laptop")
    assert "7,992 events" in lab.call("aurora", "results", "Test", machine="laptop")

    assert token not in psutil.Process(client.pid).cmdline()
    assert [stat.S_IMODE(path.stat().st_mode) for path in (lab.folder / "desk").rglob("*.key")] == [0o600]
    assert re.search(r"desk +client", lab.call("aurora", "keys"))
    lab.call("aurora", "revoke", "desk")
    eventually(lambda: not lab.status()["clients"])
    eventually(lambda: "revoked" in client.said())
    assert "desk" not in lab.call("aurora", "keys")
    assert "broker's own key" in lab.call("aurora", "revoke", "service", fails=True)


HOG = """
import ctypes, aurora

class Rogue(aurora.LP):
    def on_start(self):
        {}

model = aurora.Model(1.0)
model.add(Rogue)
"""


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("ctypes.string_at(8)", "Segmentation fault"),
        ("hoard = b'x' * (700 << 20); __import__('time').sleep(999)", "far over the client's Memory of 10"),
    ],
)
def test_a_rogue_model_takes_down_neither_its_client_nor_another_run(lab, line, words):
    lab.up()
    client = lab.start("a2client", keys="Cores = 2\nMemory = 10")
    (lab.folder / "rogue.py").write_text(HOG.format(line))
    lab.call("simpkg-upload", "rogue.py")
    assert "7,992 events" in lab.call(
        "aurora", "run", "simpkgs/TestSimPkg.ini", "--grid", f"localhost:{lab.port}"
    )
    assert words in lab.call("aurora", "results", "rogue", fails=True)
    assert client.poll() is None
