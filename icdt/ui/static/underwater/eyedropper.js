// The viewer tool that sets the grey point.

export class Eyedropper {
  /** @type {import("./tab.js").UnderwaterTab} */
  #tab;
  #point = null;

  constructor(tab) {
    this.#tab = tab;
    tab.findElement(".eyedropper").onclick = () => this.#setActive(!this.isActive);
    tab.findElement(".remove-grey").onclick = () => this.#tab.sendEdit("set_grey_point", { point: null });
    addEventListener("keydown", (event) => event.key === "Escape" && this.isActive && this.#setActive(false));
  }

  get isActive() {
    return this.#tab.viewer.tool === this;
  }

  /** @param {UnderwaterState} state */
  renderState({ before, has_grey_point: hasGreyPoint }) {
    Object.assign(this.#tab.findElement(".eyedropper"), { disabled: !before, ariaPressed: this.isActive });
    this.#tab.findElement(".remove-grey").hidden = !hasGreyPoint;
  }

  beginGesture(point) {
    this.#point = point;
  }

  extendGesture(point) {
    this.#point = point;
  }

  endGesture() {
    const point = this.#point.map((coordinate, axis) => coordinate / this.#tab.viewer.camera.size[axis]);
    if (point.some((fraction) => fraction < 0 || fraction > 1)) return;
    this.#tab.sendEdit("set_grey_point", { point });
    this.#setActive(false);
  }

  cancelGesture() {}

  hoverAt() {}

  #setActive(isActive) {
    this.#tab.viewer.tool = isActive ? this : null;
    this.#tab.setPlayerVisible(false);
  }
}
