"""The network's logits for one set of point labels, computed coarse to fine and on demand."""

from collections.abc import Sequence
from itertools import product

import cv2
import numpy as np
import torch
from numpy.typing import NDArray

from icdt.damage.colour_model import ColourModel
from icdt.damage.detector import DamageDetector, LabelBatch, build_inputs, compute_label_colours
from icdt.damage.point_labels import PointLabel
from icdt.damage.prior import predict_prior_logits
from icdt.damage.pyramid import COARSEST_LEVEL_SIZE, ImagePyramid, pad_to_multiple
from icdt.geometry import Box
from icdt.media.tensors import to_tensor
from icdt.mural.masks.sparse_mask import copy_overlap

FloatPlane = NDArray[np.float32]
TILE_SIZE, CONTEXT_SIZE = 352, 16
COARSEST_PRIOR_SIZE, COARSE_PRIOR_PENALTY = 600, 0.5


class LogitMap:
    """Tiles lie on a fixed grid and are cached, so a logit does not depend on the requested box."""

    def __init__(
        self, pyramid: ImagePyramid, detector: DamageDetector, point_labels: Sequence[PointLabel]
    ) -> None:
        self.pyramid, self.detector = pyramid, detector
        self._labels = _encode_labels(pyramid, point_labels, detector.hardware.device)
        self._has_damage_label = any(label.like for label in point_labels)
        self._colour_model = ColourModel(pyramid, point_labels) if point_labels else None
        self._tiles: dict[tuple[int, Box], NDArray[np.float16]] = {}

    def compute_logits(self, level: int, box: Box) -> FloatPlane:
        """`box` is in the pixels of `level`, and within its bounds."""
        level_box = Box.from_shape(self.pyramid.levels[level].shape)
        logits = np.empty(box.shape, np.float32)
        tops = range(box.top - box.top % TILE_SIZE, box.bottom, TILE_SIZE)
        lefts = range(box.left - box.left % TILE_SIZE, box.right, TILE_SIZE)
        for top, left in product(tops, lefts):
            tile = Box(top, left, top + TILE_SIZE, left + TILE_SIZE) & level_box
            if (level, tile) not in self._tiles:
                self._tiles[level, tile] = self._predict_tile(level, tile).astype(np.float16)
            copy_overlap(self._tiles[level, tile], tile, logits, box)
        return logits

    def upsample_logits(self, level: int, box: Box, factor: int) -> FloatPlane:
        """The logits of `level` enlarged by `factor`. `box` is in the enlarged pixels."""
        level_box = Box.from_shape(self.pyramid.levels[level].shape)
        source_box = box.downscale_by(factor).expand_by(2) & level_box
        logits = cv2.resize(self.compute_logits(level, source_box), None, fx=factor, fy=factor)
        return np.asarray(logits[box.get_relative_slices(source_box.scale_by(factor))], np.float32)

    def predict_box(
        self, level: int, box: Box, coarse_logits: FloatPlane | None = None
    ) -> FloatPlane:
        """One uncached pass of the network over `box`."""
        network, hardware = self.detector.network, self.detector.hardware
        if not self._has_damage_label:
            return self._predict_prior(level, box, coarse_logits)
        if coarse_logits is None:
            coarse_logits = np.zeros((box.shape[0], box.shape[1]), np.float32)
        positions = self._labels.positions
        positions = positions / self.pyramid.get_scale(level) - 0.5 - positions.new_tensor(box[:2])
        with hardware.handle_out_of_memory():
            pixels, coarse = (
                to_tensor(np.atleast_3d(pad_to_multiple(values, network.size_multiple)))
                .to(hardware.device)
                .contiguous()
                for values in (self.pyramid.levels[level][box.slices], coarse_logits)
            )
            inputs = build_inputs(pixels / 255, self._labels._replace(positions=positions), coarse)
            return network(inputs)[0, 0, : box.shape[0], : box.shape[1]].cpu().numpy()

    def refine_logits(self, logits: FloatPlane, level: int, box: Box) -> FloatPlane:
        if self._colour_model is None:
            return logits
        return self._colour_model.refine_logits(logits, level, box)

    def _predict_prior(self, level: int, box: Box, coarse_logits: FloatPlane | None) -> FloatPlane:
        detector = self.detector
        pixels = pad_to_multiple(self.pyramid.levels[level][box.slices], 16)
        with detector.hardware.handle_out_of_memory():
            logits = predict_prior_logits(detector.prior_network, pixels)
        logits = logits[Box.from_shape(box.shape).slices]
        if coarse_logits is None:
            return logits
        # Coarser levels resolve wider regions. They are eroded, as upsampling widens their margin.
        eroded = cv2.erode(coarse_logits, np.ones((9, 9), np.uint8))
        return np.asarray(np.maximum(logits, eroded - COARSE_PRIOR_PENALTY), np.float32)

    def _predict_tile(self, level: int, tile: Box) -> FloatPlane:
        levels = self.pyramid.levels
        box = tile.expand_by(CONTEXT_SIZE) & Box.from_shape(levels[level].shape)
        coarsest_size = COARSEST_LEVEL_SIZE if self._has_damage_label else COARSEST_PRIOR_SIZE
        is_coarsest = max(levels[level].shape[:2]) <= coarsest_size
        coarse_logits = None if is_coarsest else self.upsample_logits(level + 1, box, 2)
        logits = self.predict_box(level, box, coarse_logits)[tile.get_relative_slices(box)]
        # The coarser levels feed the network, which expects its own logits.
        return self.refine_logits(logits, level, tile) if level == 0 else logits


def _encode_labels(
    pyramid: ImagePyramid, point_labels: Sequence[PointLabel], device: torch.device
) -> LabelBatch:
    """Positions are pixel centres in the full-size image. The first entry is padding."""
    pixels, rows = pyramid.levels[0], [[0.0] * 6]
    for x, y, is_damage in point_labels:
        row, column = (int(value) // pyramid.downscale_factor for value in (y, x))
        box = Box(row, column, row + 1, column + 1).expand_by(1) & Box.from_shape(pixels.shape)
        colours = compute_label_colours(to_tensor(pixels[box.slices]) / 255)
        colour = colours[0, :, row - box.top, column - box.left].tolist()
        rows.append([int(y) + 0.5, int(x) + 0.5, *colour, 1 if is_damage else -1])
    table = torch.tensor([rows], device=device)
    return LabelBatch(table[..., :2], table[..., 2:5], table[..., 5])
