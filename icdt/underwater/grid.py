"""A smooth grid of affine colour transforms: fitted on thumbnails, applied at any size.

A grid is (B, 12, rows, columns): for each cell, a 3x4 matrix on (red, green, blue, 1) in [0, 1].
"""

import torch
import torch.nn.functional as F
from torch import Tensor

GRID_SIZE = 16
WINDOW_STD = 1.5 / 32  # the standard deviation of a cell's Gaussian window, relative to the side
RIDGE = 1e-4
NOISE_VARIANCE = 6e-4  # about six 8-bit levels of standard deviation


def _compute_window_weights(size: int, device: torch.device) -> Tensor:
    pixel_centres = (torch.arange(size, device=device) + 0.5) / size
    cell_centres = (torch.arange(GRID_SIZE, device=device) + 0.5) / GRID_SIZE
    return torch.softmax(-0.5 * ((cell_centres[:, None] - pixel_centres) / WINDOW_STD) ** 2, dim=1)


def fit_grid(source: Tensor, target: Tensor, suppress_noise: bool = False) -> Tensor:
    """The grid that best turns `source` into `target`, both (B, 3, H, W).

    A cell with too few distinct colours falls back to the global transform, which in turn falls
    back to unchanged contrast. With `suppress_noise`, such a cell leaves small differences
    unchanged, so that noise is not amplified into colour.
    """
    row_weights = _compute_window_weights(source.shape[2], source.device)
    column_weights = _compute_window_weights(source.shape[3], source.device)
    delta = target - source

    def compute_local_mean(values: Tensor) -> Tensor:
        return (row_weights @ values @ column_weights.T).movedim((-2, -1), (1, 2))

    def compute_global_mean(values: Tensor) -> Tensor:
        return values.mean(dim=(-2, -1))[:, None, None]

    squares = source[:, :, None] * source[:, None]
    products = delta[:, :, None] * source[:, None]
    identity = torch.eye(3, device=source.device)
    slope = torch.zeros_like(identity)
    passes = (
        [(compute_local_mean, NOISE_VARIANCE)]
        if suppress_noise
        else [(compute_global_mean, RIDGE / 10), (compute_local_mean, RIDGE)]
    )
    for compute_mean, ridge in passes:
        mean_colour, mean_delta = compute_mean(source)[..., None], compute_mean(delta)[..., None]
        covariance = compute_mean(squares) - mean_colour * mean_colour.mT + ridge * identity
        cross_covariance = compute_mean(products) - mean_delta * mean_colour.mT + ridge * slope
        slope = cross_covariance @ torch.linalg.inv(covariance)
    matrices = torch.cat([identity + slope, mean_delta - slope @ mean_colour], dim=-1)
    return matrices.flatten(3).permute(0, 3, 1, 2)


def apply_grid(grid: Tensor, image: Tensor) -> Tensor:
    """Apply grids to small images (B, 3, H, W), differentiably and without clipping."""
    matrices = F.interpolate(grid, image.shape[2:], mode="bilinear").unflatten(1, (3, 4))
    return (matrices[:, :, :3] * image[:, None]).sum(dim=2) + matrices[:, :, 3]


def sample_grid(grid: Tensor, x: float, y: float) -> Tensor:
    """The one matrix at these fractions of the width and height, as a grid of one cell."""
    position = grid.new_tensor([[[[2 * x - 1, 2 * y - 1]]]])
    return F.grid_sample(grid, position, padding_mode="border", align_corners=False)


def create_identity_grid() -> Tensor:
    return torch.eye(3, 4).view(1, 12, 1, 1).expand(1, 12, GRID_SIZE, GRID_SIZE)


def compose_with_matrix(grid: Tensor, matrix: Tensor) -> Tensor:
    """The grid that applies `grid`, then one 3x3 matrix to the whole image."""
    return (matrix @ grid.reshape(len(grid), 3, -1)).reshape(grid.shape)
