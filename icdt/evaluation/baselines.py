"""Classical inpainting baselines for evaluation. The product never falls back on one."""

from collections.abc import Callable

import cv2
import numpy as np
import torch

from icdt.evaluation.lpips import import_metrics_extra, to_image_batch
from icdt.media.image import Mask, Pixels, to_pixels
from icdt.mural.inpainting.window_batch import prefill_holes


def inpaint_pull_push(image: Pixels, mask: Mask) -> Pixels:
    """The pre-fill that the network starts from."""
    colours = prefill_holes(to_image_batch(image), torch.from_numpy(mask).float()[None, None])
    return to_pixels(colours[0].permute(1, 2, 0).numpy(), image.dtype)


def inpaint_telea(image: Pixels, mask: Mask) -> Pixels:
    return cv2.inpaint(image, mask.view(np.uint8), 3, cv2.INPAINT_TELEA)


def inpaint_patchmatch(image: Pixels, mask: Mask) -> Pixels:
    patch_match = import_metrics_extra("patchmatch.patch_match", "PatchMatch")
    filled = patch_match.inpaint(image, mask.view(np.uint8) * 255, patch_size=3)
    return np.where(mask[..., None], filled, image)


BASELINES: dict[str, Callable[..., Pixels]] = {
    "smooth": inpaint_pull_push,
    "telea": inpaint_telea,
    "patchmatch": inpaint_patchmatch,
}
