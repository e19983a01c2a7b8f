"""The ordered items of a slideshow, and their loaders."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from icdt.editing.examples import Example, ExampleList
from icdt.editing.mural.brush import rasterise_guides, trace_guides
from icdt.editing.presentation.active_input import ActiveInput
from icdt.editing.presentation.inputs import ExplanationInput, MuralInput, UnderwaterInput
from icdt.editing.presentation.job_cache import Computation, iter_single_step
from icdt.editing.presentation.state import VideoPair
from icdt.editing.temp_files import TempFile
from icdt.editing.underwater.media_item import LoadedImage
from icdt.editing.underwater.playback import MAX_PREVIEW_SIDE, iter_transcode_preview
from icdt.engine import InferenceEngine
from icdt.media.io import formats
from icdt.mural.composite import CompositeImage
from icdt.mural.inpainting.constraints import FillConstraints
from icdt.mural.masks.sparse_mask import SparseMask
from icdt.settings import ExportOptions, StyleOptions
from icdt.underwater.enhancer import EnhancementOptions, UnderwaterEnhancer


@dataclass(frozen=True, eq=False)
class PlaylistItem:
    title: str
    example: Example | None
    # None for the image that is open in a tab, whose input is read from that tab.
    load_input: Callable[[], Computation[ExplanationInput]] | None = None


def build_playlist(
    examples: dict[str, ExampleList], active_inputs: dict[str, ActiveInput], task: str
) -> tuple[list[PlaylistItem], int]:
    """All examples sorted by title, and the index of the image that is open in `task`'s tab."""
    items: dict[object, PlaylistItem] = {}
    loaders = {"underwater": _load_underwater_input, "mural": _load_mural_input}
    for example_task, load_example in loaders.items():
        engine = active_inputs[example_task].engine
        for example in examples[example_task].all_examples:
            if example not in items:  # An image that both tabs list is shown once.
                load_input = partial(iter_single_step, load_example, example, engine)
                items[example] = PlaylistItem(example.caption, example, load_input)
    sorted_items = sorted(items.values(), key=lambda item: _get_natural_sort_key(item.title))
    _, _, active_example, name, explanation_input = active_inputs[task]
    start_index = sorted_items.index(items[active_example]) if active_example in items else 0
    if explanation_input:
        title = active_example.caption if active_example else name
        active_item = PlaylistItem(title, active_example)
        sorted_items[start_index : start_index + (active_example in items)] = [active_item]
    return sorted_items, start_index


def iter_render_videos(task_input: UnderwaterInput) -> Computation[VideoPair]:
    """The video before and after, transcoded for browsers."""
    source, export = task_input.loaded_image.source.file, ExportOptions(long_edge=MAX_PREVIEW_SIDE)
    result = TempFile.from_name(f"result{formats.get_output_suffix(source.path, export)}")
    seed, style = task_input.sampling.seed, task_input.style
    options = EnhancementOptions(task_input.steps, seed, style=style, export=export)
    enhancer = UnderwaterEnhancer(task_input.engine, options)
    yield from enhancer.iter_enhance_file(source.path, result.path)
    before = yield from iter_transcode_preview(source)
    return VideoPair(before=before, after=(yield from iter_transcode_preview(result)))


def _get_natural_sort_key(name: str) -> list[Any]:
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", name.casefold())]


def _load_underwater_input(example: Example, engine: InferenceEngine) -> ExplanationInput:
    image = LoadedImage(TempFile(example.image_path))
    reference = example.load_files().reference if example.reference_path else None
    layer = reference.layer if reference else None
    return UnderwaterInput(image, layer, engine, engine.make_sampling_config(), StyleOptions())


def _load_mural_input(example: Example, engine: InferenceEngine) -> ExplanationInput:
    source, reference, mask, guides = example.load_files(engine.device_config)
    layer = reference.layer if reference else None
    task_input = MuralInput(source.id, source.id, CompositeImage(source.image), layer, engine)
    if mask is None or not mask.any():
        return task_input
    sparse_mask = SparseMask.from_mask(mask)
    strokes = [] if guides is None else list(trace_guides(guides))  # as in the mural tab
    constraints = FillConstraints(guides=rasterise_guides(strokes, sparse_mask, source.shape))
    return replace(task_input, mask=sparse_mask, constraints=constraints)
