// The slider that selects the displayed frame of a video.
import { setText } from "../shell/dom.js";
import { setRangeValue } from "../shell/settings.js";

const formatTime = (seconds) => `${Math.floor(seconds / 60)}:${(seconds % 60).toFixed(2).padStart(5, "0")}`;

export class Scrubber {
  /** @type {import("./tab.js").UnderwaterTab} */
  #tab;
  #range;
  /** @type {TabCommands["underwater"]["seek_video"] | null} Deferred until the last frame has loaded, so that frames display during a drag. */
  #pendingSeek = null;

  constructor(tab) {
    this.#tab = tab;
    this.#range = tab.findElement(".scrubber input");
    this.#range.oninput = () => {
      const { image_id, timeline } = this.#tab.state;
      this.#pendingSeek = { image_id, seconds: this.#range.valueAsNumber * timeline.frame_duration };
      this.renderState(tab.state, tab.areCommandsSettled);
    };
    this.#range.onchange = () => this.#sendSeek();
  }

  /** @param {UnderwaterState} state */
  renderState({ timeline, is_current: isCurrent }, areCommandsSettled) {
    this.#tab.findElement(".scrubber").hidden = !timeline?.duration;
    if (!timeline) return;
    this.#range.max = Math.round(timeline.duration / timeline.frame_duration);
    setRangeValue(this.#range, areCommandsSettled && !this.#pendingSeek ? Math.round(timeline.position / timeline.frame_duration) : this.#range.value);
    setText(this.#tab.findElement(".scrubber output"), (this.#range.ariaValueText = formatTime(this.#range.value * timeline.frame_duration)));
    if (areCommandsSettled && isCurrent) this.#sendSeek();
  }

  #sendSeek() {
    if (this.#pendingSeek) this.#tab.sendCommand("seek_video", this.#pendingSeek, { coalesceKey: "seek_video" });
    this.#pendingSeek = null;
  }
}
