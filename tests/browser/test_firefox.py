"""Both tasks in Firefox ESR, which lacks protocol commands that Playwright requires."""

import shutil

import numpy as np
import pytest
from marionette_driver import By, Wait
from marionette_driver.marionette import Marionette

import icdt
from automation.page import TIMEOUT_SECONDS
from tests.support.images import load_pixels, save_pixels

FIREFOX_PATH = shutil.which("firefox-esr") or shutil.which("firefox")
IDLE_TAB = ".tab:not([hidden])[aria-busy=false]"


@pytest.fixture
def firefox(tmp_path):
    if not FIREFOX_PATH:
        pytest.skip("requires Firefox")
    preferences = {
        "browser.download.folderList": 2,
        "browser.download.dir": str(tmp_path),
        "browser.download.alwaysOpenPanel": False,
    }
    firefox = Marionette(
        app="fxdesktop", bin=FIREFOX_PATH, port=0, headless=True, prefs=preferences, gecko_log="-"
    )
    try:
        firefox.start_session({"strictFileInteractability": False})  # The file input is hidden.
        firefox.timeout.implicit = TIMEOUT_SECONDS
        yield firefox
    finally:
        firefox.cleanup()


def test_both_tasks_run_in_firefox(firefox, app, photo, mural, tmp_path):
    def wait_until(condition):
        Wait(firefox, timeout=TIMEOUT_SECONDS).until(lambda _: condition())

    def find_element(selector):
        return firefox.find_element(By.CSS_SELECTOR, selector)

    def open_image(path):
        find_element(f"{IDLE_TAB} input.open").send_keys(str(path))
        script = f"return document.querySelector('{IDLE_TAB} .title b')?.textContent"
        wait_until(lambda: firefox.execute_script(script) == path.name)

    def download_pixels(path):
        find_element(f"{IDLE_TAB} .download:enabled").click()
        wait_until(lambda: path.exists() and path.stat().st_size)
        return load_pixels(path)

    photo = photo[1:]  # `app` stores settings by content, and other tests open the whole photo.
    firefox.navigate(app.url)
    open_image(save_pixels(photo, tmp_path / "dive.png"))
    find_element("[value=natural]").click()
    enhanced = download_pixels(tmp_path / "dive-enhanced.png")
    assert np.array_equal(enhanced, icdt.enhance(photo, look="natural"))

    find_element("[aria-controls=mural]").click()
    open_image(save_pixels(mural, tmp_path / "wall.png"))
    canvas = find_element(f"{IDLE_TAB} canvas")
    mouse = firefox.actions.sequence("pointer", "mouse", {"pointerType": "mouse"})
    mouse.pointer_move(-80, 0, origin=canvas).pointer_down()
    mouse.pointer_move(80, 0, origin=canvas).pointer_up().perform()
    find_element(".fill:enabled").click()
    changed = (download_pixels(tmp_path / "wall-restored.png") != mural).any(axis=2)
    assert changed[91:101, 115:140].mean() > 0.9 and not changed[:84].any()
