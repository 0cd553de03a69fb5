"""Tables as CSV that a spreadsheet can open safely."""

import csv
import itertools
import re
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

# A spreadsheet would take such text for a formula, unless it has an apostrophe in front.
_FORMULA = re.compile(r"(?![+-]?[\d.,]+([eE][+-]?\d+)?\Z)(\s*[=+\-@]|[\t\r])")
# Of a Parquet file, that are converted side by side.
PARTS_AT_ONCE = 8


def _cell(value: Any) -> Any:
    if type(value) is str:
        return f"'{value}" if _FORMULA.match(value) else value
    return int(value) if type(value) is float and value.is_integer() and abs(value) < 2**53 else value


def write_csv(path: Path, columns: Iterable[tuple[str, Iterable[Any]]], line_end: str = "\r\n") -> None:
    names, values = zip(*columns, strict=True)
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator=line_end)
        writer.writerow(map(_cell, names))
        writer.writerows(zip(*(map(_cell, column) for column in values), strict=True))


def _lines(batch: Any) -> Any:
    """Numbers are left to Arrow, which writes them exactly, and without Python's lock."""
    import pyarrow as pa
    import pyarrow.csv

    columns = [
        column
        if column.type in (pa.int64(), pa.float64())
        else pa.array(
            [None if value is None else str(_cell(value)) for value in column.to_pylist()], "string"
        )
        for column in batch.columns
    ]
    sink, options = pa.BufferOutputStream(), pyarrow.csv.WriteOptions(include_header=False)
    pyarrow.csv.write_csv(pa.record_batch(columns, batch.schema.names), sink, options)
    return sink.getvalue()


def from_parquet(path: Path) -> Path:
    """Write the same table beside it, a part at a time."""
    import pyarrow.parquet

    with pyarrow.parquet.ParquetFile(path) as source, ThreadPoolExecutor() as threads:
        write_csv(
            target := path.with_suffix(".csv"), [(name, ()) for name in source.schema_arrow.names], "\n"
        )
        with target.open("ab") as file:
            batches = source.iter_batches()
            while parts := list(itertools.islice(batches, PARTS_AT_ONCE)):
                file.writelines(threads.map(_lines, parts))
    return target
