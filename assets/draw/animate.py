"""Record the README's animation from the running app: `python -m assets.draw.animate`."""

import io
from pathlib import Path

from PIL import Image
from playwright.sync_api import Page, expect, sync_playwright

from automation.page import (
    CHROMIUM_PATH,
    click_button,
    locate_in_tab,
    open_mural_tab,
    wait_until_idle,
)
from automation.server import serve_app

OUTPUT_PATH = Path(__file__).parents[1] / "tour.webp"
VIEWPORT, FRAME_SIZE = {"width": 1280, "height": 720}, (1024, 576)
MAX_BYTES = 2_000_000


class ScreenRecorder:
    def __init__(self, page: Page) -> None:
        self.page, self.frames, self.durations = page, [], []

    def capture_frame(self, milliseconds: int) -> None:
        wait_until_idle(self.page)
        expect(self.page.locator("#explanation[aria-busy=true]:visible")).to_have_count(0)
        screenshot = Image.open(io.BytesIO(self.page.screenshot()))
        self.frames.append(screenshot.convert("RGB").resize(FRAME_SIZE, Image.Resampling.LANCZOS))
        self.durations.append(milliseconds)

    def record_wipe(self) -> None:
        """Move the comparison slider from the input to the result."""
        wait_until_idle(self.page)
        self.page.evaluate("document.activeElement.blur()")
        for _ in range(20):
            self.page.keyboard.press("ArrowRight")
        for milliseconds in (900, *[90] * 9):
            self.capture_frame(milliseconds)
            for _ in range(2):
                self.page.keyboard.press("ArrowLeft")
        self.capture_frame(1300)

    def record_denoising(self, steps: int) -> None:
        click_button(self.page, "Explain")
        click_button(self.page, "Denoising")
        self.page.locator(f"[data-steps='{steps}']").click()
        expect(self.page.locator("#explanation .position")).to_contain_text(f"of {steps}")
        for step in range(steps):
            self.page.get_by_label("Current step").press("ArrowRight" if step else "Home")
            self.capture_frame(1200 if step == steps - 1 else 280)
        click_button(self.page, "How it works")
        self.capture_frame(2500)


def main() -> None:
    with serve_app() as app, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM_PATH)
        recorder = ScreenRecorder(page := browser.new_page(viewport=VIEWPORT, color_scheme="dark"))
        page.goto(app.url)
        recorder.record_wipe()
        recorder.record_denoising(8)
        open_mural_tab(page)
        recorder.record_wipe()
        locate_in_tab(page, ".examples button").nth(1).dispatch_event("click")
        recorder.record_wipe()
    first_frame, *remaining_frames = recorder.frames
    first_frame.save(
        OUTPUT_PATH,
        save_all=True,
        append_images=remaining_frames,
        duration=recorder.durations,
        loop=0,
        quality=72,
    )
    if (size := OUTPUT_PATH.stat().st_size) > MAX_BYTES:
        raise SystemExit(f"{OUTPUT_PATH} has {size:,} bytes, which is over {MAX_BYTES:,}.")


if __name__ == "__main__":
    main()
