"""What earlier releases stored. stored/format-1.zip is the data folder of a grid of release 0.1.0."""

import json
import shutil

import pyarrow.parquet as pq
from processes import ROOT, call, digest_in, free_port, running

from aurora import folders

# As that release computed them.
ANSWERS = {
    "finished": ("bec9c78b33b751e25ddadbd31bde17f0", 265, 11),
    "unfinished": ("ce362c81204c2504c4c1595269e3791a", 532, 25),
}


def test_a_grid_of_format_1_gives_its_results_and_resumes_its_runs(tmp_path):
    shutil.unpack_archive(ROOT / "tests" / "stored" / "format-1.zip", folders.home())
    grid = f"127.0.0.1:{free_port()}"
    (tmp_path / "a2client.ini").write_text("[Broker]\nPort = " + grid.split(":")[1])
    with (
        running("aurora", "up", "--grid", grid, "-l", "log", cwd=tmp_path),
        running("a2client", cwd=tmp_path),
    ):
        for name, expected in ANSWERS.items():
            digest = digest_in(call("aurora", "results", name, "--grid", grid, "--out", name, cwd=tmp_path))
            events = json.loads((tmp_path / name / "result.json").read_text())["events"]
            assert (digest, events, pq.read_table(tmp_path / name / "Seen.parquet").num_rows) == expected
    assert "from time 0\n" not in (tmp_path / "log").read_text()
