"""The record that declares a restoration, as data. docs/formats.md has its keys."""

from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any, NamedTuple

import numpy as np

from icdt import __version__
from icdt.geometry import Box
from icdt.mural.candidates import get_sort_key, resolve_overlaps, split_fills
from icdt.mural.condition.survey import ConditionSurvey
from icdt.mural.evidence.types import PhotoAlignment
from icdt.mural.masks.regions import iter_component_boxes
from icdt.mural.oversize import find_large_regions
from icdt.mural.restoration import Fill, Restoration

FORMAT_VERSION = 3
SOURCE_CELL_SIZE = 8  # Source patches this close are listed as one.


class RegionDecision(NamedTuple):
    region: Fill  # without the pixels that a later decision replaced
    fill_index: int | None  # its fill's index in `Restoration.fills`, or None if declined
    is_too_large: bool


def list_region_decisions(restoration: Restoration) -> list[RegionDecision]:
    """The regions are disjoint: a fill occludes earlier fills and all declined regions."""
    shape = restoration.image.shape
    layers: list[tuple[Fill, int | None]] = [
        (region, None) for region in restoration.declined_fills
    ]
    for index, fill in enumerate(restoration.fills):
        layers += [(region, index) for (region,) in split_fills([fill], shape)]
    parts = resolve_overlaps([region for region, _ in layers], restoration.detected_mask)
    decisions = [
        RegionDecision(part, fill_index, _is_too_large(region, shape))
        for (region, fill_index), part in zip(layers, parts, strict=True)
        if part
    ]
    return sorted(decisions, key=lambda decision: get_sort_key(decision.region))


def _is_too_large(region: Fill, shape: tuple[int, int]) -> bool:
    return bool(find_large_regions(region.sparse_mask - region.evidence_mask, shape))


def build_record(
    restoration: Restoration, decisions: list[RegionDecision], survey: ConditionSurvey
) -> dict[str, Any]:
    image, class_map = restoration.image, restoration.annotations.class_map
    scale = restoration.scale
    filled_pixel_count = survey.filled_mask.area
    height, width = image.shape
    parts = resolve_overlaps(restoration.fills, restoration.detected_mask)
    fills = {index: part for index, part in enumerate(parts) if part}
    entry_indices: dict[int | None, int] = {key: index for index, key in enumerate(fills)}
    return {
        "format_version": FORMAT_VERSION,
        "software": f"icdt {__version__}",
        "date": datetime.now(UTC).isoformat(timespec="seconds"),
        "source": {
            "name": restoration.name,
            "sha256": restoration.compute_source_sha256(),
            "width": width,
            "height": height,
            "bits": 8 * image.pixels.itemsize,
        },
        "particulars": asdict(restoration.report_metadata),
        "scale": scale and asdict(scale),
        "filled_pixels": filled_pixel_count,
        "filled_share": filled_pixel_count / (width * height),
        "filled_cm2": scale and scale.to_square_cm(filled_pixel_count),
        "classes": [
            {"name": entry.name, "colour": entry.colour, **survey.measure_class(entry)}
            for entry in survey.class_masks
        ],
        "fills": [_serialise_fill(fill) for fill in fills.values()],
        "losses": [
            {
                "number": number,
                "cm2": scale and scale.to_square_cm(decision.region.area),
                "fill": entry_indices.get(decision.fill_index),
                "classes": {
                    entry.name: mask.area
                    for entry, mask in class_map.split_mask(decision.region.sparse_mask).items()
                },
                **_serialise_region(decision),
            }
            for number, decision in enumerate(decisions, start=1)
        ],
        "notes": restoration.notes,
    }


def _serialise_region(decision: RegionDecision) -> dict[str, Any]:
    region, is_filled = decision.region, decision.fill_index is not None
    return {
        "spots": region.component_count,
        "pixels": region.area,
        "box": region.box._asdict(),
        "found_pixels": region.detected_pixel_count,
        "drawn_pixels": region.area - region.detected_pixel_count,
        "detector_sha256": region.detector_sha256,
        "treatment": region.constraints.treatment if is_filled else "left",
        "too_large": decision.is_too_large,
        "guides": _serialise_guides(region) if is_filled else None,
        "evidence": _serialise_evidence(region) if is_filled else None,
        "copied_from": [box._asdict() for box in _compute_source_boxes(region) if is_filled],
    }


def _serialise_fill(fill: Fill) -> dict[str, Any]:
    source, excluded_mask = fill.constraints.source, fill.excluded_mask
    return {
        "pixels": fill.area,
        "box": fill.box._asdict(),
        **asdict(fill.provenance),
        "treatment": fill.constraints.treatment,
        "guides": _serialise_guides(fill),
        "evidence": _serialise_evidence(fill),
        "source_region": source and _serialise_extent(source.box, source.values),
        "spared": {"box": excluded_mask.box._asdict(), "pixels": excluded_mask.area}
        if excluded_mask
        else None,
        "copied_from": [box._asdict() for box in _compute_source_boxes(fill)],
        "pieces": [
            {
                "place": patch.target._asdict(),
                "source": patch.source._asdict(),
                "mirrored": patch.mirrored,
                "repeat": patch.is_repetition,
            }
            for patch in fill.source_patches
        ],
        "uncertainty_measured": fill.has_uncertainty,
    }


def _serialise_evidence(fill: Fill) -> dict[str, Any] | None:
    """None if the evidence that was requested covers no pixel of `fill`."""
    if (evidence := fill.evidence) is None or not fill.evidence_pixel_count:
        return None
    common_fields = {"kind": evidence.kind, "pixels": fill.evidence_pixel_count}
    if isinstance(evidence, PhotoAlignment):
        return common_fields | asdict(evidence)
    source_box = evidence.get_source_box((fill.sparse_mask & fill.evidence_mask).box)
    return common_fields | {"source": source_box._asdict(), "mirrored": evidence.mirrored}


def _serialise_guides(fill: Fill) -> dict[str, Any] | None:
    """Regions that were filled together share one layer of guides."""
    if (guides := fill.constraints.guides) is None:
        return None
    guide_mask = (guides.values[..., 3] > 0) & fill.sparse_mask.crop_mask(guides.box)
    box = Box.from_mask(guide_mask).translate_by(*guides.box[:2])
    return _serialise_extent(box, guide_mask) if guide_mask.any() else None


def _serialise_extent(box: Box, mask: np.ndarray) -> dict[str, Any]:
    return {"box": box._asdict(), "pixels": int(np.count_nonzero(mask))}


def _compute_source_boxes(fill: Fill) -> list[Box]:
    """Return the bounding box of each cluster of source patches."""
    if not fill.source_patches:
        return []
    bounds = Box.from_boxes(source_patch.source for source_patch in fill.source_patches)
    source_cells = np.zeros(bounds.downscale_by(SOURCE_CELL_SIZE).expand_by(1).shape, bool)
    for source_patch in fill.source_patches:
        top, left, bottom, right = source_patch.source.translate_by(-bounds.top, -bounds.left)
        rows = slice(top // SOURCE_CELL_SIZE, -(-bottom // SOURCE_CELL_SIZE))
        source_cells[rows, left // SOURCE_CELL_SIZE : -(-right // SOURCE_CELL_SIZE)] = True
    return [
        box.scale_by(SOURCE_CELL_SIZE).translate_by(*bounds[:2]) & bounds
        for box in iter_component_boxes(source_cells)
    ]
