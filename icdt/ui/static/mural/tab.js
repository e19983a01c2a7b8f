// The mural tab.
import { createElement, findElements, onFilesPicked, sessionStore, setChildren, setText } from "../shell/dom.js";
import { setRangeValue } from "../shell/settings.js";
import { Tab } from "../shell/tab.js";
import { AidControl } from "./aids.js";
import { ClassControls } from "./classes.js";
import { ClonePreview } from "./clone.js";
import { EvidenceControls } from "./evidence.js";
import { bindShortcuts } from "./keys.js";
import { AnnotationOverlay, getAnnotations } from "./overlays.js";
import { RegionList } from "./region_list.js";
import { ReportForm } from "./report_form.js";
import { ToolController } from "./tools.js";

/** @typedef {keyof TabCommands["mural"]} MuralCommand */

const DATE_FORMAT = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });
/** @type {MuralCommand[]} */
const ANNOTATION_COMMANDS = ["paint_stroke", "paint_lasso", "pick_region", "find_damage", "add_point_labels", "import_mask", "paint_constraint", "draw_guide", "classify_marks"];
/** @type {MuralCommand[]} */
const REVIEW_COMMANDS = ["accept_regions", "discard_candidates", "download_result", "skip_region", "retry_region", "select_candidate", "focus_adjacent", "focus_region"];
const SINGLE_ACTIVATION_SELECTOR = ".decisions, [data-action=revert], .candidates, .autosaves, footer .actions, .status";

/** @extends {Tab<"mural">} */
export class MuralTab extends Tab {
  dropHint = "Drop a scan or a project to work on it";
  #retainsFocus = false;

  constructor(connection) {
    super("mural", connection);
    this.tools = new ToolController(this);
    this.overlay = new AnnotationOverlay(this);
    this.regionList = new RegionList(this);
    this.reportForm = new ReportForm(this);
    this.classControls = new ClassControls(this);
    this.evidenceControls = new EvidenceControls(this);
    this.clonePreview = new ClonePreview(this);
    this.aidControl = new AidControl(this);
    bindShortcuts(this);
    this.#bindButtons();
    this.#bindInputs();
    this.#ignoreRepeatedActivation();
  }

  initialiseTab() {
    this.sendCommand("initialise_tab", { image_id: sessionStore.get("mural-image", null) });
  }

  openFiles(files) {
    this.connection.cancelUploads(this.name);
    this.sendCommand("open_files", {}, { files });
  }

  /** @param {MuralState} state */
  getHint({ image_id: imageId, review, mask, classes, large_regions: largeRegions }) {
    if (!imageId) return "Open a picture or a project, or pick an example.";
    if (largeRegions.length) return "Choose below, or change the marks.";
    if (mask.has_marks) return "Press Fill when the damage is marked.";
    if (review.proposal_id) return review.regions.length > 1 ? "Go through the losses with N, or accept them all." : "Accept or discard this fill.";
    if (classes.some((entry) => entry.pixel_count && !entry.is_filled)) return "Fill covers only the classes that are ticked under Condition map.";
    return "Press Find damage, or paint over it. Then press Fill.";
  }

  setMarksHidden(isHidden) {
    this.findElement(".hide").ariaPressed = this.overlay.isHidden = isHidden;
    this.viewer.requestDraw();
  }

  /** @type {Tab<"mural">["sendEdit"]} */
  sendEdit(name, args, options) {
    if (ANNOTATION_COMMANDS.includes(name)) this.setMarksHidden(false);
    return super.sendEdit(name, args, options);
  }

  #findAll(selector) {
    return findElements(selector, this.root);
  }

  /** After a decision, the same position holds a button for another region or action. */
  #ignoreRepeatedActivation() {
    const ignoreEvent = (event) => {
      if (!event.target.closest(SINGLE_ACTIVATION_SELECTOR)) return;
      event.preventDefault();
      event.stopPropagation();
    };
    this.root.addEventListener("click", (event) => event.detail > 1 && ignoreEvent(event), { capture: true });
    this.root.addEventListener("keydown", (event) => event.repeat && event.key === "Enter" && ignoreEvent(event), { capture: true });
  }

  #bindButtons() {
    const getProposal = () => ({ proposal_id: this.state.review.proposal_id });
    const handlers = {
      ".undo": () => this.sendEdit("undo_edit"),
      ".redo": () => this.sendEdit("redo_edit"),
      ".hide": () => this.setMarksHidden(!this.overlay.isHidden),
      ".find": () => {
        this.sendEdit("find_damage");
        this.tools.selectTool("like");
      },
      ".grow": () => this.sendEdit("dilate_mask", { radius: 1 }),
      ".shrink": () => this.sendEdit("dilate_mask", { radius: -1 }),
      ".clear": () => this.sendEdit("clear_mask"),
      "[data-clears]": (button) => this.sendEdit("clear_constraints", { kind: button.dataset.layer }),
      ".mask .import": () => this.findElement(".mask [type=file]").click(),
      ".mask .export": () => this.requestDownload("export_mask"),
      ".fill": () => {
        this.tools.deselectPanelTool();
        this.sendEdit("fill_mask");
      },
      "[data-policy]": (button) => this.sendEdit("fill_mask", { large_region_policy: button.dataset.policy }),
      ".accept": () => this.sendEdit("accept_regions", getProposal()),
      ".discard": () => this.sendEdit("discard_candidates", getProposal()),
      ".download": () => this.requestDownload("download_result", getProposal()),
      ".export-report": () => this.requestDownload("download_result", { ...getProposal(), record: true }),
      ".save": () => this.requestDownload("save_project"),
    };
    for (const [selector, handler] of Object.entries(handlers)) {
      for (const button of this.#findAll(selector)) button.onclick = () => void handler(button);
    }
  }

  #bindInputs() {
    this.findElement(".views").oninput = ({ target }) => this.sendEdit("set_view", { view: target.value });
    this.findElement(".sensitivity input").oninput = ({ target }) => {
      setRangeValue(target, target.value);
      this.sendEdit("find_damage", { sensitivity: target.valueAsNumber }, { coalesceKey: "sensitivity" });
    };
    this.findElement("[type=color]").oninput = ({ target }) => this.sendCommand("set_pen_colour", { colour: target.value }, { coalesceKey: "pen" });
    onFilesPicked(this.findElement(".mask [type=file]"), (files) => this.sendEdit("import_mask", {}, { files }));
    for (const checkbox of this.#findAll("[data-black-is-damage]")) {
      checkbox.oninput = () => this.sendCommand("set_mask_polarity", { black_is_damage: checkbox.checked ? checkbox.dataset.blackIsDamage === "true" : null });
    }
  }

  /** @param {MuralState} state */
  renderState(state) {
    const { sensitivity } = state.detection;
    if (state.image_id) sessionStore.set("mural-image", state.image_id);
    this.overlay.renderState(state);
    this.reportForm.renderState(state.report);
    for (const control of this.#findAll(":is(.detection, .evidence, .add-class, .views, .constraints, .mask, .record) :is(input, button, select, textarea), .save")) control.disabled = !state.image_id;
    this.classControls.renderState(state);
    this.evidenceControls.renderState(state.evidence);
    this.aidControl.renderState(state);
    for (const control of this.#findAll("[data-tool$=like], .sensitivity")) control.hidden = sensitivity === null;
    this.findElement(".find").hidden = sensitivity !== null;
    for (const button of this.#findAll("[data-layer]")) button.hidden = !getAnnotations(state)[button.dataset.layer];
    if (this.isSynchronised) {
      for (const radio of this.#findAll(".views input")) radio.checked = radio.value === state.view;
      this.findElement("[type=color]").value = state.constraints.pen_colour;
      if (sensitivity !== null) setRangeValue(this.findElement(".sensitivity input"), sensitivity);
      for (const checkbox of this.#findAll("[data-black-is-damage]")) checkbox.checked = checkbox.dataset.blackIsDamage === String(state.mask.black_is_damage);
      if (this.findElement(`[data-tool=${this.tools.name}]`).hidden) this.tools.selectTool("brush");
    }
    this.#renderSizeWarning(state.large_regions);
    this.#renderActions(state);
    this.#renderAutosaves(state.autosave);
  }

  /** @param {LargeRegionState[]} regions */
  #renderSizeWarning(regions) {
    for (const element of this.#findAll(".size-warning, [data-policy]")) element.hidden = !regions.length;
    if (!regions.length) return;
    const width = Math.max(...regions.map((region) => region.width));
    const subject = regions.length > 1 ? `The ${regions.length} framed losses are up to` : "The framed loss is";
    setText(this.findElement(".size-warning"), `${subject} ${width} pixels across: too wide to infer from the paint around it. A fill there is invented.`);
  }

  /** @param {MuralState} state */
  #renderActions({ review, mask, ...state }) {
    /** @type {(...names: MuralCommand[]) => boolean} */
    const isPending = (...names) => this.connection.getPendingCommands(this.name).some(({ name }) => names.includes(name));
    const isPainting = isPending("paint_stroke", "paint_lasso");
    const hasMarks = mask.has_marks || isPainting;
    const isDeciding = !!review.proposal_id && !isPainting;
    const isReady = state.is_current && !state.job && !isPending(...REVIEW_COMMANDS);
    const isDetecting = state.detection.is_running || isPending("find_damage", "add_point_labels", "pick_region");
    const hasAccepted = review.regions.some(({ status }) => status === "accepted");
    this.regionList.renderState(review, isReady);
    const focused = /** @type {HTMLElement} */ (document.activeElement);
    if (focused !== document.body) this.#retainsFocus = focused.matches(".fill, .accept, .discard");
    Object.assign(this.findElement(".fill"), { hidden: (isDeciding && !hasMarks) || !!state.large_regions.length, disabled: !state.image_id || !hasMarks || isDetecting });
    setText(this.findElement(".accept"), review.regions.filter(({ status }) => status === "pending").length > 1 ? "Accept all" : "Accept");
    this.findElement(".accept").className = `accept ${hasMarks ? "outlined" : "primary"}`;
    for (const button of this.#findAll(".accept, .discard")) Object.assign(button, { hidden: !isDeciding, disabled: !isReady });
    // When the focused button is hidden or disabled, the focus moves to the next step's button.
    if (this.#retainsFocus && (focused === document.body || focused.hidden)) this.findElement(isDeciding ? ".accept" : ".fill").focus();
    this.findElement(".download").disabled = !isReady || !(isDeciding || hasAccepted);
    this.findElement(".export-report").disabled = !isReady || isPainting || !state.classes.some((entry) => entry.pixel_count);
    this.findElement(".download").className = `download ${hasAccepted && !hasMarks && !review.proposal_id ? "primary" : "outlined"}`;
    setText(this.findElement(".download span"), isDeciding ? "Accept and download" : "Download full size");
    setText(this.findElement(".export-report"), isDeciding ? "Accept and export" : "Export with report");
    this.findElement(".undo").disabled = !mask.can_undo && !isPainting;
    this.findElement(".redo").disabled = !mask.can_redo && !isPending("undo_edit");
  }

  /** @param {AutosaveState} state */
  #renderAutosaves({ entries, error }) {
    setText(this.findElement(".autosave-error"), error ?? "");
    this.findElement(".autosaves").hidden = !entries.length;
    const createLink = (label) => createElement("button", { className: "link" }, label);
    const createRow = () => createElement("li", {}, createElement("img", { alt: "" }), createElement("b"), createElement("span", { className: "note" }), createElement("div", {}, createLink("Reopen"), createLink("Delete")));
    setChildren(this.findElement(".autosaves ul"), entries, createRow, ({ children: [image, title, note, links] }, { id, name, date, is_saved: isSaved, thumbnail_url: thumbnailUrl }) => {
      if (!thumbnailUrl) image.removeAttribute("src");
      else if (image.src !== thumbnailUrl) image.src = thumbnailUrl;
      setText(title, name);
      setText(note, `${isSaved ? "Saved" : "Unsaved"}, ${DATE_FORMAT.format(new Date(date))}`);
      links.firstChild.onclick = () => this.sendCommand("restore_document", { document_id: id });
      links.lastChild.onclick = () => (isSaved || confirm(`Delete your unsaved work on ${name}?`)) && this.sendCommand("discard_document", { document_id: id });
    });
  }
}
