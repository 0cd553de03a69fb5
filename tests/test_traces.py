"""`aurora batch`, and traces as people save them."""

import gzip
import json

import pytest
from batch_cases import CASES, read_case, read_rows
from typer.testing import CliRunner

from aurora.batch import read_trace
from aurora.cli.main import app

CLEAN = "submit_time,num_nodes,time_limit,run_time\n0,4,3600,1800.5\n1200,2,60,60\n"
JOBS = [(0, 4, 3600, 1800.5), (1200, 2, 60, 60)]
SWF = """; MaxNodes: 4
; MaxProcs: 8
; UnixStartTime: 1000
1 0 -1 50 3 -1 -1 3 40 -1 1 7 1 -1 2 -1 -1 -1
2 5 -1 -1 3 -1 -1 3 40 -1 1 7 1 -1 2 -1 -1 -1
3 9 -1 20 8 -1 -1 8 -1 -1 1 7 1 -1 2 -1 -1 -1
"""


def jobs_in(tmp_path, data, name="trace.csv", **options):
    (tmp_path / name).write_bytes(data if isinstance(data, bytes) else data.encode())
    trace = read_trace(tmp_path / name, **options)
    return list(zip(trace.submit, trace.nodes, trace.limit, trace.run, strict=True))


def batch(*arguments, fails=False):
    done = CliRunner().invoke(app, ["batch", *map(str, arguments)], catch_exceptions=False)
    assert done.exit_code == fails, done.output
    return done.output


@pytest.mark.parametrize("name", CASES)
def test_a_shared_case_through_the_command(name, tmp_path):
    path, given, expected = read_case(name)
    policies = ("--backfill", given["backfill_policy"], "--priority", given["priority_policy"])
    batch(
        path,
        "--nodes",
        given["total_nodes"],
        *policies,
        "--run-time",
        given["run_time_mode"],
        "--out",
        tmp_path / "o.csv",
    )
    assert read_rows(tmp_path / "o.csv") == expected


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t"),
        "Jobs of May,,,\n\n" + CLEAN.replace("\n1200", "\n,,,\n1200"),
        "Submit Time, Num Nodes ,WallTime,Duration,Note\n"
        '0,4,01:00:00,"1,800.5","a, b"\n"1,200",2,00:01:00,60,\n',
        "run_time,time_limit,num_nodes,submit_time\n"
        "60,60,2,1970-01-01 01:20:00+01:00\n1800.5,3600,4,1970-01-01T00:00:00Z\n",
    ],
)
def test_a_trace_as_a_spreadsheet_saves_it(text, tmp_path):
    assert jobs_in(tmp_path, text) == JOBS


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (
            CLEAN.replace("1800.5", "60").replace("1200", '"1,200"'),
            "line 3, submit_time is 1,200, which may have decimals",
        ),
        (CLEAN.replace("1200", "1.7E+09"), "a spreadsheet has rounded"),
        (CLEAN.replace("\n0,", "\n01/02/2024 10:00,"), "line 2, submit_time is 01/02/2024"),
        (CLEAN.replace("num_nodes", "cores"), "a column num_nodes"),
        (CLEAN.replace("run_time", "begin_time"), "both begin_time and end_time"),
        (CLEAN.replace("run_time", "other"), 'choose "limit"'),
        (CLEAN.replace("\n0,", "\n45301.5,").replace("1200", "45313.25"), "line 2, submit_time looks like"),
        (CLEAN.split()[0], "it has no jobs"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (CLEAN + '5,"1,2\n', "quotation mark"),
    ],
)
def test_an_unclear_trace_gets_a_message_that_names_the_cause(data, words, tmp_path):
    with pytest.raises(ValueError, match=words):
        jobs_in(tmp_path, data)


def test_calendar_times_take_the_zone_that_is_given(tmp_path):
    text = "submit_time,num_nodes,time_limit\n1970-01-02 01:00:00,1,5\n"
    assert jobs_in(tmp_path, text, run_time="limit", timezone="Europe/Stockholm") == [(86400, 1, 5, 5)]


def test_a_gzipped_swf_log_gives_its_machine_and_counts_what_it_skips(tmp_path):
    assert jobs_in(tmp_path, gzip.compress(SWF.encode()), "log.swf.gz") == [
        (1000, 2, 40, 40),
        (1009, 4, 20, 20),
    ]
    said = batch(tmp_path / "log.swf.gz", "--plot", tmp_path / "jobs.png")
    assert "skipped 1 of 3 rows\n  line 5: it has no run time" in said and "on 4 nodes" in said
    assert (tmp_path / "jobs.png").read_bytes().startswith(b"\x89PNG")


def test_the_jobs_own_columns_are_written_and_stay_text(tmp_path):
    (trace := tmp_path / "t.csv").write_text(
        "submit_time,num_nodes,time_limit,user\n5,1,9,=1+1\n0,3,9,wide\n"
    )
    assert "1 job(s) need more than 2 nodes" in batch(trace, "--nodes", 2, "--out", tmp_path / "o.csv")
    lines = ["job_index,start,end,submit_time,num_nodes,time_limit,user", "1,5,14,5,1,9,'=1+1"]
    assert (tmp_path / "o.csv").read_text().splitlines() == lines
    assert "is the trace itself" in batch(trace, "--nodes", 2, "--out", trace, fails=True)
    assert "give --nodes" in batch(trace, fails=True)


def test_a_recorded_schedule_is_replayed_unless_a_policy_is_given(tmp_path):
    (trace := tmp_path / "t.csv").write_text(
        "submit_time,num_nodes,time_limit,begin_time,end_time\n0,1,50,30,40\n"
    )
    waits = [
        json.loads(batch(trace, "--nodes", 1, "--json", *more))["avg_wait_time"]
        for more in ([], ["--backfill", "none"])
    ]
    assert waits == [30, 0]
