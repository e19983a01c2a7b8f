"""The public functions that inpaint murals."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from icdt.api.batch_runner import PathLike, ProgressCallback, run_batch_plan
from icdt.batch import BatchResult
from icdt.device import DeviceLike
from icdt.engine import load_engine
from icdt.errors import InputError
from icdt.media.image import Mask, Pixels, RasterImage
from icdt.media.io import formats
from icdt.mural.evidence.request import EvidenceOptions
from icdt.mural.evidence.types import EvidencePhoto
from icdt.mural.file_job import InpaintingFiles, iter_inpaint_file
from icdt.mural.inpainter import Inpainter
from icdt.mural.masks.io import create_mask_resolver, is_mask_path
from icdt.mural.options import InpaintingOptions
from icdt.mural.project.metadata import ReportMetadata
from icdt.progress import WriteGenerator
from icdt.settings import DEFAULT_SAMPLER
from icdt.storage.batch_plan import plan_batch


def inpaint(
    image: Pixels,
    mask: Mask,
    *,
    guides: Pixels | None = None,
    source: Mask | None = None,
    evidence: Pixels | None = None,
    evidence_points: Sequence[Sequence[float]] = (),
    clone: Sequence[int] | None = None,
    mirror: bool = False,
    treatment: str = "paint",
    steps: int | None = None,
    seed: int = 0,
    view: str = "seamless",
    device: DeviceLike = None,
    checkpoint: PathLike | None = None,
    sampler: str = DEFAULT_SAMPLER,
) -> Pixels:
    """Fill an HxWx3 uint8 or uint16 sRGB image where `mask` is true, as a new array like it.

    `guides` is an HxWx4 layer of strokes for the fill to follow, and `source` is true where paint
    may be copied from. `evidence` is another photo of the wall, aligned by its features or by
    `evidence_points`: four or more of (x, y, photo_x, photo_y). `clone` is the (x, y) shift from
    the damage to a motif to copy, flipped if `mirror`. Damage that neither covers gives a warning.
    """
    evidence_options = EvidenceOptions(evidence_points, clone, mirror)
    options = InpaintingOptions(steps, seed, 1, view, treatment, sampler, evidence=evidence_options)
    photo = None if evidence is None else EvidencePhoto.from_array(evidence)
    inpainter = Inpainter(load_engine("mural", device, checkpoint), options)
    results = inpainter.inpaint_image(RasterImage.from_array(image), mask, guides, source, photo)
    return results[0].pixels


def inpaint_candidates(
    image: Pixels,
    mask: Mask,
    count: int,
    *,
    guides: Pixels | None = None,
    source: Mask | None = None,
    evidence: Pixels | None = None,
    evidence_points: Sequence[Sequence[float]] = (),
    clone: Sequence[int] | None = None,
    mirror: bool = False,
    treatment: str = "paint",
    steps: int | None = None,
    seed: int = 0,
    view: str = "seamless",
    device: DeviceLike = None,
    checkpoint: PathLike | None = None,
    sampler: str = DEFAULT_SAMPLER,
) -> list[Pixels]:
    """Like `inpaint`, for `count` different fills from consecutive seeds."""
    evidence_options = EvidenceOptions(evidence_points, clone, mirror)
    options = InpaintingOptions(
        steps, seed, count, view, treatment, sampler, evidence=evidence_options
    )
    photo = None if evidence is None else EvidencePhoto.from_array(evidence)
    inpainter = Inpainter(load_engine("mural", device, checkpoint), options)
    results = inpainter.inpaint_image(RasterImage.from_array(image), mask, guides, source, photo)
    return [result.pixels for result in results]


def inpaint_files(
    image: PathLike,
    mask: PathLike | None,
    output: PathLike,
    *,
    guides: PathLike | None = None,
    source: PathLike | None = None,
    evidence: PathLike | None = None,
    evidence_points: Sequence[Sequence[float]] = (),
    clone: Sequence[int] | None = None,
    mirror: bool = False,
    treatment: str = "paint",
    steps: int | None = None,
    seed: int = 0,
    candidates: int = 1,
    view: str = "seamless",
    invert_mask: bool | None = None,
    grow: int = 0,
    record: bool = False,
    notes: str = "",
    site: str = "",
    object: str = "",
    author: str = "",
    date: str = "",
    scale: float | str | None = None,
    overwrite: bool = False,
    device: DeviceLike = None,
    checkpoint: PathLike | None = None,
    sampler: str = DEFAULT_SAMPLER,
    progress: ProgressCallback | None = None,
) -> BatchResult:
    """Fill an image or project with one mask, or a directory of them with a directory of masks.

    `guides`, `source` and `evidence` are, like `mask`, each a file or a directory. `scale` is in
    pixels per centimetre, or "file" for the image's own resolution. `invert_mask` is True if black
    is damage and False if white is. With None, a mask that marks over two thirds is refused.
    """
    image = Path(image)
    layer_paths = [Path(path) if path else None for path in (mask, guides, source, evidence)]
    batch_plan = plan_batch(
        image,
        Path(output),
        formats.get_lossless_suffix,
        overwrite,
        [*filter(None, layer_paths)],
        lambda path: bool(mask) and is_mask_path(path),
    )
    mask_resolvers = [create_mask_resolver(image, path) for path in layer_paths]
    options = replace(
        InpaintingOptions(steps, seed, candidates, view, treatment, sampler, record),
        evidence=EvidenceOptions(evidence_points, clone, mirror),
        invert_mask=invert_mask,
        grow_radius=grow,
        notes=notes,
        report_metadata=ReportMetadata(site, object, author, date),
        scale=scale,
    )
    inpainter = Inpainter(load_engine("mural", device, checkpoint), options)

    def inpaint_file(image_path: Path, output_path: Path) -> WriteGenerator:
        files = InpaintingFiles(image_path, *(resolve(image_path) for resolve in mask_resolvers))
        if evidence and not files.evidence:
            raise InputError(f"{evidence} has no evidence photo named like {image_path.name}.")
        return iter_inpaint_file(inpainter, files, output_path, batch_plan.guard)

    return run_batch_plan(inpaint_file, image, batch_plan, 1, progress)
