import cv2
import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from icdt import InputError
from icdt.geometry import Box
from icdt.media.image import RasterImage
from icdt.mural.masks.binarisation import binarise_mask
from icdt.mural.masks.io import grow_mask, read_mask, write_mask
from tests.support.images import make_stroke_mask, save_pixels

MASK = make_stroke_mask((120, 160), width=14)
LEVELS = MASK * np.uint8(255)
NONE, FULL = np.zeros_like(LEVELS), np.full_like(LEVELS, 255)
MASK_ENCODINGS = {
    "grey.png": LEVELS,
    "one-bit.png": MASK,
    "one-bit.tif": MASK,
    "zero-one.png": MASK.astype(np.uint8),
    "deep.png": MASK * np.uint16(65535),
    "red.png": np.dstack([LEVELS, NONE, NONE]),
    "opaque.png": np.dstack([LEVELS, LEVELS, LEVELS, FULL]),
    "black-on-clear.png": np.dstack([NONE, NONE, NONE, LEVELS]),
    "see-through-white.png": np.dstack([FULL, FULL, FULL, LEVELS // 3]),
    "lossy.jpg": np.dstack([LEVELS] * 3),
}


@pytest.mark.parametrize("name", MASK_ENCODINGS)
def test_a_mask_reads_the_same_however_it_was_saved(tmp_path, name):
    path = save_pixels(MASK_ENCODINGS[name], tmp_path / name)
    assert np.array_equal(read_mask(path, MASK.shape), MASK)
    assert np.array_equal(read_mask(path, MASK.shape, invert=True), ~MASK)


BLACK, WHITE, RED, NAVY = (0, 0, 0), (255, 255, 255), (255, 0, 0), (0, 0, 90)
SECOND_MASK = make_stroke_mask(MASK.shape, (10, 100), (50, 105), width=8)


def paint_strokes(background, first, second):
    pixels = np.full((*MASK.shape, len(background)), background, np.uint8)
    pixels[MASK], pixels[SECOND_MASK] = first, second
    return pixels


@pytest.mark.parametrize("suffix", [".png", ".jpg"])
@pytest.mark.parametrize(
    "colours",
    [
        (BLACK, WHITE, NAVY),
        (BLACK, WHITE, (70, 70, 70)),
        (WHITE, RED, RED),
        (WHITE, BLACK, (255, 255, 0)),
        (WHITE, (128, 128, 128), (128, 128, 128)),
        ((68, 1, 84), (253, 231, 37), (33, 145, 140)),
    ],
)
def test_marks_of_any_colours_all_count(tmp_path, suffix, colours):
    mask = read_mask(
        save_pixels(paint_strokes(*colours), tmp_path / f"a{suffix}", quality=92), MASK.shape
    )
    required, allowed = MASK | SECOND_MASK, MASK | SECOND_MASK
    if suffix == ".jpg":
        grow_mask(required, -1)
        grow_mask(allowed, 4)
    assert mask[required].all()
    assert not mask[~allowed].any()


@given(*[st.tuples(*[st.integers(0, 255)] * 3)] * 2, st.sampled_from([BLACK, None]))
def test_any_two_colours_on_black_or_on_transparency_count(first, second, background):
    assume(BLACK not in (first, second) or not background)
    alpha = None if background else (MASK | SECOND_MASK) * np.uint8(255)
    raster_image = RasterImage(paint_strokes(BLACK, first, second), alpha)
    assert np.array_equal(binarise_mask(raster_image, "a.png", invert=False), MASK | SECOND_MASK)


@pytest.mark.parametrize("second", [RED, (128, 128, 128)])
def test_black_is_damage_counts_the_other_marks_on_white_too(tmp_path, second):
    path = save_pixels(paint_strokes(WHITE, BLACK, second), tmp_path / "a.png")
    assert np.array_equal(read_mask(path, MASK.shape, invert=True), MASK | SECOND_MASK)


def test_a_soft_edge_is_cut_halfway(tmp_path):
    soft = cv2.GaussianBlur(LEVELS, (0, 0), 2)
    assert np.array_equal(read_mask(save_pixels(soft, tmp_path / "a.png"), MASK.shape), soft > 127)


@pytest.mark.parametrize("level", [0, 255])
def test_a_blank_mask_is_all_or_nothing(tmp_path, level):
    path = save_pixels(NONE + level, tmp_path / "a.png")
    assert (read_mask(path, MASK.shape, invert=False) == bool(level)).all()


@pytest.mark.parametrize(
    "colours", [(RED, BLACK, WHITE), ((0, 0, 0, 255), (255, 255, 255, 255), (0, 0, 0, 0))]
)
def test_a_mask_with_no_clear_background_is_refused(tmp_path, colours):
    with pytest.raises(InputError, match=r"a\.png is ambiguous"):
        read_mask(save_pixels(paint_strokes(*colours), tmp_path / "a.png"), MASK.shape)


def test_a_written_mask_reads_back(tmp_path):
    write_mask(MASK, tmp_path / "mask.png")
    assert np.array_equal(read_mask(tmp_path / "mask.png", MASK.shape), MASK)


def test_a_image_given_as_the_mask_is_refused(tmp_path, mural):
    with pytest.raises(InputError, match="not a mask"):
        read_mask(save_pixels(mural, tmp_path / "wall.png"), mural.shape[:2])


def test_growing_then_shrinking_a_square_gives_it_back():
    square = np.zeros((40, 40), bool)
    square[10:20, 0:30] = True
    mask = square.copy()
    grow_mask(mask, 2)
    assert Box.from_mask(mask) == Box(8, 0, 22, 32)
    grow_mask(mask, -2)
    assert np.array_equal(mask, square)


@given(st.integers(1, 300), st.integers(1, 300), st.integers(8, 100))
def test_tiles_cover_a_box_exactly_once(height, width, size):
    cover = np.zeros((height + 3, width + 5), int)
    for tile in Box(3, 5, height + 3, width + 5).iter_tiles(size):
        assert max(tile.shape) <= size
        cover[tile.slices] += 1
    assert (cover[3:, 5:] == 1).all()
    assert cover.sum() == height * width
