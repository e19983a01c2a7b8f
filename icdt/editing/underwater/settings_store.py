"""Enhancement settings on disk, by owner and file content. docs/formats.md has the layout."""

import json
import sqlite3
import time
from pathlib import Path
from threading import Lock
from typing import Any

from icdt.editing.database import open_transaction
from icdt.errors import InputError

FILE_NAME = "dive-settings.sqlite"
FORMAT_VERSION = 1
MAX_ROW_COUNT = 50_000  # Beyond this, the rows with the oldest changes are deleted.

SettingsRecord = dict[str, Any]


class SettingsStore:
    """Changes are visible at once, and reach the disk at the next `flush`."""

    def __init__(self, directory: Path) -> None:
        self._path = directory / FILE_NAME
        self._pending: dict[tuple[str, str], SettingsRecord | None] = {}
        self._pending_lock, self._flush_lock = Lock(), Lock()

    def get_record(self, owner: str, key: str) -> SettingsRecord | None:
        with self._pending_lock:
            if (owner, key) in self._pending:
                return self._pending[owner, key]
        rows = self._query_column(
            "SELECT value FROM settings WHERE owner = ? AND key = ?", owner, key
        )
        return json.loads(rows[0]) if rows else None

    def get_keys(self, owner: str) -> set[str]:
        with self._pending_lock:
            pending = {key: value for (name, key), value in self._pending.items() if name == owner}
        stored = dict.fromkeys(
            self._query_column("SELECT key FROM settings WHERE owner = ?", owner), True
        )
        return {key for key, value in (stored | pending).items() if value}

    def set_record(self, owner: str, key: str, record: SettingsRecord | None) -> None:
        """A `record` of None deletes the row."""
        with self._pending_lock:
            self._pending[owner, key] = record

    def flush(self) -> None:
        with self._flush_lock:
            with self._pending_lock:
                changes = dict(self._pending)
            if any(changes.values()) or (changes and self._path.exists()):
                self._write_changes(changes)
            with self._pending_lock:
                for key, record in changes.items():
                    if self._pending[key] is record:
                        del self._pending[key]

    def _write_changes(self, changes: dict[tuple[str, str], SettingsRecord | None]) -> None:
        with open_transaction(self._path, for_writing=True) as database:
            if not self._has_table(database):
                database.execute(
                    "CREATE TABLE settings (owner TEXT, key TEXT, value TEXT, changed REAL, "
                    "PRIMARY KEY (owner, key))"
                )
                database.execute("CREATE INDEX by_age ON settings (changed)")
                database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
            for key, record in changes.items():
                if record is None:
                    database.execute("DELETE FROM settings WHERE owner = ? AND key = ?", key)
                else:
                    row = (*key, json.dumps(record), time.time())
                    database.execute("REPLACE INTO settings VALUES (?, ?, ?, ?)", row)
            database.execute(
                "DELETE FROM settings WHERE rowid IN "
                "(SELECT rowid FROM settings ORDER BY changed DESC LIMIT -1 OFFSET ?)",
                (MAX_ROW_COUNT,),
            )

    def _query_column(self, statement: str, *parameters: str) -> list[str]:
        if not self._path.exists():
            return []
        with open_transaction(self._path) as database:
            rows = database.execute(statement, parameters) if self._has_table(database) else ()
            return [value for (value,) in rows]

    def _has_table(self, database: sqlite3.Connection) -> bool:
        (version,) = database.execute("PRAGMA user_version").fetchone()
        if version > FORMAT_VERSION:
            raise InputError(f"{self._path} was saved by a newer icdt: upgrade to use it.")
        return version > 0
