"""The underwater tab and the viewer, in real Chromium."""

import re
import zipfile

import numpy as np
from playwright.sync_api import expect

import icdt
from automation.page import (
    click_button,
    download_file,
    drag_mouse,
    expand_section,
    locate_button,
    locate_in_tab,
    locate_number_input,
    open_photo,
    paint_stroke,
    read_rendered_pixels,
    set_number_input,
    to_screen_coordinates,
    upload_files,
    wait_for_text,
    wait_until_idle,
)
from tests.support.images import compute_mean_difference, load_pixels, make_reef_image, save_pixels
from tests.support.videos import decode_frames, write_test_video

DROP_FILE_SCRIPT = """([name, bytes]) => {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
    document.body.dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true}));
}"""


def test_settings_changed_during_load_are_displayed_and_downloaded(page, tmp_path):
    photo = make_reef_image(900, 600)
    page.evaluate(
        DROP_FILE_SCRIPT, ["dive.png", list(save_pixels(photo, tmp_path / "a.png").read_bytes())]
    )
    page.get_by_label("Natural").check()
    set_number_input(page, "steps", 3)
    page.get_by_role("radio", name="DDIM").check()
    set_number_input(page, "strength", 0.7)
    click_button(page, "Result")
    expected = icdt.enhance(photo, look="natural", steps=3, strength=0.7, sampler="ddim")
    assert compute_mean_difference(read_rendered_pixels(page, photo.shape), expected) < 3
    result = download_file(page)
    assert result.name == "dive-enhanced.png"
    assert np.array_equal(load_pixels(result), expected)
    expect(locate_in_tab(page, ".examples")).not_to_have_attribute("open", "")


def test_the_viewer_wipes_holds_and_compares_with_a_reference(page, tmp_path):
    photo, reference = make_reef_image(600, 400), make_reef_image(300, 200)[::-1].copy()
    open_photo(page, save_pixels(photo, tmp_path / "dive.png"))
    result = icdt.enhance(photo)
    handle = page.get_by_role("slider", name="Wipe").bounding_box()
    drag_mouse(page, (handle["x"] + 18, handle["y"] + 18), (handle["x"] / 2, handle["y"]))
    assert (
        compute_mean_difference(
            read_rendered_pixels(page, photo.shape), np.hstack([photo[:, :145], result[:, 145:]])
        )
        < 4
    )
    page.keyboard.down("b")
    assert compute_mean_difference(read_rendered_pixels(page, photo.shape), photo) < 3
    page.keyboard.up("b")
    upload_files(
        page, save_pixels(reference, tmp_path / "reference.png"), container_selector=".reference"
    )
    click_button(page, "Side by side")
    score_pattern = r" · [\d.]+ dB · SSIM -?0\.\d+$"
    expect(locate_in_tab(page, ".reference h2")).to_contain_text("scored at 300 px")
    expect(locate_in_tab(page, ".captions p")).to_have_text(
        [re.compile(f"^Before{score_pattern}"), re.compile(f"^Result{score_pattern}"), "Reference"]
    )


def test_zoom_displays_full_resolution(page, tmp_path):
    photo = make_reef_image(3000, 2000)
    photo[:, ::2] //= 2  # Any reduced copy would lose these lines.
    open_photo(page, save_pixels(photo, tmp_path / "large.png", compress_level=0))
    click_button(page, "Result")
    click_button(page, "1:1")
    assert abs(np.diff(read_rendered_pixels(page)[..., 2].astype(int), axis=1)).mean() > 40
    click_button(page, "Fit")
    assert abs(np.diff(read_rendered_pixels(page)[..., 2].astype(int), axis=1)).mean() < 20


def test_the_variation_clicked_last_is_highlighted_and_used(page, tmp_path):
    open_photo(page, save_pixels(make_reef_image(), tmp_path / "dive.png"))
    click_button(page, "Show variations")
    wait_for_text(page, "Seed 3")
    image = locate_in_tab(page, ".variations img").last
    expect(image).to_have_js_property("naturalWidth", 240)
    assert min(image.bounding_box()[side] for side in ("width", "height")) > 350
    locate_in_tab(page, ".variations").evaluate(
        "row => [3, 1, 2].forEach(n => row.children[n].click())"
    )
    expect(locate_in_tab(page, ".variations [aria-pressed=true]")).to_have_text("Seed 2")
    expect(locate_number_input(page, "seed")).to_have_value("2")
    click_button(page, "Done")
    expect(image).to_be_hidden()
    assert np.array_equal(
        load_pixels(download_file(page)), icdt.enhance(make_reef_image(), steps=8, seed=2)
    )


def test_collection_survives_reload_and_archive_lists_invalid_file(page, tmp_path):
    (tmp_path / "bad.jpg").write_text("no picture")
    photos = [save_pixels(make_reef_image(), tmp_path / name) for name in ("1/a.jpg", "2/a.jpg")]
    video = write_test_video(tmp_path / "c.mp4", [make_reef_image()] * 5, "yuv420p10le")
    upload_files(page, tmp_path / "bad.jpg", *photos, video)
    click_button(page, "c.mp4")
    expand_section(page, "Adjust")
    set_number_input(page, "warmth", 0.5)
    wait_until_idle(page)
    page.reload()
    expand_section(page, "Adjust")
    expect(locate_number_input(page, "warmth")).to_have_value("0.5")
    page.get_by_label("Frame", exact=True).press("End")
    expect(locate_in_tab(page, ".scrubber output")).not_to_have_text("0:00.00")
    click_button(page, "Enhance and play")
    expect(locate_in_tab(page, "video")).to_have_js_property("videoWidth", 240)
    locate_in_tab(page, "video").evaluate("video => ((video.loop = true), video.play())")
    page.get_by_role("tab", name="Mural").click()
    expect(page.locator("#underwater .viewer > video")).to_have_js_property("paused", True)
    page.get_by_role("tab", name="Underwater").click()
    with zipfile.ZipFile(download_file(page, "All 3")) as archive:
        assert archive.namelist() == ["a.jpg", "a-2.jpg", "c.mp4", "not-included.txt"]
        assert len(decode_frames(archive.extract("c.mp4", tmp_path / "out"))) == 5
    expect(locate_in_tab(page, ".remarks")).to_contain_text("bad.jpg is not an image")
    set_number_input(page, "warmth", 0)
    expect(locate_in_tab(page, "video")).to_be_hidden()


def test_filmstrip_adjusts_copies_rejects_and_exports(page, tmp_path):
    photos = [
        save_pixels(np.roll(make_reef_image(), 60 * n, axis=1), tmp_path / f"{n}.png")
        for n in range(4)
    ]
    upload_files(page, *photos[:2])
    wait_until_idle(page)
    upload_files(page, *photos[2:])
    expect(locate_in_tab(page, ".stepper")).to_contain_text("3 of 4")
    page.keyboard.press("x")
    page.keyboard.press("ArrowLeft")
    expect(locate_in_tab(page, ".title b")).to_have_text("1.png")
    wait_until_idle(page)
    expand_section(page, "Adjust")
    click_button(page, "Pick something grey")
    page.mouse.click(*to_screen_coordinates(page, make_reef_image().shape, (180, 144)))
    set_number_input(page, "tint", 0.5)
    locate_in_tab(page, ".cell").nth(3).click(modifiers=["Control"])
    click_button(page, "Copy settings to 1")
    click_button(page, "0.png")
    expect(locate_number_input(page, "tint")).to_have_value("0")
    expand_section(page, "Export")
    page.get_by_role("radio", name="Before and after").check()
    with zipfile.ZipFile(download_file(page, "All 3")) as archive:
        assert archive.namelist() == ["0.jpg", "1.jpg", "3.jpg"]
        untouched, adjusted = (load_pixels(archive.open(f"{n}.jpg"))[:, 240:] for n in (0, 1))
    assert compute_mean_difference(untouched, icdt.enhance(make_reef_image())) < 5
    assert (
        compute_mean_difference(
            adjusted, icdt.enhance(load_pixels(photos[1]), grey=(0.75, 0.9), tint=0.5)
        )
        < 5
    )


def test_invalid_file_error_escapes_its_name(page, tmp_path):
    (path := tmp_path / "<img src=x>.png").write_text("no picture")
    upload_files(page, path)
    expect(locate_in_tab(page, "[role=status]")).to_contain_text(f"{path.name} is not an image")
    expect(locate_button(page, "Download full size")).to_be_disabled()
    assert page.locator("img[src=x]").count() == 0


def test_auto_and_the_spot_brush_are_displayed_and_downloaded(page, tmp_path):
    photo = make_reef_image()
    photo[38:43, 58:63] = 255
    path = save_pixels(photo, tmp_path / "dive.png")
    page.set_viewport_size({"width": 1280, "height": 720})
    open_photo(page, path)
    upload_files(page, path, container_selector=".reference")
    click_button(page, "Auto")
    expect(locate_number_input(page, "dehaze")).to_have_value("")
    for selector in ("[data-setting=steps]", ".scored table", ".auto"):
        expect(locate_in_tab(page, selector)).to_be_in_viewport(ratio=1)
    expand_section(page, "Adjust")
    click_button(page, "Spot")
    paint_stroke(page, photo.shape, (59, 40), (61, 40))
    expect(locate_button(page, "Show removed")).to_be_enabled()
    result, expected = load_pixels(download_file(page)), icdt.enhance(photo, auto=True)
    assert compute_mean_difference(read_rendered_pixels(page, photo.shape), result) < 3
    assert compute_mean_difference(result[100:], expected[100:]) < 1
    assert compute_mean_difference(result[39:42, 59:62], expected[39:42, 59:62]) > 40
    click_button(page, "Show removed")
    removed = read_rendered_pixels(page, photo.shape)
    assert removed[40, 60].min() > 200 and removed[100:].max() < 5
