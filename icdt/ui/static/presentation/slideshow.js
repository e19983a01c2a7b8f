// Stage: the explanation in full screen, driven by the keyboard or by an unattended loop.
import { findElement, setText } from "../shell/dom.js";

const LOOP_INTERVAL_MS = 2500;
const INTERVALS_PER_SLIDE = { result: 4, how: 7, denoising: 5, evidence: 4 };
const NOISING_INTERVAL = 3; // of the denoising slide, by when its run has played
const IDLE_TIMEOUT_MS = 60_000; // after which the loop resumes
const BAR_TIMEOUT_MS = 2500;
const STAND_HASH = "#stand"; // It is in the address while the loop is enabled.

export class Slideshow {
  isActive = false;
  #hasRendered = false;
  #isLoopEnabled = false;
  #shouldRestoreFullscreen = false;
  #position = {}; // the arguments with which to resume
  #lastInputTime = -Infinity;
  #intervalCount = 0;
  #itemNumber = 1;
  #loopTimer = null;
  #barTimer = null;

  /**
   * @param {import("../shell/connection.js").Connection} connection
   * @param {import("./explanation.js").Explanation} explanation
   */
  constructor(connection, explanation, getTask) {
    this.connection = connection;
    this.explanation = explanation;
    this.root = explanation.root;
    this.getTask = getTask;
    findElement("#present").onclick = () => {
      this.#start();
      requestFullscreen();
    };
    addEventListener("hashchange", () => this.#startStand());
    connection.addEventListener("restart", () => this.isActive && this.#start(this.#position));
    for (const button of this.root.querySelectorAll("[data-key]")) button.onclick = () => this.#runShortcut(button.dataset.key);
    addEventListener("keydown", (event) => this.#handleKeyDown(event), { capture: true });
    this.root.addEventListener("pointerdown", () => this.#suspendLoop());
    this.root.addEventListener("pointermove", () => this.#showBar());
    document.addEventListener("fullscreenchange", () => {
      if (!this.isActive || document.fullscreenElement) return;
      // In full screen, the browser consumes Escape. Only a later key press may enter full screen again.
      this.#runShortcut("Escape");
      this.#shouldRestoreFullscreen = true;
    });
  }

  /** @param {PresentationState} state */
  render({ explanation, slide }) {
    if (this.isActive !== (this.isActive = !!explanation)) {
      document.body.classList.toggle("is-presenting", this.isActive);
      this.root.classList.remove("is-blank", "shows-keys");
      this.#shouldRestoreFullscreen = false;
      this.#loopTimer = this.isActive ? setInterval(() => this.#advanceLoop(), LOOP_INTERVAL_MS) : clearInterval(this.#loopTimer);
      if (this.isActive) this.#showBar();
    }
    if (!this.#hasRendered) this.#startStand();
    this.#hasRendered = true;
    if (!slide) return;
    this.#itemNumber = slide.item_number;
    this.#position = { title: slide.title, view: explanation.view, steps: slide.steps };
    for (const title of this.root.querySelectorAll(".name")) setText(title, `${slide.item_number} / ${slide.item_count} · ${slide.title}`);
    setText(findElement(".caption p", this.root), slide.caption);
  }

  #start(position = {}) {
    this.connection.sendCommand("presentation", "start_slideshow", { task: this.getTask(), ...position });
  }

  #startStand() {
    if (location.hash !== STAND_HASH) return;
    this.#setLoopEnabled(true);
    if (!this.isActive) this.#start();
  }

  stop() {
    this.#setLoopEnabled(false);
    this.connection.sendCommand("presentation", "stop_slideshow");
    if (document.fullscreenElement) document.exitFullscreen();
  }

  #handleKeyDown(event) {
    if (!this.isActive || event.ctrlKey || event.metaKey || event.altKey) return;
    event.stopImmediatePropagation();
    this.#suspendLoop();
    if (this.#shouldRestoreFullscreen && event.key !== "Escape") {
      this.#shouldRestoreFullscreen = false;
      requestFullscreen();
    }
    if (this.#runShortcut(event.key.length === 1 ? event.key.toLowerCase() : event.key)) event.preventDefault();
  }

  /** Returns whether `key` is a shortcut. */
  #runShortcut(key) {
    const { explanation, root } = this;
    const { activeView, views, state } = explanation;
    const navigate = (name, args) => () => {
      explanation.cancelPendingActions();
      explanation.sendCommand(name, args);
    };
    const advanceSlide = (offset) => navigate("advance_slide", { slide_offset: offset });
    const advanceItem = (offset) => navigate("advance_slide", { item_offset: offset });
    const selectView = (view) => navigate("set_explanation_view", { view });
    const runInView = (name, action) => () => explanation.runInView(name, action);
    const isOnView = (name) => state.view === name; // From another slide, H and S never disable their mode.
    const changeSteps = (direction) => () => {
      explanation.sendCommand("change_steps", { direction });
      explanation.selectView("denoising");
    };
    const referenceView = state.view === "evidence" ? "evidence" : "result";
    const [next, previous, toggleBlank] = [advanceSlide(1), advanceSlide(-1), () => root.classList.toggle("is-blank")];
    const action = {
      PageDown: next, ArrowRight: next, ArrowDown: next, PageUp: previous, ArrowLeft: previous, ArrowUp: previous,
      n: advanceItem(1), p: advanceItem(-1), Home: advanceItem(1 - this.#itemNumber),
      1: selectView("result"), 2: selectView("how"), 3: selectView("denoising"), 4: selectView("evidence"),
      " ": () => activeView?.playView(), "[": () => activeView?.moveSelection(-1), "]": () => activeView?.moveSelection(1),
      w: runInView("result", () => views.result.cycleWipe()), r: runInView(referenceView, () => views[referenceView].toggleReference()),
      h: runInView("evidence", () => (isOnView("evidence") || !explanation.state.is_hole_mode) && views.evidence.toggleHoleMode()),
      s: runInView("denoising", () => (isOnView("denoising") || !views.denoising.content.is_comparing_seeds) && views.denoising.toggleSeedComparison()),
      f: runInView("denoising", () => views.denoising.toggleNoising()),
      "+": changeSteps(1), "=": changeSteps(1), "-": changeSteps(-1),
      b: toggleBlank, ".": toggleBlank, l: () => this.#setLoopEnabled(!this.#isLoopEnabled), "?": () => root.classList.toggle("shows-keys"),
      F5: requestFullscreen, Escape: () => root.classList.contains("shows-keys") || this.stop(),
    }[key];
    action?.();
    if (action && action !== toggleBlank) root.classList.remove("is-blank");
    if (action && key !== "?") root.classList.remove("shows-keys");
    return !!action;
  }

  #setLoopEnabled(isEnabled) {
    this.#isLoopEnabled = isEnabled;
    history.replaceState(null, "", location.pathname + location.search + (isEnabled ? STAND_HASH : ""));
    [this.#lastInputTime, this.#intervalCount] = [-Infinity, 0];
    this.root.classList.toggle("is-looping", isEnabled);
    findElement("[data-key=l]", this.root).ariaPressed = isEnabled;
  }

  #suspendLoop() {
    [this.#lastInputTime, this.#intervalCount] = [performance.now(), 0];
    this.root.classList.remove("is-looping");
  }

  #advanceLoop() {
    const { activeView, state, views } = this.explanation;
    if (!this.#isLoopEnabled || performance.now() - this.#lastInputTime < IDLE_TIMEOUT_MS || this.root.ariaBusy === "true") return;
    this.root.classList.remove("is-blank", "shows-keys");
    this.root.classList.add("is-looping");
    if (!activeView || ++this.#intervalCount >= INTERVALS_PER_SLIDE[state.view]) {
      this.#intervalCount = 0;
      this.explanation.sendCommand("advance_slide", { slide_offset: 1 });
    } else if (state.view === "result") views.result.cycleWipe();
    else if (state.view !== "denoising") activeView.playView();
    else if (this.#intervalCount === NOISING_INTERVAL) views.denoising.toggleNoising();
  }

  #showBar() {
    this.root.classList.add("shows-bar");
    clearTimeout(this.#barTimer);
    this.#barTimer = setTimeout(() => this.root.classList.remove("shows-bar"), BAR_TIMEOUT_MS);
  }
}

function requestFullscreen() {
  document.documentElement.requestFullscreen?.().catch(() => {}); // If it is denied, the slideshow fills the window.
}
