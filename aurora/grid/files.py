"""The output files of a task-parallel run, in a folder for each unit."""

import hashlib
from pathlib import Path

import msgspec

from aurora.grid.result import Folder, Report, Result, Tables, claim, write_manifest
from aurora.model.tasks import LOG, portable, stays_inside
from aurora.protocol.core import GridError


class FileCollector:
    keeps_parts = True

    def __init__(self, report: Report, out: Path) -> None:
        self._report, self._out = report, out.absolute()
        self._digests: dict[int, bytes] = {}
        claim(self._out, report.identity)

    def add(self, since: float, chunk: bytes) -> None:
        unit, files, log = msgspec.msgpack.decode(chunk, type=tuple[int, dict[str, bytes], bytes])
        folder = self._out / f"unit-{unit:0{len(str(self._report.tasks - 1))}}"
        folder.mkdir(exist_ok=True)
        for name, data in (({LOG: log} if log else {}) | files).items():
            if not stays_inside(name) or name != portable(name):
                raise GridError(
                    f"unit {unit} has an output file whose name is not safe on every system: {name!r}"
                )
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(data)
        self._digests[unit] = hashlib.sha256(msgspec.msgpack.encode(files, order="sorted")).digest()

    def finish(self, finals: list[bytes], end_time: float, events: int, stats: dict[str, float]) -> Result:
        digest = hashlib.sha256(b"".join(digest for _, digest in sorted(self._digests.items())))
        result = Result(
            events, digest.hexdigest()[:32], end_time, {}, Tables(Folder(self._out), [], {}), stats
        )
        write_manifest(self._out, self._report.identity, result)
        return result

    def close(self) -> None:
        if not any(self._out.iterdir()):
            self._out.rmdir()
