"""An image in memory, with its file's metadata."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from icdt.errors import InputError

if TYPE_CHECKING:
    from icdt.media.io.legacy_reader import LegacyReader

Pixels = NDArray[Any]  # (H, W, 3), uint8 or uint16
Colours = NDArray[np.float32]  # (H, W, 3), from 0 to 1
Mask = NDArray[np.bool_]  # (H, W)

MAX_PIXELS = 300_000_000
PQ, HLG = 16, 18


class Cicp(NamedTuple):
    """A colour space as ITU-T H.273 codes, which HEIF and PNG use."""

    primaries: int
    transfer: int

    @classmethod
    def from_codes(cls, primaries: int, transfer: int) -> Cicp:
        """Unspecified codes default to sRGB."""
        return cls(1 if primaries in (0, 2) else primaries, 13 if transfer in (0, 2) else transfer)

    @property
    def is_hdr(self) -> bool:
        return self.transfer in (PQ, HLG)


@dataclass(frozen=True)
class ImageMetadata:
    icc: bytes | None = None  # embedded, or built from the file's other colour tags
    exif: bytes | None = None
    xmp: bytes | None = None
    dpi: tuple[float, float] | None = None
    # Options for the writer of the source's own format, such as JPEG subsampling.
    encoder_options: dict[str, dict[Any, Any]] = field(default_factory=dict)
    cicp: Cicp | None = None
    photoshop_resources: bytes = b""  # image resources, with the IPTC captions among them
    text: dict[str, str] = field(default_factory=dict)  # a PNG's, or a JPEG's "Comment"


@dataclass(frozen=True)
class RasterImage:
    """Upright RGB pixels, in the colour space of `metadata.icc`, or in sRGB if there is none."""

    pixels: Pixels
    alpha: NDArray[Any] | None = None
    is_grey: bool = False  # the file had one channel, which `pixels` repeats
    metadata: ImageMetadata = field(default_factory=ImageMetadata)
    extra_channels: tuple[NDArray[Any], ...] = ()  # a TIFF's saved selections or infrared
    omissions: tuple[str, ...] = ()  # a message for each part of the file that was not read
    legacy_reader: LegacyReader | None = None  # rereads these pixels, where `read_image` would not

    @classmethod
    def from_array(cls, image: object) -> RasterImage:
        requirement = "The image must be an HxWx3 array of uint8 or uint16"
        if not isinstance(image, np.ndarray):
            raise InputError(f"{requirement}, not a {type(image).__name__}.")
        if image.dtype not in (np.uint8, np.uint16) or image.shape[2:] != (3,) or not image.size:
            raise InputError(f"{requirement}, not {image.dtype} of shape {image.shape}.")
        check_image_size("The image", image.shape[1], image.shape[0])
        return cls(np.ascontiguousarray(image))

    @property
    def shape(self) -> tuple[int, int]:
        return self.pixels.shape[0], self.pixels.shape[1]

    def stack_channels(self) -> NDArray[Any]:
        """Grey or RGB, followed by any alpha channel, for an encoder."""
        channels = self.pixels[..., 1] if self.is_grey else self.pixels
        if self.alpha is not None:
            channels = np.dstack([channels, self.alpha])
        return np.ascontiguousarray(channels)


def check_image_size(name: str, width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise InputError(
            f"{name} is {width}x{height} pixels, over the limit of {MAX_PIXELS // 10**6} MP."
        )


def get_max_value(dtype: np.dtype[Any]) -> int:
    return int(np.iinfo(dtype).max)


def to_colours(pixels: Pixels) -> Colours:
    return np.divide(pixels, get_max_value(pixels.dtype), dtype=np.float32)


def to_pixels(colours: NDArray[Any], dtype: Any) -> Pixels:
    return np.rint(colours.clip(0, 1) * get_max_value(dtype)).astype(dtype)


def scale_by_ratio(values: NDArray[Any], numerator: Any, denominator: Any) -> NDArray[Any]:
    """Round in integer arithmetic, since float32 is inexact for products of 16-bit values."""
    divisor = np.maximum(denominator, 1).astype(np.uint32)
    scaled = (values.astype(np.uint32) * numerator + denominator // 2) // divisor
    return scaled.clip(max=get_max_value(values.dtype)).astype(values.dtype)


def to_uint8(pixels: Pixels) -> Pixels:
    if pixels.dtype == np.uint8:
        return pixels
    return ((pixels - (pixels >> 8) + 128) >> 8).astype(np.uint8)
