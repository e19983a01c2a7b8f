"""A whole slideshow by keyboard, and the denoising player compared with the download."""

import re

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from automation.page import (
    click_button,
    download_file,
    drag_mouse,
    locate_button,
    locate_number_input,
    read_canvas_image,
    set_number_input,
    wait_until_idle,
)
from automation.server import serve_app
from icdt.ui.routes import COOKIE_NAME
from tests.support.images import (
    compute_mean_difference,
    load_pixels,
    make_disc_mask,
    make_mural_image,
    make_reef_image,
    save_pixels,
)
from tests.support.videos import write_test_video

VIEWPORT = {"width": 1280, "height": 720}
# Lists the elements that extend past the viewport or overflow.
FIND_OVERFLOW_SCRIPT = """() => [
    ...document.querySelectorAll("#explanation :is(.view, .view *, .bar *)")]
    .filter(node => node.checkVisibility() && !node.closest("svg"))
    .filter(node => {
        const { left, top, right, bottom } = node.getBoundingClientRect();
        const overflows = node.matches(".view") && node.scrollHeight > node.clientHeight + 1;
        return overflows || left < -2 || top < -2 || right > 1282 || bottom > 722;
    }).map(node => node.outerHTML.slice(0, 80))"""


@pytest.fixture(scope="module")
def presentation_app(tmp_path_factory):
    directory, mural = tmp_path_factory.mktemp("talk"), make_mural_image(160, 120)
    save_pixels(make_reef_image(), directory / "underwater/1-reef.png")
    save_pixels(make_reef_image()[..., ::-1], directory / "underwater/1-reef_reference.png")
    (directory / "underwater/1-reef.txt").write_text("A <reef>")
    save_pixels(mural, directory / "mural/2-wall.png")
    save_pixels(make_disc_mask(mural.shape, (50, 40), 6), directory / "mural/2-wall_mask.png")
    write_test_video(directory / "underwater/3-clip.mp4", [make_reef_image(64, 48)] * 8)
    with serve_app("--examples", str(directory)) as app:
        yield app


def wait_until_ready(page):
    expect(page.locator("#explanation[aria-busy=false]")).to_be_visible()


def press_keys(page, *keys):
    for key in keys:
        page.keyboard.press(key)
        wait_until_ready(page)
    assert not page.evaluate(FIND_OVERFLOW_SCRIPT)


def expect_text(page, selector, text):
    expect(page.locator(f"#explanation {selector}").locator("visible=true")).to_have_text(
        re.compile(text)
    )


def test_slideshow_runs_by_keyboard_and_then_loops(open_page, presentation_app):
    page = open_page(presentation_app, viewport=VIEWPORT)
    wait_until_idle(page)
    page.locator("#present").press("Enter")
    expect_text(page, ".caption p", "A <reef>")
    press_keys(page, "r", "w")
    expect_text(page, ".tag.left", "Reference")
    assert page.locator("#explanation .result canvas.left").bounding_box()["height"] == 720
    assert "--wipe: 100%" in page.locator("#explanation .result .fit").get_attribute("style")

    press_keys(page, "PageDown", "]")
    expect_text(page, ".papers h2", "Underwater Image Enhancement")
    expect(page.locator("#explanation .how")).to_have_attribute("style", re.compile("--column: 5"))
    press_keys(page, "ArrowRight")
    expect_text(page, ".position", "Step 1 of 1")
    press_keys(page, "+", "+", "-", "]", "]", "]")
    expect_text(page, ".position", "Step 4 of 4")
    press_keys(page, "[")
    expect_text(page, ".schedule b", "t = 499")
    page.get_by_label("Noise added to the result").fill("4")
    expect_text(page, ".schedule b", "t = 249")
    expect_text(page, ".formula", r"0\.92 × sample \+ 0\.39 × noise")
    press_keys(page, "f")
    expect_text(page, ".position", "Step 4 of 4")
    press_keys(page, "s")
    expect_text(page, ".seed", r"Seed \d")
    press_keys(page, "PageDown", "[")
    expect_text(page, ".tag", "Auto-levels")

    press_keys(page, "PageDown", "PageDown")
    expect_text(page, ".papers h2", "Restoration of Murals")
    press_keys(page, "PageDown", "PageDown", "h")
    drag_mouse(page, (500, 300), (560, 320))
    expect_text(page, ".methods [aria-pressed=true]", r"icdt.*\d dB")
    press_keys(page, "r")
    expect_text(page, ".tag", "Reference")

    press_keys(page, "n")
    page.wait_for_function(
        "[...document.querySelectorAll('#explanation video')].every(v => v.currentTime)"
    )
    press_keys(page, "PageUp", "Home")
    expect_text(page, ".caption .name", "1 / 3")

    page.clock.install()
    page.reload()
    wait_until_ready(page)
    press_keys(page, "l")
    page.clock.run_for(10_000)
    expect_text(page, "[data-view][aria-pressed=true]", "How it works")
    press_keys(page, "Shift")  # Any input suspends the loop.
    page.clock.fast_forward(30_000)
    expect(page.locator("#explanation .invitation")).to_be_hidden()
    page.keyboard.press("Escape")
    expect(page.locator("#underwater")).to_be_visible()
    expect(locate_number_input(page, "steps")).to_have_value("4")


def test_keys_act_on_first_press_and_escape_closes_one_layer(open_page, presentation_app):
    page = open_page(presentation_app, viewport=VIEWPORT)
    wait_until_idle(page)
    click_button(page, "Stage")
    wait_until_ready(page)
    for key in "n+1s":  # S arrives before its slide has been computed.
        page.keyboard.press(key)
    expect_text(page, ".seed", r"Seed \d")
    press_keys(page, "h")
    expect_text(page, ".tag", "Intact")
    press_keys(page, "1")
    expect_text(page, ".tag.right", "Not filled")
    press_keys(page, "p", "2", "r")
    expect_text(page, ".tag.left", "Reference")
    press_keys(page, "+")
    expect_text(page, ".position", "of 8")

    key_list, explanation = page.locator("#explanation .keys"), page.locator("#explanation")
    # A real browser leaves full screen instead of sending Escape.
    for press_escape in (
        lambda: page.evaluate("document.exitFullscreen()"),
        lambda: page.keyboard.press("Escape"),
    ):
        press_keys(page, "?")
        expect(key_list).to_be_visible()
        page.wait_for_function("document.fullscreenElement")
        press_escape()
        expect(key_list).to_be_hidden()
        wait_until_ready(page)
    press_keys(page, "b")
    page.evaluate("document.exitFullscreen()")
    expect(explanation).to_be_hidden()
    expect(page.locator("#present")).to_be_focused()
    page.keyboard.press("Enter")
    expect_text(page, ".tag.right", "Result")


def test_focus_enters_the_views_and_returns(open_page, presentation_app):
    page = open_page(presentation_app, viewport=VIEWPORT)
    wait_until_idle(page)
    for focus_selector in (None, "#theme"):
        page.locator("#explain").press("Enter")
        expect(locate_button(page, "How it works")).to_be_focused()
        page.keyboard.press("Tab")
        expect(locate_button(page, "Denoising")).to_be_focused()
        if focus_selector:
            page.locator(focus_selector).focus()
        page.keyboard.press("Escape")
        expect(page.locator("#explanation")).to_be_hidden()
        expect(page.locator(focus_selector or "#explain")).to_be_focused()


def test_stand_resumes_at_its_slide_in_a_new_session(open_page, presentation_app):
    page = open_page(presentation_app, viewport=VIEWPORT)
    page.goto(f"{presentation_app.url}#stand")
    wait_until_ready(page)
    press_keys(page, "n", "+")
    # A new token gets an empty session, as after a restart. Key 3 then sends a command to it.
    page.context.add_cookies(
        [{"name": COOKIE_NAME, "value": "a" * 48, "url": presentation_app.url}]
    )
    page.keyboard.press("3")
    expect(page.locator("#banner")).to_contain_text("restarted")
    wait_until_ready(page)
    expect_text(page, ".bar .name", "2 / 3")
    expect_text(page, ".position", "of 4")
    expect(locate_button(page, "Loop")).to_have_attribute("aria-pressed", "true")


def test_last_frame_matches_download_and_scrubbing_sends_no_request(open_page, presentation_app):
    page = open_page(presentation_app, viewport=VIEWPORT)
    wait_until_idle(page)
    click_button(page, "Explain")
    click_button(page, "Denoising")
    set_number_input(page, "steps", 3)
    expect_text(page, ".position", "Step 3 of 3")
    wait_until_ready(page)
    urls = []
    page.on("request", lambda request: "page/state" in request.url or urls.append(request.url))
    page.get_by_label("Current step").press("Home")
    expect_text(page, ".position", "Step 1 of 3")
    page.get_by_label("Current step").press("End")
    state = page.request.get(f"{presentation_app.url}page/state").json()
    frames = str(state["tabs"]["underwater"]["explanation"]["content"]["frames"])
    names = [url.rpartition("/")[2].partition("?")[0] for url in urls]
    assert not [name for name in names if name == "commands" or name in frames]
    last = read_canvas_image(page.locator("#explanation canvas.result")).convert("RGB")
    result = load_pixels(download_file(page))
    assert (
        compute_mean_difference(
            np.array(last.resize(result.shape[1::-1], Image.Resampling.BOX)), result
        )
        < 3
    )
    assert compute_mean_difference(make_reef_image(), result) > 15
