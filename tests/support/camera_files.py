"""Files and metadata as cameras and scanners write them."""

import struct

import imagecodecs
import numpy as np
import pillow_heif
import tifffile
from PIL import ExifTags, Image

from icdt.media.image import to_colours, to_pixels

TAG, IFD = ExifTags.Base, ExifTags.IFD
CAPTURE_DATE = "2026:08:14 10:30:00"
XYZ_TO_SRGB = (3.2406, -1.5372, -0.4986, -0.9689, 1.8758, 0.0415, 0.0557, -0.204, 1.057)
TO_P3 = [[0.8225, 0.1775, 0], [0.0332, 0.9668, 0], [0.0171, 0.0724, 0.9105]]
TO_2020 = [[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.088, 0.8956]]
M1, M2, C1, C2, C3 = 0.1593017578125, 78.84375, 0.8359375, 18.8515625, 18.6875  # PQ


def make_camera_exif(orientation=1):
    exif = Image.Exif()
    exif.update({TAG.Make: "Reefcam", TAG.Orientation: orientation})
    exif[IFD.Exif] = {TAG.DateTimeOriginal: CAPTURE_DATE}
    exif[IFD.GPSInfo] = {1: "S", 2: (16.0, 30.0, 15.0)}
    return exif.tobytes()


def assert_camera_metadata(path):
    pillow_heif.register_heif_opener()
    with Image.open(path) as image:
        exif = image.getexif()
        assert exif[TAG.Make] == "Reefcam"
        assert exif.get_ifd(IFD.Exif)[TAG.DateTimeOriginal] == CAPTURE_DATE
        assert exif.get_ifd(IFD.GPSInfo)[2] == (16, 30, 15)
        assert exif.get(TAG.Orientation, 1) == 1


def decode_srgb(colours):
    return np.where(colours <= 0.04045, colours / 12.92, ((colours + 0.055) / 1.055) ** 2.4)


def encode_linear(light, transfer):
    """`light` is 1 at reference white, and `transfer` is an ITU-T H.273 code."""
    if transfer == 16:
        power = (light * 203 / 10_000) ** M1
        return ((C1 + C2 * power) / (1 + C3 * power)) ** M2
    if transfer == 18:
        scene = (light * 0.203) ** (1 / 1.2)
        upper = 0.17883277 * np.log((12 * scene - 0.28466892).clip(1e-6)) + 0.55991073
        return np.where(scene <= 1 / 12, np.sqrt(3 * scene), upper)
    return np.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)


def decode_pq_nits(pixels):
    power = to_colours(pixels) ** (1 / M2)
    return 10_000 * ((power - C1).clip(0) / (C2 - C3 * power)) ** (1 / M1)


def write_heic(light, path, primaries, transfer):
    light = light @ np.transpose({9: TO_2020, 12: TO_P3}[primaries])
    values = to_pixels(encode_linear(light, transfer), np.uint16)
    codes = {"color_primaries": primaries, "transfer_characteristics": transfer}
    codes |= {"matrix_coefficients": 6, "full_range_flag": 1}
    options = {"nclx_profile": codes, "chroma": 444, "quality": 90}
    options["content_light_level"] = {
        "max_content_light_level": 900,
        "max_pic_average_light_level": 90,
    }
    pillow_heif.encode("RGB;16", light.shape[1::-1], values.tobytes(), path, **options)
    return path


def make_xmp_packet(attributes="", elements=""):
    return (
        '<x:xmpmeta xmlns:x="adobe:ns:meta/">'
        '<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
        '<rdf:Description xmlns:xmp="http://ns.adobe.com/xap/1.0/" xmp:Rating="5" '
        f"{attributes}>{elements}</rdf:Description></rdf:RDF></x:xmpmeta>"
    ).encode()


def insert_jpeg_segment(path, marker, body):
    data = path.read_bytes()
    path.write_bytes(data[:2] + struct.pack(">BBH", 255, marker, len(body) + 2) + body + data[2:])
    return path


def write_dng(sensor_values, path, neutral=(1, 1, 1), tags=(), raw_tags=(), **options):
    """Write a thumbnail, then a Bayer mosaic of `sensor_values`, which are from 0 to 1."""
    rows, columns = np.indices(sensor_values.shape[:2])
    mosaic = np.rint(sensor_values[rows, columns, rows % 2 + columns % 2] * 65535).astype(np.uint16)

    def make_rational_tag(code, tag_type, values):
        return (
            code,
            tag_type,
            len(values),
            [n for v in values for n in (round(v * 1e4), 10**4)],
            True,
        )

    ifd0_tags = [
        (TAG.Make, "s", 0, "Reefcam", True),
        (TAG.Model, "s", 0, "One", True),
        (TAG.DNGVersion, 1, 4, b"\1\4\0\0", True),
        make_rational_tag(TAG.ColorMatrix1, 10, XYZ_TO_SRGB),
        make_rational_tag(TAG.AsShotNeutral, 5, neutral),
        *tags,
    ]
    cfa_tags = [(33421, 3, 2, (2, 2), True), (33422, 1, 4, b"\0\1\1\2", True)]
    path.parent.mkdir(exist_ok=True)
    with tifffile.TiffWriter(path) as tiff:
        thumbnail = np.zeros((8, 12, 3), np.uint8)
        tiff.write(thumbnail, subfiletype=1, subifds=1, extratags=ifd0_tags, metadata=None)
        tiff.write(
            mosaic, photometric="cfa", extratags=[*cfa_tags, *raw_tags], metadata=None, **options
        )
    return path


def make_scanner_profile(gamma):
    """An input profile with a device-to-Lab table and no inverse."""
    levels = np.linspace(0, 1, 17)
    device = np.stack(np.meshgrid(levels, levels, levels, indexing="ij"), axis=-1) ** (gamma / 2.2)
    lab = imagecodecs.cms_transform(
        np.rint(device.reshape(1, -1, 3) * 65535).astype(np.uint16),
        imagecodecs.cms_profile("adobergb"),
        imagecodecs.cms_profile("lab4"),
        colorspace="rgb",
        outcolorspace="lab",
    )
    matrix, curves = (np.eye(3) * 65536).astype(">i4").tobytes(), b"\0\0\xff\xff" * 3
    table = b"mft2\0\0\0\0\3\3\x11\0" + matrix + b"\0\2\0\2" + curves
    table += (lab * (256 / 257)).round().astype(">u2").tobytes() + curves
    header = struct.pack(">I4xI", 144 + len(table), 0x2400000) + b"scnrRGB Lab " + bytes(12)
    header = (header + b"acsp").ljust(68, b"\0") + struct.pack(">3I", 0xF6D6, 0x10000, 0xD32D)
    return header.ljust(128, b"\0") + struct.pack(">I4sII", 1, b"A2B0", 144, len(table)) + table
