"""Files that travel inside a model, as paths on this machine."""

import contextlib
import hashlib
from pathlib import Path

from aurora import folders


def materialise(name: str, data: bytes) -> Path:
    """A file in the cache with that base name and those contents."""
    path = folders.cache("files") / hashlib.sha256(data).hexdigest() / Path(name).name
    # An earlier run may have written to its copy.
    with contextlib.suppress(OSError):
        if path.read_bytes() == data:
            return path
    path.parent.mkdir(exist_ok=True)
    folders.write_whole(path, data)
    return path
