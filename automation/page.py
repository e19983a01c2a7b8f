"""Drive the page with Playwright."""

import base64
import io
import os
import re
import shutil
from pathlib import Path

import numpy as np
from PIL import Image
from playwright.sync_api import expect

TIMEOUT_SECONDS = int(os.environ.get("ICDT_TEST_TIMEOUT", "60"))
expect.set_options(timeout=TIMEOUT_SECONDS * 1000)
CHROMIUM_PATH = shutil.which("chromium") or shutil.which("chromium-browser")


def locate_in_tab(page, selector):
    """Search only the active tab."""
    return page.locator(f".tab:not([hidden]) {selector}")


def wait_until_idle(page):
    """Wait until every command is acknowledged, no job runs, and all layers are drawn."""
    expect(page.locator(".tab:not([hidden])")).to_have_attribute("aria-busy", "false")


def locate_button(page, name):
    return page.get_by_role("button", name=re.compile(f"^{name}$"))


def click_button(page, name):
    locate_button(page, name).click()


def wait_for_text(page, text):
    expect(page.get_by_text(text).locator("visible=true").first).to_be_visible()


def open_mural_tab(page):
    page.locator("body[data-tab]").wait_for()  # The tabs do nothing until the script has run.
    page.get_by_role("tab", name="Mural").click()


def expand_section(page, name):
    locate_in_tab(page, "details:not([open]) > summary").filter(has_text=name).click()


def upload_files(page, *paths, container_selector=""):
    """Use the file input inside `container_selector`, or by default the one that opens images."""
    selector = f"{container_selector} [type=file]" if container_selector else "input.open"
    locate_in_tab(page, selector).set_input_files(paths)


def download_file(page, name=".*[Dd]ownload .*|Accept and download"):
    with page.expect_download(timeout=TIMEOUT_SECONDS * 1000) as download_info:
        click_button(page, f"({name})")
    file = io.BytesIO(Path(download_info.value.path()).read_bytes())
    file.name = download_info.value.suggested_filename
    return file


def locate_number_input(page, setting):
    return locate_in_tab(page, f"[data-setting={setting}] [type=number]")


def set_number_input(page, setting, value):
    locate_number_input(page, setting).fill(str(value))
    locate_number_input(page, setting).press("Enter")


def open_photo(page, path):
    upload_files(page, path)
    expect(locate_in_tab(page, ".title b")).to_have_text(path.name)
    wait_until_idle(page)


def open_mural(page, path):
    open_mural_tab(page)
    upload_files(page, path)
    wait_for_text(page, re.compile(rf"{re.escape(path.stem)}\.\w+, \d+ × \d+ pixels\."))
    wait_until_idle(page)


def get_image_bounds(page, shape):
    """Return left, top, width and height of an image that is fitted to a single pane."""
    box = locate_in_tab(page, "canvas").bounding_box()
    scale = min(box["width"] / shape[1], box["height"] / shape[0])
    width, height = shape[1] * scale, shape[0] * scale
    left, top = box["x"] + (box["width"] - width) / 2, box["y"] + (box["height"] - height) / 2
    return left, top, width, height


def to_screen_coordinates(page, shape, point):
    left, top, width, height = get_image_bounds(page, shape)
    return left + point[0] * width / shape[1], top + point[1] * height / shape[0]


def drag_mouse(page, start, end):
    page.mouse.move(*start)
    page.mouse.down()
    page.mouse.move(*end, steps=6)
    page.mouse.up()


def paint_stroke(page, shape, start, end):
    """`start` and `end` are pixel coordinates in an image that is fitted to the pane."""
    drag_mouse(
        page, to_screen_coordinates(page, shape, start), to_screen_coordinates(page, shape, end)
    )


def run_fill(page):
    click_button(page, "Fill")
    expect(locate_button(page, "Accept( all)?")).to_be_enabled()
    wait_until_idle(page)


def read_canvas_image(canvas):
    data_url = canvas.evaluate(
        "async canvas => (await new Promise(requestAnimationFrame), canvas.toDataURL())"
    )
    return Image.open(io.BytesIO(base64.b64decode(data_url.partition(",")[2])))


def read_rendered_pixels(page, shape=None):
    """Return the image on the canvas once the tab is idle, resized to `shape` if given."""
    page.mouse.move(0, 0)
    wait_until_idle(page)
    image = read_canvas_image(locate_in_tab(page, "canvas"))
    image = image.crop(image.getbbox()).convert("RGB")
    return np.array(image.resize(shape[1::-1], Image.Resampling.BOX) if shape else image)
