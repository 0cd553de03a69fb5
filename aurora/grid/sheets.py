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


def write_csv(path: Path, columns: Iterable[tuple[str, Iterable[Any]]]) -> None:
    names, values = zip(*columns, strict=True)
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(map(_cell, names))
        writer.writerows(zip(*(map(_cell, column) for column in values), strict=True))
