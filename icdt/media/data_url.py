"""Small images as JPEG bytes and data URLs, for pages and reports."""

import base64
import io

from PIL import Image

from icdt.media.image import Pixels


def to_jpeg_bytes(pixels: Pixels, quality: int = 92) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "jpeg", quality=quality, subsampling=0)
    return buffer.getvalue()


def to_jpeg_url(pixels: Pixels, quality: int = 92) -> str:
    return to_data_url(to_jpeg_bytes(pixels, quality), "jpeg")


def to_data_url(data: bytes, image_format: str) -> str:
    return f"data:image/{image_format};base64,{base64.b64encode(data).decode()}"
