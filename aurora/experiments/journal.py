"""The runs that a sweep has made. In a folder they outlast it, so that no run is made twice."""

import contextlib
import itertools
import shutil
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import msgspec

from aurora.experiments.study import Outputs, Row
from aurora.grid.result import MANIFEST, TICKET, Folder, Result, Tables
from aurora.host.disk import SqliteDisk, open_file
from aurora.protocol.core import GridError

FILE = "sweep.sqlite"
FORMAT = 1
# What a sweep may write or would be mistaken for.
_TAKEN = (MANIFEST, TICKET, "failures.txt", "runs.*", "summary.*")

_decode = msgspec.msgpack.Decoder(list[Row]).decode


class Journal:
    keeps_parts = True

    def __init__(
        self, out: Path | None, identity: str, renamed: dict[bytes, bytes], on_failure: Callable[[Row], None]
    ) -> None:
        """`renamed` has the identity and points' keys by the names that an earlier release gave them."""
        self._renamed = renamed
        # By point and replication. A failed run is tried again by the next sweep in the folder.
        self.outputs: dict[bytes, dict[int, Outputs]] = defaultdict(dict)
        self.failures: dict[bytes, dict[int, str]] = defaultdict(dict)
        self.count = 0
        self._on_failure, self._disk, self._batches = on_failure, out and _open(out), itertools.count()
        with contextlib.ExitStack() as stack:
            if out and self._disk:
                stack.callback(self._disk.close)
                self._load(self._disk, out, identity)
            stack.pop_all()

    def _load(self, disk: SqliteDisk, out: Path, identity: str) -> None:
        if (found := int(disk.get("format") or FORMAT)) > FORMAT:
            raise GridError(
                f"{out / FILE} has format {found}, from a later release of Aurora; upgrade this one"
            )
        batches = disk.sizes("batch/")
        if (stored := disk.get("identity")) in self._renamed:
            disk.put("identity", self._renamed[stored])
        if disk.get("identity") != identity.encode():
            if batches:
                raise FileExistsError(
                    f"{out} holds a sweep with other code, files or settings; choose another folder"
                )
            shutil.rmtree((out / TICKET).parent, ignore_errors=True)
            disk.put("identity", identity.encode())
            disk.put("format", b"%d" % FORMAT)
        for key in batches:
            rows = self._take(_decode(disk.get(key) or b""))
            if self._renamed:
                disk.put(key, msgspec.msgpack.encode(rows))
        disk.commit()
        self._batches = itertools.count(len(batches))

    def has(self, point: bytes, replication: int) -> bool:
        return replication in self.outputs[point] or replication in self.failures[point]

    def _take(self, rows: list[Row]) -> list[Row]:
        """Of two copies of a run, the first counts. Returns those that are new and worth keeping."""
        kept = []
        for row in rows:
            row.point = self._renamed.get(row.point, row.point)
            if self.has(row.point, row.replication):
                continue
            self.count += 1
            if isinstance(row.outputs, str):
                self.failures[row.point][row.replication] = row.outputs
                self._on_failure(row)
            else:
                self.outputs[row.point][row.replication] = row.outputs
                kept.append(row)
        return kept

    def keep(self, rows: list[Row]) -> None:
        if (kept := self._take(rows)) and self._disk:
            self._disk.put(f"batch/{next(self._batches)}", msgspec.msgpack.encode(kept))
            self._disk.commit()

    def add(self, since: float, chunk: bytes) -> None:
        self.keep(_decode(chunk))

    def finish(self, finals: list[bytes], end_time: float, events: int, stats: dict[str, float]) -> Result:
        """Of a grid's job, which adds only its statistics to what has come already."""
        return Result(events, "", end_time, {}, Tables(Folder(None), [], {}), stats)

    def close(self) -> None:
        if self._disk:
            self._disk.close()


def _open(out: Path) -> SqliteDisk:
    out.mkdir(parents=True, exist_ok=True)
    for path in () if (out / FILE).exists() else (path for name in _TAKEN for path in out.glob(name)):
        raise FileExistsError(f"{out} holds {path.name}, which is not from a sweep; choose another folder")
    if (disk := open_file(out / FILE)) is None:
        raise FileExistsError(f"another process is running in {out}")
    return disk
