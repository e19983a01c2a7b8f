// The Clone tool's preview: the motif inside the loss under the pointer, and that loss's outline at its source.
import { drawBadge, drawOutline, drawPolyline } from "./drawing.js";

const MAX_GRID_SIDE = 1600; // that of a layer's overview

/** @typedef {{isInside: Uint8Array, area: Path2D, outline: Path2D}} Component in the grid's cells */

export class ClonePreview {
  /** @type {{version: string, data: Uint8ClampedArray, width: number, height: number, components: Component[]} | null} */
  #grid = null;

  /** @param {import("./tab.js").MuralTab} tab */
  constructor(tab) {
    this.tab = tab;
    this.targets = tab.viewer.createLayer();
    tab.viewer.overlays.push(this);
    tab.tools.addEventListener("select", () => tab.viewer.updateLayout());
  }

  get isUpToDate() {
    return this.targets.isUpToDate;
  }

  /** The mask is fetched only while the tool is active. */
  requestLayers(camera) {
    const layer = this.tab.tools.name === "clone" && this.tab.state?.evidence.clone_targets;
    if (layer) this.targets.requestLayer(layer, camera);
    else this.targets.clearLayer();
  }

  drawOverlay(context, camera) {
    const stroke = this.tab.tools.strokes.findLast(({ command }) => command === "clone_motif");
    if (!stroke) return;
    const [source, target] = [stroke.points[0], stroke.points.at(-1)];
    const component = this.targets.isLoaded && this.#findComponent(target, camera.size);
    drawPolyline(context, camera, [source, target]);
    if (component) {
      const toImage = new DOMMatrix().scale(camera.size[0] / this.#grid.width, camera.size[1] / this.#grid.height);
      const toSource = new DOMMatrix().translate(...source).scale(stroke.args.mirrored ? -1 : 1, 1).translate(-target[0], -target[1]);
      context.save();
      context.clip(transformPath(component.area, toImage));
      context.setTransform(context.getTransform().multiply(toSource.inverse()));
      this.tab.viewer.layers.before.drawLayer(context, camera.size);
      context.restore();
      for (const matrix of [toImage, toSource.multiply(toImage)]) drawOutline(context, camera, transformPath(component.outline, matrix));
    }
    drawBadge(context, camera, source, "", true, 3);
  }

  #findComponent(point, size) {
    const { version } = this.tab.state.evidence.clone_targets;
    if (this.#grid?.version !== version) {
      if (!this.targets.isUpToDate) return null;
      const [width, height] = size.map((side) => Math.max(1, Math.round(side * Math.min(1, MAX_GRID_SIDE / Math.max(...size)))));
      const context = new OffscreenCanvas(width, height).getContext("2d", { willReadFrequently: true });
      this.targets.drawLayer(context, [width, height]);
      this.#grid = { version, data: context.getImageData(0, 0, width, height).data, width, height, components: [] };
    }
    const { data, width, height, components } = this.#grid;
    const [x, y] = [width, height].map((side, axis) => Math.floor((point[axis] * side) / size[axis]));
    const index = y * width + x;
    if (x < 0 || x >= width || !data[4 * index + 3]) return null;
    // A drag crosses many specks, so only the last component is cached.
    if (!components[0]?.isInside[index]) components[0] = traceComponent(this.#grid, index);
    return components[0];
  }
}

function transformPath(path, matrix) {
  const transformed = new Path2D();
  transformed.addPath(path, matrix);
  return transformed;
}

/**
 * Flood-fills the opaque cells that are 8-connected to `startIndex`.
 * @returns {Component}
 */
function traceComponent({ data, width, height }, startIndex) {
  const isInside = new Uint8Array(width * height);
  const [area, outline] = [new Path2D(), new Path2D()];
  const isOpaque = (x, y) => x >= 0 && x < width && data[4 * (y * width + x) + 3] > 0;
  const addEdge = (x, y, deltaX, deltaY) => {
    outline.moveTo(x, y);
    outline.lineTo(x + deltaX, y + deltaY);
  };
  for (const stack = [[startIndex % width, Math.floor(startIndex / width)]]; stack.length; ) {
    let [left, y] = stack.pop();
    if (isInside[y * width + left]) continue;
    let right = left + 1;
    while (isOpaque(left - 1, y)) left--;
    while (isOpaque(right, y)) right++;
    isInside.fill(1, y * width + left, y * width + right);
    area.rect(left, y, right - left, 1);
    for (const x of [left, right]) addEdge(x, y, 0, 1);
    for (const row of [y - 1, y + 1]) {
      for (let x = left - 1; x <= right; x++) {
        if (isOpaque(x, row)) {
          if (x < left || !isOpaque(x - 1, row)) stack.push([x, row]);
        } else if (x >= left && x < right) addEdge(x, Math.max(row, y), 1, 0);
      }
    }
  }
  return { isInside, area, outline };
}
