"""The mural tab: its state, its commands and its controllers."""

from icdt.editing.app_context import AppContext
from icdt.editing.editor_tab import EDITOR_COMMANDS, EditorState, EditorTab
from icdt.editing.model_registry import ModelController
from icdt.editing.mural.autosave import AutosaveManager, AutosaveState
from icdt.editing.mural.classes import ClassController, DamageClassState
from icdt.editing.mural.constraints import ConstraintController, ConstraintState
from icdt.editing.mural.detection import DetectionController, DetectionState
from icdt.editing.mural.evidence import EvidenceController, EvidenceState
from icdt.editing.mural.export import ExportController
from icdt.editing.mural.fill_jobs import FillController, LargeRegionState, MuralSettingsState
from icdt.editing.mural.layers import create_after_layer, create_composite_layer
from icdt.editing.mural.loader import DocumentLoader
from icdt.editing.mural.mask_editor import MaskEditor, MaskState
from icdt.editing.mural.report_form import ReportFormController, ReportState
from icdt.editing.mural.review import ReviewController, ReviewState
from icdt.editing.mural.view_mode import AidState, ViewModeController
from icdt.editing.presentation.active_input import ActiveInput, get_mural_input
from icdt.editing.reference import MetricsController, ReferenceController
from icdt.editing.tab_session import TabSession
from icdt.editing.view_state import LayerState, ViewState


class MuralState(EditorState):
    view: str
    aid: AidState
    is_current: bool
    marks: LayerState | None
    settings: MuralSettingsState
    large_regions: list[LargeRegionState]
    autosave: AutosaveState
    mask: MaskState
    classes: list[DamageClassState]
    detection: DetectionState
    evidence: EvidenceState
    constraints: ConstraintState
    review: ReviewState
    report: ReportState


class MuralTab(EditorTab):
    commands = EDITOR_COMMANDS | {
        method.__name__: method
        for method in (
            DocumentLoader.initialise_tab,
            DocumentLoader.open_files,
            DocumentLoader.open_example,
            DocumentLoader.restore_document,
            DocumentLoader.discard_document,
            MaskEditor.paint_stroke,
            MaskEditor.paint_lasso,
            MaskEditor.dilate_mask,
            MaskEditor.clear_mask,
            MaskEditor.import_mask,
            MaskEditor.set_mask_polarity,
            MaskEditor.undo_edit,
            MaskEditor.redo_edit,
            ClassController.add_class,
            ClassController.set_class_filled,
            ClassController.classify_marks,
            DetectionController.find_damage,
            DetectionController.add_point_labels,
            DetectionController.pick_region,
            ConstraintController.paint_constraint,
            ConstraintController.draw_guide,
            ConstraintController.clear_constraints,
            ConstraintController.set_pen_colour,
            ConstraintController.pick_colour,
            EvidenceController.open_evidence,
            EvidenceController.align_evidence,
            EvidenceController.remove_evidence,
            EvidenceController.clone_motif,
            FillController.update_settings,
            FillController.fill_mask,
            ReviewController.focus_region,
            ReviewController.focus_adjacent,
            ReviewController.select_candidate,
            ReviewController.retry_region,
            ReviewController.accept_regions,
            ReviewController.skip_region,
            ReviewController.discard_candidates,
            ReviewController.revert_decision,
            ViewModeController.set_view,
            ViewModeController.set_aid,
            ReportFormController.set_notes,
            ReportFormController.set_metadata,
            ReportFormController.calibrate_scale,
            ReportFormController.set_scale_from_dpi,
            ReportFormController.remove_scale,
            ExportController.download_result,
            ExportController.save_project,
            ExportController.export_mask,
            ExportController.export_outlines,
            ExportController.export_enhanced_view,
        )
    }

    def __init__(self, context: AppContext, owner: str) -> None:
        models, self._examples = context.models["mural"], context.examples["mural"]
        self.autosave = AutosaveManager(context.autosave_store, owner, models)
        self.loader = loader = DocumentLoader(models.default_model, self._examples, self.autosave)
        self.fill, self.report = FillController(loader), ReportFormController(loader)
        self.detection, self.classes = DetectionController(loader), ClassController(loader)
        self.mask = MaskEditor(loader, self.detection.snap_stroke)
        self.evidence = EvidenceController(loader, self.fill)
        self.constraints = ConstraintController(loader, self.fill)
        self.review = ReviewController(loader, self.fill)
        self.view = ViewModeController(loader, self.fill)
        self.export = ExportController(loader, self.review)
        self.models = ModelController(models, self.fill)
        self.reference, self.metrics = ReferenceController(self.view), MetricsController(self.view)
        super().__init__(
            *(self.export, loader, self.models, self.mask, self.reference, self.evidence),
            *(self.detection, self.fill, self.view),  # Jobs of equal priority run in this order.
            *(self.classes, self.constraints, self.review, self.report, self.metrics),
        )

    def render_state(self, view_state: ViewState) -> MuralState:
        document, download = self.loader.document, self.export.download
        marks = self.detection.create_marks_layer(document) if document else None
        aid = document.aid if document else None
        return MuralState(
            is_initialised=self.loader.is_initialised,
            image_id=document.id if document else None,
            name=document.name if document else None,
            error=None,
            omissions=self.export.get_omissions(document) if document else [],
            has_unsaved_changes=self.has_unsaved_changes(),
            before=view_state.add_layer(
                "before", create_composite_layer(document, aid=aid) if document else None
            ),
            after=view_state.add_layer(
                "after", create_after_layer(document, aid) if document else None
            ),
            marks=view_state.add_layer("marks", marks),
            models=self.models.get_state(),
            reference=self.reference.get_state(view_state),
            scores=self.metrics.get_state(),
            examples=self._examples.get_state(view_state, self.loader.example),
            download=download.get_state(view_state) if download else None,
            explanation=self.render_explanation(view_state),
            view=document.view if document else "seamless",
            aid=AidState(name=aid.name if aid else None),
            is_current=self.view.is_current,
            settings=self.fill.get_settings_state(),
            large_regions=self.fill.get_large_regions(),
            autosave=self.autosave.get_state(),
            mask=self.mask.get_state(),
            classes=self.classes.get_state(view_state),
            evidence=self.evidence.get_state(view_state),
            detection=self.detection.get_state(),
            constraints=self.constraints.get_state(view_state),
            review=self.review.get_state(view_state),
            report=self.report.get_state(),
        )

    def get_active_input(self) -> ActiveInput:
        return get_mural_input(self.loader, self.fill)

    def write_autosave(self, session: TabSession) -> bool:
        return self.autosave.write_documents(session)

    def discard_documents(self) -> None:
        self.autosave.discard_all()

    def has_unsaved_changes(self) -> bool:
        return self.autosave.has_unsaved_edits()

    def get_unwritten_names(self) -> list[str]:
        documents = self.autosave.get_unwritten_documents()
        return [document.name for document in documents if document.has_unsaved_edits]

    def close(self) -> None:
        self.autosave.close()
