"""A run's result, and the folder that holds it."""

import contextlib
import json
import os
import shutil
import tempfile
import weakref
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import msgspec

from aurora.grid import notebook, summary
from aurora.grid.summary import Level, Tally
from aurora.kernel import shapes
from aurora.kernel.faults import BrokenRule
from aurora.kernel.program import Program, Settings
from aurora.kernel.tables import LEVELS, TRACE, Table, table_of

if TYPE_CHECKING:
    from aurora.grid.parquet import Writer

MANIFEST = "result.json"
# Says which run an unfinished folder belongs to.
TICKET = "checkpoints/run.json"
FORMAT = 1


class Report(msgspec.Struct):
    """What it takes to turn a run's records into a result, without its model. The proxy stores it."""

    settings: Settings
    identity: str
    # The tables that the model could record into, for those that end up with no rows.
    tables: dict[str, str]
    # How many tasks it has, if it is task-parallel.
    tasks: int = 0
    is_sweep: bool = False

    @staticmethod
    def of(program: Program, identity: str) -> "Report":
        tables = {}
        for cls in filter(shapes.is_named_tuple, program.constants.values):
            with contextlib.suppress(BrokenRule):
                tables[cls.__name__] = table_of(cls, program.shapes.classes).text
        return Report(program.settings, identity, tables)


class Folder:
    """Where a run's files go. Without a path, a temporary folder that lasts as long as this object."""

    def __init__(self, path: Path | None) -> None:
        self._path, self._is_temporary = path, path is None

    @property
    def path(self) -> Path:
        if self._path is None:
            self._path = Path(tempfile.mkdtemp(prefix="aurora-"))
            weakref.finalize(self, shutil.rmtree, self._path, ignore_errors=True)
        return self._path

    def __reduce__(self) -> tuple[Any, ...]:
        """A temporary folder may be gone by the time that a pickle is read, so its files go along."""
        if not self._is_temporary:
            return Folder, (self._path,)
        return _refill, ({file.name: file.read_bytes() for file in self.path.iterdir()},)

    def table(self, name: str) -> Path:
        # A class may be called Trace, and some file systems ignore case.
        return self.path / f"{'aurora-' if name in (TRACE, LEVELS) else ''}{name}.parquet"

    def draft(self, name: str) -> Path:
        return self.table(name).with_suffix(".partial")


def _refill(files: dict[str, bytes]) -> Folder:
    folder = Folder(None)
    for name, data in files.items():
        (folder.path / name).write_bytes(data)
    return folder


class Tables(Mapping[str, Any]):
    """A run's tables by name, each read from its Parquet file into a pyarrow Table when asked for."""

    def __init__(self, folder: Folder, names: list[str], blank: dict[str, str]) -> None:
        self._folder, self._names, self._blank = folder, names, blank

    def __getitem__(self, name: str) -> Any:
        from aurora.grid import parquet

        if name in self._names:
            return parquet.read(self.path(name))
        if name in self._blank:
            return parquet.empty(Table.from_text(self._blank[name]))
        raise KeyError(f"{name} (the run recorded {', '.join(self._names) or 'no tables'})")

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __repr__(self) -> str:
        return f"<tables {self._names}>"

    def path(self, name: str) -> Path:
        return self._folder.table(name)


@dataclass(frozen=True)
class Result:
    events: int
    digest: str
    end_time: float
    summary: dict[str, Tally | Level]
    tables: Tables
    stats: dict[str, float]

    def _repr_html_(self) -> str:
        facts = [self.events, self.end_time, self.digest, ", ".join(self.tables)]
        rows = ([name, each.mean, each.min, each.max] for name, each in self.summary.items())
        statistics = notebook.table(["Statistic", "Mean", "Min", "Max"], rows) if self.summary else ""
        return notebook.table(["Events", "End time", "Digest", "Tables"], [facts]) + statistics


def owner_of(out: Path) -> object:
    """The identity of the run that a folder is from, "" if that cannot be told, and None if there is none."""
    for path in (path for path in (out / MANIFEST, out / TICKET) if path.exists()):
        with contextlib.suppress(ValueError, LookupError, TypeError):
            return json.loads(path.read_bytes())["run"] or ""
        return ""
    return "" if any(out.glob("*.parquet")) or any(out.glob("unit-*")) else None


def claim(out: Path, identity: str) -> None:
    """Take a folder for a run, unless that could overwrite another run's results."""
    out.mkdir(parents=True, exist_ok=True)
    if (owner := owner_of(out)) is None or (owner and owner == identity):
        return
    what = "checkpoints" if (out / TICKET).exists() and not (out / MANIFEST).exists() else "results"
    raise FileExistsError(
        f"{out} holds the {what} of a run with other code, values or settings; choose another folder"
    )


def write_manifest(out: Path, identity: str, result: Result) -> None:
    manifest = {"format": FORMAT, "run": identity, **vars(result)}
    manifest["tables"] = {name: result.tables.path(name).name for name in result.tables}
    (out / MANIFEST).write_bytes(msgspec.json.format(msgspec.json.encode(manifest)) + b"\n")


class Adding(Protocol):
    def add(self, since: float, chunk: bytes) -> None: ...


class Collecting(Adding, Protocol):
    # Whether what a failed run has published is of use.
    keeps_parts: bool

    def finish(
        self, finals: list[bytes], end_time: float, events: int, stats: dict[str, float]
    ) -> Result: ...
    def close(self) -> None: ...


class Collector:
    """Takes a run's chunks of records as they come, and makes its result."""

    keeps_parts = False

    def __init__(self, report: Report, out: str | os.PathLike[str] | None) -> None:
        self._report, self._out = report, None if out is None else Path(out).absolute()
        self._folder = Folder(self._out)
        self._writer: Writer | None = None
        self._is_new = self._out is not None and not self._out.exists()
        if self._out:
            claim(self._out, report.identity)

    def _open(self) -> "Writer":
        # Most of a short run's time would go on importing pyarrow.
        from aurora.grid.parquet import Writer

        self._writer = self._writer or Writer(self._folder.draft)
        return self._writer

    def add(self, since: float, chunk: bytes) -> None:
        self._open().add(since, chunk)

    def finish(self, finals: list[bytes], end_time: float, events: int, stats: dict[str, float]) -> Result:
        settings = self._report.settings
        digest, statistics = summary.merge(finals, max(settings.warmup, settings.start), end_time)
        names = self._open().finish(settings, end_time) if self._writer or settings.sample_every else []
        result = Result(
            events, digest, end_time, statistics, Tables(self._folder, names, self._report.tables), stats
        )
        if self._out:
            write_manifest(self._out, self._report.identity, result)
        for name in names:
            self._folder.draft(name).replace(self._folder.table(name))
        return result

    def close(self) -> None:
        """Remove what an unfinished run has written."""
        if self._writer:
            for name in self._writer.close():
                self._folder.draft(name).unlink(missing_ok=True)
        if self._out and self._is_new and not any(self._out.iterdir()):
            self._out.rmdir()
