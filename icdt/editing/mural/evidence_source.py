"""A document's evidence photo, with its alignment."""

from dataclasses import dataclass

import numpy as np

from icdt.editing.source_image import SourceImage
from icdt.geometry import Box
from icdt.media.image import Mask
from icdt.mural.evidence.types import AlignedPhoto, EvidencePhoto, PhotoAlignment

MAX_COVERAGE_SAMPLES = 10_000


@dataclass(frozen=True, eq=False)
class EvidenceSource:
    """Undo states hold it, so its pixels are in a `SourceImage`, which can release them."""

    photo: SourceImage
    alignment: PhotoAlignment

    def to_aligned_photo(self) -> AlignedPhoto:
        photo = EvidencePhoto(self.photo.image, self.alignment.name, self.alignment.sha256)
        return AlignedPhoto(photo, self.alignment)

    def compute_coverage(self, box: Box, mask: Mask) -> float:
        """Return the fraction of `mask`, which lies at `box`, that is inside the photo's frame."""
        indices = np.flatnonzero(mask)
        rows, columns = divmod(indices[:: 1 + len(indices) // MAX_COVERAGE_SAMPLES], box.shape[1])
        points = columns + box.left, rows + box.top, np.ones_like(rows)
        x, y, depth = np.reshape(self.alignment.homography, (3, 3)) @ points
        height, width = self.photo.shape
        x, y = x + depth / 2, y + depth / 2  # A pixel extends 0.5 from its centre.
        return float(np.mean((x >= 0) & (x <= width * depth) & (y >= 0) & (y <= height * depth)))
