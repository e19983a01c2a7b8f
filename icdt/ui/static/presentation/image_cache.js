// Prefetches every image of an explanation, so that scrubbing and changing slides send no request.
import { sleep } from "../shell/dom.js";

export const MAX_SIDES = { default: 1600, cards: 1000, frames: 720, noising_frames: 720 }; // by the state field that holds a layer
const MAX_CONCURRENT_FETCHES = 3; // A browser has few connections, and commands need one.
const RETRY_DELAY_MS = 500;

export class ImageCache {
  #bitmaps = new Map(); // by URL
  #retainedUrls = new Set();
  #loadingUrls = new Set();
  #visibleUrls = new Set();
  #tabName = "";

  constructor(onLoad) {
    this.onLoad = onLoad;
  }

  /** Keeps the image of every layer in `state`, and evicts all others. */
  retainImages(tabName, state) {
    this.#tabName = tabName;
    this.#retainedUrls = new Set(this.#iterateUrls(state));
    for (const [url, bitmap] of this.#bitmaps) {
      if (!this.#retainedUrls.has(url) && this.#bitmaps.delete(url)) bitmap.close();
    }
  }

  get isVisibleImagePending() {
    return [...this.#visibleUrls].some((url) => this.#retainedUrls.has(url) && !this.#bitmaps.has(url));
  }

  /** @param {LayerState} layer fetched before all others if it is not cached */
  requestBitmap(layer, maxSide = MAX_SIDES.default) {
    const url = this.#getUrl(layer, maxSide);
    if (!this.#bitmaps.has(url)) this.#visibleUrls.add(url);
    return this.#bitmaps.get(url);
  }

  /** @param {LayerState} layer Until it has loaded, `canvas` keeps its previous image. */
  drawLayer(canvas, layer, maxSide = MAX_SIDES.default) {
    const bitmap = this.requestBitmap(layer, maxSide);
    if (!bitmap || canvas.bitmap === bitmap) return;
    Object.assign(canvas, { bitmap, width: bitmap.width, height: bitmap.height });
    canvas.getContext("2d").drawImage(bitmap, 0, 0);
    canvas.parentElement.style.setProperty("--aspect", layer.shape[1] / layer.shape[0]);
  }

  fetchMissingImages() {
    for (const url of [...this.#visibleUrls, ...this.#retainedUrls]) {
      if (!this.#retainedUrls.has(url) || this.#bitmaps.has(url)) this.#visibleUrls.delete(url);
      else if (this.#loadingUrls.size < MAX_CONCURRENT_FETCHES && !this.#loadingUrls.has(url)) this.#fetchImage(url);
    }
  }

  async #fetchImage(url) {
    this.#loadingUrls.add(url);
    try {
      this.#bitmaps.set(url, await createImageBitmap(await (await fetch(url)).blob()));
    } catch {
      await sleep(RETRY_DELAY_MS); // The layer is stale, or the server is unreachable.
    }
    this.#loadingUrls.delete(url);
    this.onLoad();
  }

  #getUrl({ name }, maxSide) {
    return `page/${this.#tabName}/layers/${name}?side=${maxSide}`;
  }

  *#iterateUrls(value, maxSide = MAX_SIDES.default) {
    if (value?.version) yield this.#getUrl(value, maxSide);
    else if (value && typeof value === "object") {
      for (const [key, child] of Object.entries(value)) yield* this.#iterateUrls(child, MAX_SIDES[key] ?? maxSide);
    }
  }
}
