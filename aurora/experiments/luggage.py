"""The data files that travel with a sweep."""

import os
from collections.abc import Iterable
from pathlib import Path

from aurora.model.tasks import portable, stays_inside
from aurora.protocol.runs import MIB

MOST_BYTES, MOST_FILES = 1024 * MIB, 100_000


def read_files(given: Iterable[str | os.PathLike[str]]) -> dict[str, bytes]:
    """By their paths from the current folder, which is how the function will find them on a client."""
    files, size = dict[str, bytes](), 0
    for root in map(Path, [given] if isinstance(given, str | os.PathLike) else given):
        if not root.exists():
            raise FileNotFoundError(f"files lists {root}, which does not exist")
        for path in filter(Path.is_file, root.rglob("*") if root.is_dir() else [root]):
            name = Path(os.path.relpath(path)).as_posix()
            if not stays_inside(name):
                raise ValueError(f"files lists {root}, which is not inside the current folder")
            if name != portable(name):
                raise ValueError(f"the file {name!r} has a name that not every system allows")
            if (size := size + path.stat().st_size) > MOST_BYTES or len(files) == MOST_FILES:
                raise ValueError(
                    f"a sweep takes at most {MOST_FILES:,} files, of {MOST_BYTES // MIB:,} MiB in all"
                )
            files[name] = path.read_bytes()
    return dict(sorted(files.items()))
