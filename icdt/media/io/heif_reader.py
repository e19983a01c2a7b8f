"""Read the primary image of a HEIF or AVIF file, at its full bit depth."""

import re
import struct
from pathlib import Path

import imagecodecs
import numpy as np
import pillow_heif
from PIL import _avif

from icdt.errors import InputError
from icdt.media.image import Cicp, ImageMetadata, Pixels, RasterImage, check_image_size
from icdt.media.io import normalisation
from icdt.media.iso_boxes import find_box_spans
from icdt.media.metadata.exif import ExifBlock

PRESERVED_INFO_KEYS = (
    *("bit_depth", "chroma", "pixel_aspect_ratio", "content_light_level"),
    *("mastering_display_colour_volume", "ambient_viewing_environment"),
    "nominal_diffuse_white_luminance",
)
ORIENTATION_BOX_PATTERN = re.compile(rb"\0\0\0\x09(irot[\1-\3]|imir)")
BRANDS = (b"mif1", b"mif2", b"msf1", b"heic", b"heix", b"heim", b"heis", b"avif", b"avis")
ITEM_TYPE = re.compile(rb"(?s)infe(?:\x02.{7}|\x03.{9})(.{4})")
HEVC, AV1 = b"hvc1", b"av01"
UNSUPPORTED_CODECS = {
    b"avc1": "H.264",
    b"jpeg": "JPEG",
    b"j2k1": "JPEG 2000",
    b"vvc1": "VVC",
    b"evc1": "EVC",
    b"lhv1": "layered HEVC",
    b"unci": "uncompressed samples",
}
CLEAN_APERTURE = re.compile(rb"(?s)\0\0\0\x28clap(.{32})")
IMAGE_SIZE = re.compile(rb"(?s)\0\0\0\x14ispe\0{4}(.{8})")


def is_heif(header: bytes) -> bool:
    """Check the major and compatible brands. An AVIF file is a HEIF file too."""
    brands = header[8 : int.from_bytes(header[:4])]
    return header[4:8] == b"ftyp" and any(brand in brands for brand in BRANDS)


def is_avif(path: Path) -> bool:
    """Whether the images of a HEIF file are coded in AV1."""
    data = path.read_bytes()
    item_types = _find_item_types(data)
    return AV1 in item_types and HEVC not in item_types if item_types else data[8:11] == b"avi"


def read_heif(path: Path) -> RasterImage:
    data = path.read_bytes()
    if find_box_spans(data).get(b"mdat", slice(0)).stop > len(data):
        raise EOFError  # The decoder would leave the missing tiles blank.
    return decode_heif(path.name, data)


def decode_heif(filename: str, data: bytes) -> RasterImage:
    boxes = find_box_spans(data)
    try:
        image = pillow_heif.open_heif(data, convert_hdr_to_8bit=False)
        check_image_size(filename, *image.size)
        info, channels = image.info, np.array(image)
    except InputError, MemoryError:
        raise
    except Exception as error:  # pillow_heif maps libheif's errors to several built-in types.
        codecs = [UNSUPPORTED_CODECS[t] for t in _find_item_types(data) if t in UNSUPPORTED_CODECS]
        if not codecs and not str(error).startswith("Unsupported feature"):
            raise
        raise InputError(
            f"{filename} is a HEIF that uses {codecs[0] if codecs else 'a coding feature'}, which "
            "icdt cannot decode: export it as a TIFF, PNG or JPEG."
        ) from error
    if image.premultiplied_alpha:
        channels = normalisation.unpremultiply_alpha(channels)
    options = {key: info[key] for key in PRESERVED_INFO_KEYS if key in info}
    if not ORIENTATION_BOX_PATTERN.search(data[boxes[b"meta"]]):
        # The standard tells viewers to ignore the EXIF orientation, but some apply it.
        options["exif_orientation"] = ExifBlock(info.get("exif")).get_orientation()
    nclx = info.get("nclx_profile") or None
    cicp = nclx and Cicp.from_codes(nclx["color_primaries"], nclx["transfer_characteristics"])
    metadata = ImageMetadata(
        info.get("icc_profile"), info.get("exif"), info.get("xmp"), None, {"HEIF": options}, cicp
    )
    auxiliary_types = [name.lower() for name in info.get("aux", ())]
    omission_flags = {
        normalisation.EXTRA_IMAGES_OMISSION: len(image) > 1,
        normalisation.GAIN_MAP_OMISSION: b"tmap" in data[boxes[b"ftyp"]]
        or any("gainmap" in name for name in auxiliary_types),
        normalisation.DEPTH_MAP_OMISSION: info.get("depth_images"),
        normalisation.MOTION_VIDEO_OMISSION: boxes.keys() & {b"mpvd", b"moov"},
        "Metadata other than EXIF and XMP is not carried over.": info["metadata"],
        "The mattes are not carried over.": any("gainmap" not in name for name in auxiliary_types),
    }
    omissions = [message for message, is_present in omission_flags.items() if is_present]
    return normalisation.build_image(channels, 1, metadata, omissions)  # libheif has rotated it.


def _find_item_types(data: bytes) -> list[bytes]:
    return ITEM_TYPE.findall(data[find_box_spans(data).get(b"meta", slice(0))])


def read_avif(path: Path) -> RasterImage:
    """imagecodecs decodes the pixels, since Pillow gives 8 bits, and Pillow reads the metadata."""
    data = path.read_bytes()
    boxes = find_box_spans(data)
    header = data[boxes.get(b"meta", slice(0))]
    for size in IMAGE_SIZE.findall(header):
        check_image_size(path.name, *struct.unpack(">2I", size))
    # `Image.open` would rewrite the EXIF block, which invalidates the maker notes' offsets.
    _, frame_count, _, icc, exif, orientation, xmp = _avif.AvifDecoder(data, "auto", 1).get_info()
    normalisation.check_single_frame(path.name, frame_count)
    info = imagecodecs.avif_info(data)
    channels = _crop_to_clean_aperture(imagecodecs.avif_decode(data, numthreads=0), header)
    channels = normalisation.expand_depth(channels, info["bitspersample"])
    cicp = None if icc else Cicp.from_codes(int(info["primaries"]), int(info["transfer"]))
    metadata = ImageMetadata(icc or None, exif or None, xmp or None, cicp=cicp)
    omissions = [normalisation.GAIN_MAP_OMISSION] * (b"tmap" in data[boxes[b"ftyp"]])
    return normalisation.build_image(channels, orientation, metadata, omissions)


def _crop_to_clean_aperture(channels: Pixels, header: bytes) -> Pixels:
    if not (match := CLEAN_APERTURE.search(header)):
        return channels
    width, height, x_offset, y_offset = (n / d for n, d in struct.iter_unpack(">iI", match[1]))
    left = max(0, round((channels.shape[1] - width) / 2 + x_offset))
    top = max(0, round((channels.shape[0] - height) / 2 + y_offset))
    return channels[top : top + round(height), left : left + round(width)]
