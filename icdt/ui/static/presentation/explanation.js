// The panel that explains a result. It covers the active tab's workspace, or the whole slideshow.
import { findElement, setText } from "../shell/dom.js";
import { DenoisingView } from "./denoising.js";
import { EvidenceView } from "./evidence.js";
import { HowView } from "./how.js";
import { ImageCache } from "./image_cache.js";
import { ResultView } from "./result.js";

const ANIMATION_INTERVAL_MS = 50;

export class Explanation {
  root = findElement("#explanation");
  images = new ImageCache(() => this.redrawView());
  /** @type {ExplanationState | null} */
  state = null;
  /** @type {ResultView | HowView | DenoisingView | EvidenceView | null} null until it has content */
  activeView = null;
  /** @type {keyof TabStates} */
  #tabName = null;
  #viewKey = "";
  #animationTimer = null;
  #coveredElement = null;
  #opener = null; // the button to which the focus returns
  #pendingActions = []; // of `runInView`

  /** @param {import("../shell/connection.js").Connection} connection */
  constructor(connection) {
    this.connection = connection;
    this.views = { result: new ResultView(this), how: new HowView(this), denoising: new DenoisingView(this), evidence: new EvidenceView(this) };
    for (const button of this.root.querySelectorAll("[data-view]")) button.onclick = () => this.selectView(button.dataset.view);
    findElement(".close", this.root).onclick = () => this.selectView(null);
    findElement("#explain").onclick = () => this.selectView(this.state ? null : "how");
    this.root.onkeydown = (event) => event.key === "Escape" || event.stopPropagation(); // The tab's shortcuts would edit a hidden image.
    addEventListener("keydown", (event) => event.key === "Escape" && this.#opener?.id === "explain" && !findElement("dialog[open]") && this.selectView(null));
    addEventListener("resize", () => this.#coverElement(this.#coveredElement));
  }

  /** @type {<Name extends keyof TabCommands["presentation"]>(name: Name, args?: TabCommands["presentation"][Name]) => Promise<unknown>} */
  sendCommand(name, args) {
    return this.connection.sendCommand(/** @type {"presentation"} */ (this.#tabName), name, args);
  }

  /** @param {ExplanationState["view"] | null} view null closes the panel */
  selectView(view) {
    return this.sendCommand("set_explanation_view", { view });
  }

  /** Selects the view `name`, and calls `action` once it has content, unless the user has left it by then. */
  runInView(name, action) {
    if (this.state.view !== name || this.#hasPendingCommands) this.selectView(name);
    this.#pendingActions.push({ name, action });
    this.redrawView();
  }

  cancelPendingActions() {
    this.#pendingActions = [];
  }

  get #hasPendingCommands() {
    return !!this.connection.getPendingCommands(this.#tabName).length;
  }

  /** @param {keyof TabStates} tabName */
  render(tabName, workspace = null) {
    this.#tabName = tabName;
    const tabState = this.connection.state.tabs[tabName];
    if (!tabState.explanation && !this.state) return;
    const state = (this.state = tabState.explanation);
    this.root.hidden = !state;
    findElement("#explain").ariaPressed = !!state;
    this.#coverElement(state && workspace);
    this.images.retainImages(tabName, [state, "slide" in tabState && tabState.slide]);
    if (state) this.#animationTimer ??= setInterval(() => this.state.content && this.activeView?.updateAnimation(), ANIMATION_INTERVAL_MS);
    else this.#animationTimer = clearInterval(this.#animationTimer);
    this.redrawView();
    this.#moveFocus(state && findElement(tabName === "presentation" ? "#present" : "#explain"));
  }

  /** The focus enters when the panel opens, and returns to `opener` when it closes. */
  #moveFocus(opener) {
    const previous = this.#opener;
    if (previous === (this.#opener = opener)) return;
    if (!document.activeElement.matches("body, #explain, #present, #explanation, #explanation *")) return; // Another tab was selected.
    // In the slideshow, a focused button would keep the bar over the result.
    if (opener?.id === "present") this.root.focus();
    else (opener ? findElement("[data-view][aria-pressed=true]", this.root) : previous).focus();
  }

  #coverElement(element) {
    if (this.#coveredElement) this.#coveredElement.inert = this.#coveredElement === element;
    this.#coveredElement = element;
    const bounds = element && Object.assign(element, { inert: true }).getBoundingClientRect();
    for (const name of ["left", "top", "width", "height"]) this.root.style[name] = bounds ? `${bounds[name]}px` : "";
  }

  redrawView() {
    const { root, state } = this;
    const tabState = this.connection.state.tabs[this.#tabName];
    const imageKey = "slide" in tabState ? tabState.slide?.item_number : tabState.image_id;
    // A view keeps its old content while the new one is computed, unless the image has changed.
    if (this.#viewKey !== (this.#viewKey = String([this.#tabName, state?.view, imageKey]))) {
      this.activeView = null;
      this.views.result.setVideos(null);
      this.views[state?.view]?.resetView();
    }
    if (!state) return this.cancelPendingActions();
    if (state.error_message) this.activeView = null;
    else if (state.content) Object.assign((this.activeView = this.views[state.view]), { content: state.content }).renderContent();
    for (const view of Object.values(this.views)) view.root.hidden = view !== this.activeView;
    for (const button of root.querySelectorAll("[data-view]")) button.ariaPressed = button.dataset.view === state.view;
    if (state.task) root.dataset.task = state.task;
    root.dataset.activeView = this.activeView ? state.view : "";

    // The slideshow may be waiting for a fill that runs in the mural tab.
    const isWaiting = !!state.task && !state.content && !state.error_message;
    const job = tabState.job ?? (isWaiting ? this.connection.state.tabs[state.task].job : null);
    const isBusy = !!job || isWaiting || this.#hasPendingCommands;
    setText(findElement(".notice", root), this.activeView ? "" : (state.error_message ?? job?.text ?? (isBusy ? "" : "Open a picture first.")));
    Object.assign(findElement("progress", root), { hidden: !job, value: job?.fraction ?? 0 });
    root.ariaBusy = isBusy || this.images.isVisibleImagePending;
    this.images.fetchMissingImages();

    if (this.#pendingActions.length && !this.#hasPendingCommands && (state.content || state.error_message)) {
      const { name, action } = this.#pendingActions.shift();
      if (this.activeView === this.views[name]) action();
      this.redrawView();
    }
  }
}
