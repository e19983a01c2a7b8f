"""The only code in this package that reads the other tabs' state."""

from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

from icdt.editing.examples import Example
from icdt.editing.mural import layers
from icdt.editing.mural.document import MuralDocument
from icdt.editing.mural.fill_jobs import FillController
from icdt.editing.mural.loader import DocumentLoader
from icdt.editing.presentation.inputs import ExplanationInput, MuralInput, UnderwaterInput
from icdt.editing.presentation.mural_recording import FillRecording
from icdt.editing.underwater.collection import MediaCollection
from icdt.engine import InferenceEngine
from icdt.mural.composite import CompositeImage
from icdt.mural.restoration import Fill, merge_fill_masks


class ActiveInput(NamedTuple):
    engine: InferenceEngine
    steps: int | None  # the tab's setting, or None if that is its default
    example: Example | None = None
    name: str = ""
    explanation_input: ExplanationInput | None = None


def get_underwater_input(collection: MediaCollection) -> ActiveInput:
    item, image, engine = collection.active_item, collection.loaded_image, collection.model.engine
    sampling = collection.settings.inference_config.sampling
    steps = None if sampling.steps == engine.config.sampling_steps else sampling.steps
    if item is None or image is None:
        return ActiveInput(engine, steps, collection.example)
    reference, style = item.reference.layer if item.reference else None, item.settings.style
    task_input = UnderwaterInput(image, reference, engine, sampling, style, item.retouching)
    return ActiveInput(engine, steps, collection.example, item.name, task_input)


def get_mural_input(loader: DocumentLoader, fill_controller: FillController) -> ActiveInput:
    document, engine, steps = loader.document, loader.engine, loader.config.options.steps
    if document is None:
        return ActiveInput(engine, steps, loader.example)
    layer = layers.create_after_layer(document)
    task_input = MuralInput(
        document.id,
        layer.version,
        document.to_restoration(*document.state.pending_fills).build_composite(),
        document.reference.layer if document.reference else None,
        engine,
        steps=steps,
        displayed_layer=layer if document.state.visible_fills else None,
        is_filling=fill_controller.is_filling(document),
    )
    if run := _select_run(document):
        recording, fills = run
        task_input = replace(
            task_input,
            composite=CompositeImage(document.source.image, recording.base_tiles),
            mask=recording.mask,
            engine=recording.engine,
            constraints=fills[0].constraints,
            seed=fills[0].provenance.seed,
            excluded_mask=fills[0].excluded_mask,
            recording=recording,
            fills=fills,
        )
    return ActiveInput(engine, steps, loader.example, document.name, task_input)


def _select_run(document: MuralDocument) -> tuple[FillRecording, list[Fill]] | None:
    """The run of the largest pending region, or else of the last accepted one, and its regions.

    A run whose recorded window is no longer in the result comes last.
    """
    state, fills_by_run = document.state, defaultdict(list)
    pending_ids = [region_id for region_id in state.regions if region_id in state.candidate_sets]
    for region_id in (*pending_ids, *reversed(list(state.accepted_fills))):
        if fill := state.regions.get(region_id):
            fills_by_run[fill.recording_id].append(fill)
    fallback = None
    for recording_id, fills in fills_by_run.items():
        if recording := document.recordings.get_recording(recording_id):
            if not recording.window or recording.window.overlaps_mask(merge_fill_masks(fills)):
                return recording, fills
            fallback = fallback or (recording, fills)
    return fallback
