"""The directory that holds autosaved mural documents. docs/formats.md has the layout."""

import json
import shutil
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Literal
from uuid import uuid4

from filelock import FileLock, Timeout
from pydantic import TypeAdapter

from icdt.editing.database import open_transaction
from icdt.editing.temp_files import TempFile, link_or_copy_file
from icdt.editing.view_state import downscale_image
from icdt.errors import InputError
from icdt.media.colour.spaces import get_colour_space
from icdt.media.data_url import to_jpeg_bytes
from icdt.media.image import RasterImage
from icdt.media.io.atomic import remove_stale_temp_files, write_atomically
from icdt.media.io.reader import read_image
from icdt.mural.project.archive import ArchiveWriter, MemberCache
from icdt.mural.project.file import MANIFEST_FILENAME, Project, read_project, translate_read_errors

METADATA_FILENAME, EDITS_FILENAME, SOURCE_FILENAME = "about.json", "edits.sqlite", "scan"
THUMBNAIL_FILENAME, THUMBNAIL_SIDE, THUMBNAIL_QUALITY = "thumbnail.jpg", 112, 70
# Version 1 deletes a directory that has its lock file and lacks its zip file.
LOCK_FILENAME, VERSION_1_LOCK, VERSION_1_EDITS = "open.lock", "lock", "edits.zip"
REFERENCE_PREFIX, EVIDENCE_PREFIX = "reference-", "evidence-"
MAX_STORE_BYTES = 20 * 2**30
SAVED_RETENTION = timedelta(days=7)  # in case the downloaded project was lost


@dataclass(frozen=True)
class AutosaveMetadata:
    name: str
    owner: str
    date: datetime  # of the last edit or save
    model: str
    steps: int | None
    is_saved: bool  # This revision was downloaded as a project, or has no edits.
    is_edited: bool = True  # If False, it is stored only for the page that has it open.
    format_version: Literal[1, 2, 3] = 3


@dataclass
class AutosaveCache:
    """What one document's directory already contains, so that it is not written again."""

    members: MemberCache = field(default_factory=dict)
    attachment_members: dict[Path, str] = field(default_factory=dict)  # reference and evidence


_METADATA_ADAPTER = TypeAdapter(AutosaveMetadata)


class AutosaveStore:
    """One subdirectory per document. The session that has a document open holds its lock."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def iter_entries(self) -> Iterator[tuple[str, AutosaveMetadata]]:
        for path in self.path.glob(f"*/{METADATA_FILENAME}"):
            if self._has_edits(path.parent.name) and (metadata := _read_metadata(path)):
                yield path.parent.name, metadata

    def _has_edits(self, document_id: str) -> bool:
        directory = self.path / document_id
        return any((directory / name).exists() for name in (EDITS_FILENAME, VERSION_1_EDITS))

    def acquire_lock(self, document_id: str) -> FileLock | None:
        """Return None if another session holds the lock."""
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = FileLock(self.path / document_id / LOCK_FILENAME, timeout=0, thread_local=False)
        try:
            lock.acquire()
        except Timeout:
            return None
        return lock

    def write_entry(
        self, document_id: str, metadata: AutosaveMetadata, project: Project, cache: AutosaveCache
    ) -> None:
        """Write only the files and members that the directory lacks."""
        directory = self.path / document_id
        _copy_if_missing(project.restoration.source_path, directory / SOURCE_FILENAME)
        attachments = {REFERENCE_PREFIX: project.reference, EVIDENCE_PREFIX: project.evidence}
        members = dict.fromkeys(attachments, "")
        for prefix, attachment in attachments.items():
            if attachment:
                new_member = f"{prefix}{uuid4().hex}"
                members[prefix] = cache.attachment_members.setdefault(attachment.path, new_member)
                _copy_if_missing(attachment.path, directory / members[prefix])
        with write_atomically(directory / METADATA_FILENAME, durable=True) as temp_path:
            temp_path.write_text(json.dumps(vars(metadata), indent=1, default=datetime.isoformat))
        if (directory / EDITS_FILENAME).exists():
            _write_edits(directory / EDITS_FILENAME, project, members, cache.members)
        else:
            with write_atomically(directory / EDITS_FILENAME) as temp_path:
                _write_edits(temp_path, project, members, cache.members)
        for prefix, member in members.items():
            for path in directory.glob(f"{prefix}*"):
                if path.name != member:
                    path.unlink()
        for name in (VERSION_1_LOCK, VERSION_1_EDITS):
            (directory / name).unlink(missing_ok=True)

    def read_entry(
        self, document_id: str, name: str, cache: AutosaveCache
    ) -> tuple[Project, dict[Path, TempFile]]:
        """Return the project, and the temporary copies that its paths refer to."""
        directory, files = self.path / document_id, {}

        def copy_file(member: str, file_name: str) -> Path:
            file = TempFile.from_name(file_name)
            files[file.path] = file
            stored_name = SOURCE_FILENAME if member == "source" else Path(member).name
            link_or_copy_file(directory / stored_name, file.path)
            if member != "source":
                cache.attachment_members[file.path] = stored_name
            return file.path

        name = f"The autosave of {name}"
        with translate_read_errors(name), _open_members(directory) as read_member:
            return read_project(name, read_member, copy_file, cache.members), files

    def read_thumbnail(self, document_id: str) -> bytes | None:
        with suppress(OSError):
            return (self.path / document_id / THUMBNAIL_FILENAME).read_bytes()
        return None

    def write_thumbnail(self, document_id: str, thumbnail: bytes) -> None:
        if not self.read_thumbnail(document_id):
            (self.path / document_id / THUMBNAIL_FILENAME).write_bytes(thumbnail)

    def create_thumbnail(self, document_id: str, name: str) -> bytes:
        """Decode the source of an entry that has no thumbnail, as before version 3."""
        file = TempFile.from_name(name)  # A raw file is recognised by its suffix.
        link_or_copy_file(self.path / document_id / SOURCE_FILENAME, file.path)
        thumbnail = encode_thumbnail(read_image(file.path))
        self.write_thumbnail(document_id, thumbnail)
        return thumbnail

    def delete_entry(self, document_id: str) -> None:
        if (lock := self.acquire_lock(document_id)) is None:
            raise InputError("That work is open in another browser.")
        lock.release()
        shutil.rmtree(self.path / document_id)

    def prune_entries(self, is_full: bool = False) -> None:
        """Delete incomplete entries, and saved ones that have expired or whose space is needed."""
        remove_stale_temp_files(self.path.glob("*/"))
        for directory in {lock.parent for lock in self.path.glob("*/*lock")}:
            path = directory / METADATA_FILENAME
            is_newer_version = path.exists() and not _read_metadata(path)
            if not (is_newer_version or self._has_edits(directory.name)):
                with suppress(InputError, OSError):
                    self.delete_entry(directory.name)
        for document_id, metadata in list(self.iter_entries()):
            is_expired = metadata.is_saved and datetime.now(UTC) - metadata.date > SAVED_RETENTION
            if is_expired or (metadata.is_saved and is_full):
                with suppress(InputError, OSError):
                    self.delete_entry(document_id)

    def check_capacity(self) -> None:
        if self._is_full():
            self.prune_entries(is_full=True)
        if self._is_full():
            raise InputError(
                f"Unsaved work fills its {MAX_STORE_BYTES >> 30} GiB: save or discard some of it "
                "before you open another picture."
            )

    def _is_full(self) -> bool:
        total_size = 0
        for path in self.path.glob("*/*"):
            with suppress(FileNotFoundError):  # An autosave may have just replaced it.
                total_size += path.stat().st_size
        return total_size >= MAX_STORE_BYTES


def encode_thumbnail(image: RasterImage) -> bytes:
    pixels = downscale_image(image.pixels, THUMBNAIL_SIDE)
    display_pixels = get_colour_space(image.metadata.icc).to_display_pixels(pixels)
    return to_jpeg_bytes(display_pixels, THUMBNAIL_QUALITY)


def _read_metadata(path: Path) -> AutosaveMetadata | None:
    with suppress(OSError, ValueError):
        return _METADATA_ADAPTER.validate_python(json.loads(path.read_bytes()))
    return None


def _copy_if_missing(source: Path, target: Path) -> None:
    if not target.exists():
        with write_atomically(target, durable=True) as temp_path:
            link_or_copy_file(source, temp_path)


def _write_edits(path: Path, project: Project, members: dict[str, str], cache: MemberCache) -> None:
    """`members` names the attached files, by their prefixes."""
    with open_transaction(path, for_writing=True) as database:
        database.execute("CREATE TABLE IF NOT EXISTS members (name TEXT PRIMARY KEY, data BLOB)")

        def store_member(name: str, data: bytes) -> None:
            database.execute("REPLACE INTO members VALUES (?, ?)", (name, data))

        stored_names = {name for (name,) in database.execute("SELECT name FROM members")}
        writer = ArchiveWriter(store_member, stored_names, cache)
        manifest = project.write_members(
            writer,
            members[REFERENCE_PREFIX],
            source_sha256="",
            evidence_member=members[EVIDENCE_PREFIX],
        )
        unused_names = stored_names - writer.member_sizes.keys()
        database.executemany("DELETE FROM members WHERE name = ?", zip(unused_names))
        store_member(MANIFEST_FILENAME, manifest)


@contextmanager
def _open_members(directory: Path) -> Iterator[Callable[[str], bytes]]:
    """Yield a function that reads a member by name."""
    if (directory / EDITS_FILENAME).exists():
        with open_transaction(directory / EDITS_FILENAME) as database:
            query = "SELECT data FROM members WHERE name = ?"
            yield lambda name: database.execute(query, (name,)).fetchone()[0]
    else:
        with zipfile.ZipFile(directory / VERSION_1_EDITS) as archive:
            yield archive.read
