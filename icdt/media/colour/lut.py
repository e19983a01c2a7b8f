"""Fit a 3D look-up table to pairs of colours, and write it in Adobe's .cube format.

A table is (SIZE, SIZE, SIZE, 3), indexed by blue, green and red. Colours are (N, 3), from 0 to 1.
"""

from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from icdt.media.io.atomic import write_atomically

LUT_SIZE = 33
RIDGE = 1e-5
# In table entries. Smaller values would turn spatial differences into colour banding.
BLUR_SIGMAS = (8, 8, 4, 4, 4, 2, 2, 2, 2, 1.2, 1.2, 1.2)
MIN_SAMPLE_DENSITY = 1e-4  # An entry with a smaller fraction of the samples is corrected less.


def fit_lut(source_colours: Tensor, target_colours: Tensor) -> Tensor:
    """Fit an affine map, which extrapolates to unseen colours, then coarse-to-fine residuals."""
    indices = torch.arange(LUT_SIZE, dtype=torch.float32)
    grid = torch.meshgrid(indices, indices, indices, indexing="ij")
    identity_table = torch.stack(grid[::-1], 3) / (LUT_SIZE - 1)
    terms = F.pad(source_colours, (0, 1), value=1.0).double()
    gram_matrix = terms.T @ terms + RIDGE * len(terms) * torch.eye(4)
    offsets = (target_colours - source_colours).double()
    affine = torch.linalg.solve(gram_matrix, terms.T @ offsets).float()
    table = (identity_table + F.pad(identity_table, (0, 1), value=1.0) @ affine).clamp(0, 1)
    strides = torch.tensor([1, LUT_SIZE, LUT_SIZE**2])
    nearest = (source_colours * (LUT_SIZE - 1)).round().long() @ strides
    for sigma in BLUR_SIGMAS:
        errors = F.pad(target_colours - apply_lut(table, source_colours), (0, 1), value=1.0)
        sums = torch.zeros(LUT_SIZE**3, 4).index_add(0, nearest, errors / len(source_colours))
        sums = sums.view(LUT_SIZE, LUT_SIZE, LUT_SIZE, 4)
        weights = torch.exp(-0.5 * (((indices[:, None] - indices) / sigma) ** 2).clamp(max=40))
        for _ in range(3):
            sums = torch.tensordot(weights, sums, dims=([1], [2]))
        table = (table + sums[..., :3] / (sums[..., 3:] + MIN_SAMPLE_DENSITY)).clamp(0, 1)
    return table


def apply_lut(table: Tensor, colours: Tensor) -> Tensor:
    coordinates = (2 * colours - 1)[None, None, None]
    return F.grid_sample(table.movedim(3, 0)[None], coordinates, align_corners=True)[0, :, 0, 0].T


def write_cube_file(table: Tensor, path: Path, comment: str) -> None:
    header = f'TITLE "icdt"\n# {comment}\nLUT_3D_SIZE {LUT_SIZE}'
    with write_atomically(path) as temp_path:
        np.savetxt(temp_path, table.reshape(-1, 3).numpy(), "%.6f", header=header, comments="")
