// The report's metadata and notes, and the ruler that calibrates its scale.
import { findElements, setText } from "../shell/dom.js";
import { drawBadge, drawPolyline } from "./drawing.js";

const SCALE_FORMAT = new Intl.NumberFormat("en", { maximumSignificantDigits: 4 });
const MIN_DRAG_DISTANCE = 8; // CSS pixels. A shorter drag is a click.

export class ReportForm {
  isUpToDate = true;
  #endpoints = [];

  /** @param {import("./tab.js").MuralTab} tab */
  constructor(tab) {
    this.tab = tab;
    this.fields = findElements("[data-metadata]", tab.root);
    this.rulerForm = tab.findElement(".ruler");
    tab.viewer.overlays.push(this);
    for (const field of this.fields) {
      const name = field.dataset.metadata;
      field.oninput = () => tab.sendEdit("set_metadata", { name, text: field.value }, { coalesceKey: name });
    }
    tab.findElement("textarea").oninput = ({ target }) => tab.sendEdit("set_notes", { notes: target.value }, { coalesceKey: "notes" });
    tab.findElement(".use-dpi").onclick = () => tab.sendEdit("set_scale_from_dpi");
    tab.findElement(".remove-scale").onclick = () => tab.sendEdit("remove_scale");
    tab.tools.addEventListener("select", () => this.#setEndpoints([]));
    tab.tools.addEventListener("stroke", (/** @type {CustomEvent} */ { detail: points }) => this.#addEndpoints(points[0], points.at(-1)));
    this.rulerForm.onsubmit = (event) => {
      event.preventDefault();
      tab.sendEdit("calibrate_scale", { endpoints: [this.#endpoints[0], this.#endpoints[1]], distance_cm: this.rulerForm.elements[0].valueAsNumber });
      tab.tools.selectTool("move");
    };
    this.#setEndpoints([]);
  }

  #addEndpoints(start, end) {
    const isDrag = Math.hypot(end[0] - start[0], end[1] - start[1]) * this.tab.viewer.camera.scale > MIN_DRAG_DISTANCE;
    this.#setEndpoints(isDrag ? [start, end] : this.#endpoints.length === 1 ? [...this.#endpoints, end] : [end]);
  }

  #setEndpoints(endpoints) {
    this.#endpoints = endpoints;
    this.rulerForm.hidden = endpoints.length < 2;
    this.tab.findElement(".ruler-hint").hidden = this.tab.tools.name !== "ruler" || endpoints.length > 1;
    if (endpoints.length > 1) this.rulerForm.elements[0].focus();
    this.tab.viewer.requestDraw();
  }

  /** @param {ReportState} state */
  renderState({ metadata, notes, pixels_per_cm: scale, dpi }) {
    const { tab } = this;
    if (tab.isSynchronised) {
      for (const field of this.fields) setValue(field, metadata[field.dataset.metadata]);
      setValue(tab.findElement("textarea"), notes);
    }
    setText(tab.findElement(".scale .note"), scale ? `${SCALE_FORMAT.format(scale)} pixels per cm` : "none");
    tab.findElement(".remove-scale").hidden = !scale;
    tab.findElement(".use-dpi").hidden = !dpi;
    setText(tab.findElement(".use-dpi"), `Use ${Math.round(dpi)} dpi`);
  }

  drawOverlay(context, camera) {
    drawPolyline(context, camera, this.#endpoints);
    for (const point of this.#endpoints) drawBadge(context, camera, point, "", true, 3);
  }
}

function setValue(field, text) {
  if (field.value !== text) field.value = text;
}
