"""A core's disk, in SQLite."""

import itertools
import secrets
import sqlite3
from pathlib import Path

from aurora import folders
from aurora.protocol.core import GridError

# Covers the keys and values that the services store. A change needs a migration in `__init__`.
FORMAT = 1


class SqliteDisk:
    """With no path, a temporary file that vanishes with the process."""

    def __init__(self, path: Path | None = None) -> None:
        self._db = db = sqlite3.connect(path or "", timeout=0, check_same_thread=False)
        try:
            db.execute("PRAGMA locking_mode = EXCLUSIVE")
            db.execute("PRAGMA page_size = 65536")
            db.execute("PRAGMA secure_delete = OFF")
            db.execute(f"PRAGMA journal_mode = {'WAL' if path else 'OFF'}")
            db.execute(f"PRAGMA synchronous = {'FULL' if path else 'OFF'}")
            if (found := db.execute("PRAGMA user_version").fetchone()[0]) > FORMAT:
                raise GridError(
                    f"{path} has format {found}, from a later release of Aurora; upgrade this one"
                )
            db.execute("CREATE TABLE IF NOT EXISTS items (key TEXT PRIMARY KEY, value BLOB NOT NULL)")
            db.execute(f"PRAGMA user_version = {FORMAT}")
        except BaseException:
            db.close()
            raise
        # A store's address changes when it restarts, so runs know it by this.
        self.name = (self.get("name") or secrets.token_hex(8).encode()).decode()
        self.put("name", self.name.encode())
        self.commit()

    def get(self, key: str) -> bytes | None:
        row = self._db.execute("SELECT value FROM items WHERE key = ?", (key,)).fetchone()
        return bytes(row[0]) if row else None

    def put(self, key: str, value: bytes | memoryview) -> None:
        self._db.execute("INSERT OR REPLACE INTO items VALUES (?, ?)", (key, value))

    def delete(self, key: str) -> None:
        self._db.execute("DELETE FROM items WHERE key = ?", (key,))

    def keys(self, prefix: str) -> list[str]:
        query = "SELECT key FROM items WHERE key >= ? AND key < ? ORDER BY key"
        return [key for (key,) in self._db.execute(query, (prefix, prefix + "\x7f"))]

    def commit(self) -> None:
        if self._db.in_transaction:
            self._db.commit()

    def close(self) -> None:
        self._db.close()


def claim(service: str) -> SqliteDisk:
    """The first of a service's files on this machine that no other process has open."""
    folder = folders.home() / "data"
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    for number in itertools.count(1):
        path = folder / f"{service}-{number}.sqlite"
        try:
            return SqliteDisk(path)
        except sqlite3.Error as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                raise GridError(f"cannot use {path}: {error}") from None
    raise AssertionError
