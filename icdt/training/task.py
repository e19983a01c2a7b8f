"""The interface between the training loop and a task."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from icdt.datasets.samples import EvaluationSample
from icdt.engine import InferenceEngine
from icdt.evaluation.scoring import EvaluationResult, evaluate_method
from icdt.media.image import Pixels
from icdt.media.tensors import to_tensor


@dataclass
class TrainingBatch:
    condition: Tensor
    clean_sample: Tensor
    loss_mask: Tensor  # 1 where the loss applies
    loss_inputs: dict[str, Tensor] = field(default_factory=dict)  # for `compute_image_loss`


class TrainingTask(Protocol):
    validation_samples: Sequence[EvaluationSample] = ()
    validation_metrics: Sequence[str] = ()  # in addition to PSNR and SSIM

    def sample_data(self, batch_size: int, progress: float, rng: np.random.Generator, /) -> Any:
        """The CPU stage of a batch, which a data loader worker may run."""

    def prepare_batch(self, sampled_data: Any, rng: np.random.Generator, /) -> TrainingBatch:
        """The device stage, which continues with the same `rng`."""

    def predict_sample(self, engine: InferenceEngine, sample: EvaluationSample) -> Pixels: ...

    def compute_image_loss(self, batch: TrainingBatch, estimate: Tensor, progress: float) -> Tensor:
        """A loss on the image decoded from `estimate`, the predicted clean sample."""
        return estimate.new_zeros(())

    def run_validation(self, engine: InferenceEngine) -> EvaluationResult | None:
        method, samples = partial(self.predict_sample, engine), self.validation_samples
        return evaluate_method(method, samples, self.validation_metrics) if samples else None

    def state_dict(self) -> dict[str, Any]:
        """The task's own trainable state, which a resumed run needs."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        return None


def stack_images(images: list[np.ndarray], device: torch.device) -> Tensor:
    return to_tensor(np.stack(images)).to(device).contiguous()
