"""Navigate between regions, and accept, retry or skip each one."""

from typing import Literal

from icdt.editing.controller import Controller
from icdt.editing.mural.document import MuralDocument
from icdt.editing.mural.fill_jobs import FillController, FillMethod
from icdt.editing.mural.layers import create_detail_layer
from icdt.editing.mural.loader import DocumentLoader
from icdt.editing.view_state import LayerState, StateModel, ViewState
from icdt.errors import InputError
from icdt.mural.candidates import CandidateSet, compute_detail_box
from icdt.mural.evidence.types import CloneOffset
from icdt.mural.restoration import Fill


class FillEvidenceState(StateModel):
    photo_name: str | None  # None for a clone
    pixel_count: int  # of the region, that rest on it


class RegionState(StateModel):
    id: str
    status: Literal["pending", "accepted", "skipped"]
    treatment: str
    evidence: FillEvidenceState | None
    component_count: int
    pixel_count: int
    area_cm2: float | None
    anchor: tuple[int, int]
    box: tuple[int, int, int, int]
    detail_box: tuple[int, int, int, int]


class CandidateState(StateModel):
    seed: int
    steps: int
    treatment: str
    evidence: FillEvidenceState | None
    is_selected: bool
    thumbnail: LayerState | None


class ReviewState(StateModel):
    proposal_id: str | None = None
    regions: tuple[RegionState, ...] = ()
    active_region_id: str | None = None
    is_focused: bool = False
    candidates: tuple[CandidateState, ...] = ()  # of the active region


class ReviewController(Controller):
    def __init__(self, loader: DocumentLoader, fill: FillController) -> None:
        self._loader, self._fill = loader, fill
        self._focused_id: str | None = None
        self._focused_anchor: tuple[int, int] | None = None

    def focus_region(self, image_id: str, region_id: str | None) -> str:
        self._set_focus(self._loader.get_document(image_id), region_id)
        return ""

    def focus_adjacent(self, image_id: str, offset: Literal[-1, 1]) -> str:
        """If no region has the focus, the active region gets it."""
        document = self._loader.get_document(image_id)
        if (region_id := self._get_active_region_id(document)) is None:
            raise InputError("There are no losses to go through yet: press Fill first.")
        region_ids = list(document.state.regions)
        index = region_ids.index(region_id) + offset * (region_id == self._focused_id)
        return self.focus_region(image_id, region_ids[index % len(region_ids)])

    def select_candidate(self, image_id: str, proposal_id: str, region_id: str, index: int) -> str:
        document = self.get_reviewable_document(image_id, proposal_id)
        document.select_candidate(region_id, index)
        return f"Loss {_get_region_number(document, region_id)} shows candidate {index + 1}."

    def retry_region(
        self,
        image_id: str,
        proposal_id: str,
        region_id: str,
        treatment: Literal["paint", "neutral"] = "paint",
    ) -> None:
        """The new candidates are appended to the region's."""
        document = self.get_reviewable_document(image_id, proposal_id)
        document.get_candidate_set(region_id)
        self._set_focus(document, region_id)
        self._fill.add_candidates(document, region_id, FillMethod(treatment))

    def accept_regions(self, image_id: str, proposal_id: str, region_id: str | None = None) -> str:
        """Without `region_id`, accepts all pending regions."""
        document = self.get_reviewable_document(image_id, proposal_id)
        if not (region_ids := [region_id] if region_id else list(document.state.candidate_sets)):
            raise InputError("No loss is waiting for a decision.")
        self._decide_regions(document, region_ids, accept=True)
        if len(region_ids) > 1:
            return f"Accepted {len(region_ids)} losses."
        return f"Accepted loss {_get_region_number(document, region_ids[0])}."

    def skip_region(self, image_id: str, proposal_id: str, region_id: str) -> str:
        document = self.get_reviewable_document(image_id, proposal_id)
        self._decide_regions(document, [region_id], accept=False)
        if region_id not in document.state.regions:
            return "The new fill is dropped, and the accepted fill under it stays."
        return f"Loss {_get_region_number(document, region_id)} is left as it was found."

    def discard_candidates(self, image_id: str, proposal_id: str) -> str:
        document = self.get_reviewable_document(image_id, proposal_id)
        document.set_candidates({})
        self._set_focus(document, None)
        return "Discarded. Your marks are still there."

    def revert_decision(self, image_id: str, region_id: str) -> str:
        self._loader.get_document(image_id).revert_decision(region_id)
        return "The decision is undone, and its loss is marked again."

    def get_reviewable_document(self, image_id: str, proposal_id: str | None) -> MuralDocument:
        """Return the document, if `proposal_id` identifies its displayed candidates."""
        document = self._loader.get_stable_document(image_id)
        if self._fill.is_filling(document):
            raise InputError("A new fill is being made: wait for it, or cancel it.")
        if proposal_id != document.state.proposal_id:
            raise InputError("The current fill has just changed, so nothing was done.")
        return document

    def _set_focus(self, document: MuralDocument, region_id: str | None) -> None:
        fill = document.state.regions.get(region_id or "")
        self._focused_id = region_id if fill else None
        self._focused_anchor = fill.label_anchor if fill else None

    def _decide_regions(self, document: MuralDocument, region_ids: list[str], accept: bool) -> None:
        """Also moves the focus to the next pending region."""
        order = list(document.state.regions)
        document.decide_regions(region_ids, accept)
        order = order[order.index(region_ids[0]) :] + order
        pending_ids = (key for key in order if key in document.state.candidate_sets)
        self._set_focus(document, next(pending_ids, None))

    def _get_active_region_id(self, document: MuralDocument) -> str | None:
        if self._focused_id in (regions := document.state.regions):
            return self._focused_id
        pending_ids = (key for key in regions if key in document.state.candidate_sets)
        return next(pending_ids, next(iter(regions), None))

    def reconcile_state(self) -> None:
        """A refilled region has a new id, so the focus follows its anchor."""
        document, anchor = self._loader.document, self._focused_anchor
        if document and anchor and self._focused_id not in (regions := document.state.regions):
            matching_ids = (key for key, fill in regions.items() if fill.label_anchor == anchor)
            self._focused_id = next(matching_ids, self._focused_id)

    def get_state(self, view_state: ViewState) -> ReviewState:
        if not (document := self._loader.document) or not document.state.regions:
            return ReviewState()
        state, active_id = document.state, self._get_active_region_id(document)
        candidate_set = state.candidate_sets.get(active_id or "", CandidateSet(()))
        return ReviewState(
            proposal_id=state.proposal_id,
            regions=tuple(_get_region_state(document, region_id) for region_id in state.regions),
            active_region_id=active_id,
            is_focused=active_id == self._focused_id,
            candidates=tuple(
                CandidateState(
                    seed=fill.provenance.seed,
                    steps=fill.provenance.steps,
                    treatment=fill.constraints.treatment,
                    evidence=_get_evidence_state(fill),
                    is_selected=index == candidate_set.selected_index,
                    thumbnail=view_state.add_layer(
                        f"candidate-{index}", create_detail_layer(document, fill)
                    ),
                )
                for index, fill in enumerate(candidate_set.candidates)
            ),
        )


def _get_region_number(document: MuralDocument, region_id: str) -> int:
    return list(document.state.regions).index(region_id) + 1


def _get_evidence_state(fill: Fill) -> FillEvidenceState | None:
    if fill.evidence is None:
        return None
    name = None if isinstance(fill.evidence, CloneOffset) else fill.evidence.name
    return FillEvidenceState(photo_name=name, pixel_count=fill.evidence_pixel_count)


def _get_region_state(document: MuralDocument, region_id: str) -> RegionState:
    state, fill = document.state, document.state.regions[region_id]
    is_pending, is_skipped = region_id in state.candidate_sets, region_id in state.skipped_fills
    return RegionState(
        id=region_id,
        status="pending" if is_pending else "skipped" if is_skipped else "accepted",
        treatment=fill.constraints.treatment,
        evidence=_get_evidence_state(fill),
        component_count=fill.component_count,
        pixel_count=fill.area,
        area_cm2=document.scale.to_square_cm(fill.area) if document.scale else None,
        anchor=fill.label_anchor,
        box=fill.box,
        detail_box=compute_detail_box(fill, document.source.shape),
    )
