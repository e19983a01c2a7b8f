// One viewer for every comparison. Its modes share a camera, and a tab may paint on it.
import { clamp, createElement, sessionStore, setChildren, setText } from "../shell/dom.js";
import { Camera } from "./camera.js";
import { bindGestures } from "./gestures.js";
import { RemoteLayer } from "./remote_layer.js";

const TITLES = { before: "Before", after: "Result", reference: "Reference" };
const PANE_GAP = 6; // CSS pixels between panes
const MIN_SCORES_WIDTH = 260; // A narrower pane would be hidden by its caption.
const ZOOM_STEP = 1.5;
const WIPE_STEP = 0.05;
const ARROW_DIRECTIONS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

/** PSNR and SSIM as text. The PSNR of a perfect match is null. */
export function formatScores(scores) {
  if (!scores) return scores === null ? ["–", "–"] : ["…", "…"];
  return [`${scores.psnr?.toFixed(1) ?? "∞"} dB`, scores.ssim?.toFixed(3) ?? "–"];
}

/** It fires "draw" after each frame. */
export class Viewer extends EventTarget {
  camera = new Camera();
  tool = null; // see gestures.js
  overlays = []; // each has drawOverlay(context, camera), isUpToDate, and optionally requestLayers(camera)
  /** @type {EditorState & {is_current?: boolean, afterTitle?: string} | null} */
  #state = null;
  #panes = [];
  #wipeFraction = 0.5;
  #isHolding = false;
  #layoutKey = "";
  #needsPaint = false;
  #frameRequest = null;

  /** `tab` holds the markup of viewer.html. */
  constructor(tab, name) {
    super();
    this.tab = tab;
    this.name = name;
    this.root = tab.querySelector(".viewer");
    this.mode = sessionStore.get(`${name}-mode`, "wipe");
    this.canvas = this.root.querySelector("canvas");
    this.layers = Object.fromEntries(Object.keys(TITLES).map((side) => [side, this.createLayer()]));
    bindGestures(this);
    this.#bindButtons();
    this.#bindWipe();
    addEventListener("keydown", (event) => this.#handleKey(event));
    addEventListener("keyup", (event) => event.code === "KeyB" && this.#setHolding(false));
    addEventListener("blur", () => this.#setHolding(false));
    new ResizeObserver(() => this.updateLayout()).observe(this.root);
  }

  createLayer() {
    return new RemoteLayer(this.name, () => this.requestDraw());
  }

  get hasImage() {
    return !!this.#state?.before;
  }

  get isUpToDate() {
    return !this.#frameRequest && [...Object.values(this.layers), ...this.overlays].every((item) => item.isUpToDate);
  }

  /** @param {EditorState} state */
  renderState(state) {
    if (state.image_id !== this.#state?.image_id) {
      for (const layer of Object.values(this.layers)) layer.clearLayer();
      this.camera.fitImage();
    }
    this.#state = { ...state, after: state.job?.preview ?? state.after };
    // Painting is expensive, and a changed layer requests it once it has loaded.
    const layoutKey = String([state.image_id, !!state.before, this.#hasResult, state.reference?.layer.version]);
    this.updateLayout(layoutKey !== this.#layoutKey);
    this.#layoutKey = layoutKey;
  }

  setMode(mode) {
    sessionStore.set(`${this.name}-mode`, (this.mode = mode));
    this.updateLayout();
  }

  findPane([x, y]) {
    return this.#panes.findLast((pane) => x >= pane.x && y >= pane.y) ?? this.#panes[0];
  }

  /** After a change of the state, the mode or the camera. */
  updateLayout(needsPaint = true) {
    const state = this.#state;
    if (!state || !this.root.clientWidth) return;
    if (state.before) this.camera.size = state.before.shape.toReversed();
    this.#layOutPanes();
    const reference = this.mode === "beside" ? state.reference?.layer : null;
    const requested = { before: state.before, after: this.#hasResult ? state.after : null, reference };
    for (const [side, layer] of Object.entries(requested)) {
      if (layer) this.layers[side].requestLayer(layer, this.camera);
      else this.layers[side].clearLayer();
    }
    for (const overlay of this.overlays) overlay.requestLayers?.(this.camera);
    this.requestDraw(needsPaint);
  }

  requestDraw(needsPaint = true) {
    this.#needsPaint ||= needsPaint;
    this.#frameRequest ??= requestAnimationFrame(() => {
      this.#frameRequest = null;
      if (this.#needsPaint) this.#paintCanvas();
      this.#needsPaint = false;
      this.#renderControls();
      this.dispatchEvent(new Event("draw"));
    });
  }

  get #hasResult() {
    return this.#state.after?.version !== this.#state.before?.version;
  }

  get #isWiping() {
    return this.mode === "wipe" && this.#hasResult && !this.#isHolding;
  }

  /** Panes go in whichever grid shows the image largest. */
  #layOutPanes() {
    const sides = this.mode === "beside" ? ["before", "after", ...(this.#state.reference ? ["reference"] : [])] : ["after"];
    const available = [this.root.clientWidth, this.root.clientHeight];
    const { size } = this.camera;
    const grids = sides.map((_, index) => {
      const counts = [index + 1, Math.ceil(sides.length / (index + 1))];
      const pane = available.map((side, axis) => (side - PANE_GAP * (counts[axis] - 1)) / counts[axis]);
      return { columns: counts[0], pane, scale: Math.min(pane[0] / size[0], pane[1] / size[1]) };
    });
    const { columns, pane } = grids.reduce((best, grid) => (grid.scale > best.scale ? grid : best));
    this.camera.pane = pane;
    this.#panes = sides.map((side, index) => {
      const row = Math.floor(index / columns);
      const emptyCount = Math.max(0, (row + 1) * columns - sides.length);
      return { side, x: ((index % columns) + emptyCount / 2) * (pane[0] + PANE_GAP), y: row * (pane[1] + PANE_GAP) };
    });
  }

  /** The image's edges within a pane: left, top, right, bottom. */
  get #edges() {
    const { camera } = this;
    return [[0, 0], camera.size].flatMap((corner) => camera.toPane(corner).map((value, axis) => clamp(value, 0, camera.pane[axis])));
  }

  get #wipeX() {
    const [left, , right] = this.#edges;
    return left + this.#wipeFraction * (right - left);
  }

  #paintCanvas() {
    const { canvas, camera } = this;
    const [width, height] = [this.root.clientWidth, this.root.clientHeight].map((side) => Math.round(side * devicePixelRatio));
    if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
    const context = canvas.getContext("2d");
    context.clearRect(0, 0, width, height);
    if (!this.hasImage || !width || !height) return; // A hidden tab has no size.
    const [left, top, right, bottom] = this.#edges;
    const drawClipped = (pane, from, to, draw) => {
      context.save();
      context.scale(devicePixelRatio, devicePixelRatio);
      context.translate(pane.x, pane.y);
      context.beginPath();
      context.rect(from, top, to - from, bottom - top);
      context.clip();
      context.translate(...camera.origin.map((value) => Math.round(value * devicePixelRatio) / devicePixelRatio));
      context.scale(camera.scale, camera.scale);
      draw();
      context.restore();
    };
    const createPainter = (side) => () => this.layers[side].drawLayer(context, camera.size);
    for (const pane of this.#panes) {
      const showsBefore = pane.side === "after" && (this.#isHolding || !this.layers.after.isLoaded);
      const split = this.#isWiping ? this.#wipeX : left;
      if (split > left) drawClipped(pane, left, split + 1, createPainter("before"));
      drawClipped(pane, split, right, createPainter(showsBefore ? "before" : pane.side));
      if (pane.side === "reference" || this.#isHolding) continue;
      for (const overlay of this.overlays) drawClipped(pane, left, right, () => overlay.drawOverlay(context, camera));
    }
  }

  #renderControls() {
    if (!this.#state) return;
    const [left, top, right, bottom] = this.#edges;
    const toCssPixels = (lengths) => Object.fromEntries(Object.entries(lengths).map(([name, value]) => [name, `${value}px`]));
    setChildren(this.root.querySelector(".captions"), this.#getCaptions(), () => createElement("p"), (caption, { text, pane, isRight }) => {
      setText(caption, text);
      caption.classList.toggle("is-right", !!isRight);
      Object.assign(caption.style, toCssPixels({ left: pane.x + (isRight ? right : left), top: pane.y + top, maxWidth: right - left - 16 }));
    });
    const wipe = this.root.querySelector(".wipe");
    wipe.hidden = !this.hasImage || !this.#isWiping;
    Object.assign(wipe.style, toCssPixels({ left: this.#wipeX, top, height: bottom - top }));
    wipe.firstElementChild.ariaValueNow = Math.round(100 * this.#wipeFraction);
    this.root.querySelector(".zoom").hidden = !this.hasImage;
    setText(this.root.querySelector(".zoom output"), `${Math.round(100 * this.camera.scale * devicePixelRatio)}%`);
    this.root.dataset.pointer = this.tool ? "tool" : this.camera.isFitted ? "" : "pan";
    for (const button of this.tab.querySelectorAll("[data-mode]")) button.ariaPressed = button.dataset.mode === this.mode;
    this.tab.querySelector(".hold").ariaPressed = this.#isHolding;
  }

  #getCaptions() {
    if (!this.hasImage) return [];
    const { scores, reference, is_current: isCurrent, job, afterTitle } = this.#state;
    const getTitle = (side) => (side === "after" && !isCurrent && job ? "Updating…" : (side === "after" && afterTitle) || TITLES[side]);
    const [pane] = this.#panes;
    if (this.#isWiping) return [{ text: getTitle("before"), pane }, { text: getTitle("after"), pane, isRight: true }];
    if (this.mode !== "beside") {
      if (this.#isHolding) return [{ text: getTitle("before"), pane }];
      return (!isCurrent && job) || afterTitle ? [{ text: getTitle("after"), pane, isRight: true }] : [];
    }
    return this.#panes.map((item) => {
      const side = item.side === "after" && this.#isHolding ? "before" : item.side;
      const [psnr, ssim] = formatScores(scores[side]);
      const hasScores = reference && scores[side] && this.camera.pane[0] >= MIN_SCORES_WIDTH;
      return { pane: item, text: getTitle(side) + (hasScores ? ` · ${psnr} · SSIM ${ssim}` : "") };
    });
  }

  #bindButtons() {
    for (const button of this.tab.querySelectorAll("[data-mode]")) button.onclick = () => this.setMode(button.dataset.mode);
    for (const button of this.root.querySelectorAll("[data-zoom]")) button.onclick = () => this.#applyZoom(button.dataset.zoom);
    const hold = this.tab.querySelector(".hold");
    hold.onpointerdown = (event) => {
      hold.setPointerCapture(event.pointerId);
      this.#setHolding(true);
    };
    hold.onkeydown = (event) => [" ", "Enter"].includes(event.key) && this.#setHolding(true);
    hold.onlostpointercapture = hold.onkeyup = hold.onblur = () => this.#setHolding(false);
    hold.oncontextmenu = (event) => event.preventDefault();
  }

  #bindWipe() {
    const wipe = this.root.querySelector(".wipe");
    wipe.onpointerdown = (event) => wipe.setPointerCapture(event.pointerId);
    wipe.onpointermove = (event) => {
      if (!wipe.hasPointerCapture(event.pointerId)) return;
      const [left, , right] = this.#edges;
      this.#moveWipe((event.clientX - this.root.getBoundingClientRect().left - left) / (right - left));
    };
  }

  #moveWipe(fraction) {
    this.#wipeFraction = clamp(fraction, 0, 1);
    this.requestDraw();
  }

  #setHolding(isHolding) {
    this.#isHolding = isHolding;
    this.requestDraw();
  }

  #applyZoom(action) {
    const { camera } = this;
    if (action === "fit") camera.fitImage();
    else camera.zoomTo({ in: camera.scale * ZOOM_STEP, out: camera.scale / ZOOM_STEP, actual: 1 / devicePixelRatio }[action]);
    this.updateLayout();
  }

  /** Whether a key is meant for this viewer, and not for a control or the browser. */
  acceptsKey(event) {
    const isTaken = event.target.closest("textarea, select, video, input:not([type=checkbox], [type=radio], [type=range], [type=color])");
    const isShortcut = event.altKey && !"[]".includes(event.key); // Many keyboards type those with Alt.
    return !this.root.closest("[hidden], [inert]") && this.hasImage && !isShortcut && !isTaken;
  }

  #handleKey(event) {
    if (!this.acceptsKey(event) || event.ctrlKey || event.metaKey) return;
    const direction = !event.target.closest("[type=radio], [type=range]") && ARROW_DIRECTIONS[event.key];
    const zoom = { "+": "in", "=": "in", "-": "out", 0: "fit", 1: "actual" }[event.key];
    if (event.code === "KeyB") this.#setHolding(true);
    else if (zoom) this.#applyZoom(zoom);
    else if (direction && event.target === this.canvas && !this.camera.isFitted) {
      this.camera.panBy(direction.map((step, axis) => (-step * this.camera.pane[axis]) / 4));
      this.updateLayout();
    } else if (direction?.[0] && this.#isWiping) this.#moveWipe(this.#wipeFraction + direction[0] * WIPE_STEP);
    else return;
    event.preventDefault();
  }
}
