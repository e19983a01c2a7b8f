"""The pipelines read images and masks as diffusers does, and warn of what an output cannot hold."""

import imagecodecs
import numpy as np
import pytest
import tifffile
import torch
from diffusers.image_processor import VaeImageProcessor
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from icdt import InputError
from icdt.media.colour.icc_profiles import build_profile_from_cicp
from icdt.media.image import Cicp
from icdt.pipelines.image_processor import (
    check_output_type,
    postprocess_images,
    preprocess_images,
    preprocess_masks,
)

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

PIXELS_16 = np.random.default_rng(0).integers(2**16, size=(6, 5, 3), dtype=np.uint16)
PIXELS = (PIXELS_16 >> 8).astype(np.uint8)
P3_PROFILE = build_profile_from_cicp(Cicp(12, 13), PIXELS, False)
BATCH_SHAPES = st.tuples(st.integers(1, 4), st.integers(1, 6), st.integers(5, 8))


def convert_image(image, output_type):
    inputs = preprocess_images("image", image)
    check_output_type(inputs, output_type)
    rasters = [item.raster for item in inputs]
    return postprocess_images(rasters, inputs, output_type, torch.device("cpu"))


def list_input_forms(batch):
    tensor = torch.from_numpy(batch).permute(0, 3, 1, 2)
    return [batch, list(batch), batch[0], tensor, list(tensor), tensor[0]]


@settings(max_examples=15, derandomize=True, deadline=None)
@given(BATCH_SHAPES)
def test_images_are_read_as_in_diffusers(shape):
    processor = VaeImageProcessor(do_resize=False, do_normalize=False)
    pixels = np.random.default_rng(0).integers(256, size=(*shape, 3), dtype=np.uint8)
    for form in [*list_input_forms(pixels / np.float32(255)), [*map(Image.fromarray, pixels)]]:
        expected = processor.preprocess(form)
        assert convert_image(form, "pt").equal(expected)
        assert np.array_equal(convert_image(form, "np"), processor.postprocess(expected, "np"))
        assert np.array_equal(convert_image(form, "pil"), processor.postprocess(expected, "pil"))


@settings(max_examples=15, derandomize=True, deadline=None)
@given(BATCH_SHAPES)
def test_masks_are_read_as_in_diffusers(shape):
    processor = VaeImageProcessor(
        do_resize=False, do_normalize=False, do_binarize=True, do_convert_grayscale=True
    )
    batch = np.random.default_rng(0).random(shape, np.float32)
    tensor = torch.from_numpy(batch)
    for form in [*list_input_forms(batch[..., None]), batch, batch[0], tensor, tensor[0]]:
        masks = preprocess_masks("mask_image", form, is_damage=True)
        assert np.array_equal(masks, processor.preprocess(form)[:, 0])


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (torch.zeros(6, 5, 3), r"CxHxW .* not \(6, 5, 3\)"),
        (np.zeros((3, 6, 5)), r"HxWxC .* not \(3, 6, 5\)"),
        (np.zeros((0, 6, 5, 3)), "HxWxC"),
        (np.full((6, 5, 3), 255.0), "from 255 to 255: expected 0 to 1"),
        (torch.full((3, 6, 5), -1.0), "from -1 to -1"),
        (np.full((6, 5, 3), np.nan), "from nan"),
        (np.zeros((6, 5, 3), np.int64), "not int64"),
    ],
)
def test_invalid_array_is_rejected(image, message):
    with pytest.raises(InputError, match=message):
        preprocess_images("image", image)


@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_16_bit_file_is_kept_by_path_and_warns_through_pillow(tmp_path, suffix):
    path = tmp_path / f"wall{suffix}"
    if suffix == ".png":
        path.write_bytes(imagecodecs.png_encode(PIXELS_16))
    else:
        tifffile.imwrite(path, PIXELS_16, photometric="rgb")
    assert np.array_equal(np.rint(convert_image(path, "np")[0] * 65535), PIXELS_16)
    with Image.open(path) as image, pytest.warns(UserWarning, match="Pillow reduces this 16-bit"):
        convert_image(image, "np")


def test_each_loss_gives_a_warning_at_the_call_site():
    wide_gamut = Image.fromarray(PIXELS)
    wide_gamut.info["icc_profile"] = P3_PROFILE
    for image, output_type, message in (
        (PIXELS_16, "pil", "to 8 bits"),
        (PIXELS_16 / 65535, "pil", "to 8 bits"),
        (wide_gamut, "np", "no ICC profile"),
        (np.dstack([PIXELS, PIXELS[..., 0]]), "pt", "alpha channel"),
        (Image.fromarray(PIXELS).convert("CMYK"), "pil", "CMYK"),
    ):
        with pytest.warns(UserWarning, match=message) as warnings:
            convert_image(image, output_type)
        assert [warning.filename for warning in warnings] == [__file__]


@pytest.mark.parametrize("suffix", [".jpg", ".webp", ".png", ".tif"])
def test_saving_a_result_writes_its_profile(tmp_path, suffix):
    image = Image.fromarray(PIXELS)
    image.info["icc_profile"] = P3_PROFILE
    convert_image(image, "pil")[0].save(tmp_path / f"result{suffix}")
    with Image.open(tmp_path / f"result{suffix}") as saved:
        assert saved.info["icc_profile"] == P3_PROFILE
