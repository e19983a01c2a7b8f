"""Correct a video by interpolating between keyframes, so that its colour does not flicker."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
from torch import Tensor

from icdt.media.image import Colours, Pixels, RasterImage, to_colours
from icdt.media.io.web_export import stack_horizontally
from icdt.media.resize import fit_to_long_edge, resize_image
from icdt.media.video.geometry import Orientation
from icdt.media.video.reader import RGBFrame, VideoReader
from icdt.progress import WriteGenerator
from icdt.underwater.colour_transform import ColourTransform
from icdt.underwater.lut_export import (
    FRAME_SAMPLE_SIZE,
    SAMPLED_FRAME_COUNT,
    export_lut,
    subsample_pixels,
)

KEYFRAME_INTERVAL = 12
SCENE_CUT_THRESHOLD = 0.06  # the mean change in coarse colour between consecutive frames
DRIFT_THRESHOLD = 0.08  # the same change since the last keyframe, which forces the next one
TEMPORAL_SMOOTHING = 0.5  # the weight of the previous keyframe's transform in the next one
MAX_BUFFERED_BYTES = 2**28  # of frames, above which an incomplete batch is processed

TransformPredictor = Callable[[Sequence[RasterImage]], list[ColourTransform]]
FrameSegment = tuple[list[RGBFrame], float]  # frames that end with a keyframe, and its smoothing


def iter_corrected_frames(
    frames: Iterable[RGBFrame],
    predict_transforms: TransformPredictor,
    stops: float = 0,
    batch_size: int = 1,
) -> Iterator[RGBFrame]:
    """`stops` is the exposure change that `predict_transforms` applies on the user's request."""
    for frame, transform in iter_frame_transforms(frames, predict_transforms, batch_size):
        transform_frame(frame, transform, stops)
        yield frame


def iter_export_lut(
    video: VideoReader, predict_transforms: TransformPredictor, stops: float, output_path: Path
) -> WriteGenerator:
    """One LUT, fitted to frames sampled across the video."""
    input_samples, output_samples = [], []
    for frame in video.iter_sampled_frames(SAMPLED_FRAME_COUNT):
        input_samples.append(subsample_pixels(frame.pixels, FRAME_SAMPLE_SIZE))
        output_samples.append(input_samples[-1].copy())
        (transform,) = predict_frame_transforms([frame], predict_transforms)
        transform_frame(replace(frame, pixels=output_samples[-1]), transform, stops)
        yield video.get_progress(frame)
    return [export_lut(input_samples, output_samples, output_path)]


def transform_frame(frame: RGBFrame, transform: ColourTransform, stops: float) -> None:
    if frame.tone_mapper:
        frame.tone_mapper.apply_sdr_transform(frame.pixels, transform.apply_to_array, stops)
    else:
        transform.apply_to_array(frame.pixels, out=frame.pixels)


def render_still(frame: RGBFrame, transform: ColourTransform, stops: float) -> Pixels:
    """The still of `frame` in the output video. `transform` is for the upright image."""
    pixels = frame.get_display_pixels()
    if frame.tone_mapper is None:
        return transform.apply_to_array(pixels)
    pixels = pixels.copy()
    frame.tone_mapper.apply_sdr_transform(pixels, transform.apply_to_array, stops)
    return frame.tone_mapper.to_sdr(pixels)


def build_comparison(
    frame: RGBFrame, transform: ColourTransform, stops: float, long_edge: int | None
) -> RasterImage:
    """`frame` before and after correction, side by side, at most `long_edge` pixels long."""
    before = frame.to_upright_image()
    height, width = before.shape
    total_width, height = fit_to_long_edge(2 * width, height, long_edge)
    halves = before, replace(before, pixels=render_still(frame, transform, stops))
    return stack_horizontally(
        *(resize_image(half, (max(1, total_width // 2), height)) for half in halves)
    )


def iter_frame_transforms(
    frames: Iterable[RGBFrame], predict_transforms: TransformPredictor, batch_size: int = 1
) -> Iterator[tuple[RGBFrame, ColourTransform]]:
    """At most `batch_size` keyframe intervals are buffered at a time."""
    end = ColourTransform.create_identity()
    for batch in _iter_segment_batches(_iter_segments(frames), batch_size):
        keyframes = [segment[-1] for segment, _ in batch]
        transforms = predict_frame_transforms(keyframes, predict_transforms)
        for (segment, smoothing), transform in zip(batch, transforms, strict=True):
            start, end = end, _interpolate_transforms(transform, end, smoothing)
            frame_count = len(segment)
            for index in range(frame_count):
                yield segment.pop(0), _interpolate_transforms(start, end, (index + 1) / frame_count)


def predict_frame_transforms(
    frames: Sequence[RGBFrame], predict_transforms: TransformPredictor
) -> list[ColourTransform]:
    """The model needs upright images, but the transforms apply to frames as they are stored."""
    transforms = predict_transforms([frame.to_upright_image() for frame in frames])
    return [
        replace(transform, grid=_undo_orientation(transform.grid, frame.orientation))
        for frame, transform in zip(frames, transforms, strict=True)
    ]


def _interpolate_transforms(
    start: ColourTransform, end: ColourTransform, fraction: float
) -> ColourTransform:
    retention = start.gamut_retention + fraction * (end.gamut_retention - start.gamut_retention)
    transform = start.interpolate_to(end, fraction)
    return replace(transform, space=start.space or end.space, gamut_retention=retention)


def _undo_orientation(grid: Tensor, orientation: Orientation) -> Tensor:
    grid = grid.flip([2 + axis for axis in orientation.flipped_axes])
    return grid.mT if orientation.is_transposed else grid


def _iter_segments(frames: Iterable[RGBFrame]) -> Iterator[FrameSegment]:
    pending_frames: list[RGBFrame] = []
    keyframe_colours, previous_colours = None, None
    for frame in frames:
        colours = _compute_coarse_colours(frame)
        is_scene_cut = _compute_colour_distance(colours, previous_colours) > SCENE_CUT_THRESHOLD
        if is_scene_cut and pending_frames:
            yield pending_frames, TEMPORAL_SMOOTHING ** (len(pending_frames) / KEYFRAME_INTERVAL)
            pending_frames = []
        pending_frames.append(frame)
        if (
            is_scene_cut
            or len(pending_frames) == KEYFRAME_INTERVAL
            or _compute_colour_distance(colours, keyframe_colours) > DRIFT_THRESHOLD
        ):
            yield pending_frames, 0 if is_scene_cut else TEMPORAL_SMOOTHING
            pending_frames, keyframe_colours = [], colours
        previous_colours = colours
    if pending_frames:
        yield pending_frames, TEMPORAL_SMOOTHING ** (len(pending_frames) / KEYFRAME_INTERVAL)


def _iter_segment_batches(
    segments: Iterable[FrameSegment], batch_size: int
) -> Iterator[list[FrameSegment]]:
    batch: list[FrameSegment] = []
    for segment in segments:
        batch.append(segment)
        buffered_bytes = sum(frame.pixels.nbytes for frames, _ in batch for frame in frames)
        if len(batch) == batch_size or buffered_bytes > MAX_BUFFERED_BYTES:
            yield batch
            batch = []
    if batch:
        yield batch


def _compute_coarse_colours(frame: RGBFrame) -> Colours:
    samples = cv2.resize(frame.pixels, (64, 64), interpolation=cv2.INTER_NEAREST)
    colours = to_colours(frame.tone_mapper.to_sdr(samples) if frame.tone_mapper else samples)
    return np.asarray(cv2.resize(colours, (4, 4), interpolation=cv2.INTER_AREA), np.float32)


def _compute_colour_distance(colours: Colours, other: Colours | None) -> float:
    return np.inf if other is None else float(np.abs(colours - other).mean())
