// The underwater tab.
import { createId, formatCount, setText } from "../shell/dom.js";
import { Tab } from "../shell/tab.js";
import { ExportControls } from "./exports.js";
import { Eyedropper } from "./eyedropper.js";
import { Filmstrip } from "./filmstrip.js";
import { renderHistogram } from "./histogram.js";
import { RetouchBrush } from "./retouch_brush.js";
import { Scrubber } from "./scrubber.js";

const AUTO_SETTINGS = ["dehaze", "denoise", "sharpen"];
const VARIATION_SIDE = 1000;

/** @extends {Tab<"underwater">} */
export class UnderwaterTab extends Tab {
  dropHint = "Drop photos or clips to restore their colour";
  #pendingFiles = []; // not uploaded yet
  #itemCountBeforeUpload = 0; // when the current upload started
  #isPlayerRequested = false;
  #isPickingVariation = false;
  #openingDropId = null; // the id of a drop whose first file is uploading

  constructor(connection) {
    super("underwater", connection);
    this.filmstrip = new Filmstrip(this);
    this.eyedropper = new Eyedropper(this);
    this.scrubber = new Scrubber(this);
    this.exports = new ExportControls(this);
    this.brush = new RetouchBrush(this);
    this.findElement(".vary").onclick = () => {
      this.#isPickingVariation = true;
      this.sendEdit("generate_variations");
    };
    this.findElement(".variation-picker > button").onclick = () => {
      this.#isPickingVariation = false;
      this.applyState(this.state);
    };
    this.findElement(".variation-picker").onwheel = (event) => event.stopPropagation();
    this.findElement(".auto").onclick = ({ currentTarget: button }) => {
      const isAuto = button.ariaPressed !== "true";
      button.ariaPressed = isAuto;
      this.updateSettings(Object.fromEntries(AUTO_SETTINGS.map((name) => [name, isAuto ? null : 0])));
    };
    this.findElement(".match button").onclick = () => this.sendEdit("remove_match");
    this.findElement(".resume").onclick = () => this.sendEdit("resume_jobs");
    this.findElement(".reset").onclick = () => this.sendEdit("reset_settings");
    this.findElement(".undo").onclick = () => this.sendCommand("undo_settings");
    this.findElement(".close-all").onclick = () => this.#closeItems();
    this.findElement(".play").onclick = () => {
      const isPlayerRequested = this.findElement("video").hidden;
      if (isPlayerRequested && !this.state.playback_file) this.sendEdit("play_video");
      this.setPlayerVisible(isPlayerRequested);
    };
    this.findElement(".modes").addEventListener("pointerdown", () => this.setPlayerVisible(false));
    this.viewer.addEventListener("draw", () => this.#renderPlaceholder());
  }

  /** Whether only uploads are pending, so that the state may overwrite the controls. */
  get areCommandsSettled() {
    return this.connection.getPendingCommands(this.name).every((command) => command.files);
  }

  /** Key presses outpace the server, so a pending selection or drop counts, except when offline. */
  get targetId() {
    if (!this.connection.isOnline) return super.targetId;
    const selection = this.connection.getPendingCommands(this.name).findLast(({ name }) => name === "select_item");
    return selection?.arguments.item_id ?? this.#openingDropId ?? super.targetId;
  }

  /** Upload one file at a time, so that the first can be adjusted while the rest upload. */
  async openFiles(files) {
    const pendingFiles = this.#pendingFiles;
    const isUploading = pendingFiles.length > 0;
    pendingFiles.push(...files);
    if (isUploading) return this.renderState(this.state);
    const [dropId, rejections] = [createId(), []];
    this.#openingDropId = dropId;
    while (pendingFiles.length && pendingFiles === this.#pendingFiles) {
      const [file] = pendingFiles;
      this.#itemCountBeforeUpload = this.connection.state?.tabs.underwater.items.length ?? 0;
      const isSent = await this.sendCommand("open_files", { drop_id: dropId }, { files: [file] });
      if (!isSent && this.connection.rejection) rejections.push([file.name, this.connection.rejection.text]);
      if (this.#openingDropId === dropId) this.#openingDropId = null;
      if (isSent || pendingFiles === this.#pendingFiles) pendingFiles.shift();
    }
    if (pendingFiles.length) this.sendCommand("report_cancelled_drop", { file_count: pendingFiles.length });
    for (const [name, reason] of rejections) this.sendCommand("report_rejected_upload", { drop_id: dropId, name, reason });
  }

  /** Unlike the base method, this does not cancel uploads. */
  openExample(index) {
    this.sendCommand("open_example", { index });
  }

  cancelJobs() {
    this.#pendingFiles = [];
    super.cancelJobs();
  }

  setPlayerVisible(isPlayerRequested) {
    this.#isPickingVariation = false;
    this.#isPlayerRequested = isPlayerRequested;
    this.applyState(this.state);
  }

  /** @param {UnderwaterState} state */
  getHint(state) {
    if (!state.before) return "Add photos or clips, or pick an example.";
    return state.items.length > 1 && !this.filmstrip.areArrowsCaptured ? "← and → browse, and X rejects." : "Drag the wipe to compare, and scroll to zoom.";
  }

  /** @param {UnderwaterState} state */
  getViewerState(state) {
    return this.brush.showsRemoved && state.removed ? { ...state, after: state.removed, scores: { ...state.scores, after: null }, afterTitle: "Removed" } : state;
  }

  /** @param {UnderwaterState} state */
  renderState(state) {
    const { areCommandsSettled } = this;
    if (areCommandsSettled) {
      this.settings.renderState(state.settings, state.analysis?.automatic_values);
      this.findElement(".auto").ariaPressed = AUTO_SETTINGS.every((name) => state.settings[name] === null);
      this.exports.renderOptions(state.export);
    }
    setText(this.findElement(".autosave-error"), state.autosave_error ?? "");
    [...this.findElement(".remarks ul").children].forEach((entry, index) => entry.classList.toggle("is-error", index < state.failure_count));
    setText(this.findElement(".remarks h2"), state.failure_count ? `${formatCount(state.failure_count, "file")} failed` : "Left out");
    this.findElement(".vary").disabled = !state.before;
    this.findElement(".resume").hidden = !state.is_paused;
    this.findElement(".reset").disabled = !state.is_adjusted || !state.image_id;
    this.findElement(".undo").hidden = !state.can_undo;
    // The state can list a file before its command is answered.
    this.filmstrip.renderState(state, this.#pendingFiles.slice(state.items.length > this.#itemCountBeforeUpload ? 1 : 0));
    this.findElement(".photo-only").hidden = state.is_video;
    this.findElement(".match").hidden = !state.is_matched;
    setText(this.findElement(".match span"), state.analysis?.match_warnings.join(" ") || "Matched to another photo.");
    renderHistogram(this.root, state.analysis);
    this.brush.renderState(state);
    this.eyedropper.renderState(state);
    this.scrubber.renderState(state, areCommandsSettled);
    this.exports.renderState(state, this.#pendingFiles.length > 0);
    this.#renderVariations(state);
    this.#renderPlayer(state);
    this.#renderPlaceholder();
  }

  #closeItems() {
    if (!confirm(`Close ${formatCount(this.state.items.length, "file")}, and forget their settings?`)) return;
    this.cancelJobs();
    this.sendCommand("close_items");
  }

  /** Display the enlarged thumbnail until the image has loaded. */
  #renderPlaceholder() {
    const { mode, layers } = this.viewer;
    const isLoading = mode !== "beside" && !layers.before.isLoaded && !layers.after.isLoaded;
    const thumbnail = isLoading && this.findElement(".empty").hidden && this.filmstrip.thumbnail;
    const placeholder = this.findElement(".placeholder");
    if (thumbnail && placeholder.src !== thumbnail.src) placeholder.src = thumbnail.src;
    placeholder.hidden = !thumbnail;
  }

  /** @param {UnderwaterState} state */
  #renderVariations({ variations }) {
    this.findElement(".variation-picker").hidden = !variations.length || !this.#isPickingVariation;
    const entries = variations.map(({ steps, seed, layer, is_selected: isSelected }) => ({
      thumbnail: layer,
      isSelected,
      caption: `Seed ${seed}`,
      onSelect: () => this.updateSettings({ steps, seed }),
    }));
    this.renderThumbnails(this.findElement(".variations"), this.#isPickingVariation ? entries : [], VARIATION_SIDE);
  }

  /** @param {UnderwaterState} state */
  #renderPlayer({ playback_file: playbackFile, is_video: isVideo, is_current: isCurrent, job }) {
    const video = this.findElement("video");
    const url = playbackFile && this.#isPlayerRequested ? `page/underwater/files/${playbackFile}` : null;
    if (video.getAttribute("src") !== url) {
      if (url) Object.assign(video, { src: url }).play().catch(() => {}); // Autoplay may be blocked.
      else video.removeAttribute("src");
      if (!url) video.load();
    }
    video.hidden = !url;
    Object.assign(this.findElement(".play"), { hidden: !isVideo, disabled: !isCurrent || !!job });
    setText(this.findElement(".play span"), url ? "Compare a frame" : playbackFile ? "Play" : "Enhance and play");
  }
}
