"""Accumulate one fill's tiles, in the image's own bit depth and colour space."""

from typing import NamedTuple

import numpy as np

from icdt.geometry import Box
from icdt.media.image import Colours, Mask, Pixels, to_colours, to_pixels
from icdt.mural.composite import CompositeImage, FillTile
from icdt.mural.inpainting.constraints import FillConstraints
from icdt.mural.masks.sparse_mask import SparseMask
from icdt.mural.patch_match.blending import SourcePatch


class KnownPixels(NamedTuple):
    pixels: Pixels  # zero where it is not known
    known_mask: Mask
    source_mask: Mask  # intact, original and in the source region: never damage or any fill


class FillCompositor:
    def __init__(
        self, composite: CompositeImage, mask: Mask, constraints: FillConstraints, seed: int
    ) -> None:
        self.composite, self.mask, self.constraints, self.seed = composite, mask, constraints, seed
        self.source_patches: list[SourcePatch] = []
        self.evidence_mask = SparseMask()
        self.drafts = CompositeImage(composite.image)  # borders that are yet to be refined
        self._committed = CompositeImage(composite.image)
        self._pending: dict[object, tuple[FillTile, Mask | None]] = {}

    @property
    def tiles(self) -> list[FillTile]:
        pending_tiles = (tile for tile, _ in self._pending.values() if tile.mask.any())
        return [*self._committed.tiles, *pending_tiles]

    def add_tile(
        self,
        key: object,
        box: Box,
        colours: Colours,
        mask: Mask,
        draft_mask: Mask | None = None,
        *,
        std: float | None = None,
    ) -> None:
        """Add a tile, replacing any with the same `key`. Nothing reads it until `commit_tiles`."""
        pixels = to_pixels(colours, self.composite.image.pixels.dtype)
        pixels *= (mask if draft_mask is None else mask | draft_mask)[..., None]
        levels = None if std is None else mask * np.uint8(min(round(255 * std), 255))
        self._pending[key] = FillTile(box, mask, pixels, levels), draft_mask

    def record_source_patch(self, source_patch: SourcePatch) -> None:
        if not (source := source_patch.source & self.composite.box).is_empty:
            self.source_patches.append(source_patch._replace(source=source))

    def commit_tiles(self) -> None:
        self._committed = CompositeImage(self.composite.image, self.tiles)
        self.drafts = self.drafts.with_tiles(
            FillTile(tile.box, draft_mask & ~tile.mask, tile.pixels)
            for tile, draft_mask in self._pending.values()
            if draft_mask is not None
        )
        self._pending = {}

    def read_pixels(self, box: Box) -> KnownPixels:
        """Beyond the image's edge, and where it is transparent, nothing is known."""
        overlap, image = box & self.composite.box, self.composite.image
        known_pixels = KnownPixels(
            np.zeros((*box.shape, 3), image.pixels.dtype), *np.zeros((2, *box.shape), bool)
        )
        if overlap.is_empty:
            return known_pixels
        original_mask = ~self.mask[overlap.slices]
        filled_mask = self.composite.read_fill_mask(overlap)
        if image.alpha is not None:
            original_mask &= (image.alpha[overlap.slices] > 0) | filled_mask
        known_mask = original_mask | self._committed.read_fill_mask(overlap)
        slices = overlap.get_relative_slices(box)
        pixels = self.composite.read_pixels(overlap)
        self._committed.paste_layer(pixels, overlap, lambda tile: tile.pixels)
        pixels[~known_mask] = 0
        known_pixels.pixels[slices], known_pixels.known_mask[slices] = pixels, known_mask
        known_pixels.source_mask[slices] = original_mask & ~filled_mask
        if source := self.constraints.source:
            known_pixels.source_mask[slices] &= source.crop_values(overlap)
        return known_pixels

    def read_source_colours(self, box: Box) -> tuple[Colours, Mask]:
        known_pixels = self.read_pixels(box)
        return to_colours(known_pixels.pixels), known_pixels.source_mask
