"""A grid whose machines each have their own address, and know each other by invitation alone."""

import os
import sys

import namespaces
import pytest
from machines import Site
from processes import ROOT, call, command, digest_in

PACKAGE = (ROOT / "simpkgs" / "Queue.ini", "--until", 2600)
PUSH_PORT = 7480


@pytest.fixture
def site(tmp_path):
    if obstacle := namespaces.obstacle():
        pytest.skip(obstacle)
    with Site(tmp_path, has_namespaces=True) as site:
        yield site


@pytest.fixture(params=["one Python", "two Pythons"])
def python(request):
    if request.param == "one Python":
        return sys.executable
    return os.environ.get("AURORA_OTHER_PYTHON") or pytest.skip(
        "set AURORA_OTHER_PYTHON to another minor version of Python that has Aurora's dependencies"
    )


def listening(machine):
    """Every address on the machine that is open to others."""
    rows = machine.call(["ss", "--listening", "--tcp", "--udp", "--numeric", "--no-header"]).splitlines()
    return [place for row in rows if not (place := row.split()[4]).startswith("127.0.0.1:")]


def test_a_run_across_namespaces_gives_the_one_process_digest(python, site, tmp_path):
    expected = digest_in(call("aurora", "run", *PACKAGE, "--workers", 0, cwd=tmp_path))
    broker = site.add("broker", "a2broker")
    for program in ("a2proxy", "a2statesrv", "a2msgsrv"):
        site.add(program, program)
    pull = site.add("pull", "a2client", python, Cores=1)
    push = site.add("push", "a2client", Cores=1, Port=PUSH_PORT)
    site.wait_until_whole()
    clients = site.overview()["clients"]
    assert sorted(client["is_push"] for client in clients) == [False, True]
    assert len({client["profile"]["python"] for client in clients}) == 1 + (python != sys.executable)

    submitter = site.add("submitter")
    # The package names a broker on loopback.
    submitter.call(command("simpkg-upload", *PACKAGE, "--workers", 2, "--grid", site.broker_address))
    output = submitter.call(command("aurora", "results", "Queue"))
    assert digest_in(output) == expected
    assert "Cores used: 2;" in output
    assert all("working on Queue" in client.log.read_text() for client in (pull, push))
    assert listening(pull) == []
    assert listening(push) == [f"{push.address}:{PUSH_PORT}"]
    assert "cannot be reached" not in site.machines["a2proxy"].log.read_text()
    assert [name for name, each in site.machines.items() if (each.folder / "home" / "keys").exists()] == [
        broker.name
    ]
