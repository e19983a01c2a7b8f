"""Blend matched patches, at the scale of the match or a multiple of it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from icdt.geometry import Box
from icdt.media.image import Colours, Mask

WINDOW_EXPONENT = 2  # A higher value gives narrower seams.


class SourcePatch(NamedTuple):
    target: Box
    source: Box
    mirrored: bool
    is_repetition: bool = False  # copied whole and relit; the network does not refine it

    def crop_to_box(self, box: Box) -> SourcePatch:
        """Return the part whose target is inside `box`."""
        target = self.target & box
        rows, columns = target.get_relative_slices(self.target)
        left = self.target.shape[1] - columns.stop if self.mirrored else columns.start
        top, left = self.source.top + rows.start, self.source.left + left
        source = Box.from_shape(target.shape).translate_by(top, left)
        return self._replace(target=target, source=source)


@dataclass(frozen=True)
class PatchLayout:
    patch_size: int
    target_positions: NDArray[Any]  # (N, 2): the top left corner of each patch
    source_positions: NDArray[Any]  # (N, 2): where it comes from
    mirrored: NDArray[np.bool_]  # (N,)

    def iter_patches(self) -> Iterator[SourcePatch]:
        square = Box(0, 0, self.patch_size, self.patch_size)
        columns = (
            self.target_positions.tolist(),
            self.source_positions.tolist(),
            self.mirrored.tolist(),
        )
        for target, source, mirrored in zip(*columns, strict=True):
            yield SourcePatch(square.translate_by(*target), square.translate_by(*source), mirrored)

    def merge_contiguous_patches(self) -> list[SourcePatch]:
        """Merge the patches of a row whose sources are contiguous."""
        direction = np.where(self.mirrored[:, None], (1, -1), 1)
        offsets = np.c_[
            self.source_positions - direction * self.target_positions,
            self.target_positions[:, 0],
            self.mirrored,
        ]
        is_discontinuous = np.diff(offsets, axis=0).any(axis=1) | (
            np.diff(self.target_positions[:, 1]) > self.patch_size
        )
        run_starts = np.flatnonzero(np.r_[True, is_discontinuous])
        target_positions, source_positions = (
            np.c_[
                np.minimum.reduceat(coordinates, run_starts),
                np.maximum.reduceat(coordinates, run_starts) + self.patch_size,
            ]
            for coordinates in (self.target_positions, self.source_positions)
        )
        columns = (
            target_positions.tolist(),
            source_positions.tolist(),
            self.mirrored[run_starts].tolist(),
        )
        return [
            SourcePatch(Box(*target_edges), Box(*coordinates), is_mirrored)
            for target_edges, coordinates, is_mirrored in zip(*columns, strict=True)
        ]

    def to_full_resolution(self, factor: int, target: Box, source: Box) -> PatchLayout:
        """`target` and `source` are the full-resolution boxes of the two windows."""
        target_positions = self.target_positions * factor + target[:2]
        source_positions = self.source_positions * factor + source[:2]
        return PatchLayout(
            self.patch_size * factor, target_positions, source_positions, self.mirrored
        )


def create_blend_window(patch_size: int) -> NDArray[np.float32]:
    """Return the blend weight of each of a patch's pixels."""
    angles = np.pi * (np.arange(patch_size, dtype=np.float32) + 0.5) / patch_size
    window_1d = np.sin(angles) ** WINDOW_EXPONENT
    return np.outer(window_1d, window_1d).clip(min=1e-8)


def blend_patches(
    layout: PatchLayout, box: Box, read_source: Callable[[Box], tuple[Colours, Mask]]
) -> NDArray[np.float32]:
    """Return the blend in `box`, as in `WindowBatch`. `read_source` gives colours and a mask."""
    window = create_blend_window(layout.patch_size)
    colours, weights = np.zeros((*box.shape, 3), np.float32), np.zeros(box.shape, np.float32)
    for patch in layout.iter_patches():
        overlap, source, mirrored, _ = patch.crop_to_box(box)
        if overlap.is_empty:
            continue
        source_colours, source_mask = read_source(source)
        if mirrored:
            source_colours, source_mask = source_colours[:, ::-1], source_mask[:, ::-1]
        weight = window[overlap.get_relative_slices(patch.target)] * source_mask
        slices = overlap.get_relative_slices(box)
        colours[slices] += source_colours * weight[..., None]
        weights[slices] += weight
    return np.dstack([colours / weights.clip(min=1e-12)[..., None], weights > 0])
