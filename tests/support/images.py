"""Small test images, made from the bundled synthetic examples."""

import cv2
import numpy as np
from PIL import Image

from icdt.resources import EXAMPLES_DIRECTORY


def _load_example(name, width, height):
    return np.array(
        Image.open(EXAMPLES_DIRECTORY / name).resize((width, height), Image.Resampling.BOX)
    )


def make_reef_image(width=240, height=160):
    return _load_example("underwater/synthetic-blue-reef.jpg", width, height)


def make_mural_image(width=256, height=192):
    return _load_example("mural/synthetic-ceiling_reference.jpg", width, height)


def make_stroke_mask(shape, start=(60, 50), end=(120, 90), width=9):
    return cv2.line(np.zeros(shape[:2], np.uint8), start, end, 1, width) > 0


def expand_to_16_bit(pixels):
    """The low bytes are random, so that a conversion to 8 bits is detectable."""
    low_bytes = np.random.default_rng(0).integers(0, 256, pixels.shape, np.uint16)
    return pixels.astype(np.uint16) << 8 | low_bytes


def save_pixels(pixels, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, **options)
    return path


def load_pixels(path):
    return np.array(Image.open(path))


def compute_mean_difference(first, second):
    return np.abs(first.astype(float) - second).mean()


def make_disc_mask(shape, centre, radius):
    return cv2.circle(np.zeros(shape[:2], np.uint8), centre, radius, (1,), -1) > 0


def add_flaking_damage(image):
    """Add irregular regions of bare plaster at (40, 40), (80, 20) and (110, 80)."""
    rng, damage_mask = np.random.default_rng(0), np.zeros(image.shape[:2], np.uint8)
    angles = np.linspace(0, 2 * np.pi, 14, endpoint=False)
    for centre, radius in (((40, 40), 12), ((80, 20), 8), ((110, 80), 10)):
        outline = np.stack([np.cos(angles), np.sin(angles)], 1) * rng.uniform(0.6, 1.2, (14, 1))
        cv2.fillPoly(damage_mask, [(centre + radius * outline).astype(np.int32)], (1,))
    plaster = rng.normal(0, 7, (*damage_mask.shape, 1)) + np.array([222, 212, 192])
    return np.where(damage_mask[..., None], plaster.clip(0, 255).astype(np.uint8), image)
