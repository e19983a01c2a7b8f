"""What a fill can rest on. The fields of `PhotoAlignment` and `CloneOffset` are stored keys."""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from icdt.errors import InputError
from icdt.geometry import Box
from icdt.media.image import RasterImage
from icdt.media.io.reader import read_image
from icdt.storage.fingerprint import hash_file


class AlignmentError(InputError):
    """A photo cannot be aligned with the image. The message names the photo."""


class PointPair(NamedTuple):
    """One point of the wall, in the pixels of the upright image and of the upright photo."""

    x: float
    y: float
    photo_x: float
    photo_y: float


@dataclass(frozen=True, eq=False)
class EvidencePhoto:
    image: RasterImage
    name: str
    sha256: str  # of the file, or of an array's bytes

    @classmethod
    def from_file(cls, path: Path, name: str = "") -> EvidencePhoto:
        return cls(read_image(path), name or path.name, hash_file(path))

    @classmethod
    def from_array(cls, pixels: object) -> EvidencePhoto:
        """`pixels` is sRGB or, with two dimensions, grey."""
        if isinstance(pixels, np.ndarray) and pixels.ndim == 2:
            pixels = np.dstack([pixels] * 3)
        try:
            image = RasterImage.from_array(pixels)
        except InputError as error:
            raise InputError(str(error).replace("The image", "The evidence")) from None
        return cls(image, "The evidence", hashlib.sha256(image.pixels.data).hexdigest())


@dataclass(frozen=True)
class PhotoAlignment:
    name: str
    sha256: str
    homography: tuple[float, ...]  # 3x3 by rows, from the image's (x, y, 1) to the photo's
    method: Literal["features", "points"]
    match_count: int  # of the feature matches or point pairs that `homography` was fitted to
    error_pixels: float  # their RMS reprojection error, in the image's pixels
    is_monochrome: bool  # If so, the fill's colours are inferred from the intact paint.
    point_pairs: tuple[PointPair, ...] = ()
    kind: Literal["photo"] = field(default="photo", kw_only=True)


@dataclass(frozen=True, eq=False)
class AlignedPhoto:
    photo: EvidencePhoto
    alignment: PhotoAlignment


@dataclass(frozen=True)
class CloneOffset:
    row_offset: int
    column_offset: int  # or, if mirrored, the sum of a column and the one it is copied from
    mirrored: bool = False
    kind: Literal["clone"] = field(default="clone", kw_only=True)

    @classmethod
    def from_shift(cls, box: Box, x_shift: int, y_shift: int, mirrored: bool) -> CloneOffset:
        """Copy onto `box` from `box` shifted by (`x_shift`, `y_shift`), flipped if `mirrored`."""
        return cls(y_shift, x_shift + (box.left + box.right - 1) * mirrored, mirrored)

    def get_source_box(self, box: Box) -> Box:
        if self.mirrored:
            box = box._replace(left=1 - box.right, right=1 - box.left)
        return box.translate_by(self.row_offset, self.column_offset)


Evidence = AlignedPhoto | CloneOffset  # in a request
EvidenceRecord = PhotoAlignment | CloneOffset  # stored with a fill


def get_evidence_record(evidence: Evidence | None) -> EvidenceRecord | None:
    return evidence.alignment if isinstance(evidence, AlignedPhoto) else evidence
