"""The daemons, as separate processes on loopback."""

import contextlib
import shutil
import subprocess

import psutil
import pytest
from models import answer, town
from processes import ROOT, call, digest_in, eventually, free_port, is_gone, running

import aurora
from aurora import folders

DAEMONS = {"a2client": "client", "a2msgsrv": "msgsrv", "a2statesrv": "statesrv", "a2proxy": "proxy"}


@pytest.fixture
def port():
    return free_port()


@pytest.fixture
def checkout(tmp_path, port):
    """The samples and the configuration as shipped, but for the port."""
    for folder in ("config", "simpkgs", "plugins"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    for ini in tmp_path.glob("*/*.ini"):
        ini.write_text(ini.read_text().replace("7470", str(port)))
    return tmp_path


def test_the_programs_start_in_any_order_and_clients_need_no_model(checkout, port):
    short = ("simpkgs/Queue.ini", "--until", 2600)
    expected = digest_in(call("aurora", "run", *short, "--workers", 0, cwd=checkout))
    with contextlib.ExitStack() as stack:

        def start(program, name):
            return stack.enter_context(running(program, "-c", f"config/{name}.ini", cwd=checkout))

        early = ("--workers", 2, "--grid", "config/client.ini")
        upload = stack.enter_context(running("simpkg-upload", *short, *early, cwd=checkout))
        services = [start(program, name) for program, name in list(DAEMONS.items())[1:]]
        services.append(start("a2broker", "broker"))
        assert upload.wait() == 0
        assert "is taken" in call("simpkg-upload", *short, cwd=checkout, fails=True)
        shutil.rmtree(checkout / "plugins")
        shutil.rmtree(checkout / "simpkgs")
        clients = [start("a2client", "client") for _ in range(2)]

        output = call("aurora", "results", "Queue", "-c", "config/client.ini", cwd=checkout)
        assert digest_in(output) == expected
        tables = [
            (checkout / "results" / name / "Batch.parquet").read_bytes() for name in ("Queue", "Queue-2")
        ]
        assert tables[0] == tables[1]

        # Results outlive the services.
        for process in services + clients:
            process.terminate()
        assert [process.wait() for process in services + clients] == [0] * 6
        stack.enter_context(running("aurora", "up", "--grid", f"127.0.0.1:{port}", cwd=checkout))
        grid = ("--grid", f"localhost:{port}")
        assert digest_in(call("aurora", "results", "Queue", *grid, cwd=checkout)) == expected
        call("aurora", "rm", "Queue", *grid, cwd=checkout)
        assert "no run with the ID Queue" in call(
            "aurora", "results", "Queue", *grid, cwd=checkout, fails=True
        )


def test_one_client_serves_run_after_run_and_caches_their_code(checkout, port, monkeypatch):
    (checkout / "cache").mkdir()
    (checkout / "cache" / "native").symlink_to(folders.cache("native"))
    monkeypatch.setenv("AURORA_CACHE", str(checkout / "cache"))
    shutil.copy(checkout / "config" / "client.ini", checkout / "a2client.ini")
    with (
        running("aurora", "up", "--grid", "a2client.ini", cwd=checkout),
        running("a2client", cwd=checkout, stderr=subprocess.DEVNULL) as client,
    ):
        for seed, grid in enumerate([f"127.0.0.1:{port}", checkout / "a2client.ini"]):
            expected = aurora.run(town(), 50, seed, workers=0)
            assert answer(aurora.run(town(), 50, seed, grid=grid)) == answer(expected)
        assert len(list((checkout / "cache" / "code").iterdir())) == 1
        assert "cannot listen" in call("a2broker", "-c", "config/broker.ini", cwd=checkout, fails=True)
        workers = eventually(psutil.Process(client.pid).children)
        client.kill()
        eventually(lambda: all(map(is_gone, workers)))
