"""Counter-based Gaussian noise, computed on the device and identical across devices."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

# Of a 32-bit integer hash. The factors are under 2**31, so no product overflows 64 bits.
HASH_ROUNDS = ((16, 0x21F0AAAD), (15, 0x735A2D97))
UINT32_MASK = 2**32 - 1
MANTISSA_BITS = 23  # as many as float32 holds exactly, with a half added


class NoiseGenerator:
    """Each value is a hash of its row's seeds, the draw index and its position in the row.

    Torch's generators differ between devices, and CPU noise would need an upload at every step.
    """

    def __init__(
        self,
        seeds: Sequence[Sequence[int]],
        shape: tuple[int, ...],
        draw_count: int,
        device: torch.device,
    ) -> None:
        keys = np.array(
            [np.random.SeedSequence(row).generate_state(2 * draw_count) for row in seeds]
        )
        self.shape, self.device = (len(seeds), *shape), device
        self.row_keys: list[int] = keys[:, 0].tolist()
        self._keys = torch.from_numpy(keys.astype(np.int64)).to(device).view(-1, draw_count, 2)

    def sample_normal(self, draw_index: int) -> Tensor:
        offset, stride = self._keys[:, draw_index].split(1, dim=1)
        positions = torch.arange(math.prod(self.shape[1:]), device=self.device)
        bits = (positions * (stride | 1)).add_(offset).bitwise_and_(UINT32_MASK)
        for shift, factor in HASH_ROUNDS:
            bits.bitwise_xor_(bits >> shift).mul_(factor).bitwise_and_(UINT32_MASK)
        mantissas = (bits >> 32 - MANTISSA_BITS).float()
        uniform = mantissas.add_(0.5).mul_(2 ** (1 - MANTISSA_BITS)).sub_(1)
        return uniform.erfinv_().mul_(math.sqrt(2)).view(self.shape)
