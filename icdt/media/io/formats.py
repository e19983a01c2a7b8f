"""File suffixes and the formats that they select."""

from pathlib import Path

from icdt.errors import InputError
from icdt.settings import DEFAULT_EXPORT_OPTIONS, ExportOptions

JPEG_SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif")
WRITABLE_IMAGE_FORMATS = {
    **dict.fromkeys(JPEG_SUFFIXES, "JPEG"),
    ".png": "PNG",
    **dict.fromkeys((".tif", ".tiff"), "TIFF"),
    ".webp": "WEBP",
    **dict.fromkeys((".heic", ".heif", ".hif"), "HEIF"),
    ".bmp": "BMP",
}
RAW_SUFFIXES = {
    *(".3fr", ".arw", ".cr2", ".cr3", ".crw", ".dcr", ".dng", ".erf", ".fff", ".gpr"),
    *(".iiq", ".kdc", ".mef", ".mos", ".mrw", ".nef", ".nrw", ".orf", ".ori", ".pef"),
    *(".raf", ".raw", ".rw2", ".rwl", ".sr2", ".srf", ".srw", ".x3f"),
}
READ_ONLY_SUFFIXES = {
    ".avif",
    ".jxl",
}  # Their results are PNGs, which support 16 bits, alpha and HDR.
LUT_SUFFIX = ".cube"
IMAGE_SUFFIXES = WRITABLE_IMAGE_FORMATS.keys() | READ_ONLY_SUFFIXES | RAW_SUFFIXES
WRITABLE_VIDEO_SUFFIXES = (".mp4", ".mov", ".m4v", ".mkv")
VIDEO_SUFFIXES = {
    *WRITABLE_VIDEO_SUFFIXES,
    *(".360", ".3g2", ".3gp", ".asf", ".avi", ".dv", ".flv", ".insv", ".m2t", ".m2ts", ".mod"),
    *(".mpeg", ".mpg", ".mts", ".mxf", ".ogv", ".osv", ".tod", ".ts", ".vob", ".webm", ".wmv"),
}


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


def get_output_format(path: Path) -> str:
    if image_format := WRITABLE_IMAGE_FORMATS.get(path.suffix.lower()):
        return image_format
    suffixes = " ".join(WRITABLE_IMAGE_FORMATS)
    raise InputError(f"Cannot write {path.name}: end its name with one of {suffixes}.")


def get_output_suffix(source: Path, export: ExportOptions = DEFAULT_EXPORT_OPTIONS) -> str:
    """The suffix of `source`, if its format is writable and `export` requests no other."""
    suffix = source.suffix.lower()
    if export.format == "cube":
        return LUT_SUFFIX
    if export.before_after if is_video(source) else export.format == "jpeg":
        return source.suffix if suffix in JPEG_SUFFIXES else ".jpg"
    if suffix in WRITABLE_IMAGE_FORMATS or suffix in WRITABLE_VIDEO_SUFFIXES:
        return source.suffix
    if suffix in READ_ONLY_SUFFIXES:
        return ".png"
    return ".mp4" if suffix in VIDEO_SUFFIXES else ".tif"


def get_lossless_suffix(source: Path) -> str:
    """For a result whose untouched pixels must stay bit-identical."""
    suffix = source.suffix.lower()
    if WRITABLE_IMAGE_FORMATS.get(suffix) in ("PNG", "TIFF"):
        return source.suffix
    return ".png" if suffix in WRITABLE_IMAGE_FORMATS or suffix in READ_ONLY_SUFFIXES else ".tif"
