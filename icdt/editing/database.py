"""SQLite files that only their owner can read."""

import errno
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path


@contextmanager
def open_transaction(path: Path, for_writing: bool = False) -> Iterator[sqlite3.Connection]:
    """Commit if the block succeeds. An SQLite failure is raised as an `OSError` for `path`."""
    if for_writing and not path.exists():
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.touch(mode=0o600)
    try:
        with closing(sqlite3.connect(path, autocommit=True)) as database:
            if for_writing:  # Deleted rows leave neither their bytes nor their space.
                database.executescript("PRAGMA auto_vacuum = FULL; PRAGMA secure_delete = ON")
            database.execute("BEGIN IMMEDIATE" if for_writing else "BEGIN")
            yield database
            database.execute("COMMIT")
    except sqlite3.Error as error:
        raise OSError(errno.EIO, str(error), str(path)) from error
