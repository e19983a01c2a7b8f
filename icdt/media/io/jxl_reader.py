"""Read a JPEG XL at its full depth."""

from io import BytesIO
from pathlib import Path

import imagecodecs
import numpy as np

from icdt.errors import InputError
from icdt.media.image import HLG, PQ, Cicp, ImageMetadata, RasterImage, check_image_size, to_pixels
from icdt.media.io import normalisation
from icdt.media.iso_boxes import iter_boxes
from icdt.media.metadata import exif

CONTAINER_SIGNATURE = b"\0\0\0\x0cJXL \r\n\x87\n"
SIGNATURES = (b"\xff\x0a", CONTAINER_SIGNATURE)
CICP_PRIMARIES = {1: 1, 9: 9, 11: 12}  # JPEG XL declares P3 separately from its white point.
BOX_OMISSIONS = {
    b"jhgm": normalisation.GAIN_MAP_OMISSION,
    b"jumb": normalisation.CREDENTIALS_OMISSION,
}
MAX_FLOAT_SAMPLE = 1.05  # Lossy coding overshoots white slightly.


def read_jxl(path: Path) -> RasterImage:
    data = path.read_bytes()
    info = imagecodecs.jpegxl_info(data, planar=False)
    normalisation.check_single_frame(path.name, info["frames"])
    check_image_size(path.name, info["shape"][1], info["shape"][0])
    extra_channels = [channel.name for channel in info["extrachannels"]]
    if "BLACK" in extra_channels:
        raise InputError(f"{path.name} is a CMYK JPEG XL, which icdt does not read: save a TIFF.")
    samples = np.atleast_3d(imagecodecs.jpegxl_decode(data, planar=False, numthreads=0))
    colour_count = samples.shape[2] - len(extra_channels)
    alpha = [colour_count + extra_channels.index("ALPHA")] if "ALPHA" in extra_channels else []
    channels = samples[..., [*range(colour_count), *alpha]]
    if channels.dtype.kind != "f":
        channels = normalisation.expand_depth(channels, info["bitspersample"])
    elif np.percentile(channels[::4, ::4], 99) <= MAX_FLOAT_SAMPLE:
        channels = to_pixels(channels.astype(np.float32), np.uint16)
    else:
        raise InputError(f"{path.name} holds floating-point HDR: save it as PQ with 16 bits.")
    boxes = _read_boxes(data)
    block, transfer = boxes.get(b"Exif", b""), info["transfer"]
    is_hdr = transfer in (PQ, HLG)
    metadata = ImageMetadata(
        info["iccprofile"],
        exif.HEADER + block[4 + int.from_bytes(block[:4]) :] if block else None,
        boxes.get(b"xml "),
        cicp=Cicp(CICP_PRIMARIES.get(info["primaries"], 9), int(transfer)) if is_hdr else None,
    )
    omissions = [message for name, message in BOX_OMISSIONS.items() if name in boxes]
    if len(extra_channels) > len(alpha):
        omissions.append("The extra channels are not carried over.")
    # The decoder applies the codestream's orientation, which overrides that of the EXIF block.
    return normalisation.build_image(channels, 1, metadata, omissions)


def _read_boxes(data: bytes) -> dict[bytes, bytes]:
    """The metadata boxes' contents by type, decompressed."""
    boxes = {}
    for name, span in iter_boxes(BytesIO(data)) if data.startswith(CONTAINER_SIGNATURE) else ():
        if span.stop > len(data):
            raise EOFError
        if name == b"brob":
            boxes[data[span][:4]] = bytes(imagecodecs.brotli_decode(data[span][4:]))
        elif name not in (b"jxlc", b"jxlp"):
            boxes[name] = data[span]
    return boxes
