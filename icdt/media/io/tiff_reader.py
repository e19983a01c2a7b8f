"""Read a TIFF in any layout and colour model, with its tags and extra channels."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import tifffile
from numpy.typing import NDArray
from PIL.ExifTags import Base
from tifffile import EXTRASAMPLE, PHOTOMETRIC, TiffFile, TiffPage

from icdt.errors import InputError
from icdt.media.colour.spaces import SRGB_PROFILE
from icdt.media.image import MAX_PIXELS, ImageMetadata, RasterImage, check_image_size, to_pixels
from icdt.media.io import normalisation
from icdt.media.io.raw_reader import read_raw
from icdt.media.metadata import exif, photoshop
from icdt.media.metadata.tiff_tags import IfdReader, get_tag_bytes

MAX_CHANNELS = 8
FILL_VALUE = 165  # any that is rare in images
LAYERS_TAG = 37724
COLOUR_CHANNEL_COUNTS: dict[int, int] = {
    **dict.fromkeys((PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.PALETTE), 1),
    **dict.fromkeys((PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR), 3),
    **dict.fromkeys((PHOTOMETRIC.CIELAB, PHOTOMETRIC.ICCLAB), 3),
    PHOTOMETRIC.SEPARATED: 4,
}
CONVERSION_OMISSIONS: dict[int, str] = {
    PHOTOMETRIC.SEPARATED: normalisation.CMYK_OMISSION,
    **dict.fromkeys((PHOTOMETRIC.CIELAB, PHOTOMETRIC.ICCLAB), "Lab is converted to sRGB."),
}


def read_tiff(path: Path) -> RasterImage:
    """Read the largest page. Most RAW files are TIFFs too, whose first page is a thumbnail."""
    with TiffFile(path) as tiff:
        pages = [page.aspage() for page in tiff.pages]
        sub_pages = [sub_page.aspage() for page in pages for sub_page in page.pages or ()]
        check_image_size(path.name, pages[0].imagewidth, pages[0].imagelength)
        _check_not_truncated(path, pages, sub_pages)
        if _is_raw(path, pages + sub_pages):
            return read_raw(path)
        pages, sub_pages = ([page for page in group if page.size] for group in (pages, sub_pages))
        if (page_count := sum(not (page.is_reduced or page.is_mask) for page in pages)) > 1:
            count_text = "two" if page_count == 2 else "several"
            raise InputError(
                f"{path.name} has {count_text} pages: save the one you want on its own."
            )
        image_pages = [page for page in pages + sub_pages if not page.is_mask]
        main_page = max(image_pages, key=lambda page: page.imagewidth * page.imagelength)
        other_pages = [page for page in pages + sub_pages if page is not main_page]
        return read_page(path, main_page, other_pages)


def _check_not_truncated(path: Path, pages: list[TiffPage], sub_pages: list[TiffPage]) -> None:
    """The decoders would make missing strips black or grey, and skip missing pages."""
    next_ifd_pointer = IfdReader(np.memmap(path, mode="r")).get_next_ifd_pointer(pages[-1].offset)
    starts = next_ifd_pointer.tolist() + [offset for page in pages for offset in page.subifds or ()]
    ends = [start + 1 for start in starts]
    for page in pages + sub_pages:
        if page.size and 0 in page.databytecounts:
            raise EOFError
        # Writers often overstate an uncompressed strip, and a short one fails when it is read.
        if page.is_tiled or page.compression != tifffile.COMPRESSION.NONE:
            ends += map(sum, zip(page.dataoffsets, page.databytecounts, strict=False))
    if max(ends, default=0) > path.stat().st_size:
        raise EOFError


def _is_raw(path: Path, pages: list[TiffPage]) -> bool:
    with path.open("rb") as file:
        is_canon = file.read(11).endswith(b"CR\2")
    sensor_photometrics = (PHOTOMETRIC.CFA, PHOTOMETRIC.LINEAR_RAW)
    has_sensor_data = any(page.is_dng or page.photometric in sensor_photometrics for page in pages)
    return is_canon or has_sensor_data


def read_page(path: Path, page: TiffPage, other_pages: Sequence[TiffPage] = ()) -> RasterImage:
    _check_readable(path.name, page)
    metadata, omissions = _read_metadata(path, page)
    if any(other.is_mask or not other.is_reduced for other in other_pages):
        omissions.append(normalisation.EXTRA_IMAGES_OMISSION)
    elif other_pages:
        omissions.append("The smaller copies of the picture are not carried over.")
    samples, colour_count = _read_samples(path, page), COLOUR_CHANNEL_COUNTS[page.photometric]
    visible_count = colour_count + (page.extrasamples[:1] != (EXTRASAMPLE.UNSPECIFIED,))
    channels = samples[..., :visible_count]
    if page.extrasamples[:1] == (EXTRASAMPLE.ASSOCALPHA,):
        channels = normalisation.unpremultiply_alpha(channels)
        metadata = replace(metadata, encoder_options={"TIFF": {"premultiplied": True}})
    converted = _convert_photometric(page, channels[..., :colour_count], metadata.icc)
    if converted is not None:
        channels = np.dstack([converted, channels[..., colour_count:].astype(converted.dtype)])
    if page.photometric in CONVERSION_OMISSIONS:
        metadata = replace(metadata, icc=SRGB_PROFILE)
        omissions.append(CONVERSION_OMISSIONS[page.photometric])
    orientation = exif.ExifBlock(metadata.exif).get_orientation() or 1
    image = normalisation.build_image(channels, orientation, metadata, omissions)
    planes = np.moveaxis(samples, 2, 0)[visible_count:]
    upright_planes = (normalisation.apply_orientation(p.copy(), orientation) for p in planes)
    return replace(image, extra_channels=tuple(upright_planes))


def _check_readable(name: str, page: TiffPage) -> None:
    check_image_size(name, page.imagewidth, page.imagelength)
    if not page.size or math.prod(page.chunks) > MAX_PIXELS * page.samplesperpixel:
        raise InputError(f"{name} is damaged: its header gives an impossible size.")
    if page.imagedepth > 1:
        raise InputError(f"{name} has several pages: save the one you want on its own.")
    if page.sampleformat != tifffile.SAMPLEFORMAT.UINT or page.bitspersample > 16:
        raise InputError(f"{name} does not hold 8 or 16-bit samples: save it with 16 bits.")
    if (
        page.samplesperpixel < COLOUR_CHANNEL_COUNTS.get(page.photometric, math.inf)
        or page.tags.valueof("InkSet", 1) != 1
        or (page.photometric == PHOTOMETRIC.YCBCR and page.bitspersample != 8)
    ):
        raise InputError(f"{name} is in a colour model that icdt does not read: convert it to RGB.")
    if page.samplesperpixel > MAX_CHANNELS:
        raise InputError(f"{name} has more than the limit of {MAX_CHANNELS} channels.")


def _read_samples(path: Path, page: TiffPage) -> NDArray[Any]:
    """(H, W, channels) in 8 or 16 bits. YCbCr comes as RGB."""
    is_jpeg = page.compression == tifffile.COMPRESSION.JPEG
    if page.photometric == PHOTOMETRIC.YCBCR and not (is_jpeg and page.planarconfig == 1):
        return _decode_with_libtiff(path, page)
    samples = _decode_without_padding(page)
    if page.axes[0] == "S":
        samples = np.moveaxis(samples, 0, -1)
    if page.photometric == PHOTOMETRIC.PALETTE:
        samples = samples.view(np.uint8) if samples.dtype == bool else samples
    elif page.bitspersample not in (8, 16):
        dtype = np.uint8 if page.bitspersample < 8 else np.uint16
        samples = to_pixels(samples / np.float32(2**page.bitspersample - 1), dtype)
    return np.atleast_3d(samples)


def _decode_without_padding(page: TiffPage) -> NDArray[Any]:
    """tifffile pads a strip or tile that decodes short, and raises no error.

    A segment that ends in the fill value, directly or as a predictor's difference, is therefore
    decoded again with the default one. The two results differ only if it was padded.
    """
    if page.is_contiguous:
        return page.asarray()
    fill_value = min(FILL_VALUE, 2**page.bitspersample - 1)
    samples, file = page.asarray(squeeze=False, fillvalue=fill_value), page.parent.filehandle
    for index in range(math.prod(page.chunked)):
        _, (plane, _, top, left, _), (_, height, width, _) = page.decode(None, index)
        segment = samples[plane, 0, top : top + height, left : left + width]
        tail = segment[-1, -2:, -1]
        if fill_value in (tail[-1], *np.diff(tail)):
            file.seek(page.dataoffsets[index])
            data = file.read(page.databytecounts[index])
            repeated: Any = page.decode(
                data, index, jpegtables=page.jpegtables, jpegheader=page.jpegheader
            )[0]
            if (repeated[0, : len(segment), : segment.shape[1]] != segment).any():
                raise EOFError
    return samples.reshape(page.shape)


def _decode_with_libtiff(path: Path, page: TiffPage) -> NDArray[Any]:
    """libtiff supports every YCbCr subsampling and range. It gets only `page`, unrotated."""
    data = bytearray(path.read_bytes())
    ifd_reader = IfdReader(data)
    ifd_reader.first_ifd_pointer[:] = page.offset
    if orientation_tag := ifd_reader.read_ifd(page.offset).get(Base.Orientation):
        orientation_tag.values[:] = 1
    return imagecodecs.tiff_decode(data, asrgb=True)[..., :3]


def _convert_photometric(
    page: TiffPage, colours: NDArray[Any], icc: bytes | None
) -> NDArray[Any] | None:
    """Convert to grey or RGB. Return None if `colours` is grey or RGB already."""
    match page.photometric:
        case PHOTOMETRIC.MINISWHITE:
            return ~colours
        case PHOTOMETRIC.PALETTE:
            return (np.asarray(page.colormap).T >> 8).astype(np.uint8)[colours[..., 0]]
        case PHOTOMETRIC.SEPARATED:
            return normalisation.cmyk_to_srgb(colours, icc)
        case PHOTOMETRIC.CIELAB | PHOTOMETRIC.ICCLAB:
            lab = colours.copy()
            if page.photometric == PHOTOMETRIC.CIELAB:  # Its a and b are signed.
                lab[..., 1:] ^= 1 << 8 * lab.itemsize - 1
            if lab.dtype == np.uint16:  # They count in 256ths, and ICC's in 257ths.
                lab[..., 1:] = np.minimum(lab[..., 1:], 0xFF00) * np.float32(257 / 256)
            return normalisation.lab_to_srgb(lab)
    return None


def _read_metadata(path: Path, page: TiffPage) -> tuple[ImageMetadata, list[str]]:
    """Merge the first IFD's tags with the page's, since a leading preview has the description."""
    ifd_reader = IfdReader(np.memmap(path, mode="r"))
    tags = ifd_reader.read_ifd(ifd_reader.first_ifd_offset) | ifd_reader.read_ifd(page.offset)
    if re.fullmatch(rb'{"shape": [^"]*}\0*', get_tag_bytes(tags, Base.ImageDescription)):
        del tags[Base.ImageDescription]  # tifffile would read a result in the source's shape.
    exif_bytes, omissions = exif.build_block_from_tiff(ifd_reader, tags)
    has_resolution = page.resolutionunit != tifffile.RESUNIT.NONE and "XResolution" in page.tags
    resources, iptc = get_tag_bytes(tags, Base.ImageResources), get_tag_bytes(tags, Base.IPTCNAA)
    metadata = ImageMetadata(
        get_tag_bytes(tags, Base.InterColorProfile),
        exif_bytes,
        get_tag_bytes(tags, Base.XMLPacket).rstrip(b"\0"),
        page.get_resolution(tifffile.RESUNIT.INCH) if has_resolution else None,
        photoshop_resources=photoshop.replace_iptc(resources, iptc),
    )
    return metadata, [normalisation.LAYERS_OMISSION] * (LAYERS_TAG in tags) + omissions
