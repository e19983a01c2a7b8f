"""EXIF, XMP and the other metadata of images."""
