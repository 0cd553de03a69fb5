"""a2stream and its clients, on real sockets."""

import contextlib
import csv
import json
import math
import os
import re
import shutil
import subprocess

import grpc
import pytest
from batch_cases import CASES, read_case
from processes import ROOT, call, eventually

from aurora.batch import read_trace
from aurora.stream import server
from aurora.stream.client import Stream
from aurora.stream.feeding import Feed, in_lockstep
from aurora.stream.folder import Folder
from aurora.stream.schema import METHOD, SERVICE, ClientMessage, ServerMessage

INIT = {"total_nodes": 10, "session_name": "test"}
HEADER = "job_submit_time,num_nodes,time_limit\n"
# On 4 nodes: 0-20, 20-30 (it needs them all) and 30-45. The other: 5-15, 10-35 beside it, and 35-37.
TRACES = {"a.csv": HEADER + "0,3,20\n10,4,10\n25,2,15\n", "b.csv": HEADER + "5,2,10\n10,2,25\n30,3,2\n"}
MAKESPANS = [45, 37]
NODE_MODULES = ROOT / ".node_cache" / "node_modules"


def job(submit, nodes, limit, **more):
    return {"submit_time": submit, "num_nodes": nodes, "limit_time": limit, **more}


@pytest.fixture
def address(tmp_path):
    (tmp_path / "served").mkdir()
    with server.serving(
        "127.0.0.1:0", server.Settings(Folder(tmp_path / "served"), 3, 1000, None, None)
    ) as address:
        yield address


@pytest.fixture
def stream(address):
    with contextlib.closing(Stream(address)) as stream:
        yield stream


def a2stream(lab, *arguments):
    for name, text in TRACES.items():
        (lab.folder / name).write_text(text)
    process = lab.start("a2stream", "localhost:0", *arguments)
    return eventually(lambda: re.search(r"listening on (\S+)\n", process.said()))[1]


@pytest.mark.parametrize("name", CASES)
def test_a_shared_case_appended_and_from_the_servers_folder(name, stream, tmp_path):
    path, given, expected = read_case(name)
    init = INIT | {key: value for key, value in given.items() if key not in ("jobs", "generator_seed")}
    init["backfill_policy"] = init["backfill_policy"].replace("conservative-strict", "conservative")
    stream.call("init", **init)
    trace = read_trace(path, given["run_time_mode"])
    assert list(in_lockstep([Feed(stream, trace)], lambda time: time))
    stream.call("advance_to", target_time=math.inf)
    statuses = stream.call("get_job_statuses", job_idx=range(len(trace))).jobs
    ran = [
        (s.job_idx, s.scheduled.start_time, s.scheduled.end_time) for s in statuses if s.HasField("scheduled")
    ]
    assert ran == expected
    stream.call("finish_simulation")

    shutil.copy(path, tmp_path / "served")
    stream.call("init", **init, infile="trace.csv", msec_output=True)
    stream.call("run")
    with (tmp_path / "served" / stream.call("finish_simulation").simulated_trace_file).open() as file:
        ran = [(float(row["begin_time"]), float(row["end_time"])) for row in csv.DictReader(file)]
    assert ran == [row[1:] for row in expected]


def test_every_question_and_the_files(stream, tmp_path):
    (tmp_path / "served" / "t.csv").write_text(
        "submit_time,num_nodes,time_limit,q_id\n0,6,100,7\n1,8,30,7\n2,1,1,7\n"
    )
    stream.call("init", **INIT, infile="t.csv", run_time_mode="limit", backfill_policy="easy-strict")
    assert stream.call("initialize_trace", max_jobs=2).num_jobs_loaded == 2
    stream.call("submit_job", job_idx=0)
    stream.call("submit_job", job_idx=1, submit_time=2)
    assert stream.call("append_job", **job(3, 2, 9, actual_run_time=8.5)).job_idx == 2
    stream.call("run_until_exclusive", target_time=5)
    checkpoint = stream.call("save_checkpoint").checkpoint
    stream.call("advance_to", target_time=500)
    stream.call("load_checkpoint", checkpoint=checkpoint)
    answers = {
        "get_current_time": 3,
        "get_nodes_in_use": 8,
        "get_available_nodes": 2,
        "get_active_job_count": 1,
        "get_fcfs_head_shadow_time": 100,
        "get_trace_size": 3,
        "get_current_utilization": 0.8,
        "get_prediction_horizon": 24,
    }
    assert {name: stream.call(name).ListFields()[0][1] for name in answers} == answers
    window = stream.call("get_backfill_window")
    assert (window.shadow_time, [(r.time, r.nodes_released) for r in window.releases]) == (
        100,
        [(12, 2), (100, 6)],
    )
    assert stream.call("get_job_statuses", job_idx=[1]).jobs[0].expected_start_time == 100

    end = stream.call("finish_simulation")
    names = end.simulated_trace_file, end.resource_trace_file, end.statistics_file
    jobs, resources, statistics = ((tmp_path / "served" / name).read_text() for name in names)
    assert jobs.split()[1:] == ["0,0,100,6,0,7,100", "2,100,130,8,0,7,30", "3,3,11,2,0,1,9"]
    assert resources.split()[1:] == ["0,10,0", "0,4,6", "3,2,8", "11,4,6", "100,10,0", "100,2,8", "130,10,0"]
    assert json.loads(statistics)["makespan"] == end.statistics.makespan == 130


def test_pipelined_requests_and_their_errors_come_back_in_order_with_their_ids(address):
    def message(**request):
        return ClientMessage(**request).SerializeToString()

    init = ClientMessage(init=INIT)
    # Field 19, as a later DR_EVT would send it.
    init.init.MergeFromString(b"\x98\x01\x01")
    script = [
        (message(get_statistics={}), "Init must be called"),
        (message(), "Empty or unrecognized request"),
        (init.SerializeToString(), "does not know, and that may alter a schedule: [19]"),
        (message(init=INIT | {"backfill_policy": "eager"}), "Unknown backfill_policy"),
        (message(init=INIT | {"run_time_mode": "distribution"}), "Unknown run_time_mode"),
        (message(init=INIT | {"redis_uri": "x"}), "redis_uri is not supported"),
        (message(init=INIT | {"session_name": "../x"}), "session_name must be"),
        (
            message(
                init=INIT | {"infile": "absent.csv", "wait_queue_overflow": "abort", "wait_queue_capacity": 2}
            ),
            "",
        ),
        (message(init=INIT), "Init already called"),
        (message(append_job=job(5, 1, 10)), ""),
        (message(append_job=job(4, 1, 10)), "non-decreasing"),
        (message(append_jobs={"requests": [job(5, 1, 10)] * 2}), "wait_queue_capacity of 2"),
        (message(append_jobs={"requests": [job(5, 1, 10)] * 1000}), "at most 1,000 jobs"),
        (message(advance_to={"target_time": math.nan}), "Cannot advance backwards"),
        (message(load_checkpoint={"checkpoint": b"x"}), "cannot be loaded"),
        (message(initialize_trace={}), "not a file in the server's folder"),
        (message(finish_simulation={}), ""),
    ]
    requests = [data + message(request_id=2**60 + number) for number, (data, _) in enumerate(script)]
    with grpc.insecure_channel(address) as channel:
        session = channel.stream_stream(
            f"/{SERVICE}/{METHOD}", response_deserializer=ServerMessage.FromString
        )
        garbled, *responses = session(iter([b"\xff", *requests]))
    assert garbled.HasField("error")
    for number, (response, (_, words)) in enumerate(zip(responses, script, strict=True)):
        assert (response.request_id, response.HasField("error")) == (2**60 + number, bool(words))
        assert words in response.error.message
    assert responses[-1].finish_simulation.statistics.jobs_completed == 1


@pytest.mark.parametrize("name", ["../outside.csv", "link.csv", "ABSOLUTE", "."])
def test_no_file_outside_the_folder_is_opened(name, stream, tmp_path):
    (outside := tmp_path / "outside.csv").write_text(TRACES["a.csv"])
    (tmp_path / "served" / "link.csv").symlink_to(outside)
    stream.call("init", **INIT, infile=name.replace("ABSOLUTE", str(outside)), run_time_mode="limit")
    with pytest.raises(ValueError, match="not a file in the server's folder"):
        stream.call("run")


def test_a_request_that_cannot_be_written_leaves_the_stream_in_step(stream):
    with pytest.raises(ValueError, match="out of range"):
        stream.call("init", **INIT | {"total_nodes": -1})
    assert stream.call("init", **INIT).ok


def test_streams_are_apart_and_limited(address):
    with contextlib.ExitStack() as stack:
        for nodes in (1, 2, 3):
            stream = stack.enter_context(contextlib.closing(Stream(address)))
            stream.call("init", **INIT | {"total_nodes": nodes})
            assert stream.call("get_available_nodes").available_nodes == nodes
        with pytest.raises(ConnectionError, match="limit exceeded"):
            stack.enter_context(contextlib.closing(Stream(address))).call("init", **INIT)


def test_another_address_than_loopback_needs_tls_and_a_token(tmp_path):
    assert "needs --cert, --key and --token-file" in call("a2stream", "192.0.2.1:0", cwd=tmp_path, fails=True)


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
def test_tls_and_the_token(lab):
    request = "req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -subj /CN=localhost -addext"
    subprocess.run(["openssl", *request.split(), "subjectAltName=DNS:localhost"], cwd=lab.folder, check=True)
    address = a2stream(lab, "--cert", "cert.pem", "--key", "key.pem", "--token-file", "token")
    assert (lab.folder / "token").stat().st_mode & 0o077 == 0
    (lab.folder / "wrong").write_text("x" * 43)
    feed = ("aurora", "feed", address, "a.csv", "--nodes", 4, "--json", "--ca", "cert.pem", "--token-file")
    assert "needs its token" in lab.call(*feed, "wrong", fails=True)
    assert json.loads(lab.call(*feed, "token"))["makespan"] == MAKESPANS[0]


def test_feeders_keep_lockstep_in_one_process_and_in_two(lab):
    feed = ("aurora", "feed", a2stream(lab), "--nodes", 4, "--json", "-v")
    rounds = [(0, 1, 0), (5, 0, 1), (10, 1, 1), (25, 1, 0), (30, 0, 1)]
    *lines, first, second = lab.call(*feed, *TRACES).splitlines()
    assert lines == [f"At {time}, jobs appended: {a} {b}" for time, a, b in rounds]
    assert [json.loads(each)["makespan"] for each in (first, second)] == MAKESPANS

    group = ("--group", "pair", "--feeders", 2, "--feeder")
    processes = [lab.start(*feed, name, *group, number) for number, name in enumerate(TRACES)]
    for number, process in enumerate(processes):
        assert process.wait() == 0, process.said()
        *lines, last = re.sub("Waiting: .*\n", "", process.said()).splitlines()
        assert lines == [f"At {time}, jobs appended: {counts[number]}" for time, *counts in rounds]
        assert json.loads(last)["makespan"] == MAKESPANS[number]


@pytest.mark.skipif(
    not (shutil.which("node") and NODE_MODULES.exists()), reason="needs Node's gRPC, as in .ci/run"
)
def test_the_manuals_node_client_needs_only_the_proto(lab):
    (lab.folder / "simulation.proto").write_text(lab.call("a2stream", "--proto"))
    (script,) = re.findall(r"```js\n(.*?)```", (ROOT / "docs" / "stream.md").read_text("utf-8"), re.DOTALL)
    (lab.folder / "client.js").write_text(script.replace("127.0.0.1:50051", a2stream(lab)))
    env = os.environ | {"NODE_PATH": str(NODE_MODULES), "no_grpc_proxy": "localhost"}
    said = subprocess.run(
        ["node", "client.js"], cwd=lab.folder, env=env, capture_output=True, text=True, timeout=60
    )
    assert said.stdout.splitlines() == ["waiting: 1", "makespan: 30"], said.stderr
