"""One image's restoration: its untouched source, and the fills accepted over it in order."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from operator import or_
from pathlib import Path
from uuid import uuid4

import cv2
import numpy as np

from icdt.geometry import Box
from icdt.media.image import Mask, Pixels, RasterImage, get_max_value
from icdt.media.io.reader import read_image
from icdt.mural.composite import CompositeImage, FillTile
from icdt.mural.evidence.types import EvidenceRecord
from icdt.mural.inpainting.constraints import FillConstraints
from icdt.mural.masks.annotations import Annotations
from icdt.mural.masks.sparse_mask import SparseMask
from icdt.mural.patch_match.blending import SourcePatch
from icdt.mural.project.metadata import PhysicalScale, ReportMetadata
from icdt.settings import DEFAULT_SAMPLER
from icdt.storage.fingerprint import hash_file


@dataclass(frozen=True)
class FillProvenance:
    """A neutral fill has no model, steps or sampler."""

    model: str
    model_sha256: str
    steps: int
    seed: int
    date: str
    sampler: str = DEFAULT_SAMPLER


@dataclass(frozen=True)
class Fill:
    tiles: Sequence[FillTile]
    provenance: FillProvenance
    constraints: FillConstraints = field(default_factory=FillConstraints)
    source_patches: Sequence[SourcePatch] = ()
    excluded_mask: SparseMask = field(default_factory=SparseMask)  # not copied from
    component_count: int = 0  # 1 for one region, more for specks, 0 before it is split by region
    detected_pixel_count: int = 0
    detector_sha256: str = ""
    recording_id: str = field(default="", compare=False)  # of the page's recording; not stored
    evidence: EvidenceRecord | None = None  # as requested, even if it covered nothing
    evidence_mask: SparseMask = field(default_factory=SparseMask)  # what it covered in the run
    id: str = field(default_factory=lambda: uuid4().hex, init=False, compare=False)
    _overlaps: dict[str, SparseMask] = field(default_factory=dict, init=False, compare=False)

    def with_measured_tiles(self, tiles: Iterable[FillTile]) -> Fill:
        """The copy keeps `id`, because its pixels are the same."""
        fill = replace(self, tiles=tuple(tiles))
        object.__setattr__(fill, "id", self.id)
        return fill

    @property
    def batch_key(self) -> tuple[object, ...]:
        """It is the same for regions that were filled together."""
        return (
            self.provenance,
            self.excluded_mask,
            id(self.constraints.guides),
            id(self.constraints.source),
        )

    @property
    def is_speck_group(self) -> bool:
        return self.component_count > 1

    @property
    def has_uncertainty(self) -> bool:
        return all(tile.std is not None for tile in self.tiles)

    @cached_property
    def box(self) -> Box:
        return Box.from_boxes(tile.box for tile in self.tiles)

    @cached_property
    def area(self) -> int:
        return sum(int(np.count_nonzero(tile.mask)) for tile in self.tiles)

    @cached_property
    def sparse_mask(self) -> SparseMask:
        return SparseMask.from_tiles((tile.box, tile.mask) for tile in self.tiles)

    @cached_property
    def evidence_pixel_count(self) -> int:
        return (self.sparse_mask & self.evidence_mask).area if self.evidence_mask else 0

    @cached_property
    def label_anchor(self) -> tuple[int, int]:
        """The x and y of a pixel well inside it, for its number."""
        tile = max(self.tiles, key=lambda tile: np.count_nonzero(tile.mask))
        depth = cv2.distanceTransform(np.pad(tile.mask, 1).view(np.uint8), cv2.DIST_L2, 3)
        row, column = divmod(int(depth.argmax()), depth.shape[1])
        return tile.box.left + column - 1, tile.box.top + row - 1

    def to_dense_mask(self, shape: tuple[int, int]) -> Mask:
        return self.sparse_mask.to_dense_mask(shape)

    def get_overlap(self, other: Fill) -> SparseMask:
        """Cached by `other.id`, because the page lists its regions again after every edit."""
        if other.id not in self._overlaps:
            self._overlaps[other.id] = self.sparse_mask & other.sparse_mask
        return self._overlaps[other.id]


def merge_fill_masks(fills: Iterable[Fill]) -> SparseMask:
    return reduce(or_, (fill.sparse_mask for fill in fills), SparseMask())


def composite_fills(image: RasterImage, fills: Iterable[Fill]) -> CompositeImage:
    return CompositeImage(image, [tile for fill in fills for tile in fill.tiles])


@dataclass
class Restoration:
    image: RasterImage
    source_path: Path  # the file as it was given, which a project stores byte for byte
    name: str
    fills: list[Fill] = field(default_factory=list)
    notes: str = ""
    declined_fills: list[Fill] = field(default_factory=list)  # Their regions stay unfilled.
    report_metadata: ReportMetadata = field(default_factory=ReportMetadata)
    scale: PhysicalScale | None = None
    detected_mask: SparseMask = field(default_factory=SparseMask)  # as in `Annotations`
    annotations: Annotations = field(default_factory=Annotations)  # for classes and unfilled marks

    @classmethod
    def from_file(cls, path: Path) -> Restoration:
        return cls(read_image(path), path, path.name)

    def compute_source_sha256(self) -> str:
        return hash_file(self.source_path)

    def build_composite(self, *pending_fills: Fill) -> CompositeImage:
        return composite_fills(self.image, (*self.fills, *pending_fills))

    def render_fill_layer(self) -> RasterImage:
        """The fills alone, on transparency."""
        pixels: Pixels = np.zeros(self.image.pixels.shape, self.image.pixels.dtype)
        alpha = np.zeros(self.image.shape, pixels.dtype)
        for tile in self.build_composite().tiles:
            pixels[tile.box.slices][tile.mask] = tile.pixels[tile.mask]
            alpha[tile.box.slices][tile.mask] = get_max_value(alpha.dtype)
        return replace(self.image, pixels=pixels, alpha=alpha, extra_channels=())
