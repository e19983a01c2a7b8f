"""One open mural: its annotations, fills and candidates, with undo and redo."""

import weakref
from collections import deque
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple
from uuid import uuid4

from icdt.editing.model_registry import ModelEntry
from icdt.editing.mural.evidence_source import EvidenceSource
from icdt.editing.presentation.mural_recording import RecordingStore
from icdt.editing.source_image import SourceImage
from icdt.editing.temp_files import TempFile
from icdt.errors import InputError
from icdt.geometry import Box
from icdt.mural.candidates import CandidateSet, get_sort_key, resolve_overlaps, split_fills
from icdt.mural.inpainter import Inpainter
from icdt.mural.masks.annotations import Annotations, DetectionQuery
from icdt.mural.masks.classes import DamageClass
from icdt.mural.masks.sparse_mask import SparseMask
from icdt.mural.options import InpaintingOptions
from icdt.mural.project.file import EvidenceFile, Project, ReferenceFile
from icdt.mural.project.metadata import PhysicalScale, ReportMetadata, get_declared_dpi
from icdt.mural.restoration import Fill, Restoration, merge_fill_masks

UNDO_DEPTH = 100


class FillConfig(NamedTuple):
    """The view is not an input of a fill, so it is `MuralDocument.view`, not `options.view`."""

    model: ModelEntry
    options: InpaintingOptions

    @property
    def inpainter(self) -> Inpainter:
        return Inpainter(self.model.engine, self.options)

    def with_options(self, **changes: Any) -> FillConfig:
        return FillConfig(self.model, replace(self.options, **changes))


class ViewingAid(NamedTuple):
    name: str
    fit_box: Box


@dataclass(frozen=True, eq=False)
class DocumentState:
    """One undo step. Mappings are by region id, which a region keeps when it is decided."""

    annotations: Annotations = field(default_factory=Annotations)
    candidate_sets: Mapping[str, CandidateSet] = field(default_factory=dict)  # still marked
    candidate_config: FillConfig | None = None
    accepted_fills: Mapping[str, Fill] = field(default_factory=dict)  # in order of acceptance
    skipped_fills: Mapping[str, Fill] = field(default_factory=dict)
    stale_candidate_sets: tuple[CandidateSet, ...] = ()  # loaded, but their marks have changed
    evidence: EvidenceSource | None = None

    @cached_property
    def pending_fills(self) -> tuple[Fill, ...]:
        return tuple(candidate_set.selected_fill for candidate_set in self.candidate_sets.values())

    @property
    def visible_fills(self) -> tuple[Fill, ...]:
        return *self.accepted_fills.values(), *self.pending_fills

    @cached_property
    def unfilled_mask(self) -> SparseMask:
        return self.annotations.damage_mask - merge_fill_masks(self.pending_fills)

    @cached_property
    def fillable_mask(self) -> SparseMask:
        """The part of `unfilled_mask` whose class is filled."""
        return self.unfilled_mask & self.annotations.fillable_mask

    @cached_property
    def class_masks(self) -> Mapping[DamageClass, SparseMask]:
        """All known damage, marked or decided, by class."""
        annotations = self.annotations
        return annotations.class_map.split_mask(annotations.damage_mask | self.decided_mask)

    @cached_property
    def decided_mask(self) -> SparseMask:
        return merge_fill_masks([*self.accepted_fills.values(), *self.skipped_fills.values()])

    @cached_property
    def regions(self) -> Mapping[str, Fill]:
        """The disjoint visible parts of all fills, in the order of their numbers."""
        fills = {**self.skipped_fills, **self.accepted_fills}
        fills.update(zip(self.candidate_sets, self.pending_fills, strict=True))
        parts = resolve_overlaps(list(fills.values()), self.annotations.detected_mask)
        regions = [(key, part) for key, part in zip(fills, parts, strict=True) if part]
        return dict(sorted(regions, key=lambda entry: get_sort_key(entry[1])))

    @property
    def proposal_id(self) -> str | None:
        """Identifies the displayed candidates, so that a decision cannot apply to others."""
        fill_ids = tuple(fill.id for fill in self.pending_fills)
        return str(hash(fill_ids)) if fill_ids else None

    def find_pending_regions(self, mask: SparseMask) -> list[str]:
        """Return the ids of the regions with candidates that intersect `mask`."""
        fills = zip(self.candidate_sets, self.pending_fills, strict=True)
        return [region_id for region_id, fill in fills if fill.sparse_mask & mask]


class MuralDocument:
    """Only its own methods count edits."""

    def __init__(self, source: SourceImage, name: str, config: FillConfig) -> None:
        self.id, self.source, self.name, self.config = uuid4().hex, source, name, config
        self.state = DocumentState()
        self.pending_query: DetectionQuery | None = None  # requested, and not yet applied
        self.notes, self.view, self.metadata = "", "seamless", ReportMetadata()
        self.aid: ViewingAid | None = None  # affects only the display, and is not stored
        self.scale: PhysicalScale | None = None
        self.dpi = get_declared_dpi(source.image)
        self.reference: SourceImage | None = None
        self.recordings = RecordingStore()  # of its latest fills, for Explain
        self._edit_count = self._saved_edit_count = 0
        self._redo_stack: list[DocumentState] = []
        self._undo_stack: deque[DocumentState] = deque(maxlen=UNDO_DEPTH)
        self._measured_fills: dict[str, Fill] = {}  # copies with uncertainty, by original's id

    @classmethod
    def from_project(
        cls, project: Project, model: ModelEntry, files: Mapping[Path, TempFile]
    ) -> MuralDocument:
        """`files` has an entry for each path in `project`."""
        restoration, annotations = project.restoration, project.annotations
        source = SourceImage(files[restoration.source_path], restoration.image)
        config = FillConfig(model, project.settings).with_options(view="seamless")
        document = cls(source, restoration.name, config)
        document.notes, document.view = restoration.notes, project.settings.view
        document.metadata, document.scale = restoration.report_metadata, restoration.scale
        document.reference = (
            SourceImage(files[project.reference.path]) if project.reference else None
        )
        candidate_sets = assign_ids(
            part for entry in project.candidate_sets for part in entry.split_by_region(source.shape)
        )
        stale_sets = {
            region_id: candidate_set
            for region_id, candidate_set in candidate_sets.items()
            if candidate_set.selected_fill.sparse_mask - annotations.damage_mask
        }
        accepted_fills = assign_ids(
            part for fill in restoration.fills for (part,) in split_fills([fill], source.shape)
        )
        skipped_fills = assign_ids(restoration.declined_fills)
        state = DocumentState(annotations, candidate_sets, config, accepted_fills, skipped_fills)
        if (photo := project.evidence) and photo.alignment:
            evidence = EvidenceSource(SourceImage(files[photo.path]), photo.alignment)
            state = replace(state, evidence=evidence)
        if stale_sets:  # Undo restores them, with their marks.
            stale_mask = merge_fill_masks(entry.selected_fill for entry in stale_sets.values())
            document._undo_stack.append(
                replace(state, annotations=annotations.add_marks(stale_mask))
            )
        document.state = replace(
            state,
            candidate_sets=_omit_keys(candidate_sets, stale_sets),
            stale_candidate_sets=tuple(stale_sets.values()),
        )
        return document

    def to_project(self) -> Project:
        candidate_sets = [
            replace(entry, candidates=tuple(self.get_measured_fills(entry.candidates)))
            for entry in (*self.state.candidate_sets.values(), *self.state.stale_candidate_sets)
        ]
        options = replace(self.committed_config.options, view=self.view)
        # The project holds the file, as the user may remove the reference during the write.
        file = self.reference.file if self.reference else None
        reference = ReferenceFile(file.path, file.path.name, file) if file else None
        project = Project(
            self.to_restoration(), self.annotations, candidate_sets, options, reference
        )
        if evidence := self.state.evidence:
            file = evidence.photo.file
            project.evidence = EvidenceFile(file.path, file.path.name, file, evidence.alignment)
        return project

    def to_restoration(self, *pending_fills: Fill) -> Restoration:
        return Restoration(
            self.source.image,
            self.source.file.path,
            self.name,
            self.get_measured_fills([*self.state.accepted_fills.values(), *pending_fills]),
            self.notes,
            list(self.state.skipped_fills.values()),
            self.metadata,
            self.scale,
            self.annotations.detected_mask,
            annotations=self.annotations,
        )

    @property
    def annotations(self) -> Annotations:
        return self.state.annotations

    @property
    def options(self) -> InpaintingOptions:
        return self.config.options

    @property
    def committed_config(self) -> FillConfig:
        """The config of the displayed candidates, if there are any."""
        return (self.state.candidate_sets and self.state.candidate_config) or self.config

    @property
    def edit_count(self) -> int:
        return self._edit_count

    @property
    def has_unsaved_edits(self) -> bool:
        return self._edit_count != self._saved_edit_count

    @property
    def revision(self) -> object:
        """Changes with everything that an autosave stores."""
        counts = self._edit_count, self._saved_edit_count
        return counts, self.state, self.view, self.committed_config, self.reference

    @property
    def can_undo(self) -> bool:
        return bool(self._undo_stack or self.pending_query)

    @property
    def can_redo(self) -> bool:
        return bool(self._redo_stack)

    @property
    def needs_uncertainty(self) -> bool:
        return self.view == "uncertainty" and not all(
            fill.has_uncertainty for fill in self.get_measured_fills(self.state.visible_fills)
        )

    def count_edit(self) -> None:
        self._edit_count += 1

    def reset_edit_count(self, is_edited: bool = False, is_saved: bool = True) -> None:
        self._edit_count, self._saved_edit_count = int(is_edited), int(is_edited and is_saved)

    def mark_saved(self, edit_count: int) -> None:
        self._saved_edit_count = edit_count

    def set_config(self, config: FillConfig) -> None:
        """Like the view, it counts as an edit only in a document that has others."""
        self.config = config
        self._edit_count += bool(self._edit_count)

    def revert_config(self) -> None:
        self.config = self.committed_config

    def set_view(self, view: str) -> None:
        self.view = view
        self._edit_count += bool(self._edit_count)

    def set_notes(self, notes: str) -> None:
        self._edit_count += notes != self.notes
        self.notes = notes

    def set_metadata(self, metadata: ReportMetadata) -> None:
        self.metadata = metadata
        self.count_edit()

    def set_scale(self, scale: PhysicalScale | None) -> None:
        self.scale = scale
        self.count_edit()

    def get_measured_fills(self, fills: Iterable[Fill]) -> list[Fill]:
        """Return `fills`, each replaced by its copy with uncertainty if there is one."""
        return [self._measured_fills.get(fill.id, fill) for fill in fills]

    def cache_measured_fills(self, fills: Iterable[Fill], measured_fills: Iterable[Fill]) -> None:
        """Undo states share `fills`, so their uncertainty is stored apart while they exist."""
        for fill, measured_fill in zip(fills, measured_fills, strict=True):
            if measured_fill.has_uncertainty and not fill.has_uncertainty:
                self._measured_fills[fill.id] = measured_fill
                weakref.finalize(fill, self._measured_fills.pop, fill.id, None)

    def set_annotations(
        self,
        annotations: Annotations,
        invalidated_ids: Collection[str] = (),
        retained_ids: Collection[str] = (),
        amend: bool = False,
    ) -> None:
        """Drop the candidates of regions that changed marks adjoin, except `retained_ids`."""
        state, old_marks, new_marks = (
            self.state,
            self.annotations.fillable_mask,
            annotations.fillable_mask,
        )
        if annotations == state.annotations:
            return
        stale_ids = set(invalidated_ids)
        if state.candidate_sets:
            added_mask = (new_marks - old_marks).grow_by(1, self.source.shape)
            stale_ids.update(state.find_pending_regions((old_marks - new_marks) | added_mask))
        candidate_sets = _omit_keys(state.candidate_sets, stale_ids.difference(retained_ids))
        self._commit_state(amend, annotations=annotations, candidate_sets=candidate_sets)

    def set_evidence(
        self, evidence: EvidenceSource | None, invalidated_ids: Collection[str]
    ) -> None:
        if evidence is not self.state.evidence:
            candidate_sets = _omit_keys(self.state.candidate_sets, invalidated_ids)
            self._commit_state(evidence=evidence, candidate_sets=candidate_sets)

    def set_candidates(
        self, candidate_sets: Mapping[str, CandidateSet], is_user_initiated: bool = True
    ) -> None:
        """`candidate_sets` were made with the current `config`."""
        is_edited = self._edit_count or is_user_initiated
        self._commit_state(
            candidate_sets=candidate_sets, candidate_config=self.config, stale_candidate_sets=()
        )
        if not is_edited:
            self.reset_edit_count()

    def get_candidate_set(self, region_id: str) -> CandidateSet:
        if region_id not in self.state.candidate_sets:
            raise InputError("That loss is already decided, or its marks have changed.")
        return self.state.candidate_sets[region_id]

    def select_candidate(self, region_id: str, index: int) -> None:
        candidate_set = replace(self.get_candidate_set(region_id), selected_index=index)
        if not 0 <= index < len(candidate_set.candidates):
            raise InputError(f"Candidate {index + 1} does not exist: press Retry for new ones.")
        candidate_sets = {**self.state.candidate_sets, region_id: candidate_set}
        self._commit_state(amend=True, candidate_sets=candidate_sets)

    def decide_regions(self, region_ids: Collection[str], accept: bool) -> None:
        """Accept or skip the selected candidate of each region."""
        state, annotations = self.state, self.annotations
        fills = [self.get_candidate_set(region_id).selected_fill for region_id in region_ids]
        decided_fills = {
            region_id: _add_detection_provenance(fill, annotations)
            for region_id, fill in zip(region_ids, self.get_measured_fills(fills), strict=True)
        }
        self._commit_state(
            annotations=replace(
                annotations, damage_mask=annotations.damage_mask - merge_fill_masks(fills)
            ),
            candidate_sets=_omit_keys(state.candidate_sets, decided_fills),
            accepted_fills={**state.accepted_fills, **(decided_fills if accept else {})},
            skipped_fills={**state.skipped_fills, **({} if accept else decided_fills)},
        )

    def revert_decision(self, region_id: str) -> None:
        """Mark a decided region again. Other regions keep their pixels."""
        state, annotations = self.state, self.annotations
        if region_id in state.candidate_sets or (fill := state.regions.get(region_id)) is None:
            raise InputError("That decision is already undone.")
        mask = fill.sparse_mask - annotations.protected_mask
        marks, fixed = annotations.damage_mask | mask, annotations.locked_mask | mask
        self._commit_state(
            annotations=replace(annotations, damage_mask=marks, locked_mask=fixed),
            accepted_fills=_omit_keys(state.accepted_fills, [region_id]),
            skipped_fills=_omit_keys(state.skipped_fills, [region_id]),
        )

    def undo_edit(self) -> None:
        if not self.can_undo:
            raise InputError("There is nothing to undo.")
        if self.pending_query:
            self.pending_query = None
        else:
            self._redo_stack.append(self.state)
            self._restore_state(self._undo_stack.pop())

    def redo_edit(self) -> None:
        if not self._redo_stack:
            raise InputError("There is nothing to redo.")
        self._undo_stack.append(self.state)
        self._restore_state(self._redo_stack.pop())

    def release_memory(self) -> None:
        states = (self.state, *self._undo_stack, *self._redo_stack)
        photos = (state.evidence.photo for state in states if state.evidence)
        for source in filter(None, (self.source, self.reference, *photos)):
            source.release_memory()

    def _commit_state(self, amend: bool = False, **changes: Any) -> None:
        """With `amend`, the change joins the last undo step."""
        if not amend:
            self._undo_stack.append(self.state)
        self._redo_stack.clear()
        self.state = replace(self.state, **changes)
        self.count_edit()

    def _restore_state(self, state: DocumentState) -> None:
        self.state, self.pending_query = state, None
        self.revert_config()
        self.count_edit()


def assign_ids[Value](values: Iterable[Value]) -> dict[str, Value]:
    return {uuid4().hex: value for value in values}


def _omit_keys[Value](mapping: Mapping[str, Value], keys: Collection[str]) -> dict[str, Value]:
    return {key: value for key, value in mapping.items() if key not in keys}


def _add_detection_provenance(fill: Fill, annotations: Annotations) -> Fill:
    pixel_count = (fill.sparse_mask & annotations.detected_mask).area
    sha256 = annotations.detector_sha256 if pixel_count else ""
    return replace(fill, detected_pixel_count=pixel_count, detector_sha256=sha256)
