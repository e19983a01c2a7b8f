"""A mask file that marks over two thirds of its picture needs a stated polarity."""

import numpy as np
import pytest

import icdt
from icdt.datasets.murals import read_crack_masks, read_masked_samples
from icdt.device import DeviceConfig
from icdt.editing.examples import Example
from icdt.mural.masks.io import read_mask
from tests.support.images import load_pixels, make_mural_image, make_stroke_mask, save_pixels

MURAL_IMAGE = make_mural_image(96, 64)
MASK = make_stroke_mask(MURAL_IMAGE.shape, (20, 20), (60, 40))
INVERTED_MASKS = {
    "black-on-white.png": ~MASK,
    "black-on-white.bmp": np.dstack([~MASK * np.uint8(255)] * 3),
    "erased.png": np.dstack([np.full_like(MURAL_IMAGE, 200), ~MASK * np.uint8(255)]),
}


@pytest.fixture
def image_path(tmp_path):
    return save_pixels(MURAL_IMAGE, tmp_path / "scans/wall.png")


@pytest.mark.parametrize("name", INVERTED_MASKS)
def test_the_command_requires_a_polarity_flag(run_cli, image_path, tmp_path, name):
    mask, output = save_pixels(INVERTED_MASKS[name], tmp_path / name), tmp_path / "out.png"
    command = "inpaint", image_path, "--mask", mask, "-o", output, "--treatment", "neutral"
    code, output_text = run_cli(*command)
    assert (code, output.exists()) == (1, False)
    assert all(text in output_text for text in (name, " --invert-mask", "--no-invert-mask"))
    for flag, expected in (("--invert-mask", MASK), ("--no-invert-mask", ~MASK)):
        assert run_cli(*command, flag, "--overwrite")[0] == 0
        changed = (load_pixels(output) != MURAL_IMAGE).any(axis=2)
        assert not changed[~expected].any() and changed[expected].mean() > 0.99


def test_the_limit_is_two_thirds(tmp_path):
    mask = np.zeros((30, 30), bool)
    mask[:20] = True
    assert np.array_equal(read_mask(save_pixels(mask, tmp_path / "a.png"), mask.shape), mask)
    mask[20, 0] = True
    with pytest.raises(icdt.InputError, match="marks 67% of the picture"):
        read_mask(save_pixels(mask, tmp_path / "b.png"), mask.shape)


def test_in_a_directory_only_the_inverted_mask_fails(image_path, tmp_path):
    other = save_pixels(MURAL_IMAGE, tmp_path / "scans/other.png")
    save_pixels(MASK, tmp_path / "masks/wall.png")
    save_pixels(~MASK, tmp_path / "masks/other.png")
    arguments = image_path.parent, tmp_path / "masks", tmp_path / "out"
    batch_result = icdt.inpaint_files(*arguments, treatment="neutral")
    assert batch_result.written == [tmp_path / "out/wall.png"]
    assert "invert_mask=True" in batch_result.failed[other]
    batch_result = icdt.inpaint_files(*arguments, treatment="neutral", invert_mask=False)
    assert (batch_result.kept, batch_result.failed) == ([tmp_path / "out/wall.png"], {})


def test_a_source_region_may_be_most_of_the_image(image_path, tmp_path):
    mask = save_pixels(MASK, tmp_path / "mask.png")
    region = save_pixels(~MASK, tmp_path / "region.png")
    batch_result = icdt.inpaint_files(
        image_path, mask, tmp_path / "a.png", source=region, treatment="neutral"
    )
    assert batch_result.written == [tmp_path / "a.png"]


def test_examples_labels_and_data_sets_do_not_use_an_inverted_mask(run_cli, image_path, tmp_path):
    mask = save_pixels(~MASK, tmp_path / "test/cracks/wall.png")
    save_pixels(MURAL_IMAGE, tmp_path / "test/reference/wall.png")
    save_pixels(~MASK, tmp_path / "damage_masks/a.png")
    assert (
        Example(image_path, mask_path=mask).load_files(DeviceConfig.select_device("cpu")).mask
        is None
    )
    with pytest.raises(icdt.InputError, match="white marks on black"):
        icdt.detect_files(image_path, tmp_path / "found.png", like=mask)
    with pytest.raises(icdt.InputError, match="white marks on black"):
        read_crack_masks(tmp_path)
    command = "evaluate", "mural", "--data", tmp_path, "-o", tmp_path / "report"
    code, output_text = run_cli(*command)
    assert code == 1 and "--invert-mask" in output_text
    assert run_cli(*command, "--invert-mask")[0] == 0
    assert np.array_equal(read_masked_samples(tmp_path / "test", True)["cracks"][0].mask, MASK)
