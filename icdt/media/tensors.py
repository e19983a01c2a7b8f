"""Convert channels-last arrays to channels-first tensors."""

import numpy as np
import torch
from torch import Tensor


def to_tensor(values: np.ndarray) -> Tensor:
    """(H, W, C) or (B, H, W, C) -> (B, C, H, W), in the same memory."""
    planes = torch.from_numpy(values).movedim(-1, -3)
    return planes if planes.ndim == 4 else planes[None]
