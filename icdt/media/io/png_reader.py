"""Read a PNG at its full bit depth, with the metadata before and after its pixels."""

import io
from pathlib import Path
from typing import Any

import imagecodecs
from PIL import PngImagePlugin

from icdt.media.colour import icc_profiles
from icdt.media.image import Cicp, ImageMetadata, RasterImage, check_image_size
from icdt.media.io import normalisation
from icdt.media.metadata import exif, photoshop

SIGNATURE = b"\x89PNG\r\n\x1a\n"
XMP_KEY = "XML:com.adobe.xmp"
RAW_PROFILE_PREFIX = "Raw profile type "  # ImageMagick's key for a hex-encoded block
PARSED_CHUNKS = (b"IHDR", b"iCCP", b"gAMA", b"cHRM", b"pHYs", b"eXIf", b"tEXt", b"zTXt", b"iTXt")
COPIED_CHUNKS = (b"gAMA", b"cHRM", b"sRGB", b"mDCV", b"cLLI", b"oFFs", b"sCAL")
CHUNK_OMISSIONS = {
    b"caBX": normalisation.CREDENTIALS_OMISSION,
    b"gmAP": normalisation.GAIN_MAP_OMISSION,
    b"mkBT": normalisation.LAYERS_OMISSION,
}

PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY  # XMP can exceed the usual 1 MB.


def read_png(path: Path) -> RasterImage:
    stream, chunks = read_chunks(path)
    if b"IEND" not in chunks:
        raise EOFError
    return decode_png(path, stream, chunks)


def decode_png(
    path: Path, stream: Any, chunks: dict[bytes, bytes], orientation: int | None = None
) -> RasterImage:
    normalisation.check_single_frame(path.name, int.from_bytes(chunks.get(b"acTL", b"")[:4]))
    channels = imagecodecs.png_decode(path.read_bytes())  # Pillow would cut colour to 8 bits.
    info, text = stream.im_info, dict(stream.im_text)
    text.pop(XMP_KEY, None)
    raw_profiles = {
        name: bytes.fromhex(text.pop(RAW_PROFILE_PREFIX + name).split(maxsplit=2)[-1])
        for name in ("exif", "APP1", "xmp", "iptc", "8bim", "icc", "icm")
        if RAW_PROFILE_PREFIX + name in text
    }
    for key in [key for key in text if key.startswith(RAW_PROFILE_PREFIX)]:
        if "ffd8ff" in "".join(text[key].lower().split()):  # another JPEG segment, with a preview
            del text[key]
    icc = info.get("icc_profile") or raw_profiles.get("icc") or raw_profiles.get("icm")
    if not icc and b"sRGB" not in chunks:
        gamma = 1 / info["gamma"] if info.get("gamma") else None
        is_grey = stream.im_mode not in ("P", "RGB", "RGBA") or channels.shape[2:] == (2,)
        icc = icc_profiles.build_profile_from_gamma(gamma, info.get("chromaticity", ()), is_grey)
    app1 = raw_profiles.get("APP1", b"")
    text_exif = raw_profiles.get("exif") or (app1 if app1.startswith(exif.HEADER) else None)
    metadata = ImageMetadata(
        icc,
        info.get("exif") or text_exif,
        info.get("xmp") or stream.im_text.get(XMP_KEY, "").encode() or raw_profiles.get("xmp"),
        info.get("dpi"),
        {"PNG": {name: chunks[name] for name in COPIED_CHUNKS if name in chunks}},
        Cicp.from_codes(*chunks[b"cICP"][:2]) if b"cICP" in chunks else None,
        _extract_photoshop_resources(raw_profiles),
        text,
    )
    omissions = [message for name, message in CHUNK_OMISSIONS.items() if name in chunks]
    return normalisation.build_image(channels, orientation, metadata, omissions)


def read_chunks(path: Path) -> tuple[Any, dict[bytes, bytes]]:
    """Pillow's parsed metadata, and the first bytes of each chunk. No pixel is decoded."""
    with path.open("rb") as file:
        size = file.seek(0, io.SEEK_END)
        file.seek(len(SIGNATURE))
        stream, chunks = PngImagePlugin.PngStream(file), dict[bytes, bytes]()
        while b"IEND" not in chunks and file.tell() + 8 <= size:
            name, start, length = chunk = stream.read()
            is_parsed = name in PARSED_CHUNKS
            chunks[name] = stream.call(*chunk) if is_parsed else file.read(min(length, 256))
            file.seek(start + length + 4)
    check_image_size(path.name, *stream.im_size)
    return stream, chunks


def _extract_photoshop_resources(raw_profiles: dict[str, bytes]) -> bytes:
    iptc = raw_profiles.get("iptc", b"")
    if iptc.startswith(photoshop.SIGNATURE):
        return iptc
    return photoshop.replace_iptc(raw_profiles.get("8bim", b""), iptc)
