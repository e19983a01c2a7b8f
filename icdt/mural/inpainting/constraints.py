"""The constraints on a fill: guides, a source region, a treatment and evidence."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from icdt.errors import InputError
from icdt.geometry import Box
from icdt.media.image import Mask, to_uint8
from icdt.mural.evidence.types import Evidence
from icdt.mural.masks.io import validate_mask
from icdt.mural.masks.sparse_mask import SparseMask, copy_overlap


@dataclass(frozen=True)
class SparseArray:
    """An array over one box of the image, which is zero everywhere else."""

    box: Box
    values: NDArray[Any]

    def crop_values(self, box: Box) -> NDArray[Any]:
        values = np.zeros((*box.shape, *self.values.shape[2:]), self.values.dtype)
        copy_overlap(self.values, self.box, values, box)
        return values


@dataclass(frozen=True)
class FillConstraints:
    guides: SparseArray | None = None  # 8-bit sRGB, with alpha 255 on the strokes
    source: SparseArray | None = None  # true where paint may be copied from
    treatment: str = "paint"
    evidence: Evidence | None = None  # It is not stored: see `Fill.evidence`.

    @classmethod
    def from_arrays(
        cls,
        mask: Mask,
        guides: object = None,
        source: object = None,
        treatment: str = "paint",
        evidence: Evidence | None = None,
    ) -> FillConstraints:
        """Validate and crop `guides` and `source`, unless they are sparse already."""
        return cls(
            guides if isinstance(guides, SparseArray | None) else _crop_guides(guides, mask),
            source if isinstance(source, SparseArray | None) else _crop_source_mask(source, mask),
            treatment,
            evidence if treatment == "paint" else None,
        )

    def exclude_source(self, excluded_mask: SparseMask, image_box: Box) -> FillConstraints:
        """Subtract `excluded_mask` from the source region, which defaults to `image_box`."""
        if not excluded_mask or (self.treatment == "neutral" and not self.source):
            return self  # A neutral fill copies nothing.
        box = self.source.box if self.source else image_box
        source_mask = ~excluded_mask.crop_mask(box)
        if self.source:
            source_mask &= self.source.values
        return replace(self, source=SparseArray(box, source_mask))


def _crop_guides(guides: object, mask: Mask) -> SparseArray | None:
    if not (
        isinstance(guides, np.ndarray)
        and guides.dtype in (np.uint8, np.uint16)
        and guides.shape == (*mask.shape, 4)
    ):
        raise InputError(
            f"The guides must be a {mask.shape[0]}x{mask.shape[1]}x4 array of uint8 or uint16: "
            "the image's size, and transparent where nothing is drawn."
        )
    mask_box = Box.from_mask(mask)
    alpha = guides[mask_box.slices][..., 3]
    stroke_mask = (alpha > alpha.max(initial=0) // 2) & mask[mask_box.slices]
    if (box := Box.from_mask(stroke_mask)).is_empty:
        return None
    strokes = to_uint8(guides[mask_box.slices][box.slices]).copy()
    strokes[..., 3] = 255
    strokes *= stroke_mask[box.slices][..., None]
    return SparseArray(box.translate_by(*mask_box[:2]), strokes)


def _crop_source_mask(source: object, mask: Mask) -> SparseArray:
    source = validate_mask(source, mask.shape, "The source region", "the paint to copy from")
    box = Box.from_mask(source)
    return SparseArray(box, source[box.slices].copy())
