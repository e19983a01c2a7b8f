"""Auto, match, backscatter, the brushes and the histogram."""

import imagecodecs
import numpy as np
import pytest

import icdt
from icdt.editing.presentation.underwater_trace import iter_record_trace
from icdt.editing.view_state import downscale_image
from icdt.geometry import Box
from icdt.media.image import ImageMetadata, RasterImage, to_colours, to_pixels, to_uint8
from icdt.media.io.reader import read_image, read_srgb
from icdt.media.io.writer import write_image
from icdt.settings import AUTO_CONTROLS
from tests.support.images import compute_mean_difference, load_pixels, make_reef_image, save_pixels
from tests.support.underwater_tab import (
    create_underwater_tab,
    download_result,
    get_item_ids,
    get_return_value,
)
from tests.support.videos import write_test_video

pytestmark = pytest.mark.usefixtures("backscatter_calls")

AUTO = dict.fromkeys(AUTO_CONTROLS)


def open_files(home_directory, *paths):
    tab = create_underwater_tab(home_directory).send_command("select_model", name="shipped")
    return tab.run_jobs().send_command("open_files", *paths, drop_id="1").run_jobs()


def update_settings(tab, **values):
    return tab.send_edit("update_settings", values=values).run_jobs()


def paint_dab(tab, tool, x, y):
    return tab.send_edit("paint_stroke", tool=tool, points=[(x, y)], size=7)


@pytest.fixture
def tab(tmp_path, photos):
    return open_files(tmp_path, *photos)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_preview_download_and_library_agree(tmp_path, dtype):
    photo = make_reef_image(60, 40).astype(dtype) * (np.iinfo(dtype).max // 255)
    path = tmp_path / "a.tif"
    write_image(RasterImage(photo), path)
    values = {"backscatter": 0.5, "highlights": -0.5, "shadows": 0.4, "saturation": 0.3}
    tab = update_settings(open_files(tmp_path, path), **values, **AUTO)
    result = read_image(download_result(tab)).pixels
    assert np.array_equal(result, icdt.enhance(photo, auto=True, **values))
    assert np.abs(tab.render_layer().astype(int) - to_uint8(result)).max() <= 1
    assert tab["analysis"]["automatic_values"].keys() == AUTO.keys()


@pytest.mark.parametrize("profile", ["displayp3", "adobergb"])
def test_wide_gamut_16_bit_preview_and_download_agree(tmp_path, profile):
    icc, path = imagecodecs.cms_profile(profile), tmp_path / "a.tif"
    pixels = to_pixels(to_colours(make_reef_image(120, 80)) * (0.3, 1, 1), np.uint16)  # past sRGB
    write_image(RasterImage(pixels, metadata=ImageMetadata(icc)), path)
    tab, box = open_files(tmp_path, path), Box(11, 23, 61, 93)
    amounts = {"dehaze": 1, "highlights": -1, "shadows": 1, "saturation": 1, "backscatter": 0.5}
    for values in (amounts, amounts | AUTO, {"strength": 0.05, "saturation": 1}):
        update_settings(tab.send_edit("reset_settings"), **values)
        result = read_image(result_path := download_result(tab))
        assert (result.pixels.dtype, result.metadata.icc) == (np.uint16, icc)
        expected, layer = read_srgb(result_path).astype(int), tab.view_state.layers["after"]
        assert np.abs(layer.draw_region(box, 70) - expected[box.slices]).max() <= 1
        assert np.abs(layer.draw_full_image() - expected).max() <= 1
        reduced = downscale_image(expected.astype(np.uint8), 60)
        assert compute_mean_difference(layer.draw_full_image(60), reduced) < 2.5


def test_the_network_runs_once_and_cancel_reverts_the_amount(tab, backscatter_calls):
    tab.send_edit("update_settings", values={"backscatter": 1}).run_jobs(1)
    assert (tab["job"]["text"], tab["is_current"]) == ("Removing backscatter…", False)
    assert tab.send_command("cancel_jobs")["settings"]["backscatter"] == 0
    assert tab["is_current"] and tab["removed"] is None
    backscatter_calls.clear()
    download_result(update_settings(update_settings(tab, backscatter=1), backscatter=0.5))
    assert backscatter_calls == [(40, 60, 3), (60, 40, 3)]  # one pass: the photo and its transpose


def test_brushes_change_only_their_pixels_and_can_be_undone(tab):
    original = tab.render_layer()
    assert "Nothing has been removed" in paint_dab(tab, "restore", 30, 20).status
    spotted = paint_dab(tab, "spot", 30, 30).run_jobs().render_layer()
    rows, columns = np.nonzero((spotted != original).any(axis=2))
    assert len(rows) and max(abs(rows - 30).max(), abs(columns - 30).max()) <= 3
    assert np.array_equal(paint_dab(tab, "restore", 30, 30).run_jobs().render_layer(), original)
    removed = update_settings(tab, backscatter=1).render_layer("removed")
    assert removed[10, 10].any() and not removed[30, 30].any()
    update_settings(tab.send_edit("undo_stroke"), backscatter=0)
    assert np.array_equal(tab.render_layer(), spotted)
    assert paint_dab(tab, "spot", -50, -50)["stroke_count"] == 1


def test_match_follows_the_library_and_keeps_each_photos_tone_and_strokes(tmp_path):
    photo = make_reef_image(120, 80)
    paths = save_pixels(photo, tmp_path / "a.png"), save_pixels(photo[30:, :60], tmp_path / "b.png")
    tab = update_settings(open_files(tmp_path, *paths), warmth=0.3, exposure=1)
    item_ids = get_item_ids(tab)
    paint_dab(tab, "spot", 5, 5).send_edit("match_items", item_ids=item_ids)
    tab.send_command("select_item", item_id=item_ids[1]).run_jobs()
    assert (tab["is_matched"], tab["stroke_count"], tab["settings"]["exposure"]) == (True, 0, 0)
    expected = icdt.enhance(photo[30:, :60], match=photo, warmth=0.3)
    assert compute_mean_difference(load_pixels(download_result(tab)), expected) < 0.5
    assert "no variations" in tab.send_edit("generate_variations").status
    assert not tab.send_edit("remove_match")["is_matched"]
    assert tab.send_command("undo_settings")["is_matched"]
    assert not update_settings(tab, look="natural")["is_matched"]


def test_everything_survives_a_restart_and_a_cancel_while_it_loads(tab, photos, tmp_path):
    first_id, second_id, _ = get_item_ids(tab)
    tab.send_edit("match_items", item_ids=[second_id])
    update_settings(tab.send_command("select_item", item_id=second_id), backscatter=0.7, **AUTO)
    paint_dab(paint_dab(tab, "spot", 30, 30), "restore", 9.5, 9).run_jobs()
    expected = tab.render_layer()
    tab.send_edit("copy_settings", item_ids=[first_id])
    assert tab.client_session.write_autosaves()
    tab = create_underwater_tab(tmp_path).send_command("open_files", photos[1], drop_id="1")
    while not tab["before"]:
        tab.run_jobs(1)
    assert tab.send_command("cancel_jobs")["is_paused"]
    tab.send_command("resume_jobs").run_jobs()
    assert (tab["is_matched"], tab["stroke_count"], tab["settings"]["dehaze"]) == (True, 2, None)
    assert np.array_equal(tab.render_layer(), expected)
    tab.send_command("open_files", photos[0], drop_id="2")
    assert (tab["settings"]["backscatter"], tab["stroke_count"]) == (0.7, 0)


def test_the_histogram_follows_the_result_and_warns_of_clipping(tab):
    assert tab["analysis"]["clipped_fraction"] is None
    analysis = update_settings(tab, exposure=2, highlights=1)["analysis"]
    counts = np.bincount(tab.render_layer()[..., 1].ravel() // 4, minlength=64)
    assert np.allclose(analysis["histogram"][1], counts / counts.sum(), atol=0.005)
    assert analysis["clipped_fraction"] > 0.005


def test_a_clips_preview_omits_the_filters_that_its_download_omits(tmp_path):
    tab = open_files(tmp_path, write_test_video(tmp_path / "a.mp4", [make_reef_image(64, 48)] * 2))
    expected = tab.render_layer()
    update_settings(tab, denoise=1, sharpen=1, backscatter=1)
    assert tab["is_current"] and np.array_equal(tab.render_layer(), expected)
    assert "only to photos" in paint_dab(tab, "spot", 5, 5).status


def test_explain_and_stage_show_the_finished_result(tab):
    paint_dab(update_settings(tab, backscatter=1, sharpen=1, dehaze=0.5), "spot", 30, 30).run_jobs()
    task_input = tab.tab.get_active_input().explanation_input
    trace = get_return_value(iter_record_trace(task_input))
    assert np.array_equal(trace.result.draw_full_image(), tab.render_layer())
