"""Build the views of a fill from its recording."""

from collections.abc import Sequence
from dataclasses import replace
from uuid import uuid4

import torch
from torch import Tensor

from icdt.editing.presentation import mural_cards, trace
from icdt.editing.presentation.attention import compute_attention_map
from icdt.editing.presentation.inputs import MuralInput, create_seamless_layer
from icdt.editing.presentation.job_cache import Computation
from icdt.editing.presentation.mural_recording import (
    FillRecorder,
    FillRecording,
    RecordedWindow,
    composite_sample,
    crop_window,
    visualise_sample,
)
from icdt.editing.presentation.state import ExplanationCard, TraceFrame
from icdt.editing.presentation.trace import SamplingTrace, create_card, create_layer, crop_layer
from icdt.editing.view_state import ImageLayer
from icdt.evaluation.metrics import compute_psnr
from icdt.geometry import Box
from icdt.media.image import Pixels
from icdt.mural.options import CANDIDATE_STEPS
from icdt.mural.restoration import Fill

CLOSE_UP_MARGIN = 48  # in pixels, around damage that has no recorded window


class _WindowPresenter:
    """Turns a recorded window into frames and cards."""

    def __init__(self, task_input: MuralInput, window: RecordedWindow) -> None:
        self._input, self._window = task_input, window
        self._step, self.box = window.last_step, window.box
        self.has_coarse_pass = self._step.is_residual and self._step.is_wide

    def build_frames(self, final_layer: ImageLayer, seamless: ImageLayer) -> list[TraceFrame]:
        """The last frame shows `final_layer`, which includes later windows' results.

        That layer may have a view's overlay, so the PSNR is computed on `seamless`.
        """
        frames = [
            TraceFrame(
                step=frame.step,
                timestep=frame.timestep,
                stage=("Guess" if frame.step == 1 else "Mend") if self.has_coarse_pass else "",
                noisy=create_layer(frame.noisy, self.box.shape),
                predicted=create_layer(frame.predicted, self.box.shape),
                result=create_layer(frame.result, self.box.shape),
                psnr=self._compute_psnr(frame.result),
            )
            for frame in self._window.frames
        ]
        size_template = self._window.frames[-1].result
        pixels = trace.crop_reference(seamless, seamless.shape, self.box, size_template)
        changes = {"result": crop_layer(final_layer, self.box), "psnr": self._compute_psnr(pixels)}
        return [*frames[:-1], frames[-1].model_copy(update=changes)]

    def render_sample(self, sample: Tensor) -> tuple[ImageLayer, ImageLayer]:
        return (
            self._create_layer(visualise_sample(self._step, sample)),
            self._create_layer(composite_sample(self._step, sample)),
        )

    def build_cards(self, first_frame: TraceFrame, token_count: int) -> list[ExplanationCard]:
        cards, step, window = [], self._step, self._window
        if self.has_coarse_pass:
            size = f"On the wall at 1/{step.downscale_factor} size, one"
            text = f"{size if step.downscale_factor > 1 else 'One'} pass of the network"
            cards.append(create_card("Guess", f"{text} guesses the layout.", first_frame.result))
        elif step.is_residual:
            prefill = self._create_layer(step.condition[:, :3].flip(step.flip_axes))
            text = "Narrow damage needs no patches: the colours around it are spread inwards."
            cards.append(create_card("Pre-fill", text, prefill))
        if window.patch_blend is None:
            cards.append(create_card("Noise", trace.NOISE_DESCRIPTION, first_frame.noisy))
        else:
            colours, coverage = window.patch_blend.split(3, dim=1)
            blend = self._create_layer(torch.where(coverage > 0, colours, step.image))
            cards += mural_cards.create_patch_cards(self._input, window.source_patches, blend)
        layer = create_layer(composite_sample(step, step.clean), step.context_box.shape)
        text = f"The window becomes {token_count} tokens that attend to each other."
        return [*cards, create_card("Tokens", text, layer, shows_tokens=True)]

    def _compute_psnr(self, result: Pixels) -> float | None:
        if (reference := self._input.reference) is None:
            return None
        step, stride = self._step, self._step.downscale_factor
        mask = crop_window(step, self.box, step.hole_mask.expand(-1, 3, -1, -1))[..., 0] > 0
        mask &= self._input.visible_mask.crop_mask(self.box)[::stride, ::stride]
        if not mask.any():
            return None
        pixels = trace.crop_reference(reference, self._input.composite.box.shape, self.box, result)
        return trace.nullify_non_finite(compute_psnr(result, pixels, mask))

    def _create_layer(self, colours: Tensor) -> ImageLayer:
        return create_layer(crop_window(self._step, self.box, colours), self.box.shape)


def iter_record_trace(task_input: MuralInput) -> Computation[SamplingTrace]:
    """Only an input that no tab has filled is sampled."""
    yield 0
    if (recording := task_input.recording) is None:
        recorder = FillRecorder(task_input.engine, task_input.composite, task_input.mask)
        for event in recorder.iter_record(task_input.iter_fill(task_input.steps, trace=True)):
            yield event.fraction
        (recording,) = recorder.recordings.values()
        task_input = replace(task_input, fills=event.fills)
    return _build_trace(task_input, recording)


def iter_sample_seeds(
    task_input: MuralInput, box: Box, seed_count: int
) -> Computation[dict[int, ImageLayer]]:
    for event in task_input.iter_fill(max(task_input.steps or 0, CANDIDATE_STEPS), seed_count):
        yield event.fraction
    return {
        fill.provenance.seed: crop_layer(_create_result_layer(task_input, [fill]), box)
        for fill in event.fills
    }


def _create_result_layer(task_input: MuralInput, fills: Sequence[Fill]) -> ImageLayer:
    tiles = (tile for fill in fills for tile in fill.tiles)
    return create_seamless_layer(uuid4(), task_input.composite.with_tiles(tiles))


def _build_trace(task_input: MuralInput, recording: FillRecording) -> SamplingTrace:
    fills, window = task_input.fills, recording.window
    result = _create_result_layer(task_input, fills)
    final_layer = task_input.displayed_layer or result
    patches = dict.fromkeys(patch for fill in fills for patch in fill.source_patches)
    repeats = [patch for patch in patches if patch.is_repetition]
    damage_boxes = [patch.target for patch in repeats] or [fill.box for fill in fills]
    box = Box.from_boxes(damage_boxes).expand_by(CLOSE_UP_MARGIN) & task_input.composite.box
    attention, frames, noising_frames, cards = None, [], [], []
    note = mural_cards.format_note(task_input, bool(repeats), window)
    if window and window.overlaps_mask(task_input.visible_mask):
        presenter, step = _WindowPresenter(task_input, window), window.last_step
        frames = presenter.build_frames(final_layer, result)
        schedule = task_input.engine.config.schedule
        noising_frames = trace.build_noising_frames(schedule, step.clean, presenter.render_sample)
        attention = compute_attention_map(task_input.engine, step, step.flip_axes)
        cards = presenter.build_cards(frames[0], attention[0, 0].size)
        if presenter.has_coarse_pass or not repeats:
            box = presenter.box
        else:
            cards = cards[-1:]
    elif window:
        note = "The recorded window's loss has since been skipped or filled again."
    if repeats:
        cards.insert(0, mural_cards.create_repetition_card(task_input, repeats))
    layer = crop_layer(final_layer, box)
    result_card = mural_cards.create_result_card(task_input, layer, bool(repeats), bool(window))
    cards = [mural_cards.create_mask_card(task_input, box), *cards, result_card]
    return SamplingTrace(
        result, recording.seconds, cards, frames, noising_frames, attention, box, note
    )
