// Which part of the image is in view. All panes share one camera.
import { clamp } from "../shell/dom.js";

const MAX_ZOOM = 16;

/** Points are [x, y]: in a pane in CSS pixels, and in the image in its own pixels. */
export class Camera {
  size = [1, 1]; // of the image
  pane = [1, 1];
  #scale = null; // null fits the whole image, at any size of pane
  #centre = [0, 0];

  get fitScale() {
    return Math.min(this.pane[0] / this.size[0], this.pane[1] / this.size[1]);
  }

  get scale() {
    return this.#scale ?? this.fitScale;
  }

  get isFitted() {
    return this.#scale === null;
  }

  /** Where the image's corner lies in a pane. */
  get origin() {
    return this.size.map((side, axis) => {
      const [pane, length] = [this.pane[axis], side * this.scale];
      if (length <= pane) return (pane - length) / 2;
      return clamp(pane / 2 - this.#centre[axis] * this.scale, pane - length, 0);
    });
  }

  /** The part in view as fractions of the image: left, top, right, bottom. */
  get visibleBox() {
    return [[0, 0], this.pane].flatMap((corner) => this.toImage(corner).map((value, axis) => clamp(value / this.size[axis], 0, 1)));
  }

  toImage(point) {
    return this.origin.map((start, axis) => (point[axis] - start) / this.scale);
  }

  toPane(point) {
    return this.origin.map((start, axis) => start + point[axis] * this.scale);
  }

  fitImage() {
    this.#scale = null;
  }

  /** The image point under the pane point `anchor` stays in place. */
  zoomTo(scale, anchor = this.pane.map((side) => side / 2)) {
    const imageAnchor = this.toImage(anchor);
    const minScale = Math.min(this.fitScale, 1 / devicePixelRatio);
    this.#scale = clamp(scale, minScale, Math.max(MAX_ZOOM, this.fitScale));
    this.#centre = imageAnchor.map((value, axis) => value + (this.pane[axis] / 2 - anchor[axis]) / this.#scale);
    if (this.#scale === this.fitScale) this.fitImage();
  }

  /** `box` is top, left, bottom and right in the image. */
  frameBox([top, left, bottom, right]) {
    this.zoomTo(Math.min(this.pane[0] / (right - left), this.pane[1] / (bottom - top)));
    this.#centre = [(left + right) / 2, (top + bottom) / 2];
  }

  panBy(offset) {
    this.#centre = this.toImage(this.pane.map((side, axis) => side / 2 - offset[axis]));
  }
}
