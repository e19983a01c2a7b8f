"""The page in Chromium: from the user's action to the new image being drawn."""

import time
from collections.abc import Callable
from functools import partial
from itertools import cycle

import tifffile
from playwright.sync_api import Browser, Page, sync_playwright

import icdt
from automation.page import (
    CHROMIUM_PATH,
    click_button,
    download_file,
    expand_section,
    locate_in_tab,
    open_mural,
    open_mural_tab,
    open_photo,
    run_fill,
    set_number_input,
    upload_files,
    wait_for_text,
    wait_until_idle,
)
from automation.server import serve_app
from benchmarks.inputs import Inputs, make_stroke_mask
from benchmarks.profiling import print_comparison, read_peak_megabytes, run_python, time_interleaved
from icdt.mural.masks.io import write_mask

# Timed inside the page, from the input event until the tab has been busy and has drawn its result.
RENDER_TIMER_SCRIPT = """event => { window.watched = new Promise(resolve => {
    const tab = document.querySelector('.tab:not([hidden])');
    addEventListener(event, () => {
        const started = performance.now();
        new MutationObserver((changes, observer) => {
            const wasBusy = changes.some(change => change.oldValue === 'true');
            if (!wasBusy || tab.ariaBusy === 'true') return;
            observer.disconnect();
            resolve((performance.now() - started) / 1000);
        }).observe(tab, {attributeFilter: ['aria-busy'], attributeOldValue: true});
    }, {once: true, capture: true});
}); }"""


def time_until_rendered(page: Page, event: str, action: Callable[[], object]) -> float:
    wait_until_idle(page)
    page.wait_for_timeout(400)
    page.evaluate(RENDER_TIMER_SCRIPT, event)
    action()
    return float(page.evaluate("watched"))


def print_library_comparison(label: str, page_seconds: float, library_seconds: float) -> None:
    print_comparison(
        f"{label}, {page_seconds - library_seconds:+.2f} s",
        page_seconds,
        "the library",
        library_seconds,
    )


def time_launch(browser: Browser) -> float:
    page, start_time = browser.new_page(), time.perf_counter()
    with page.context, serve_app() as app:
        page.goto(app.url, wait_until="commit")
        wait_until_idle(page)
        return time.perf_counter() - start_time


def benchmark_underwater_tab(page: Page, inputs: Inputs) -> None:
    output_path, levels = inputs.temp_directory / "out.jpg", cycle((0.8, 0.9, 1.1))
    for size in (1.2, 48, 12):
        photo = inputs.get_jpeg_path(size)

        drop = partial(time_until_rendered, page, "change", partial(upload_files, page, photo))
        run_library = partial(icdt.enhance_files, photo, output_path, overwrite=True)
        page_seconds, library_seconds = time_interleaved(drop, run_library, rounds=3)
        print_library_comparison(f"Drop to preview, {size} MP", page_seconds, library_seconds)

    steps, looks = cycle((2, 1)), cycle(("Natural", "Vivid"))
    resample = partial(
        time_until_rendered, page, "change", lambda: set_number_input(page, "steps", next(steps))
    )
    print_library_comparison(
        "Steps to preview, 12 MP", *time_interleaved(resample, run_library, rounds=5)
    )
    expand_section(page, "Adjust")
    adjustments = {
        "strength": lambda: set_number_input(page, "strength", next(levels)),
        "warmth": lambda: set_number_input(page, "warmth", round(next(levels) - 1, 1)),
        "look": lambda: page.get_by_label(next(looks)).check(),
    }
    for name, adjustment in adjustments.items():
        (seconds,) = time_interleaved(
            partial(time_until_rendered, page, "change", adjustment), rounds=5
        )
        print(f"  Moving {name}: {seconds:.3f} s")
    print_library_comparison(
        "Download, 12 MP",
        *time_interleaved(
            lambda: [adjustments["strength"](), download_file(page)], run_library, rounds=3
        ),
    )
    open_photo(page, inputs.video_path)
    print_library_comparison(
        "Video",
        *time_interleaved(
            lambda: [
                click_button(page, "Enhance and play"),
                locate_in_tab(page, "video").wait_for(timeout=0),
            ],
            lambda: icdt.enhance_files(
                inputs.video_path, output_path.with_suffix(".mp4"), overwrite=True
            ),
            rounds=1,
            warm_up=False,
        ),
    )


def benchmark_mural_tab(page: Page, inputs: Inputs) -> None:
    scan, mask = inputs.scan_paths
    small_path = inputs.temp_directory / "small.tif"
    tifffile.imwrite(small_path, inputs.make_intact_mural(1000, 1000))
    open_mural_tab(page)
    wait_until_idle(page)
    for name, path in (("1 MP", small_path), ("100 MP", scan)):
        pixels = tifffile.imread(path)
        stroke_mask = make_stroke_mask(pixels.shape)
        write_mask(stroke_mask, mask)
        start_time = time.perf_counter()
        open_mural(page, path)
        print(f"  Opening {name}: {time.perf_counter() - start_time:.1f} s")
        upload_files(page, mask, container_selector=".mask")
        wait_for_text(page, "Mask imported")

        def time_fill() -> float:
            seconds = time_until_rendered(page, "click", partial(click_button, page, "Fill"))
            click_button(page, "Discard")
            wait_for_text(page, "Discarded")
            return seconds

        print_library_comparison(
            f"Click to preview, one stroke on {name}",
            *time_interleaved(time_fill, partial(icdt.inpaint, pixels, stroke_mask), rounds=5),
        )
    run_fill(page)
    download_file(page)


def run_benchmark(inputs: Inputs) -> None:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM_PATH)
        page_seconds, import_seconds = time_interleaved(
            partial(time_launch, browser),
            lambda: [run_python("-c", "import torch, gradio")],
            rounds=3,
        )
        print_comparison(
            "Launch to a usable page", page_seconds, "importing torch and gradio", import_seconds
        )
        with serve_app() as app:
            page = browser.new_page(viewport={"width": 1440, "height": 900})
            page.goto(app.url)
            for benchmark_tab in (benchmark_underwater_tab, benchmark_mural_tab):
                benchmark_tab(page, inputs)
                print(f"  The server's peak so far: {read_peak_megabytes(app.process.pid):.0f} MB")
