"""Clients on a Dask cluster."""

import contextlib
import os
import signal
import time
from unittest import mock

import distributed
import psutil
import pytest
from models import single
from processes import eventually

import aurora
from aurora.cli import pooling
from aurora.host import keys
from aurora.protocol.messages import Role


class Runner(aurora.LP):
    gate: str = ""

    def on_start(self):
        self.send(self.id, 1.0)

    def on_event(self):
        time.sleep(0 if os.path.exists(self.gate) else 0.02)
        self.send(self.rng.integers(6), 1.0 + self.rng.random())


def test_a_cluster_that_grows_and_shrinks_gives_the_one_process_digest(lab):
    lab.up()
    token, model = lab.call("aurora", "invite").split()[0], single(Runner, 6, gate=str(lab.folder / "gate"))
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "local_directory": lab.folder}
    with (
        distributed.LocalCluster(n_workers=1, threads_per_worker=1, **options) as cluster,
        cluster.get_client() as client,
    ):
        with aurora.pool.attach(client, token=token):
            run = aurora.submit(model, 3000, workers=3)
            for count in (1, 3, 2):
                cluster.scale(count)
                eventually(lambda count=count: run.status().slots == count)
                events = run.status().events
                eventually(lambda events=events: run.status().events > events)
            family = [each.info for each in psutil.process_iter(["cmdline", "environ"])]
            (lab.folder / "gate").touch()
            result = run.result()
            names = {each["name"] for each in lab.status()["clients"]}
            for each in psutil.Process().children(recursive=True):
                with contextlib.suppress(psutil.Error):
                    if "aurora.pool.lodger" in each.cmdline():
                        each.kill()
            eventually(lambda: {each["name"] for each in lab.status()["clients"]} - names)
        eventually(lambda: not lab.status()["clients"])
    assert result.digest == aurora.run(model, 3000, workers=0).digest
    assert (result.stats["clients_used"], result.stats["leases_lost"]) == (3, 0)
    for secret in (token, *keys.read_token(token)[1].secret.values()):
        assert repr(secret)[1:-1] not in repr(family)


def test_a_machine_that_has_joined_as_a_client_attaches_to_that_grid(lab, monkeypatch):
    lab.up()
    token = lab.call("aurora", "invite").split()[0]
    monkeypatch.setenv("AURORA_HOME", str(lab.folder / "desk"))
    keys.join(token)
    aurora.pool.attach(client := mock.Mock())
    assert f":{lab.port}".encode() in client.register_plugin.call_args.args[0]._terms


def test_an_option_that_a_system_would_ignore_is_refused():
    condor = pooling._options(pooling.System.HTCONDOR, None, ["+MaxRuntime = 60"], queue=None)
    assert condor == {"disk": "2GB", "job_extra_directives": {"+MaxRuntime": "60"}}
    with pytest.raises(ValueError, match="--walltime is not for HTCondor"):
        pooling._options(pooling.System.HTCONDOR, None, [], walltime="1:00:00")
    with pytest.raises(ValueError, match="only for HTCondor"):
        pooling._options(pooling.System.SLURM, "1GB", [])


def put_on_path(lab, monkeypatch, scripts):
    for name, body in scripts.items():
        (lab.folder / name).write_text(f"#!/bin/sh\n{body}")
        (lab.folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{lab.folder}{os.pathsep}{os.environ['PATH']}")


def test_a_refused_job_ends_the_pool_with_the_systems_words(lab, monkeypatch):
    put_on_path(lab, monkeypatch, {"sbatch": "echo no such partition >&2; exit 1"})
    lab.up()
    said = lab.call("aurora", "pool", "slurm", "--jobs", 2, fails=True)
    assert "no such partition" in said and "Traceback" not in said


@pytest.mark.parametrize(
    ("system", "submit", "cancel", "request_for_cores"),
    [
        ("slurm", "sbatch", "scancel", "--cpus-per-task=3"),
        ("pbs", "qsub", "qdel", "ncpus=3"),
        ("htcondor", "condor_submit", "condor_rm", "DaskWorkerCores = 3"),
    ],
)
def test_jobs_are_submitted_without_the_key_and_are_ended(
    lab, monkeypatch, system, submit, cancel, request_for_cores
):
    script, ended = lab.folder / "script", lab.folder / "ended"
    keep = f'for last; do :; done; cp "$last" {script}; echo submitted to cluster 71'
    put_on_path(lab, monkeypatch, {submit: keep, cancel: f'echo "$@" > {ended}'})
    lab.up()
    process = lab.start("aurora", "pool", system, "--cores", "3")
    eventually(lambda: "Asked for 1" in process.said() and script.exists())
    process.send_signal(signal.SIGINT)
    assert process.wait() == 0 and "71" in ended.read_text()
    assert request_for_cores in script.read_text() and "tls://127.0.0.1" in script.read_text()
    for secret in keys.load(Role.CLIENT, "127.0.0.1", lab.port).secret.values():
        assert repr(secret)[1:-1] not in repr(script.read_text())
