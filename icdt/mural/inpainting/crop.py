"""Convert between an image's native pixels and the window batches of the stages."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from icdt.geometry import Box
from icdt.media.colour.spaces import get_colour_space
from icdt.media.image import Colours, get_max_value
from icdt.media.tensors import to_tensor
from icdt.mural.inpainting.compositor import FillCompositor
from icdt.mural.inpainting.window_batch import WindowBatch, prefill_holes

CHANNEL_COUNT = 10  # colour, the known, source and draft masks, and the guides with their mask
STRIP_PIXELS = 1_000_000  # downscaled at a time
MIN_GUIDE_COVERAGE, MIN_SOURCE_COVERAGE = 0.4, 0.7  # of a downscaled pixel


class WindowCrop:
    """Boxes of one shape, downscaled by `factor`. Its own tensors are (N, C, H, W) on the CPU."""

    def __init__(self, compositor: FillCompositor, boxes: Sequence[Box], factor: int = 1) -> None:
        image = compositor.composite.image
        self._colour_space = get_colour_space(image.metadata.icc)
        if factor == 1:
            bounds = Box.from_boxes(boxes)
            bounds_channels = _read_channels(compositor, bounds, include_drafts=True)
            crops = [bounds_channels[box.get_relative_slices(bounds)] for box in boxes]
            channels = _to_float_tensor(np.stack(crops))
        else:
            channels = torch.cat(
                [_read_downscaled_channels(compositor, box, factor) for box in boxes]
            )
        colour, known_mask, source_mask, self._draft_mask, guides, guide_mask = channels.split(
            [3, 1, 1, 1, 3, 1], 1
        )
        weight = (known_mask + self._draft_mask).clamp(min=1e-9)
        self.native_colours = colour / (weight * get_max_value(image.pixels.dtype))
        self.hole_mask = (known_mask == 0).float()
        self.source_mask = (source_mask > MIN_SOURCE_COVERAGE).float()
        strokes = guides / (255 * guide_mask.clamp(min=1e-9))
        self._guides = torch.cat([strokes, (guide_mask >= MIN_GUIDE_COVERAGE).float()], dim=1)
        channel_difference = self.native_colours.diff(dim=1).abs().amax(dim=(1, 2, 3))
        has_no_guides = guide_mask.amax(dim=(1, 2, 3)) == 0
        self._is_grey = (channel_difference == 0) & has_no_guides | image.is_grey

    @property
    def has_guides(self) -> bool:
        return bool((self._guides[:, 3:] * self.hole_mask).any())

    @cached_property
    def srgb(self) -> Tensor:
        return self._convert_colours(self.native_colours, to_srgb=True)

    def to_window_batch(self, device: torch.device) -> WindowBatch:
        drafts = torch.cat([self.srgb, self._draft_mask], dim=1)
        channels = (self.srgb, self.hole_mask, self.source_mask, self._guides, drafts)
        window_batch = WindowBatch(*(layer.to(device) for layer in channels))
        if self._draft_mask.any():
            return window_batch.with_patch_blend(window_batch.patch_blend)
        return window_batch

    @cached_property
    def _out_of_gamut_residual(self) -> Tensor:
        """Pigments that sRGB cannot hold are carried into the hole, or the fill would be paler."""
        residual = self.native_colours - self._convert_colours(self.srgb, to_srgb=False)
        return prefill_holes(residual, self.hole_mask)

    def to_native_colours(self, images: Tensor) -> Colours:
        """A stage's result as (N, H, W, 3), in the file's colour space."""
        images = images.cpu()
        if not self._colour_space.is_srgb:
            images = self._convert_colours(images, to_srgb=False) + self._out_of_gamut_residual
        if self._is_grey.any():
            grey = images.mean(dim=1, keepdim=True)
            images = torch.where(self._is_grey[:, None, None, None], grey, images)
        return images.permute(0, 2, 3, 1).contiguous().numpy()

    def _convert_colours(self, images: Tensor, to_srgb: bool) -> Tensor:
        if self._colour_space.is_srgb:
            return images
        convert = self._colour_space.to_srgb if to_srgb else self._colour_space.from_srgb
        rows = convert(images.permute(0, 2, 3, 1).flatten(0, 1).numpy())
        return to_tensor(rows.reshape(len(images), -1, *rows.shape[1:]))


def _read_channels(compositor: FillCompositor, box: Box, include_drafts: bool) -> np.ndarray:
    pixels, known_mask, source_mask = compositor.read_pixels(box)
    channels = np.zeros((*box.shape, CHANNEL_COUNT), pixels.dtype)
    channels[..., :3], channels[..., 3], channels[..., 4] = pixels, known_mask, source_mask
    if include_drafts and compositor.drafts.find_overlapping_tiles(box):
        draft_mask = compositor.drafts.read_fill_mask(box) & ~known_mask
        compositor.drafts.paste_layer(pixels, box, lambda tile: tile.pixels)
        channels[draft_mask, :3] = pixels[draft_mask]
        channels[..., 5] = draft_mask
    if guides := compositor.constraints.guides:
        channels[..., 6:] = guides.crop_values(box)
        channels[..., 9] //= 255
    return channels


def _to_float_tensor(channels: np.ndarray) -> Tensor:
    return to_tensor(channels.astype(np.float32))


def _read_downscaled_channels(compositor: FillCompositor, box: Box, factor: int) -> Tensor:
    """Only cells that touch the image are read: a long region's `box` lies mostly outside it."""
    cells = Box.from_shape(box.shape).downscale_by(factor)
    top, left, bottom, right = compositor.composite.box.translate_by(-box.top, -box.left)
    inside = cells & Box(top // factor, left // factor, -(-bottom // factor), -(-right // factor))
    channels = _to_float_tensor(np.zeros((1, *cells.shape, CHANNEL_COUNT)))
    row_count = max(1, STRIP_PIXELS // (factor * box.shape[1]))
    for row in range(inside.top, inside.bottom, row_count):
        strip = inside._replace(top=row, bottom=min(row + row_count, inside.bottom))
        values = _read_channels(compositor, strip.scale_by(factor).translate_by(*box[:2]), False)
        channels[..., *strip.slices] = F.avg_pool2d(_to_float_tensor(values[None]), factor)
    return channels
