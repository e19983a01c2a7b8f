"""Manual edits to the damage mask, mask import, and undo."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Annotated

from pydantic import Field

from icdt.editing.controller import Controller, Job, JobPriority, JobSteps
from icdt.editing.mural.brush import BrushStroke, rasterise_lasso
from icdt.editing.mural.document import DocumentState, MuralDocument
from icdt.editing.mural.loader import DocumentLoader
from icdt.editing.temp_files import TempFile
from icdt.editing.view_state import StateModel
from icdt.mural.masks.annotations import Points
from icdt.mural.masks.classes import LOSS
from icdt.mural.masks.io import read_mask
from icdt.mural.masks.sparse_mask import SparseMask

POLARITY_REMEDY = "under Mask, tick Black is damage (also for transparency) or White is damage"

# Queues a job that passes the damage under a stroke to a callback.
SnapFunction = Callable[[MuralDocument, SparseMask, Callable[[SparseMask], str | None]], None]


class MaskState(StateModel):
    black_is_damage: bool | None
    has_marks: bool  # that Fill would fill
    can_undo: bool
    can_redo: bool


@dataclass(frozen=True, eq=False)
class _MaskImport:
    document: MuralDocument
    file: TempFile


class MaskEditor(Controller):
    def __init__(self, loader: DocumentLoader, snap_stroke: SnapFunction) -> None:
        self._loader, self._snap_stroke = loader, snap_stroke
        self._black_is_damage: bool | None = None  # None: the polarity is not stated
        self._pending_import: _MaskImport | None = None
        # The last import, the state after it, and whether it added a step to the undo history.
        self._last_import: tuple[_MaskImport, DocumentState, bool] | None = None

    def paint_stroke(
        self,
        image_id: str,
        points: Points,
        size: int,
        erase: bool = False,
        snap: bool = False,
        class_name: str = LOSS,
    ) -> str:
        document = self._loader.get_document(image_id)
        mask = BrushStroke(points, size).to_mask(document.source.shape)
        return self._apply_stroke(document, mask, erase, snap, class_name)

    def paint_lasso(
        self,
        image_id: str,
        points: Points,
        erase: bool = False,
        snap: bool = False,
        class_name: str = LOSS,
    ) -> str:
        document = self._loader.get_document(image_id)
        mask = rasterise_lasso(points, document.source.shape)
        return self._apply_stroke(document, mask, erase, snap, class_name)

    def _apply_stroke(
        self, document: MuralDocument, mask: SparseMask, erase: bool, snap: bool, class_name: str
    ) -> str:
        """An erasing stroke is never snapped."""
        if erase:
            document.set_annotations(document.annotations.erase_marks(mask))
        elif snap and mask:
            self._snap_stroke(document, mask, partial(_add_snapped_marks, document, class_name))
        else:
            return _add_marks(document, class_name, mask)
        return ""

    def dilate_mask(self, image_id: str, radius: Annotated[int, Field(ge=-100, le=100)]) -> str:
        document = self._loader.get_stable_document(image_id)
        state, shape = document.state, document.source.shape
        document.set_annotations(state.annotations.grow_marks(radius, shape, state.decided_mask))
        return format_mask_area(document)

    def clear_mask(self, image_id: str) -> str:
        document = self._loader.get_document(image_id)
        document.set_annotations(document.annotations.clear_marks())
        document.pending_query = None
        return "The marks are cleared."

    def undo_edit(self, image_id: str) -> str:
        self._loader.get_document(image_id).undo_edit()
        return "Undone."

    def redo_edit(self, image_id: str) -> str:
        self._loader.get_document(image_id).redo_edit()
        return "Redone."

    def import_mask(
        self, image_id: str, files: Annotated[list[TempFile], Field(min_length=1)]
    ) -> None:
        self._pending_import = _MaskImport(self._loader.get_document(image_id), files[0])

    def set_mask_polarity(self, black_is_damage: bool | None) -> str | None:
        """The last mask is imported again, unless an edit has followed it."""
        if black_is_damage == self._black_is_damage:
            return None
        self._black_is_damage = black_is_damage
        if self._last_import:
            request, state, has_changed = self._last_import
            if request.document.state is state and not request.document.pending_query:
                self._pending_import, self._last_import = request, None
                if has_changed:
                    request.document.undo_edit()
        return None if self._pending_import else "This applies to the next mask that you import."

    def reconcile_state(self) -> None:
        if self._last_import and self._last_import[0].document is not self._loader.document:
            self._last_import = None

    def get_next_job(self) -> Job | None:
        if (request := self._pending_import) is None:
            return None
        document, invert = request.document, self._black_is_damage

        def run_job() -> JobSteps:
            mask = SparseMask.from_mask(
                read_mask(request.file.path, document.source.shape, invert, POLARITY_REMEDY)
            )

            def apply_mask() -> str:
                state = document.state
                document.set_annotations(document.annotations.add_marks(mask))
                self._pending_import = None
                self._last_import = request, document.state, document.state is not state
                return f"Mask imported. {format_mask_area(document)}"

            yield apply_mask

        def handle_abort(reason: str | None) -> None:
            self._pending_import = None
            self._last_import = (request, document.state, False) if reason else None

        return Job((request, invert), "Reading the mask…", run_job, handle_abort, JobPriority.LOAD)

    def get_state(self) -> MaskState:
        document = self._loader.document
        return MaskState(
            black_is_damage=self._black_is_damage,
            has_marks=bool(document and document.state.fillable_mask),
            can_undo=bool(document and document.can_undo),
            can_redo=bool(document and document.can_redo),
        )


def _add_marks(document: MuralDocument, class_name: str, mask: SparseMask) -> str:
    old = document.annotations
    if not old.class_map.find_class(class_name).is_filled:  # It must not relabel a fill.
        mask -= document.state.decided_mask
    document.set_annotations(old.add_marks(mask, class_name))
    return "What is protected is not marked." if mask & old.protected_mask else ""


def _add_snapped_marks(document: MuralDocument, class_name: str, mask: SparseMask) -> str:
    """Decided regions are still damage in the source image, so they are left out."""
    if not (mask := mask - document.state.decided_mask):
        return "No new damage was found under that stroke. To mark all of it, turn Snap off."
    return _add_marks(document, class_name, mask) or format_mask_area(document)


def format_mask_area(document: MuralDocument) -> str:
    return f"{document.annotations.damage_mask.area:,} pixels are marked."
