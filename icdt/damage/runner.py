"""Detect damage in whole images and files."""

from collections.abc import Generator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from icdt.damage.detector import DamageDetector
from icdt.damage.point_labels import iter_point_labels
from icdt.damage.pyramid import ImagePyramid
from icdt.damage.segmentation import DamageSegmenter
from icdt.errors import InputError
from icdt.media.image import Mask, RasterImage
from icdt.media.io.reader import read_image
from icdt.mural.condition.outlines import OUTLINE_SUFFIXES, write_outlines
from icdt.mural.condition.survey import ConditionSurvey
from icdt.mural.masks.io import read_mask, write_mask
from icdt.progress import WriteGenerator
from icdt.settings import check_range
from icdt.storage.output_guard import OutputGuard
from icdt.storage.serialisation import build_detection_fingerprint

PYRAMID_PROGRESS = 0.1  # the fraction of the run time spent on the pyramid

MASK_SUFFIXES = (".png", ".tif", ".tiff")


@dataclass(frozen=True)
class DetectionRunner:
    detector: DamageDetector
    sensitivity: float

    def __post_init__(self) -> None:
        check_range("Sensitivity", self.sensitivity, 0, 1)

    def iter_detect_image(
        self, image: RasterImage, like: Mask | None, unlike: Mask | None
    ) -> Generator[tuple[float, Mask]]:
        """Yields the fraction done and the partial mask. `unlike` takes precedence over `like`."""
        damage_mask = np.zeros(image.shape, bool)
        if like is not None:
            damage_mask |= like if unlike is None else like & ~unlike
        point_labels = [
            *iter_point_labels(damage_mask, True),
            *(() if unlike is None else iter_point_labels(unlike, False)),
        ]
        pyramid = ImagePyramid(image)
        for fraction in pyramid.iter_build_levels():
            yield PYRAMID_PROGRESS * fraction, damage_mask
        segmenter = DamageSegmenter(pyramid, self.detector, point_labels)
        for fraction, box, tile_mask in segmenter.iter_predict_tiles(self.sensitivity):
            damage_mask[box.slices] |= tile_mask
            yield PYRAMID_PROGRESS + (1 - PYRAMID_PROGRESS) * fraction, damage_mask
        if unlike is not None:
            damage_mask[unlike] = False
        yield 1.0, damage_mask

    def iter_detect_file(
        self, source: Path, like: Path | None, unlike: Path | None, target: Path, guard: OutputGuard
    ) -> WriteGenerator:
        is_outline = target.suffix.lower() in OUTLINE_SUFFIXES
        if not is_outline and target.suffix.lower() not in MASK_SUFFIXES:
            raise InputError(
                f"{target.name} could not hold a mask exactly: name a .png or .tif, "
                f"or for outlines one of {' '.join(OUTLINE_SUFFIXES)}."
            )
        fingerprint = build_detection_fingerprint(self, source, like, unlike)
        reservation = guard.reserve_output(target, fingerprint)
        if reservation.is_up_to_date:
            return []
        image = read_image(source)
        label_masks = (read_mask(path, image.shape) if path else None for path in (like, unlike))
        for fraction, damage_mask in self.iter_detect_image(image, *label_masks):  # noqa: B007
            yield fraction
        with guard.stage_output(reservation) as path:
            if is_outline:
                write_outlines(ConditionSurvey.from_mask(damage_mask, source.name), path)
            else:
                write_mask(damage_mask, path)
        return []
