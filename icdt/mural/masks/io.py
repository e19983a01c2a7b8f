"""Read, validate, write and dilate damage masks."""

from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np

from icdt.errors import InputError
from icdt.geometry import Box
from icdt.media.colour.spaces import get_colour_space
from icdt.media.image import Mask, Pixels, RasterImage, to_uint8
from icdt.media.io.reader import read_image
from icdt.media.io.writer import write_image
from icdt.mural.masks.binarisation import binarise_mask
from icdt.storage.batch_plan import find_files

MASK_SUFFIX = "_mask"  # of the stem of a mask that lies beside its image
MAX_MARKED_FRACTION = 2 / 3  # of a mask file whose polarity is not stated
RESAVE_REMEDY = "save it as white marks on black, on at most two thirds of the picture"
FLAG_REMEDY = (
    "give --invert-mask (invert_mask=True) if the damage is black or transparent, or "
    "--no-invert-mask (invert_mask=False) if it is white or opaque"
)


def is_mask_path(path: Path) -> bool:
    return path.stem.endswith(MASK_SUFFIX)


def validate_mask(
    mask: object, shape: tuple[int, ...], name: str = "The mask", description: str = "the damage"
) -> Mask:
    if not (isinstance(mask, np.ndarray) and mask.dtype == bool and mask.ndim == 2):
        raise InputError(f"{name} must be an HxW boolean array that is true on {description}.")
    _check_size(name, mask.shape, shape)
    return np.ascontiguousarray(mask)


def _check_size(name: str, actual_shape: tuple[int, ...], expected_shape: tuple[int, ...]) -> None:
    if actual_shape != expected_shape:
        raise InputError(
            f"{name} is {actual_shape[1]}x{actual_shape[0]} pixels but the image is "
            f"{expected_shape[1]}x{expected_shape[0]}: they must be the same size."
        )


def read_mask(
    path: Path, shape: tuple[int, ...], invert: bool | None = None, remedy: str = RESAVE_REMEDY
) -> Mask:
    """`invert` states the polarity. If it is None, `check_polarity` applies, with `remedy`."""
    mask = validate_mask(binarise_mask(read_image(path), path.name, bool(invert)), shape, path.name)
    if invert is None:
        check_polarity(mask, path.name, remedy)
    return mask


def check_polarity(mask: Mask, name: str, remedy: str = RESAVE_REMEDY) -> None:
    """Raise `InputError` if `mask` marks more than `MAX_MARKED_FRACTION` of its pixels."""
    if (fraction := np.count_nonzero(mask) / mask.size) > MAX_MARKED_FRACTION:
        raise InputError(
            f"{name} marks {fraction:.0%} of the picture, so its polarity is ambiguous: {remedy}."
        )


def read_guides(path: Path, shape: tuple[int, ...]) -> Pixels:
    """(H, W, 4) in 8-bit sRGB, from a layer of strokes on transparency."""
    layer = read_image(path)
    _check_size(path.name, layer.shape, shape)
    if layer.alpha is None or layer.alpha.min() > layer.alpha.max() // 2:
        raise InputError(
            f"{path.name} has no transparency to tell the guides by: save the strokes alone, as a "
            "PNG or TIFF layer."
        )
    guides, stroke_mask = np.zeros((*shape, 4), np.uint8), layer.alpha > 0
    if stroke_mask.any():
        guides[stroke_mask, :3] = get_colour_space(layer.metadata.icc).to_display_pixels(
            layer.pixels[stroke_mask][None]
        )
        guides[stroke_mask, 3] = to_uint8(layer.alpha[stroke_mask])
    return guides


def create_mask_resolver(source: Path, mask_path: Path | None) -> Callable[[Path], Path | None]:
    """Match images to a directory's masks: `a.tif` takes `a.png` or `a_mask.png`."""
    if mask_path is None or not mask_path.is_dir():
        return lambda _: mask_path
    files, paths_by_stem = find_files(mask_path), defaultdict(list)
    for path in files:
        paths_by_stem[path.relative_to(mask_path).with_suffix("")].append(path)

    def resolve_mask(image_path: Path) -> Path | None:
        name = image_path.relative_to(source if source.is_dir() else source.parent)
        stems = (name.with_suffix(""), name.with_name(name.stem + MASK_SUFFIX))
        matches = [
            path for stem in stems for path in paths_by_stem[stem] if not path.samefile(image_path)
        ]
        if len(matches) > 1:
            raise InputError(
                f"{image_path.name} has two masks: {matches[0].name} and {matches[1].name}."
            )
        return matches[0] if matches else None

    return resolve_mask


def write_mask(mask: Mask, path: Path) -> None:
    levels = mask.view(np.uint8) * np.uint8(255)
    write_image(
        RasterImage(np.broadcast_to(levels[..., None], (*mask.shape, 3)), is_grey=True), path
    )


def grow_mask(mask: Mask, radius: int) -> None:
    """Dilate `mask` in place, or erode it if `radius` is negative."""
    box = Box.from_mask(mask)
    if not box.is_empty:
        box = box.expand_by(abs(radius) + 1) & Box.from_shape(mask.shape)
        mask_crop = mask[box.slices].view(np.uint8)
        kernel = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * abs(radius) + 1,) * 2)
        mask_crop[:] = cv2.morphologyEx(
            mask_crop, cv2.MORPH_DILATE if radius > 0 else cv2.MORPH_ERODE, kernel
        )
