"""Choose what a fill rests on: another photo of the wall, or a motif cloned from this one."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field, FiniteFloat

from icdt.editing.controller import Controller, Job, JobPriority, JobSteps
from icdt.editing.mural.brush import find_component
from icdt.editing.mural.document import MuralDocument
from icdt.editing.mural.evidence_source import EvidenceSource
from icdt.editing.mural.fill_jobs import FillController, FillMethod
from icdt.editing.mural.layers import create_mask_layer
from icdt.editing.mural.loader import DocumentLoader
from icdt.editing.source_image import SourceImage
from icdt.editing.temp_files import TempFile
from icdt.editing.view_state import LayerState, StateModel, ViewState
from icdt.errors import InputError
from icdt.mural.evidence.alignment import MIN_POINT_PAIRS, align_photo
from icdt.mural.evidence.types import CloneOffset, EvidencePhoto
from icdt.mural.masks.annotations import Points

PointPairs = list[tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat]]


class EvidencePhotoState(StateModel):
    name: str
    layer: LayerState | None


class EvidenceState(StateModel):
    photo: EvidencePhotoState | None = None
    alignment_summary: str = ""
    unaligned_photo: EvidencePhotoState | None = None  # It waits for point pairs.
    clone_targets: LayerState | None = None


@dataclass(eq=False)
class _PendingAlignment:
    document: MuralDocument
    file: TempFile
    photo: SourceImage | None = None  # None until `file` is read
    point_pairs: PointPairs | None = None


class EvidenceController(Controller):
    """A photo enters the document only once it is aligned, so a wrong one replaces nothing."""

    def __init__(self, loader: DocumentLoader, fill: FillController) -> None:
        self._loader, self._fill = loader, fill
        self._request: _PendingAlignment | None = None
        self._failed_request: _PendingAlignment | None = None

    def open_evidence(
        self, image_id: str, files: Annotated[list[TempFile], Field(min_length=1)]
    ) -> None:
        self._request = _PendingAlignment(self._loader.get_document(image_id), files[0])
        self._failed_request = None

    def align_evidence(
        self, image_id: str, point_pairs: Annotated[PointPairs, Field(min_length=MIN_POINT_PAIRS)]
    ) -> None:
        """Each pair is x and y in the image, then x and y in the photo."""
        document = self._loader.get_document(image_id)
        if self._failed_request:
            photo = self._failed_request.photo
        else:
            photo = document.state.evidence.photo if document.state.evidence else None
        if photo is None:
            raise InputError("There is no photo to align: choose one first.")
        self._request = _PendingAlignment(document, photo.file, photo, point_pairs)

    def remove_evidence(self, image_id: str) -> str:
        """Removes the unaligned photo if there is one, and otherwise the aligned one."""
        document = self._loader.get_document(image_id)
        if not self._failed_request:
            self._fill.apply_evidence(document, None)
        self._request = self._failed_request = None
        return "The photo is removed."

    def clone_motif(self, image_id: str, points: Points, mirrored: bool = False) -> None:
        """Copies the paint at the first of `points` onto the loss at the last."""
        document = self._loader.get_stable_document(image_id)
        if self._fill.is_filling(document):
            raise InputError("A new fill is being made: wait for it, or cancel it.")
        state = document.state
        (source_x, source_y), (x, y) = (map(int, points[index]) for index in (0, -1))
        if not (mask := find_component(state.annotations.fillable_mask, (x, y))):
            raise InputError("Drag from intact paint onto a loss that is marked and undecided.")
        column_offset = source_x + x if mirrored else source_x - x
        method = FillMethod("paint", CloneOffset(source_y - y, column_offset, mirrored))
        for region_id in state.find_pending_regions(mask):
            fill = state.candidate_sets[region_id].selected_fill
            if not (fill.is_speck_group or mask - fill.sparse_mask):
                self._fill.add_candidates(document, region_id, method)
                return
        self._fill.fill_region(document, mask, method)

    def reconcile_state(self) -> None:
        self._request, self._failed_request = (
            request if request and request.document is self._loader.document else None
            for request in (self._request, self._failed_request)
        )

    def get_next_job(self) -> Job | None:
        if (request := self._request) is None:
            return None
        document, file = request.document, request.file

        def run_job() -> JobSteps:
            request.photo = source = request.photo or SourceImage(file)
            yield 0.2
            state, image = document.state, document.source.image
            aligned = align_photo(
                image,
                EvidencePhoto(source.image, file.path.name, file.sha256),
                (state.annotations.damage_mask | state.decided_mask).to_dense_mask(image.shape),
                request.point_pairs or (),
            )

            def apply_alignment() -> str:
                self._request = self._failed_request = None
                self._fill.apply_evidence(document, EvidenceSource(source, aligned.alignment))
                return f"{file.path.name} is aligned. Fill now uses it wherever it covers a loss."

            yield apply_alignment

        def handle_abort(reason: str | None) -> None:
            self._request = None
            if reason and request.photo and not request.point_pairs:
                self._failed_request = request

        return Job(request, f"Aligning {file.path.name}…", run_job, handle_abort, JobPriority.LOAD)

    def get_state(self, view_state: ViewState) -> EvidenceState:
        if (document := self._loader.document) is None:
            return EvidenceState()

        def get_photo_state(layer_name: str, photo: SourceImage) -> EvidencePhotoState:
            layer = view_state.add_layer(layer_name, photo.layer)
            return EvidencePhotoState(name=photo.file.path.name, layer=layer)

        evidence, unaligned = document.state.evidence, self._failed_request
        targets = create_mask_layer(document, document.annotations.fillable_mask)
        return EvidenceState(
            photo=get_photo_state("evidence", evidence.photo) if evidence else None,
            alignment_summary=_format_alignment(evidence) if evidence else "",
            unaligned_photo=(
                get_photo_state("unaligned-evidence", unaligned.photo)
                if unaligned and unaligned.photo
                else None
            ),
            clone_targets=view_state.add_layer("clone-targets", targets),
        )


def _format_alignment(evidence: EvidenceSource) -> str:
    alignment = evidence.alignment
    method = "feature matching" if alignment.method == "features" else "point pairs"
    error = f", to {alignment.error_pixels:.1f} px" if alignment.error_pixels else ""
    colours = " Colours are inferred from the wall." if alignment.is_monochrome else ""
    return f"Aligned by {method}{error}.{colours}"
