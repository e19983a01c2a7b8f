// Base class of both tabs. A control only sends a command, and only `applyState` changes the DOM.
import { formatScores, Viewer } from "../viewer/viewer.js";
import { createElement, createId, downloadFile, findElement, findElements, onFilesPicked, sessionStore, setChildren, setText } from "./dom.js";
import { ModelControl, SettingControls } from "./settings.js";

const THUMBNAIL_SIDE = 320;
const THUMBNAIL_DELAY_MS = 150; // so that the main image loads first while a slider moves

/**
 * A subclass defines `dropHint`, and overrides the first five methods as needed.
 * @template {EditorName} TabName
 */
export class Tab {
  /** @type {TabStates[TabName] | null} */
  state = null;
  /** @type {import("./number_input.js").NumberInput[]} */
  numberInputs = [];
  /** @type {{text: string, isError: boolean} | null} Precedes the status until the next click or key press. */
  #notice = null;

  /**
   * @param {TabName} name
   * @param {import("./connection.js").Connection} connection
   */
  constructor(name, connection) {
    /** @type {TabName} */
    this.name = name;
    this.connection = connection;
    this.root = findElement(`#${name}`);
    this.viewer = new Viewer(this.root, this.name);
    this.viewer.addEventListener("draw", () => this.#renderBusy());
    this.settings = new SettingControls(this);
    this.models = new ModelControl(this);
    for (const type of ["pointerdown", "keydown"]) this.root.addEventListener(type, () => this.#notice && this.showNotice(""), { capture: true });
    this.findElement(".cancel").onclick = () => this.cancelJobs();
    onFilesPicked(this.findElement("input.open"), (files) => this.openFiles(files));
    this.findElement(".empty button").onclick = () => this.pickFiles();

    const setReference = (files) => this.#editor.sendEdit("set_reference", {}, { files });
    onFilesPicked(this.findElement(".reference input"), setReference);
    this.findElement(".reference .add").onclick = () => this.findElement(".reference input").click();
    this.findElement(".reference .remove").onclick = () => setReference();
    this.findElement(".reference .thumbnail").onclick = () => this.viewer.setMode("beside");
  }

  initialiseTab() {
    this.#editor.sendCommand("initialise_tab");
  }

  /** @param {File[]} _files */
  openFiles(_files) {}

  /**
   * The text that stands in for an empty status.
   * @param {TabStates[TabName]} _state
   * @returns {string}
   */
  getHint(_state) {
    return "";
  }

  /** @param {TabStates[TabName]} _state */
  renderState(_state) {}

  /**
   * @param {TabStates[TabName]} state
   * @returns {EditorState & {afterTitle?: string}}
   */
  getViewerState(state) {
    return state;
  }

  /** This tab, typed with only the commands and state keys that both tabs have. */
  get #editor() {
    return /** @type {Tab<EditorName>} */ (/** @type {unknown} */ (this));
  }

  findElement(selector) {
    return findElement(selector, this.root);
  }

  /**
   * @template {keyof TabCommands[TabName]} Name
   * @param {Name} name
   * @param {TabCommands[TabName][Name]} [args]
   * @param {{files?: File[], coalesceKey?: string}} [options]
   */
  sendCommand(name, args, options) {
    return this.connection.sendCommand(this.name, name, args, options);
  }

  /**
   * Send a command that runs only for the image that this page displays.
   * @template {keyof TabCommands[TabName]} Name
   * @param {Name} name
   * @param {TabCommands[TabName][Name]} [args]
   * @param {{files?: File[], coalesceKey?: string}} [options]
   */
  sendEdit(name, args, options) {
    return this.sendCommand(name, { image_id: this.state?.image_id, ...args }, options);
  }

  /**
   * Send an edit that produces a file, which only this browser tab then saves.
   * @template {keyof TabCommands[TabName]} Name
   * @param {Name} name
   * @param {TabCommands[TabName][Name]} [args]
   */
  requestDownload(name, args) {
    const invalidInput = this.numberInputs.find((input) => input.error);
    if (invalidInput) {
      invalidInput.element.closest("details")?.setAttribute("open", "");
      invalidInput.element.focus();
      this.showNotice(`Nothing was downloaded. ${invalidInput.error}`, true);
      return Promise.resolve(false);
    }
    const requestId = createId();
    sessionStore.set("request-ids", [...sessionStore.get("request-ids", []).slice(-8), requestId]);
    return this.sendEdit(name, { request_id: requestId, ...args });
  }

  showNotice(text, isError = false) {
    this.#notice = text ? { text, isError } : null;
    if (this.state) this.renderStatus(this.state);
  }

  /** The id of the image that the settings apply to. */
  get targetId() {
    return this.state?.image_id;
  }

  updateSettings(values) {
    const coalesceKey = `${this.targetId} ${Object.keys(values)}`;
    return this.#editor.sendCommand("update_settings", { image_id: this.targetId, values }, { coalesceKey });
  }

  pickFiles() {
    this.findElement("input.open").click();
  }

  openExample(index) {
    this.connection.cancelUploads(this.name);
    this.#editor.sendCommand("open_example", { index });
  }

  cancelJobs() {
    this.connection.cancelUploads(this.name);
    this.#editor.sendCommand("cancel_jobs");
  }

  /** Whether no command is pending, so that the state may overwrite the controls. */
  get isSynchronised() {
    return !this.connection.getPendingCommands(this.name).length;
  }

  /** @param {TabStates[TabName]} state */
  applyState(state) {
    this.state = state;
    this.#startDownload(state.download);
    if (this.root.hidden) return;
    if (!state.is_initialised && this.isSynchronised) this.initialiseTab();
    if (state.image_id !== this.renderedImageId) {
      if (this.renderedImageId) for (const input of this.numberInputs) input.handleImageClosed(this.renderedImageId);
      this.renderedImageId = state.image_id;
      this.findElement(".examples").open = !state.image_id || state.examples.some((example) => example.is_selected);
    }
    if (this.isSynchronised) {
      this.settings.renderState(this.#editor.state.settings);
      this.models.renderState(state.models);
    }
    this.viewer.renderState(this.getViewerState(state));
    this.#renderTitle(state);
    this.#renderEmpty(state);
    this.renderStatus(state);
    this.#renderExamples(state);
    this.#renderReference(state);
    this.#renderOmissions(state);
    this.renderState(state);
    this.#renderBusy();
  }

  /** Each entry has `thumbnail`, `caption`, `isSelected`, `onSelect` and optionally `kind`. */
  renderThumbnails(parent, entries, side = THUMBNAIL_SIDE) {
    const createButton = () => createElement("button", { className: "thumbnail" }, createElement("img", { alt: "", loading: "lazy" }), createElement("span"));
    setChildren(parent, entries, createButton, (button, { thumbnail, caption, isSelected, onSelect, kind = "" }) => {
      Object.assign(button, { onclick: onSelect, ariaPressed: !!isSelected, title: caption });
      button.dataset.kind = kind;
      setText(button.lastChild, caption);
      this.renderImage(button.firstChild, thumbnail, side);
    });
  }

  renderImage(image, layer, side = THUMBNAIL_SIDE) {
    const url = layer ? `page/${this.name}/layers/${layer.name}?side=${side}&version=${layer.version}` : "";
    if (image.requestedUrl === url) return;
    const isUpdate = layer && image.requestedUrl?.split("?")[0] === url.split("?")[0];
    clearTimeout(image.timer);
    Object.assign(image, { requestedUrl: url, onerror: () => (image.requestedUrl = null) });
    if (isUpdate) image.timer = setTimeout(() => (image.src = url), THUMBNAIL_DELAY_MS);
    else if (layer) image.src = url;
    else image.removeAttribute("src");
  }

  /** @param {DownloadState | null} file */
  #startDownload(file) {
    const requestIds = sessionStore.get("request-ids", []);
    if (!requestIds.includes(file?.request_id)) return;
    sessionStore.set("request-ids", requestIds.filter((requestId) => requestId !== file.request_id));
    downloadFile(`page/${this.name}/files/${file.file}`, file.name);
  }

  #renderBusy() {
    this.root.ariaBusy = !this.state?.is_initialised || !this.isSynchronised || !!this.state.job || !this.viewer.isUpToDate;
  }

  /** @param {EditorState} state */
  #renderTitle({ name, before }) {
    setText(this.findElement(".title b"), name ?? "");
    setText(this.findElement(".title .note"), before?.shape.toReversed().join(" × ") ?? "");
  }

  /** @param {EditorState} state */
  #renderEmpty(state) {
    this.findElement(".empty").hidden = !!(state.before || state.job) || !state.is_initialised;
    setText(this.findElement(".empty .is-error"), state.error ?? "");
  }

  /** @param {EditorState} state */
  #renderOmissions({ omissions, error }) {
    this.findElement(".remarks").hidden = omissions.every((omission) => omission === error);
    setChildren(this.findElement(".remarks ul"), omissions, () => createElement("li"), setText);
  }

  /** @param {TabStates[TabName]} state */
  renderStatus(state) {
    const upload = this.connection.getUpload(this.name);
    const job = upload ? { text: `Sending ${upload.name}…`, fraction: upload.fraction, queue_position: 0 } : state.job;
    const { rejection } = this.connection;
    const status = rejection?.tab === this.name ? { text: rejection.text, is_error: true } : state.status;
    const queueText = job?.queue_position && `Waiting: you are number ${job.queue_position} in the queue.`;
    const line = this.findElement("[role=status]");
    const notice = this.#notice;
    const texts = [notice?.text, !notice?.isError && (job ? queueText || job.text : status.text)];
    setText(line, texts.filter(Boolean).join(" ") || this.getHint(state));
    line.classList.toggle("is-error", !!notice?.isError || (!job && status.is_error));
    this.findElement(".cancel").hidden = this.findElement(".status progress").hidden = !job;
    this.findElement(".status progress").value = job?.fraction ?? 0;
  }

  /** @param {EditorState} state */
  #renderExamples({ examples }) {
    this.findElement(".examples").hidden = !examples.length;
    const entries = examples.map((example, index) => ({ ...example, isSelected: example.is_selected, onSelect: () => this.openExample(index) }));
    this.renderThumbnails(this.findElement(".examples .thumbnails"), entries);
  }

  /** @param {EditorState} state */
  #renderReference({ before, reference, scores }) {
    this.findElement(".reference .scored").hidden = !reference;
    Object.assign(this.findElement(".reference .add"), { hidden: !!reference, disabled: !before });
    setText(this.findElement(".reference h2 .note"), reference?.scoring_side ? `scored at ${reference.scoring_side} px` : "");
    this.findElement(".reference .thumbnail").title = reference?.name ?? "";
    this.renderImage(this.findElement(".reference img"), reference?.layer);
    for (const row of findElements(".reference [data-side]", this.root)) {
      formatScores(scores[row.dataset.side]).forEach((text, index) => setText(row.cells[index + 1], text));
    }
  }
}
