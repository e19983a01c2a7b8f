"""Convert a decoder's output to a `RasterImage`."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import cv2
import imagecodecs
import numpy as np
from numpy.typing import NDArray

from icdt.errors import InputError
from icdt.media.colour import icc_profiles
from icdt.media.colour.spaces import RELATIVE_COLORIMETRIC, SRGB_PROFILE
from icdt.media.image import ImageMetadata, Pixels, RasterImage, get_max_value, scale_by_ratio
from icdt.media.metadata import photoshop, xmp
from icdt.media.metadata.exif import ExifBlock

GAIN_MAP_OMISSION = "The HDR gain map is not carried over."
MOTION_VIDEO_OMISSION = "The motion photo's video is not carried over."
DEPTH_MAP_OMISSION = "The depth map is not carried over."
# Data that phones store beside an image, and the strings that identify it in XMP or a trailer.
AUXILIARY_DATA_MARKERS = {
    GAIN_MAP_OMISSION: (b"hdrgm:", b"hdrgainmap", b"iso:ts:21496", b"GainMap"),
    MOTION_VIDEO_OMISSION: (
        *(b"MicroVideoOffset", b'MotionPhoto="1"', b"MotionPhoto>1", b"MotionPhoto_Data"),
        *(b"ftypmp4", b"ftypisom", b"ftypqt"),
    ),
    DEPTH_MAP_OMISSION: (b"depthmap", b"DepthMap", b"depthData", b'"Depth"'),
}
CREDENTIALS_OMISSION = (
    "The content credentials are not carried over: they sign the source's pixels."
)
CMYK_OMISSION = "CMYK is converted to sRGB."
LAYERS_OMISSION = "The layers are not carried over: the result is the flattened picture."
EXTRA_IMAGES_OMISSION = (
    "Only the main picture is used: the file's other pictures are not carried over."
)


def check_single_frame(filename: str, frame_count: int) -> None:
    if frame_count > 1:
        raise InputError(f"{filename} is an animation: save the frame you want on its own.")


def build_image(
    channels: Pixels, orientation: int | None, metadata: ImageMetadata, omissions: Iterable[str]
) -> RasterImage:
    """`channels` is grey or RGB, with optional alpha. `orientation` defaults to the metadata's."""
    exif = ExifBlock(metadata.exif)
    if orientation is None:
        orientation = exif.get_orientation() or xmp.get_orientation(metadata.xmp) or 1
    channels = np.atleast_3d(apply_orientation(np.ascontiguousarray(channels), orientation))
    height, width, channel_count = channels.shape
    is_grey, is_transposed = channel_count < 3, orientation in (5, 6, 7, 8)
    alpha = np.ascontiguousarray(channels[..., -1]) if channel_count in (2, 4) else None
    pixels = channels[..., :1].repeat(3, axis=2) if is_grey else channels[..., :3]
    exif.update_geometry(width, height, is_transposed)
    omissions = (*omissions, *find_auxiliary_omissions(metadata.xmp or b""))
    metadata = replace(
        metadata,
        icc=_select_profile(metadata, exif, pixels, is_grey),
        exif=exif.to_bytes() if metadata.exif else None,
        xmp=xmp.update_packet(metadata.xmp, width, height) if metadata.xmp else None,
        dpi=metadata.dpi[::-1] if metadata.dpi and is_transposed else metadata.dpi,
        photoshop_resources=photoshop.remove_stale_resources(metadata.photoshop_resources),
    )
    omissions = tuple(dict.fromkeys(omissions))
    return RasterImage(np.ascontiguousarray(pixels), alpha, is_grey, metadata, omissions=omissions)


def _select_profile(
    metadata: ImageMetadata, exif: ExifBlock, pixels: NDArray[Any], is_grey: bool
) -> bytes | None:
    if metadata.cicp:
        return icc_profiles.build_profile_from_cicp(metadata.cicp, pixels, is_grey)
    # A profile for another colour model is left over from before a conversion.
    if metadata.icc and metadata.icc[16:20] in ((b"RGB ", b"GRAY") if is_grey else (b"RGB ",)):
        return metadata.icc
    return icc_profiles.build_profile_from_exif(exif, is_grey)


def find_auxiliary_omissions(data: bytes) -> list[str]:
    return [
        message
        for message, markers in AUXILIARY_DATA_MARKERS.items()
        if any(marker in data for marker in markers)
    ]


def apply_orientation(pixels: NDArray[Any], orientation: int) -> NDArray[Any]:
    if orientation in (5, 6, 7, 8):
        pixels = cv2.transpose(pixels)
    flip_codes = {2: 1, 3: -1, 4: 0, 6: 1, 7: -1, 8: 0}
    return cv2.flip(pixels, flip_codes[orientation]) if orientation in flip_codes else pixels


def expand_depth(channels: NDArray[Any], bit_count: int) -> NDArray[Any]:
    """Scale samples of `bit_count` bits to the full range of their type."""
    if bit_count == 8 * channels.itemsize:
        return channels
    return scale_by_ratio(channels, get_max_value(channels.dtype), 2**bit_count - 1)


def unpremultiply_alpha(channels: NDArray[Any]) -> NDArray[Any]:
    """Alpha is the last channel."""
    *colours, alpha = cv2.split(channels)
    max_value = get_max_value(channels.dtype)
    return np.dstack([*(scale_by_ratio(colour, max_value, alpha) for colour in colours), alpha])


def premultiply_alpha(channels: NDArray[Any]) -> NDArray[Any]:
    colours, alpha = channels[..., :-1], channels[..., -1:]
    return np.dstack([scale_by_ratio(colours, alpha, get_max_value(channels.dtype)), alpha])


def cmyk_to_srgb(cmyk: NDArray[Any], icc: bytes | None) -> NDArray[Any]:
    """The bit depth is unchanged."""
    if icc and icc[16:20] == b"CMYK":
        return imagecodecs.cms_transform(
            cmyk, icc, SRGB_PROFILE, colorspace="cmyk", outcolorspace="rgb"
        )
    *colours, black = cv2.split(~cmyk)
    max_value = get_max_value(cmyk.dtype)
    return np.dstack([scale_by_ratio(colour, black, max_value) for colour in colours])


def lab_to_srgb(lab: NDArray[Any]) -> NDArray[Any]:
    """`lab` has the unsigned encoding of ICC version 4. The bit depth is unchanged."""
    return imagecodecs.cms_transform(
        lab,
        imagecodecs.cms_profile("lab4"),
        SRGB_PROFILE,
        colorspace="lab",
        outcolorspace="rgb",
        intent=RELATIVE_COLORIMETRIC,
        flags=imagecodecs.CMS.FLAGS.NOOPTIMIZE,
    )
