"""Replace a file, or a set of files, atomically."""

import os
import platform
import re
import shutil
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from uuid import uuid4

import psutil
from filelock import SoftFileLock, Timeout

from icdt.errors import InputError

LOCK_NAME = ".icdt-write-lock"
LOCK_TIMEOUT_SECONDS = 30  # The lock is held only for a few renames.

# Lock files that have timed out, by path and mtime, so that a batch waits once and not per file.
_expired_locks: set[tuple[Path, int]] = set()
_HOST_ID = f"{zlib.crc32(platform.node().encode()):08x}"


def _make_temp_name() -> str:
    return f".icdt-{_HOST_ID}-{os.getpid()}-{uuid4().hex[:12]}"


@contextmanager
def write_atomically(path: Path, durable: bool = False) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` unless an exception is raised.

    With `durable`, the new file is flushed to disk before it replaces the old one.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temp_path = path.with_name(_make_temp_name() + path.suffix)
    try:
        yield temp_path
        if durable:
            with temp_path.open("r+b") as file:
                os.fsync(file.fileno())
        temp_path.replace(path)
    except OSError as error:
        if error.filename in (None, str(temp_path), str(temp_path.absolute())):
            raise OSError(error.errno, error.strerror or str(error), str(path)) from error
        raise
    finally:
        temp_path.unlink(missing_ok=True)


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Exclude other threads, processes and hosts from `directory`, or raise `InputError`.

    The lock is an exclusively created file, because `flock` on a network share either fails or
    excludes only local processes. A dead holder's lock is reclaimed on that holder's host.
    """
    path = directory / LOCK_NAME
    lock = SoftFileLock(path, poll_interval=0.005)
    try:
        lock.acquire(0 if _get_lock_id(path) in _expired_locks else LOCK_TIMEOUT_SECONDS)
    except Timeout:
        _expired_locks.update(filter(None, [_get_lock_id(path)]))
        raise InputError(
            f"{directory} is locked by another icdt process: if none is running on any machine, "
            f"delete {path}."
        ) from None
    try:
        yield
    finally:
        lock.release()


def _get_lock_id(path: Path) -> tuple[Path, int] | None:
    try:
        return path, path.stat().st_mtime_ns
    except OSError:
        return None


class StagingDirectory:
    """A hidden directory in which a set of files is written, to replace another set.

    No system renames several files atomically. The old set's primary file is removed first and the
    new set's is added last, so that an image never lies beside another image's sidecar files.
    """

    def __init__(self, root: Path) -> None:
        self.root, self.output_directory = root, root.parent
        self.new_directory, self._backup_directory = root / "new", root / "old"
        self._committing_directory = root / "arriving"

    def commit_files(self, names: Sequence[str]) -> None:
        """Replace each of `names` with its staged file, or delete it. Requires `lock_directory`."""
        output, committing = self.output_directory, self._committing_directory
        old_names = [name for name in names if os.path.lexists(output / name)]
        new_names = [name for name in names if (self.new_directory / name).exists()]
        if len({*old_names, *new_names}) == 1:
            (self.new_directory / new_names[0]).replace(output / new_names[0])
            return
        self._backup_directory.mkdir()
        moves = [
            *((output / name, self._backup_directory / name) for name in old_names),
            (self.new_directory, committing),
            *((committing / name, output / name) for name in reversed(new_names)),
        ]
        started_moves = []
        try:
            for source_path, destination_path in moves:
                started_moves.append((source_path, destination_path))
                source_path.replace(destination_path)
        except BaseException:
            for source_path, destination_path in reversed(started_moves):
                if os.path.lexists(destination_path) and not os.path.lexists(source_path):
                    destination_path.replace(source_path)
            raise
        finally:
            self.recover_commit()

    def recover_commit(self) -> None:
        """Finish an interrupted commit, or roll it back if any of the old set is still in place."""
        if not self.is_committing:
            return
        pending_directory = self._committing_directory
        if not pending_directory.exists():
            pending_directory = self._backup_directory
        # The primary file has the shortest name, since the others add suffixes to it.
        names = sorted((path.name for path in pending_directory.iterdir()), key=len, reverse=True)
        if not any(os.path.lexists(self.output_directory / name) for name in names):
            for name in names:
                (pending_directory / name).replace(self.output_directory / name)
        shutil.rmtree(self._backup_directory)

    @property
    def is_committing(self) -> bool:
        return self._backup_directory.exists()

    def remove_directory(self) -> None:
        if not self.is_committing:  # Otherwise the next run needs it for `recover_commit`.
            shutil.rmtree(self.root, ignore_errors=True)


@contextmanager
def stage_files(path: Path) -> Iterator[StagingDirectory]:
    """Yield a staging directory beside `path`. The first write to it creates it."""
    staging = StagingDirectory(Path(os.path.realpath(path.parent), _make_temp_name()))
    try:
        yield staging
    except OSError as error:
        failed_path = Path(str(error.filename))
        if not failed_path.is_relative_to(staging.root):
            raise
        name = failed_path.name if failed_path.parent.parent == staging.root else path.name
        raise OSError(error.errno, error.strerror, str(path.with_name(name))) from error
    finally:
        staging.remove_directory()


def remove_stale_temp_files(directories: Iterable[Path]) -> None:
    """Recover the commits of killed processes, and delete their temporary files."""
    for directory in set(directories):
        for path in list(directory.glob(".icdt-*")):
            if path.name == LOCK_NAME:
                with suppress(OSError), SoftFileLock(path, timeout=0.1):
                    continue  # Acquiring reclaims a dead holder's lock, and releasing deletes it.
            if not (name_match := re.match(r"\.icdt-(\w+)-(\d+)-[0-9a-f]{12}", path.name)):
                continue
            is_orphaned = name_match[1] == _HOST_ID and not psutil.pid_exists(int(name_match[2]))
            with suppress(PermissionError):  # another user's
                if (staging := StagingDirectory(path)).is_committing:
                    with lock_directory(directory):  # A live writer on any host would hold it.
                        staging.recover_commit()
                        staging.remove_directory()
                elif is_orphaned and path.is_dir():
                    staging.remove_directory()
                elif is_orphaned:
                    path.unlink(missing_ok=True)
