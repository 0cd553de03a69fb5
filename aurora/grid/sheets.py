"""Tables as CSV that a spreadsheet can open safely."""

import csv
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

# A spreadsheet would take such text for a formula, unless it has an apostrophe in front.
_FORMULA = re.compile(r"(?![+-]?[\d.,]+([eE][+-]?\d+)?\Z)(\s*[=+\-@]|[\t\r])")


def _cell(value: Any) -> Any:
    if type(value) is str:
        return f"'{value}" if _FORMULA.match(value) else value
    return int(value) if type(value) is float and value.is_integer() and abs(value) < 2**53 else value


def _write(path: Path, names: Iterable[str], blocks: Iterable[Iterable[Iterable[Any]]]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(map(_cell, names))
        for columns in blocks:
            writer.writerows(zip(*(map(_cell, column) for column in columns), strict=True))


def write_csv(path: Path, columns: Iterable[tuple[str, Iterable[Any]]]) -> None:
    names, values = zip(*columns, strict=True)
    _write(path, names, [values])


def from_parquet(path: Path) -> Path:
    """Write the same table beside it, a part at a time."""
    import pyarrow.parquet

    with pyarrow.parquet.ParquetFile(path) as file:
        blocks = ([column.to_pylist() for column in batch.columns] for batch in file.iter_batches())
        _write(path.with_suffix(".csv"), file.schema_arrow.names, blocks)
    return path.with_suffix(".csv")
