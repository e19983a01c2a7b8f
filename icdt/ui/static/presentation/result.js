// The slideshow's first view of an image: before and after, divided by a wipe.
import { clamp, setText } from "../shell/dom.js";
import { getPointerFractions, View } from "./view.js";

const MAX_VIDEO_DRIFT_SECONDS = 0.08;

/** @extends {View<ResultContent>} */
export class ResultView extends View {
  #wipeFraction = null;
  #wipeCount = 0;
  #showsReference = false;

  constructor(explanation) {
    super(explanation, "result");
    this.figure = this.findElement(".fit");
    this.videos = [...this.root.querySelectorAll("video")];
    this.figure.onpointerdown = this.figure.onpointermove = (event) => event.buttons && this.#setWipe(getPointerFractions(this.figure, event)[0], false);
  }

  resetView() {
    [this.#wipeFraction, this.#wipeCount, this.#showsReference] = [null, 0, false];
  }

  renderContent() {
    const { before, after, reference, videos, split_fraction: splitFraction } = this.content;
    if (this.#wipeFraction === null) this.#setWipe(splitFraction, false);
    const left = (this.#showsReference && reference) || before;
    const right = after ?? left;
    if ([left, right].map((layer) => this.images.requestBitmap(layer)).every(Boolean)) {
      this.images.drawLayer(this.findElement("canvas.left"), left);
      this.images.drawLayer(this.findElement("canvas.right"), right);
    }
    setText(this.findElement(".tag.left"), left === before ? "Before" : "Reference");
    setText(this.findElement(".tag.right"), after ? "Result" : left === before ? "Not filled" : "Reference");
    this.root.classList.toggle("is-unfilled", !after);
    this.setVideos(left === before ? videos : null);
  }

  /** @param {VideoPair | null} fileNames */
  setVideos(fileNames) {
    for (const video of this.videos) {
      const url = fileNames && `page/presentation/files/${fileNames[video.dataset.side]}`;
      video.hidden = !url;
      if (video.getAttribute("src") === url) continue;
      if (url) video.src = url;
      else video.removeAttribute("src");
      video.load();
    }
  }

  updateAnimation() {
    const [after, before] = this.videos;
    if (!after.hidden && !before.seeking && Math.abs(after.currentTime - before.currentTime) > MAX_VIDEO_DRIFT_SECONDS) before.currentTime = after.currentTime;
  }

  playView() {
    if (!this.content.videos) return this.cycleWipe();
    const method = this.videos[0].paused ? "play" : "pause";
    for (const video of this.videos) video[method]();
  }

  moveSelection(offset) {
    this.#setWipe(clamp(this.#wipeFraction + offset / 10, 0, 1), true);
  }

  cycleWipe() {
    this.#setWipe([this.content.split_fraction, 1, 0][++this.#wipeCount % 3], true);
  }

  toggleReference() {
    this.#showsReference = !this.#showsReference;
    if (this.#wipeFraction === 0) this.#setWipe(this.content.split_fraction, true); // The left side was hidden.
  }

  #setWipe(fraction, isAnimated) {
    this.#wipeFraction = fraction;
    this.figure.classList.toggle("is-animated", isAnimated);
    this.figure.style.setProperty("--wipe", `${100 * fraction}%`);
  }
}
