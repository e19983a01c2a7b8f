"""The fill's settings, and the job that turns marks into candidates."""

import time
from collections import defaultdict
from collections.abc import Callable, Collection, Generator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from operator import sub
from typing import Any, Literal, NamedTuple

from icdt.editing.controller import Controller, Job, JobProgress, JobSteps, format_duration
from icdt.editing.model_registry import ModelEntry
from icdt.editing.mural.brush import rasterise_guides
from icdt.editing.mural.document import DocumentState, FillConfig, MuralDocument, assign_ids
from icdt.editing.mural.evidence_source import EvidenceSource
from icdt.editing.mural.layers import create_composite_layer
from icdt.editing.mural.loader import DocumentLoader
from icdt.editing.presentation.mural_recording import FillRecorder
from icdt.editing.view_state import StateModel
from icdt.errors import InputError
from icdt.mural.candidates import CandidateSet, resolve_overlaps
from icdt.mural.evidence.types import CloneOffset, Evidence
from icdt.mural.inpainting.constraints import SparseArray
from icdt.mural.masks.annotations import Annotations
from icdt.mural.masks.sparse_mask import SparseMask
from icdt.mural.options import CANDIDATE_STEPS
from icdt.mural.oversize import find_large_regions
from icdt.mural.restoration import Fill, composite_fills, merge_fill_masks
from icdt.settings import MAX_CANDIDATES, MAX_SEED

LargeRegionPolicy = Literal["ask", "paint", "neutral"]
MIN_COVERAGE = 0.9  # of a large region by the evidence photo, for no size warning


class MuralSettingsState(StateModel):
    steps: int | None
    sampler: str
    seed: int
    candidates: int
    treatment: str


class LargeRegionState(StateModel):
    box: tuple[int, int, int, int]
    width: int


class FillMethod(NamedTuple):
    """Without `clone`, the treatment "paint" uses the document's evidence photo, if it has one."""

    treatment: str
    clone: CloneOffset | None = None

    @classmethod
    def from_fill(cls, fill: Fill) -> FillMethod:
        clone = fill.evidence if isinstance(fill.evidence, CloneOffset) else None
        return cls(fill.constraints.treatment, clone)


@dataclass(frozen=True)
class _PendingFill:
    """It expires when `state` is replaced, as it would then cover other pixels."""

    state: DocumentState
    mask: SparseMask = field(default_factory=SparseMask)  # of new regions
    refills: Mapping[FillMethod, SparseMask] = field(default_factory=dict)  # each keeps its method
    retry: tuple[str, FillMethod] | None = None  # the region id and method for more candidates
    large_region_policy: LargeRegionPolicy = "paint"
    is_user_initiated: bool = True


class FillController(Controller):
    def __init__(self, loader: DocumentLoader) -> None:
        self._loader = loader
        self._request: _PendingFill | None = None
        self._size_warning: tuple[DocumentState, list[LargeRegionState]] | None = None
        self._last_document: MuralDocument | None = None

    @property
    def model(self) -> ModelEntry:
        return self._loader.config.model

    def set_model(self, model: ModelEntry) -> None:
        self._loader.set_config(self._loader.config._replace(model=model))

    def update_settings(self, values: dict[str, Any]) -> str:
        """The displayed candidates are regenerated with `values`."""
        if unknown_keys := values.keys() - MuralSettingsState.model_fields.keys():
            raise InputError(f"There is no setting {min(unknown_keys)}.")
        self._loader.set_config(self._loader.config.with_options(**values))
        return ""

    def fill_mask(self, image_id: str, large_region_policy: LargeRegionPolicy = "ask") -> None:
        document = self._loader.get_stable_document(image_id)
        if document.state.unfilled_mask and not document.state.fillable_mask:
            raise InputError("No marked class is filled: tick one under Condition map.")
        if not document.state.fillable_mask:
            raise InputError("Nothing is marked: paint over the damage first.")
        refills = request.refills if (request := self._get_request(document)) else {}
        mask = reduce(sub, refills.values(), document.state.fillable_mask)
        self._request = _PendingFill(document.state, mask, refills, None, large_region_policy)
        self._size_warning = None

    def add_candidates(self, document: MuralDocument, region_id: str, method: FillMethod) -> None:
        self._request = _PendingFill(document.state, retry=(region_id, method))

    def fill_region(self, document: MuralDocument, mask: SparseMask, method: FillMethod) -> None:
        """Pending regions that overlap `mask` keep their other pixels."""
        self._request = _PendingFill(document.state, refills={method: mask})

    def apply_constraints(
        self, document: MuralDocument, annotations: Annotations, stale_ids: Collection[str]
    ) -> None:
        """Set `annotations`, and refill the regions in `stale_ids`, each with its method."""
        self._apply_edit(document, partial(document.set_annotations, annotations), stale_ids)

    def apply_evidence(self, document: MuralDocument, evidence: EvidenceSource | None) -> None:
        """Set `evidence`, and refill the painted regions that it or the previous photo covers."""

        def is_stale(fill: Fill) -> bool:
            if FillMethod.from_fill(fill) != FillMethod("paint"):
                return False
            return fill.evidence_pixel_count > 0 or any(
                evidence and evidence.compute_coverage(tile.box, tile.mask) for tile in fill.tiles
            )

        entries = document.state.candidate_sets.items()
        stale_ids = [region_id for region_id, entry in entries if is_stale(entry.selected_fill)]
        if evidence is not document.state.evidence:
            self._apply_edit(document, partial(document.set_evidence, evidence), stale_ids)

    def _apply_edit(
        self,
        document: MuralDocument,
        commit_edit: Callable[[Collection[str]], None],
        stale_ids: Collection[str],
    ) -> None:
        request = self._get_request(document) or _PendingFill(document.state)
        refills = defaultdict(SparseMask, request.refills)
        for region_id in stale_ids:
            fill = document.state.candidate_sets[region_id].selected_fill
            refills[FillMethod.from_fill(fill)] |= fill.sparse_mask
        commit_edit(stale_ids)
        state, retry = document.state, request.retry
        request = _PendingFill(
            state,
            request.mask & state.fillable_mask,
            {method: mask & state.fillable_mask for method, mask in refills.items()},
            retry if retry and retry[0] in state.candidate_sets else None,
            request.large_region_policy,
        )
        has_work = request.mask or request.retry or any(request.refills.values())
        self._request = request if has_work else None

    def is_filling(self, document: MuralDocument) -> bool:
        return bool(self._get_request(document)) or document.config != document.committed_config

    def _get_request(self, document: MuralDocument) -> _PendingFill | None:
        is_valid = self._request and self._request.state is document.state
        return self._request if is_valid and not document.pending_query else None

    def reconcile_state(self) -> None:
        if (document := self._loader.document) is None:
            return
        state = document.state
        if document is not self._last_document and self._loader.example and state.fillable_mask:
            self._request = _PendingFill(state, state.fillable_mask, is_user_initiated=False)
        self._request, self._last_document = self._get_request(document), document

    def get_next_job(self) -> Job | None:
        if (document := self._loader.document) is None or not self.is_filling(document):
            return None
        request = self._request or _PendingFill(document.state, is_user_initiated=False)
        config, policy, start_time = document.config, request.large_region_policy, time.monotonic()

        def run_job() -> JobSteps:
            checks_size = policy != "paint" and config.options.treatment == "paint"
            oversized = (
                find_large_regions(request.mask, document.source.shape) if checks_size else []
            )
            if evidence := request.state.evidence:
                oversized = [
                    region
                    for region in oversized
                    if evidence.compute_coverage(region.box, region.mask) < MIN_COVERAGE
                ]

            def publish_warning() -> str:
                regions = [LargeRegionState(box=item.box, width=item.width) for item in oversized]
                self._request, self._size_warning = None, (request.state, regions)
                return ""

            if oversized and policy == "ask":
                yield publish_warning
                return
            neutral_mask = SparseMask.from_tiles((region.box, region.mask) for region in oversized)
            candidate_sets = yield from _iter_update_candidates(
                document, request, config, neutral_mask
            )

            def publish_candidates() -> str:
                document.set_candidates(candidate_sets, request.is_user_initiated)
                self._request = None
                return f"Filled {format_duration(start_time, config.model.engine.device_config)}."

            yield publish_candidates

        def handle_abort(_: str | None) -> None:
            self._request = None
            document.revert_config()

        return Job((request, config), "Filling…", run_job, handle_abort)

    def get_settings_state(self) -> MuralSettingsState:
        return MuralSettingsState.model_validate(self._loader.config.options, from_attributes=True)

    def get_large_regions(self) -> list[LargeRegionState]:
        document, warning = self._loader.document, self._size_warning
        return warning[1] if document and warning and warning[0] is document.state else []


def _iter_update_candidates(
    document: MuralDocument, request: _PendingFill, config: FillConfig, neutral_mask: SparseMask
) -> Generator[JobProgress, None, dict[str, CandidateSet]]:
    """Return the candidate sets that are still valid, with the new ones."""
    state, default_treatment = request.state, config.options.treatment
    candidate_sets, previous_config = dict(state.candidate_sets), state.candidate_config or config
    masks = defaultdict(SparseMask, {FillMethod("neutral"): neutral_mask})
    masks[FillMethod(default_treatment)] |= request.mask - neutral_mask
    # Each region keeps its treatment, unless that is the setting that changed.
    override = default_treatment if default_treatment != previous_config.options.treatment else None
    for (treatment, clone), mask in request.refills.items():
        masks[FillMethod(override or treatment, clone)] |= mask
    for region_id in state.candidate_sets if previous_config != config else ():
        treatment, clone = FillMethod.from_fill(candidate_sets[region_id].selected_fill)
        if override or (treatment, default_treatment) != ("neutral", "paint"):
            mask = candidate_sets.pop(region_id).selected_fill.sparse_mask
            masks[FillMethod(override or treatment, clone)] |= mask

    def iter_fill(
        mask: SparseMask, method: FillMethod, **changes: Any
    ) -> Generator[JobProgress, None, list[Fill]]:
        annotations, image = state.annotations, document.source.image
        source, box = annotations.source_mask, annotations.source_mask.box
        selected_fills = (entry.selected_fill for entry in candidate_sets.values())
        other_fills = [fill for fill in selected_fills if not fill.sparse_mask & mask]
        base_fills = [*state.accepted_fills.values(), *other_fills]
        composite = composite_fills(image, base_fills)
        damage = annotations.damage_mask | merge_fill_masks(state.skipped_fills.values())
        evidence: Evidence | None = method.clone
        if method.treatment == "neutral":
            changes["candidates"] = 1
        elif state.evidence and not evidence:
            evidence = state.evidence.to_aligned_photo()
        inpainter = config.with_options(treatment=method.treatment, **changes).inpainter
        events = inpainter.iter_fill(
            composite,
            mask.to_dense_mask(image.shape),
            rasterise_guides(annotations.guides, mask, image.shape),
            SparseArray(box, source.crop_mask(box)) if source else None,
            annotations.protected_mask | (damage - mask - merge_fill_masks(other_fills)),
            evidence=evidence,
            trace=True,
        )
        recorder = FillRecorder(inpainter.engine, composite, mask)
        for step in recorder.iter_record(events):
            preview = create_composite_layer(
                document, [*base_fills, *step.fills[-1:]], aid=document.aid
            )
            yield JobProgress(step.fraction, preview=preview if step.fraction < 1 else None)
        document.recordings.add_recordings(recorder.recordings)
        return step.fills

    for method, mask in masks.items():
        if mask:
            new_set = CandidateSet(tuple((yield from iter_fill(mask, method))))
            if method.clone:
                candidate_sets = _subtract_fill(candidate_sets, new_set.selected_fill)
            candidate_sets |= assign_ids(new_set.split_by_region(document.source.shape))
    if request.retry and (old_set := candidate_sets.get(request.retry[0])):
        (region_id, method), old_fill = request.retry, old_set.selected_fill
        fills = yield from iter_fill(
            old_fill.sparse_mask,
            method,
            seed=(old_set.candidates[-1].provenance.seed + 1) % (MAX_SEED + 1),
            steps=max(config.options.steps or 0, CANDIDATE_STEPS),  # One step ignores the seed.
        )
        fills = [replace(fill, component_count=old_fill.component_count) for fill in fills]
        candidates = (*old_set.candidates, *fills)[-MAX_CANDIDATES:]
        candidate_sets[region_id] = CandidateSet(candidates, len(candidates) - len(fills))
    return candidate_sets


def _subtract_fill(sets: Mapping[str, CandidateSet], fill: Fill) -> dict[str, CandidateSet]:
    """Return `sets` without the pixels of `fill`, so that pending regions stay disjoint."""
    remaining_sets = {}
    for region_id, entry in sets.items():
        parts = (resolve_overlaps([other, fill], SparseMask())[0] for other in entry.candidates)
        if candidates := tuple(filter(None, parts)):
            remaining_sets[region_id] = replace(entry, candidates=candidates)
    return remaining_sets
