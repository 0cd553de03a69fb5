"""Traces of jobs, in CSV or the Standard Workload Format."""

import array
import csv
import gzip
import io
import itertools
import math
import os
import re
import zlib
import zoneinfo
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import tzinfo
from pathlib import Path

import numpy as np

from aurora.batch import cells, rules

MOST_BYTES = 1 << 30
# A title and notes may come before the header.
HEADER_WITHIN = 50
LINES_NAMED = 10
# For each meaning, its names; the first that a file has counts.
NAMES = {
    "submit": ("job_submit_time", "submit_time"),
    "nodes": ("num_nodes",),
    "limit": ("time_limit", "timelimit", "walltime"),
    "run": ("actual_run_time", "actual_runtime", "duration", "actual_duration", "run_time"),
    "begin": ("begin_time",),
    "end": ("end_time",),
}
SWF_FIELDS = 18
# The fields that are passed on, counting from 1.
SWF_KEPT = {"job_number": 1, "user": 12, "group": 13, "q_id": 15}


@dataclass
class Trace:
    """Valid jobs, in order of submit time, and otherwise of the file."""

    submit: np.ndarray
    nodes: np.ndarray
    limit: np.ndarray
    run: np.ndarray
    # Recorded starts, if it is to be replayed.
    begin: np.ndarray | None
    # The file's own columns by name, for these jobs.
    columns: list[tuple[str, Sequence[str | float]]]
    # The line of each row that was left out, and why.
    skipped: list[tuple[int, str]]
    # Whether `run` holds the "actual" run times, or the "limit".
    run_time: str = "actual"
    # If the file says.
    machine_nodes: int | None = None

    def __len__(self) -> int:
        return len(self.submit)

    def column(self, name: str) -> Sequence[str | float]:
        """Empty if the file has none of that name."""
        return next((values for each, values in self.columns if _fold(each) == name), ())

    def describe_skipped(self) -> str:
        by_reason = defaultdict(list)
        for line, reason in self.skipped:
            by_reason[reason].append(str(line))
        text = f"skipped {len(self.skipped):,} of {len(self.skipped) + len(self):,} rows"
        for reason, lines in by_reason.items():
            more = f" and {len(lines) - LINES_NAMED:,} more" * (len(lines) > LINES_NAMED)
            text += f"\n  line {', '.join(lines[:LINES_NAMED])}{more}: {reason}"
        return text


@dataclass
class _Rows:
    lines: list[int] = field(default_factory=list)
    values: dict[str, np.ndarray] = field(default_factory=dict)
    columns: list[tuple[str, Sequence[str | float]]] = field(default_factory=list)
    skipped: list[tuple[int, str]] = field(default_factory=list)
    machine_nodes: int | None = None


def zone_of(name: str | None) -> tzinfo | None:
    try:
        return zoneinfo.ZoneInfo(name) if name else None
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError(f"Unknown timezone {name!r:.60}; give one such as Europe/Stockholm") from None


def read_trace(
    path: str | os.PathLike[str],
    run_time: str | None = "actual",
    timezone: str | None = None,
    replay: bool = True,
) -> Trace:
    """Read a .swf file, or any other as CSV; either may end in .gz.

    run_time: "actual" or "limit". None takes the actual ones if the file has them.
    timezone: that of calendar times with no offset. By default, UTC.
    replay: whether to keep to a schedule that the file records in begin_time and end_time.
    """
    if run_time not in ("actual", "limit", None):
        raise ValueError(f"Unknown run_time_mode {run_time!r:.60}; it can be actual or limit")
    name, zone = Path(path).name, zone_of(timezone)
    is_swf = ".swf" in name.lower()
    try:
        with (gzip.open if name.lower().endswith(".gz") else open)(path, "rb") as file:
            if len(data := file.read(MOST_BYTES + 1)) > MOST_BYTES:
                raise ValueError(f"a trace has at most {MOST_BYTES >> 20:,} MiB")
        lines = io.StringIO(
            data.decode("utf-8-sig", "replace" if is_swf else "strict"), newline=None
        ).readlines()
        rows = _read_swf(lines) if is_swf else _read_csv(lines, zone, replay)
        return _valid(rows, run_time, replay)
    except UnicodeDecodeError:
        raise ValueError(f"{name} is not UTF-8 text; in a spreadsheet, save it as CSV UTF-8") from None
    except (ValueError, csv.Error, gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(f"{name}: {error}") from None


def _fold(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


def _find_header(lines: list[str]) -> tuple[int, str, list[str]]:
    """Its index, the separator and the names."""
    known = {name for names in NAMES.values() for name in names}
    options = [
        (at, mark, next(csv.reader([line], delimiter=mark, skipinitialspace=True), []))
        for (at, line), mark in itertools.product(enumerate(lines[:HEADER_WITHIN]), ",;\t|")
    ]
    best = max(
        options, key=lambda option: len(known.intersection(map(_fold, option[2]))), default=(0, ",", [])
    )
    for meaning in ("submit", "nodes", "limit"):
        if set(NAMES[meaning]).isdisjoint(map(_fold, best[2])):
            raise ValueError(f"it needs a header with a column {' or '.join(NAMES[meaning])}")
    return best


def _read_csv(lines: list[str], zone: tzinfo | None, replay: bool) -> _Rows:
    first, mark, header = _find_header(lines)
    while not header[-1].strip():
        header.pop()
    reader = csv.reader(lines[first + 1 :], delimiter=mark, skipinitialspace=mark != "\t", strict=True)
    # One flat list, since the garbage collector would walk a list for each row again and again.
    rows, table, width = _Rows(), list[str](), len(header)
    try:
        for row in reader:
            if len(row) != width and "".join(row[width:]).strip():
                rows.skipped.append((first + 1 + reader.line_num, "it has more cells than the header"))
            elif row and (row[0].strip() or "".join(row).strip()):
                table += row if len(row) == width else (row + [""] * width)[:width]
                rows.lines.append(first + 1 + reader.line_num)
    except csv.Error as error:
        raise ValueError(
            f"a quotation mark after line {(rows.lines or [first + 1])[-1]} is out of place: {error}"
        ) from None
    columns, folded = [tuple(table[at::width]) for at in range(width)], list(map(_fold, header))
    rows.columns = [
        (name.strip(), column) for name, column in zip(header, columns, strict=True) if name.strip()
    ]

    found = {}
    for meaning, names in NAMES.items():
        if name := next((name for name in names if name in folded), None):
            column, *twins = (column for each, column in zip(folded, columns, strict=True) if each == name)
            if any(twin != column for twin in twins):
                raise ValueError(f"it has two columns called {name}")
            found[meaning] = name
    if replay and ("begin" in found) != ("end" in found):
        raise ValueError("it needs both begin_time and end_time, or neither")
    texts: dict[str, Sequence[str]] = {name: columns[folded.index(name)] for name in found.values()}
    try:
        decimals = cells.decimal_mark(texts, mark == ";")
        for meaning, name in found.items():
            if meaning in ("submit", "begin", "end") and cells.is_calendar(texts[name]):
                rows.values[meaning] = cells.calendar_times(name, texts[name], zone)
            else:
                rows.values[meaning] = cells.numbers(name, texts[name], decimals)
        cells.refuse_day_numbers(found["submit"], rows.values["submit"], rows.values["limit"])
    except cells.Unclear as error:
        raise ValueError(f"on line {rows.lines[error.row]}, {error.column} {error}") from None
    return rows


def _read_swf(lines: list[str]) -> _Rows:
    rows, header, table = _Rows(), dict[str, float](), array.array("d")
    for number, line in enumerate(lines, 1):
        if line.lstrip().startswith(";"):
            if fact := re.match(r"\s*;\s*(MaxNodes|MaxProcs|UnixStartTime)\s*:\s*(\d+)", line, re.IGNORECASE):
                header[fact[1].lower()] = float(fact[2])
        elif words := line.split():
            try:
                if len(words) != SWF_FIELDS:
                    raise ValueError
                table.fromlist(list(map(float, words)))
                rows.lines.append(number)
            except ValueError:
                rows.skipped.append((number, f"it is not {SWF_FIELDS} numbers"))
    fields = dict(enumerate(np.array(table).reshape(-1, SWF_FIELDS).T, 1))
    nodes, processors = header.get("maxnodes"), header.get("maxprocs")
    limit = np.ceil(np.where(fields[9] > 0, fields[9], fields[4]))
    rows.machine_nodes = int(nodes or processors or 0) or None
    rows.values = {
        "submit": np.where(fields[2] < 0, math.nan, fields[2] + header.get("unixstarttime", 0)),
        "nodes": np.ceil(fields[5] * nodes / processors if nodes and processors else fields[5]),
        # So that a job that never ran is left out, whichever run time is wanted.
        "limit": np.where(fields[4] > 0, limit, math.nan),
        "run": np.minimum(fields[4], limit),
    }
    rows.skipped += [(rows.lines[at], "it has no run time") for at in np.flatnonzero(~(fields[4] > 0))]
    rows.columns = [(NAMES[meaning][0], values.tolist()) for meaning, values in rows.values.items()]
    rows.columns += [(name, fields[number].tolist()) for name, number in SWF_KEPT.items()]
    return rows


def _valid(rows: _Rows, run_time: str | None, replay: bool) -> Trace:
    values, has_history = rows.values, rows.values.keys() >= {"begin", "end"}
    submit, nodes, limit = values["submit"], values["nodes"], values["limit"]
    begin, extra = values["begin"] if has_history and replay else None, []
    if begin is not None or (has_history and run_time != "limit" and "run" not in values):
        run = values["end"] - values["begin"]
        # A real job may overrun its limit a little.
        limit = np.maximum(limit, np.ceil(run))
        extra = [(values["begin"] >= submit, "begin_time must not be before submit_time")]
    elif run_time == "actual" and "run" not in values:
        raise ValueError(f'it has no column {NAMES["run"][0]}; to run jobs for their limits, choose "limit"')
    else:
        run = limit if run_time == "limit" else values.get("run", limit)
    is_valid, skipped = np.ones(len(submit), bool), dict(rows.skipped)
    for is_kept, rule in (*rules.checks(submit, nodes, limit, run), *extra):
        for at in np.flatnonzero(is_valid & ~is_kept).tolist():
            skipped.setdefault(rows.lines[at], rule)
        is_valid &= is_kept
    if skipped and not is_valid.any():
        raise ValueError("it has no valid job; on line {}, {}".format(*min(skipped.items())))
    if not len(submit):
        raise ValueError("it has no jobs")
    if is_valid.sum() > rules.MOST_JOBS:
        raise ValueError(f"a trace has at most {rules.MOST_JOBS:,} jobs")
    order = np.flatnonzero(is_valid)[np.argsort(submit[is_valid], kind="stable")]
    is_whole = np.array_equal(order, np.arange(len(submit)))
    columns = [(name, c if is_whole else [c[at] for at in order.tolist()]) for name, c in rows.columns]
    begin = None if begin is None else begin[order]
    jobs = submit[order], nodes[order].astype(np.int64), limit[order], run[order]
    return Trace(
        *jobs,
        begin,
        columns,
        sorted(skipped.items()),
        "limit" if run is limit else "actual",
        rows.machine_nodes,
    )
