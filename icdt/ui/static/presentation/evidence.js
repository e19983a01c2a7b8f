// Switches one image among the methods. In a mural, the user can paint a hole to be filled.
import { createElement, setChildren, setText } from "../shell/dom.js";
import { getPointerFractions, View, wrapIndex } from "./view.js";

const MODEL_INDEX = 2; // of icdt among the methods
const HOLE_BRUSH_FRACTION = 0.055; // as in inputs.py

/** @extends {View<EvidenceContent>} */
export class EvidenceView extends View {
  #selectedIndex = MODEL_INDEX;
  #points = null; // of the stroke in progress

  constructor(explanation) {
    super(explanation, "evidence");
    this.canvas = this.findElement("canvas");
    this.findElement(".hole").onclick = () => this.toggleHoleMode();
    this.findElement(".reset-hole").onclick = () => this.explanation.sendCommand("set_hole_mode", { enabled: true });
    const figure = this.findElement(".fit");
    figure.onpointerdown = (event) => {
      if (!this.explanation.state.is_hole_mode) return;
      figure.setPointerCapture(event.pointerId);
      this.#points = [];
      this.#extendStroke(event);
    };
    figure.onpointermove = (event) => this.#points && this.#extendStroke(event);
    figure.onlostpointercapture = () => {
      if (this.#points) this.explanation.sendCommand("paint_hole", { points: this.#points });
      [this.#points, this.#selectedIndex] = [null, MODEL_INDEX];
    };
  }

  resetView() {
    this.#selectedIndex = MODEL_INDEX;
  }

  renderContent() {
    const { methods, note } = this.content;
    const { task, is_hole_mode: isHoleMode } = this.explanation.state;
    const selectedIndex = Math.min(this.#selectedIndex, methods.length - 1);
    const createButton = () => createElement("button", {}, createElement("b"), ...["time", "scores"].map((className) => createElement("span", { className })));
    setChildren(this.findElement(".methods"), methods, createButton, (button, method, index) => {
      Object.assign(button, { ariaPressed: index === selectedIndex, onclick: () => this.#selectMethod(index) });
      formatMethod(method).forEach((text, child) => setText(button.children[child], text));
    });
    if (!this.#points) this.images.drawLayer(this.canvas, methods[selectedIndex].image);
    setText(this.findElement(".tag"), methods[selectedIndex].name);
    setText(this.findElement(".remark"), note);
    this.findElement(".fit").classList.toggle("is-paintable", isHoleMode);
    Object.assign(this.findElement(".hole"), { hidden: task !== "mural", ariaPressed: isHoleMode });
    this.findElement(".reset-hole").hidden = !isHoleMode;
  }

  playView() {
    this.moveSelection(1);
  }

  moveSelection(offset) {
    this.#selectMethod(wrapIndex(this.#selectedIndex + offset, this.content.methods.length));
  }

  toggleReference() {
    this.#selectMethod(this.#selectedIndex === MODEL_INDEX ? this.content.methods.length - 1 : MODEL_INDEX);
  }

  toggleHoleMode() {
    const { state } = this.explanation;
    if (state.task === "mural") this.explanation.sendCommand("set_hole_mode", { enabled: !state.is_hole_mode });
  }

  #selectMethod(index) {
    this.#selectedIndex = index;
    this.explanation.redrawView();
  }

  #extendStroke(event) {
    const { width, height } = this.canvas;
    this.#points.push(getPointerFractions(this.canvas, event));
    const context = Object.assign(this.canvas.getContext("2d"), { lineWidth: HOLE_BRUSH_FRACTION * Math.max(width, height), lineCap: "round" });
    context.beginPath();
    for (const [x, y] of [this.#points.at(-2) ?? this.#points[0], this.#points.at(-1)]) context.lineTo(x * width, y * height);
    context.stroke();
  }
}

/** @param {MethodResult} method */
function formatMethod({ name, seconds, psnr, ssim, contrast_ratio: ratio }) {
  const duration = seconds < 1 ? `${Math.ceil(1000 * seconds)} ms` : `${seconds.toFixed(1)} s`;
  const scores = [psnr !== null && `${psnr.toFixed(1)} dB`, ssim !== null && `SSIM ${ssim.toFixed(3)}`, ratio !== null && `Drawing ${ratio.toFixed(2)}`];
  return [name, seconds === null ? "" : duration, scores.filter(Boolean).join(" · ")];
}
