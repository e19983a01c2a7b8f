"""Immutable inputs of an explanation: one image, and all that determines its result."""

from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar, Literal

import cv2
import numpy as np

from icdt.editing.presentation.mural_recording import FillRecording
from icdt.editing.underwater.media_item import LoadedImage
from icdt.editing.underwater.retouching import NO_RETOUCHING, RetouchedPhoto, Retouching
from icdt.editing.view_state import ImageLayer
from icdt.engine import InferenceEngine
from icdt.geometry import Box
from icdt.media.image import Pixels, RasterImage
from icdt.mural import views
from icdt.mural.composite import CompositeImage
from icdt.mural.inpainter import Inpainter
from icdt.mural.inpainting.constraints import FillConstraints
from icdt.mural.inpainting.events import FillStep
from icdt.mural.masks.sparse_mask import SparseMask
from icdt.mural.options import InpaintingOptions
from icdt.mural.restoration import Fill, merge_fill_masks
from icdt.settings import SamplingConfig, StyleOptions

HOLE_BRUSH_FRACTION = 0.055  # the brush's width, relative to the image's longer side

Polyline = Sequence[tuple[float, float]]  # (x, y), as fractions of the width and height


@dataclass(frozen=True)
class UnderwaterInput:
    task: ClassVar[Literal["underwater"]] = "underwater"
    loaded_image: LoadedImage
    reference: ImageLayer | None
    engine: InferenceEngine
    sampling: SamplingConfig
    style: StyleOptions
    retouching: Retouching = NO_RETOUCHING

    @property
    def key(self) -> object:
        reference = self.reference and self.reference.version
        return self.image_id, reference, self.engine, self.sampling, self.style, self.retouching

    @property
    def image_id(self) -> str:
        return self.loaded_image.source.id

    @property
    def input_layer(self) -> ImageLayer:
        return self.loaded_image.source.layer

    @property
    def steps(self) -> int:
        return self.sampling.steps

    def iter_retouch(self) -> Generator[float, None, RetouchedPhoto]:
        return self.loaded_image.retoucher.iter_retouch(self.retouching, self.engine.device)

    def with_steps(self, steps: int) -> UnderwaterInput:
        return replace(self, sampling=replace(self.sampling, steps=steps))


@dataclass(frozen=True)
class MuralInput:
    task: ClassVar[Literal["mural"]] = "mural"
    image_id: str
    content_id: object  # identifies `composite`, the mask and `constraints`
    composite: CompositeImage
    reference: ImageLayer | None
    engine: InferenceEngine
    mask: SparseMask = field(default_factory=SparseMask)  # empty if there is no fill to explain
    constraints: FillConstraints = field(default_factory=FillConstraints)
    steps: int | None = None  # as requested; None is automatic
    seed: int = 0
    excluded_mask: SparseMask = field(default_factory=SparseMask)
    # The rest come from the mural tab. Without `recording`, `mask` has yet to be filled.
    recording: FillRecording | None = None
    fills: Sequence[Fill] = ()  # the run's regions, except those that were skipped or refilled
    displayed_layer: ImageLayer | None = None  # None if the tab has no fill
    is_filling: bool = False  # whether the tab is about to replace its result

    @cached_property
    def visible_mask(self) -> SparseMask:
        return merge_fill_masks(self.fills) if self.fills else self.mask

    @property
    def key(self) -> object:
        reference = self.reference and self.reference.version
        return self.content_id, reference, self.engine, self.steps, self.seed

    @property
    def input_layer(self) -> ImageLayer:
        return create_seamless_layer(("before", self.content_id), self.composite)

    @property
    def original_layer(self) -> ImageLayer:
        composite = CompositeImage(self.composite.image)
        return create_seamless_layer(("source", self.content_id), composite)

    def with_steps(self, steps: int) -> MuralInput:
        return replace(self, steps=steps)

    def iter_fill(
        self, steps: int | None, candidate_count: int = 1, *, trace: bool = False
    ) -> Iterator[FillStep]:
        guides, source = self.constraints.guides, self.constraints.source
        treatment = self.constraints.treatment
        mask = self.mask.to_dense_mask(self.composite.box.shape)
        options = InpaintingOptions(steps, self.seed, candidate_count, treatment=treatment)
        return Inpainter(self.engine, options).iter_fill(
            self.composite,
            mask,
            guides,
            source,
            self.excluded_mask,
            evidence=self.constraints.evidence,
            trace=trace,
        )

    def with_hole(self, strokes: Sequence[Polyline]) -> MuralInput:
        """The reference, or else the input, with `strokes` masked out."""
        intact_layer = self.reference or self.input_layer
        pixels = intact_layer.draw_full_image()
        hole, size = np.zeros(pixels.shape[:2], np.uint8), pixels.shape[1::-1]
        paths = [(np.array([line[0], *line]) * size).astype(np.int32) for line in strokes]
        cv2.polylines(hole, paths, False, (1,), max(1, round(HOLE_BRUSH_FRACTION * max(size))))
        return MuralInput(
            self.image_id,
            (intact_layer.version, strokes),
            CompositeImage(RasterImage(pixels * (1 - hole[..., None]))),
            ImageLayer.from_pixels(("intact", intact_layer.version), pixels),
            self.engine,
            SparseMask.from_mask(hole.view(bool)),
            steps=self.steps,
            seed=self.seed,
        )


ExplanationInput = UnderwaterInput | MuralInput


def create_seamless_layer(key: object, composite: CompositeImage) -> ImageLayer:
    def draw_region(box: Box, max_side: int) -> Pixels:
        return views.render_preview(composite, box, "seamless", max_side)

    return ImageLayer(key, composite.image.shape, draw_region)
