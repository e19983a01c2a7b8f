"""Track one client's documents: in memory for reopening, and on disk for crash recovery."""

import logging
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from threading import Lock

from filelock import FileLock

from icdt.editing.model_registry import ModelRegistry
from icdt.editing.mural.autosave_store import (
    AutosaveCache,
    AutosaveMetadata,
    AutosaveStore,
    encode_thumbnail,
)
from icdt.editing.mural.document import MuralDocument
from icdt.editing.tab_session import TabSession, format_error
from icdt.editing.view_state import StateModel
from icdt.errors import EXPECTED_ERRORS, InputError
from icdt.media.data_url import to_data_url


class AutosaveEntryState(StateModel):
    id: str
    name: str
    date: str
    is_saved: bool
    thumbnail_url: str | None


class AutosaveState(StateModel):
    entries: list[AutosaveEntryState]
    error: str | None


@dataclass(eq=False)
class _TrackedDocument:
    document: MuralDocument
    lock: FileLock | None = None
    written_revision: object = None
    cache: AutosaveCache = field(default_factory=AutosaveCache)
    date: datetime = field(default_factory=lambda: datetime.now(UTC))

    def __post_init__(self) -> None:
        self._dated_edits = self.document.edit_count, self.document.has_unsaved_edits

    def update_date(self) -> datetime:
        """Advance `date` if the document was edited or saved since the last call."""
        edits = self.document.edit_count, self.document.has_unsaved_edits
        if edits != self._dated_edits:
            self.date, self._dated_edits = datetime.now(UTC), edits
        return self.date


class AutosaveManager:
    """A private server lists all entries, and one with a login only those of `owner`."""

    def __init__(self, store: AutosaveStore, owner: str, models: ModelRegistry) -> None:
        self.store, self._owner, self._models = store, owner, models
        self._tracked: dict[str, _TrackedDocument] = {}
        self._write_lock = Lock()
        self._active_document: MuralDocument | None = None
        self._entries: dict[str, AutosaveMetadata] = {}
        self._thumbnails: dict[str, bytes] = {}  # empty if the source cannot be decoded
        self._error_message: str | None = None  # of the last write
        self.refresh_entries()

    def refresh_entries(self) -> None:
        stored_entries = {
            document_id: metadata
            for document_id, metadata in self.store.iter_entries()
            if self._models.is_private or metadata.owner == self._owner
        }
        self._entries = stored_entries | {
            key: self._entries[key] for key in self._tracked.keys() & self._entries
        }
        for key in self._entries.keys() - self._thumbnails.keys():
            if thumbnail := self.store.read_thumbnail(key):
                self._thumbnails[key] = thumbnail

    def track_document(self, document: MuralDocument) -> None:
        """Make `document` the active one. The next autosave deletes unedited others."""
        for key, tracked in list(self._tracked.items()):
            if tracked.document is not document:
                self._entries[key] = self._create_metadata(tracked)
        self._tracked.setdefault(document.id, _TrackedDocument(document))
        if not self._thumbnails.get(document.id):
            self._thumbnails[document.id] = encode_thumbnail(document.source.image)
        self._active_document = document

    def is_only_on_disk(self, document_id: str) -> bool:
        return document_id in self._entries and document_id not in self._tracked

    def restore_document(self, document_id: str) -> MuralDocument:
        if tracked := self._tracked.get(document_id):
            return tracked.document
        if (metadata := self._entries.get(document_id)) is None:
            raise InputError("That work is no longer there.")
        cache = AutosaveCache()
        project, files = self.store.read_entry(document_id, metadata.name, cache)
        model = self._models.default_model
        with suppress(InputError):  # The model selector then shows the default model.
            model = self._models.load_model(metadata.model)
        project = replace(project, settings=replace(project.settings, steps=metadata.steps))
        document = MuralDocument.from_project(project, model, files)
        document.reset_edit_count(metadata.is_edited, metadata.is_saved)
        if lock := self.store.acquire_lock(document_id):  # If it is locked, this is a copy.
            document.id = document_id
        self._tracked[document.id] = _TrackedDocument(
            document, lock, document.revision if lock else None, cache, metadata.date
        )
        return document

    def discard_document(self, document_id: str) -> None:
        if document_id not in self._entries and document_id not in self._tracked:
            raise InputError("That work is no longer there.")
        with self._write_lock:
            if (tracked := self._tracked.pop(document_id, None)) and tracked.lock:
                tracked.lock.release()
            if (self.store.path / document_id).exists():
                self.store.delete_entry(document_id)
            self._entries.pop(document_id, None)
            self._thumbnails.pop(document_id, None)

    def discard_all(self) -> None:
        for document_id in {*self._tracked, *self._entries}:
            self.discard_document(document_id)

    def has_unsaved_edits(self) -> bool:
        """Return whether any document has edits that are in no project file."""
        is_unsaved = {key: not metadata.is_saved for key, metadata in self._entries.items()}
        for key, tracked in list(self._tracked.items()):
            is_unsaved[key] = tracked.document.has_unsaved_edits
        return any(is_unsaved.values())

    def get_unwritten_documents(self) -> list[MuralDocument]:
        """Return the documents whose current revision is not on disk."""
        return [
            tracked.document
            for tracked in list(self._tracked.values())
            if tracked.written_revision != tracked.document.revision
        ]

    def get_state(self) -> AutosaveState:
        active_id = self._active_document.id if self._active_document else None
        entries = sorted(self._entries.items(), key=lambda entry: entry[1].date, reverse=True)
        return AutosaveState(
            error=self._error_message,
            entries=[
                AutosaveEntryState(
                    id=key,
                    name=entry.name,
                    date=entry.date.isoformat(),
                    is_saved=entry.is_saved,
                    thumbnail_url=to_data_url(data, "jpeg")
                    if (data := self._thumbnails.get(key))
                    else None,
                )
                for key, entry in entries
                if entry.is_edited and key != active_id
            ],
        )

    def write_documents(self, session: TabSession) -> bool:
        """Write each changed document. Return False if any write fails."""
        errors = []
        with session.lock_for_read():
            self._release_inactive()
            documents = self.get_unwritten_documents()
        for document in documents:
            try:
                self._write_document(document, session)
            except Exception as error:
                reason = format_error(error)
                errors.append(f"{document.name} is not being kept, so save a project. {reason}")
        if (message := " ".join(errors) or None) != self._error_message:
            if message:
                logging.getLogger(__name__).warning(message)
            with session.lock_for_update():
                self._error_message = message
        self._create_missing_thumbnail(session)
        return not errors

    def _create_missing_thumbnail(self, session: TabSession) -> None:
        """At most one per call, because decoding a source delays the next autosave."""
        with session.lock_for_read():
            entries = [item for item in self._entries.items() if item[0] not in self._thumbnails]
        for key, metadata in entries[:1]:
            thumbnail = b""
            with suppress(*EXPECTED_ERRORS):
                thumbnail = self.store.create_thumbnail(key, metadata.name)
            with session.lock_for_update():
                self._thumbnails.setdefault(key, thumbnail)

    def _release_inactive(self) -> None:
        """Free the pixels of inactive documents, and delete the unedited ones."""
        for key, tracked in list(self._tracked.items()):
            if tracked.document is not self._active_document:
                tracked.document.release_memory()
                if not tracked.document.edit_count:
                    with suppress(InputError, OSError):  # `prune_entries` deletes it later.
                        self.discard_document(key)

    def _write_document(self, document: MuralDocument, session: TabSession) -> None:
        with session.lock_for_read():  # Only the snapshot holds the session's lock.
            if (tracked := self._tracked.get(document.id)) is None:
                return
            metadata, project = self._create_metadata(tracked), document.to_project()
            revision, thumbnail = document.revision, self._thumbnails.get(document.id, b"")
        with self._write_lock:
            if self._tracked.get(document.id) is tracked:
                tracked.lock = tracked.lock or self.store.acquire_lock(document.id)
                self.store.write_entry(document.id, metadata, project, tracked.cache)
                self.store.write_thumbnail(document.id, thumbnail)
                tracked.written_revision = revision

    def close(self) -> None:
        with self._write_lock:
            for tracked in list(self._tracked.values()):
                if tracked.lock:
                    tracked.lock.release()
            self._tracked, self._active_document = {}, None

    def _create_metadata(self, tracked: _TrackedDocument) -> AutosaveMetadata:
        document, date = tracked.document, tracked.update_date()
        model, options = document.committed_config
        is_saved, is_edited = not document.has_unsaved_edits, bool(document.edit_count)
        return AutosaveMetadata(
            document.name, self._owner, date, model.name, options.steps, is_saved, is_edited
        )
