"""A copy of what a worker prints, for the run's log."""

import io
import sys
from collections.abc import Callable
from typing import Any

from aurora.protocol.messages import MOST_PRINTED


class _Tee(io.FileIO):
    def __init__(self, descriptor: int, tail: bytearray) -> None:
        super().__init__(descriptor, "w", closefd=False)
        self._tail = tail

    def write(self, data: Any) -> int:
        self._tail += data
        del self._tail[:-MOST_PRINTED]
        return super().write(data)


def copy_streams() -> Callable[[], str]:
    """Returns a function that takes the latest whole lines."""
    tail = bytearray()
    for name in ("stdout", "stderr"):
        if stream := getattr(sys, name):
            tee = io.TextIOWrapper(_Tee(stream.fileno(), tail), "utf-8", stream.errors, write_through=True)
            setattr(sys, name, tee)

    def take() -> str:
        lines = tail[: tail.rfind(b"\n") + 1]
        del tail[: len(lines)]
        return lines.decode(errors="replace")

    return take
