"""Write an uncompressed TIFF, as archives require.

The file starts with the source's EXIF block unchanged, so every tag keeps its type and the maker
notes keep their offsets. A new first IFD follows, and then the samples as one strip.
"""

from typing import BinaryIO

import numpy as np
from PIL.ExifTags import IFD, Base
from tifffile import EXTRASAMPLE, RESUNIT

from icdt.media.image import ImageMetadata, RasterImage
from icdt.media.io.normalisation import premultiply_alpha
from icdt.media.metadata import exif, photoshop, tiff_tags
from icdt.media.metadata.tiff_tags import BYTE, LONG, RATIONAL, SHORT, UNDEFINED, TiffTag, pack_ifd


def write_tiff(file: BinaryIO, image: RasterImage) -> None:
    source_exif = exif.ExifBlock(image.metadata.exif)
    samples = np.atleast_3d(image.stack_channels())
    extra_sample_types = [] if image.alpha is None else [EXTRASAMPLE.UNASSALPHA]
    if extra_sample_types and image.metadata.encoder_options.get("TIFF", {}).get("premultiplied"):
        samples, extra_sample_types = premultiply_alpha(samples), [EXTRASAMPLE.ASSOCALPHA]
    if image.extra_channels:
        samples = np.dstack([samples, *image.extra_channels])
        extra_sample_types += [EXTRASAMPLE.UNSPECIFIED] * len(image.extra_channels)
    height, width, channel_count = samples.shape
    tags = _build_metadata_tags(image.metadata, source_exif) | {
        Base.ImageWidth: TiffTag.from_values(LONG, width),
        Base.ImageLength: TiffTag.from_values(LONG, height),
        Base.BitsPerSample: TiffTag.from_values(SHORT, [8 * samples.itemsize] * channel_count),
        Base.Compression: TiffTag.from_values(SHORT, 1),
        Base.PhotometricInterpretation: TiffTag.from_values(SHORT, 1 if image.is_grey else 2),
        Base.StripOffsets: TiffTag.from_values(LONG, 0),
        Base.SamplesPerPixel: TiffTag.from_values(SHORT, channel_count),
        Base.RowsPerStrip: TiffTag.from_values(LONG, height),
        Base.StripByteCounts: TiffTag.from_values(LONG, samples.nbytes),
    }
    if extra_sample_types:
        tags[Base.ExtraSamples] = TiffTag.from_values(SHORT, extra_sample_types)
    byte_order = source_exif.byte_order
    exif_bytes = source_exif.to_bytes()[len(exif.HEADER) + 8 :] if source_exif.main_ifd else b""
    exif_bytes += bytes(len(exif_bytes) % 2)
    ifd_offset = 8 + len(exif_bytes)
    strip_offset = ifd_offset + len(pack_ifd(tags, ifd_offset, byte_order))
    tags[Base.StripOffsets] = TiffTag.from_values(LONG, strip_offset)
    file.write(tiff_tags.pack_header(ifd_offset, byte_order))
    file.write(exif_bytes + pack_ifd(tags, ifd_offset, byte_order))
    file.write(np.ascontiguousarray(samples, samples.dtype.newbyteorder(byte_order)).data)


def _build_metadata_tags(metadata: ImageMetadata, source_exif: exif.ExifBlock) -> tiff_tags.Ifd:
    tags = exif.filter_descriptive_tags(source_exif.main_ifd)
    for pointer, ifd in ((IFD.Exif, source_exif.exif_ifd), (IFD.GPSInfo, source_exif.gps_ifd)):
        tags.pop(pointer, None)
        if ifd:
            tags[pointer] = TiffTag.from_values(LONG, source_exif.main_ifd[pointer].values[0])
    if metadata.dpi and all(0 < dpi < 10**5 for dpi in metadata.dpi):
        for code, dpi in zip((Base.XResolution, Base.YResolution), metadata.dpi, strict=True):
            tags[code] = TiffTag.from_values(RATIONAL, [[round(dpi * 10**4), 10**4]])
        tags[Base.ResolutionUnit] = TiffTag.from_values(SHORT, RESUNIT.INCH)
    for code, tag_type, content in (
        (Base.InterColorProfile, UNDEFINED, metadata.icc),
        (Base.XMLPacket, BYTE, metadata.xmp),
        (Base.IPTCNAA, UNDEFINED, photoshop.extract_iptc(metadata.photoshop_resources)),
        (Base.ImageResources, BYTE, metadata.photoshop_resources),
    ):
        if content:
            tags[code] = TiffTag.from_values(tag_type, content)
    return tags
