"""Record one window of a fill while it runs, so that the views never repeat the run."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple
from uuid import uuid4

import numpy as np
from torch import Tensor

from icdt.editing.presentation import trace
from icdt.engine import InferenceEngine
from icdt.geometry import Box
from icdt.media.image import Pixels
from icdt.mural.composite import CompositeImage, FillTile
from icdt.mural.inpainting.events import FillStep, WindowStep
from icdt.mural.masks.sparse_mask import SparseMask
from icdt.mural.patch_match.blending import SourcePatch

CONTEXT_BRIGHTNESS = 0.4  # of the intact pixels around a visualised tensor
MAX_STORED_BYTES = 128_000_000  # per document


class RecordedFrame(NamedTuple):
    step: int  # of the run's steps, from 1
    timestep: int
    noisy: Pixels
    predicted: Pixels
    result: Pixels


@dataclass(frozen=True)
class RecordedWindow:
    box: Box  # the part of the window that lies inside the image
    frames: list[RecordedFrame]
    last_step: WindowStep
    patch_blend: Tensor | None
    source_patches: list[SourcePatch]

    @property
    def byte_count(self) -> int:
        values = [*vars(self.last_step).values(), self.patch_blend]
        values += [value for frame in self.frames for value in frame]
        return sum(getattr(value, "nbytes", 0) for value in values)

    def overlaps_mask(self, mask: SparseMask) -> bool:
        return bool((self.last_step.target_mask & mask.crop_mask(self.last_step.target_box)).any())


@dataclass(frozen=True)
class FillRecording:
    """The run of one candidate."""

    engine: InferenceEngine
    base_tiles: list[FillTile]  # of earlier fills
    mask: SparseMask
    seconds: float
    window: RecordedWindow | None  # None if the network did not run


class RecordingStore:
    """The latest run's recordings, and as many earlier ones as fit in `MAX_STORED_BYTES`."""

    def __init__(self) -> None:
        self._recordings: dict[str, FillRecording] = {}  # by `Fill.recording_id`, newest first

    def get_recording(self, recording_id: str) -> FillRecording | None:
        return self._recordings.get(recording_id)

    def add_recordings(self, recordings: Mapping[str, FillRecording]) -> None:
        """A job calls this without the session's lock, so the dict is replaced, not mutated."""
        retained, byte_count = {}, 0
        for recording_id, recording in {**recordings, **self._recordings}.items():
            byte_count += recording.window.byte_count if recording.window else 0
            if recording_id in recordings or byte_count <= MAX_STORED_BYTES:
                retained[recording_id] = recording
        self._recordings = retained


class FillRecorder:
    def __init__(self, engine: InferenceEngine, composite: CompositeImage, mask: SparseMask):
        self._engine, self._composite, self._mask = engine, composite, mask
        self.recordings: dict[str, FillRecording] = {}

    def iter_record(self, events: Iterable[FillStep]) -> Iterator[FillStep]:
        """Pass on the `events` of a traced fill, then one whose fills name their `recordings`."""
        stopwatch, recorders = trace.Stopwatch(), dict[int, _WindowRecorder]()
        for event in stopwatch.measure_iteration(events):
            max_frames = trace.MAX_FRAMES // len(event.fills)  # Candidates share the limit.
            for provenance in (fill.provenance for fill in event.fills):
                if (seed := provenance.seed) not in recorders:
                    recorders[seed] = _WindowRecorder(
                        self._composite.box, provenance.steps, max_frames
                    )
                recorders[seed].record_pass([step for step in event.windows if step.key[0] == seed])
            yield event
        fills = [replace(fill, recording_id=uuid4().hex) for fill in event.fills]
        for fill in fills:
            window = recorders[fill.provenance.seed].window
            self.recordings[fill.recording_id] = FillRecording(
                self._engine, self._composite.tiles, self._mask, stopwatch.seconds, window
            )
        yield FillStep(1, fills, [])


class _WindowRecorder:
    """Follows the best window so far: a wide one if there is one, and then the most damaged."""

    def __init__(self, image_box: Box, step_count: int, max_frames: int) -> None:
        self._image_box, self._step_count, self._max_frames = image_box, step_count, max_frames
        self._rank = False, 0
        self._key: tuple[int, ...] | None = None  # of the window whose passes are under way
        self._frames: list[RecordedFrame] = []
        self.window: RecordedWindow | None = None

    def record_pass(self, steps: list[WindowStep]) -> None:
        if steps and steps[0].pass_number == 1:  # A new batch starts.
            best = max(steps, key=_rank_window)
            if _rank_window(best) > self._rank:
                self._rank, self._key, self._frames = _rank_window(best), best.key, []
                self.window = None
        if (step := next((step for step in steps if step.key == self._key), None)) is None:
            return
        box = step.context_box & self._image_box
        if step.pass_number in trace.select_frame_steps(step.pass_count, self._max_frames):
            images = (
                visualise_sample(step, step.noisy),
                visualise_sample(step, step.clean),
                composite_sample(step, step.clean),
            )
            # Narrow damage skips the run's first steps.
            step_number = step.pass_number + self._step_count - step.pass_count
            pixels = (crop_window(step, box, image) for image in images)
            self._frames.append(RecordedFrame(step_number, step.timestep, *pixels))
        if step.pass_number == step.pass_count:
            self._key = None
            self.window = RecordedWindow(
                box, self._frames, step.copy_to_cpu(), step.patch_blend, step.source_patches
            )


def _rank_window(step: WindowStep) -> tuple[bool, int]:
    damaged_count = int(np.count_nonzero(step.target_mask))
    return step.is_wide and damaged_count > 0, damaged_count


def composite_sample(step: WindowStep, sample: Tensor) -> Tensor:
    """The window's colours, with the decoded `sample` in its hole."""
    return step.image.lerp(step.decode_sample(sample), step.hole_mask)


def visualise_sample(step: WindowStep, sample: Tensor) -> Tensor:
    if not step.is_residual:
        return step.decode_sample(sample)
    colours = trace.centre_on_grey(sample.flip(step.flip_axes).cpu())
    return (CONTEXT_BRIGHTNESS * step.image).lerp(colours, step.hole_mask)


def crop_window(step: WindowStep, box: Box, colours: Tensor) -> Pixels:
    """Crop to the shape of `box`, because a window may extend past a small image's edge."""
    crop_box = Box.from_shape(box.shape).downscale_by(step.downscale_factor)
    return trace.tensor_to_pixels(colours[..., *crop_box.slices])
