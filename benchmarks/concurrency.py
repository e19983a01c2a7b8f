"""Eight concurrent clients that verify their results, and the server's memory and disk use."""

from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path

import numpy as np
import psutil
from PIL import Image
from playwright.sync_api import Page, sync_playwright

import icdt
from automation.page import (
    CHROMIUM_PATH,
    click_button,
    download_file,
    locate_in_tab,
    open_photo,
    upload_files,
    wait_for_text,
    wait_until_idle,
)
from automation.server import serve_app
from benchmarks.inputs import Inputs
from icdt.media.io.reader import read_srgb

BROWSER_COUNT, REQUEST_COUNT = 8, 500
QUEUE_OBSERVER_SCRIPT = """() => { new MutationObserver(() => {
    const lines = [...document.querySelectorAll('[role=status]')];
    window.queued ||= lines.some(line => line.textContent.includes('in the queue'));
}).observe(document.body, {subtree: true, childList: true, characterData: true}); }"""


def iter_session_requests(page: Page, photo: np.ndarray, directory: Path) -> Iterator[int]:
    """Yield after each request, so that the clients' requests interleave."""
    directory.mkdir(exist_ok=True)
    Image.fromarray(photo).save(path := directory / "mine.png", compress_level=1)
    (directory / "bad.jpg").write_bytes(b"no picture" + photo[0].tobytes())
    page.get_by_role("tab", name="Underwater").dispatch_event("click")
    if locate_in_tab(page, ".close-all").is_visible():
        page.once("dialog", lambda dialog: dialog.accept())
        click_button(page, "Close all")
    upload_files(page, directory / "bad.jpg")
    yield 1
    wait_for_text(page, "bad.jpg is not an image")
    upload_files(page, path)
    yield 1
    wait_for_text(page, "Enhanced in")
    assert np.array_equal(Image.open(download_file(page)), icdt.enhance(photo))
    page.get_by_role("tab", name="Mural").dispatch_event("click")
    yield 1
    wait_until_idle(page)
    # Unlike click(), this does not wait, so all clients' requests arrive together.
    locate_in_tab(page, ".examples button").last.dispatch_event("click")
    yield 1
    wait_for_text(page, "Filled in")
    upload_files(page, path)
    yield 1
    wait_for_text(page, "mine.png, ")


def run_benchmark(inputs: Inputs) -> None:
    photo, request_count = read_srgb(inputs.photo_path, 480), 0
    with sync_playwright() as playwright, serve_app() as app:
        browser = playwright.chromium.launch(executable_path=CHROMIUM_PATH)
        video_page, *pages = (browser.new_page() for _ in range(1 + BROWSER_COUNT))
        for page in (video_page, *pages):
            page.goto(app.url)
            wait_until_idle(page)
            page.evaluate(QUEUE_OBSERVER_SCRIPT)
        open_photo(video_page, inputs.video_path)
        click_button(video_page, "Enhance and play")
        while request_count < REQUEST_COUNT:
            sessions = [
                iter_session_requests(
                    page,
                    np.roll(photo, request_count + index, axis=1),
                    inputs.temp_directory / str(index),
                )
                for index, page in enumerate(pages)
            ]
            request_count += sum(map(sum, zip_longest(*sessions, fillvalue=0)))
            files = {(s := path.stat()).st_ino: s.st_size for path in app.home_directory.rglob("*")}
            memory = psutil.Process(app.process.pid).memory_info().rss >> 20
            disk_usage = f"{len(files)} temporary files of {sum(files.values()) >> 20} MB"
            print(f"  After {request_count} requests: {memory} MB, {disk_usage}", flush=True)
        wait_for_text(video_page, "Enhanced the whole clip")
        queued_count = sum(bool(page.evaluate("window.queued")) for page in pages)
        print(f"  All results match. {queued_count} of {BROWSER_COUNT} clients were queued")
