import numpy as np
import pytest
from PIL import Image

from icdt.errors import InputError
from icdt.geometry import Box
from icdt.media.image import RasterImage, to_pixels
from icdt.mural.aids import AIDS, render_aid_preview, write_enhanced_view
from icdt.mural.composite import CompositeImage, FillTile

LEFT_BOX, MOTIF_BOX = Box(0, 0, 120, 120), Box(50, 50, 56, 70)


def create_faded_wall(dtype=np.uint8):
    """A faint red motif on the left half, and saturated noise on the right."""
    rng = np.random.default_rng(0)
    colours = np.full((120, 240, 3), (0.7, 0.62, 0.5)) + rng.normal(0, 0.01, (120, 240, 1))
    colours[MOTIF_BOX.slices] += (0.012, -0.012, -0.012)
    colours[:, 120:] = rng.random((12, 12, 3)).repeat(10, 0).repeat(10, 1)
    return CompositeImage(RasterImage(to_pixels(colours, dtype)))


def measure_motif_contrast(pixels):
    motif, ground = pixels[MOTIF_BOX.slices], pixels[MOTIF_BOX.translate_by(10, 0).slices]
    return np.linalg.norm(motif.mean(axis=(0, 1)) - ground.mean(axis=(0, 1)))


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("aid", AIDS)
def test_aid_amplifies_faded_paint_without_changing_the_image(aid, dtype):
    composite = create_faded_wall(dtype)
    preview = render_aid_preview(composite, LEFT_BOX, "seamless", 500, aid)
    original_contrast = measure_motif_contrast(create_faded_wall().image.pixels)
    assert measure_motif_contrast(preview) > 3 * original_contrast
    assert np.array_equal(composite.image.pixels, create_faded_wall(dtype).image.pixels)


def test_decorrelation_is_fitted_to_the_part_in_view():
    composite = create_faded_wall()
    whole, part = (
        render_aid_preview(composite, composite.box, "seamless", 500, "decorrelation", fit_box)
        for fit_box in (None, LEFT_BOX)
    )
    assert measure_motif_contrast(part) > 5 * measure_motif_contrast(whole)


@pytest.mark.parametrize("aid", AIDS)
def test_fills_and_crops_do_not_change_the_fit(aid):
    composite, fill_box, crop_box = create_faded_wall(), Box(0, 0, 30, 120), Box(40, 30, 90, 100)
    tile = FillTile(fill_box, np.ones(fill_box.shape, bool), np.zeros((30, 120, 3), np.uint8))
    expected = render_aid_preview(composite, LEFT_BOX, "seamless", 500, aid)[crop_box.slices]
    crop = render_aid_preview(
        composite.with_tiles([tile]), crop_box, "seamless", 500, aid, LEFT_BOX
    )
    assert np.abs(crop.astype(int) - expected).max() <= 1


@pytest.mark.parametrize("shape", [(1, 1), (1, 900), (900, 3), (30, 30)])
@pytest.mark.parametrize("aid", AIDS)
def test_uniform_image_stays_uniform(aid, shape):
    composite = CompositeImage(RasterImage(np.full((*shape, 3), 200, np.uint8)))
    preview = render_aid_preview(composite, composite.box, "seamless", 1000, aid)
    assert preview.shape == (*shape, 3)
    assert np.ptp(preview) <= 1


def test_export_is_the_view_with_a_label(tmp_path):
    composite, path = create_faded_wall(), tmp_path / "view.png"
    write_enhanced_view(composite, composite.box, "decorrelation", path)
    with Image.open(path) as image:
        assert image.text["Comment"].startswith("ENHANCED VIEW: decorrelation stretch")
        pixels = np.asarray(image)
    expected = render_aid_preview(composite, composite.box, "seamless", 500, "decorrelation")
    assert np.array_equal(pixels[:120], expected)
    assert np.ptp(pixels[120:]) > 200


def test_unknown_aid_is_refused():
    with pytest.raises(InputError, match="viewing aid"):
        render_aid_preview(create_faded_wall(), LEFT_BOX, "seamless", 500, "infrared")
