// The viewer tool of the restore and spot brushes, and the switch for the view of what was removed.
import { drawOutline } from "../mural/drawing.js";
import { findElements, setText } from "../shell/dom.js";
import { setRangeValue } from "../shell/settings.js";

const STROKE_COLOUR = "#ffffff70";

export class RetouchBrush {
  isUpToDate = true;
  showsRemoved = false;
  /** @type {import("./tab.js").UnderwaterTab} */
  #tab;
  #toolName = null;
  #sizeInput;
  #cursor = null;
  /** @type {[number, number][] | null} */
  #points = null;

  constructor(tab) {
    this.#tab = tab;
    this.#sizeInput = tab.findElement(".brush-size input");
    this.#sizeInput.oninput = () => this.renderState(tab.state);
    for (const button of findElements("[data-brush]", tab.root)) {
      button.onclick = () => this.#selectTool(this.#activeToolName === button.dataset.brush ? null : button.dataset.brush);
    }
    tab.findElement(".undo-stroke").onclick = () => this.#tab.sendEdit("undo_stroke");
    tab.findElement(".show-removed").onclick = () => {
      this.showsRemoved = !this.showsRemoved;
      tab.viewer.setMode("result");
      tab.applyState(tab.state);
    };
    tab.findElement(".adjustments").ontoggle = ({ target }) => !target.open && this.#activeToolName && this.#selectTool(null);
    addEventListener("keydown", (event) => event.key === "Escape" && this.#activeToolName && this.#selectTool(null));
    tab.viewer.overlays.push(this);
  }

  get #activeToolName() {
    return this.#tab.viewer.tool === this ? this.#toolName : null;
  }

  /** @param {UnderwaterState} state */
  renderState({ before, removed, stroke_count: strokeCount, is_video: isVideo }) {
    const tab = this.#tab;
    const isAvailable = { spot: !!before && !isVideo, restore: !!removed };
    if (this.#activeToolName && !isAvailable[this.#toolName]) tab.viewer.tool = this.#points = null;
    this.showsRemoved &&= !!removed;
    for (const button of findElements("[data-brush]", tab.root)) {
      Object.assign(button, { disabled: !isAvailable[button.dataset.brush], ariaPressed: button.dataset.brush === this.#activeToolName });
    }
    Object.assign(tab.findElement(".show-removed"), { disabled: !removed, ariaPressed: this.showsRemoved });
    tab.findElement(".undo-stroke").hidden = !strokeCount;
    tab.findElement(".brush-size").hidden = !this.#activeToolName;
    setRangeValue(this.#sizeInput, this.#sizeInput.value);
    setText(tab.findElement(".brush-size output"), `${this.#sizeInput.value} px`);
  }

  beginGesture(point) {
    this.#points = [];
    this.extendGesture(point);
  }

  extendGesture(point) {
    this.#points?.push(point.map((coordinate) => Math.round(10 * coordinate) / 10));
    this.hoverAt(point);
  }

  endGesture() {
    if (this.#points) this.#tab.sendEdit("paint_stroke", { tool: this.#toolName, points: this.#points, size: this.#sizeInput.valueAsNumber });
    this.cancelGesture();
  }

  cancelGesture() {
    this.#points = null;
    this.hoverAt(null);
  }

  hoverAt(point) {
    this.#cursor = point;
    this.#tab.viewer.requestDraw();
  }

  drawOverlay(context, camera) {
    if (!this.#activeToolName) return;
    const size = this.#sizeInput.valueAsNumber;
    if (this.#points) {
      context.beginPath();
      for (const point of [this.#points[0], ...this.#points]) context.lineTo(...point);
      Object.assign(context, { strokeStyle: STROKE_COLOUR, lineWidth: size, lineCap: "round", lineJoin: "round" }).stroke();
    }
    if (!this.#cursor) return;
    const [circle, [x, y]] = [new Path2D(), this.#cursor];
    circle.arc(x, y, size / 2, 0, 2 * Math.PI);
    drawOutline(context, camera, circle);
  }

  #selectTool(name) {
    const { viewer } = this.#tab;
    [this.#toolName, this.#points, viewer.tool] = [name, null, name && this];
    if (name && viewer.mode === "wipe") viewer.setMode("result"); // The wipe could hide the stroke's effect.
    viewer.requestDraw();
    this.#tab.applyState(this.#tab.state);
  }
}
