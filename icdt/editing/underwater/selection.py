"""The filmstrip's state, and the commands that act on several items."""

from dataclasses import replace
from typing import Literal

from icdt.editing.controller import Controller
from icdt.editing.underwater.collection import MediaCollection
from icdt.editing.underwater.media_item import EnhancementSettings, MediaItem
from icdt.editing.view_state import LayerState, StateModel, ViewState
from icdt.errors import InputError
from icdt.settings import ExportOptions

# The settings that decide a photo's hues. Tone and detail stay with each photo.
MATCHED_SETTINGS = ("look", "strength", "warmth", "tint", "water", "balance", "saturation")

ItemFlag = Literal["failed", "unread", "pending", "selected", "rejected", "adjusted", "video"]


class MediaItemState(StateModel):
    id: str
    name: str
    flags: list[ItemFlag]
    thumbnail: LayerState | None


class SelectionController(Controller):
    def __init__(self, collection: MediaCollection) -> None:
        self._collection = collection
        # Each item's settings before and after the last copy, match or reset.
        self._last_change: dict[MediaItem, tuple[EnhancementSettings, EnhancementSettings]] = {}

    @property
    def is_rejected(self) -> bool | None:
        items = self._get_target_items()
        return all(item.is_rejected for item in items) if items else None

    def set_selected(self, item_ids: list[str], is_selected: bool) -> None:
        for item in self._collection.get_editable_items(item_ids):
            item.is_selected = is_selected

    def toggle_rejected(self, item_ids: list[str]) -> str | None:
        """A rejected item stays open, but is excluded when all items are downloaded."""
        if not (items := self._collection.get_editable_items(item_ids)):
            return None
        should_reject = not all(item.is_rejected for item in items)
        for item in items:
            item.is_rejected, item.is_selected = should_reject, False
        return f"{'Rejected' if should_reject else 'Kept'} {_format_item_names(items)}."

    def copy_settings(self, image_id: str, item_ids: list[str]) -> str:
        """Strokes are positions in one photo, so each item keeps its own."""
        source, targets = self._get_source_and_targets(image_id, item_ids)
        self._assign_settings(
            {item: replace(source.settings, strokes=item.settings.strokes) for item in targets}
        )
        self._clear_selection()
        return f"Copied the settings to {_format_item_names(targets)}."

    def match_items(self, image_id: str, item_ids: list[str]) -> str:
        source, targets = self._get_source_and_targets(image_id, item_ids)
        if (sample := source.current_sample) is None:
            raise InputError(f"{source.name} has no result yet: match again when it has.")
        style = source.settings.style
        values = {name: getattr(style, name) for name in MATCHED_SETTINGS}
        values["match"] = style.match or sample.correction.encode_look(style.look)
        self._assign_settings({item: item.settings.with_style(**values) for item in targets})
        self._clear_selection()
        return f"Matched {_format_item_names(targets)} to {source.name}."

    def remove_match(self, image_id: str) -> str:
        (item,) = self._collection.get_editable_items([image_id])
        self._assign_settings({item: item.settings.with_style(match=None)})
        return f"{item.name} has its own correction again."

    def reset_settings(self, image_id: str) -> str:
        (item,) = self._collection.get_editable_items([image_id])
        defaults = EnhancementSettings.from_model(item.settings.inference_config.model)
        self._assign_settings({item: defaults})
        return f"Reset {item.name}."

    def undo_settings(self) -> str:
        if not (items := self.get_undoable_items()):
            raise InputError("There is no copy, match or reset to undo.")
        for item in items:
            item.settings = self._last_change[item][0]
        self._last_change = {}
        self._collection.resume_jobs()
        return f"Put back the settings of {_format_item_names(items)}."

    def close_items(self) -> str:
        self._last_change = {}
        self._collection.clear_items()
        return ""

    def _get_target_items(self) -> list[MediaItem]:
        """Return the selected items, or else the active one."""
        items, active_item = self._collection.items, self._collection.active_item
        selected_items = [item for item in items if item.is_selected]
        return selected_items or [item for item in items if item is active_item]

    def _get_source_and_targets(
        self, image_id: str, item_ids: list[str]
    ) -> tuple[MediaItem, list[MediaItem]]:
        source, *targets = self._collection.get_editable_items([image_id, *item_ids])
        if not (targets := [item for item in targets if item is not source]):
            raise InputError("Tick the files that are to get these settings.")
        return source, targets

    def _clear_selection(self) -> None:
        for item in self._collection.items:
            item.is_selected = False

    def _assign_settings(self, changes: dict[MediaItem, EnhancementSettings]) -> None:
        self._last_change = {item: (item.settings, settings) for item, settings in changes.items()}
        for item, settings in changes.items():
            item.settings = settings
        self._collection.resume_jobs()

    def get_undoable_items(self) -> list[MediaItem]:
        """An item that has been adjusted since keeps its newer settings."""
        return [item for item, (_, after) in self._last_change.items() if item.settings is after]

    def get_state(self, view_state: ViewState, export: ExportOptions) -> list[MediaItemState]:
        return [_get_item_state(item, view_state, export) for item in self._collection.items]


def _get_item_state(
    item: MediaItem, view_state: ViewState, export: ExportOptions
) -> MediaItemState:
    flags: dict[ItemFlag, object] = {
        "failed": item.get_failure(export),
        "unread": item.is_unread,
        "pending": not item.current_sample,
        "selected": item.is_selected,
        "rejected": item.is_rejected,
        "adjusted": item.settings.is_adjusted,
        "video": item.is_video,
    }
    layer = item.get_thumbnail_layer()
    return MediaItemState(
        id=item.id,
        name=item.name,
        flags=[flag for flag, is_set in flags.items() if is_set],
        thumbnail=view_state.add_layer(f"item-{item.id}", layer),
    )


def _format_item_names(items: list[MediaItem]) -> str:
    return items[0].name if len(items) == 1 else f"{len(items)} files"
