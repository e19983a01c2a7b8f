"""The page as a whole: its legibility and other models."""

import re

import numpy as np
from playwright.sync_api import expect

import icdt
from automation.page import (
    click_button,
    download_file,
    locate_in_tab,
    open_photo,
    read_rendered_pixels,
    wait_for_text,
    wait_until_idle,
)
from automation.server import serve_app
from tests.support.images import load_pixels, make_reef_image, save_pixels
from tests.support.mock_hub import serve_hub, write_latent_model
from tests.support.paths import STORED_DIRECTORY

# Finds visible text that is under 12 pixels, or has a contrast ratio under 4.5:1.
FIND_ILLEGIBLE_TEXT = """() => {
    const parseChannels = colour => colour.match(/[\\d.]+/g).map(Number);
    const getLuminance = colour => parseChannels(colour).slice(0, 3)
        .map(level => level <= 10 ? level / 3294 : ((level / 255 + 0.055) / 1.055) ** 2.4)
        .reduce((sum, level, index) => sum + level * [0.2126, 0.7152, 0.0722][index], 0.05);
    const getBackground = (element, colour = getComputedStyle(element).backgroundColor) =>
        parseChannels(colour)[3] === 0
            ? getBackground(element.parentElement) : colour;
    const hasText = element => element.matches("[type=number], select, textarea")
        || [...element.childNodes].some(node => node.nodeType === 3 && node.data.trim());
    return [...document.querySelectorAll("body *")].filter(element => {
        if (!element.checkVisibility() || !hasText(element)) return false;
        const ratio = getLuminance(getComputedStyle(element).color)
            / getLuminance(getBackground(element));
        return Math.max(ratio, 1 / ratio) < 4.5
            || parseFloat(getComputedStyle(element).fontSize) < 12;
    }).map(element => element.outerHTML);
}"""


def test_each_tab_opens_with_a_result_and_is_legible(page):
    for tab in ("Underwater", "Mural"):
        page.get_by_role("tab", name=tab).click()
        expect(locate_in_tab(page, "[data-side=after]")).to_contain_text(re.compile(r"dB\s*0\.\d+"))
        assert read_rendered_pixels(page)[..., 0].size > 0.55 * 1440 * 900
        for _ in range(2):
            page.locator("#theme").dispatch_event("click")
            assert not page.evaluate(FIND_ILLEGIBLE_TEXT)


def test_hub_model_entered_in_the_page_produces_the_result(open_page, tmp_path):
    checkpoint = STORED_DIRECTORY / "checkpoint-v1-underwater"
    write_latent_model(tmp_path / "latent", tmp_path / "vae", "reef/vae")
    with (
        serve_hub({"reef/tiny": checkpoint, "reef/vae": tmp_path / "vae"}) as hub,
        serve_app(HF_HOME=str(tmp_path / "hub"), **hub.environment) as app,
    ):
        page = open_page(app)
        open_photo(page, save_pixels(make_reef_image(), tmp_path / "dive.png"))
        select = locate_in_tab(page, "select.model")
        select.select_option(label="Another…")

        def load_model(name):
            locate_in_tab(page, ".other-model input").fill(name)
            click_button(page, "Load")

        for name, message in (("mural", "not for underwater"), ("reef/absent", "from the hub")):
            load_model(name)
            wait_for_text(page, message)
            expect(select).to_have_value("shipped")
        prompt_pattern = re.compile(r"needs the VAE reef/vae .* is 0\.\d MB")
        load_model(str(tmp_path / "latent"))
        wait_for_text(page, prompt_pattern)
        page.keyboard.press("Escape")
        wait_until_idle(page)
        expect(page.get_by_role("dialog")).to_have_count(0)
        hub.resume_event.clear()
        load_model(str(tmp_path / "latent"))
        wait_for_text(page, prompt_pattern)
        click_button(page, "Download")
        wait_for_text(page, "Downloading reef/vae")
        click_button(page, "Cancel")
        expect(select).to_have_value("shipped")
        hub.resume_event.set()
        load_model("reef/tiny")
        wait_until_idle(page)
        page.reload()
        expect(select).to_have_value("reef/tiny")
        result = load_pixels(download_file(page))
    assert np.array_equal(result, icdt.enhance(make_reef_image(), checkpoint=checkpoint))
