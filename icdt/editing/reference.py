"""The comparison with a reference, and its scores."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol

import cv2

from icdt.editing.controller import Controller, Job, JobPriority, JobSteps
from icdt.editing.source_image import SourceImage
from icdt.editing.temp_files import TempFile
from icdt.editing.view_state import OVERVIEW_SIDE, ImageLayer, LayerState, StateModel, ViewState
from icdt.errors import InputError
from icdt.evaluation.metrics import compute_psnr, compute_ssim
from icdt.media.image import Pixels

ASPECT_RATIO_TOLERANCE = 0.02


class ReferenceState(StateModel):
    name: str
    layer: LayerState | None
    scoring_side: int | None  # the long side at which scores are taken, if the image is reduced


class MetricsState(StateModel):
    """A value that is not finite is None."""

    psnr: float | None
    ssim: float | None


class ScoresState(StateModel):
    before: MetricsState | None = None
    after: MetricsState | None = None


class ReferenceOwner(Protocol):
    id: str
    reference: SourceImage | None


@dataclass(frozen=True)
class ComparisonPair:
    """The scored layers. `after` has no markup, and is None while it is out of date."""

    owner: ReferenceOwner
    before: ImageLayer
    after: ImageLayer | None
    on_reference_change: Callable[[], None] = lambda: None

    def set_reference(self, reference: SourceImage | None) -> None:
        if reference is not self.owner.reference:
            self.owner.reference = reference
            self.on_reference_change()


class ComparisonProvider(Protocol):
    def get_comparison(self) -> ComparisonPair | None: ...


def read_reference(file: TempFile, shape: tuple[int, int]) -> SourceImage:
    reference = SourceImage(file)
    height, width = reference.shape
    if abs(width * shape[0] / (height * shape[1]) - 1) > ASPECT_RATIO_TOLERANCE:
        raise InputError(
            f"{file.path.name} has other proportions than the picture, "
            "so it cannot be its reference."
        )
    return reference


class ReferenceController(Controller):
    def __init__(self, provider: ComparisonProvider) -> None:
        self._provider = provider
        self._pending_reference: tuple[ComparisonPair, TempFile] | None = None

    def set_reference(self, image_id: str, files: list[TempFile] | None = None) -> str | None:
        comparison = self._provider.get_comparison()
        if comparison is None or comparison.owner.id != image_id:
            raise InputError("The picture that this reference was for is not open.")
        self._pending_reference = (comparison, files[0]) if files else None
        if files:
            return None
        comparison.set_reference(None)
        return "The reference is removed."

    def get_next_job(self) -> Job | None:
        if self._pending_reference is None:
            return None
        comparison, file = self._pending_reference

        def run_job() -> JobSteps:
            reference = read_reference(file, comparison.before.shape)

            def apply_reference() -> str:
                self._pending_reference = None
                comparison.set_reference(reference)
                return f"Comparing with {file.path.name}."

            yield apply_reference

        def handle_abort(_: str | None) -> None:
            self._pending_reference = None

        return Job(file, "Opening the reference…", run_job, handle_abort, JobPriority.LOAD)

    def get_state(self, view_state: ViewState) -> ReferenceState | None:
        comparison = self._provider.get_comparison()
        if not (comparison and (reference := comparison.owner.reference)):
            return None
        layer = view_state.add_layer("reference", reference.layer)
        image_side = max(comparison.before.shape)
        side = min(image_side, max(reference.shape), OVERVIEW_SIDE)
        scoring_side = side if side < image_side else None
        return ReferenceState(name=reference.file.path.name, layer=layer, scoring_side=scoring_side)


class MetricsController(Controller):
    def __init__(self, provider: ComparisonProvider) -> None:
        self._provider = provider
        self._keys: dict[str, object] = {}  # of the layers that were scored, by side
        self._scores: dict[str, MetricsState | None] = {}

    def _iter_layer_pairs(self) -> Iterator[tuple[str, object, ImageLayer, ImageLayer]]:
        """Yield (side, cache key, layer, reference layer)."""
        comparison = self._provider.get_comparison()
        if comparison and comparison.owner.reference:
            reference = comparison.owner.reference.layer
            for side, layer in (("before", comparison.before), ("after", comparison.after)):
                if layer:
                    yield side, (layer.key, reference.key), layer, reference

    def get_next_job(self) -> Job | None:
        for side, key, layer, reference in self._iter_layer_pairs():
            if self._keys.get(side) != key:
                return self._create_job(side, key, layer, reference)
        return None

    def _create_job(self, side: str, key: object, layer: ImageLayer, reference: ImageLayer) -> Job:
        def store_scores(scores: MetricsState | None) -> None:
            self._keys[side], self._scores[side] = key, scores

        def run_job() -> JobSteps:
            pair = resize_to_smaller(layer, reference)
            yield 0.5
            values = compute_psnr(*pair), compute_ssim(*pair)
            psnr, ssim = (value if math.isfinite(value) else None for value in values)
            yield lambda: store_scores(MetricsState(psnr=psnr, ssim=ssim))

        return Job(
            (side, key), "Scoring…", run_job, lambda _: store_scores(None), JobPriority.BACKGROUND
        )

    def get_state(self) -> ScoresState:
        sides = [side for side, key, *_ in self._iter_layer_pairs() if self._keys.get(side) == key]
        return ScoresState(**{side: self._scores[side] for side in sides})


def resize_to_smaller(layer: ImageLayer, reference: ImageLayer) -> tuple[Pixels, Pixels]:
    """Enlarging either would count its missing detail as an error."""
    pair = layer.draw_full_image(), reference.draw_full_image()
    size = min(pixels.shape[1::-1] for pixels in pair)
    layer_pixels, reference_pixels = (
        cv2.resize(pixels, size, interpolation=cv2.INTER_AREA) for pixels in pair
    )
    return layer_pixels, reference_pixels
