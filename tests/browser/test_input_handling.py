"""No key press, touch or typed text changes a setting unnoticed."""

import pytest
from playwright.sync_api import expect

from automation.page import (
    click_button,
    download_file,
    expand_section,
    locate_in_tab,
    locate_number_input,
    open_photo,
    upload_files,
    wait_for_text,
    wait_until_idle,
)
from tests.support.images import load_pixels, make_reef_image, save_pixels


@pytest.fixture
def photos(tmp_path):
    return [save_pixels(make_reef_image(60 + n, 40), tmp_path / f"{n}.png") for n in range(3)]


def test_arrow_keys_browse_whenever_the_hint_says_so(page, photos):
    upload_files(page, *photos)
    expect(page.get_by_role("button", name="All 3")).to_be_enabled()
    slider, title = page.get_by_role("slider", name="Strength"), locate_in_tab(page, ".title b")
    slider.click()
    wait_for_text(page, "← and → browse")
    page.keyboard.press("ArrowRight")
    expect(title).to_have_text("1.png")
    wait_until_idle(page)
    locate_number_input(page, "strength").focus()
    page.keyboard.press("Tab")
    page.keyboard.press("ArrowLeft")
    wait_for_text(page, "Drag the wipe")
    expect(slider).to_have_value("0.95")
    expect(title).to_have_text("1.png")
    click_button(page, "0.png")
    expect(slider).to_have_value("0.75")


def test_a_touch_changes_a_slider_unless_it_scrolls(open_page, app):
    page = open_page(app, viewport={"width": 390, "height": 844}, has_touch=True, is_mobile=True)
    wait_until_idle(page)
    session, number = page.context.new_cdp_session(page), locate_number_input(page, "strength")

    def swipe_slider(delta_x, delta_y):
        slider = page.get_by_role("slider", name="Strength")
        slider.scroll_into_view_if_needed()
        box = slider.bounding_box()
        for index, kind in enumerate(["touchStart", *["touchMove"] * 4, "touchEnd"]):
            point = {"x": box["x"] + 4 + index * delta_x, "y": box["y"] + 15 + index * delta_y}
            points = [] if kind == "touchEnd" else [point]
            session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
        wait_until_idle(page)

    swipe_slider(0, -12)
    expect(number).to_have_value("1")
    expect(page.get_by_role("slider", name="Strength")).to_have_value("1")
    swipe_slider(0, 0)
    expect(number).to_have_value("0")
    swipe_slider(90, 0)
    expect(number).to_have_value("1.5")


def test_invalid_and_unconfirmed_numbers_are_reported(page, photos):
    open_photo(page, photos[0])
    status, strength = locate_in_tab(page, "[role=status]"), locate_number_input(page, "strength")
    expand_section(page, "Export")
    for text in ("5", "1e", "20.5"):
        page.get_by_label("Long edge").press_sequentially(text)
        click_button(page, "Download full size")
        expect(status).to_contain_text("Nothing was downloaded. Long edge must be a whole number")
        page.keyboard.press("Escape")
    page.get_by_label("Long edge").fill("30")
    assert load_pixels(download_file(page)).shape[:2] == (20, 30)
    expect(status).to_contain_text("Long edge is now 30.")
    strength.fill("0.3")
    open_photo(page, photos[1])
    expect(status).to_contain_text("Strength was not confirmed")
    strength.press("ArrowDown")
    expect(page.get_by_role("slider", name="Strength")).to_have_value("0.95")


def test_cancelling_a_drop_reports_the_unopened_files(page, photos):
    wait_until_idle(page)
    page.route("**/page/uploads?name=1.png", lambda _: None)  # This upload never ends.
    upload_files(page, *photos)
    wait_for_text(page, "Sending 1.png")
    click_button(page, "Cancel")
    wait_for_text(page, "Cancelled: 2 files were not opened.")
