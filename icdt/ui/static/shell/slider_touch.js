// A browser moves a slider as soon as it is touched, even if that touch goes on to scroll the panel.

const DRAG_THRESHOLD_PIXELS = 8;

/** Withhold a touched slider's events until the touch is a tap or a horizontal drag. */
export function deferSliderTouches() {
  let touch = null;
  const releaseEvents = (...types) => {
    const { range, value } = touch;
    touch = null;
    if (range.value !== value) for (const type of types) range.dispatchEvent(new Event(type, { bubbles: true }));
  };
  const withholdEvent = (event) => {
    if (event.target !== touch?.range) return;
    event.stopImmediatePropagation();
    if (touch.isScroll) touch.range.value = touch.value;
    else touch.touchedValue = touch.range.value;
  };
  /** @type {Record<string, (event?: any) => void>} */
  const handlers = {
    pointerdown({ pointerType, target, clientX, clientY }) {
      const isSliderTouch = pointerType === "touch" && target.matches("[type=range]");
      touch = isSliderTouch ? { range: target, value: target.value, touchedValue: target.value, clientX, clientY, isScroll: false } : null;
    },
    pointermove({ clientX, clientY }) {
      if (!touch || touch.isScroll) return;
      const [deltaX, deltaY] = [Math.abs(clientX - touch.clientX), Math.abs(clientY - touch.clientY)];
      if (Math.max(deltaX, deltaY) < DRAG_THRESHOLD_PIXELS) return;
      if (deltaX > deltaY) releaseEvents("input");
      else handlers.pointercancel();
    },
    pointerup() {
      if (!touch || touch.isScroll) return;
      touch.range.value = touch.touchedValue; // A state that arrived meanwhile has reset it.
      releaseEvents("input", "change");
    },
    pointercancel() {
      if (touch) [touch.isScroll, touch.range.value] = [true, touch.value];
    },
    keydown: () => (touch = null),
    input: withholdEvent,
    change: withholdEvent,
  };
  for (const [type, handler] of Object.entries(handlers)) addEventListener(type, handler, { capture: true });
}
