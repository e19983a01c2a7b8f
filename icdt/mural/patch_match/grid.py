"""The target positions of patches over a hole: squares that overlap by half."""

import torch
import torch.nn.functional as F
from torch import Tensor

from icdt.mural.patch_match.bank import gather_patches

NEIGHBOUR_OFFSETS = ((0, 1), (1, 0), (0, -1), (-1, 0), (0, 2), (2, 0), (0, -2), (-2, 0))


class PatchGrid:
    """Covers an (H, W) `target_mask`. Images are (H, W, C), and patches (N, size, size, C)."""

    def __init__(self, target_mask: Tensor, patch_size: int, shift: int) -> None:
        self.patch_size, self.stride, self._shape = patch_size, patch_size // 2, target_mask.shape
        self._margin = self.stride + shift % self.stride
        is_needed = F.max_pool2d(
            self._pad_image(target_mask[..., None])[None, ..., 0], patch_size, self.stride
        )[0]
        self.nodes = is_needed.nonzero()
        self.positions = self.nodes * self.stride - self._margin  # of their top left corners
        indices = torch.arange(len(self.nodes), device=target_mask.device)
        self._node_indices = torch.full_like(is_needed, -1, dtype=torch.long)
        self._node_indices[tuple(self.nodes.T)] = indices
        neighbour_nodes = self.nodes[:, None] + 2 + self.nodes.new_tensor(NEIGHBOUR_OFFSETS)
        neighbours = F.pad(self._node_indices, (2,) * 4, value=-1)[neighbour_nodes.unbind(dim=2)]
        self.neighbours = neighbours.where(neighbours >= 0, indices[:, None])

    def _pad_image(self, image: Tensor) -> Tensor:
        bottom_padding, right_padding = (
            self.stride + -(extent + self._margin) % self.stride for extent in self._shape
        )
        return F.pad(image, (0, 0, self._margin, right_padding, self._margin, bottom_padding))

    def extract_patches(self, image: Tensor) -> Tensor:
        """Return the pixels under each patch, padded with zeros."""
        padded, (rows, columns) = self._pad_image(image), (self.nodes * self.stride).T
        return gather_patches(padded, rows * padded.shape[1] + columns, self.patch_size)

    def accumulate_patches(self, patches: Tensor) -> Tensor:
        """Quarter by quarter, as a scatter's sums would differ from run to run on a GPU."""
        (rows, columns), stride = self.nodes.T, self.stride
        row_count, column_count = (count + 1 for count in self._node_indices.shape)
        image = patches.new_zeros(row_count, stride, column_count, stride, patches.shape[3])
        quarters = patches.unflatten(2, (2, stride)).unflatten(1, (2, stride))
        for row_offset, column_offset in ((0, 0), (0, 1), (1, 0), (1, 1)):
            image[rows + row_offset, :, columns + column_offset] += quarters[
                :, row_offset, :, column_offset
            ]
        image = image.flatten(2, 3).flatten(0, 1)[self._margin :, self._margin :]
        return image[: self._shape[0], : self._shape[1]]

    def find_nearest_patches(self, points: Tensor) -> Tensor:
        """The patch whose centre is nearest to each (row, column), or else the first patch."""
        nodes = ((points + self._margin) / self.stride - 1).round().long().clamp(min=0)
        nodes = nodes.minimum(nodes.new_tensor(self._node_indices.shape) - 1)
        return self._node_indices[tuple(nodes.T)].clamp(min=0)
