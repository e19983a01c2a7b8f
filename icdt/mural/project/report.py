"""Write a record's files. The report is one self-contained HTML file that prints on A4."""

import json
import math
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from jinja2 import Template

from icdt.geometry import Box
from icdt.media.data_url import to_jpeg_url
from icdt.media.image import Pixels
from icdt.media.io.atomic import write_atomically
from icdt.media.io.writer import write_image
from icdt.mural import views
from icdt.mural.candidates import compute_detail_box
from icdt.mural.composite import CompositeImage
from icdt.mural.condition.survey import ConditionSurvey
from icdt.mural.masks.classes import LOSS
from icdt.mural.masks.io import write_mask
from icdt.mural.masks.sparse_mask import SparseMask
from icdt.mural.project.record import RegionDecision, build_record, list_region_decisions
from icdt.mural.restoration import Fill, Restoration, merge_fill_masks
from icdt.storage.fingerprint import hash_file
from icdt.storage.output_guard import get_record_paths

OVERVIEW_SIZE, DETAIL_SIZE, JPEG_QUALITY = 1200, 360, 80
MAP_COLOURS = {"paint": "#c4281c", "neutral": "#008c9e", "left": "#c99700"}  # by treatment
MAP_SIZE, LABEL_SPACING = 472, 22  # CSS pixels: the map as printed, and between its numbers
# These bound the page count. The record lists every region.
MAX_TABLE_ROWS, MAX_DETAIL_COUNT, MAX_NUMBER_RANGES = 20, 6, 40


def write_record_files(restoration: Restoration, image_path: Path, view: str) -> None:
    """Write the fill layer, mask, record and report beside the image at `image_path`."""
    layer_path, mask_path, record_path, report_path = get_record_paths(image_path)
    composite, decisions = restoration.build_composite(), list_region_decisions(restoration)
    write_image(restoration.render_fill_layer(), layer_path)
    write_mask(composite.read_fill_mask(composite.box), mask_path)
    survey = ConditionSurvey.from_restoration(restoration)
    record = build_record(restoration, decisions, survey)
    record |= {"image": image_path.name, "image_sha256": hash_file(image_path), "view": view}
    with write_atomically(record_path) as temp_path:
        temp_path.write_text(json.dumps(record, indent=2) + "\n", encoding="utf-8")
    with write_atomically(report_path) as temp_path:
        html = _render_report(restoration, decisions, survey, record)
        temp_path.write_text(html, encoding="utf-8", errors="replace")


def _render_report(
    restoration: Restoration,
    decisions: list[RegionDecision],
    survey: ConditionSurvey,
    record: dict[str, Any],
) -> str:
    before = CompositeImage(restoration.image)
    after = restoration.build_composite()
    shape = restoration.image.shape

    def render_overview(composite: CompositeImage, view: str = "seamless") -> Pixels:
        return views.render_preview(composite, composite.box, view, OVERVIEW_SIZE)

    original_preview, entries = render_overview(before), record["losses"]
    treatment_masks = {
        colour: merge_fill_masks(
            decision.region
            for decision, entry in zip(decisions, entries, strict=True)
            if entry["treatment"] == treatment
        )
        for treatment, colour in MAP_COLOURS.items()
    }
    class_masks = {entry.colour: mask for entry, mask in survey.class_masks.items()}
    # If the two maps would show the same losses, only the map of treatments is drawn.
    class_areas = {entry["name"]: entry["pixels"] for entry in record["classes"]}
    has_condition_map = class_areas != {LOSS: sum(entry["pixels"] for entry in entries)}
    listed_regions = [decision.region for decision in decisions[:MAX_TABLE_ROWS]]
    detail_indices = sorted(range(len(entries)), key=lambda index: not entries[index]["evidence"])
    template = Path(__file__).with_name("report.html").read_text(encoding="utf-8")
    return Template(template, autoescape=True).render(
        record=record,
        overview={"As found": original_preview}
        | ({"Restored": render_overview(after)} if restoration.fills else {}),
        uncertainty=render_overview(after, "uncertainty") if restoration.fills else None,
        treatment_map=_render_map(original_preview, treatment_masks, after.box),
        condition_map=_render_map(original_preview, class_masks, after.box)
        if has_condition_map
        else None,
        class_labels={entry.name: entry.label for entry in survey.class_masks},
        pins=_compute_label_positions(listed_regions, shape),
        bar=restoration.scale and _compute_scale_bar(shape[1] / restoration.scale.pixels_per_cm),
        details={
            index: _render_detail_views(
                before, after, decisions[index], bool(entries[index]["guides"])
            )
            for index in sorted(detail_indices[:MAX_DETAIL_COUNT])
        },
        pieces=[
            [patch.is_repetition for patch in decision.region.source_patches]
            for decision in decisions
        ],
        evidence_groups=_group_by_evidence(entries),
        number_ranges=_format_number_ranges,
        colours=MAP_COLOURS,
        jpeg_url=partial(to_jpeg_url, quality=JPEG_QUALITY),
        amount=_format_number,
        full_spread=views.MAX_DISPLAY_STD,
    )


def _format_number(value: float) -> str:
    """Use at least three significant figures, and no exponent."""
    return f"{value:,.{max(0, 2 - math.floor(math.log10(value)))}f}" if value else "0"


def _format_number_ranges(entries: list[dict[str, Any]]) -> str:
    """Format the entries' ascending numbers like "1, 4-6", with at most `MAX_NUMBER_RANGES`."""
    numbers = np.array([entry["number"] for entry in entries])
    runs = np.split(numbers, 1 + np.flatnonzero(np.diff(numbers) > 1))
    text = ", ".join(
        f"{run[0]}\N{EN DASH}{run[-1]}" if len(run) > 1 else str(run[0])
        for run in runs[:MAX_NUMBER_RANGES]
    )
    omitted_count = sum(map(len, runs[MAX_NUMBER_RANGES:]))
    return f"{text} and {omitted_count:,} more" if omitted_count else text


def _group_by_evidence(entries: list[dict[str, Any]]) -> list[list[dict[str, Any]]]:
    """One group for each alignment of a photo, and one for all clones."""
    groups = defaultdict(list)
    for entry in entries:
        if evidence := entry["evidence"]:
            groups[evidence.get("sha256"), evidence.get("homography")].append(entry)
    return list(groups.values())


def _fade_image(image: Pixels) -> Pixels:
    return image // 2 + 128


def _tint_mask(
    image: Pixels, sparse_mask: SparseMask, box: Box, colour: str, divisor: int = 3
) -> Pixels:
    """1 / `divisor` of `image` shows through `colour`."""
    mask = views.downscale_mask(sparse_mask.crop_mask(box), max(image.shape[:2]))[..., None]
    tint = np.frombuffer(bytes.fromhex(colour[1:]), np.uint8)
    return np.where(mask, image // divisor + (tint - tint // divisor), image)


def _render_map(original_preview: Pixels, colour_masks: dict[str, SparseMask], box: Box) -> Pixels:
    """The background is grey, so that the only colours are those of the legend."""
    grey = cv2.cvtColor(original_preview, cv2.COLOR_RGB2GRAY)
    image = _fade_image(np.dstack([grey] * 3))
    for colour, sparse_mask in colour_masks.items():
        if sparse_mask:
            image = _tint_mask(image, sparse_mask, box, colour, divisor=10)
    return image


def _compute_label_positions(regions: list[Fill], shape: tuple[int, int]) -> list[list[float]]:
    """Return each region's anchor and label position, as percentages. Labels do not overlap."""
    size, spacing = np.array(shape[::-1]), LABEL_SPACING * max(shape) / MAP_SIZE
    spiral_indices = np.arange(200)
    spiral = np.stack([np.cos(2.4 * spiral_indices - 1), np.sin(2.4 * spiral_indices - 1)], axis=1)
    spiral *= spacing * (0.9 + 0.25 * np.sqrt(spiral_indices))[:, None]
    occupied, label_positions = np.full((1, 2), np.inf), []
    for region in regions:
        candidate_positions = (region.label_anchor + spiral).clip(spacing / 2, size - spacing / 2)
        clearance = np.linalg.norm(candidate_positions[:, None] - occupied, axis=2).min(axis=1)
        position = candidate_positions[np.minimum(clearance, spacing).argmax()]
        occupied = np.vstack([occupied, position])
        percentages = 100 * np.array([region.label_anchor, position]) / size
        label_positions.append(percentages.round(2).ravel().tolist())
    return label_positions


def _compute_scale_bar(width_cm: float) -> tuple[float, float]:
    """A round length in cm, and its percentage of the image's width."""
    unit = 10.0 ** math.floor(math.log10(width_cm / 4))
    length = max(unit * factor for factor in (1, 2, 5) if unit * factor <= width_cm / 3.99)
    return length, 100 * length / width_cm


def _render_detail_views(
    before: CompositeImage, after: CompositeImage, decision: RegionDecision, has_guides: bool
) -> dict[str, Pixels]:
    region, box = decision.region, compute_detail_box(decision.region, before.image.shape)
    original_preview = views.render_preview(before, box, "seamless", DETAIL_SIZE)
    treatment = "left" if decision.fill_index is None else region.constraints.treatment
    detail_views = {
        "As found": original_preview,
        "Extent": _tint_mask(original_preview, region.sparse_mask, box, MAP_COLOURS[treatment]),
    }
    if decision.fill_index is None:
        return detail_views
    detail_views["Restored"] = views.render_preview(after, box, "seamless", DETAIL_SIZE)
    if has_guides and (guides := region.constraints.guides):
        strokes = cv2.resize(
            guides.crop_values(box), original_preview.shape[1::-1], None, 0, 0, cv2.INTER_AREA
        )
        background = (_fade_image(original_preview) * (1 - strokes[..., 3:] / 255)).astype(np.uint8)
        detail_views["Guides"] = cv2.add(background, strokes[..., :3].copy())
    if region.source_patches:
        detail_views["Paint taken from the bright areas"] = _highlight_sources(before, region)
    elif treatment == "paint":
        detail_views["Uncertainty"] = views.render_preview(after, box, "uncertainty", DETAIL_SIZE)
    return detail_views


def _highlight_sources(composite: CompositeImage, region: Fill) -> Pixels:
    box = Box.from_boxes([region.box, *(patch.source for patch in region.source_patches)])
    box = box.resize_within(max(box.shape), max(box.shape), composite.box)
    image = views.render_preview(composite, box, "seamless", DETAIL_SIZE)
    highlighted, scale = image // 4, len(image) / box.shape[0]
    for patch in region.source_patches:
        source_box = Box(
            *(round(edge * scale) for edge in patch.source.translate_by(-box.top, -box.left))
        )
        highlighted[source_box.slices] = image[source_box.slices]
    return _tint_mask(highlighted, region.sparse_mask, box, MAP_COLOURS["paint"])
