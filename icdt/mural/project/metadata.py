"""A report's metadata and physical scale. Their field names are stored keys."""

import math
from dataclasses import dataclass
from typing import Literal

from icdt.errors import InputError
from icdt.media.image import RasterImage
from icdt.media.io.conversion import SCREEN_DPI
from icdt.settings import check_range

CM_PER_INCH = 2.54


@dataclass(frozen=True)
class ReportMetadata:
    site: str = ""
    object: str = ""
    author: str = ""
    date: str = ""  # as the author writes it

    def merge_fields(self, overrides: ReportMetadata) -> ReportMetadata:
        return ReportMetadata(*(vars(overrides)[name] or text for name, text in vars(self).items()))


@dataclass(frozen=True)
class PhysicalScale:
    pixels_per_cm: float
    basis: Literal["file", "points", "given"] = "given"

    def __post_init__(self) -> None:
        check_range("The scale in pixels per cm", self.pixels_per_cm, 0.001, 100_000)

    @classmethod
    def from_value(cls, value: float | str) -> PhysicalScale:
        try:
            pixels_per_cm = float(value)
        except ValueError:
            raise InputError(
                f'The scale must be in pixels per cm, or "file", not {value}.'
            ) from None
        return cls(pixels_per_cm)

    @classmethod
    def from_image(cls, image: RasterImage) -> PhysicalScale:
        """Opt-in, because a camera's resolution tag is unrelated to the mural's size."""
        if (dpi := get_declared_dpi(image)) is None:
            raise InputError("The picture states no resolution of its own to take a scale from.")
        return cls(dpi / CM_PER_INCH, "file")

    def to_square_cm(self, pixel_count: int) -> float:
        return pixel_count / self.pixels_per_cm**2


def get_declared_dpi(image: RasterImage) -> float | None:
    x_dpi, y_dpi = map(float, image.metadata.dpi or (0, 0))
    is_explicit = 1 < x_dpi < 10**5 and 1 < y_dpi < 10**5 and round(x_dpi) not in SCREEN_DPI
    return math.sqrt(x_dpi * y_dpi) if is_explicit else None
