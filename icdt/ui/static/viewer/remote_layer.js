// One of the server's layers: a downscaled overview, and the visible region at screen resolution.
import { sleep } from "../shell/dom.js";

const OVERVIEW_SIDE = 1600;
const MAX_OVERVIEW_SCALE = 1.1; // how far the overview may be enlarged before the part in view is fetched
const RETRY_DELAY_MS = 150;

export class RemoteLayer {
  #layer = null;
  #detailRegion = null; // the box in view and its longest side on screen, if the overview is too coarse
  #overview = null;
  #detail = null;
  #isLoading = false;

  constructor(tab, onLoad) {
    this.tab = tab;
    this.onLoad = onLoad;
  }

  /** `camera` determines the resolution. Without a layer, nothing is fetched. */
  requestLayer(layer, camera) {
    this.#layer = layer;
    this.#detailRegion = layer && getDetailRegion(layer, camera);
    if (!this.#detailRegion) this.#detail = null;
    this.#loadRegions();
  }

  clearLayer() {
    this.#layer = this.#overview = this.#detail = null;
  }

  get isLoaded() {
    return !!(this.#overview ?? this.#detail);
  }

  get isUpToDate() {
    return !this.#getMissingRegion();
  }

  /** The units of `context` are the pixels of an image of `size`. */
  drawLayer(context, size) {
    for (const part of [this.#overview, this.#detail]) {
      if (!part) continue;
      const [top, left, bottom, right] = part.box.map((edge, index) => (edge * size[1 - (index % 2)]) / part.shape[index % 2]);
      const rectangle = [left, top, right - left, bottom - top];
      const magnification = (context.getTransform().a * rectangle[2]) / part.bitmap.width;
      context.imageSmoothingEnabled = magnification < 3 || part.bitmap.width < part.box[3] - part.box[1];
      context.imageSmoothingQuality = magnification < 0.6 ? "medium" : "low";
      if (part.isMask) context.clearRect(...rectangle);
      context.drawImage(part.bitmap, ...rectangle);
    }
  }

  #getMissingRegion() {
    const [layer, region, detail] = [this.#layer, this.#detailRegion, this.#detail];
    if (!layer) return null;
    if (region && !(detail?.version === layer.version && detail.query === region.query)) return region;
    if (this.#overview?.version === layer.version) return null;
    return { box: [0, 0, ...layer.shape], query: `side=${OVERVIEW_SIDE}`, isOverview: true };
  }

  async #loadRegions() {
    if (this.#isLoading) return;
    this.#isLoading = true;
    for (let part; (part = this.#getMissingRegion()); ) {
      const layer = this.#layer;
      const loaded = await this.#fetchRegion(layer, part).catch(() => null);
      if (loaded && String(this.#layer?.shape) === String(layer.shape)) {
        if (part.isOverview) this.#overview = loaded;
        else if (this.#detailRegion) this.#detail = loaded;
        this.onLoad();
      }
      // The server may be ahead of the state that this page knows, or unreachable.
      if (!loaded || (loaded.version !== layer.version && this.#layer?.version === layer.version)) await sleep(loaded ? RETRY_DELAY_MS : 5 * RETRY_DELAY_MS);
    }
    this.#isLoading = false;
  }

  async #fetchRegion({ name, shape }, part) {
    const response = await fetch(`page/${this.tab}/layers/${name}?${part.query}`);
    const blob = await response.blob();
    const bitmap = await createImageBitmap(blob);
    return { ...part, shape, bitmap, version: response.headers.get("Version"), isMask: blob.type === "image/png" };
  }
}

function getDetailRegion({ shape: [height, width] }, camera) {
  const scale = Math.min(1, (camera.scale * devicePixelRatio * camera.size[0]) / width);
  if (scale <= (MAX_OVERVIEW_SCALE * OVERVIEW_SIDE) / Math.max(height, width) || Math.max(height, width) <= OVERVIEW_SIDE) return null;
  const [left, top, right, bottom] = camera.visibleBox;
  const box = [Math.floor(top * height), Math.floor(left * width), Math.ceil(bottom * height), Math.ceil(right * width)];
  const side = Math.ceil(Math.max(box[2] - box[0], box[3] - box[1]) * scale);
  return { box, query: `side=${side}&${box.map((edge) => `box=${edge}`).join("&")}` };
}
