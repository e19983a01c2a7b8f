"""The two terms of the hybrid loss of Nichol and Dhariwal (2021), for each sample of a batch."""

import math

import torch
from torch import Tensor

from icdt.diffusion.schedule import NoiseSchedule


def compute_simple_loss(
    prediction: Tensor, target: Tensor, loss_mask: Tensor, use_root: bool
) -> Tensor:
    """The mean square error where `loss_mask` is 1.

    With `use_root`, its square root, so that hard samples and noisy timesteps do not dominate.
    """
    error = _compute_masked_mean((prediction - target) ** 2, loss_mask)
    return (error + 1e-5).sqrt() if use_root else error


def compute_vlb_loss(
    schedule: NoiseSchedule,
    clean_sample: Tensor,
    pred_original_sample: Tensor,
    variance_weight: Tensor,
    timestep: Tensor,
    loss_mask: Tensor,
    stride: Tensor | int = 1,
) -> Tensor:
    """KL(q(x_{t-1} | x_t, x_0) || p(x_{t-1} | x_t)) in nats, or -log p(x_0 | x_1) at the end.

    `pred_original_sample` is the network's estimate of x_0. Only the variance is trained.
    """
    posterior = schedule.compute_posterior(timestep, stride)
    log_variance = posterior.interpolate_log_variance(variance_weight)
    log_variance = log_variance.maximum(posterior.min_log_variance - 5)
    precision = torch.exp(-log_variance)
    # The two means share their x_t part, so only the clean samples' difference is left.
    mean_difference = posterior.clean_weight * (clean_sample - pred_original_sample.detach())
    remaining_terms = torch.where(
        timestep[:, None, None, None] > 0,
        posterior.min_log_variance.exp() * precision - posterior.min_log_variance - 1,
        math.log(2 * math.pi),
    )
    divergence = 0.5 * (log_variance + mean_difference**2 * precision + remaining_terms)
    return _compute_masked_mean(divergence, loss_mask)


def _compute_masked_mean(values: Tensor, loss_mask: Tensor) -> Tensor:
    loss_mask = loss_mask.expand_as(values)
    return (values * loss_mask).sum(dim=(1, 2, 3)) / loss_mask.sum(dim=(1, 2, 3)).clamp(min=1)
