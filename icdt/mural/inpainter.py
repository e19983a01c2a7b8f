"""The entry point for filling a mural and exporting the result, with every guard."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from itertools import compress
from pathlib import Path
from warnings import warn

from icdt.engine import InferenceEngine
from icdt.errors import InputError
from icdt.media.image import Mask, Pixels, RasterImage
from icdt.media.io.writer import check_writable, write_image
from icdt.mural.candidates import resolve_overlaps
from icdt.mural.composite import CompositeImage
from icdt.mural.evidence.coverage import describe_uncovered_regions
from icdt.mural.evidence.types import Evidence, EvidencePhoto, get_evidence_record
from icdt.mural.inpainting import uncertainty
from icdt.mural.inpainting.constraints import FillConstraints, SparseArray
from icdt.mural.inpainting.events import FillStep
from icdt.mural.inpainting.runner import InpaintingRunner
from icdt.mural.masks.io import validate_mask
from icdt.mural.masks.sparse_mask import SparseMask
from icdt.mural.options import InpaintingOptions
from icdt.mural.oversize import describe_large_regions
from icdt.mural.project.report import write_record_files
from icdt.mural.restoration import Fill, FillProvenance, Restoration
from icdt.mural.views import render_image
from icdt.progress import WriteGenerator, run_to_completion


class Inpainter:
    def __init__(self, engine: InferenceEngine, options: InpaintingOptions) -> None:
        self.engine = engine.with_sampler(options.sampler) if options.sampler else engine
        self.options = options

    def iter_fill(
        self,
        composite: CompositeImage,
        mask: Mask,
        guides: SparseArray | Pixels | None = None,
        source: SparseArray | Mask | None = None,
        excluded_mask: SparseMask | None = None,
        *,
        evidence: Evidence | None = None,
        seeds: Sequence[int] = (),
        trace: bool = False,
    ) -> Iterator[FillStep]:
        """Fill `mask`, copying only from `source` and never from `excluded_mask`.

        Pixels that `evidence` covers are taken from it.
        `seeds` replaces the candidates' seeds. With `trace`, each event lists its windows.
        """
        engine, options, excluded_mask = self.engine, self.options, excluded_mask or SparseMask()
        mask = validate_mask(mask, composite.image.shape)
        constraints = FillConstraints.from_arrays(mask, guides, source, options.treatment, evidence)
        if constraints.source:
            box = constraints.source.box
            unusable = mask[box.slices] | excluded_mask.crop_mask(box)
            if not (constraints.source.values > (unusable | composite.read_fill_mask(box))).any():
                raise InputError("The source region has no intact paint that may be copied.")
        effective = constraints.exclude_source(excluded_mask, composite.box)
        runner = InpaintingRunner(engine, composite, mask, effective, options, seeds, trace)
        checkpoint, date = engine.checkpoint, datetime.now(UTC).isoformat(timespec="seconds")
        provenance = FillProvenance("", "", 0, 0, date, "")
        if options.treatment == "paint":
            provenance = FillProvenance(
                checkpoint.name, checkpoint.sha256, runner.steps, 0, date, engine.sampler
            )
        for fraction in runner:
            fills = [
                Fill(
                    tuple(compositor.tiles),
                    replace(provenance, seed=int(compositor.seed)),
                    constraints,
                    tuple(compositor.source_patches),
                    excluded_mask,
                    evidence=get_evidence_record(constraints.evidence),
                    evidence_mask=compositor.evidence_mask,
                )
                for compositor in runner.compositors
            ]
            yield FillStep(fraction, fills, runner.window_steps)

    def iter_measure_uncertainty(
        self, image: RasterImage, fills: Sequence[Fill]
    ) -> uncertainty.MeasurementGenerator:
        """Return `fills` with their std, and a warning for each whose model is unavailable."""
        return uncertainty.iter_measure_fills(image, fills, self.engine)

    def inpaint_image(
        self,
        image: RasterImage,
        mask: Mask,
        guides: Pixels | None = None,
        source: Mask | None = None,
        photo: EvidencePhoto | None = None,
    ) -> list[RasterImage]:
        """Return each candidate, rendered in `options.view`."""
        composite, results = CompositeImage(image), []
        self.options.evidence.validate_combination(bool(photo), self.options.treatment)
        mask = validate_mask(mask, image.shape)
        evidence = self.options.evidence.resolve_evidence(image, mask, photo)
        steps = self.iter_fill(composite, mask, guides, source, evidence=evidence)
        fills = run_to_completion(steps).fills
        for message in describe_uncovered_regions(fills[:1], image.shape):
            warn(message, stacklevel=3)
        for fill in fills:
            if self.options.view == "uncertainty":
                fill = uncertainty.measure_fill(image, fill, self.engine)
            results.append(render_image(composite.with_tiles(fill.tiles), self.options.view))
        return results

    def iter_export(self, restoration: Restoration, path: Path) -> WriteGenerator:
        """Write the image to `path`, and its record if `options.record`. Return the warnings."""
        image, view = restoration.image, self.options.view
        check_lossless(image, path)
        warnings: list[str] = []
        if self.options.record or view == "uncertainty":
            fills, warnings = yield from self.iter_measure_uncertainty(image, restoration.fills)
            restoration = replace(restoration, fills=fills)
        warnings += write_image(render_image(restoration.build_composite(), view), path)
        if self.options.record:
            write_record_files(restoration, path, view)
        return warnings + list_fill_warnings(restoration)


def check_lossless(image: RasterImage, path: Path) -> None:
    if check_writable(image, path) not in ("PNG", "TIFF"):
        raise InputError(
            f"Writing {path.name} could change pixels outside the mask: name a .png or .tif."
        )


def list_fill_warnings(restoration: Restoration) -> list[str]:
    fills = restoration.fills
    visible_fills = list(compress(fills, resolve_overlaps(fills, restoration.detected_mask)))
    shape = restoration.image.shape
    return describe_uncovered_regions(visible_fills, shape) + describe_large_regions(
        visible_fills, shape
    )
