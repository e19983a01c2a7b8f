"""The underwater tab: its state model, its commands and its controllers."""

from icdt.editing.app_context import AppContext
from icdt.editing.editor_tab import EDITOR_COMMANDS, EditorState, EditorTab
from icdt.editing.model_registry import ModelController
from icdt.editing.presentation.active_input import ActiveInput, get_underwater_input
from icdt.editing.reference import MetricsController, ReferenceController
from icdt.editing.tab_session import TabSession, format_error
from icdt.editing.underwater.analysis import AnalysisController, AnalysisState
from icdt.editing.underwater.autosave import SettingsAutosave
from icdt.editing.underwater.collection import MediaCollection, TimelineState
from icdt.editing.underwater.downloads import DownloadController, ExportOptionsState
from icdt.editing.underwater.media_item import UnderwaterSettingsState, list_warnings
from icdt.editing.underwater.retouch_controller import RetouchController
from icdt.editing.underwater.selection import MediaItemState, SelectionController
from icdt.editing.underwater.thumbnails import ThumbnailController
from icdt.editing.underwater.validation import ValidationController
from icdt.editing.underwater.variations import VariationController, VariationState
from icdt.editing.view_state import LayerState, ViewState


class UnderwaterState(EditorState):
    settings: UnderwaterSettingsState
    is_adjusted: bool
    has_grey_point: bool
    is_matched: bool
    stroke_count: int
    removed: LayerState | None  # what the backscatter removal and the brushes changed
    analysis: AnalysisState | None
    is_video: bool
    is_paused: bool
    is_current: bool  # `after` matches `settings` and the timeline's position
    timeline: TimelineState | None
    items: list[MediaItemState]
    failure_count: int  # `omissions` starts with this many failures
    is_rejected: bool | None  # of the items that `toggle_rejected` would change, if any
    can_undo: bool
    variations: list[VariationState]
    export: ExportOptionsState
    playback_file: str | None
    autosave_error: str | None


class UnderwaterTab(EditorTab):
    commands = EDITOR_COMMANDS | {
        "initialise_tab": MediaCollection.initialise_tab,
        "open_example": MediaCollection.open_example,
        "open_files": MediaCollection.open_files,
        "report_rejected_upload": MediaCollection.report_rejected_upload,
        "report_cancelled_drop": MediaCollection.report_cancelled_drop,
        "select_item": MediaCollection.select_item,
        "seek_video": MediaCollection.seek_video,
        "update_settings": MediaCollection.update_settings,
        "set_grey_point": MediaCollection.set_grey_point,
        "resume_jobs": MediaCollection.resume_jobs,
        "set_selected": SelectionController.set_selected,
        "toggle_rejected": SelectionController.toggle_rejected,
        "copy_settings": SelectionController.copy_settings,
        "match_items": SelectionController.match_items,
        "remove_match": SelectionController.remove_match,
        "reset_settings": SelectionController.reset_settings,
        "undo_settings": SelectionController.undo_settings,
        "close_items": SelectionController.close_items,
        "paint_stroke": RetouchController.paint_stroke,
        "undo_stroke": RetouchController.undo_stroke,
        "set_export_options": DownloadController.set_export_options,
        "download_result": DownloadController.download_result,
        "play_video": DownloadController.play_video,
        "generate_variations": VariationController.generate_variations,
        "set_visible_range": ThumbnailController.set_visible_range,
    }

    def __init__(self, context: AppContext, owner: str) -> None:
        registry, self._examples = context.models["underwater"], context.examples["underwater"]
        self._store = context.settings_store
        autosave = SettingsAutosave(self._store, "" if registry.is_private else owner, registry)
        self.collection = collection = MediaCollection(
            registry.default_model, self._examples, autosave
        )
        self._models = ModelController(registry, collection)
        self._selection = SelectionController(collection)
        self._reference = ReferenceController(collection)
        self._downloads = DownloadController(collection)
        self._variations = VariationController(collection)
        self._metrics = MetricsController(collection)
        self._retouch = RetouchController(collection)
        self._analysis = AnalysisController(collection)
        super().__init__(
            self._models,
            collection,
            self._retouch,
            self._selection,
            self._reference,
            self._downloads,
            self._variations,
            self._metrics,
            self._analysis,
            ThumbnailController(collection),
            ValidationController(collection),
        )

    def render_state(self, view_state: ViewState) -> UnderwaterState:
        collection, downloads = self.collection, self._downloads
        item, settings, autosave = collection.active_item, collection.settings, collection.autosave
        before, after = collection.get_layers()
        items, export = collection.open_items, downloads.export_options
        return UnderwaterState(
            is_initialised=collection.is_initialised,
            image_id=item.id if item else None,
            name=item.name if item else None,
            error=item.error if item else None,
            omissions=list_warnings(items, export),
            failure_count=sum(bool(entry.get_failure(export)) for entry in items),
            has_unsaved_changes=autosave.has_edits,
            before=view_state.add_layer("before", before),
            after=view_state.add_layer("after", after),
            models=self._models.get_state(),
            reference=self._reference.get_state(view_state),
            scores=self._metrics.get_state(),
            examples=self._examples.get_state(view_state, collection.example),
            download=downloads.download.get_state(view_state) if downloads.download else None,
            explanation=self.render_explanation(view_state),
            settings=settings.get_state(),
            is_adjusted=settings.is_adjusted,
            has_grey_point=any(settings.style.balance),
            is_matched=settings.style.match is not None,
            stroke_count=len(settings.strokes),
            removed=view_state.add_layer("removed", self._retouch.get_difference_layer()),
            analysis=self._analysis.get_state(),
            is_video=bool(item and item.is_video),
            is_paused=collection.is_paused,
            is_current=bool(
                item and collection.is_loaded and collection.is_retouched and item.current_sample
            ),
            timeline=collection.get_timeline_state(),
            items=self._selection.get_state(view_state, export),
            is_rejected=self._selection.is_rejected,
            can_undo=bool(self._selection.get_undoable_items()),
            variations=self._variations.get_state(view_state),
            export=downloads.get_state(),
            playback_file=downloads.register_playback_file(view_state),
            autosave_error=autosave.write_error or autosave.read_error,
        )

    def get_active_input(self) -> ActiveInput:
        return get_underwater_input(self.collection)

    def write_autosave(self, session: TabSession) -> bool:
        message = None
        try:
            self._store.flush()
        except Exception as error:
            message = f"Your settings will not survive a restart. {format_error(error)}"
        if message != self.collection.autosave.write_error:
            with session.lock_for_update():
                self.collection.autosave.write_error = message
        return message is None

    def discard_documents(self) -> None:
        self.collection.autosave.delete_all()
