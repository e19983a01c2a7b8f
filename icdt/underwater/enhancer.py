"""The options of an enhancement, and the entry point that applies them to arrays and files."""

import shutil
from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from icdt.engine import InferenceEngine
from icdt.errors import InputError
from icdt.media.image import Pixels, RasterImage
from icdt.media.io import formats
from icdt.media.io.atomic import write_atomically
from icdt.media.io.reader import read_image
from icdt.media.io.web_export import stack_horizontally, to_web_jpeg
from icdt.media.io.writer import check_writable, write_image
from icdt.media.metadata.location import strip_location
from icdt.media.resize import fit_to_long_edge, resize_image
from icdt.progress import WriteGenerator, run_to_completion
from icdt.settings import DEFAULT_EXPORT_OPTIONS, ExportOptions, NormalisedPoint, StyleOptions
from icdt.underwater.backscatter import detect_backscatter, iter_detect_backscatter
from icdt.underwater.codec import create_codec
from icdt.underwater.colour_transform import ColourTransform
from icdt.underwater.correction import (
    MAX_SAMPLE_SIZE,
    ColourCorrection,
    DownsampledImage,
    iter_batch_corrections,
)
from icdt.underwater.lut_export import IMAGE_SAMPLE_SIZE, export_lut, subsample_pixels
from icdt.underwater.rendering import PhotoRenderer

BACKSCATTER_PROGRESS = 0.9  # its share of the time of a photo
# Not every device can index a uint16 tensor.
SIGNED_DTYPES = {torch.uint8: torch.int8, torch.uint16: torch.int16}


@dataclass(frozen=True)
class EnhancementOptions:
    """Everything that determines a result, except the model and the input."""

    steps: int | None = None  # None: the checkpoint's default
    seed: int = 0
    sampler: str | None = None  # None: the engine's sampler
    style: StyleOptions = field(default_factory=StyleOptions)
    export: ExportOptions = DEFAULT_EXPORT_OPTIONS
    grey: NormalisedPoint | None = None  # the eyedropper's position in each input
    reference: Path | RasterImage | None = None  # the photo whose correction each input is given

    @classmethod
    def from_keywords(
        cls,
        grey: Sequence[float] | None = None,
        match: str | Path | Pixels | None = None,
        **keywords: Any,
    ) -> Self:
        """Group the flat keywords of the public calls. An unknown keyword is a `TypeError`."""

        def pop_keywords(group: Any, *extra_names: str) -> dict[str, Any]:
            names = {*extra_names, *(group_field.name for group_field in fields(group))}
            return {name: keywords.pop(name) for name in keywords.keys() & names}

        style = StyleOptions.from_keywords(**pop_keywords(StyleOptions, "auto"))
        export = ExportOptions(**pop_keywords(ExportOptions))
        if isinstance(match, str | Path):
            keywords["reference"] = Path(match)
        elif match is not None:
            keywords["reference"] = RasterImage.from_array(match)
        return cls(style=style, export=export, grey=NormalisedPoint.from_pair(grey), **keywords)


class UnderwaterEnhancer:
    def __init__(self, engine: InferenceEngine, options: EnhancementOptions) -> None:
        self.engine = engine if options.sampler is None else engine.with_sampler(options.sampler)
        self.sampling = engine.make_sampling_config(options.steps, options.seed)
        self.style, self.export, self.grey = options.style, options.export, options.grey
        self.reference_path = options.reference if isinstance(options.reference, Path) else None
        if (reference := options.reference) is not None:
            image = read_image(reference) if isinstance(reference, Path) else reference
            look = self.predict_correction(image).encode_look(self.style.look)
            self.style = replace(self.style, match=look)

    def iter_corrections(
        self, images: Sequence[RasterImage], seeds: Sequence[int] | None = None
    ) -> Iterator[list[ColourCorrection]]:
        """Yield every image's correction after each step. `seeds` override the options' seed."""
        seeds = seeds or [self.sampling.seed] * len(images)
        return iter_batch_corrections(
            self.engine,
            [DownsampledImage.from_image(image) for image in images],
            [replace(self.sampling, seed=seed) for seed in seeds],
            [self.style.look],
        )

    def predict_correction(self, image: RasterImage) -> ColourCorrection:
        return run_to_completion(self.iter_corrections([image]))[0]

    def build_transform(self, correction: ColourCorrection) -> ColourTransform:
        return correction.get_native_transform(self._resolve_style(correction))

    def render_pixels(self, image: RasterImage, correction: ColourCorrection) -> Pixels:
        if self._removes_backscatter:
            layer = detect_backscatter(image.pixels, self.engine.device)
            image = replace(image, pixels=layer.apply_removal(self.style.backscatter))
        return PhotoRenderer(image).render_pixels(correction, self._resolve_style(correction))

    @property
    def _removes_backscatter(self) -> bool:
        return bool(self.style.backscatter and self.style.strength)

    def _resolve_style(self, correction: ColourCorrection) -> StyleOptions:
        return correction.apply_grey_point(self.style, self.grey) if self.grey else self.style

    def predict_transforms(self, images: Sequence[RasterImage]) -> list[ColourTransform]:
        return [*map(self.build_transform, run_to_completion(self.iter_corrections(images)))]

    def predict_transform(self, image: RasterImage) -> ColourTransform:
        return self.predict_transforms([image])[0]

    def enhance_array(self, pixels: Pixels) -> Pixels:
        image = RasterImage.from_array(pixels)
        return self.render_pixels(image, self.predict_correction(image))

    def enhance_tensor(self, pixels: Tensor) -> Tensor:
        """Without filters, only the pixels that `DownsampledImage` reads are copied to the CPU."""
        if not (pixels.dtype in SIGNED_DTYPES and pixels.shape[2:] == (3,) and pixels.numel()):
            raise InputError(
                f"A tensor must be HxWx3 uint8 or uint16, not {pixels.dtype} {[*pixels.shape]}."
            )
        if self.style.has_filters:
            return torch.from_numpy(self.enhance_array(pixels.cpu().numpy())).to(pixels.device)
        rows, columns = (
            (2 * torch.arange(count, device=pixels.device) + 1) * side // (2 * count)
            for side, count in ((side, min(side, MAX_SAMPLE_SIZE)) for side in pixels.shape[:2])
        )
        samples = pixels.view(SIGNED_DTYPES[pixels.dtype])[rows[:, None], columns].cpu()
        transform = self.predict_transform(RasterImage(samples.view(pixels.dtype).numpy()))
        if pixels.is_cpu:  # The compiled kernel is many times faster than tensor operations.
            return torch.from_numpy(transform.apply_to_array(pixels.numpy()))
        with self.engine.device_config.handle_out_of_memory():
            return transform.apply_to_pixel_tensor(pixels)

    def iter_enhance_file(
        self,
        input_path: Path,
        output_path: Path,
        decoded_image: RasterImage | None = None,
        timestamp: float | None = None,
        retouched_pixels: Pixels | None = None,
    ) -> WriteGenerator:
        """Write the result of a photo or video, yielding the fraction done.

        `decoded_image` saves decoding a photo again, and is not modified. `timestamp` selects the
        frame of a video's before-and-after image, in seconds; the default is the middle.
        `retouched_pixels` are rendered in place of the photo's, with the photo's correction.
        """
        self._check_output_suffix(input_path, output_path)
        if formats.is_video(input_path):
            omissions = yield from self._iter_enhance_video(input_path, output_path, timestamp)
            return [*omissions, *self._list_omitted_filters("a clip")]
        image = decoded_image or read_image(input_path)
        if output_path.suffix.lower() == formats.LUT_SUFFIX:
            samples = subsample_pixels(image.pixels, IMAGE_SAMPLE_SIZE)
            corrected_samples = self.predict_transform(image).apply_to_array(samples)
            accuracy_message = export_lut([samples], [corrected_samples], output_path)
            return [accuracy_message, *self._list_omitted_filters("a LUT")]
        if self._is_passthrough(input_path, output_path):
            with write_atomically(output_path) as temp_path:  # Re-encoding would alter a JPEG.
                shutil.copyfile(input_path, temp_path)
            yield 1.0
            return []
        if self.export == DEFAULT_EXPORT_OPTIONS:
            check_writable(image, output_path)
        progress = 0.0
        if retouched_pixels is None and self._removes_backscatter:
            progress, device = BACKSCATTER_PROGRESS, self.engine.device
            layer = yield from iter_detect_backscatter(image.pixels, device, (0, progress))
            retouched_pixels = layer.apply_removal(self.style.backscatter)
        for step, (correction,) in enumerate(self.iter_corrections([image]), start=1):  # noqa: B007
            if step < self.sampling.steps:
                yield progress + (1 - progress) * step / self.sampling.steps
        retouched = image
        if retouched_pixels is not None and self.style.strength:
            retouched = replace(image, pixels=retouched_pixels)
        in_place = decoded_image is None and retouched is image
        image = self._render_image(image, retouched, correction, in_place)
        omissions = write_image(image, output_path)
        yield 1.0
        return [*omissions, *correction.get_match_warnings(self.style)]

    def _list_omitted_filters(self, output_kind: str) -> list[str]:
        """An automatic amount was not requested by name, so it gets no message."""
        names = [
            name for name in ("backscatter", "denoise", "sharpen") if getattr(self.style, name)
        ]
        message = f"Left out of {output_kind}, as only photos take them: {', '.join(names)}."
        return [message] if names else []

    def _check_output_suffix(self, input_path: Path, output_path: Path) -> None:
        groups = {formats.LUT_SUFFIX: "cube"} | dict.fromkeys(formats.JPEG_SUFFIXES, "jpeg")
        expected_suffix = formats.get_output_suffix(input_path, self.export)
        is_match = groups.get(output_path.suffix.lower()) == groups.get(expected_suffix.lower())
        if self.export.format and not is_match:
            raise InputError(
                f"With format={self.export.format}, {output_path.name} would have to end with "
                f"{expected_suffix}."
            )
        if self.export.before_after:
            formats.get_output_format(output_path)

    def _is_passthrough(self, input_path: Path, output_path: Path) -> bool:
        suffix = input_path.suffix.lower()
        return (
            self.style.strength == 0
            and self.export == DEFAULT_EXPORT_OPTIONS
            and suffix == output_path.suffix.lower()
            and suffix in formats.WRITABLE_IMAGE_FORMATS
        )

    def _render_image(
        self,
        image: RasterImage,
        retouched: RasterImage,
        correction: ColourCorrection,
        in_place: bool,
    ) -> RasterImage:
        export = self.export
        (height, width), panel_count = image.shape, 2 if export.before_after else 1
        total_width, height = fit_to_long_edge(panel_count * width, height, export.long_edge)
        size = max(1, total_width // panel_count), height
        retouched = resize_image(retouched, size)
        out = retouched.pixels if in_place and not export.before_after else None
        style = self._resolve_style(correction)
        result = replace(
            retouched, pixels=PhotoRenderer(retouched).render_pixels(correction, style, out)
        )
        if export.before_after:
            result = stack_horizontally(resize_image(image, size), result)
        if not export.location:
            result = strip_location(result)
        return to_web_jpeg(result) if export.format == "jpeg" else result

    def _iter_enhance_video(
        self, input_path: Path, output_path: Path, timestamp: float | None
    ) -> WriteGenerator:
        # Imported here, so that photos do not load FFmpeg.
        from icdt.media.video.reader import open_video
        from icdt.media.video.seek import read_frame_at
        from icdt.media.video.writer import write_video
        from icdt.underwater.video import build_comparison, iter_corrected_frames, iter_export_lut

        enhancer, export, stops = copy(self), self.export, self.style.effective_stops
        if self.grey:  # The balance measured on the first frame applies to all frames.
            with open_video(input_path) as video:
                first_image = next(video.iter_frames()).to_upright_image()
            correction = self.predict_correction(first_image)
            enhancer.style, enhancer.grey = correction.apply_grey_point(self.style, self.grey), None
        predict_transforms = enhancer.predict_transforms
        if output_path.suffix.lower() == formats.LUT_SUFFIX:
            with open_video(input_path) as video:
                return (yield from iter_export_lut(video, predict_transforms, stops, output_path))
        if export.before_after:
            if timestamp is None:
                with open_video(input_path, seek_to_middle=True) as video:
                    frame = next(video.iter_frames())
            else:
                frame, _ = read_frame_at(input_path, timestamp)
            transform = enhancer.predict_transform(frame.to_upright_image())
            image = build_comparison(frame, transform, stops, export.long_edge)
            omissions = write_image(to_web_jpeg(image) if export.format else image, output_path)
            yield 1.0
            return omissions
        image_size = create_codec(self.engine).image_size
        batch_size = self.engine.device_config.get_image_batch_size(image_size)
        with open_video(input_path, long_edge=export.long_edge) as video:
            frames = iter_corrected_frames(
                video.iter_frames(), predict_transforms, stops, batch_size
            )
            return (yield from write_video(video, frames, output_path, export.location))
