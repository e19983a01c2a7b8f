"""The record of one sampling run, from which all views are drawn."""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple
from uuid import uuid4

import cv2
import numpy as np
import torch
from torch import Tensor

from icdt.diffusion.noise import NoiseGenerator
from icdt.diffusion.schedule import NoiseSchedule
from icdt.editing.presentation.state import ExplanationCard, NoisingFrame, TraceFrame
from icdt.editing.view_state import ImageLayer
from icdt.geometry import Box
from icdt.media.image import Pixels, to_pixels

MAX_FRAMES = 32  # A longer run is subsampled evenly.
NOISING_LEVEL_COUNT = 16
TENSOR_DISPLAY_CONTRAST = 0.35
NOISE_DESCRIPTION = "Sampling starts from pure noise, which the seed picks."


class StepSnapshot(NamedTuple):
    """One row of a batch at one step. Each tensor is (1, C, H, W)."""

    timestep: int
    condition: Tensor
    noisy: Tensor
    clean: Tensor


@dataclass(frozen=True)
class SamplingTrace:
    result: ImageLayer
    seconds: float
    cards: list[ExplanationCard]
    frames: list[TraceFrame]  # empty if the network did not run
    noising_frames: list[NoisingFrame]  # likewise
    attention: np.ndarray | None  # (rows, columns, rows, columns)
    close_up_box: Box  # the traced region
    note: str


class Stopwatch:
    """Accumulates compute time, without the time spent queued or drawing frames."""

    seconds = 0.0

    @contextmanager
    def measure_block(self) -> Iterator[None]:
        start_time = time.perf_counter()
        yield
        self.seconds += time.perf_counter() - start_time

    def measure_iteration[Item](self, items: Iterable[Item]) -> Iterator[Item]:
        start_time = time.perf_counter()
        for item in items:
            self.seconds += time.perf_counter() - start_time
            yield item
            start_time = time.perf_counter()


def select_frame_steps(steps: int, max_frames: int = MAX_FRAMES) -> set[int]:
    """Step numbers from 1, which always include the first and the last."""
    return set(np.rint(np.linspace(1, steps, min(steps, max_frames))).astype(int).tolist())


def build_noising_frames(
    schedule: NoiseSchedule,
    clean: Tensor,
    render_sample: Callable[[Tensor], tuple[ImageLayer, ImageLayer]],
    level_count: int = NOISING_LEVEL_COUNT,
) -> list[NoisingFrame]:
    """`clean`, and then `clean` with one draw of noise at `level_count` rising timesteps.

    `render_sample` is the codec's part: it returns a sample's own image, and its decoded result.
    """
    noise = NoiseGenerator([(0,)], tuple(clean.shape[1:]), 1, clean.device).sample_normal(0)
    frames = []
    for timestep in (None, *reversed(schedule.get_inference_timesteps(level_count))):
        sample, alpha_cumprod = clean, 1.0
        if timestep is not None:
            sample = schedule.add_noise(clean, noise, torch.tensor([timestep], device=clean.device))
            alpha_cumprod = float(schedule.alphas_cumprod[timestep])
        noisy, result = render_sample(sample)
        frame = NoisingFrame(
            timestep=timestep,
            signal_scale=math.sqrt(alpha_cumprod),
            noise_scale=math.sqrt(1 - alpha_cumprod),
            noisy=noisy,
            result=result,
        )
        frames.append(frame)
    return frames


def tensor_to_pixels(colours: Tensor) -> Pixels:
    return to_pixels(colours[0].float().permute(1, 2, 0).cpu().numpy(), np.uint8)


def centre_on_grey(values: Tensor) -> Tensor:
    return 0.5 + TENSOR_DISPLAY_CONTRAST * values


def create_layer(image: Tensor | Pixels, shape: tuple[int, int] | None = None) -> ImageLayer:
    """With `shape`, it is drawn at that aspect ratio, with nearest-neighbour scaling."""
    pixels = tensor_to_pixels(image) if isinstance(image, torch.Tensor) else image
    if shape is None:
        return ImageLayer.from_pixels(uuid4(), pixels)

    def draw_region(box: Box, max_side: int) -> Pixels:
        size = [max(1, round(side * max_side / max(shape))) for side in shape[::-1]]
        return cv2.resize(pixels, size, interpolation=cv2.INTER_NEAREST_EXACT)

    return ImageLayer(uuid4(), shape, draw_region)


def create_card(
    title: str, description: str, image: ImageLayer, shows_tokens: bool = False
) -> ExplanationCard:
    return ExplanationCard(
        title=title, description=description, image=image, shows_tokens=shows_tokens
    )


def crop_layer(layer: ImageLayer, box: Box) -> ImageLayer:
    return ImageLayer(
        (layer.key, box),
        box.shape,
        lambda region, max_side: layer.draw_region(region.translate_by(*box[:2]), max_side),
    )


def crop_reference(
    reference: ImageLayer, shape: tuple[int, int], box: Box, size_template: Pixels
) -> Pixels:
    """Crop `box`, given for an image of `shape`, and resize it to match `size_template`."""
    edges = np.array(box) * np.tile(np.divide(reference.shape, shape), 2)
    scaled_box = Box(*map(math.floor, edges[:2]), *map(math.ceil, edges[2:]))
    scaled_box &= Box.from_shape(reference.shape)
    pixels: Any = reference.draw_region(scaled_box, max(size_template.shape[:2]))
    return cv2.resize(pixels, size_template.shape[1::-1], interpolation=cv2.INTER_AREA)


def nullify_non_finite(score: float) -> float | None:
    """JSON has no infinity."""
    return score if math.isfinite(score) else None
