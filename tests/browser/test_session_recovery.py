"""Reloads, a second tab, a dropped connection, a killed app and a logout."""

import signal
import time
from contextlib import suppress
from functools import partial

import httpx
import numpy as np
from playwright.sync_api import expect

from automation.page import (
    TIMEOUT_SECONDS,
    click_button,
    download_file,
    expand_section,
    locate_button,
    locate_in_tab,
    locate_number_input,
    open_mural,
    open_mural_tab,
    open_photo,
    paint_stroke,
    read_rendered_pixels,
    run_fill,
    set_number_input,
    upload_files,
    wait_for_text,
    wait_until_idle,
)
from automation.server import serve_app
from icdt.editing.database import open_transaction
from tests.support.images import load_pixels, make_mural_image, save_pixels

MURAL = make_mural_image()
AUTOSAVE_TIMEOUT_SECONDS = 5


def wait_for_autosave(page, home_directory, text):
    deadline = time.monotonic() + AUTOSAVE_TIMEOUT_SECONDS
    while not any(text in member for member in iter_autosave_members(home_directory)):
        assert time.monotonic() < deadline
        page.wait_for_timeout(100)


def iter_autosave_members(home_directory):
    for path in home_directory.glob("icdt-unsaved/*/edits.sqlite"):
        with suppress(OSError), open_transaction(path) as database:  # It may have no table yet.
            yield from [data for (data,) in database.execute("SELECT data FROM members")]


def export_mask(page):
    expand_section(page, "Mask")
    return load_pixels(download_file(page, "Export mask")) > 0


def test_reload_and_second_browser_tab_share_the_document(page, app, tmp_path):
    open_mural(page, save_pixels(MURAL, tmp_path / "wall.png"))
    page.get_by_role("slider", name="Brush size").fill("30")
    paint_stroke(page, MURAL.shape, (40, 40), (60, 40))
    before = read_rendered_pixels(page)
    page.reload()
    expect(page.get_by_role("slider", name="Brush size")).to_have_value("30")
    assert np.array_equal(read_rendered_pixels(page), before)
    second = page.context.new_page()
    second.goto(app.url)
    open_mural_tab(second)
    wait_until_idle(second)
    paint_stroke(second, MURAL.shape, (200, 150), (220, 150))
    run_fill(second)
    expect(locate_button(page, "Accept all")).to_be_enabled()
    assert export_mask(page)[[40, 150], [50, 210]].all()


def test_strokes_made_while_the_network_is_down_arrive_once(page, tmp_path):
    open_mural(page, save_pixels(MURAL, tmp_path / "wall.png"))
    page.context.set_offline(True)
    for row in (40, 90, 140):
        paint_stroke(page, MURAL.shape, (40, row), (60, row))
    click_button(page, "Undo")
    wait_for_text(page, "icdt cannot be reached")
    # The commands arrive twice, and both responses are lost.
    page.route("**/commands", lambda route: (route.fetch(), route.abort()), times=2)
    page.context.set_offline(False)
    wait_until_idle(page)
    assert export_mask(page)[[40, 90, 140], 50].tolist() == [True, True, False]


def test_document_persists_after_sigkill_and_sighup(open_page, tmp_path):
    (home := tmp_path / "home").mkdir()
    with serve_app(home=home) as app:
        page = open_page(app)
        open_mural(page, save_pixels(MURAL, tmp_path / "wall.png"))
        paint_stroke(page, MURAL.shape, (40, 40), (60, 40))
        run_fill(page)
        click_button(page, "Accept")
        set_number_input(page, "seed", 3)
        set_number_input(page, "candidates", 2)
        paint_stroke(page, MURAL.shape, (140, 90), (160, 90))
        run_fill(page)
        click_button(page, "Seed 4")
        page.get_by_label("Outlined").check()
        expand_section(page, "Record and project")
        page.get_by_label("Notes").fill("North wall")
        before = read_rendered_pixels(page)
        wait_for_autosave(page, home, b"North wall")
        app.process.kill()
        wait_for_text(page, "icdt cannot be reached")
    (stale_directory,) = home.glob("icdt-app-*")
    port = ("--port", str(httpx.URL(app.url).port))

    with serve_app(*port, home=home) as app:
        assert not stale_directory.exists()
        wait_for_text(page, "icdt has restarted")
        assert np.array_equal(read_rendered_pixels(page), before)
        expect(locate_in_tab(page, ".candidates [aria-pressed=true]")).to_have_text("Seed 4")
        expect(page.get_by_label("Notes")).to_have_value("North wall")
        expect(locate_number_input(page, "candidates")).to_have_value("2")
        paint_stroke(page, MURAL.shape, (200, 150), (220, 150))
        wait_until_idle(page)
        # Under nohup in the background, the app inherits the first two signals as ignored.
        for stop_signal in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
            app.process.send_signal(stop_signal)
        assert "icdt-unsaved" in app.process.stdout.read()
        page.close()

    with serve_app(*port, home=home) as app:
        page = open_page(app)
        open_mural_tab(page)
        click_button(page, "Reopen")
        wait_for_text(page, "wall.png, 256 × 192")
        assert export_mask(page)[[40, 90, 150], [50, 150, 210]].all()


def test_underwater_settings_persist_per_file_after_a_restart(open_page, tmp_path):
    (home := tmp_path / "home").mkdir()
    photos = [save_pixels(np.roll(MURAL, 9 * n, axis=1), tmp_path / f"{n}.png") for n in range(3)]
    with serve_app(home=home) as app:
        page = open_page(app)
        wait_until_idle(page)
        upload_files(page, *photos)
        wait_for_text(page, "1 of 3")
        wait_until_idle(page)
        for key in ("ArrowRight", "x", "ArrowLeft"):
            page.keyboard.press(key)
        expand_section(page, "Export")
        page.get_by_label("No location").check()
        wait_until_idle(page)
    wait_for_text(page, "icdt cannot be reached")
    set_number_input(page, "strength", 0.5)

    with serve_app("--port", str(httpx.URL(app.url).port), home=home):
        wait_for_text(page, "icdt has restarted")
        wait_until_idle(page)
        upload_files(page, *photos)
        expect(locate_in_tab(page, ".cell:not(.is-coming)")).to_have_count(3)
        expect(locate_in_tab(page, ".cell.is-adjusted")).to_have_text(["0.png"])
        expect(locate_in_tab(page, ".cell.is-rejected")).to_have_text(["1.png"])
        expect(locate_number_input(page, "strength")).to_have_value("0.5")
        expect(page.get_by_label("No location")).to_be_checked()


def log_in(page):
    page.get_by_label("User name").fill("guest")
    page.get_by_label("Password").fill("secret")
    click_button(page, "Log in")
    open_mural_tab(page)
    wait_until_idle(page)


def test_logout_ends_one_session_and_deletes_its_autosaves(open_page, tmp_path):
    with serve_app("--auth", "guest:secret") as app:
        leaving_page, staying_page = open_page(app), open_page(app)
        for page in (leaving_page, staying_page):
            log_in(page)
        open_mural(leaving_page, save_pixels(MURAL, tmp_path / "private.png"))
        paint_stroke(leaving_page, MURAL.shape, (40, 40), (60, 40))
        deadline = time.monotonic() + TIMEOUT_SECONDS
        find_metadata = partial(app.home_directory.glob, "icdt-unsaved/*/about.json")
        while not (
            autosaves := [path for path in find_metadata() if "private.png" in path.read_text()]
        ):
            assert time.monotonic() < deadline
            leaving_page.wait_for_timeout(100)
        leaving_page.once("dialog", lambda dialog: dialog.accept())
        click_button(leaving_page, "Log out")
        log_in(leaving_page)
        wait_for_text(leaving_page, "Filled in")
        assert "private" not in leaving_page.content() and not autosaves[0].exists()
        leaving_page.evaluate(
            "location.assign('logout')"
        )  # The page's reload on a 401 may overtake it.
        expect(locate_button(leaving_page, "Log in")).to_be_visible()
        assert download_file(staying_page).name.startswith("synthetic")

        staying_page.get_by_role("tab", name="Underwater").click()
        open_photo(staying_page, tmp_path / "private.png")
        set_number_input(staying_page, "strength", 0.5)
        wait_until_idle(staying_page)
        messages = []
        staying_page.once(
            "dialog", lambda dialog: (messages.append(dialog.message), dialog.dismiss())
        )
        click_button(staying_page, "Log out")
        assert "dive files" in messages[0]
        expect(locate_number_input(staying_page, "strength")).to_have_value("0.5")
