"""The model's correction for one photo. Any style is derived from it without resampling."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from itertools import product

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from icdt.engine import InferenceEngine
from icdt.media.colour.spaces import ColourSpace, get_colour_space
from icdt.media.image import Colours, RasterImage, to_colours
from icdt.media.tensors import to_tensor
from icdt.progress import run_to_completion
from icdt.settings import LOOKS, NormalisedPoint, SamplingConfig, StyleOptions
from icdt.underwater.codec import ThumbnailResidualCodec, create_codec, make_thumbnail
from icdt.underwater.colour_transform import ColourTransform
from icdt.underwater.controls import apply_style
from icdt.underwater.dehaze import apply_dehaze, estimate_dehaze
from icdt.underwater.gamut import get_converter
from icdt.underwater.grid import (
    GRID_SIZE,
    apply_grid,
    compose_with_matrix,
    create_identity_grid,
    fit_grid,
    sample_grid,
)
from icdt.underwater.hdr_exposure import limit_exposure
from icdt.underwater.matching import MatchedGrid, decode_look, encode_look
from icdt.underwater.residual_cast import estimate_cast_matrix
from icdt.underwater.tone_curve import LINEAR_CURVE, estimate_white_point
from icdt.underwater.water_mask import estimate_water_mask

MAX_SAMPLE_SIZE = 512  # larger photos are subsampled to this many pixels per side
VARIATION_STEPS = 8
EYEDROPPER_RADIUS = 0.006  # as a fraction of the side
MAX_GAMUT_SHIFT = 10 / 255  # the largest RMS difference from the preview that retention may cause
# The correction fades in between these mean changes, so that a photo taken in air is left alone.
ZERO_STRENGTH_DELTA, FULL_STRENGTH_DELTA = 0.01, 0.03
BLANK_STD_THRESHOLD = 0.015  # an image with a lower standard deviation is nearly blank


@dataclass(frozen=True)
class DownsampledImage:
    """The input of the model and the controls. Each tensor is (1, 3, side, side)."""

    condition: Tensor  # in sRGB
    point_samples: Tensor  # single pixels in sRGB, which keep the contrast that averaging loses
    colour_space: ColourSpace  # the file's
    sampled_colours: Colours  # in sRGB, for the eyedropper and for models with larger inputs
    is_monochrome: bool
    hdr_transfer: int | None  # PQ or HLG

    @classmethod
    def from_image(cls, image: RasterImage) -> DownsampledImage:
        height, width = image.shape
        size = (min(width, MAX_SAMPLE_SIZE), min(height, MAX_SAMPLE_SIZE))
        sampled = cv2.resize(image.pixels, size, interpolation=cv2.INTER_NEAREST_EXACT)
        space, cicp = get_colour_space(image.metadata.icc), image.metadata.cicp
        srgb = sampled if space.is_srgb else get_converter(space, sampled.dtype).to_srgb(sampled)
        colours = to_colours(srgb)
        if image.alpha is not None:
            # Transparent pixels are often black, and would be mistaken for shadow.
            is_visible = cv2.resize(image.alpha, size, interpolation=cv2.INTER_NEAREST_EXACT) > 0
            if is_visible.any():
                colours[~is_visible] = colours[is_visible].mean(axis=0)
                sampled[~is_visible] = 0
        condition_size = ThumbnailResidualCodec.image_size
        return cls(
            _resize_to_tensor(colours, condition_size, cv2.INTER_AREA),
            _resize_to_tensor(colours, condition_size, cv2.INTER_NEAREST_EXACT),
            space,
            colours,
            all(np.array_equal(sampled[..., 0], sampled[..., index]) for index in (1, 2)),
            cicp.transfer if cicp and cicp.is_hdr else None,
        )

    @cached_property
    def water_mask(self) -> Tensor:
        return estimate_water_mask(self.condition)

    def get_mean_colour(self, point: NormalisedPoint) -> Tensor:
        """The mean around `point`, in sRGB, as (1, 3, 1, 1)."""
        rows, columns = (
            slice(
                max(0, int((position - EYEDROPPER_RADIUS) * size)),
                int((position + EYEDROPPER_RADIUS) * size) + 1,
            )
            for position, size in zip((point.y, point.x), self.sampled_colours.shape, strict=False)
        )
        patch = to_tensor(self.sampled_colours[rows, columns]).contiguous()
        return patch.mean(dim=(2, 3), keepdim=True)

    def resize_to_square(self, size: int) -> Tensor:
        if size == self.condition.shape[-1]:
            return self.condition
        return _resize_to_tensor(self.sampled_colours, size, cv2.INTER_AREA)


@dataclass(frozen=True)
class ColourCorrection:
    downsampled: DownsampledImage
    looks: Sequence[str]
    decode_sample: Callable[[], Tensor]  # lazy, because a VAE costs as much as 100 steps

    @cached_property
    def grids(self) -> dict[str, Tensor]:
        """By look, in sRGB."""
        image = self.downsampled.condition
        targets = make_thumbnail(self.decode_sample()).expand(len(self.looks), -1, -1, -1)
        grids = fit_grid(make_thumbnail(image).expand_as(targets), targets)
        grids = _attenuate_grids(grids, image, self.downsampled.water_mask)
        return dict(zip(self.looks, grids.split(1), strict=True))

    def encode_look(self, look: str) -> str:
        """The value of `StyleOptions.match` that gives other photos this correction."""
        return encode_look(self.grids[look], self.downsampled.point_samples)

    def get_base_grid(self, style: StyleOptions) -> Tensor:
        """The correction before any control: the photo's own, or the matched one."""
        if style.match is None:
            return self.grids[style.look]
        return self._match_look(style.match, style.look).grid

    def get_match_warnings(self, style: StyleOptions) -> list[str]:
        if style.match is None or self._match_look(style.match, style.look).is_related:
            return []
        return ["Its colours are too far from the matched photo's, so it keeps its own correction."]

    def resolve_dehaze(self, style: StyleOptions) -> StyleOptions:
        if style.dehaze is not None:
            return style
        amount = estimate_dehaze(self.get_base_grid(style), self.downsampled.point_samples)
        return replace(style, dehaze=self.scale_auto_amount(style, amount))

    def scale_auto_amount(self, style: StyleOptions, amount: float) -> float:
        """Auto fades out with the correction, so that it leaves a photo taken in air alone."""
        image = self.downsampled.condition
        mean_delta = float((apply_grid(self.get_base_grid(style), image) - image).abs().mean())
        return round(amount * min(mean_delta / FULL_STRENGTH_DELTA, 1), 2)

    def apply_grey_point(self, style: StyleOptions, point: NormalisedPoint) -> StyleOptions:
        """The eyedropper: `style`, balanced so that `point` is grey before warmth and tint."""
        base = StyleOptions(style.look, water=style.water, dehaze=style.dehaze, match=style.match)
        grid = self._build_transform(base).grid
        original = self.downsampled.get_mean_colour(point)
        corrected = apply_grid(sample_grid(grid, point.x, point.y), original)
        colours = torch.cat([original, corrected]).flatten().tolist()
        return replace(style, balance=(*colours, float(min(style.strength, 1) or 1)))

    def get_display_transform(self, style: StyleOptions) -> ColourTransform:
        """The transform for an sRGB copy of the photo."""
        transform, downsampled = self._build_transform(style), self.downsampled
        if downsampled.hdr_transfer is None:
            return transform
        return limit_exposure(
            transform,
            downsampled.point_samples,
            downsampled.colour_space,
            downsampled.hdr_transfer,
            style.effective_stops,
        )

    def get_native_transform(self, style: StyleOptions) -> ColourTransform:
        """The equivalent of `get_display_transform` in the photo's own colour space."""
        if style.strength == 0:
            return ColourTransform.create_identity()
        transform, downsampled = self.get_display_transform(style), self.downsampled
        if downsampled.colour_space.is_srgb or (
            transform.curve == LINEAR_CURVE and transform.grid.equal(create_identity_grid())
        ):
            return transform
        retention = _compute_gamut_retention(transform, downsampled.point_samples)
        return replace(transform, space=downsampled.colour_space, gamut_retention=retention)

    def _build_transform(self, style: StyleOptions) -> ColourTransform:
        image, grid = self.downsampled, self.get_base_grid(style)
        if style.dehaze is None:
            grid = compose_with_matrix(grid, self._estimate_cast_matrix(style))
        if dehaze := self.resolve_dehaze(style).dehaze:
            grid = apply_dehaze(grid, image.point_samples, image.water_mask, dehaze)
        transform = apply_style(grid, image.condition, image.water_mask, style)
        grid, samples = transform.grid, image.point_samples
        if image.is_monochrome:
            grid = compose_with_matrix(grid, torch.full((3, 3), 1 / 3))
        white_point = estimate_white_point(samples, apply_grid(grid, samples))
        return ColourTransform(grid, transform.curve._replace(white_point=white_point))

    def _estimate_cast_matrix(self, style: StyleOptions) -> Tensor:
        """Matched photos share the reference's matrix, so that they keep one look."""
        if style.match is not None and self._match_look(style.match, style.look).is_related:
            return decode_look(style.match).cast_matrix
        image = self.downsampled
        corrected = apply_grid(self.grids[style.look], image.condition)
        return estimate_cast_matrix(image.condition, corrected, image.water_mask)

    def _match_look(self, match: str, look: str) -> MatchedGrid:
        if (match, look) not in self._matched_grids:
            image = self.downsampled
            matched = decode_look(match).fit_grid(image.point_samples, self.grids[look])
            grid = _suppress_water_noise(matched.grid, image.condition, image.water_mask)
            self._matched_grids[match, look] = matched._replace(grid=grid)
        return self._matched_grids[match, look]

    @cached_property
    def _matched_grids(self) -> dict[tuple[str, str], MatchedGrid]:
        return {}


def _suppress_water_noise(grids: Tensor, images: Tensor, water_mask: Tensor) -> Tensor:
    """Red is rebuilt with large gains, which would amplify JPEG blocks in open water."""
    denoised_grids = fit_grid(images, apply_grid(grids, images), suppress_noise=True)
    return grids.lerp(denoised_grids, F.adaptive_max_pool2d(water_mask, GRID_SIZE))


def _attenuate_grids(grids: Tensor, image: Tensor, water_mask: Tensor) -> Tensor:
    """Weaken the corrections of one `image` in open water, and if it is already good or blank."""
    images = image.expand(len(grids), -1, -1, -1)
    results = apply_grid(grids, images)
    grids = _suppress_water_noise(grids, images, water_mask)
    mean_delta = (results.clamp(0, 1) - images).abs().mean(dim=(1, 2, 3), keepdim=True)
    delta_weight = (mean_delta - ZERO_STRENGTH_DELTA) / (FULL_STRENGTH_DELTA - ZERO_STRENGTH_DELTA)
    # The model mistakes a blank frame for haze.
    contrast_weight = (image.std(dim=(2, 3)).max() / BLANK_STD_THRESHOLD).clamp(max=1)
    return create_identity_grid().lerp(grids, delta_weight.clamp(0, 1) * contrast_weight)


def _compute_gamut_retention(transform: ColourTransform, point_samples: Tensor) -> float:
    """1 if `transform` keeps the faces of the sRGB cube fixed, falling to 0 as it moves them.

    Underwater cyan has negative red in sRGB. If kept, that would cancel the red that is added.
    One value serves the whole photo: one per pixel would draw contours in open water.
    """
    shifts = []
    for channel, bound in product(range(3), (0, 1)):
        face = point_samples.index_fill(1, torch.tensor([channel]), bound)
        shift = (transform.apply_to_tensor(face) - face)[:, channel]
        shifts.append(float(shift.square().mean().sqrt()))
    return max(0, 1 - (max(shifts) / MAX_GAMUT_SHIFT) ** 2)


def iter_batch_corrections(
    engine: InferenceEngine,
    images: Sequence[DownsampledImage],
    samplings: Sequence[SamplingConfig],
    looks: Sequence[str],
) -> Iterator[list[ColourCorrection]]:
    """Each photo's correction at every step. `samplings` differ only in their seeds."""

    def decode_sample(condition: Tensor, sample: Tensor, is_last: bool) -> Tensor:
        decode = codec.decode_sample if is_last else codec.preview_sample
        with engine.device_config.handle_out_of_memory():
            return decode(condition, sample).cpu()

    with engine.device_config.handle_out_of_memory():
        codec, device = create_codec(engine), engine.device
        size, shape, steps = codec.image_size, engine.network.sample_shape, samplings[0].steps
        conditions = [
            codec.prepare_condition(
                image.resize_to_square(size).to(device), image.point_samples.to(device), looks
            )
            for image in images
        ]
        look_count, batch_size = len(conditions[0]), engine.device_config.get_image_batch_size(size)
        batch_iterators = []
        for start in range(0, len(images), batch_size):
            batch = slice(start, start + batch_size)
            seeds = [(sampling.seed, 0) for sampling in samplings[batch] for _ in range(look_count)]
            condition = torch.cat(conditions[batch])
            batch_iterators.append(engine.iter_predictions(condition, shape, steps, seeds))
        for step, batches in enumerate(zip(*batch_iterators, strict=True), start=1):
            samples = (sample for batch in batches for sample in batch.split(look_count))
            is_last = step == steps
            yield [
                ColourCorrection(
                    image, looks, cache(partial(decode_sample, condition, sample, is_last))
                )
                for image, condition, sample in zip(images, conditions, samples, strict=True)
            ]


def iter_corrections(
    engine: InferenceEngine,
    downsampled: DownsampledImage,
    sampling: SamplingConfig,
    looks: Sequence[str] = LOOKS,
) -> Iterator[ColourCorrection]:
    """Several looks are sampled together, so that the page can switch between them at once."""
    steps = iter_batch_corrections(engine, [downsampled], [sampling], looks)
    return (correction for (correction,) in steps)


def predict_correction(
    engine: InferenceEngine,
    downsampled: DownsampledImage,
    sampling: SamplingConfig,
    looks: Sequence[str] = LOOKS,
) -> ColourCorrection:
    return run_to_completion(iter_corrections(engine, downsampled, sampling, looks))


def _resize_to_tensor(colours: Colours, size: int, interpolation: int) -> Tensor:
    return to_tensor(cv2.resize(colours, (size, size), interpolation=interpolation)).contiguous()
