"""The mural tab in real Chromium, by mouse, keyboard and touch."""

import io
import json
import zipfile

import cv2
import numpy as np
import pytest
import tifffile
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
    open_mural,
    open_mural_tab,
    open_photo,
    paint_stroke,
    read_canvas_image,
    read_rendered_pixels,
    run_fill,
    set_number_input,
    to_screen_coordinates,
    upload_files,
    wait_for_text,
    wait_until_idle,
)
from icdt.geometry import Box
from tests.support.images import (
    add_flaking_damage,
    compute_mean_difference,
    expand_to_16_bit,
    load_pixels,
    make_mural_image,
    make_reef_image,
    make_stroke_mask,
    save_pixels,
)
from tests.support.mural_tab import make_textured_image

IMAGE = make_mural_image()


@pytest.fixture
def image_path(tmp_path):
    return save_pixels(IMAGE, tmp_path / "wall.png")


def assert_changed_along(result, start, end):
    """The fill is where a stroke of the default size went, to within two pixels."""
    changed = (result != IMAGE).any(axis=2)
    assert not changed[~make_stroke_mask(IMAGE.shape, start, end, 20)].any()
    assert changed[make_stroke_mask(IMAGE.shape, start, end, 12)].mean() > 0.9


def test_stroke_is_filled_where_it_was_drawn(page, image_path):
    open_mural(page, image_path)
    expect(locate_button(page, "Fill")).to_be_disabled()
    paint_stroke(page, IMAGE.shape, (50, 60), (200, 130))
    click_button(page, "Eraser")
    paint_stroke(page, IMAGE.shape, (50, 60), (200, 130))
    click_button(page, "Brush")
    paint_stroke(page, IMAGE.shape, (200, 20), (230, 170))
    click_button(page, "Undo")
    paint_stroke(page, IMAGE.shape, (60, 120), (130, 40))
    run_fill(page)
    displayed, result = (
        read_rendered_pixels(page, IMAGE.shape),
        download_file(page, "Accept and download"),
    )
    assert result.name == "wall-restored.png"
    assert_changed_along(load_pixels(result), (60, 120), (130, 40))
    assert compute_mean_difference(displayed, load_pixels(result)) < 5


def test_damage_can_be_painted_and_filled_from_the_keyboard(page, image_path):
    open_mural(page, image_path)
    locate_in_tab(page, "canvas").focus()
    for key in ("w", "w", "Shift+KeyD", "Shift+KeyD", "Shift+KeyD"):
        page.keyboard.press(key)
    locate_button(page, "Fill").press("Enter")
    expect(locate_button(page, "Accept")).to_be_focused()
    assert_changed_along(load_pixels(download_file(page)), (128, 80), (152, 80))


def test_touch_paints_and_pinch_only_zooms(open_page, app, image_path):
    page = open_page(app, viewport={"width": 390, "height": 760}, has_touch=True, is_mobile=True)
    open_mural(page, image_path)
    cdp_session = page.context.new_cdp_session(page)

    def send_touch(kind, *points):
        positions = [to_screen_coordinates(page, IMAGE.shape, point) for point in points]
        fingers = [{"x": x, "y": y, "id": index} for index, (x, y) in enumerate(positions)]
        cdp_session.send(
            "Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": fingers}
        )

    send_touch("Start", (60, 120))
    send_touch("Move", (130, 40))
    send_touch("End")
    run_fill(page)
    zoom = locate_in_tab(page, ".zoom output").inner_text()
    send_touch("Start", (110, 90))
    send_touch("Move", (100, 90))
    send_touch("Start", (100, 90), (150, 90))
    send_touch("Move", (60, 90), (190, 90))
    send_touch("End")
    expect(locate_in_tab(page, ".zoom output")).not_to_have_text(zoom)
    assert_changed_along(
        load_pixels(download_file(page, "Accept and download")), (60, 120), (130, 40)
    )


def test_large_scan_is_edited_zoomed_and_round_trips_through_project(page, tmp_path):
    scan = expand_to_16_bit(make_mural_image(4000, 3000))
    tifffile.imwrite(tmp_path / "scan.tif", scan)
    open_mural(page, tmp_path / "scan.tif")
    strokes = [Box(y, x, y, x).expand_by(130) for x, y in ((800, 750), (3200, 1500))]
    for box in strokes:
        click_button(page, "Fit")
        x, y = to_screen_coordinates(page, scan.shape, (box.left + 130, box.top + 130))
        page.mouse.move(x, y)
        page.mouse.wheel(0, -500)
        expect(locate_in_tab(page, ".zoom output")).to_have_text("73%")
        drag_mouse(page, (x - 58, y), (x + 58, y))
        run_fill(page)
        click_button(page, "Accept")
        wait_for_text(page, "Accepted loss")
    full_result = tifffile.imread(download_file(page))
    changed = (full_result != scan).any(axis=2)
    assert changed.sum() == sum(changed[box.slices].sum() for box in strokes)
    shapes = [Box.from_mask(changed, box).shape for box in strokes]
    assert shapes == [pytest.approx((16, 175), abs=2)] * 2

    expand_section(page, "Record and project")
    page.get_by_label("Notes").fill("North wall")
    (tmp_path / "scan.icdt").write_bytes(download_file(page, "Save project").read())
    open_mural(page, tmp_path / "scan.icdt")
    click_button(page, "1")
    click_button(page, "Undo this decision")
    wait_for_text(page, "The decision is undone")
    with zipfile.ZipFile(download_file(page, "Export with report")) as archive:
        record = json.loads(archive.read("scan-restored.tif.record.json"))
        reverted_result = tifffile.imread(io.BytesIO(archive.read("scan-restored.tif")))
    assert (record["notes"], len(record["fills"])) == ("North wall", 1)
    (undone,) = (
        box for box in strokes if np.array_equal(reverted_result[box.slices], scan[box.slices])
    )
    full_result[undone.slices] = scan[undone.slices]
    assert np.array_equal(reverted_result, full_result)


def test_imported_mask_is_grown_and_filled_by_the_chosen_candidate(page, image_path, tmp_path):
    mask = make_stroke_mask(IMAGE.shape, width=20)
    open_mural(page, image_path)
    expand_section(page, "Mask")
    upload_files(page, save_pixels(~mask, tmp_path / "mask.png"), container_selector=".mask")
    wait_for_text(page, "polarity is ambiguous")
    page.get_by_label("Black is damage").check()
    wait_for_text(page, "Mask imported")
    click_button(page, "Grow")
    grown = cv2.dilate(mask.view(np.uint8), cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))) > 0
    assert np.array_equal(load_pixels(download_file(page, "Export mask")) > 0, grown)
    run_fill(page)
    set_number_input(page, "candidates", 2)
    click_button(page, "Seed 1")
    page.get_by_label("Tratteggio").check()
    expect(locate_in_tab(page, ".candidates [aria-pressed=true]")).to_have_text("Seed 1")
    expected = icdt.inpaint_candidates(IMAGE, grown, 2, view="tratteggio")[1]
    assert np.array_equal(load_pixels(download_file(page)), expected)


def test_double_click_decides_one_region(page, image_path):
    open_mural(page, image_path)
    for x in (40, 100, 160, 220):
        paint_stroke(page, IMAGE.shape, (x, 60), (x, 70))
    run_fill(page)
    for name, status in (("Accept this", "accepted"), ("Leave", "skipped")):
        locate_button(page, name).hover()
        for click_count in (1, 2):  # The answer to the first click arrives before the second.
            page.mouse.down(click_count=click_count)
            page.mouse.up(click_count=click_count)
            wait_until_idle(page)
        expect(page.locator(f".numbers [data-status={status}]")).to_have_count(1)
    expect(page.locator(".numbers [data-status=pending]")).to_have_count(2)


def test_detection_guides_review_and_report_work_end_to_end(page, tmp_path):
    image, keyboard = add_flaking_damage(make_mural_image(160, 120)), page.keyboard

    def to_screen(*point):
        return to_screen_coordinates(page, image.shape, point)

    def press_and_wait(key, expected_text):
        wait_until_idle(page)
        keyboard.press(key)
        wait_for_text(page, expected_text)

    open_mural(page, save_pixels(image, tmp_path / "wall.png"))
    unmarked = read_rendered_pixels(page)
    click_button(page, "Pick")
    for point in ((40, 40), (110, 80)):
        page.mouse.click(*to_screen(*point))
    click_button(page, "Lasso")
    page.mouse.move(*to_screen(130.5, 5.5))
    page.mouse.down()
    for point in ((141.5, 5.5), (141.5, 14.5), (130.5, 14.5)):
        page.mouse.move(*to_screen(*point))
    page.mouse.up()
    marked = read_rendered_pixels(page)
    click_button(page, "Find damage")
    page.mouse.click(*to_screen(80, 20))
    assert not np.array_equal(read_rendered_pixels(page), marked)
    for key in ("Control+z", "Control+z", "Control+z", "Control+Shift+z", "]"):
        keyboard.press(key)
    assert np.array_equal(read_rendered_pixels(page), marked)
    expect(locate_in_tab(page, ".brush-size input")).to_have_value("20")
    keyboard.press("h")
    assert np.array_equal(read_rendered_pixels(page), unmarked)
    page.mouse.move(*to_screen(10, 100))
    keyboard.down("Space")
    drag_mouse(page, to_screen(10, 100), to_screen(30, 100))  # It paints nothing.
    keyboard.up("Space")

    expand_section(page, "Report")
    page.get_by_label("Site").fill("<North> chapel")
    click_button(page, "Measure two points")
    for point in ((20, 100), (120, 100)):
        page.mouse.click(*to_screen(*point))
    keyboard.type("50\n")
    run_fill(page)
    keyboard.press("i")
    page.mouse.click(*to_screen(5, 5))
    drag_mouse(page, to_screen(35, 40), to_screen(45, 40))
    press_and_wait("n", "Loss 1 of 3")
    press_and_wait("y", "Loss 2 of 3")
    press_and_wait("t", "toned, not yet accepted")
    press_and_wait("y", "Loss 3 of 3")
    press_and_wait("l", "is left as it was found")
    with zipfile.ZipFile(download_file(page, "Export with report")) as archive:
        record = json.loads(archive.read("wall-restored.png.record.json"))
    regions = record["losses"]
    assert [region["treatment"] for region in regions] == ["paint", "neutral", "left"]
    assert [region["drawn_pixels"] for region in regions] == [0, 0, 120]
    assert sum(bool(region["guides"]) for region in regions) == 1
    assert regions[2]["cm2"] == pytest.approx(30, rel=0.01)
    assert record["particulars"]["site"] == "<North> chapel"


def test_photo_is_aligned_by_points_and_motif_is_cloned(page, tmp_path):
    image = make_textured_image()
    open_mural(page, save_pixels(image, tmp_path / "wall.png"))
    paint_stroke(page, image.shape, (50, 60), (70, 60))
    paint_stroke(page, image.shape, (200, 100), (210, 100))
    expand_section(page, "Fill from evidence")
    upload_files(
        page, save_pixels(make_reef_image(), tmp_path / "reef.png"), container_selector=".evidence"
    )
    wait_for_text(page, "reef.png does not match")
    wait_for_text(page, "Not aligned")
    upload_files(page, save_pixels(image, tmp_path / "<old>.png"), container_selector=".evidence")
    wait_for_text(page, "Aligned by feature matching")
    click_button(page, "Align by points…")
    for offset_x, offset_y in ((-200, -100), (200, -110), (190, 100), (-180, 120)):
        expect(locate_button(page, "Align")).to_be_disabled()
        for canvas in page.locator(".point-picker canvas").all():
            box = canvas.bounding_box()
            canvas.click(
                position={"x": box["width"] / 2 + offset_x, "y": box["height"] / 2 + offset_y}
            )
    click_button(page, "Align")
    wait_for_text(page, "Aligned by point pairs")

    click_button(page, "Clone")
    page.get_by_label("Mirror").check()
    marked = read_rendered_pixels(page, image.shape)
    page.mouse.move(*to_screen_coordinates(page, image.shape, (140.5, 40.5)))
    page.mouse.down()
    page.mouse.move(*to_screen_coordinates(page, image.shape, (205.5, 100.5)), steps=3)
    canvas = read_canvas_image(locate_in_tab(page, "canvas"))
    preview = np.array(canvas.crop(canvas.getbbox()).convert("RGB").resize(image.shape[1::-1]))
    page.mouse.up()
    assert compute_mean_difference(preview[102:106, 198:212], image[42:46, 147:133:-1]) < 10
    assert compute_mean_difference(preview[31:34, 136:144], marked[31:34, 136:144]) > 10  # outline
    wait_for_text(page, "from a cloned motif")
    run_fill(page)
    with zipfile.ZipFile(download_file(page, "Accept and export")) as archive:
        photo_row, clone_row = json.loads(archive.read("wall-restored.png.record.json"))["losses"]
    assert (photo_row["evidence"]["name"], photo_row["evidence"]["method"]) == (
        "<old>.png",
        "points",
    )
    assert clone_row["evidence"]["mirrored"]
    assert Box(**clone_row["evidence"]["source"]).centre == pytest.approx((40, 141), abs=1)


def test_condition_map_is_marked_under_an_aid_and_exported(page, tmp_path):
    image = add_flaking_damage(make_mural_image(160, 120))
    page.set_viewport_size({"width": 1280, "height": 720})
    open_mural(page, save_pixels(image, tmp_path / "wall.png"))
    unaided = read_rendered_pixels(page)
    page.get_by_label("Viewing aid").select_option("decorrelation")
    assert compute_mean_difference(read_rendered_pixels(page), unaided) > 5
    page.get_by_label("Snap").check()
    paint_stroke(page, image.shape, (20, 40), (60, 40))
    wait_for_text(page, "pixels are marked")
    page.get_by_label("Snap").uncheck()
    expand_section(page, "Condition map")
    page.get_by_label("Name of a new class").fill("<i>salt")
    click_button(page, "Add")
    expect(page.get_by_label("Class of new marks")).to_have_value("<i>salt")
    paint_stroke(page, image.shape, (20, 100), (60, 100))
    run_fill(page)
    expect(page.locator(".regions h2 span")).to_have_text("Loss 1 of 1")
    for name in ("Save project", "Accept and export"):
        expect(locate_button(page, name)).to_be_in_viewport(ratio=1)
    expect(locate_number_input(page, "steps")).to_be_in_viewport(ratio=1)
    features = json.load(download_file(page, "GeoJSON"))["features"]
    loss, salt = (feature["properties"] for feature in features)
    assert (loss["class"], salt["class"]) == ("loss", "<i>salt")
    assert loss["pixels"] < 0.7 * salt["pixels"]
    assert download_file(page, "Export view").name == "wall-enhanced-decorrelation.png"
    changed = (load_pixels(download_file(page, "Accept and download")) != image).any(axis=2)
    assert changed[:60].any() and not changed[60:].any()


def test_long_jobs_do_not_block_other_clients_and_cancel_restores_state(open_page, app, tmp_path):
    busy_pages = [open_page(app) for _ in range(2)]
    for busy_page in busy_pages:
        open_mural_tab(busy_page)
        wait_for_text(busy_page, "Filled in")
    before, underwater_page = read_rendered_pixels(busy_pages[0]), open_page(app)
    for busy_page in busy_pages:
        set_number_input(busy_page, "steps", 250)
        expect(locate_button(busy_page, "Accept( all)?")).to_be_disabled()
    open_photo(underwater_page, save_pixels(make_reef_image(), tmp_path / "dive.png"))
    assert np.array_equal(
        load_pixels(download_file(underwater_page)), icdt.enhance(make_reef_image())
    )
    for busy_page in busy_pages:
        click_button(busy_page, "Cancel")
        wait_for_text(busy_page, "Cancelled")
        expect(locate_number_input(busy_page, "steps")).to_have_value("")
        wait_until_idle(busy_page)
    assert np.array_equal(read_rendered_pixels(busy_pages[0]), before)
