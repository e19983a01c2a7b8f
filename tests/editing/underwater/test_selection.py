"""A collection of several items, each with its own settings, and its exports."""

import zipfile

import numpy as np
import pytest

import icdt
from icdt.editing.underwater import thumbnails
from icdt.editing.underwater.media_item import LoadedImage
from icdt.media.video.seek import read_frame_at
from icdt.underwater.enhancer import UnderwaterEnhancer
from tests.support.images import compute_mean_difference, load_pixels, make_reef_image, save_pixels
from tests.support.underwater_tab import (
    create_underwater_tab,
    download_result,
    get_flagged_indices,
    get_item_ids,
)
from tests.support.videos import write_test_video

DEFAULT_EXPORT = {"format": None, "long_edge": None, "location": True, "before_after": False}


@pytest.fixture
def tab(tmp_path, photos):
    save_pixels(make_reef_image(60, 40), tmp_path / "examples/underwater/example.png")
    tab = (
        create_underwater_tab(tmp_path)
        .send_command("initialise_tab")
        .send_command("select_model", name="shipped")
        .run_jobs()
    )
    return (
        tab.send_command("update_settings", values={"tint": 1})
        .send_command("open_files", *photos, drop_id="1")
        .run_jobs()
    )


def record_calls(monkeypatch, owner, name):
    calls, method = [], getattr(owner, name)
    monkeypatch.setattr(
        owner, name, lambda *arguments: calls.append(arguments) or method(*arguments)
    )
    return calls


def test_new_drop_or_example_keeps_items_and_settings(tab, photos):
    assert get_flagged_indices(tab, "adjusted") == []  # The example's settings do not carry over.
    tab.send_command("update_settings", values={"water": 1}).send_command(
        "open_example", index=0
    ).run_jobs()
    assert (tab["name"], tab["settings"]["water"], len(tab["items"])) == ("example.png", 0, 3)
    tab.send_command("open_files", photos[1], drop_id="2").send_command(
        "select_item", item_id=get_item_ids(tab)[0]
    ).send_command("open_files", photos[2], drop_id="2")
    assert (tab["name"], len(tab["items"]), get_flagged_indices(tab, "adjusted")) == (
        "0.png",
        5,
        [0],
    )


def test_only_changed_photo_is_recomputed(tab, photos, monkeypatch):
    download_result(tab, all_items=True)
    sampled = record_calls(monkeypatch, LoadedImage, "iter_samples")
    written = record_calls(monkeypatch, UnderwaterEnhancer, "iter_enhance_file")
    tab.send_command("select_item", item_id=get_item_ids(tab)[1]).send_command(
        "update_settings", values={"steps": 2, "exposure": 1}
    ).run_jobs()
    with zipfile.ZipFile(download_result(tab, all_items=True)) as archive:
        for photo, values in zip(photos, ({}, {"steps": 2, "exposure": 1}, {}), strict=True):
            expected = icdt.enhance(load_pixels(photo), **values)
            assert np.array_equal(load_pixels(archive.open(photo.name)), expected)
    assert (len(sampled), [source.name for _, source, *_ in written]) == (1, ["1.png"])


def test_undo_reverts_copy_and_reset_but_not_later_edits(tab):
    tab.send_command("update_settings", values={"warmth": 1})
    tab.send_command("set_selected", item_ids=get_item_ids(tab)[1:], is_selected=True)
    tab.send_edit("copy_settings", item_ids=get_item_ids(tab)[1:])
    assert (get_flagged_indices(tab, "adjusted"), get_flagged_indices(tab, "selected")) == (
        [0, 1, 2],
        [],
    )
    tab.send_command("select_item", item_id=get_item_ids(tab)[1]).send_command(
        "update_settings", values={"tint": 1}
    ).send_command("undo_settings")
    assert (get_flagged_indices(tab, "adjusted"), tab["settings"]["warmth"]) == ([0, 1], 1)
    assert get_flagged_indices(tab.send_edit("reset_settings"), "adjusted") == [0]
    assert tab.send_command("undo_settings")["settings"]["tint"] == 1


def test_rejected_items_are_excluded_from_archive(tab):
    for item_count, names in ((2, ["2.png"]), (1, ["0.png", "2.png"])):
        tab.send_command("toggle_rejected", item_ids=get_item_ids(tab)[:item_count])
        with zipfile.ZipFile(download_result(tab, all_items=True)) as archive:
            assert archive.namelist() == names


def test_grey_point_matches_library_and_can_be_removed(tab, photos):
    baseline = tab.render_layer()
    tab.send_command("update_settings", values={"warmth": 1}).send_edit(
        "set_grey_point", point=(0.51, 0.91)
    )
    assert np.ptp(tab.render_layer()[36, 30]) <= 3 < np.ptp(baseline[36, 30])
    assert (
        compute_mean_difference(
            load_pixels(download_result(tab)),
            icdt.enhance(load_pixels(photos[0]), grey=(0.51, 0.91)),
        )
        < 0.5
    )
    assert np.array_equal(tab.send_edit("set_grey_point", point=None).render_layer(), baseline)


def test_thumbnails_follow_visible_range_with_bounded_cache(tab, photos, monkeypatch):
    monkeypatch.setattr(thumbnails, "THUMBNAIL_CACHE_SIZE", 4)
    tab.send_command("set_visible_range", first=0, count=3).send_command(
        "open_files", *photos * 9, drop_id="1"
    ).run_jobs()
    assert get_flagged_indices(tab, "pending") == list(range(3, 30))
    for first in (10, 20):
        tab.send_command("set_visible_range", first=first, count=4).run_jobs()
    assert [index for index, item in enumerate(tab["items"]) if item["thumbnail"]] == [
        0,
        20,
        21,
        22,
        23,
    ]


def test_export_matches_library_and_lut_reports_accuracy(tab, photos, tmp_path):
    options = {"format": "jpeg", "long_edge": 50, "location": False, "before_after": True}
    icdt.enhance_files(photos[0], tmp_path / "pair.jpg", **options)
    pair = tab.send_command("set_export_options", **options).download_file("download_result")
    assert pair.name == "0-before-after.jpg"
    assert np.array_equal(load_pixels(pair), load_pixels(tmp_path / "pair.jpg"))
    lut = tab.send_command(
        "set_export_options", **DEFAULT_EXPORT | {"format": "cube"}
    ).download_file("download_result")
    assert "LUT_3D_SIZE 33" in lut.read_text()
    assert "matches the full correction" in tab.status and not tab["omissions"]


def write_ramp_video(path):
    return write_test_video(
        path, [np.full((48, 64, 3), 20 + 5 * index, np.uint8) for index in range(40)]
    )


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".ts"])
def test_read_frame_at_returns_any_frame(tmp_path, suffix):
    video = write_ramp_video(tmp_path / f"c{suffix}")
    _, (_, _, step) = read_frame_at(video, None)
    for index in (0, 1, 17, 39, 900):
        level = read_frame_at(video, index * step)[0].pixels.mean()
        assert level == pytest.approx(20 + 5 * min(index, 39), abs=2.4)


def test_seek_position_is_displayed_and_exported(tab, tmp_path):
    tab.send_command("open_files", write_ramp_video(tmp_path / "c.mp4"), drop_id="2").run_jobs()
    tab.send_edit("seek_video", seconds=30 * tab["timeline"]["frame_duration"]).run_jobs()
    tab.send_edit("seek_video", seconds=0).send_command("cancel_jobs").client_session.tabs[
        "underwater"
    ].release_memory()
    assert tab["is_current"] and tab.render_layer("before").mean() == pytest.approx(170, abs=2.4)
    pair = load_pixels(
        tab.send_command(
            "set_export_options", **DEFAULT_EXPORT | {"before_after": True}
        ).download_file("download_result")
    )
    assert (
        compute_mean_difference(pair, np.hstack([tab.render_layer("before"), tab.render_layer()]))
        < 2
    )


@pytest.mark.parametrize("interruption", ["seek_video", "select_item"])
@pytest.mark.parametrize("command", ["download_result", "play_video"])
def test_seeking_or_selecting_does_not_restart_a_video_export(
    tab, tmp_path, monkeypatch, command, interruption
):
    tab.send_command("open_files", write_ramp_video(tmp_path / "c.mp4"), drop_id="2").run_jobs()
    calls = record_calls(monkeypatch, UnderwaterEnhancer, "iter_enhance_file")
    tab.send_edit(command, **{"request_id": "1"} if command == "download_result" else {})
    fraction = tab.run_jobs(20).state.job.fraction
    assert 0 < fraction < 1
    if interruption == "seek_video":
        tab.send_edit("seek_video", seconds=1)
    else:
        tab.send_command("select_item", item_id=get_item_ids(tab)[0])
    assert tab.state.job.text.startswith("Opening")
    assert tab.run_jobs(1).state.is_current
    assert (tab.state.job.text, tab.state.job.fraction) == ("Writing…", fraction)
    assert tab.run_jobs().status in ("Downloaded c-enhanced.mp4.", "Enhanced the whole clip.")
    assert len(calls) == 1


def test_variations_requested_during_a_seek_use_the_new_frame(tab, tmp_path, monkeypatch):
    tab.send_command("open_files", write_ramp_video(tmp_path / "c.mp4"), drop_id="2").run_jobs()
    calls = record_calls(monkeypatch, LoadedImage, "iter_variations")
    tab.send_edit("seek_video", seconds=1).send_edit("generate_variations").run_jobs()
    assert len(tab.state.variations) == 4
    assert {image.timestamp for image, _ in calls} == {1}
