import csv
import math

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from aurora.grid import sheets


def converted(tmp_path, columns):
    pq.write_table(pa.table(columns), tmp_path / "t.parquet")
    with sheets.from_parquet(tmp_path / "t.parquet").open(encoding="utf-8", newline="") as file:
        return list(csv.reader(file))


def test_a_long_table_keeps_its_order_and_every_bit(tmp_path):
    count = 600_000
    floats = np.frombuffer(np.random.default_rng(0).bytes(8 * count))
    floats = np.where(np.isnan(floats), -math.inf, floats)
    _, *rows = converted(tmp_path, {"n": np.arange(count) - 2**62, "x": floats})
    assert [int(n) + 2**62 for n, _ in rows] == list(range(count))
    assert [float(x) for _, x in rows] == floats.tolist()


def test_what_is_not_a_number_stays_text(tmp_path):
    columns = {
        "=name": ['a,"b\nc é', "=1+1", None],
        "flag": [True, False, None],
        "list": [[1.5], [], None],
        "x": [math.nan, -2.0, None],
    }
    assert converted(tmp_path, columns) == [
        ["'=name", "flag", "list", "x"],
        ['a,"b\nc é', "True", "[1.5]", "nan"],
        ["'=1+1", "False", "[]", "-2"],
        ["", "", "", ""],
    ]


def test_a_table_without_rows_has_its_header(tmp_path):
    assert converted(tmp_path, {"time": pa.array([], pa.float64())}) == [["time"]]
