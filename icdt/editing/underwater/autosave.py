"""Stores one client's settings per file, and restores them when the same content is opened."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from uuid import uuid4
from weakref import WeakKeyDictionary

from pydantic import TypeAdapter

from icdt.editing.model_registry import ModelRegistry
from icdt.editing.temp_files import TempFile
from icdt.editing.underwater.media_item import EnhancementSettings, InferenceConfig, MediaItem
from icdt.editing.underwater.retouching import RetouchStroke
from icdt.editing.underwater.settings_store import SettingsRecord, SettingsStore
from icdt.errors import EXPECTED_ERRORS, describe_error
from icdt.settings import DEFAULT_EXPORT_OPTIONS, ExportOptions, SamplingConfig, StyleOptions

EXPORT_KEY = "export"  # Every other key is the SHA-256 of a file.
_STYLE_ADAPTER = TypeAdapter(StyleOptions)
_STROKES_ADAPTER = TypeAdapter(tuple[RetouchStroke, ...])


def get_content_hash(item_id: str) -> str:
    """Return "" for an example or a rejected upload, whose settings are not stored."""
    return match[1] if (match := re.fullmatch(r"([0-9a-f]{64})-\w+", item_id)) else ""


class SettingsAutosave:
    def __init__(self, store: SettingsStore, owner: str, models: ModelRegistry) -> None:
        self._store, self._owner, self._models = store, owner, models
        self._default_settings = EnhancementSettings.from_model(models.default_model)
        self._stored_values = WeakKeyDictionary[MediaItem, tuple[EnhancementSettings, bool]]()
        self._edited_hashes: set[str] = set()
        self.read_error: str | None = None
        self.write_error: str | None = None
        with self._capture_read_errors():
            self._edited_hashes = store.get_keys(owner) - {EXPORT_KEY}

    @property
    def has_edits(self) -> bool:
        return bool(self._edited_hashes)

    def create_item(
        self, file: TempFile, settings: EnhancementSettings, item_id: str | None = None
    ) -> MediaItem:
        """Stored settings take precedence over `settings`.

        An id contains the content's hash, so that a command can name the file after a restart.
        """
        item = MediaItem(file, settings, item_id or f"{file.sha256}-{uuid4().hex[:12]}")
        stored_settings = self._default_settings
        with self._capture_read_errors():
            if record := self._store.get_record(self._owner, get_content_hash(item.id)):
                item.settings = stored_settings = self._decode_settings(record)
                item.is_rejected = record["is_rejected"]
        self._stored_values[item] = stored_settings, item.is_rejected
        return item

    def record_changes(self, items: Iterable[MediaItem]) -> None:
        for item in items:
            values = item.settings, item.is_rejected
            if self._stored_values.get(item, values) != values:
                self._stored_values[item] = values
                is_default = values == (self._default_settings, False)
                self._set_record(
                    get_content_hash(item.id), None if is_default else _encode_item(item)
                )

    def delete_items(self, items: Iterable[MediaItem]) -> None:
        for item in items:
            self._set_record(get_content_hash(item.id), None)

    def delete_all(self) -> None:
        self._stored_values.clear()
        for key in {*self._edited_hashes, EXPORT_KEY}:
            self._set_record(key, None)

    def load_export(self) -> ExportOptions:
        with self._capture_read_errors():
            return ExportOptions(**self._store.get_record(self._owner, EXPORT_KEY) or {})
        return DEFAULT_EXPORT_OPTIONS

    def save_export(self, export: ExportOptions) -> None:
        record = None if export == DEFAULT_EXPORT_OPTIONS else asdict(export)
        self._store.set_record(self._owner, EXPORT_KEY, record)

    def _set_record(self, key: str, record: SettingsRecord | None) -> None:
        self._store.set_record(self._owner, key, record)
        (self._edited_hashes.add if record else self._edited_hashes.discard)(key)

    def _decode_settings(self, record: SettingsRecord) -> EnhancementSettings:
        model = self._models.default_model
        with suppress(*EXPECTED_ERRORS):  # The model selector then shows the fallback.
            model = self._models.load_model(record["model"])
        sampling = SamplingConfig(**record["sampling"])
        config = InferenceConfig(model.with_sampler(record["sampler"]), sampling)
        style = _STYLE_ADAPTER.validate_python(record["style"])
        strokes = _STROKES_ADAPTER.validate_python(record.get("strokes", ()))
        return EnhancementSettings(config, style, strokes)

    @contextmanager
    def _capture_read_errors(self) -> Iterator[None]:
        """An unreadable store must not keep files from opening."""
        try:
            yield
        except (*EXPECTED_ERRORS, ValueError, LookupError, TypeError) as error:
            self.read_error = f"Earlier settings could not be restored. {describe_error(error)}"


def _encode_item(item: MediaItem) -> SettingsRecord:
    model, sampling = item.settings.inference_config
    return {
        "model": model.name,
        "sampler": model.engine.sampler,
        "sampling": asdict(sampling),
        "style": asdict(item.settings.style),
        "strokes": [vars(stroke) for stroke in item.settings.strokes],
        "is_rejected": item.is_rejected,
    }
