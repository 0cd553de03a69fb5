"""Keeping the cache small."""

import contextlib
import math
import shutil
import time
from pathlib import Path

from aurora import folders
from aurora.protocol.runs import MIB

USUAL_BYTES = 4096 * MIB
STALE_SECONDS, PAUSE_SECONDS = 30 * 86400.0, 600.0
# Another client on this machine may be about to use what is as fresh as this.
FRESH_SECONDS = 600.0
# Tasks' folders may be in use for as long as they last, so only age removes them.
BY_SIZE, BY_AGE = ("code", "files", "native", "environments"), ("tasks",)


def _survey(item: Path) -> tuple[float, int, Path]:
    """When it was last used, and its size."""
    used_at, size = 0.0, 0
    with contextlib.suppress(OSError):
        used_at = item.lstat().st_mtime
        for stat in (path.lstat() for path in (item, *item.rglob("*")) if path.is_file()):
            used_at, size = max(used_at, stat.st_atime, stat.st_mtime), size + stat.st_size
    return used_at, size, item


def _remove(item: Path) -> None:
    """A folder is renamed first, so that none is ever found with half of its files."""
    with contextlib.suppress(OSError):
        shutil.rmtree(item.rename(item.with_suffix(".pruned"))) if item.is_dir() else item.unlink()


def prune(most_bytes: int) -> None:
    """Remove what is stale, and then what was used longest ago until the rest fits."""
    now, kept = time.time(), 0
    items = [_survey(item) for section in (*BY_SIZE, *BY_AGE) for item in folders.cache(section).iterdir()]
    for used_at, size, item in sorted(items, reverse=True):
        is_counted = item.parent.name in BY_SIZE
        kept += size * is_counted
        if now - used_at > (FRESH_SECONDS if is_counted and size and kept > most_bytes else STALE_SECONDS):
            _remove(item)


class Pruner:
    def __init__(self, disk_bytes: int) -> None:
        self._most_bytes, self._due_at = disk_bytes or USUAL_BYTES, -math.inf

    def prune_if_due(self) -> None:
        if time.monotonic() > self._due_at:
            prune(self._most_bytes)
            self._due_at = time.monotonic() + PAUSE_SECONDS
