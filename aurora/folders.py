"""Where Aurora keeps its files on this machine."""

import contextlib
import os
import secrets
import tempfile
from pathlib import Path

import platformdirs


def home() -> Path:
    """Keys and the services' data."""
    return Path(os.environ.get("AURORA_HOME") or platformdirs.user_data_dir("aurora-pdes", appauthor=False))


def cache(section: str) -> Path:
    """Files that can be made again, so they may be deleted at any time."""
    root = os.environ.get("AURORA_CACHE") or platformdirs.user_cache_dir("aurora-pdes", appauthor=False)
    folder = Path(root, section)
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def write_whole(path: Path, data: bytes) -> None:
    """Write a private file so that other processes see all of it or none."""
    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as draft:
        draft.write(data)
    os.replace(draft.name, path)


def identity() -> str:
    """A random name for the home folder, which outlasts the data in it."""
    folder = home() / "identity"
    if not folder.exists():
        make_once(folder, {secrets.token_hex(8): b""})
    return min(os.listdir(folder))


def make_once(folder: Path, files: dict[str, bytes]) -> None:
    """Programs that start together race to make a private folder, and all use the winner's."""
    folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as parent:
        draft = Path(parent, folder.name)
        draft.mkdir(mode=0o700)
        for name, data in files.items():
            write_whole(draft / name, data)
        with contextlib.suppress(OSError):
            draft.rename(folder)
