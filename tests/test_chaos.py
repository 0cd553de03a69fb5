"""A short bin/chaos, and what it does when it is interrupted or sees a wrong answer."""

import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import chaos_model
import namespaces
import psutil
import pyarrow.parquet
import pytest
from chaos_runs import Run
from processes import ROOT, is_gone

pytestmark = pytest.mark.skipif(os.name != "posix", reason="it freezes processes with SIGSTOP")


@contextlib.contextmanager
def chaos(folder, *arguments):
    words = [sys.executable, ROOT / "tests" / "chaos.py", "--seed", "3", "--every", "0.7", *arguments]
    environment = os.environ | {"TMPDIR": str(folder)}
    with subprocess.Popen(words, env=environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.terminate()


def test_a_few_faults_leave_the_answer_alone(tmp_path):
    with chaos(tmp_path, "--faults", "6", "--run-seconds", "4") as process:
        output = process.communicate()[0]
    assert process.returncode == 0, output
    assert "Faults: 6\n" in output
    assert "run1 has the one-process digest" in output
    assert not list(tmp_path.glob("aurora-chaos-*"))


def test_ctrl_c_leaves_only_the_logs(tmp_path):
    with chaos(tmp_path, *([] if namespaces.obstacle() else ["--namespaces"])) as process:
        assert any(" freeze " in line for line in process.stdout)
        family = psutil.Process(process.pid).children(recursive=True)
        own = subprocess.getoutput(f"ip netns identify {family[0].pid}").rpartition("-")[0]
        process.send_signal(signal.SIGINT)
        assert process.wait() == 130
    assert all(map(is_gone, family))
    assert not (own and list(Path("/run/netns").glob(f"{own}*")))
    assert list(tmp_path.glob("aurora-chaos-*/broker/log"))


def test_a_wrong_digest_and_a_repeated_or_missing_record_are_noticed(tmp_path):
    machine = SimpleNamespace(folder=tmp_path, log=tmp_path / "log", start=lambda words: None)
    run = Run(machine, 1, 5)
    right = run.expected.tables["Delivery"]
    (tmp_path / run.id).mkdir()

    def check(digest, table):
        machine.log.write_text(f"Digest: {digest}")
        pyarrow.parquet.write_table(table, tmp_path / run.id / "Delivery.parquet")
        return run.check()

    assert check(run.expected.digest, right) > chaos_model.SIZE
    with pytest.raises(AssertionError, match="has the digest 0"):
        check(0, right)
    for table in (right[1:], pyarrow.concat_tables([right[:1], right[:-1]])):
        with pytest.raises(AssertionError, match="wrong records"):
            check(run.expected.digest, table)
