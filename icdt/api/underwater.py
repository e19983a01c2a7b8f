"""The public functions that enhance underwater photos and videos."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from torch import Tensor

from icdt.api.batch_runner import PathLike, ProgressCallback, run_batch_plan
from icdt.batch import IMAGE_WORKER_COUNT, BatchResult
from icdt.device import DeviceLike
from icdt.engine import load_engine
from icdt.media.image import Pixels
from icdt.media.io import formats
from icdt.progress import WriteGenerator
from icdt.settings import DEFAULT_SAMPLER, StyleOptions
from icdt.storage.batch_plan import plan_batch
from icdt.storage.serialisation import build_enhancement_fingerprint
from icdt.underwater.enhancer import EnhancementOptions, UnderwaterEnhancer


def enhance[Photo: (Pixels, Tensor)](
    image: Photo,
    *,
    steps: int | None = None,
    look: str = StyleOptions.look,
    seed: int = 0,
    strength: float = 1.0,
    warmth: float = 0.0,
    tint: float = 0.0,
    exposure: float = 0.0,
    water: float = 0.0,
    highlights: float = 0.0,
    shadows: float = 0.0,
    saturation: float = 0.0,
    auto: bool = False,
    dehaze: float | None = None,
    denoise: float | None = None,
    sharpen: float | None = None,
    backscatter: float = 0.0,
    match: PathLike | Pixels | None = None,
    grey: Sequence[float] | None = None,
    device: DeviceLike = None,
    checkpoint: PathLike | None = None,
    sampler: str = DEFAULT_SAMPLER,
) -> Photo:
    """Restore the colour of an HxWx3 uint8 or uint16 sRGB photo, as a new array like it.

    A tensor gives a tensor on its device. `auto` chooses those of `dehaze`, `denoise` and `sharpen`
    that are None, which otherwise are 0. `match` is a photo whose correction is used instead.
    """
    options = _parse_options(locals(), "image")
    enhancer = UnderwaterEnhancer(load_engine("underwater", device, checkpoint), options)
    if isinstance(image, Tensor):
        return enhancer.enhance_tensor(image)
    return enhancer.enhance_array(image)


def enhance_files(
    source: PathLike,
    output: PathLike,
    *,
    steps: int | None = None,
    look: str = StyleOptions.look,
    seed: int = 0,
    strength: float = 1.0,
    warmth: float = 0.0,
    tint: float = 0.0,
    exposure: float = 0.0,
    water: float = 0.0,
    highlights: float = 0.0,
    shadows: float = 0.0,
    saturation: float = 0.0,
    auto: bool = False,
    dehaze: float | None = None,
    denoise: float | None = None,
    sharpen: float | None = None,
    backscatter: float = 0.0,
    match: PathLike | Pixels | None = None,
    grey: Sequence[float] | None = None,
    format: str | None = None,
    long_edge: int | None = None,
    location: bool = True,
    before_after: bool = False,
    overwrite: bool = False,
    device: DeviceLike = None,
    checkpoint: PathLike | None = None,
    sampler: str = DEFAULT_SAMPLER,
    progress: ProgressCallback | None = None,
) -> BatchResult:
    """Enhance a photo, a video or a directory of them."""
    options = _parse_options(locals(), "source", "output", "overwrite", "progress")
    source, get_suffix = Path(source), partial(formats.get_output_suffix, export=options.export)
    batch_plan = plan_batch(source, Path(output), get_suffix, overwrite)
    enhancer = UnderwaterEnhancer(load_engine("underwater", device, checkpoint), options)

    def enhance_file(input_path: Path, output_path: Path) -> WriteGenerator:
        fingerprint = build_enhancement_fingerprint(enhancer, input_path)
        reservation = batch_plan.guard.reserve_output(output_path, fingerprint)
        if reservation.is_up_to_date:
            return []
        with batch_plan.guard.stage_output(reservation) as path:
            return (yield from enhancer.iter_enhance_file(input_path, path))

    return run_batch_plan(enhance_file, source, batch_plan, IMAGE_WORKER_COUNT, progress)


def _parse_options(arguments: dict[str, Any], *other_names: str) -> EnhancementOptions:
    """`arguments` are those of a public function, and `other_names` those that are no option."""
    names = arguments.keys() - {"device", "checkpoint", *other_names}
    return EnhancementOptions.from_keywords(**{name: arguments[name] for name in names})
