"""The public functions that detect damage."""

from pathlib import Path

from icdt.api.batch_runner import PathLike, ProgressCallback, run_batch_plan
from icdt.batch import BatchResult
from icdt.damage import DETECTION_FORMATS
from icdt.damage.detector import load_detector
from icdt.damage.runner import DetectionRunner
from icdt.device import DeviceConfig, DeviceLike
from icdt.media.image import Mask, Pixels, RasterImage
from icdt.mural.masks.io import create_mask_resolver, is_mask_path, validate_mask
from icdt.progress import WriteGenerator, run_to_completion
from icdt.settings import DEFAULT_SENSITIVITY, check_choice
from icdt.storage.batch_plan import plan_batch


def find_damage(
    image: Pixels,
    *,
    like: Mask | None = None,
    unlike: Mask | None = None,
    sensitivity: float = DEFAULT_SENSITIVITY,
    device: DeviceLike = None,
) -> Mask:
    """Propose a mask of the damage in an HxWx3 uint8 or uint16 sRGB image.

    `like` is true on samples of damage, and `unlike` on samples of intact paint.
    """
    raster_image = RasterImage.from_array(image)
    like, unlike = (
        None if label_mask is None else validate_mask(label_mask, raster_image.shape, name)
        for name, label_mask in (("The like mask", like), ("The unlike mask", unlike))
    )
    runner = DetectionRunner(load_detector(DeviceConfig.select_device(device)), sensitivity)
    return run_to_completion(runner.iter_detect_image(raster_image, like, unlike))[1]


def detect_files(
    source: PathLike,
    output: PathLike,
    *,
    like: PathLike | None = None,
    unlike: PathLike | None = None,
    sensitivity: float = DEFAULT_SENSITIVITY,
    format: str = "png",
    overwrite: bool = False,
    device: DeviceLike = None,
    progress: ProgressCallback | None = None,
) -> BatchResult:
    """Write a mask of the damage in an image, or in each image of a directory.

    An `output` that ends in .svg, .geojson or .csv gets outlines. `format` is the suffix of the
    files that are written into an `output` directory.
    """
    check_choice("The format", format, DETECTION_FORMATS)
    source, label_paths = Path(source), [Path(path) if path else None for path in (like, unlike)]
    batch_plan = plan_batch(
        source,
        Path(output),
        lambda _: f".{format}",
        overwrite,
        [*filter(None, label_paths)],
        is_mask_path,
    )
    mask_resolvers = [create_mask_resolver(source, path) for path in label_paths]
    runner = DetectionRunner(load_detector(DeviceConfig.select_device(device)), sensitivity)

    def detect_file(input_path: Path, output_path: Path) -> WriteGenerator:
        like, unlike = (resolve(input_path) for resolve in mask_resolvers)
        return runner.iter_detect_file(input_path, like, unlike, output_path, batch_plan.guard)

    return run_batch_plan(detect_file, source, batch_plan, 1, progress)
