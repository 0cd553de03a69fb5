"""How fast this machine runs Python, after the manner of Whetstone and Dhrystone.

A score is thousands of passes of a fixed loop per second of processor time, so a busy machine
scores about as an idle one does.
"""

import contextlib
import hashlib
import math
import platform
import sys
import time
from collections.abc import Callable

from aurora import folders

SECONDS = 0.1


def whetstone(passes: int) -> None:
    """Floating-point arithmetic, array elements and the maths library."""
    x, cells = 0.5, [1.0, -1.0, -1.0, -1.0]
    for _ in range(passes):
        for index in range(4):
            cells[index] = (cells[0] + cells[1] - cells[2] + cells[3] + x) * 0.2499
        x = math.atan(2.0 * math.sin(x) * math.cos(x) / (1.0 + cells[0] ** 2)) + 0.5
        x = math.sqrt(math.exp(math.log(x) / 1.5))


def dhrystone(passes: int) -> None:
    """Integers, branches, calls, records and strings."""

    def step(record: dict[str, int], word: str) -> int:
        record["count"] += len(word) if word < "n" else 1
        return record["count"] * 7 // 3 % 11

    record, words = {"count": 0}, ("aurora", "borealis", "unit", "window")
    for number in range(passes):
        copy = dict(record)
        for word in words:
            record["count"] = step(copy, word + words[number & 3])


def score(benchmark: Callable[[int], None], seconds: float = SECONDS) -> float:
    """Measured once for each machine, interpreter and length of time."""
    key = repr((benchmark.__name__, seconds, platform.node(), platform.machine(), sys.version))
    path = folders.cache("scores") / hashlib.sha256(key.encode()).hexdigest()
    with contextlib.suppress(OSError, ValueError):
        return float(path.read_text())
    thousands, began_at = 0, time.thread_time()
    while (spent := time.thread_time() - began_at) < seconds:
        benchmark(1000)
        thousands += 1
    result = round(thousands / spent)
    with contextlib.suppress(OSError):
        folders.write_whole(path, str(result).encode())
    return result
