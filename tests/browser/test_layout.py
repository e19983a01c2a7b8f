"""The essential controls are in view at every viewport size, in every state of both tabs."""

import re

import numpy as np
from playwright.sync_api import expect

from automation.page import (
    click_button,
    expand_section,
    locate_in_tab,
    open_mural,
    open_mural_tab,
    paint_stroke,
    upload_files,
    wait_for_text,
    wait_until_idle,
)
from tests.support.images import make_mural_image, make_reef_image, save_pixels
from tests.support.videos import write_test_video

VIEWPORT_SIZES = (
    (1920, 1080),
    (1280, 720),
    (1280, 600),
    (768, 1024),
    (667, 375),
    (390, 844),
    (360, 640),
)
LONG_NAME = "north-wall-of-the-second-chapel-" * 4

# Hit testing also finds an element that an ancestor clips or that another covers.
FIND_LAYOUT_FAULTS = """async () => {
    await new Promise(requestAnimationFrame);
    const tab = document.querySelector(".tab:not([hidden])");
    const findVisible = (root, selector) =>
        [...root.querySelectorAll(selector)].filter(element => element.checkVisibility());
    const isInView = element => {
        const { left, top, right, bottom } = element.getBoundingClientRect();
        const [x, y] = [(left + right) / 2, (top + bottom) / 2];
        return [[left + 2, y], [right - 2, y], [x, top + 2], [x, bottom - 2]]
            .every(point => element.contains(document.elementFromPoint(...point)));
    };
    const required = [
        "[data-setting=steps] [type=range]", "[data-setting=steps] [type=number]",
        ".reference :is(.add, table, .thumbnail)", ".actions button", ".status, .cancel",
        ".toolbar button",
        tab.id === "mural" ? ".save" : ".export summary",
    ];
    const controls = [...findVisible(tab, required), ...findVisible(document, "header button")];
    const containers = "html, body, header, .tab, .toolbar, .panel, footer, footer > *";
    return [
        ...required.filter(selector => !findVisible(tab, selector).length)
            .map(selector => `missing: ${selector}`),
        ...controls.filter(element => !isInView(element))
            .map(element => `out of view: ${element.className} ${element.textContent}`),
        ...findVisible(document, containers)
            .filter(element => element.scrollWidth > element.clientWidth + 1)
            .map(element => `overflows sideways: ${element.localName}.${element.className}`),
        ...Object.entries({ ".viewer": 140, ".panel": 56 })
            .filter(([selector, height]) => tab.querySelector(selector).offsetHeight < height)
            .map(([selector]) => `too short: ${selector}`),
    ];
}"""


def test_essential_controls_stay_in_view(page, tmp_path):
    faults = {}

    def check_layout(state):
        for width, height in reversed(VIEWPORT_SIZES):
            page.set_viewport_size({"width": width, "height": height})
            if found := page.evaluate(FIND_LAYOUT_FAULTS):
                faults[state, width, height] = found
        page.set_viewport_size({"width": 1280, "height": 720})

    def wait_for_scores():
        expect(locate_in_tab(page, "[data-side=after]")).to_contain_text("dB")
        wait_until_idle(page)

    wait_for_scores()
    check_layout("underwater example")
    photo_path = save_pixels(make_reef_image(), tmp_path / f"{LONG_NAME}.png")
    (invalid_path := tmp_path / f"{LONG_NAME}.jpg").write_text("not an image")
    write_test_video(video_path := tmp_path / "clip.mp4", [make_reef_image(96, 64)] * 2)
    upload_files(page, video_path, photo_path, invalid_path)
    wait_for_text(page, "1 file failed")
    wait_until_idle(page)
    check_layout("underwater clip among files, without a reference")
    upload_files(page, photo_path, container_selector=".reference")
    wait_for_scores()
    for name in ("Adjust", "Export"):
        expand_section(page, name)
    check_layout("underwater with every section open")
    page.once("dialog", lambda dialog: dialog.accept())
    click_button(page, "Close all")
    wait_for_text(page, "Drop dive photos")
    check_layout("underwater without a file")

    open_mural_tab(page)
    wait_for_scores()
    check_layout("mural example under review")
    paint_stroke(page, (1000, 1000), (200, 300), (220, 300))
    expect(locate_in_tab(page, ".fill")).to_be_visible()
    wait_until_idle(page)
    check_layout("mural with candidates and new marks")
    wall_path = save_pixels(make_mural_image(), tmp_path / f"{LONG_NAME}.png")
    open_mural(page, wall_path)
    expect(locate_in_tab(page, ".autosaves img").first).to_have_js_property("naturalWidth", 112)
    check_layout("mural with earlier work and a long status")
    upload_files(page, wall_path, container_selector=".reference")
    mask = np.pad(np.full((90, 90), 255, np.uint8), ((51, 51), (83, 83)))
    upload_files(page, save_pixels(mask, tmp_path / "mask.png"), container_selector=".mask")
    click_button(page, "Fill")
    wait_for_text(page, re.compile("The framed loss"))
    locate_in_tab(page, "details").evaluate_all("all => all.forEach(item => item.open = true)")
    check_layout("mural with a size warning and every section open")
    page.route("**/page/upload*", lambda route: None)  # The upload stays in progress.
    upload_files(page, wall_path)
    expect(locate_in_tab(page, ".cancel")).to_be_visible()
    locate_in_tab(page, ".autosave-error").evaluate("(p, text) => p.append(text)", LONG_NAME * 2)
    check_layout("mural with a size warning, a job and an autosave error")
    assert not faults
