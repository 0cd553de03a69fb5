"""A core's disk: writes wait in memory until the host commits them, all or none, to SQLite."""

import hashlib
import itertools
import math
import secrets
import shutil
import sqlite3
import tempfile
from abc import ABC, abstractmethod
from pathlib import Path

from aurora import folders
from aurora.protocol.core import GridError

# Covers the keys and values that the services store. They migrate what they read from earlier ones.
FORMAT = 3
PAGE_BYTES = 65536


class DiskFull(GridError):
    pass


class BufferedDisk(ABC):
    def __init__(self) -> None:
        self.pending: dict[str, bytes | memoryview | None] = {}

    @abstractmethod
    def _read(self, key: str) -> bytes | None: ...

    @abstractmethod
    def _list(self, prefix: str) -> dict[str, int]: ...

    @abstractmethod
    def _write(self) -> None: ...

    @abstractmethod
    def free_bytes(self) -> float: ...

    def get(self, key: str) -> bytes | None:
        if key not in self.pending:
            return self._read(key)
        value = self.pending[key]
        return None if value is None else bytes(value)

    def put(self, key: str, value: bytes | memoryview) -> None:
        self.pending[key] = value

    def delete(self, key: str) -> None:
        self.pending[key] = None

    def sizes(self, prefix: str) -> dict[str, int]:
        changes = {k: v if v is None else len(v) for k, v in self.pending.items() if k.startswith(prefix)}
        return {
            key: size for key, size in sorted({**self._list(prefix), **changes}.items()) if size is not None
        }

    def commit(self) -> None:
        """After DiskFull, the writes are still waiting."""
        if self.pending:
            self._write()
            self.pending = {}


class SqliteDisk(BufferedDisk):
    """With no path, a temporary file that vanishes with the process; with ":memory:", not even that."""

    def __init__(self, path: Path | str = "") -> None:
        super().__init__()
        self._path, is_durable = path, isinstance(path, Path)
        self._db = db = sqlite3.connect(path, timeout=0, check_same_thread=False)
        try:
            db.execute("PRAGMA locking_mode = EXCLUSIVE")
            db.execute(f"PRAGMA page_size = {PAGE_BYTES}")
            db.execute("PRAGMA secure_delete = OFF")
            db.execute(f"PRAGMA journal_mode = {'WAL' if is_durable else 'MEMORY'}")
            db.execute(f"PRAGMA synchronous = {'FULL' if is_durable else 'OFF'}")
            if (found := db.execute("PRAGMA user_version").fetchone()[0]) > FORMAT:
                raise GridError(
                    f"{path} has format {found}, from a later release of Aurora; upgrade this one"
                )
            db.execute("CREATE TABLE IF NOT EXISTS items (key TEXT PRIMARY KEY, value BLOB NOT NULL)")
            db.execute(f"PRAGMA user_version = {FORMAT}")
            # A service's address changes when it restarts, so runs know it by this.
            self.name = self.seat = (self.get("name") or secrets.token_hex(8).encode()).decode()
            self.put("name", self.name.encode())
            self.commit()
        except BaseException:
            db.close()
            raise
        self.lock: SqliteDisk | None = None

    def _read(self, key: str) -> bytes | None:
        row = self._db.execute("SELECT value FROM items WHERE key = ?", (key,)).fetchone()
        return bytes(row[0]) if row else None

    def _list(self, prefix: str) -> dict[str, int]:
        query = "SELECT key, length(value) FROM items WHERE key >= ? AND key < ?"
        return dict(self._db.execute(query, (prefix, prefix + "\U0010ffff")))

    def _write(self) -> None:
        try:
            with self._db as db:
                gone = [(key,) for key, value in self.pending.items() if value is None]
                db.executemany("DELETE FROM items WHERE key = ?", gone)
                items = [item for item in self.pending.items() if item[1] is not None]
                db.executemany("INSERT OR REPLACE INTO items VALUES (?, ?)", items)
        except sqlite3.OperationalError as error:
            raise DiskFull(f"cannot write to {self._path or 'a temporary file'}: {error}") from None

    def free_bytes(self) -> float:
        if self._path == ":memory:":
            return math.inf
        unused: int = self._db.execute("PRAGMA freelist_count").fetchone()[0] * PAGE_BYTES
        return (
            unused + shutil.disk_usage(Path(self._path).parent if self._path else tempfile.gettempdir()).free
        )

    def close(self) -> None:
        self._db.close()
        if self.lock:
            self.lock.close()


def open_file(path: Path) -> SqliteDisk | None:
    """None if another process has it open."""
    try:
        return SqliteDisk(path)
    except sqlite3.Error as error:
        if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
            raise GridError(f"cannot use {path}: {error}") from None
        return None


def claim(service: str, is_durable: bool = True) -> SqliteDisk:
    """The first of a service's files on this machine that no other process has open.

    A service that keeps its data in memory holds an empty file, so that it too has a seat.
    """
    folder = folders.home() / "data"
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    paths = (folder / f"{service}{'' if is_durable else '-seat'}-{n}.sqlite" for n in itertools.count(1))
    path, disk = next((path, disk) for path in paths if (disk := open_file(path)))
    if not is_durable:
        disk, lock = SqliteDisk(":memory:"), disk
        disk.lock = lock
    disk.seat = hashlib.sha256(f"{folders.identity()}/{path.name}".encode()).hexdigest()[:16]
    return disk
