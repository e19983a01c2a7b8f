"""The entry point's guards, step events, immutability and fingerprint."""

from dataclasses import FrozenInstanceError, fields, replace

import numpy as np
import pytest

from icdt import InputError
from icdt.engine import load_engine
from icdt.media.image import RasterImage
from icdt.mural.composite import CompositeImage
from icdt.mural.evidence.request import EvidenceOptions
from icdt.mural.file_job import InpaintingFiles, build_fingerprint
from icdt.mural.inpainter import Inpainter
from icdt.mural.inpainting.uncertainty import measure_fill
from icdt.mural.masks.sparse_mask import SparseMask
from icdt.mural.options import InpaintingOptions
from icdt.mural.project.metadata import ReportMetadata
from icdt.progress import run_to_completion
from tests.support.images import make_disc_mask, make_mural_image
from tests.support.paths import STORED_DIRECTORY

IMAGE = RasterImage(np.random.default_rng(0).integers(256, size=(96, 128, 3), dtype=np.uint8))
WIDE_MASK, NARROW_MASK = (make_disc_mask(IMAGE.shape, (50, 48), radius) for radius in (20, 3))


def make_inpainter(**options):
    return Inpainter(load_engine("mural"), InpaintingOptions(**options))


def test_a_trace_lists_every_pass_and_does_not_change_the_fill():
    inpainter, composite = make_inpainter(seed=1), CompositeImage(IMAGE)
    plain, traced = (
        list(inpainter.iter_fill(composite, WIDE_MASK, trace=trace)) for trace in (False, True)
    )
    windows = [window for step in traced for window in step.windows]
    assert not any(step.windows for step in plain)
    assert [(w.pass_number, w.pass_count, w.patch_blend is None) for w in windows] == [
        (1, 3, True),
        (2, 3, False),
        (3, 3, False),
    ]
    (tile,), last = plain[-1].fills[0].tiles, windows[-1]
    assert np.array_equal(tile.pixels, traced[-1].fills[0].tiles[0].pixels)
    colours = last.decode_sample(last.clean)[0].permute(1, 2, 0).clamp(0, 1).numpy()
    colours = colours[last.target_box.get_relative_slices(last.context_box)]
    assert np.abs(255 * colours - tile.pixels)[last.target_mask].max() <= 1


def test_measuring_uncertainty_returns_a_new_fill():
    inpainter, image = make_inpainter(), RasterImage(make_mural_image(128, 96))
    (fill,) = run_to_completion(inpainter.iter_fill(CompositeImage(image), NARROW_MASK)).fills
    measured = measure_fill(image, fill, inpainter.engine)
    assert (fill.has_uncertainty, measured.has_uncertainty, measured.id) == (False, True, fill.id)
    with pytest.raises(FrozenInstanceError):
        fill.tiles = measured.tiles


def test_a_source_region_that_is_all_excluded_is_refused():
    source = make_disc_mask(IMAGE.shape, (100, 48), 20)
    steps = make_inpainter().iter_fill(
        CompositeImage(IMAGE), NARROW_MASK, None, source, SparseMask.from_mask(source)
    )
    with pytest.raises(InputError, match="no intact"):
        next(steps)


def test_every_option_and_file_is_part_of_the_fingerprint():
    path, other_path = (STORED_DIRECTORY / "receipts-v1" / n for n in ("input/a.png", "mask.png"))
    files, default = InpaintingFiles(path, path, path, path), make_inpainter()
    values = [2, 1, 2, "outlined", "neutral", "ddim", True, EvidenceOptions(clone_shift=(9, 9))]
    values += [True, 1, "a", ReportMetadata("a"), 1]
    changes = [{f.name: value} for f, value in zip(fields(InpaintingOptions), values, strict=True)]
    changes += [
        {"report_metadata": ReportMetadata(**{f.name: "b"})} for f in fields(ReportMetadata)
    ]
    other_engine = load_engine("mural", "cpu", STORED_DIRECTORY / "checkpoint-v2-uvit")
    jobs = [(default, files, 0), (default, files, 1)]
    jobs += [(Inpainter(other_engine, default.options), files, 0)]
    jobs += [(make_inpainter(**change), files, 0) for change in changes]
    jobs += [(default, replace(files, **{f.name: other_path}), 0) for f in fields(files)]
    checksums = {build_fingerprint(*job).get_recorded_checksums()[0] for job in jobs}
    assert len(checksums) == len(jobs)
