"""Explain and Stage in Chromium: from a presenter's click or key to the finished view."""

import time
from collections.abc import Callable
from functools import partial

from PIL import Image
from playwright.sync_api import Page, sync_playwright

import icdt
from automation.page import (
    CHROMIUM_PATH,
    click_button,
    open_mural,
    open_photo,
    run_fill,
    set_number_input,
    upload_files,
    wait_for_text,
    wait_until_idle,
)
from automation.server import serve_app
from benchmarks.inputs import Inputs
from benchmarks.profiling import print_comparison, time_interleaved
from icdt.mural.masks.io import write_mask

SLIDE_INTERVAL_MS = 4000  # The server prefetches the next slide in this interval.
# After two frames, the action has marked the view as busy.
WAIT_FOR_VIEW_SCRIPT = """async () => {
    const frame = () => new Promise(requestAnimationFrame);
    await frame();
    do await frame(); while (document.querySelector('#explanation').ariaBusy !== 'false');
}"""


def time_until_view_ready(page: Page, callback: Callable[[], object]) -> float:
    page.wait_for_timeout(SLIDE_INTERVAL_MS)
    start_time = time.perf_counter()
    callback()
    page.evaluate(WAIT_FOR_VIEW_SCRIPT)
    return time.perf_counter() - start_time


def benchmark_explanation(page: Page, name: str, library_seconds: float) -> None:
    wait_until_idle(page)
    actions = {view: partial(click_button, page, view) for view in ("Explain", "Denoising")}
    actions |= {"16 steps": partial(set_number_input, page, "steps", 16)}
    actions |= {"Evidence": partial(click_button, page, "Evidence")}
    for label, callback in actions.items():
        print_comparison(
            f"{label}, on {name}",
            time_until_view_ready(page, callback),
            "the library's result",
            library_seconds,
        )
    click_button(page, "How it works")
    page.keyboard.press("Escape")


def run_benchmark(inputs: Inputs) -> None:
    photo, sample = inputs.get_jpeg_path(12), inputs.make_mosaic_sample(1024)
    output_path = inputs.temp_directory / "out.jpg"
    enhance_seconds, inpaint_seconds = time_interleaved(
        partial(icdt.enhance_files, photo, output_path, overwrite=True),
        lambda: icdt.inpaint(sample.degraded, sample.mask),
        rounds=2,
    )
    scan, mask = inputs.temp_directory / "wall.png", inputs.temp_directory / "wall_mask.png"
    Image.fromarray(sample.degraded).save(scan)
    write_mask(sample.mask, mask)
    with sync_playwright() as playwright, serve_app() as app:
        browser = playwright.chromium.launch(executable_path=CHROMIUM_PATH)
        page = browser.new_page(viewport={"width": 1280, "height": 720})
        page.goto(app.url)
        wait_until_idle(page)
        open_seconds = time_until_view_ready(page, partial(click_button, page, "Stage"))
        print(f"  Opening the slideshow: {open_seconds:.2f} s")
        slide_seconds = sorted(
            time_until_view_ready(page, partial(page.keyboard.press, "PageDown")) for _ in range(19)
        )
        median = slide_seconds[len(slide_seconds) // 2]
        print(f"  The next slide: {median:.2f} s, and {slide_seconds[-1]:.2f} s at worst")
        page.keyboard.press("Escape")
        page.get_by_role("tab", name="Underwater").click()
        open_photo(page, photo)
        benchmark_explanation(page, "12 MP", enhance_seconds)
        open_mural(page, scan)
        upload_files(page, mask, container_selector=".mask")
        wait_for_text(page, "Mask imported")
        run_fill(page)
        benchmark_explanation(page, "a 1 MP mural", inpaint_seconds)
