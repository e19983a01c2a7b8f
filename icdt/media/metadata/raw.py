"""Extract EXIF, XMP and IPTC from camera RAW files, without the tags that describe the sensor."""

from collections.abc import Callable
from io import BytesIO

from PIL import Image
from PIL.ExifTags import IFD, Base

from icdt.media import iso_boxes
from icdt.media.image import ImageMetadata
from icdt.media.metadata import exif, jpeg_segments, photoshop
from icdt.media.metadata.tiff_tags import BYTE, Ifd, IfdReader, TiffTag, get_tag_bytes

COPIED_MAIN_TAGS = (
    *(Base.Make, Base.Model, Base.DateTime, Base.Artist, Base.Copyright, Base.ImageDescription),
    *(Base.Rating, Base.RatingPercent, *range(Base.XPTitle, Base.XPSubject + 1)),
)
SENSOR_TAGS = (Base.MakerNote, Base.CFAPattern, Base.ColorSpace)
XMP_UUID = bytes.fromhex("be7acfcb97a942e89c71999491e3afac")
CR3_METADATA_UUID = bytes.fromhex("85c0b687820f11e08111f4ce462b6a48")
CR3_IFD_BOXES = (b"CMT1", b"CMT2", b"CMT4")
RW2_PREVIEW_TAG = 0x2E

Ifds = tuple[Ifd, Ifd, Ifd]  # main, EXIF and GPS


def read_raw_metadata(
    data: bytes, read_preview: Callable[[], bytes]
) -> tuple[ImageMetadata, list[str]]:
    """Also return the omissions. `read_preview` gives a JPEG, for containers not parsed here."""
    if data[4:12] == b"ftypcrx ":
        ifds = _read_cr3(data)
    elif data.startswith(b"FUJIFILM"):
        ifds = _read_jpeg(data[int.from_bytes(data[84:88]) :])
    elif data.startswith(b"\0MRM"):
        ifds = _read_tiff(data.partition(b"\0TTW")[2][4:])
    elif data.startswith((b"II", b"MM")) and data[6:10] != b"HEAP":  # CRW is not a TIFF.
        ifds = _read_tiff(data)
    else:
        ifds = _read_jpeg(read_preview())
    main_ifd, exif_ifd, gps_ifd = ifds
    if data.startswith(b"IIU\0"):  # RW2 has its full EXIF in the preview.
        preview_ifds = _read_jpeg(get_tag_bytes(main_ifd, RW2_PREVIEW_TAG))
        main_ifd, exif_ifd, gps_ifd = (a | b for a, b in zip(preview_ifds, ifds, strict=True))
    if not main_ifd:
        return ImageMetadata(), ["The camera's metadata cannot be read, and is not carried over."]
    block = exif.serialise_block(
        {code: tag for code, tag in main_ifd.items() if code in COPIED_MAIN_TAGS},
        {code: tag for code, tag in exif_ifd.items() if code not in SENSOR_TAGS},
        {},
        gps_ifd,
    )
    resources = get_tag_bytes(main_ifd, Base.ImageResources)
    iptc = get_tag_bytes(main_ifd, Base.IPTCNAA) or photoshop.extract_iptc(resources)
    packet = get_tag_bytes(main_ifd, Base.XMLPacket).rstrip(b"\0")
    metadata = ImageMetadata(
        exif=block, xmp=packet, photoshop_resources=photoshop.replace_iptc(b"", iptc)
    )
    has_maker_notes = Base.MakerNote in exif_ifd or Base.DNGPrivateData in main_ifd
    return metadata, [exif.MAKER_NOTES_OMISSION] * has_maker_notes


def _read_tiff(data: bytes) -> Ifds:
    """ORF and RW2 have their own signatures, for which `IfdReader` finds no first IFD."""
    reader = IfdReader(data)
    offset = int.from_bytes(data[4:8], "big" if reader.byte_order == ">" else "little")
    tags = reader.read_ifd(reader.first_ifd_offset or offset)
    return tags, reader.read_sub_ifd(tags, IFD.Exif), reader.read_sub_ifd(tags, IFD.GPSInfo)


def _read_jpeg(data: bytes) -> Ifds:
    try:
        metadata, _ = jpeg_segments.extract_metadata(Image.open(BytesIO(data), formats=["JPEG"]))
    except OSError:
        return {}, {}, {}
    block = exif.ExifBlock(metadata.exif)
    extras = {Base.XMLPacket: metadata.xmp, Base.ImageResources: metadata.photoshop_resources}
    tags: Ifd = {code: TiffTag.from_values(BYTE, value) for code, value in extras.items() if value}
    return block.main_ifd | tags, block.exif_ifd, block.gps_ifd


def _read_cr3(data: bytes) -> Ifds:
    """Each IFD is a TIFF in a box of its own."""
    boxes = iso_boxes.parse_boxes(data)
    boxes += iso_boxes.parse_boxes(dict(boxes).get(b"moov", b""))
    uuid_boxes = {content[:16]: content[16:] for box_type, content in boxes if box_type == b"uuid"}
    blocks = dict(iso_boxes.parse_boxes(uuid_boxes.get(CR3_METADATA_UUID, b"")))
    main_ifd, exif_ifd, gps_ifd = (_read_tiff(blocks.get(name, b""))[0] for name in CR3_IFD_BOXES)
    if packet := uuid_boxes.get(XMP_UUID):
        main_ifd[Base.XMLPacket] = TiffTag.from_values(BYTE, packet)
    if maker_notes := blocks.get(b"CMT3"):
        exif_ifd[Base.MakerNote] = TiffTag.from_values(BYTE, maker_notes)
    return main_ifd, exif_ifd, gps_ifd
