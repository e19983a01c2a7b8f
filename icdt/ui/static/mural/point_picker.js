// A zoomable image on which numbered points are placed and dragged. It is a viewer and a tool for gestures.js.
import { clamp, createElement } from "../shell/dom.js";
import { Camera } from "../viewer/camera.js";
import { bindGestures } from "../viewer/gestures.js";
import { RemoteLayer } from "../viewer/remote_layer.js";
import { drawBadge } from "./drawing.js";

const GRAB_DISTANCE = 14; // CSS pixels
const LABEL_OFFSET = 13; // CSS pixels, so that a number does not hide its point

export class PointPicker {
  camera = new Camera();
  tool = this;
  /** @type {number[][]} in image coordinates */
  points = [];
  #previousPoints = [];
  #draggedIndex = -1;
  #layerState = null;

  constructor(root, maxPointCount, onChange) {
    this.root = root;
    this.maxPointCount = maxPointCount;
    this.onChange = onChange;
    this.canvas = createElement("canvas", { tabIndex: -1 }); // in the document only while `root` is visible
    this.layer = new RemoteLayer("mural", () => this.#paintCanvas());
    bindGestures(this);
    new ResizeObserver(() => this.updateLayout()).observe(root);
  }

  get hasImage() {
    return !!this.root.clientWidth;
  }

  /** @param {LayerState} layerState */
  setLayer(layerState) {
    this.#layerState = layerState;
    this.layer.clearLayer();
    this.camera.size = layerState.shape.toReversed();
    this.camera.fitImage();
    this.updateLayout();
  }

  clearPoints() {
    this.#setPoints([]);
  }

  findPane() {
    return { x: 0, y: 0 };
  }

  acceptsKey() {
    return this.hasImage;
  }

  updateLayout() {
    if (!this.hasImage) {
      this.layer.clearLayer();
      return this.canvas.remove();
    }
    if (!this.canvas.isConnected) this.root.append(this.canvas);
    this.camera.pane = [this.root.clientWidth, this.root.clientHeight];
    this.layer.requestLayer(this.#layerState, this.camera);
    this.#paintCanvas();
  }

  beginGesture(point) {
    this.#previousPoints = this.points;
    this.#draggedIndex = this.points.findIndex(([x, y]) => Math.hypot(x - point[0], y - point[1]) * this.camera.scale < GRAB_DISTANCE);
    const isInside = point.every((value, axis) => value >= 0 && value <= this.camera.size[axis]);
    if (this.#draggedIndex >= 0 || !isInside || this.points.length >= this.maxPointCount) return;
    this.#draggedIndex = this.points.length;
    this.#setPoints([...this.points, point]);
  }

  extendGesture(point) {
    if (this.#draggedIndex >= 0) this.#setPoints(this.points.with(this.#draggedIndex, point.map((value, axis) => clamp(value, 0, this.camera.size[axis]))));
  }

  cancelGesture() {
    this.#setPoints(this.#previousPoints);
  }

  endGesture() {}

  hoverAt() {}

  #setPoints(points) {
    this.points = points;
    this.#paintCanvas();
    this.onChange();
  }

  #paintCanvas() {
    const { camera } = this;
    const [width, height] = camera.pane.map((side) => Math.round(side * devicePixelRatio));
    const context = Object.assign(this.canvas, { width, height }).getContext("2d");
    context.scale(devicePixelRatio, devicePixelRatio);
    context.translate(...camera.origin);
    context.scale(camera.scale, camera.scale);
    this.layer.drawLayer(context, camera.size);
    this.points.forEach((point, index) => {
      drawBadge(context, camera, point, "", true, 3);
      drawBadge(context, camera, point.map((value) => value - LABEL_OFFSET / camera.scale), index + 1, false, 9);
    });
    this.root.ariaBusy = !this.layer.isUpToDate;
  }
}
