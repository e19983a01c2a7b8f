"""Propose marks with the damage detector, and correct them with point labels."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import cv2
import numpy as np

from icdt.damage.detector import load_detector
from icdt.damage.point_labels import PointLabel
from icdt.damage.pyramid import ImagePyramid
from icdt.damage.segmentation import DamageSegmenter
from icdt.editing.controller import Controller, Job, JobSteps
from icdt.editing.mural.document import DocumentState, MuralDocument
from icdt.editing.mural.layers import create_mask_layer
from icdt.editing.mural.loader import DocumentLoader
from icdt.editing.mural.mask_editor import format_mask_area
from icdt.editing.view_state import ImageLayer, StateModel
from icdt.errors import InputError
from icdt.geometry import Box
from icdt.media.image import Mask
from icdt.mural.masks.annotations import DetectionQuery, Point, Points, Sensitivity
from icdt.mural.masks.classes import LOSS
from icdt.mural.masks.sparse_mask import SparseMask
from icdt.mural.restoration import Fill, merge_fill_masks

POINT_LABEL_SPACING, MAX_LABELS_PER_STROKE = 16, 6
MAX_POINT_LABELS = 200  # The oldest are dropped.
PREVIEW_PIXELS = 240_000  # bounds a preview's time. A smaller image needs no preview.


class DetectionState(StateModel):
    is_running: bool = False
    sensitivity: float | None = None  # None until detection is first requested
    point_labels: tuple[tuple[float, float, bool], ...] = ()


@dataclass(eq=False)
class RegionRequest:
    """A pick or a snapped stroke. `segment` runs in a job, and `apply` takes its result."""

    document: MuralDocument
    segment: Callable[[DamageSegmenter, float], tuple[Box, Mask]]
    apply: Callable[[SparseMask], str | None]


class DetectionController(Controller):
    def __init__(self, loader: DocumentLoader) -> None:
        self._loader = loader
        # The active document's latest segmenter, which caches the pyramid and the logits.
        self._segmenters: dict[MuralDocument, DamageSegmenter] = {}
        self._region_requests: list[RegionRequest] = []
        self._tuned_state: DocumentState | None = None  # the result of a sensitivity change

    def find_damage(self, image_id: str, sensitivity: Sensitivity | None = None) -> None:
        document = self._loader.get_document(image_id)
        query = _get_query(document)
        sensitivity = query.sensitivity if sensitivity is None else sensitivity
        document.pending_query = replace(query, sensitivity=sensitivity)

    def add_point_labels(self, image_id: str, points: Points, is_positive: bool) -> None:
        """Samples a few labels along the stroke `points`."""
        document = self._loader.get_document(image_id)
        path, query = _filter_points_in_bounds(document, points), _get_query(document)
        length = np.hypot(*np.diff(path, axis=0).T).sum()
        count = min(MAX_LABELS_PER_STROKE, len(path), 1 + int(length // POINT_LABEL_SPACING))
        indices = np.linspace(0, len(path) - 1, count, dtype=int).tolist()
        labels = (
            *query.point_labels,
            *((path[index][0], path[index][1], is_positive) for index in indices),
        )
        document.pending_query = replace(query, point_labels=labels[-MAX_POINT_LABELS:])

    def pick_region(self, image_id: str, points: Points, class_name: str = LOSS) -> None:
        document = self._loader.get_document(image_id)
        x, y = _filter_points_in_bounds(document, points)[0]

        def segment_region(segmenter: DamageSegmenter, sensitivity: float) -> tuple[Box, Mask]:
            return segmenter.segment_region_at(x, y, sensitivity)

        def add_region(mask: SparseMask) -> str:
            state = document.state
            annotations = state.annotations.add_detected_region(
                mask - state.decided_mask, class_name
            )
            sha256 = load_detector(document.config.model.engine.device_config).sha256
            document.set_annotations(replace(annotations, detector_sha256=sha256))
            return format_mask_area(document)

        self._region_requests.append(RegionRequest(document, segment_region, add_region))

    def snap_stroke(
        self,
        document: MuralDocument,
        stroke_mask: SparseMask,
        apply: Callable[[SparseMask], str | None],
    ) -> None:
        """Queue a job that passes the damage within `stroke_mask` to `apply`."""

        def segment_stroke(segmenter: DamageSegmenter, sensitivity: float) -> tuple[Box, Mask]:
            box = stroke_mask.box
            return box, segmenter.segment_stroke(box, stroke_mask.crop_mask(box), sensitivity)

        self._region_requests.append(RegionRequest(document, segment_stroke, apply))

    def release_memory(self) -> None:
        self._segmenters = {}

    def reconcile_state(self) -> None:
        document = self._loader.document
        self._region_requests = [
            request for request in self._region_requests if request.document is document
        ]
        if document not in self._segmenters:
            self._segmenters = {}

    def get_next_job(self) -> Job | None:
        document = self._loader.document
        if document is None or not (document.pending_query or self._region_requests):
            return None
        segmenter, query = self._segmenters.get(document), _get_query(document)
        key: object
        if segmenter is None:
            key, label = document, "Looking over the wall…"
            run = partial(self._iter_build_pyramid, document)
        elif document.pending_query:
            key, label = (document, query), "Finding damage…"
            run = partial(self._iter_detect_damage, document, segmenter, query)
        else:
            key, label = (self._region_requests[0], query), "Outlining the loss…"
            run = partial(self._iter_segment_region, self._region_requests[0], segmenter, query)

        def handle_abort(_: str | None) -> None:
            self._region_requests, document.pending_query = [], None

        return Job(key, label, run, handle_abort)

    def _iter_build_pyramid(self, document: MuralDocument) -> JobSteps:
        detector = load_detector(document.config.model.engine.device_config)
        pyramid = ImagePyramid(document.source.image)
        yield from pyramid.iter_build_levels()
        segmenter = DamageSegmenter(pyramid, detector)
        yield lambda: self._segmenters.update({document: segmenter})

    def _iter_detect_damage(
        self, document: MuralDocument, segmenter: DamageSegmenter, query: DetectionQuery
    ) -> JobSteps:
        segmenter, mask = _apply_query(segmenter, query), SparseMask()
        for fraction, box, tile_mask in segmenter.iter_predict_tiles(query.sensitivity):
            mask |= SparseMask.from_tiles([(box, tile_mask)])
            yield fraction

        def apply_mask() -> str:
            state, previous = document.state, document.annotations.detection_query
            is_tuning = (
                previous is not None
                and previous != query
                and previous.point_labels == query.point_labels
            )
            retained = _find_retained_regions(state, query)
            detected_mask = (mask - state.decided_mask) | merge_fill_masks(retained.values())
            annotations = state.annotations.apply_detection(query, detected_mask)
            document.set_annotations(
                replace(annotations, detector_sha256=segmenter.detector.sha256),
                retained_ids=retained,
                amend=is_tuning and state is self._tuned_state,
            )
            document.pending_query, self._segmenters = None, {document: segmenter}
            self._tuned_state = document.state if is_tuning else None
            hint = (
                ""
                if query.point_labels
                else " Click on damage that it missed, to find more like it."
            )
            if retained and is_tuning:
                hint = " Losses with candidates keep their marks: Discard to change them."
            return format_mask_area(document) + hint

        yield apply_mask

    def _iter_segment_region(
        self, request: RegionRequest, segmenter: DamageSegmenter, query: DetectionQuery
    ) -> JobSteps:
        tile = request.segment(_apply_query(segmenter, query), query.sensitivity)
        mask = SparseMask.from_tiles([tile])
        yield lambda: self._region_requests.pop(0).apply(mask)

    def get_state(self) -> DetectionState:
        if (document := self._loader.document) is None:
            return DetectionState()
        query = document.pending_query or document.annotations.detection_query
        return DetectionState(
            is_running=bool(document.pending_query or self._region_requests),
            sensitivity=query.sensitivity if query else None,
            point_labels=query.point_labels if query else (),
        )

    def create_marks_layer(self, document: MuralDocument) -> ImageLayer:
        """In a large image, a pending query is previewed for the visible box only."""
        state, query, segmenter = (
            document.state,
            document.pending_query,
            self._segmenters.get(document),
        )
        if not (query and segmenter and segmenter.pyramid.box.area > PREVIEW_PIXELS):
            return create_mask_layer(document, state.unfilled_mask)
        fixed, protected = state.annotations.locked_mask, state.annotations.protected_mask

        def draw_region(box: Box, max_side: int) -> Mask:
            retained_mask = merge_fill_masks(_find_retained_regions(state, query).values())
            locked_mask = fixed | protected | state.decided_mask | retained_mask
            manual, locked = (
                create_mask_layer(document, mask).draw_region(box, max_side)
                for mask in (state.unfilled_mask & fixed, locked_mask)
            )
            mask = _apply_query(segmenter, query).preview_mask(
                box, PREVIEW_PIXELS, query.sensitivity
            )
            predicted = cv2.resize(mask.view(np.uint8), manual.shape[::-1]).view(bool)
            return manual | (predicted & ~locked)

        key = document.source.id, hash(fixed), query
        return ImageLayer(key, document.source.shape, draw_region)


def _get_query(document: MuralDocument) -> DetectionQuery:
    return document.pending_query or document.annotations.detection_query or DetectionQuery()


def _find_retained_regions(state: DocumentState, query: DetectionQuery) -> dict[str, Fill]:
    """Return the pending regions that `query` must not change: those without a new label."""
    old_query = state.annotations.detection_query or DetectionQuery()
    pixels = [
        (int(y), int(x))
        for x, y, _ in Counter(query.point_labels) - Counter(old_query.point_labels)
    ]
    tiles = ((Box(y, x, y + 1, x + 1), np.ones((1, 1), bool)) for y, x in pixels)
    labelled_ids = state.find_pending_regions(SparseMask.from_tiles(tiles))
    entries = state.candidate_sets.items()
    return {key: entry.selected_fill for key, entry in entries if key not in labelled_ids}


def _filter_points_in_bounds(document: MuralDocument, points: list[Point]) -> list[Point]:
    height, width = document.source.shape
    if not (valid_points := [(x, y) for x, y in points if 0 <= x < width and 0 <= y < height]):
        raise InputError(f"The point {points[0]} is outside the picture.")
    return valid_points


def _apply_query(segmenter: DamageSegmenter, query: DetectionQuery) -> DamageSegmenter:
    """Returns `segmenter` itself, with its cached logits, if its point labels are unchanged."""
    point_labels = tuple(PointLabel(*label) for label in query.point_labels)
    if point_labels == segmenter.point_labels:
        return segmenter
    return DamageSegmenter(segmenter.pyramid, segmenter.detector, point_labels)
