// The viewing aids. The server fits the active one to the visible box, which this module reports.
import { createElement, findElement, setChildren } from "../shell/dom.js";

const REFIT_DELAY_MS = 250; // after the last camera movement

export class AidControl {
  #fitBox = "";
  #scheduledBox = "";
  #timer = null;

  /** @param {import("./tab.js").MuralTab} tab */
  constructor(tab) {
    this.tab = tab;
    this.root = tab.findElement(".aid");
    this.select = findElement("select", this.root);
    this.exportButton = findElement("button", this.root);
    this.select.oninput = () => this.#sendAid();
    this.exportButton.onclick = () => {
      this.#sendAid();
      tab.requestDownload("export_enhanced_view");
    };
    tab.viewer.overlays.push(this);
  }

  get isUpToDate() {
    return !this.#timer;
  }

  /** @returns {[number, number, number, number]} top, left, bottom and right */
  get #visibleBox() {
    const { size: [width, height], visibleBox: [left, top, right, bottom] } = this.tab.viewer.camera;
    return [Math.floor(top * height), Math.floor(left * width), Math.ceil(bottom * height), Math.ceil(right * width)];
  }

  #sendAid() {
    clearTimeout(this.#timer);
    this.#timer = null;
    this.#fitBox = this.#scheduledBox = String(this.#visibleBox);
    this.tab.sendEdit("set_aid", { aid: this.select.value || null, fit_box: this.#visibleBox }, { coalesceKey: "aid" });
  }

  /** The viewer calls this after each change of the camera or the state. */
  requestLayers() {
    const box = String(this.#visibleBox);
    if (!this.select.value || box === this.#scheduledBox) return;
    clearTimeout(this.#timer);
    this.#scheduledBox = box;
    this.#timer = box === this.#fitBox ? null : setTimeout(() => this.#sendAid(), REFIT_DELAY_MS);
  }

  drawOverlay() {}

  /** @param {MuralState} state */
  renderState({ image_id: imageId, aid }) {
    this.root.hidden = !imageId;
    const options = [["", "No viewing aid"], ...Object.entries(aid.labels).map(([name, label]) => [name, `Enhanced: ${label.toLowerCase()}`])];
    setChildren(this.select, options, () => createElement("option"), (option, [value, text]) => option.text === text || Object.assign(option, { value, text }));
    if (this.tab.isSynchronised) this.select.value = aid.name ?? "";
    this.exportButton.hidden = !aid.name;
    this.root.classList.toggle("is-active", !!aid.name);
    this.requestLayers();
  }
}
