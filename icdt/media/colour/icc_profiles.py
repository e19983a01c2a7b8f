"""Build ICC profiles from EXIF tags, gamma and chromaticities, or CICP codes."""

from collections.abc import Sequence
from typing import Any

import imagecodecs
import numpy as np
from numpy.typing import NDArray
from PIL.ExifTags import Base

from icdt.media.colour import transfer_functions
from icdt.media.colour.spaces import build_icc_profile, get_colour_space
from icdt.media.image import Cicp, to_colours
from icdt.media.metadata.exif import ExifBlock

# x and y of white, red, green and blue, by their code in ITU-T H.273.
D65 = (0.3127, 0.329)
SRGB_PRIMARIES = (*D65, 0.64, 0.33, 0.3, 0.6, 0.15, 0.06)
PRIMARIES = {
    5: (*D65, 0.64, 0.33, 0.29, 0.6, 0.15, 0.06),
    6: (*D65, 0.63, 0.34, 0.31, 0.595, 0.155, 0.07),
    9: (*D65, 0.708, 0.292, 0.17, 0.797, 0.131, 0.046),
    11: (0.314, 0.351, 0.68, 0.32, 0.265, 0.69, 0.15, 0.06),
    12: (*D65, 0.68, 0.32, 0.265, 0.69, 0.15, 0.06),
}
GAMMAS = {5: 2.8, 8: 1.0, 17: 2.6}  # Viewers show the other standard-range curves as sRGB's.
MAX_MEAN_LUMINANCE = 0.25  # relative to white; a brighter scene gets a lower exposure
_LEVELS = np.linspace(0, 1, 1024)


def build_profile_from_exif(exif: ExifBlock, is_grey: bool) -> bytes | None:
    """Cameras mark Adobe RGB, and embed no profile. A TIFF may give its primaries."""
    colour_space, gamma = exif.exif_ifd.get(Base.ColorSpace), exif.exif_ifd.get(Base.Gamma)
    colour_space_code = colour_space and colour_space.to_numbers()
    if is_grey or colour_space_code == [1]:
        return None
    if colour_space_code == [2] or exif.has_adobe_rgb_index():
        return build_icc_profile("adobergb")
    tags = map(exif.main_ifd.get, (Base.WhitePoint, Base.PrimaryChromaticities))
    primaries = [number for tag in tags if tag for number in tag.to_numbers()]
    return build_profile_from_gamma(gamma.to_numbers()[0] if gamma else None, primaries, is_grey)


def build_profile_from_gamma(
    gamma: float | None, primaries: Sequence[float], is_grey: bool
) -> bytes | None:
    """Programs declare sRGB as a gamma of 2.2 with sRGB primaries."""
    if len(primaries) != len(SRGB_PRIMARIES) or min(primaries[1::2]) <= 0:
        primaries = SRGB_PRIMARIES
    is_srgb = np.allclose(primaries, SRGB_PRIMARIES, atol=0.002)
    if gamma and 0.1 < gamma < 10 and not (is_srgb and abs(gamma - 2.2) < 0.03):
        return _build_profile_from_curve(_LEVELS**gamma, primaries, is_grey)
    if is_srgb:
        return None
    return _build_profile_from_curve(transfer_functions.srgb_to_linear(_LEVELS), primaries, is_grey)


def build_profile_from_cicp(cicp: Cicp, colours: NDArray[Any], is_grey: bool) -> bytes | None:
    """For HDR, the profile tone-maps to SDR, with white at the highlights of `colours`.

    A fixed white level would clip one image, and let a correction overexpose another.
    """
    primaries = PRIMARIES.get(cicp.primaries, SRGB_PRIMARIES)
    if not cicp.is_hdr:
        return build_profile_from_gamma(GAMMAS.get(cicp.transfer), primaries, is_grey)
    linear = transfer_functions.decode_hdr(_LEVELS, cicp.transfer)
    stride = 1 + max(colours.shape) // 512
    linear_samples = np.interp(to_colours(colours[::stride, ::stride]), _LEVELS, linear)
    exposure = 1 / max(1, linear_samples.mean() / MAX_MEAN_LUMINANCE)
    linear, white_level = linear * exposure, max(1, np.percentile(linear_samples, 99.5) * exposure)
    reinhard_curve = linear * (1 + linear / white_level**2) / (1 + linear)
    return _build_profile_from_curve(reinhard_curve, primaries, is_grey)


def _build_profile_from_curve(
    linear: NDArray[Any], primaries: Sequence[float], is_grey: bool
) -> bytes | None:
    """Return None for sRGB, and for values that describe no colour space."""
    try:
        profile = build_icc_profile(
            "gray" if is_grey else "rgb",
            whitepoint=primaries[:2],
            primaries=None if is_grey else primaries[2:],
            transferfunction=np.rint(linear.clip(0, 1) * 65535).astype(np.uint16),
        )
        return None if get_colour_space(profile).is_srgb else profile
    except imagecodecs.CmsError:
        return None
