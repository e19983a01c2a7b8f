"""Remove backscatter: all that the network finds, or one brushed spot by inpainting."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from icdt.device import DeviceLike
from icdt.engine import InferenceEngine
from icdt.geometry import Box
from icdt.media.image import Mask, Pixels, RasterImage
from icdt.mural.composite import CompositeImage, FillTile
from icdt.mural.inpainter import Inpainter
from icdt.mural.options import InpaintingOptions
from icdt.underwater.backscatter import check_amount, detect_backscatter


def remove_backscatter[Photo: (Pixels, Tensor)](
    image: Photo, *, amount: float = 1.0, device: DeviceLike = None
) -> Photo:
    """Remove particles from an HxWx3 uint8 or uint16 photo, as a new array or tensor like it."""
    check_amount(amount)
    if isinstance(image, Tensor):
        pixels = remove_backscatter(image.numpy(force=True), amount=amount, device=device)
        return torch.from_numpy(pixels).to(image.device)
    pixels = RasterImage.from_array(image).pixels
    return detect_backscatter(pixels, device).apply_removal(amount) if amount else pixels.copy()


@dataclass(frozen=True, eq=False)
class SpotPatch:
    """`mask` and `pixels` cover `box`."""

    box: Box
    mask: Mask
    pixels: Pixels

    def paste_into(self, pixels: Pixels) -> None:
        np.copyto(pixels[self.box.slices], self.pixels, where=self.mask[..., None])


def iter_remove_spot(
    engine: InferenceEngine, image: RasterImage, mask: Mask
) -> Generator[float, None, SpotPatch]:
    """Inpaint `mask` with the mural `engine`, yielding the fraction done."""
    composite = CompositeImage(image)
    tiles: Sequence[FillTile] = ()
    for step in Inpainter(engine, InpaintingOptions()).iter_fill(composite, mask):
        tiles = step.fills[0].tiles
        yield step.fraction
    box = Box.from_mask(mask)
    return SpotPatch(box, mask[box.slices].copy(), composite.with_tiles(tiles).read_pixels(box))
