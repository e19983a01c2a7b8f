"""The images and texts that explain a fill."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np

from icdt.editing.presentation.inputs import MuralInput
from icdt.editing.presentation.mural_recording import RecordedWindow
from icdt.editing.presentation.state import ExplanationCard
from icdt.editing.presentation.trace import create_card, create_layer
from icdt.editing.view_state import ImageLayer
from icdt.geometry import Box
from icdt.mural.options import CANDIDATE_STEPS
from icdt.mural.patch_match.blending import SourcePatch

CARD_SIDE = 900
MAX_CONNECTOR_LINES = 12
MASK_COLOUR, SOURCE_OUTLINE_COLOUR = (255, 0, 140), (255, 214, 0)
BACKGROUND_BRIGHTNESS = 0.45  # of the pixels outside every source patch


def create_mask_card(task_input: MuralInput, box: Box) -> ExplanationCard:
    pixels = task_input.input_layer.draw_region(box, CARD_SIDE)

    def resize_to_card(values: np.ndarray) -> np.ndarray:
        return cv2.resize(values, pixels.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)

    pixels[resize_to_card(task_input.mask.crop_mask(box).astype(np.uint8)) > 0] = MASK_COLOUR
    text = "The damage is marked. Nothing under the marks is ever read."
    if task_input.constraints.guides:
        guides = resize_to_card(task_input.constraints.guides.crop_values(box))
        np.copyto(pixels, guides[..., :3], where=guides[..., 3:] > 0)
        text = "The damage is marked, and guide strokes say where the drawing ran."
    return create_card("Mask", text, create_layer(pixels))


def create_patch_cards(
    task_input: MuralInput, patches: Sequence[SourcePatch], blend: ImageLayer
) -> list[ExplanationCard]:
    patches = [patch for patch in patches if not patch.target.is_empty]
    blend_text = f"{len(patches)} patches of real paint are matched to that estimate."
    source_text = "They come from the same wall, from within the yellow lines."
    source_card = create_card("Sources", source_text, _draw_source_map(task_input, patches))
    return [create_card("Pieces", blend_text, blend), source_card]


def create_repetition_card(
    task_input: MuralInput, patches: Sequence[SourcePatch]
) -> ExplanationCard:
    text = "The ornament repeats, so it is copied across whole, without the network."
    return create_card("Repeat", text, _draw_source_map(task_input, patches))


def create_result_card(
    task_input: MuralInput, layer: ImageLayer, has_repeats: bool, has_network: bool
) -> ExplanationCard:
    if task_input.constraints.treatment == "neutral":
        return create_card("Neutral fill", "One even tone, with the grain of plaster.", layer)
    if not has_network:
        return create_card("Fill", "The copy is relit to match. It needs no refinement.", layer)
    area = "the copy's border, and any other damage" if has_repeats else "what is still missing"
    return create_card("Mended fill", f"The network paints {area}. No other pixel changes.", layer)


def format_note(task_input: MuralInput, has_repeats: bool, window: RecordedWindow | None) -> str:
    copy_text = ""
    if any(fill.evidence_mask for fill in task_input.fills):
        copy_text = "The drawing was copied from your evidence, without the network."
    elif has_repeats:
        copy_text = "The ornament repeats, so it was copied whole, without the network."
    if window is None:
        return f"{copy_text or 'A neutral fill uses no model.'} There is nothing to denoise."
    if copy_text:
        note = f"{copy_text} This is one window of what was left."
    elif window.patch_blend is not None:
        note = "One window, as its difference from a smooth pre-fill. Early steps match patches."
    elif window.last_step.is_residual:
        note = "One window of the fill. The model denoises its difference from a smooth pre-fill."
    else:
        note = "One window of the fill. The model denoises every pixel. Only the marked are kept."
    if (first_step := window.frames[0].step) > 1:
        note += f" Narrow damage needs no patch matching, so it starts at step {first_step}."
    if task_input.steps not in (None, window.frames[-1].step):
        note += (
            " The steps differ from the setting: an accepted fill keeps its own,"
            f" and several candidates or a retry take at least {CANDIDATE_STEPS}."
        )
    return note


def _draw_source_map(task_input: MuralInput, patches: Sequence[SourcePatch]) -> ImageLayer:
    """The image, dimmed outside the source patches, with lines from some to their targets."""
    map_box = Box.from_boxes(box for patch in patches for box in (patch.target, patch.source))
    map_box = map_box.expand_by(max(map_box.shape) // 16) & task_input.composite.box
    background: Any = task_input.input_layer.draw_region(map_box, CARD_SIDE)
    height, width = (round(side * CARD_SIDE / max(map_box.shape)) for side in map_box.shape)
    background = cv2.resize(background, (width, height), interpolation=cv2.INTER_CUBIC)
    pixels = (background * BACKGROUND_BRIGHTNESS).astype(np.uint8)
    line_width = 2 if len(patches) > MAX_CONNECTOR_LINES else 5

    def to_map_box(box: Box) -> Box:
        edges = (box & map_box).translate_by(-map_box.top, -map_box.left)
        return Box(*(round(edge * CARD_SIDE / max(map_box.shape)) for edge in edges))

    box_pairs = [(to_map_box(patch.source), to_map_box(patch.target)) for patch in patches]
    for source, _ in box_pairs:
        cv2.rectangle(pixels, source[1::-1], source[:1:-1], SOURCE_OUTLINE_COLOUR, 4 * line_width)
    for source, _ in box_pairs:  # after all outlines, so that overlapping boxes share one
        pixels[source.slices] = background[source.slices]
    for source, target in box_pairs[:: -(-len(box_pairs) // MAX_CONNECTOR_LINES)]:
        start, end = source.centre[::-1], target.centre[::-1]
        cv2.line(pixels, start, end, MASK_COLOUR, line_width + 1, cv2.LINE_AA)
        cv2.circle(pixels, end, 2 * line_width + 4, MASK_COLOUR, -1, cv2.LINE_AA)
    return create_layer(pixels)
