"""A session's records so far, on disk."""

import bisect
import math
import tempfile
from collections.abc import Iterator

from aurora import folders


class Spool:
    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(dir=folders.cache("swap"))  # noqa: SIM115
        # For each chunk: times that none of its rows is after and before, and its place in the file.
        self._chunks: list[tuple[float, float, int, int]] = []
        # No row that is added is later than this.
        self.latest = -math.inf

    def __len__(self) -> int:
        return len(self._chunks)

    def add(self, since: float, chunk: bytes) -> None:
        self._chunks.append((self.latest, since, self._file.seek(0, 2), self._file.write(chunk)))

    def read(self, time: float = -math.inf) -> Iterator[tuple[float, bytes]]:
        """As they were added, but for those that are wholly before a time."""
        for _, since, offset, size in self._chunks[bisect.bisect_left(self._chunks, (time,)) :]:
            self._file.seek(offset)
            yield since, self._file.read(size)

    def close(self) -> None:
        self._file.close()
