"""Remove coordinates and place names from metadata."""

import re
from collections.abc import Mapping
from dataclasses import replace

from PIL.ExifTags import Base

from icdt.media.image import RasterImage
from icdt.media.metadata import exif, photoshop, xmp
from icdt.media.metadata.tiff_tags import TiffTag

LOCATION_KEY_PATTERN = re.compile(
    r"gps|geo(?!met)|latitude|longitude|longtitude|altitude|location|iso6709|xyz|country|province"
    r"|(\b|_)(city|state|place|lat|lon|lng|loci)\b"
    r"|^data$|maker_?note|^raw profile",  # These hold whole blocks of other metadata.
    re.IGNORECASE,
)
# As apps write them into comments: -8.4095, 115.1889 or 8°24'34"S.
COORDINATES_PATTERN = re.compile(
    r"(?<![\d.])\d\d?\.\d{3,}\W{0,3}[NS]?[,;/ +-]+(lo[a-z]+\W+)?[EW]? ?\d{1,3}\.\d{3,}"
    r"|\d ?(°|deg) ?[\d.]+ ?['\u2032]",
    re.IGNORECASE,
)
IPTC_LOCATION_DATASETS = (26, 27, 90, 92, 95, 100, 101)  # datasets of record 2
STANDARD_TAGS = {tag.value for tag in Base if tag < Base.DNGVersion} - {Base.MakerNote}
PRIVATE_METADATA_OMISSION = "The camera's own notes are left out too, as they can hold a position."


def contains_location(name: str, value: str | bytes) -> bool:
    if isinstance(value, bytes):  # ASCII shows through UTF-16 without its zeros.
        value = value.replace(b"\0", b"").replace(b"\xc2\xb0", b"\xb0").decode("latin-1")
    return bool(LOCATION_KEY_PATTERN.search(name) or COORDINATES_PATTERN.search(value))


def strip_location_tags(tags: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in tags.items() if not contains_location(name, value)}


def strip_location(image: RasterImage) -> RasterImage:
    """Also remove opaque metadata. EXIF is rebuilt, so that no unreferenced bytes remain."""
    metadata, block = image.metadata, exif.ExifBlock(image.metadata.exif)
    jpeg_options = dict(metadata.encoder_options.get("JPEG", {}))
    has_private_metadata = jpeg_options.pop("camera_data", None) or Base.MakerNote in block.exif_ifd
    iptc = photoshop.remove_iptc_datasets(
        photoshop.extract_iptc(metadata.photoshop_resources),
        lambda number, value: number in IPTC_LOCATION_DATASETS or contains_location("", value),
    )
    metadata = replace(
        metadata,
        exif=block.rebuild_block(_is_safe_tag, include_gps=False) if block.main_ifd else None,
        xmp=metadata.xmp and xmp.remove_fields(metadata.xmp, contains_location),
        encoder_options=metadata.encoder_options | {"JPEG": jpeg_options},
        photoshop_resources=photoshop.replace_iptc(b"", iptc),
        text=strip_location_tags(metadata.text),
    )
    omissions = (*image.omissions, *[PRIVATE_METADATA_OMISSION] * bool(has_private_metadata))
    return replace(image, metadata=metadata, omissions=omissions)


def _is_safe_tag(code: int, tag: TiffTag) -> bool:
    return code in STANDARD_TAGS and not contains_location("", tag.values.tobytes())
