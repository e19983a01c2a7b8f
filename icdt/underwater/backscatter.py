"""Remove the specks and discs of light that suspended particles reflect.

The network runs in tiles on an image pyramid, from coarse to fine. It reads the file's own encoded
values, so that no colour conversion clips a wide gamut or rounds 16 bits.
"""

from collections.abc import Generator
from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np
import safetensors.torch
import torch

from icdt import resources
from icdt.checkpoint import WEIGHTS_NAME
from icdt.device import DeviceConfig, DeviceLike
from icdt.geometry import Box
from icdt.media.image import Colours, Pixels, to_colours, to_pixels
from icdt.media.tensors import to_tensor
from icdt.models.backscatter import BackscatterNetwork
from icdt.settings import check_range
from icdt.storage.fingerprint import hash_file

WEIGHTS_PATH = resources.CHECKPOINTS_DIRECTORY / "backscatter" / WEIGHTS_NAME
SCALE_STEP = 3
MAX_DIAMETER = 44  # of a particle in training, in pixels
MIN_COARSE_DIAMETER = 9  # Smaller particles are left to the next finer scale.
MIN_COARSE_LIGHT = 2 / 255
TILE_SIZE, TILE_MARGIN = 704, 32
MAX_ENSEMBLE_AREA = 2**19  # Up to this many pixels, a second pass is cheap and cancels some errors.


@dataclass(frozen=True, eq=False)
class BackscatterLayer:
    """A photo with and without its backscatter. Their difference is what was removed."""

    source: Pixels
    cleaned: Pixels

    def apply_removal(self, amount: float = 1.0) -> Pixels:
        """A new array, with `amount` of the backscatter removed."""
        check_amount(amount)
        return cv2.addWeighted(self.cleaned, float(amount), self.source, 1 - float(amount), 0)


def check_amount(amount: float) -> None:
    check_range("The amount of backscatter removal", amount, 0, 1)


@cache
def get_weights_sha256() -> str:
    return hash_file(WEIGHTS_PATH)


@cache
def load_network(hardware: DeviceConfig) -> BackscatterNetwork:
    with torch.device("meta"):
        network = BackscatterNetwork()
    network.load_state_dict(safetensors.torch.load(WEIGHTS_PATH.read_bytes()), assign=True)
    network.requires_grad_(False)
    return network.to(hardware.device, torch.float32, memory_format=torch.channels_last)  # type: ignore[call-overload]


def detect_backscatter(pixels: Pixels, device: DeviceLike = None) -> BackscatterLayer:
    steps = iter_detect_backscatter(pixels, device)
    try:
        while True:
            next(steps)
    except StopIteration as stop_iteration:
        return stop_iteration.value


def iter_detect_backscatter(
    pixels: Pixels, device: DeviceLike = None, progress_range: tuple[float, float] = (0.0, 1.0)
) -> Generator[float, None, BackscatterLayer]:
    """Yield a value in `progress_range` after each tile. The layer refers to `pixels`."""
    hardware, levels = DeviceConfig.select_device(device), _build_pyramid(pixels)
    total_size, completed_size = sum(level.size for level in levels), 0
    coarse_light: Colours | None = None
    for level in reversed(levels):
        is_finest, bounds = level is pixels, Box.from_shape(level.shape)
        output = np.empty(level.shape, pixels.dtype if is_finest else np.float32)
        for tile in _list_tiles(bounds):
            context = tile.expand_by(TILE_MARGIN) & bounds
            colours = source = to_colours(level[context.slices])
            if coarse_light is not None:
                colours = source - _upsample_light(coarse_light, context)
            light = _predict_light(colours, hardware)
            if bounds.area <= MAX_ENSEMBLE_AREA:
                transposed_light = _predict_light(colours.swapaxes(0, 1), hardware)
                light = (light + transposed_light.swapaxes(0, 1)) / 2
            inner = tile.get_relative_slices(context)
            if is_finest:
                output[tile.slices] = to_pixels(colours[inner] - light[inner], pixels.dtype)
            else:
                output[tile.slices] = (source - colours + _select_large_discs(light))[inner]
            completed_size += 3 * tile.area
            yield float(np.interp(completed_size, (0, total_size), progress_range))
        coarse_light = output
    return BackscatterLayer(pixels, output)


def _build_pyramid(pixels: Pixels) -> list[Pixels]:
    """In the last level, a tenth of the long edge is at most `MAX_DIAMETER`."""
    levels = [pixels]
    while max(levels[-1].shape[:2]) > 10 * MAX_DIAMETER and min(levels[-1].shape[:2]) >= SCALE_STEP:
        scale = 1 / SCALE_STEP
        levels.append(cv2.resize(levels[-1], None, None, scale, scale, cv2.INTER_AREA))
    return levels


def _list_tiles(bounds: Box) -> list[Box]:
    """Tiles start at multiples of `TILE_MARGIN`, so that the network's strides align in all."""
    cells = bounds.downscale_by(TILE_MARGIN).iter_tiles(TILE_SIZE // TILE_MARGIN)
    return [cell.scale_by(TILE_MARGIN) & bounds for cell in cells]


def _upsample_light(coarse_light: Colours, box: Box) -> Colours:
    """`box` is in pixels of the next finer level."""
    coarse_box = box.downscale_by(SCALE_STEP).expand_by(2)
    rows, columns = (
        np.arange(*coarse_box[axis::2]).clip(0, coarse_light.shape[axis] - 1) for axis in (0, 1)
    )
    crop = coarse_light[np.ix_(rows, columns)]
    upsampled: np.ndarray = cv2.resize(crop, None, None, SCALE_STEP, SCALE_STEP, cv2.INTER_LINEAR)
    return upsampled[box.get_relative_slices(coarse_box.scale_by(SCALE_STEP))]


def _predict_light(colours: Colours, hardware: DeviceConfig) -> Colours:
    network, (height, width) = load_network(hardware), colours.shape[:2]
    bottom, right = -height % network.size_multiple, -width % network.size_multiple
    padded = cv2.copyMakeBorder(colours, 0, bottom, 0, right, cv2.BORDER_REFLECT_101)
    with hardware.handle_out_of_memory(), torch.inference_mode(), hardware.autocast():
        light = network(to_tensor(padded).to(hardware.device))
    return light[0, :, :height, :width].permute(1, 2, 0).cpu().numpy()


def _select_large_discs(light: Colours) -> Colours:
    """At a coarse scale, small fish and highlights resemble specks."""
    kernel = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (MIN_COARSE_DIAMETER,) * 2)
    opened = cv2.morphologyEx(cv2.cvtColor(light, cv2.COLOR_RGB2GRAY), cv2.MORPH_OPEN, kernel)
    weight = (cv2.dilate(opened, kernel) / MIN_COARSE_LIGHT - 1).clip(0, 1)
    return light * weight[..., None]
