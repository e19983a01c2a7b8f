// Pointers on the viewer. One uses the tool, or pans if there is none or Space is held.
// Two pinch, and never paint.

const ZOOM_PER_WHEEL_PIXEL = 0.002;
const PINCH_WHEEL_GAIN = 5; // A touchpad's pinch comes as small turns of the wheel, with Ctrl.
const WHEEL_LINE_PIXELS = 30;

/** A tool has beginGesture(point, event), extendGesture(point), hoverAt(point), endGesture() and cancelGesture(), in image pixels. */
export function bindGestures(viewer) {
  const { canvas, camera } = viewer;
  const pointers = new Map();
  let pane = null;
  let isUsingTool = false;
  let isSpaceHeld = false;

  const toCanvasPoint = ({ clientX, clientY }) => {
    const { left, top } = canvas.getBoundingClientRect();
    return [clientX - left, clientY - top];
  };
  const toPanePoint = (point, { x, y } = pane) => [point[0] - x, point[1] - y];
  const toImagePoint = (event, targetPane) => camera.toImage(toPanePoint(toCanvasPoint(event), targetPane));
  const measurePinch = () => {
    const [first, second = first] = pointers.values();
    return { middle: first.map((value, axis) => (value + second[axis]) / 2), width: Math.hypot(first[0] - second[0], first[1] - second[1]) };
  };

  canvas.onpointerdown = (event) => {
    if (!viewer.hasImage) return;
    canvas.setPointerCapture(event.pointerId);
    if (!pointers.size) pane = viewer.findPane(toCanvasPoint(event));
    pointers.set(event.pointerId, toCanvasPoint(event));
    if (isUsingTool) viewer.tool?.cancelGesture();
    isUsingTool = !!viewer.tool && pointers.size === 1 && event.button === 0 && !isSpaceHeld;
    if (isUsingTool) viewer.tool.beginGesture(toImagePoint(event), event);
  };

  canvas.onpointermove = (event) => {
    if (!viewer.hasImage) return;
    if (!pointers.has(event.pointerId)) return viewer.tool?.hoverAt(toImagePoint(event, viewer.findPane(toCanvasPoint(event))));
    if (isUsingTool) {
      const coalesced = event.getCoalescedEvents?.() ?? [];
      for (const sample of coalesced.length ? coalesced : [event]) viewer.tool?.extendGesture(toImagePoint(sample));
      return pointers.set(event.pointerId, toCanvasPoint(event));
    }
    const previous = measurePinch();
    pointers.set(event.pointerId, toCanvasPoint(event));
    const current = measurePinch();
    camera.panBy(current.middle.map((value, axis) => value - previous.middle[axis]));
    if (previous.width && current.width) camera.zoomTo((camera.scale * current.width) / previous.width, toPanePoint(current.middle));
    viewer.updateLayout();
  };

  canvas.onpointerup = canvas.onpointercancel = (event) => {
    if (!pointers.delete(event.pointerId) || !isUsingTool) return;
    isUsingTool = false;
    if (event.type === "pointerup") viewer.tool?.endGesture();
    else viewer.tool?.cancelGesture();
  };

  // Away from the image, Space still presses the button that has the focus.
  const setSpaceHeld = (isHeld) => canvas.classList.toggle("is-held", (isSpaceHeld = isHeld));
  addEventListener("keydown", (event) => {
    if (event.code !== "Space" || !viewer.acceptsKey(event) || !canvas.matches(":hover, :focus")) return;
    event.preventDefault();
    canvas.focus({ focusVisible: false });
    setSpaceHeld(true);
  });
  addEventListener("keyup", (event) => event.code === "Space" && setSpaceHeld(false));
  addEventListener("blur", () => setSpaceHeld(false));

  canvas.onpointerleave = () => viewer.tool?.hoverAt(null);
  canvas.oncontextmenu = (event) => event.preventDefault(); // The right button pans.

  canvas.ondblclick = (event) => {
    if (viewer.tool || !viewer.hasImage) return;
    const point = toCanvasPoint(event);
    if (camera.isFitted) camera.zoomTo(Math.max(1 / devicePixelRatio, 2 * camera.scale), toPanePoint(point, viewer.findPane(point)));
    else camera.fitImage();
    viewer.updateLayout();
  };

  const handleWheel = (event) => {
    if (!viewer.hasImage) return;
    event.preventDefault();
    const pixels = event.deltaY * (event.deltaMode ? WHEEL_LINE_PIXELS : event.ctrlKey ? PINCH_WHEEL_GAIN : 1);
    const point = toCanvasPoint(event);
    camera.zoomTo(camera.scale * Math.exp(-pixels * ZOOM_PER_WHEEL_PIXEL), toPanePoint(point, viewer.findPane(point)));
    viewer.updateLayout();
  };
  viewer.root.addEventListener("wheel", handleWheel, { passive: false });
}
