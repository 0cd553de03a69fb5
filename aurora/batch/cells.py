"""Numbers and times, as spreadsheets write them in the cells of a trace."""

import contextlib
import math
import re
from collections.abc import Sequence
from datetime import UTC, datetime, tzinfo

import numpy as np

_OTHER = {",": ".", ".": ","}
# Digits in threes, which is also how a number with three decimals looks.
_GROUPED = {
    mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+(\{other}\d+)?") for mark, other in _OTHER.items()
}
_NUMBER = re.compile(r"[+-]?[\d.,]*\d[\d.,]*([eE][+-]?\d+)?")
_SPACING = re.compile(r"(?<=\d)[ '\u2019\u00a0\u202f](?=\d{3}(?!\d))")
_ROUNDED = re.compile(r"\d([.,]\d{1,5})?E\+(0[7-9]|[1-9]\d)")
_CLOCK = re.compile(r"(?:(\d+)-)?(\d+):([0-5]\d):([0-5]\d)")
_SHORT_HOUR = re.compile(r"[ T](?=\d:)")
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
        for raw in dict.fromkeys(cells) if "," in joined or (is_comma_likely and "." in joined) else ():
            if not _NUMBER.fullmatch(cell := _SPACING.sub("", raw.strip())) or cell.isdigit():
                continue
            is_single = cell.count(".") + cell.count(",") == 1
            groups = next((mark for mark in ",." if _GROUPED[mark].fullmatch(cell)), None)
            if groups and is_single:
                if not doubt and (groups == "," or is_comma_likely):
                    reason = f"is {cell}, which may have decimals or thousands; save it without separators"
                    doubt = Unclear(cells.index(raw), name, reason)
            elif groups or is_single:
                mark = _OTHER[groups] if groups else "," if "," in cell else "."
                if mark not in marks:
                    reason = f"is {cell}, but other numbers have another decimal mark"
                    marks[mark] = Unclear(cells.index(raw), name, reason)
    if len(marks) > 1:
        raise list(marks.values())[1]
    if doubt and not marks:
        raise doubt
    return next(iter(marks), ".")


def _number(cell: str, mark: str) -> float:
    if clock := _CLOCK.fullmatch(cell):
        days, hours, minutes, seconds = map(float, clock.groups("0"))
        return 86400 * days + 3600 * hours + 60 * minutes + seconds
    if _GROUPED[_OTHER[mark]].fullmatch(cell):
        cell = cell.replace(_OTHER[mark], "")
    return float(cell.replace(mark, "."))


def numbers(name: str, cells: Sequence[str], mark: str) -> np.ndarray:
    """NaN for a cell that holds none. A duration may be [D-]HH:MM:SS."""
    joined = "".join(cells)
    for row, cell in enumerate(cells if "E+" in joined else ()):
        if _ROUNDED.fullmatch(cell.strip()):
            raise Unclear(
                row, name, f"is {cell}, which a spreadsheet has rounded; format it as a whole number"
            )
    if mark == "." or "." not in joined:
        with contextlib.suppress(ValueError):
            return np.fromiter(map(float, cells), float, len(cells))
    values = dict.fromkeys(cells, math.nan)
    for raw in values:
        cell = _SPACING.sub("", raw.strip()).replace("\u2212", "-")
        try:
            values[raw] = _number(cell, mark)
        except ValueError:
            if cell[:1].isdigit():
                reason = f"is {cell:.60}, which is neither a plain number nor HH:MM:SS"
                raise Unclear(cells.index(raw), name, reason) from None
    return np.fromiter(map(values.__getitem__, cells), float, len(cells))


def is_calendar(cells: Sequence[str]) -> bool:
    """The first cell with a digit decides for its column."""
    first = _SPACING.sub("", next((cell.strip() for cell in cells if re.search(r"\d", cell)), "0"))
    return not (_NUMBER.fullmatch(first) or _CLOCK.fullmatch(first))


def calendar_times(name: str, cells: Sequence[str], zone: tzinfo | None) -> np.ndarray:
    """As seconds since 1970."""
    values = np.full(len(cells), math.nan)
    for row, cell in enumerate(map(str.strip, cells)):
        try:
            time = datetime.fromisoformat(_SHORT_HOUR.sub("T0", cell.replace("/", "-")))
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
