"""The underwater tab's state."""

import zipfile
from dataclasses import replace

import av
import cv2
import numpy as np
import pytest

import icdt
from icdt.editing import source_image as source_module
from icdt.editing.client_session import ClientCommand
from icdt.editing.examples import find_examples
from icdt.evaluation.metrics import compute_psnr
from icdt.geometry import Box
from icdt.underwater import enhancer
from tests.support.images import compute_mean_difference, load_pixels, make_reef_image, save_pixels
from tests.support.underwater_tab import create_underwater_tab, download_result, get_flagged_indices
from tests.support.videos import write_test_video


@pytest.fixture
def tab(tmp_path):
    tab = create_underwater_tab(tmp_path).send_command("select_model", name="shipped").run_jobs()
    return tab.send_command(
        "open_files", save_pixels(make_reef_image(), tmp_path / "a.png"), drop_id="1"
    ).run_jobs()


def test_cancel_restores_last_result_and_settings(tab):
    before = tab["after"]
    tab.send_command("update_settings", values={"steps": 50}).run_jobs(3)
    assert (tab["job"]["text"], tab["is_current"]) == ("Step 3 of 50", False)
    assert tab.state.job.preview is not None and tab["job"]["preview"] != before
    tab.send_command("cancel_jobs").run_jobs()
    assert (tab["after"], tab["settings"]["steps"], tab.status) == (before, 1, "Cancelled.")


def test_selecting_current_model_keeps_steps(tab):
    tab.send_command("update_settings", values={"steps": 3}).send_command(
        "select_model", name="shipped"
    ).run_jobs()
    assert tab["settings"]["steps"] == 3


def test_zoomed_view_matches_download(tab, tmp_path):
    tab.send_command(
        "open_files", save_pixels(make_reef_image(2000, 1200), tmp_path / "large.png"), drop_id="2"
    ).run_jobs()
    box = Box(500, 900, 700, 1300)
    displayed = tab.view_state.layers["after"].draw_region(box, 400).astype(int)
    assert np.abs(displayed - load_pixels(download_result(tab))[box.slices]).max() <= 1


def test_a_smaller_reference_is_scored_at_its_own_size(tab, tmp_path):
    small = (
        cv2.resize(icdt.enhance(make_reef_image()), (60, 40), interpolation=cv2.INTER_AREA) // 8 * 8
    )
    tab.send_edit("set_reference", save_pixels(small, tmp_path / "small.png")).run_jobs()
    result = cv2.resize(tab.render_layer(), (60, 40), interpolation=cv2.INTER_AREA)
    assert tab["scores"]["after"]["psnr"] == pytest.approx(compute_psnr(result, small))
    assert tab.send_command("update_settings", values={"warmth": 1})["scores"]["after"] is None
    tab.send_edit(
        "set_reference", save_pixels(make_reef_image(50, 50), tmp_path / "square.png")
    ).run_jobs()
    assert "square.png has other proportions" in tab.status


def test_errors_and_omissions_are_displayed_and_archived(tab, tmp_path, monkeypatch):
    read, write = source_module.read_image, enhancer.write_image
    monkeypatch.setattr(
        source_module, "read_image", lambda *args: replace(read(*args), omissions=("No layers.",))
    )
    monkeypatch.setattr(enhancer, "write_image", lambda *a, **k: [*write(*a, **k), "No map."])
    (tmp_path / "bad.jpg").write_text("no picture")
    tab.send_command("close_items").send_command(
        "open_files", tmp_path / "bad.jpg", tmp_path / "a.png", drop_id="2"
    ).run_jobs()
    tab.send_command(
        "report_rejected_upload", drop_id="2", name="huge.mov", reason="huge.mov is too large."
    )
    assert (tab["name"], len(tab["omissions"])) == ("a.png", 3)
    with zipfile.ZipFile(download_result(tab, all_items=True)) as archive:
        assert archive.read("not-included.txt").decode().splitlines() == tab["omissions"]
    assert tab["omissions"][0].startswith("bad.jpg is not an image")
    assert tab["omissions"][1:] == ["huge.mov is too large.", "a.png: No layers.", "a.png: No map."]


def test_each_thumbnail_follows_its_own_settings(tab, tmp_path):
    tab.send_command("open_files", tmp_path / "a.png", drop_id="1").run_jobs().send_command(
        "update_settings", values={"strength": 0}
    )
    first, second = (tab.render_layer(entry["thumbnail"]["name"]) for entry in tab["items"])
    assert np.array_equal(first, make_reef_image())
    assert compute_mean_difference(second, icdt.enhance(make_reef_image())) < 1


def test_10_bit_video_plays_as_preview_while_settings_match(tab, tmp_path):
    video = write_test_video(
        tmp_path / "c.mp4", [make_reef_image(64, 48)] * 4, "yuv420p10le", rotation=90
    )
    tab.send_command("open_files", video, drop_id="2").run_jobs().send_edit("play_video").run_jobs()
    with av.open(str(tab.view_state.files[tab["playback_file"]])) as played:
        assert len(played.streams.audio) == 1
        frames = [(frame.format.name, frame.rotation) for frame in played.decode(video=0)]
    assert frames == [("yuv420p", 90)] * 4
    with av.open(str(download_result(tab))) as result:
        assert result.streams.video[0].cctx.pix_fmt == "yuv420p10le"
    assert tab.send_command("update_settings", values={"look": "natural"})["playback_file"] is None


def test_command_runs_once_and_rejects_server_paths(tab, tmp_path):
    cooler, warmer = (
        ClientCommand(str(x), "underwater", "update_settings", {"values": {"warmth": x}})
        for x in (-1, 1)
    )
    tab.client_session.dispatch_commands([cooler, warmer, cooler])
    assert tab["settings"]["warmth"] == 1
    tab.send_command(
        "open_files",
        files=[{"path": str(save_pixels(make_reef_image(), tmp_path / "b.png"))}],
        drop_id="2",
    )
    assert (tab["name"], tab["status"]["is_error"]) == ("a.png", True)


def test_sidecar_is_ignored_in_a_drop_and_rejected_alone(tab, tmp_path):
    (tmp_path / "a.xmp").write_text("")
    assert len(tab.send_command("open_files", tmp_path / "a.xmp", drop_id="1")["items"]) == 1
    assert tab.send_command("open_files", tmp_path / "a.xmp", drop_id="2").status.startswith(
        "a.xmp is not a photo"
    )


def test_invalid_examples_are_skipped(tmp_path):
    directory = tmp_path / "examples/underwater"
    save_pixels(make_reef_image(), directory / "b.png")
    for name in ("a.png", "b_reference.png"):
        (directory / name).write_text("no picture")
    tab = create_underwater_tab(tmp_path).send_command("initialise_tab").run_jobs()
    assert (tab["name"], tab["is_current"], len(tab["examples"])) == ("b.png", True, 1)


def test_real_examples_exclude_training_directories(shared_data):
    murals, photos = find_examples(shared_data, "mural"), find_examples(shared_data, "underwater")
    assert {"damaged", "brush", "cracks"} <= {
        example.mask_path.parent.name for example in murals if example.mask_path
    }
    assert {entry.image_path.parent.name for entry in photos[:8]} == {"input", "wild"}


def test_failures_outside_the_visible_range_are_flagged_and_listed_first(tmp_path, photos):
    (invalid_path := tmp_path / "bad.jpg").write_text("no picture")
    tab = create_underwater_tab(tmp_path).send_command("set_visible_range", first=0, count=1)
    tab.send_command("open_files", *photos, invalid_path, drop_id="1")
    assert get_flagged_indices(tab, "unread") == [0, 1, 2, 3]
    tab.run_jobs().tab.collection.items[0].omissions = ("A note.",)
    tab.send_command("resume_jobs")
    assert (get_flagged_indices(tab, "unread"), get_flagged_indices(tab, "failed")) == ([], [3])
    assert tab["failure_count"] == 1
    assert [text.split()[0] for text in tab["omissions"]] == ["bad.jpg", "0.png:"]
