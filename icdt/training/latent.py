"""Training pairs for the published ICDT: VAE latents, cached on disk."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from accelerate import PartialState
from pydantic import ConfigDict, NonNegativeInt, PositiveInt, with_config
from torch import Tensor
from tqdm import tqdm

from icdt.datasets.pairs import ImagePair, find_pairs, read_validation_pairs
from icdt.datasets.samples import EvaluationSample, subsample_evenly
from icdt.engine import InferenceEngine
from icdt.evaluation.methods import predict_raw_output
from icdt.media.image import Pixels, to_colours
from icdt.media.io.atomic import write_atomically
from icdt.models.vae import VAE
from icdt.settings import StyleOptions
from icdt.training.task import TrainingBatch, TrainingTask, stack_images
from icdt.underwater.enhancer import EnhancementOptions


@with_config(ConfigDict(extra="forbid"))
@dataclass(frozen=True)
class LatentDataConfig:
    """See docs/training.md."""

    flips: bool = True
    most_pairs: PositiveInt | None = None
    max_shift: NonNegativeInt = 0


class LatentTask(TrainingTask):
    def __init__(
        self,
        data_directory: Path,
        data_config: LatentDataConfig,
        vae: VAE,
        image_size: int,
        cache_directory: Path,
        validation_count: int,
    ) -> None:
        self.vae, self.size, self.flips = vae, image_size, data_config.flips
        self.cache_directory, self.max_shift = cache_directory, data_config.max_shift
        pairs = subsample_evenly(find_pairs(data_directory, "train"), data_config.most_pairs)
        self.validation_samples = read_validation_pairs(data_directory, validation_count)
        processes = PartialState()
        shard = pairs[processes.process_index :: processes.num_processes]
        for pair in tqdm(shard, "Encoding", unit="pair", disable=not processes.is_main_process):
            self._load_latent_moments(pair)
        processes.wait_for_everyone()
        # (pair, flip, photo or reference, mean or std, C, H, W)
        self.latents = torch.stack([self._load_latent_moments(pair) for pair in pairs])

    def _load_latent_moments(self, pair: ImagePair) -> Tensor:
        """The cache key is a content hash, so an edited image or another VAE is encoded again."""
        key = hashlib.sha256(f"{self.vae.sha256} {self.size} {self.flips}".encode())
        for image_path in pair:
            key.update(hashlib.sha256(image_path.read_bytes()).digest())
        path = self.cache_directory / f"{key.hexdigest()}.safetensors"
        if not path.exists():
            sample = pair.read_sample(self.size)
            pair_colours = [to_colours(sample.degraded), to_colours(sample.reference)]
            images = stack_images(pair_colours, self.vae.hardware.device)
            views = [images, images.flip(3)][: 1 + self.flips]
            moments = torch.stack([torch.stack(self.vae.encode(view), dim=1) for view in views])
            with write_atomically(path) as temp_path:
                temp_path.write_bytes(safetensors.torch.save({"moments": moments.half().cpu()}))
        return safetensors.torch.load(path.read_bytes())["moments"]

    def sample_data(self, batch_size: int, progress: float, rng: np.random.Generator) -> Tensor:
        pairs, flips = (rng.integers(count, size=batch_size) for count in self.latents.shape[:2])
        moments = self.latents[pairs, flips].float()
        if self.max_shift:  # Other patch boundaries make other tokens, without encoding again.
            shifts = rng.integers(-self.max_shift, self.max_shift + 1, size=2)
            moments = moments.roll(shifts.tolist(), (-2, -1))
        mean, std = moments.unbind(2)
        return mean + std * torch.from_numpy(rng.standard_normal(mean.shape, np.float32))

    def prepare_batch(self, sampled_data: Tensor, rng: np.random.Generator) -> TrainingBatch:
        condition, clean = sampled_data.to(self.vae.hardware.device).unbind(1)
        return TrainingBatch(condition, clean, torch.ones_like(clean))

    def predict_sample(self, engine: InferenceEngine, sample: EvaluationSample) -> Pixels:
        return predict_raw_output(engine, EnhancementOptions(style=StyleOptions("natural")), sample)
