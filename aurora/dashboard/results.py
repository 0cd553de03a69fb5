"""Finished runs' results, fetched for previews, plots and downloads."""

import contextlib
import math
import secrets
import shutil
import threading
import zipfile
from concurrent.futures import Future, wait
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from aurora.grid import sheets
from aurora.grid.handle import Run
from aurora.grid.result import Result
from aurora.grid.submitter import RunFailed
from aurora.host.addresses import BrokerAddress
from aurora.protocol.messages import Story

RESULTS_KEPT, PATIENCE_SECONDS = 4, 1.0
PREVIEW_ROWS, MOST_LISTED, LONGEST_CELL, BINS = 50, 200, 200, 300


class Fetched:
    def __init__(self, run: Run, folder: Path, keeps_parts: bool) -> None:
        self.folder, self._lock = folder, threading.Lock()
        self._result: Result | None = None
        with contextlib.suppress(*[RunFailed] * keeps_parts):
            self._result = run.result(folder / "result")
        self._files = sorted(path for path in (folder / "result").rglob("*") if path.is_file())

    def describe(self) -> dict[str, Any]:
        result = self._result
        names = [path.relative_to(self.folder / "result").as_posix() for path in self._files]
        summary = list(result.summary.items()) if result else []
        return {
            "digest": result and result.digest,
            "summary": [{"name": name, **vars(each)} for name, each in summary[:MOST_LISTED]],
            "tables": list(result.tables) if result else [],
            "files": names[:MOST_LISTED],
            "file_count": len(names),
        }

    def _table(self, name: str) -> Path:
        if self._result is None or name not in self._result.tables:
            raise ValueError(f"the run has no table {name}")
        return self._result.tables.path(name)

    def preview(self, table: str) -> dict[str, Any]:
        with pq.ParquetFile(self._table(table)) as file:
            batch = next(file.iter_batches(PREVIEW_ROWS), None)
            columns = (
                [[_cell(value) for value in column.to_pylist()] for column in batch.columns] if batch else []
            )
            return {
                "count": file.metadata.num_rows,
                "columns": file.schema_arrow.names,
                "numeric": [field.name for field in file.schema_arrow if pa.types.is_primitive(field.type)],
                "rows": list(zip(*columns, strict=True)),
            }

    def plot(self, table: str, column: str) -> list[list[float]]:
        """For equal stretches of time: the mean time, and the least, mean and greatest value."""
        if column not in self.preview(table)["numeric"] or self._result is None:
            raise ValueError(f"{table} has no column of numbers called {column}")
        counts, times, sums = np.zeros((3, BINS + 1))
        lows, highs, first = np.full(BINS + 1, math.inf), np.full(BINS + 1, -math.inf), math.inf
        with pq.ParquetFile(self._table(table)) as file:
            for batch in file.iter_batches(columns=list({"time", column})):
                x, y = (
                    batch[name].cast(pa.float64(), safe=False).to_numpy(False) for name in ("time", column)
                )
                first, known = min(first, x[0]), np.isfinite(y)
                bins = (
                    ((x[known] - first) / ((self._result.end_time - first) or 1) * BINS)
                    .astype(int)
                    .clip(0, BINS)
                )
                for total, weights in ((counts, None), (times, x[known]), (sums, y[known])):
                    total += np.bincount(bins, weights, BINS + 1)
                np.minimum.at(lows, bins, y[known])
                np.maximum.at(highs, bins, y[known])
        held = np.maximum(counts, 1)
        return np.column_stack([times / held, lows, sums / held, highs])[counts > 0].tolist()  # type: ignore[no-any-return]

    def file(self, kind: str, table: str) -> Path:
        """A table as "parquet" or "csv", or everything as "zip"."""
        if kind == "parquet":
            return self._table(table)
        with self._lock:
            path = self._table(table).with_suffix(".csv") if kind == "csv" else self.folder / "results.zip"
            if not path.exists():
                try:
                    sheets.from_parquet(self._table(table)) if kind == "csv" else self._zip(path)
                except OSError:
                    path.unlink(missing_ok=True)
                    raise
        return path

    def _zip(self, path: Path) -> None:
        with zipfile.ZipFile(path, "w") as archive:
            for file in self._files:
                archive.write(file, file.relative_to(self.folder / "result"))


def _cell(value: Any) -> Any:
    """JSON has no NaN, and JavaScript no large integers."""
    is_exact = type(value) in (int, float) and abs(value) < 2**53
    return value if is_exact or value is None else str(value)[:LONGEST_CELL]


class Pending(Exception):
    """Ask again."""


class Larder:
    """The results that were last asked for, by the runs' tokens.

    Each is fetched on a thread and a connection of its own. A fetch outwaits an absent store and writes
    large files, and neither may hold up a request.
    """

    def __init__(self, broker: BrokerAddress, folder: Path) -> None:
        self._broker, self._folder, self._lock = broker, folder, threading.Lock()
        self._kept: dict[str, Future[Fetched]] = {}

    def _begin(self, run: Run, is_partial: bool) -> Future[Fetched]:
        future, folder = Future[Fetched](), self._folder / secrets.token_hex(8)

        def fetch() -> None:
            try:
                future.set_result(Fetched(run, folder, is_partial))
            except Exception as error:
                shutil.rmtree(folder, ignore_errors=True)
                future.set_exception(error)

        threading.Thread(target=fetch, name="aurora results", daemon=True).start()
        return future

    def fetch(self, story: Story) -> Fetched:
        run = Run(story.standing.id, self._broker)
        is_partial = story.standing.is_tasks and story.standing.state in ("failed", "cancelled")
        if story.standing.state != "finished" and not is_partial:
            raise ValueError(f"the run has no results, since it is {story.standing.state}")
        with self._lock:
            known = self._kept.pop(story.run, None)
            future = self._kept[story.run] = known or self._begin(run, is_partial)
            for token in [token for token, each in self._kept.items() if each.done()][:-RESULTS_KEPT]:
                if not (old := self._kept.pop(token)).exception():
                    shutil.rmtree(old.result().folder, ignore_errors=True)
        if not wait([future], PATIENCE_SECONDS).done:
            raise Pending
        # The cache may have been emptied.
        if future.exception() or not future.result().folder.exists():
            with self._lock:
                self._kept.pop(story.run, None)
            raise future.exception() or Pending
        return future.result()
