// The numbered regions: their list, the active one with its candidates, and their numbers on the image.
import { createElement, findElement, findElements, formatCount, setChildren, setText } from "../shell/dom.js";
import { drawBadge, drawBox } from "./drawing.js";

const AREA_FORMAT = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const FRAME_MARGIN = 8; // CSS pixels around the focused region

export class RegionList {
  isUpToDate = true;
  #isHovered = false;
  #drawnKey = "";

  /** @param {import("./tab.js").MuralTab} tab */
  constructor(tab) {
    this.tab = tab;
    this.viewer = tab.viewer;
    this.root = tab.findElement(".regions");
    this.viewer.overlays.push(this);
    for (const button of findElements("[data-action]", this.root)) button.onclick = () => this.runAction(button.dataset.action);
    const list = findElement(".numbers", this.root);
    list.onpointerenter = list.onpointerleave = ({ type }) => {
      this.#isHovered = type === "pointerenter";
      this.viewer.requestDraw();
    };
  }

  get #decision() {
    const { review } = this.tab.state;
    return { proposal_id: review.proposal_id, region_id: review.active_region_id };
  }

  /** Does nothing unless the action's button is enabled. */
  runAction(name) {
    const { tab } = this;
    const button = findElement(`[data-action=${name}]`, this.root);
    if (button.disabled || button.closest("[hidden]")) return;
    const sendCommand = {
      previous: () => tab.sendEdit("focus_adjacent", { offset: -1 }),
      next: () => tab.sendEdit("focus_adjacent", { offset: 1 }),
      unfocus: () => tab.sendEdit("focus_region", { region_id: null }),
      accept: () => tab.sendEdit("accept_regions", this.#decision),
      retry: () => tab.sendEdit("retry_region", this.#decision),
      tone: () => tab.sendEdit("retry_region", { ...this.#decision, treatment: "neutral" }),
      skip: () => tab.sendEdit("skip_region", this.#decision),
      revert: () => tab.sendEdit("revert_decision", { region_id: this.#decision.region_id }),
    }[name];
    this.#frameFocusAfter(sendCommand());
  }

  selectNextCandidate() {
    const { candidates } = this.tab.state.review;
    const index = candidates.findIndex((candidate) => candidate.is_selected);
    if (candidates.length > 1 && this.tab.isSynchronised) this.#selectCandidate((index + 1) % candidates.length);
  }

  #selectCandidate(index) {
    this.tab.sendEdit("select_candidate", { ...this.#decision, index });
  }

  async #frameFocusAfter(command) {
    await command;
    /** @type {ReviewState} */
    const { regions, active_region_id: activeId, is_focused: isFocused } = this.tab.connection.state.tabs.mural.review;
    if (isFocused && this.viewer.mode === "wipe") this.viewer.setMode("result");
    if (isFocused) this.viewer.camera.frameBox(regions.find(({ id }) => id === activeId).detail_box);
    else this.viewer.camera.fitImage();
    this.viewer.updateLayout();
  }

  /** @param {ReviewState} state */
  renderState({ regions, active_region_id: activeId, candidates, is_focused: isFocused }, isReady) {
    const drawnKey = JSON.stringify(isFocused && [activeId, regions]);
    if (drawnKey !== this.#drawnKey) this.viewer.requestDraw();
    this.#drawnKey = drawnKey;
    if ((this.root.hidden = !activeId)) return;
    const findChild = (selector) => findElement(selector, this.root);
    const activeIndex = regions.findIndex(({ id }) => id === activeId);
    const isPending = regions[activeIndex].status === "pending";
    setText(findChild("h2 span"), `Loss ${activeIndex + 1} of ${regions.length}`);
    setText(findChild(".description"), describeRegion(regions[activeIndex]));
    findChild("[data-action=unfocus]").hidden = !isFocused;
    findChild(".decisions").hidden = !isPending;
    findChild("[data-action=revert]").hidden = isPending;
    for (const button of findChild(".decisions").children) button.disabled = !isReady;

    findChild(".numbers").hidden = regions.length < 2;
    setChildren(findChild(".numbers"), regions, () => createElement("button"), (button, region, index) => {
      setText(button, String(index + 1));
      button.dataset.status = region.status;
      const gainsFocus = isFocused && index === activeIndex && button.ariaCurrent !== "true";
      Object.assign(button, { title: describeRegion(region), ariaCurrent: index === activeIndex });
      button.onclick = () => this.#frameFocusAfter(this.tab.sendEdit("focus_region", { region_id: region.id }));
      if (gainsFocus) button.scrollIntoView({ block: "nearest" });
    });

    findChild(".candidates").hidden = candidates.length < 2;
    this.tab.renderThumbnails(findChild(".candidates"), (candidates.length < 2 ? [] : candidates).map((candidate, index) => ({
      thumbnail: candidate.thumbnail,
      caption: candidate.treatment === "neutral" ? "Neutral" : `${candidate.evidence?.pixel_count ? (candidate.evidence.photo_name ? "Photo, seed" : "Clone, seed") : "Seed"} ${candidate.seed}`,
      isSelected: candidate.is_selected,
      onSelect: () => this.#selectCandidate(index),
    })));
  }

  /** Numbers the focused region, or all regions while the list is hovered. */
  drawOverlay(context, camera) {
    const review = this.tab.state?.review;
    const margin = FRAME_MARGIN / camera.scale;
    review?.regions.forEach(({ id, anchor, box, component_count: componentCount }, index) => {
      const isActive = id === review.active_region_id;
      if (isActive && review.is_focused && componentCount === 1 && !this.tab.overlay.isHidden) {
        drawBox(context, camera, box, margin);
        if (!this.#isHovered) drawBadge(context, camera, [box[1] - margin, box[0] - margin], index + 1, true);
      }
      if (this.#isHovered) drawBadge(context, camera, anchor, index + 1, isActive);
    });
  }
}

/** @param {RegionState} region */
function describeEvidence({ evidence, pixel_count: pixelCount }) {
  if (!evidence) return "";
  const name = evidence.photo_name ?? "a cloned motif";
  if (!evidence.pixel_count) return ` without evidence (${name} does not cover it)`;
  const percentage = Math.max(1, Math.floor((100 * evidence.pixel_count) / pixelCount));
  return `${percentage < 100 ? ` ${percentage}%` : ""} from ${name}`;
}

/** @param {RegionState} region */
function describeRegion(region) {
  const area = region.area_cm2 ? `${AREA_FORMAT.format(region.area_cm2)} cm²` : formatCount(region.pixel_count, "pixel");
  const verb = region.treatment === "neutral" ? "toned" : `painted${describeEvidence(region)}`;
  const status = { pending: `${verb}, not yet accepted`, accepted: `${verb} and accepted`, skipped: "left as found" }[region.status];
  return `${region.component_count > 1 ? `${formatCount(region.component_count, "speck")}, ` : ""}${area}: ${status}`;
}
