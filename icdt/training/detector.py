"""Train the damage detector: `python -m icdt.training.detector DATA OUTPUT`.

Point labels are simulated: first on the damage, and then on the network's errors at half size.
"""

from argparse import ArgumentParser
from collections import Counter
from collections.abc import Sequence
from itertools import cycle
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
import torch.nn.functional as F
from torch import Tensor

from icdt.damage.detector import (
    DamageNetwork,
    LabelBatch,
    apply_box_blur,
    build_inputs,
    compute_label_colours,
)
from icdt.datasets.murals import read_crack_masks, read_murals
from icdt.datasets.random_masks import generate_random_mask
from icdt.datasets.synthetic_damage import WallRandom, generate_walls
from icdt.device import DeviceConfig
from icdt.training.task import stack_images
from icdt.training.unet_loop import train_unet

STEPS, LEARNING_RATE = 3000, 2e-3
# (batch size, crop size), in turn. Large crops keep the network from relying on its padding.
BATCH_SHAPES = ((6, 128), (10, 64), (6, 128), (3, 192))
DISTANT_OFFSET = 1000.0  # in pixels
TRACED_MASK_SIZE, TRACED_MASK_COUNT = 256, 60
# Each directory's sampling weight (default 3). Real damage would be learned as paint.
DIRECTORY_WEIGHTS = {"ajanta": 0, "thai": 1, "faces": 2, "alpine": 2, "thangka": 6, "dunhuang": 6}
TEXTURE_DIRECTORIES = ("ajanta", "alpine", "song_ming")


def sample_positions(region: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """(B, count, 2) positions in `region`, likelier far from its edge, and their validity."""
    depth = apply_box_blur(apply_box_blur(apply_box_blur(region.float())))
    keys = (depth**8 * region / torch.empty_like(depth).exponential_()).flatten(1)
    best_keys, indices = keys.topk(count)
    width = region.shape[3]
    return torch.stack([indices // width, indices % width], dim=2), best_keys > 0


def compute_loss(
    network: DamageNetwork, wall: Tensor, masks: Sequence[Tensor], hardware: DeviceConfig
) -> Tensor:
    """Cross-entropy plus the soft IoU loss."""
    random = WallRandom(len(wall), wall.shape[2], wall.device)
    is_labelled = random.bernoulli(0.8)
    is_distractor = random.bernoulli(0.25) & is_labelled  # The second substrate is labelled paint.
    is_distant = random.bernoulli(0.4)  # In a large image, most labels are outside a given tile.
    target = masks[0] | masks[1] & ~is_distractor
    colours, batches = compute_label_colours(wall).permute(0, 2, 3, 1), []
    batch_indices = torch.arange(len(wall), device=wall.device)[:, None]

    def add_labels(
        region: Tensor, sign: int, count: int, rate: Tensor | float, is_always_distant: bool = False
    ) -> LabelBatch:
        positions, is_valid = sample_positions(region, count)
        is_kept = (random.uniform(0, 1, count) < rate * is_labelled).flatten(1) & is_valid
        label_colours = colours[batch_indices, positions[..., 0], positions[..., 1]]
        offsets = DISTANT_OFFSET * (is_distant | is_always_distant)[..., 0]
        batches.append((positions + offsets, label_colours, sign * is_kept))
        return LabelBatch(*(torch.cat(column, dim=1) for column in zip(*batches, strict=True)))

    def predict_logits(image: Tensor, labels: LabelBatch, coarse_logits: Tensor) -> Tensor:
        inputs = build_inputs(image, labels, coarse_logits)
        with hardware.autocast():
            return network(inputs)

    with torch.no_grad():
        rate, half_size = random.uniform(0, 1), F.avg_pool2d(wall, 2)
        add_labels(target, 1, 1, 0.9)
        add_labels(masks[1] & is_distractor, -1, 1, 1)
        # Damage elsewhere can have the colour of this crop's paint.
        add_labels(~target, 1, 1, 0.25, is_always_distant=True)
        add_labels(~target, -1, 2, 0.3 * rate)
        labels = add_labels(target, 1, 4, rate**2)
        labels = labels._replace(positions=labels.positions / 2)
        coarse_logits = predict_logits(half_size, labels, torch.zeros_like(half_size[:, :1]))
        coarse_logits = F.interpolate(coarse_logits, scale_factor=2, mode="bilinear")
        is_far = apply_box_blur(apply_box_blur(target.float())) == 0
        add_labels(target & (coarse_logits < 0), 1, 3, rate)
        labels = add_labels(is_far & (coarse_logits > 0), -1, 3, rate)
    logits, target = (
        predict_logits(wall, labels, coarse_logits * random.bernoulli(0.5)),
        target * 1.0,
    )
    intersection = (logits.sigmoid() * target).sum((1, 2, 3))
    union = (logits.sigmoid() + target).sum((1, 2, 3)) - intersection
    iou = ((intersection + 30) / (union + 30)).mean()
    return 4 * F.binary_cross_entropy_with_logits(logits, target) + 1 - iou


class WallSampler:
    def __init__(self, data_directory: Path, device: torch.device) -> None:
        self.rng, self.device = np.random.default_rng(0), device
        self.murals = read_murals(data_directory, "train")
        names = [mural.path.parent.name for mural in self.murals]
        counts = Counter(names)
        self.paint_weights = np.array([DIRECTORY_WEIGHTS.get(n, 3) / counts[n] for n in names])
        self.texture_weights = np.isin(names, TEXTURE_DIRECTORIES) + 0.01
        crack_masks = read_crack_masks(data_directory)
        self.traced_masks = [
            generate_random_mask("cracks", TRACED_MASK_SIZE, coverage, crack_masks, self.rng)
            for coverage in self.rng.uniform(0.1, 0.32, TRACED_MASK_COUNT)
        ]

    def sample_walls(self, batch_size: int, size: int) -> tuple[Tensor, list[Tensor]]:
        def sample_crops(weights: np.ndarray) -> Tensor:
            indices = self.rng.choice(len(weights), batch_size, p=weights / weights.sum())
            murals = [self.murals[index] for index in indices]
            crops = [mural.sample_crop(size, self.rng)[0] for mural in murals]
            return stack_images(crops, self.device) / 255

        top, left = self.rng.integers(TRACED_MASK_SIZE - size, size=2)
        traced_masks = [
            self.traced_masks[index][top : top + size, left : left + size, None]
            for index in self.rng.choice(TRACED_MASK_COUNT, batch_size)
        ]
        return generate_walls(
            sample_crops(self.paint_weights),
            sample_crops(self.texture_weights),
            stack_images(traced_masks, self.device).float(),
            WallRandom(batch_size, size, self.device),
        )


def train_detector(
    data_directory: Path, output_directory: Path, steps: int = STEPS, start: Path | None = None
) -> None:
    torch.manual_seed(0)
    hardware, network = DeviceConfig.select_device(), DamageNetwork()
    sampler, batch_shapes = WallSampler(data_directory, hardware.device), cycle(BATCH_SHAPES)
    if start:
        network.load_state_dict(safetensors.torch.load_file(start))

    def compute_batch_loss() -> Tensor:
        return compute_loss(network, *sampler.sample_walls(*next(batch_shapes)), hardware)

    train_unet(network, compute_batch_loss, output_directory, steps, LEARNING_RATE, hardware)


if __name__ == "__main__":
    parser = ArgumentParser("python -m icdt.training.detector", description=__doc__)
    parser.add_argument("data_directory", type=Path, help="murals, with a damage_masks folder")
    parser.add_argument("output_directory", type=Path, help="a run in it is resumed")
    parser.add_argument("--steps", type=int, default=STEPS)
    parser.add_argument("--start", type=Path, help="a safetensors file of initial weights")
    train_detector(**vars(parser.parse_args()))
