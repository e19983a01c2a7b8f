"""The server's temporary files."""

import shutil
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from filelock import FileLock

from icdt.storage.fingerprint import hash_file

TEMP_ROOT_PREFIX = "icdt-app-"
LOCK_FILENAME = "lock"
MAX_STEM_BYTES = 180  # leaves room for the suffixes of results and records


@contextmanager
def create_temp_root() -> Iterator[Path]:
    """Hold all temporary files of this process, after removing those of dead processes."""
    for lock_path in Path(tempfile.gettempdir()).glob(f"{TEMP_ROOT_PREFIX}*/{LOCK_FILENAME}"):
        with suppress(OSError):  # Its process is alive, or is another user's.
            with FileLock(lock_path, timeout=0):
                pass
            shutil.rmtree(lock_path.parent)
    with (
        tempfile.TemporaryDirectory(
            prefix=TEMP_ROOT_PREFIX, ignore_cleanup_errors=True
        ) as directory,
        FileLock(Path(directory, LOCK_FILENAME)),
    ):
        previous_tempdir, tempfile.tempdir = tempfile.tempdir, directory
        try:
            yield Path(directory)
        finally:
            tempfile.tempdir = previous_tempdir


class TempDirectory:
    """A temporary directory that is deleted when this object is collected."""

    def __init__(self, parent_directory: Path | None = None) -> None:
        self.path = Path(tempfile.mkdtemp(dir=parent_directory))
        weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)


@dataclass(frozen=True, eq=False)
class TempFile:
    """A file that exists for as long as this object does."""

    path: Path
    temp_directory: TempDirectory | None = None

    @cached_property
    def sha256(self) -> str:
        return hash_file(self.path)

    @classmethod
    def from_name(cls, name: str) -> TempFile:
        """Reserve a path whose filename is a sanitised `name`."""
        path = Path(name.replace("\\", "/").replace("\0", "").rpartition("/")[2].strip(" "))
        stem = path.stem.encode(errors="replace")[:MAX_STEM_BYTES].decode(errors="ignore")
        stem, directory = stem if stem.strip(".") else "file", TempDirectory()
        return cls(directory.path / f"{stem}{path.suffix[:12]}", directory)


def link_or_copy_file(source: Path, target: Path) -> None:
    try:
        target.hardlink_to(source)
    except OSError:  # They are on different disks.
        shutil.copyfile(source, target)
