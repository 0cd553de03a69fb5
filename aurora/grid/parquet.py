"""Chunks of records into sorted Parquet files, in bounded memory."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from aurora.kernel.program import Settings
from aurora.kernel.recording import Records
from aurora.kernel.tables import LEVELS, Table
from aurora.model.errors import ModelError

ROW_GROUP_BYTES = 16 << 20
_TYPES = {
    "int": pa.int64(),
    "float": pa.float64(),
    "bool": pa.bool_(),
    "str": pa.string(),
    "bytes": pa.binary(),
}


def _arrow_type(name: str) -> Any:
    name = name.removesuffix("?")
    return pa.list_(_arrow_type(name[:-2])) if name.endswith("[]") else _TYPES[name]


def schema_of(table: Table) -> Any:
    columns = {"time": "float", "lp": "int", **table.columns}
    return pa.schema([(name, _arrow_type(type_)) for name, type_ in columns.items()])


def read(path: Path) -> Any:
    with pq.ParquetFile(path) as file:
        return file.read()


def empty(table: Table) -> Any:
    return pa.Table.from_batches([], schema_of(table))


def _from_words(words: np.ndarray, type_: Any) -> Any:
    # pa.array() would import pandas, where that is installed.
    data = np.packbits(words, bitorder="little") if type_ == pa.bool_() else np.ascontiguousarray(words)
    return pa.Array.from_buffers(type_, len(words), [None, pa.py_buffer(data)])


def _numbers(rows: Any, column: int, dtype: type) -> np.ndarray:
    parts = rows.column(column).chunks
    return np.concatenate([np.frombuffer(p.buffers()[1], dtype, len(p), 8 * p.offset) for p in parts])


def _batches(records: Records) -> Iterator[tuple[Table, Any]]:
    for text, data in records.words.items():
        schema = schema_of(table := Table.from_text(text))
        words = np.frombuffer(data, np.int64).reshape(-1, len(schema))
        columns = [_from_words(words[:, index], field.type) for index, field in enumerate(schema)]
        yield table, pa.RecordBatch.from_arrays(columns, schema=schema)
    for text, rows in records.rows.items():
        schema = schema_of(table := Table.from_text(text))
        columns = [pa.array([row[index] for row in rows], field.type) for index, field in enumerate(schema)]
        yield table, pa.RecordBatch.from_arrays(columns, schema=schema)


def _in_order(batches: list[Any], before: float) -> tuple[Any, int]:
    """The rows by time and LP, and how many of them are before a time."""
    rows = pa.Table.from_batches(batches)
    times = _numbers(rows, 0, np.float64)
    if not (times[1:] > times[:-1]).all():
        order = np.argsort(times, kind="stable")
        if (np.diff(times[order]) == 0).any():
            order = np.lexsort((_numbers(rows, 1, np.int64), times))
        rows, times = rows.take(_from_words(order, pa.int64())), times[order]
    return rows, int(np.searchsorted(times, before))


def extract(chunks: Iterable[bytes], name: str, since: float) -> Any:
    """One table's rows from a time on, or None if the chunks have no such table."""
    records = (msgspec.msgpack.decode(chunk, type=Records) for chunk in chunks)
    if not (batches := [batch for each in records for table, batch in _batches(each) if table.name == name]):
        return None
    rows, early = _in_order(batches, since)
    return rows[early:]


class _Stream:
    """One table. Rows wait here until no earlier one can come."""

    def __init__(self, table: Table, path: Path) -> None:
        self.table, schema = table, schema_of(table)
        self.writer = pq.ParquetWriter(
            path,
            schema,
            # Floats seldom repeat. Delta encoding would suit ints better, but fastparquet misreads it.
            use_dictionary=[field.name for field in schema if field.type != pa.float64()],
            dictionary_pagesize_limit=64 << 10,
            write_statistics=["time", "lp"],
            # Snappy is slow to give up on random floats, and could not keep pace with a compiled model.
            compression="lz4",
        )
        self.waiting: list[Any] = []
        self.size = 0
        self.flush_at = ROW_GROUP_BYTES

    def add(self, batch: Any) -> None:
        self.waiting.append(batch)
        self.size += batch.nbytes

    def take(self, before: float) -> Any:
        rows, ready = _in_order(self.waiting, before)
        self.waiting = [batch for batch in rows[ready:].to_batches() if len(batch)]
        self.size = sum(batch.nbytes for batch in self.waiting)
        self.flush_at = max(ROW_GROUP_BYTES, 2 * self.size)
        return rows[:ready]


class Writer:
    """It encodes one row group, on a thread of its own, while the run makes the next."""

    def __init__(self, path_of: Callable[[str], Path]) -> None:
        self._path_of = path_of
        self._streams: dict[str, _Stream] = {}
        self._changes: dict[str, dict[int, int]] = defaultdict(lambda: defaultdict(int))
        self._thread = ThreadPoolExecutor(1, "aurora records")
        self._last: Future[None] = self._thread.submit(lambda: None)

    def add(self, since: float, chunk: bytes) -> None:
        for stream in self._streams.values():
            if stream.size > stream.flush_at:
                self._flush(stream, since)
        records = msgspec.msgpack.decode(chunk, type=Records)
        for table, batch in _batches(records):
            self._stream(table).add(batch)
        for sample, name, change in records.changes:
            self._changes[name][sample] += int(change, 16)

    def _flush(self, stream: _Stream, before: float) -> None:
        if stream.waiting and len(rows := stream.take(before)):
            self._last.result()
            self._last = self._thread.submit(stream.writer.write_table, rows)

    def _stream(self, table: Table) -> _Stream:
        if table.name not in self._streams:
            self._streams[table.name] = _Stream(table, self._path_of(table.name))
        if self._streams[table.name].table.text != table.text:
            raise ModelError(
                f"two classes with different columns record into the table {table.name}; rename one"
            )
        return self._streams[table.name]

    def finish(self, settings: Settings, end_time: float) -> list[str]:
        """Write what is left, and return the tables' names."""
        for stream in self._streams.values():
            self._flush(stream, math.inf)
        self._last.result()
        names = self.close()
        if settings.sample_every is None:
            return names
        last = settings.sample_at(end_time)
        times = np.append(settings.start + np.arange(last) * settings.sample_every, end_time)
        columns = {"time": times}
        for name in sorted(self._changes):
            columns["time (level)" if name == "time" else name] = self._totals(name, len(times))
        arrays = [_from_words(column, pa.float64()) for column in columns.values()]
        pq.write_table(pa.Table.from_arrays(arrays, list(columns)), self._path_of(LEVELS))
        return [*names, LEVELS]

    def _totals(self, level: str, count: int) -> np.ndarray:
        samples, totals, exact = [0], [0.0], 0
        for sample, change in sorted(self._changes[level].items()):
            exact += change
            samples.append(sample)
            totals.append(exact / 2**1074)
        return np.array(totals)[np.searchsorted(samples, np.arange(count), side="right") - 1]

    def close(self) -> list[str]:
        self._thread.shutdown()
        for stream in self._streams.values():
            stream.writer.close()
        return sorted(self._streams)
