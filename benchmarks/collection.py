"""The underwater tab with 500 photos, compared with 10."""

import time
from functools import partial
from itertools import cycle

import psutil
from playwright.sync_api import Page, expect, sync_playwright

from automation.page import (
    CHROMIUM_PATH,
    locate_in_tab,
    set_number_input,
    upload_files,
    wait_until_idle,
)
from automation.server import serve_app
from benchmarks.inputs import Inputs
from benchmarks.page_latency import time_until_rendered
from benchmarks.profiling import print_comparison, time_interleaved

SMALL_PHOTO_COUNT, LARGE_PHOTO_COUNT = 10, 500
ITEMS_PER_SCREEN = 10


def time_interactions(page: Page) -> list[float]:
    """Return the latencies of selecting the next photo and of changing a slider."""
    keys, levels = cycle(("ArrowRight", "ArrowLeft")), cycle((0.2, 0.4, 0.6))

    def press_next_key() -> None:
        locate_in_tab(page, "canvas").press(next(keys))

    return time_interleaved(
        partial(time_until_rendered, page, "keydown", press_next_key),
        partial(
            time_until_rendered,
            page,
            "change",
            lambda: set_number_input(page, "tint", next(levels)),
        ),
        rounds=5,
    )


def run_benchmark(inputs: Inputs) -> None:
    photos = [inputs.temp_directory / f"dive-{index}.jpg" for index in range(LARGE_PHOTO_COUNT)]
    for photo in photos:
        photo.hardlink_to(inputs.get_jpeg_path(1.2))
    with sync_playwright() as playwright, serve_app() as app:
        browser = playwright.chromium.launch(executable_path=CHROMIUM_PATH)
        page = browser.new_page(viewport={"width": 1440, "height": 900})
        page.goto(app.url)
        wait_until_idle(page)
        upload_files(page, *photos[:SMALL_PHOTO_COUNT])
        baseline_timings, start_time = time_interactions(page), time.perf_counter()
        upload_files(page, *photos[SMALL_PHOTO_COUNT:])
        cells = locate_in_tab(page, ".cell")
        expect(cells).to_have_count(LARGE_PHOTO_COUNT)
        listing_seconds = time.perf_counter() - start_time
        expect(locate_in_tab(page, ".is-uploading")).to_have_count(0, timeout=600_000)
        upload_seconds = time.perf_counter() - start_time
        print(f"  Listed in {listing_seconds:.2f} s, and uploaded in {upload_seconds:.1f} s")
        for label, seconds, baseline_seconds in zip(
            ("Next photo", "Slider"), time_interactions(page), baseline_timings, strict=True
        ):
            print_comparison(
                f"{label}, with {LARGE_PHOTO_COUNT}",
                seconds,
                f"with {SMALL_PHOTO_COUNT}",
                baseline_seconds,
            )
        for previewed_count in range(ITEMS_PER_SCREEN, LARGE_PHOTO_COUNT + 1, ITEMS_PER_SCREEN):
            cells.nth(previewed_count - 1).evaluate("cell => cell.scrollIntoView({inline: 'end'})")
            expect(cells.nth(previewed_count - 1)).not_to_contain_class("is-pending")
            if previewed_count % 100 == 0:
                memory = psutil.Process(app.process.pid).memory_info().rss >> 20
                print(f"  After previewing {previewed_count}: {memory} MB", flush=True)
