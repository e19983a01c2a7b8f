"""Convert images and masks from and to the types that diffusers uses."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple
from warnings import warn

import numpy as np
import torch
from PIL import Image

from icdt.errors import InputError
from icdt.media.colour.spaces import get_colour_space
from icdt.media.image import (
    Colours,
    ImageMetadata,
    Mask,
    RasterImage,
    check_image_size,
    get_max_value,
    to_colours,
    to_pixels,
    to_uint8,
)
from icdt.media.io import normalisation
from icdt.media.io.reader import read_image
from icdt.mural.masks.binarisation import binarise_mask
from icdt.mural.masks.io import check_polarity

SingleImageInput = Image.Image | np.ndarray | torch.Tensor | str | Path
PipelineImageInput = SingleImageInput | Sequence[SingleImageInput]

OUTPUT_TYPES = ("pil", "np", "pt")
CHANNEL_COUNTS = (1, 3, 4)
RANGE_TOLERANCE = 1e-3  # for rounding errors in float images


class InputImage(NamedTuple):
    raster: RasterImage
    colours: Colours | None = None  # a float input's RGB, which `raster` quantises to 16 bits


def warn_caller(message: str) -> None:
    """Attribute the warning to the first stack frame outside this package."""
    warn(message, skip_file_prefixes=(str(Path(__file__).parent),))


def preprocess_images(name: str, argument: PipelineImageInput) -> list[InputImage]:
    """`name` is the argument's, for error messages."""
    images = [
        _convert_array(name, item)
        if isinstance(item, np.ndarray)
        else InputImage(_load_image(name, item))
        for item in _split_batch(name, argument)
    ]
    for image in images:
        for omission in image.raster.omissions:
            warn_caller(f"{name}: {omission}")
    return images


def preprocess_masks(name: str, argument: PipelineImageInput, is_damage: bool) -> list[Mask]:
    """An array is thresholded at 0.5, as in diffusers. An image is read as a mask file is."""
    masks = []
    for item in _split_batch(name, argument, is_mask=True):
        if isinstance(item, np.ndarray):
            if item.shape[2] == 4:
                raise InputError(f"{name} as an array or tensor must have 1 or 3 channels, not 4.")
            masks.append((item >= 0.5).any(axis=2))
        else:
            masks.append(binarise_mask(_load_image(name, item), name, invert=False))
            if is_damage:
                check_polarity(masks[-1], name, "pass a boolean array that is true on the damage")
    return masks


def broadcast_items[T](name: str, items: list[T], image_count: int) -> list[T]:
    if len(items) not in (1, image_count):
        raise InputError(
            f"{name} has {len(items)} items: expected 1, or {image_count} as image has."
        )
    return items * (image_count // len(items))


def check_output_type(images: Sequence[InputImage], output_type: str) -> None:
    """Warn of what `output_type` cannot hold. Called before sampling, so that errors come early."""
    rasters = [image.raster for image in images]
    if output_type == "pil":
        if any(map(_loses_depth_in_pil, rasters)):
            warn_caller(
                "output_type='pil' reduces this image to 8 bits: use 'np' or 'pt' to keep 16."
            )
        return
    if len({raster.shape for raster in rasters}) > 1:
        raise InputError("Images of several sizes do not fit one array: use output_type='pil'.")
    if not all(get_colour_space(raster.metadata.icc).is_srgb for raster in rasters):
        warn_caller(
            f"output_type='{output_type}' holds no ICC profile: the values are in the input's "
            "colour space, which is not sRGB. output_type='pil' keeps the profile."
        )
    alphas = [raster.alpha for raster in rasters if raster.alpha is not None]
    if any(alpha.min() < get_max_value(alpha.dtype) for alpha in alphas):
        warn_caller(f"output_type='{output_type}' drops the alpha channel: 'pil' keeps it.")


def postprocess_images(
    results: Sequence[RasterImage],
    inputs: Sequence[InputImage],
    output_type: str,
    device: torch.device,
) -> Any:
    if output_type == "pil":
        return [*map(_convert_to_pil, results)]
    batch = np.stack([to_colours(result.pixels) for result in results])
    for colours, result, image in zip(batch, results, inputs, strict=True):
        if image.colours is not None:  # An unchanged pixel keeps its exact float value.
            is_unchanged = (result.pixels == image.raster.pixels).all(axis=2, keepdims=True)
            np.copyto(colours, image.colours, where=is_unchanged)
    if output_type == "np":
        return batch
    return torch.from_numpy(batch).permute(0, 3, 1, 2).contiguous().to(device)


def _split_batch(name: str, argument: Any, is_mask: bool = False) -> list[Any]:
    """Flatten lists and batches to PIL images, paths and HxWxC arrays."""
    if isinstance(argument, list | tuple):
        if not argument:
            raise InputError(f"{name} is an empty list.")
        return [item for entry in argument for item in _split_batch(name, entry, is_mask)]
    if isinstance(argument, Image.Image | str | Path):
        return [argument]
    if isinstance(argument, torch.Tensor):
        tensor = argument.float() if argument.is_floating_point() else argument
        array, layouts = tensor.numpy(force=True), "CxHxW or BxCxHxW"
        has_channel_axis = array.ndim > (3 if is_mask else 2)  # A mask of 3 dimensions is BxHxW.
        array = np.moveaxis(array, -3, -1) if has_channel_axis else array[..., None]
    elif isinstance(argument, np.ndarray):
        array, layouts = argument, "HxWxC or BxHxWxC"
        if array.ndim == 2 or (
            is_mask and array.ndim == 3 and array.shape[2] not in CHANNEL_COUNTS
        ):
            array = array[..., None]
    else:
        raise InputError(
            f"{name} must be a PIL image, an array, a tensor, a path or a list of them, "
            f"not {type(argument).__name__}."
        )
    if array.ndim not in (3, 4) or array.shape[-1] not in CHANNEL_COUNTS or not array.size:
        raise InputError(
            f"{name} must be {layouts} with 1, 3 or 4 channels, not {tuple(argument.shape)}."
        )
    return list(array) if array.ndim == 4 else [array]


def _convert_array(name: str, channels: np.ndarray) -> InputImage:
    check_image_size(name, channels.shape[1], channels.shape[0])
    colours = None
    if channels.dtype.kind == "f":
        minimum, maximum = channels.min(), channels.max()
        if not (minimum >= -RANGE_TOLERANCE and maximum <= 1 + RANGE_TOLERANCE):
            raise InputError(
                f"{name} has floats from {minimum:.4g} to {maximum:.4g}: expected 0 to 1."
            )
        channels = channels.astype(np.float32, copy=False)
        colours, channels = channels[..., :3], to_pixels(channels, np.uint16)
    elif channels.dtype not in (np.uint8, np.uint16):
        raise InputError(f"{name} must be float, uint8 or uint16, not {channels.dtype}.")
    return InputImage(normalisation.build_image(channels, 1, ImageMetadata(), ()), colours)


def _load_image(name: str, image: Image.Image | str | Path) -> RasterImage:
    if not isinstance(image, Image.Image):
        return read_image(Path(image))
    check_image_size(name, *image.size)
    if image.mode in ("I", "F"):
        raise InputError(f"{name} has mode {image.mode}, with no defined white: use 8 or 16 bits.")
    omissions = []
    # Only the decoder's raw mode, such as "RGB;16B", shows the file's depth, and `load` clears it.
    if re.search(r"[A-HJ-Z]a?;16[BLN]", str(getattr(image, "tile", ""))):
        omissions.append("Pillow reduces this 16-bit file to 8 bits: pass its path instead.")
    image.load()  # Some formats apply their orientation, or read their tags, only on load.
    icc = image.info.get("icc_profile")
    if image.mode.startswith("I;16"):
        channels = np.asarray(image).astype(np.uint16)
    elif image.mode == "CMYK":
        channels = normalisation.cmyk_to_srgb(np.array(image), icc)
        omissions.append(normalisation.CMYK_OMISSION)
    else:
        mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
        channels = np.array(image.convert(mode + "A" * image.has_transparency_data))
    options: dict[str, Any] = {"JPEG": {}} if image.format == "JPEG" else {}  # for masks
    metadata = ImageMetadata(icc, image.info.get("exif"), encoder_options=options)
    return normalisation.build_image(channels, None, metadata, omissions)


def _loses_depth_in_pil(raster: RasterImage) -> bool:
    """Pillow holds 16 bits only in grey. An 8-bit value, scaled to 16, is a multiple of 257."""
    if raster.pixels.dtype == np.uint8 or (raster.is_grey and raster.alpha is None):
        return False
    return bool((raster.pixels % 257).any())


def _convert_to_pil(raster: RasterImage) -> Image.Image:
    channels, metadata = raster.stack_channels(), raster.metadata
    image = Image.fromarray(channels if channels.ndim == 2 else to_uint8(channels))
    if metadata.exif:
        image.info["exif"] = metadata.exif
    if metadata.icc:  # The JPEG and WebP encoders ignore `info`.
        image.info["icc_profile"] = metadata.icc
        image.encoderinfo = {"icc_profile": metadata.icc}
    return image
