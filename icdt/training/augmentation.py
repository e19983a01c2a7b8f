"""Colour augmentations for the underwater training pairs. Images are float RGB in [0, 1]."""

from collections.abc import Callable

import cv2
import numpy as np
from numpy.typing import NDArray

from icdt.media.image import Colours

ColourAugmentation = Callable[[Colours], Colours]


def sample_exposure_jitter(
    rng: np.random.Generator, global_std: float, channel_std: float
) -> ColourAugmentation:
    """A random exposure, white balance and gamma."""
    gain = np.exp(rng.normal(0, global_std) + rng.normal(0, channel_std, 3)).astype(np.float32)
    gamma = float(np.exp(rng.normal(0, global_std / 2)))
    return lambda image: np.minimum(cv2.pow(image, gamma) * gain, 1)


def sample_water_degradation(rng: np.random.Generator, size: int) -> ColourAugmentation:
    """Absorption and backscatter (Jaffe, 1990) over a smooth random depth."""
    depth = _sample_depth_map(rng, size)
    greenness = rng.random() ** 2
    absorption = rng.uniform([0.6, 0.0, 0.0], [3.2, 0.2, 0.1])
    absorption += np.array([0, 0.45 * (1 - greenness), 0.9 * greenness]) * rng.random()
    veiling_light = np.r_[0.25 * rng.random() ** 3, rng.uniform(0.3, 0.75), 0.9 - 0.7 * greenness]
    transmission = np.exp(-rng.uniform(0.03, 1.0) * depth)
    light = rng.uniform(0.6, 1.35)
    gain = (light * transmission * np.exp(-absorption * depth)).astype(np.float32)
    # Simulates a camera's contrast curve, which clips the remaining red.
    black_level = rng.uniform(0, 0.12)
    backscatter = (light * (1 - transmission) * veiling_light - black_level).astype(np.float32)
    return lambda image: np.clip(image * gain + backscatter, 0, 1)


def is_clean_reference(image: NDArray[np.uint8]) -> bool:
    """False for a dim or blue-tinted reference, which is unfit as an enhancement target."""
    red, green, blue = np.quantile(image[::8, ::8].reshape(-1, 3), 0.95, axis=0)
    return bool(red > 0.85 * green and red > 0.7 * blue and image[::8, ::8].mean() > 80)


def is_warm(image: Colours) -> bool:
    """Whether red dominates, which never happens under water."""
    red, green, blue = image.mean(axis=(0, 1))
    return bool(red > 1.15 * green > 1.25 * blue)


def sample_haze_degradation(rng: np.random.Generator, size: int) -> ColourAugmentation:
    """Shallow turbid water, which reduces contrast but hardly changes colour."""
    veiling_light = rng.uniform(0.3, 0.7) * np.exp(rng.normal((-0.1, 0, 0), 0.1))
    veiling_light = veiling_light.astype(np.float32)
    transmission = np.exp(-rng.uniform(0.15, 1.1) * _sample_depth_map(rng, size))
    return lambda image: np.minimum(veiling_light + (image - veiling_light) * transmission, 1)


def sample_torch_lighting(
    rng: np.random.Generator, size: int
) -> tuple[ColourAugmentation, ColourAugmentation]:
    """The input's dim, lamp-lit version, and the target's, which retains a weaker vignette."""
    coordinates = np.mgrid[:size, :size].transpose(1, 2, 0) / size - rng.uniform(0.25, 0.75, 2)
    beam = np.exp(-(coordinates**2).sum(axis=2, keepdims=True) / rng.uniform(0.2, 0.7) ** 2)
    beam = (beam + (1 - beam) * rng.uniform(0.1, 0.6)).astype(np.float32)
    light = rng.uniform(0.25, 0.85) * beam * np.exp(rng.normal(0, 0.06, 3), dtype=np.float32)
    gamma = rng.uniform(1, 1.4)
    return (
        lambda image: np.minimum(cv2.pow(image, gamma) * light, 1),
        lambda image: image * beam**0.35,
    )


def sample_enhancement(
    rng: np.random.Generator, image: Colours, headroom: float
) -> ColourAugmentation:
    """Simulate a strobe, a red filter or an edit on a clean image.

    The black level is always near zero, or the model would learn to leave haze uncorrected. Up to
    the fraction `headroom` of the range above the white level stays unused.
    """
    low, high = np.quantile(image[::2, ::2].reshape(-1, 3), [0.005, 0.995], axis=0)
    black_level = np.maximum(low - rng.uniform(0, 0.075 * headroom), 0).astype(np.float32)
    white_level = high + (1 - high) * rng.uniform(0, headroom)
    warmth = np.exp(np.array([1, 0, -0.7]) * rng.uniform(0, 0.15))
    gain = (warmth / np.maximum(white_level - black_level, 0.3)).astype(np.float32)
    gamma = rng.uniform(0.75, 1.1)
    return lambda image: cv2.pow(np.clip((image - black_level) * gain, 0, 1), gamma)


def _sample_depth_map(rng: np.random.Generator, size: int) -> Colours:
    """A smooth map with a mean near 1, usually larger at the top."""
    depth = rng.uniform(0.6, 1.4, (3, 3)) + np.array([[0.3], [0], [-0.2]]) * rng.random()
    smooth = cv2.resize(depth, (size, size), interpolation=cv2.INTER_CUBIC)
    return smooth.astype(np.float32)[..., None]
