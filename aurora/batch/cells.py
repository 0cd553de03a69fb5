"""Numbers and times, as spreadsheets write them in the cells of a trace."""

import contextlib
import math
import re
from collections.abc import Sequence
from datetime import UTC, datetime, tzinfo

import numpy as np

# Digits in threes, which is also how a number with three decimals looks.
_GROUPED = {
    mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+(\{other}\d+)?") for mark, other in (",.", ".,")
}
_NUMBER = re.compile(r"[+-]?[\d.,]*\d[\d.,]*([eE][+-]?\d+)?")
_SPACING = re.compile(r"(?<=\d)[ '\u2019\u00a0\u202f](?=\d{3}(?!\d))")
_ROUNDED = re.compile(r"\d([.,]\d{1,5})?E\+(0[7-9]|[1-9]\d)")
_CLOCK = re.compile(r"(?:(\d+)-)?(\d+):([0-5]\d):([0-5]\d)")
_CALENDAR = re.compile(r"\d{4}[-/]\d\d[-/]\d\d")


class Unclear(ValueError):
    """A cell could mean several things. Skipping its row would hide that, so the file is refused."""

    def __init__(self, row: int, column: str, reason: str) -> None:
        super().__init__(reason)
        self.row, self.column = row, column


def decimal_mark(columns: dict[str, Sequence[str]], is_comma_likely: bool) -> str:
    """The file's, as shown by any number that can be read only one way."""
    marks, doubt = dict[str, Unclear](), None
    for name, cells in columns.items():
        joined = "".join(cells)
        for row, cell in enumerate(cells if "," in joined or (is_comma_likely and "." in joined) else ()):
            if not _NUMBER.fullmatch(cell := _SPACING.sub("", cell.strip())) or cell.isdigit():
                continue
            found = re.findall("[.,]", cell)
            groups = next((mark for mark in ",." if _GROUPED[mark].fullmatch(cell)), None)
            if groups and len(found) == 1:
                if groups == "," or is_comma_likely:
                    reason = f"is {cell}, which may have decimals or thousands; save it without separators"
                    doubt = doubt or Unclear(row, name, reason)
            elif groups or len(found) == 1:
                mark = ",.".replace(groups, "") if groups else found[0]
                marks.setdefault(
                    mark, Unclear(row, name, f"is {cell}, but other numbers have another decimal mark")
                )
    if len(marks) > 1 or (doubt and not marks):
        raise [doubt, *marks.values()][-1]  # type: ignore[misc]
    return next(iter(marks), ".")


def numbers(name: str, cells: Sequence[str], mark: str) -> np.ndarray:
    """NaN for a cell that holds none. A duration may be [D-]HH:MM:SS."""
    for row, cell in enumerate(cells if "E+" in "".join(cells) else ()):
        if _ROUNDED.fullmatch(cell.strip()):
            raise Unclear(
                row, name, f"is {cell}, which a spreadsheet has rounded; format it as a whole number"
            )
    if mark == ".":
        with contextlib.suppress(ValueError):
            return np.fromiter(map(float, cells), float, len(cells))
    values, thousands = np.full(len(cells), math.nan), ",.".replace(mark, "")
    for row, cell in enumerate(cells):
        cell = _SPACING.sub("", cell.strip()).replace("\u2212", "-")
        if clock := _CLOCK.fullmatch(cell):
            values[row] = np.dot([float(part or 0) for part in clock.groups()], [86400, 3600, 60, 1])
            continue
        try:
            values[row] = float(
                (cell.replace(thousands, "") if _GROUPED[thousands].fullmatch(cell) else cell).replace(
                    mark, "."
                )
            )
        except ValueError:
            if cell[:1].isdigit():
                raise Unclear(
                    row, name, f"is {cell:.60}, which is neither a plain number nor HH:MM:SS"
                ) from None
    return values


def is_calendar(cells: Sequence[str]) -> bool:
    """The first cell with a digit decides for its column."""
    first = _SPACING.sub("", next((cell.strip() for cell in cells if re.search(r"\d", cell)), "0"))
    return not (_NUMBER.fullmatch(first) or _CLOCK.fullmatch(first))


def calendar_times(name: str, cells: Sequence[str], zone: tzinfo | None) -> np.ndarray:
    """As seconds since 1970."""
    values = np.full(len(cells), math.nan)
    for row, cell in enumerate(map(str.strip, cells)):
        try:
            time = datetime.fromisoformat(re.sub(r"[ T](?=\d:)", "T0", cell.replace("/", "-")))
            if not _CALENDAR.match(cell):
                raise ValueError
            values[row] = time.replace(tzinfo=time.tzinfo or zone or UTC).timestamp()
        except ValueError:
            if re.search(r"\d", cell):
                reason = f"is {cell:.60}; write all times as seconds, or all as YYYY-MM-DD HH:MM:SS"
                raise Unclear(row, name, reason) from None
    return values


def refuse_day_numbers(name: str, times: np.ndarray, limits: np.ndarray) -> None:
    """A date without its format is a count of days from 1900. As seconds, all jobs would come at once."""
    known = times[np.isfinite(times)]
    is_in_range = len(known) > 1 and (known % 1).any() and 30_000 < known.min() <= known.max() < 60_000
    if is_in_range and np.ptp(known) < np.nan_to_num(limits).max():
        reason = "looks like a spreadsheet's date; format it as YYYY-MM-DD HH:MM:SS, or count seconds from 0"
        raise Unclear(int(np.isfinite(times).argmax()), name, reason)
