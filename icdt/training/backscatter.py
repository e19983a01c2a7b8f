"""Train the backscatter network: `python -m icdt.training.backscatter DATA OUTPUT`."""

from argparse import ArgumentParser
from functools import cache
from pathlib import Path

import cv2
import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from icdt.datasets.random_tensors import BatchRandom
from icdt.datasets.samples import require_images
from icdt.datasets.synthetic_particles import add_particles, augment_scene
from icdt.device import DeviceConfig
from icdt.errors import InputError
from icdt.media.image import Pixels
from icdt.media.io.reader import read_srgb
from icdt.models.backscatter import BackscatterNetwork
from icdt.training.task import stack_images
from icdt.training.unet_loop import train_unet

STEPS, BATCH_SIZE, CROP_SIZE, LEARNING_RATE = 6000, 8, 96, 2e-3
# Sampling weights. Pictures taken in air have the fine texture that dive photos lack.
DIRECTORY_WEIGHTS = {
    "train/input": 5,
    "train/reference": 2,
    "uieb/train/input": 1,
    "uieb/train/reference": 1,
    "images/urban100": 0.3,
    "images/later_paintings": 0.7,
}
MSE_FLOOR = 1e-4  # 40 dB


class CropSampler:
    """Draws from torch's generator. Each image is decoded on first use."""

    def __init__(self, data_directory: Path) -> None:
        names = [name for name in DIRECTORY_WEIGHTS if (data_directory / name).is_dir()]
        if not names:
            raise InputError(f"{data_directory} has none of {', '.join(DIRECTORY_WEIGHTS)}.")
        paths = {name: require_images(data_directory / name) for name in names}
        self._paths = [path for name in names for path in paths[name]]
        self._weights = torch.tensor(
            [DIRECTORY_WEIGHTS[name] / len(paths[name]) for name in names for _ in paths[name]]
        )
        self._read_pixels = cache(read_srgb)

    def sample_crop(self) -> Pixels:
        pixels = self._read_pixels(self._paths[int(torch.multinomial(self._weights, 1))])
        zoom, top, left, mirror, rotation = torch.rand(5).tolist()
        side = min(round(CROP_SIZE * max(1, 3.5 * zoom - 1)), *pixels.shape[:2])
        top, left = int(top * (pixels.shape[0] - side)), int(left * (pixels.shape[1] - side))
        crop = pixels[top : top + side, left : left + side]
        crop = cv2.resize(crop, (CROP_SIZE, CROP_SIZE), interpolation=cv2.INTER_AREA)
        return np.rot90(crop[:, ::-1] if mirror < 0.5 else crop, max(0, int(8 * rotation) - 4))


def compute_loss(network: BackscatterNetwork, images: Tensor, hardware: DeviceConfig) -> Tensor:
    """The mean logarithm of each crop's error, as in PSNR, so that faint particles count."""
    random = BatchRandom(len(images), images.shape[2], images.device)
    degraded, clean = add_particles(augment_scene(images, random), random)
    with hardware.autocast():
        light = network(degraded)
    return ((degraded - light - clean).square().mean(dim=(1, 2, 3)) / MSE_FLOOR).log1p().mean()


def train_backscatter(
    data_directory: Path,
    output_directory: Path,
    steps: int = STEPS,
    batch_size: int = BATCH_SIZE,
    start: Path | None = None,
) -> None:
    torch.manual_seed(0)
    hardware, sampler = DeviceConfig.select_device(), CropSampler(data_directory)
    network = BackscatterNetwork()
    if start:
        network.load_state_dict(safetensors.torch.load_file(start))

    def compute_batch_loss() -> Tensor:
        crops = [sampler.sample_crop() for _ in range(batch_size)]
        return compute_loss(network, stack_images(crops, hardware.device) / 255, hardware)

    train_unet(network, compute_batch_loss, output_directory, steps, LEARNING_RATE, hardware)


if __name__ == "__main__":
    parser = ArgumentParser("python -m icdt.training.backscatter", description=__doc__)
    parser.add_argument("data_directory", type=Path, help=f"with {', '.join(DIRECTORY_WEIGHTS)}")
    parser.add_argument("output_directory", type=Path, help="a run in it is resumed")
    parser.add_argument("--steps", type=int, default=STEPS)
    parser.add_argument("--batch-size", type=int, default=BATCH_SIZE)
    parser.add_argument("--start", type=Path, help="a safetensors file of initial weights")
    train_backscatter(**vars(parser.parse_args()))
