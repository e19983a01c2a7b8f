import imagecodecs
import numpy as np
import pytest
import skimage.data
import torch
from hypothesis import given
from hypothesis import strategies as st

import icdt
from icdt.datasets.pairs import find_pairs, read_pairs
from icdt.datasets.samples import require_images, subsample_evenly
from icdt.evaluation.metrics import compute_psnr
from icdt.hub import requires_download
from icdt.media.colour.spaces import get_colour_space
from icdt.media.image import to_colours, to_pixels
from icdt.media.io.reader import read_image, read_srgb
from icdt.models.vae import DEFAULT_VAE, VAE_FILENAMES
from icdt.resources import EXAMPLES_DIRECTORY
from icdt.underwater.colour_transform import ColourTransform
from icdt.underwater.grid import apply_grid, create_identity_grid, fit_grid
from icdt.underwater.tone_curve import ToneCurve, invert_lift
from tests.support.images import (
    compute_mean_difference,
    expand_to_16_bit,
    load_pixels,
    make_reef_image,
    save_pixels,
)

sides = st.integers(1, 300)
depths = st.sampled_from([np.uint8, np.uint16])


def make_random_pixels(height, width, dtype):
    return np.random.default_rng(height).integers(
        0, np.iinfo(dtype).max + 1, (height, width, 3), dtype
    )


@given(sides, sides, depths)
def test_enhance_preserves_shape_dtype_and_input(height, width, dtype):
    image = make_random_pixels(height, width, dtype)
    result = icdt.enhance(image)
    assert (result.shape, result.dtype) == (image.shape, image.dtype)
    assert np.array_equal(image, make_random_pixels(height, width, dtype))
    assert not np.shares_memory(result, image)


@given(sides, sides, depths, st.floats(-1, 1))
def test_zero_strength_returns_input(height, width, dtype, warmth):
    image = make_random_pixels(height, width, dtype)
    assert np.array_equal(icdt.enhance(image, strength=0, warmth=warmth), image)


@given(st.integers(1, 1500), sides, depths)
def test_kernel_matches_tensor_formula(height, width, dtype):
    generator = torch.Generator().manual_seed(width)
    grid = create_identity_grid() + 0.02 * torch.randn(1, 12, 16, 16, generator=generator)
    transform = ColourTransform(grid, ToneCurve(0.5, 0.3, -0.4, 1.1))
    image = make_random_pixels(height, width, dtype)
    planes = torch.from_numpy(to_colours(image)).permute(2, 0, 1)[None]
    expected = transform.apply_to_tensor(planes)[0].permute(1, 2, 0).numpy()
    assert np.abs(to_colours(transform.apply_to_array(image)) - expected).max() < 0.6 / 255


@given(st.floats(0, 1), st.floats(-0.95, 0.95))
def test_invert_lift_inverts_the_lift(value, lift):
    assert invert_lift(
        ToneCurve(lift).apply_to_tensor(torch.tensor(value)), lift
    ).item() == pytest.approx(value, abs=1e-4)


def test_an_affine_change_is_recovered_from_thumbnails():
    source = torch.rand(1, 3, 32, 32, generator=torch.Generator().manual_seed(0))
    target = source.flip(1) * 0.8 + 0.1
    assert (apply_grid(fit_grid(source, target), source) - target).abs().max() < 1e-3


def test_seed_determines_result(photo):
    first, repeated, other = (icdt.enhance(photo, steps=8, seed=seed) for seed in (1, 1, 2))
    assert np.array_equal(first, repeated)
    assert not np.array_equal(first, other)


@pytest.mark.parametrize("name", ["blue", "green"])
@pytest.mark.parametrize("look", ["vivid", "natural"])
def test_examples_gain_psnr(name, look):
    photo, reference = (
        load_pixels(EXAMPLES_DIRECTORY / f"underwater/synthetic-{name}-reef{suffix}.jpg")
        for suffix in ("", "_reference")
    )
    assert (
        compute_psnr(icdt.enhance(photo, look=look), reference) > compute_psnr(photo, reference) + 1
    )


@pytest.mark.parametrize("look", ["vivid", "natural"])
def test_photo_taken_in_air_is_nearly_unchanged(look):
    for photo in (skimage.data.astronaut(), skimage.data.chelsea()):  # The cat is warm and dull.
        assert compute_psnr(icdt.enhance(photo, look=look), photo) > 40


def test_enhance_is_nearly_idempotent_on_real_photos(shared_data):
    results = [
        icdt.enhance(read_srgb(path, 256))
        for path in require_images(shared_data / "underwater/wild")
    ]
    assert (
        np.quantile(
            [compute_psnr(icdt.enhance(result), result) for result in results], 0.1, method="lower"
        )
        > 35
    )


def test_real_photos_have_few_violet_pixels(shared_data):
    paths = require_images(shared_data / "underwater/wild")
    results = np.stack([icdt.enhance(read_srgb(path, 256)) for path in paths]).astype(int)
    assert (results[..., ::2].min(axis=-1) - results[..., 1] > 6).mean() < 0.008


def test_vivid_meets_psnr_threshold_on_uieb(shared_data):
    if not (shared_data / "uieb").is_dir():
        pytest.skip("UIEB is not here")
    pairs = read_pairs(find_pairs(shared_data / "uieb", "val"))
    assert (
        np.mean([compute_psnr(icdt.enhance(pair.degraded), pair.reference) for pair in pairs])
        > 23.3
    )


def test_latent_model_corrects_real_photos_and_gains_from_steps(shared_data):
    if requires_download(DEFAULT_VAE, VAE_FILENAMES):
        pytest.skip(f"{DEFAULT_VAE} is not cached")
    pairs = read_pairs(subsample_evenly(find_pairs(shared_data / "underwater", "val"), 4))

    def compute_mean_psnr(**options):
        results = (
            icdt.enhance(pair.degraded, checkpoint="underwater-latent", **options) for pair in pairs
        )
        return np.mean(
            [*map(compute_psnr, results, (pair.reference for pair in pairs), strict=True)]
        )

    input_psnr = np.mean([compute_psnr(pair.degraded, pair.reference) for pair in pairs])
    assert compute_mean_psnr() > max(input_psnr, compute_mean_psnr(steps=1)) + 3


def test_dim_torchlit_scene_is_brightened():
    scene = load_pixels(EXAMPLES_DIRECTORY / "underwater/synthetic-blue-reef_reference.jpg")[
        ::4, ::4
    ]
    rows, columns = np.indices(scene.shape[:2]) / len(scene)
    beam = 0.15 + 0.45 * np.exp(-((rows - 0.7) ** 2 + (columns - 0.7) ** 2) / 0.1)
    dim = (scene * beam[..., None]).astype(np.uint8)
    assert icdt.enhance(dim).mean() > 1.8 * dim.mean()


def test_block_artefacts_in_open_water_are_not_amplified():
    photo = make_reef_image(960, 640)
    blocks = np.random.default_rng(0).integers(0, 3, (10, 120, 3), np.uint8)
    blocky = photo.copy()
    blocky[:80] -= np.minimum(blocks.repeat(8, axis=0).repeat(8, axis=1), photo[:80])
    before, after = (
        np.diff(image[4:60:8, 4::8].astype(int) - baseline[4:60:8, 4::8], axis=1).std()
        for image, baseline in ((blocky, photo), (icdt.enhance(blocky), icdt.enhance(photo)))
    )
    assert after < 1.6 * before


def test_warmth_raises_red_and_lowers_blue(photo):
    cool, warm = (icdt.enhance(photo, warmth=value).mean(axis=(0, 1)) for value in (-0.5, 0.5))
    assert warm[0] > cool[0]
    assert warm[2] < cool[2]


def test_depth_and_memory_layout_do_not_change_the_result(photo):
    expected = icdt.enhance(photo)
    assert compute_mean_difference(icdt.enhance(photo * np.uint16(257)) / 257, expected) < 0.5
    strided = np.asfortranarray(photo[::-1])[::-1]
    strided.flags.writeable = False
    assert np.array_equal(icdt.enhance(strided), expected)


def test_monochrome_input_stays_monochrome(photo):
    assert np.ptp(icdt.enhance(photo[..., 1:2].repeat(3, axis=2)), axis=2).max() == 0


def test_a_wide_gamut_file_gets_the_same_colours(photo, tmp_path):
    icc = imagecodecs.cms_profile("adobergb")
    space = get_colour_space(icc)
    source = save_pixels(
        to_pixels(space.from_srgb(to_colours(photo)), np.uint8), tmp_path / "a.png", icc_profile=icc
    )
    icdt.enhance_files(source, tmp_path / "b.png")
    result = read_image(tmp_path / "b.png")
    assert result.metadata.icc == icc
    assert compute_mean_difference(space.to_display_pixels(result.pixels), icdt.enhance(photo)) < 3


@pytest.mark.parametrize(
    "options",
    [
        {"steps": 0},
        {"steps": 251},
        {"steps": 1.5},
        {"seed": -1},
        {"look": "x"},
        {"strength": float("nan")},
        {"warmth": 2},
    ],
)
def test_invalid_options_are_rejected(photo, options):
    with pytest.raises(icdt.InputError, match="must be"):
        icdt.enhance(photo, **options)


@pytest.mark.parametrize(
    "image", ["a.jpg", np.zeros((4, 4, 3)), np.zeros((4, 4), "u1"), np.zeros((0, 4, 3), "u1")]
)
def test_invalid_arrays_are_rejected(image):
    with pytest.raises(icdt.InputError, match="HxWx3"):
        icdt.enhance(image)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.parametrize("size", [(1, 1), (77, 130), (1300, 700)])
@pytest.mark.parametrize("depth", [np.asarray, expand_to_16_bit])
def test_a_tensor_stays_on_its_device_and_matches_an_array(device, size, depth):
    photo = depth(make_reef_image(*size))
    result = icdt.enhance(torch.from_numpy(photo).to(device), device="cpu")
    pixels = result.cpu().numpy()
    assert (result.device.type, pixels.dtype) == (device, photo.dtype)
    assert compute_mean_difference(pixels, icdt.enhance(photo, device="cpu")) < 0.3
