"""Inpaint one image or project file, and write each candidate through an output guard."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from icdt.errors import InputError
from icdt.mural.evidence.types import EvidencePhoto
from icdt.mural.inpainter import Inpainter, check_lossless, list_fill_warnings
from icdt.mural.inpainting.events import FillStep
from icdt.mural.masks.io import FLAG_REMEDY, grow_mask, read_guides, read_mask
from icdt.mural.masks.sparse_mask import SparseMask
from icdt.mural.options import InpaintingOptions
from icdt.mural.project.file import PROJECT_SUFFIX, Project
from icdt.mural.project.metadata import PhysicalScale
from icdt.mural.restoration import Fill, Restoration, merge_fill_masks
from icdt.progress import WriteGenerator, rescale_progress
from icdt.settings import DEFAULT_SAMPLER
from icdt.storage.fingerprint import InputFingerprint
from icdt.storage.output_guard import OutputGuard, get_record_paths
from icdt.storage.serialisation import identify_engine

FILL_PROGRESS_FRACTION = 0.7  # The rest is writing.


@dataclass(frozen=True)
class InpaintingFiles:
    image: Path  # or a project
    mask: Path | None
    guides: Path | None = None
    source: Path | None = None  # a mask of the region to copy from
    evidence: Path | None = None  # another photo of the same wall


def iter_inpaint_file(
    inpainter: Inpainter, files: InpaintingFiles, output_path: Path, guard: OutputGuard
) -> WriteGenerator:
    """`output_path` names an image or a project. Several candidates are numbered."""
    options, paths = inpainter.options, [output_path]
    options.evidence.validate_combination(bool(files.evidence), options.treatment)
    if options.candidates > 1:
        stems = (f"{output_path.stem}-{index + 1}" for index in range(options.candidates))
        paths = [output_path.with_stem(stem) for stem in stems]
    reservations = {}
    for index, (path, config) in enumerate(zip(paths, options.get_sampling_configs(), strict=True)):
        fingerprint = build_fingerprint(inpainter, files, index)
        record_paths = get_record_paths(path) if options.record else ()
        if not (reservation := guard.reserve_output(path, fingerprint, record_paths)).is_up_to_date:
            reservations[config.seed] = reservation
    if not reservations:
        return []
    with TemporaryDirectory(prefix="icdt-") as directory:
        project = _load_project(files, options, Path(directory))
        base = project.restoration
        writes_project = output_path.suffix.lower() == PROJECT_SUFFIX
        if not writes_project:
            check_lossless(base.image, paths[0])
        elif options.record:
            raise InputError("A record goes beside a picture: name a .png or .tif as the output.")
        candidates: list[Fill] = []
        for step in _iter_fill_project(inpainter, project, files, list(reservations)):
            candidates = step.fills
            yield FILL_PROGRESS_FRACTION * step.fraction
        span = (1 - FILL_PROGRESS_FRACTION) / len(reservations)
        for index, reservation in enumerate(reservations.values()):
            restoration = replace(base, fills=base.fills + candidates[index : index + 1])
            start = FILL_PROGRESS_FRACTION + index * span
            with guard.stage_output(reservation) as path:
                if writes_project:
                    replace(project, restoration=restoration).save_archive(path)
                    warnings = list_fill_warnings(restoration)
                else:
                    export_steps = inpainter.iter_export(restoration, path)
                    warnings = yield from rescale_progress(export_steps, start, start + span)
            yield min(start + span, 1)
    return warnings


def _load_project(files: InpaintingFiles, options: InpaintingOptions, directory: Path) -> Project:
    if files.image.suffix.lower() == PROJECT_SUFFIX:
        project = Project.load_archive(files.image, directory)
    elif files.mask is None:
        raise InputError(f"{files.image.name} has no mask to say where the damage is.")
    else:
        project = Project(Restoration.from_file(files.image))
    restoration = project.restoration
    restoration.detected_mask = project.annotations.detected_mask
    restoration.annotations = project.annotations
    restoration.notes = "\n".join(filter(None, (restoration.notes, options.notes)))
    restoration.report_metadata = restoration.report_metadata.merge_fields(options.report_metadata)
    if options.scale == "file":
        restoration.scale = PhysicalScale.from_image(restoration.image)
    elif options.scale is not None:
        restoration.scale = PhysicalScale.from_value(options.scale)
    return project


def _iter_fill_project(
    inpainter: Inpainter, project: Project, files: InpaintingFiles, seeds: list[int]
) -> Iterator[FillStep]:
    options, restoration, annotations = inpainter.options, project.restoration, project.annotations
    if files.mask is None:
        if files.guides or files.source or (options.candidates, options.treatment) != (1, "paint"):
            raise InputError("Candidates, guides, a source and a treatment need a mask to fill.")
        if files.evidence or options.evidence.clone_shift is not None:
            raise InputError("Evidence and a clone need a mask to fill.")
        return
    shape, protected = restoration.image.shape, annotations.protected_mask
    mask = read_mask(files.mask, shape, options.invert_mask, FLAG_REMEDY)
    if options.grow_radius:
        grow_mask(mask, options.grow_radius)
    mask[protected.box.slices] &= ~protected.crop_mask(protected.box)
    unfilled = annotations.damage_mask | merge_fill_masks(restoration.declined_fills)
    photo = EvidencePhoto.from_file(files.evidence) if files.evidence else None
    yield from inpainter.iter_fill(
        restoration.build_composite(),
        mask,
        read_guides(files.guides, shape) if files.guides else None,
        # Unlike damage, a source region may be most of the image.
        read_mask(files.source, shape, invert=False) if files.source else None,
        protected | (unfilled and unfilled - SparseMask.from_mask(mask)),
        evidence=options.evidence.resolve_evidence(restoration.image, mask, photo),
        seeds=seeds,
    )


def build_fingerprint(
    inpainter: Inpainter, files: InpaintingFiles, candidate_index: int
) -> InputFingerprint:
    """Users' receipts hash these keys and values, so none may change."""
    options = inpainter.options
    values: dict[str, object] = {
        "engine": identify_engine(inpainter.engine),
        "settings": {
            "steps": options.steps,
            "seed": options.seed,
            # A candidate does not depend on the number of others, so more can be added later.
            "candidates": min(options.candidates, 2),
            "view": options.view,
            "treatment": options.treatment,
            "sampler": DEFAULT_SAMPLER,  # The actual one is part of "engine".
        },
        "invert_mask": bool(options.invert_mask),
        "grow": options.grow_radius,
        "record": options.record,
        "notes": options.notes,
        "particulars": {
            key: getattr(options.report_metadata, key)
            for key in ("site", "object", "author", "date")
        },
        "scale": options.scale,
    }
    paths = {
        "source": files.image,
        "mask": files.mask,
        "guides": files.guides,
        "region": files.source,
    }
    if files.evidence:
        paths["evidence"] = files.evidence
        values["evidence_points"] = np.array(options.evidence.point_pairs, object).tolist()
    if options.evidence.clone_shift is not None:
        shift = np.array(options.evidence.clone_shift, object).tolist()
        values["clone"] = [shift, bool(options.evidence.mirror)]
    return InputFingerprint([values, paths, candidate_index])
