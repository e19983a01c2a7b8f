import cv2
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import icdt
from icdt.device import DeviceConfig
from icdt.engine import load_engine
from icdt.evaluation.metrics import compute_psnr
from icdt.geometry import Box
from icdt.media.image import RasterImage
from icdt.mural.inpainter import Inpainter
from icdt.mural.inpainting.codec import PrefillResidualCodec
from icdt.mural.inpainting.tiling import plan_tile_groups
from icdt.mural.options import InpaintingOptions
from icdt.mural.patch_match.blending import PatchLayout, blend_patches
from icdt.mural.patch_match.grid import PatchGrid
from icdt.mural.patch_match.salience import compute_line_strength
from icdt.mural.restoration import composite_fills
from icdt.mural.views import render_image
from icdt.progress import run_to_completion
from tests.support.images import (
    compute_mean_difference,
    make_disc_mask,
    make_mural_image,
    make_stroke_mask,
)


def make_fill(image, mask, *earlier_fills):
    inpainter = Inpainter(load_engine("mural"), InpaintingOptions())
    composite = composite_fills(RasterImage(image), earlier_fills)
    return run_to_completion(inpainter.iter_fill(composite, mask)).fills[0]


def compute_contrast(image, mask):
    image = image.astype(np.float32)
    band = cv2.GaussianBlur(image, (0, 0), 1.5) - cv2.GaussianBlur(image, (0, 0), 5)
    return np.abs(band[mask]).mean()


def make_mottled_image(size, seed=0):
    """An aperiodic pattern of three colours."""
    noise = cv2.GaussianBlur(np.random.default_rng(seed).normal(size=(size, size, 3)), (0, 0), 4)
    return np.uint8([[170, 60, 40], [60, 130, 110], [220, 200, 160]])[noise.argmax(axis=2)]


def apply_uneven_lighting(image):
    rows, columns = np.indices(image.shape[:2]) / len(image)
    light = 0.65 + 0.3 * columns + 0.1 * np.sin(3 * rows)
    noise = np.random.default_rng(1).normal(0, 3, image.shape)
    return (image * light[..., None] + noise).clip(0, 255).astype(np.uint8)


@pytest.mark.parametrize(("period", "size"), [(37, 512), (64, 400), (131, 640)])
def test_a_repeating_motif_is_carried_across_a_180_pixel_hole(period, size):
    image = apply_uneven_lighting(np.tile(make_mottled_image(period), (20, 20, 1))[:size, :size])
    mask = np.zeros((size, size), bool)
    mask[size // 2 - 90 : size // 2 + 90, size // 2 - 90 : size // 2 + 90] = True
    assert compute_psnr(icdt.inpaint(image, mask), image, mask) > 28


def test_a_mirrored_ornament_is_taken_from_its_other_half():
    half = make_mottled_image(301)[:, :150]
    image = apply_uneven_lighting(np.hstack([half, half[:, ::-1]]))
    mask = make_disc_mask((301, 300), (80, 150), 45)
    assert compute_psnr(icdt.inpaint(image, mask), image, mask) > 28


@pytest.mark.parametrize("radius", [26, 70])
def test_more_steps_add_contrast(radius):
    image, centre_mask = (
        make_mottled_image(360),
        make_disc_mask((360, 360), (180, 180), radius - 10),
    )
    coarse, default = (
        icdt.inpaint(image, make_disc_mask((360, 360), (180, 180), radius), steps=steps)
        for steps in (1, None)
    )
    assert 0.7 < compute_contrast(default, centre_mask) / compute_contrast(image, centre_mask) < 1.3
    assert compute_contrast(coarse, centre_mask) < 0.85 * compute_contrast(default, centre_mask)


@pytest.mark.slow
def test_the_default_steps_follow_the_damage_and_repeat_the_fill(mural):
    crack, region = (
        make_stroke_mask(mural.shape, width=6),
        make_disc_mask(mural.shape, (200, 50), 25),
    )
    assert make_fill(mural, crack).provenance.steps == 1
    assert make_fill(mural, crack | region).provenance.steps == 3
    repeated = icdt.inpaint(mural, crack | region, steps=3, seed=3)
    assert np.array_equal(icdt.inpaint(mural, crack | region, seed=3), repeated)


@pytest.mark.slow
def test_candidates_differ_in_drawing():
    image, mask = make_mottled_image(256), make_disc_mask((256, 256), (128, 128), 28)
    first, second = (
        cv2.GaussianBlur(item, (0, 0), 2) for item in icdt.inpaint_candidates(image, mask, 2)
    )
    assert compute_mean_difference(first[mask], second[mask]) > 6


def test_an_earlier_fill_is_never_copied():
    """The earlier fill is the best match by far: it is a copy of the masked pixels."""
    image = make_mottled_image(256)
    earlier = make_fill(image, make_disc_mask((256, 256), (64, 128), 50))
    for patch in earlier.tiles:
        patch.pixels[:] = image[patch.box.translate_by(0, 128).slices]
    mask = make_disc_mask((256, 256), (192, 128), 24)
    later = make_fill(image, mask, earlier)
    result = render_image(composite_fills(RasterImage(image), [earlier, later]))
    assert compute_psnr(result.pixels, image, mask) < 20
    assert later.source_patches
    assert not any(
        earlier.to_dense_mask((256, 256))[patch.source.slices].any()
        for patch in later.source_patches
    )


@pytest.mark.slow
def test_a_result_does_not_depend_on_its_batch(monkeypatch):
    image = make_mural_image(500, 260)
    mask = make_disc_mask(image.shape, (60, 60), 20)
    mask[5::37, 150::41] = True
    batched = icdt.inpaint_candidates(image, mask, 3, steps=4)
    monkeypatch.setattr(DeviceConfig, "max_batch_pixels", 1)
    for seed, result in enumerate(batched):
        unbatched = icdt.inpaint(image, mask, steps=4, seed=seed)
        assert np.abs(unbatched.astype(int) - result).max() <= 2


@pytest.mark.slow
def test_a_wide_region_is_sampled_alone_and_flakes_together():
    image, sizes = np.random.default_rng(0).integers(256, size=(128, 160, 3), dtype=np.uint8), []
    engine = load_engine("mural").with_step_callback(lambda seeds, *_: sizes.append(len(seeds)))
    for radius, size in ((20, 1), (3, 3)):
        mask = make_disc_mask(image.shape, (60, 60), radius)
        Inpainter(engine, InpaintingOptions(2, candidates=3)).inpaint_image(
            RasterImage(image), mask
        )
        assert set(sizes) == {size}
        sizes.clear()


discs = st.tuples(st.integers(0, 899), st.integers(0, 499), st.sampled_from([0, 3, 20, 45, 200]))


@given(st.lists(discs, min_size=1, max_size=12))
def test_a_plan_fills_each_mark_once_from_a_window_that_holds_it(positions):
    mask = np.logical_or.reduce(
        [make_disc_mask((500, 900), (x, y), radius) for x, y, radius in positions]
    )
    count = np.zeros(mask.shape, int)
    for tile_group in plan_tile_groups(mask.copy(), Box.from_mask(mask), PrefillResidualCodec()):
        for tile in tile_group:
            count[tile.box.slices] += tile.mask
            uncovered = tile.mask.copy()
            for context_box, target_box in (window for group in tile.windows for window in group):
                assert context_box & target_box == target_box
                assert all(size % (16 * tile.downscale_factor) == 0 for size in context_box.shape)
                uncovered[target_box.get_relative_slices(tile.box)] = False
            assert not uncovered.any()
    assert np.array_equal(count, mask)


def test_scattered_flakes_are_seen_in_small_windows():
    mask = np.zeros((1000, 1000), bool)
    mask[20::60, 20::60] = True
    tile_groups = plan_tile_groups(mask.copy(), Box.from_mask(mask), PrefillResidualCodec())
    windows = [
        item
        for tile_group in tile_groups
        for tile in tile_group
        for group in tile.windows
        for item in group
    ]
    assert [window.context_box.shape for window in windows] == [(16, 16)] * mask.sum()


@settings(max_examples=15)
@given(st.integers(0, 1000), st.integers(1, 39))
def test_a_blend_is_the_same_in_parts_and_leaves_damage_out(seed, cut):
    rng = np.random.default_rng(seed)
    source_mask = rng.random((60, 60)) > 0.2
    paint = np.where(source_mask[..., None], rng.random((60, 60, 3)), 1e6).astype(np.float32)
    corners = rng.integers(0, 40, (2, 9, 2))
    layout = PatchLayout(20, corners[0] - 10, corners[1], rng.random(9) > 0.5)

    def blend_box(box):
        return blend_patches(
            layout, box, lambda part: (paint[part.slices], source_mask[part.slices])
        )

    whole = blend_box(Box(0, 0, 40, 40))
    assert whole.max() <= 1.001
    assert np.allclose(
        np.hstack([blend_box(Box(0, 0, 40, cut)), blend_box(Box(0, cut, 40, 40))]), whole
    )


@given(st.integers(0, 1000), st.sampled_from([4, 6, 8]), st.integers(1, 30), st.integers(1, 30))
def test_a_grid_covers_each_target_pixel_four_times(seed, size, height, width):
    rng = np.random.default_rng(seed)
    target_mask = torch.from_numpy(rng.random((height, width)) < 0.05)
    target_mask[-1, -1] = True
    image = torch.from_numpy(rng.random((height, width, 3), np.float32))
    grid = PatchGrid(target_mask.float(), size, seed)
    assert torch.allclose(
        grid.accumulate_patches(grid.extract_patches(image))[target_mask], 4 * image[target_mask]
    )
    centres = grid.positions + size // 2
    assert torch.equal(grid.find_nearest_patches(centres), torch.arange(len(centres)))


@given(st.integers(0, 1000))
def test_merged_patches_copy_just_what_their_patches_do(seed):
    rng = np.random.default_rng(seed)
    positions, mirrored = 4 * np.argwhere(rng.random((3, 9)) < 0.8), rng.random() < 0.5
    sources = positions * (1, -1 if mirrored else 1) + rng.choice([50, 50, 50, 53], positions.shape)
    layout = PatchLayout(8, positions, sources, np.full(len(positions), mirrored))

    def list_pixel_copies(patches):
        return {patch.crop_to_box(dot) for patch in patches for dot in patch.target.iter_tiles(1)}

    assert list_pixel_copies(layout.merge_contiguous_patches()) == list_pixel_copies(
        layout.iter_patches()
    )


def test_a_row_of_patches_from_one_source_is_merged():
    positions = np.array([(0, 0), (0, 4), (0, 8)])
    (merged_patch,) = PatchLayout(
        8, positions, positions + 20, np.zeros(3, bool)
    ).merge_contiguous_patches()
    assert (merged_patch.target, merged_patch.source) == (Box(0, 0, 8, 16), Box(20, 20, 28, 36))


def test_a_band_is_not_filled_with_the_colours_of_a_figure(shared_data):
    image = np.array(Image.open(shared_data / "mural/walls/tomb-887.jpg"))
    outline = [(690, 830), (720, 550), (800, 505), (912, 520), (912, 1065), (830, 1110)]
    outline += [(735, 1050), (730, 920), (680, 915)]
    mask = cv2.fillPoly(np.zeros(image.shape[:2], np.uint8), [np.int32(outline)], 1) > 0
    colours = icdt.inpaint(image, mask)[mask].astype(int)
    assert (colours[:, 0] - colours[:, 1] > 50).mean() < 0.005


@pytest.mark.parametrize("shape", [(40, 40), (41, 37)])
def test_a_line_is_stronger_than_grain_of_the_same_amplitude(shape):
    grain = torch.from_numpy(np.random.default_rng(0).uniform(0, 1, shape)).float()
    stripes = (torch.arange(shape[1]) % 6 < 3).float().expand(shape)
    weak, strong = (compute_line_strength(grey[None, None]) for grey in (grain, stripes))
    assert weak.shape[2:] == shape and strong.mean() > 1.5 * weak.mean()
