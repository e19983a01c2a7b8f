// The row of thumbnails, and the controls that act on several items.
import { clamp, createElement, formatCount, setChildren, setText } from "../shell/dom.js";

const PREFETCH_MARGIN = 2; // items beyond each end of the visible range
const SCROLL_DEBOUNCE_MS = 80;
const TEXT_CONTROLS = "select, video, [type=number], .other-model";
const ARROW_OFFSETS = { ArrowLeft: -1, ArrowRight: 1 };

/** @type {(item: MediaItemState, flag: MediaItemState["flags"][number]) => boolean} */
export const hasFlag = (item, flag) => item.flags.includes(flag);

export class Filmstrip {
  /** @type {import("./tab.js").UnderwaterTab} */
  #tab;
  #scrollTimer;
  #row;
  #rendered = {};
  #visibleRange = null;
  #isPointerFocus = false; // whether a pointer, and not the Tab key, moved the focus last
  #anchorIndex = null; // of the last selected item, where a Shift-click range starts

  constructor(tab) {
    this.#tab = tab;
    this.#row = tab.findElement(".filmstrip");
    this.#row.onclick = (event) => this.#handleClick(event);
    this.#row.onwheel = (event) => (this.#row.scrollLeft += event.deltaY);
    this.#row.onscroll = () => {
      clearTimeout(this.#scrollTimer);
      this.#scrollTimer = setTimeout(() => this.#sendVisibleRange(), SCROLL_DEBOUNCE_MS);
    };
    new ResizeObserver(this.#row.onscroll).observe(this.#row);
    for (const button of tab.root.querySelectorAll("[data-offset]")) button.onclick = () => this.#selectNeighbour(+button.dataset.offset);
    tab.findElement(".reject").onclick = () => this.#toggleRejected();
    tab.findElement(".copy").onclick = () => this.#tab.sendEdit("copy_settings", { item_ids: this.#getSelectedIds() });
    tab.findElement(".match-items").onclick = () => this.#tab.sendEdit("match_items", { item_ids: this.#getSelectedIds() });
    tab.findElement(".select-all").onclick = () => this.#setSelected(this.#items, !this.#selectedItems.length);
    addEventListener("keydown", (event) => this.#handleKeyDown(event), { capture: true });
    addEventListener("pointerdown", () => (this.#isPointerFocus = true), { capture: true });
    for (const type of ["focusin", "focusout", "pointerup"]) addEventListener(type, () => tab.state && tab.renderStatus(tab.state));
  }

  /** Whether ← and → belong to the focused control. A slider that was only dragged does not take them. */
  get areArrowsCaptured() {
    const [element, { viewer }] = [document.activeElement, this.#tab];
    if (element.closest(TEXT_CONTROLS)) return true;
    if (element === viewer.canvas) return !viewer.camera.isFitted;
    return !this.#isPointerFocus && !!element.closest("[type=range], [type=radio], [role=slider]");
  }

  /** The loaded thumbnail of the active item, if any. */
  get thumbnail() {
    return this.#row.children[this.#activeIndex]?.querySelector("img[src]");
  }

  get #items() {
    return this.#tab.state.items;
  }

  get #activeIndex() {
    return this.#items.findIndex((item) => item.id === this.#tab.state.image_id);
  }

  get #selectedItems() {
    return this.#items.filter((item) => hasFlag(item, "selected"));
  }

  /**
   * @param {UnderwaterState} state
   * @param {File[]} pendingFiles not uploaded yet
   */
  renderState({ items, image_id: imageId, is_rejected: isRejected }, pendingFiles) {
    const rendered = this.#rendered;
    if (items === rendered.items && pendingFiles.length === rendered.pendingFiles) return;
    this.#rendered = { items, imageId, pendingFiles: pendingFiles.length };
    const findElement = (selector) => this.#tab.findElement(selector);
    const entries = [...items, ...pendingFiles.map(({ name }) => ({ name, flags: ["pending", "uploading"], thumbnail: null }))];
    const activeIndex = this.#activeIndex;
    const isHidden = entries.length < (activeIndex < 0 && imageId ? 1 : 2);
    findElement(".collection").hidden = isHidden;
    setChildren(this.#row, isHidden ? [] : entries, createCell, (cell, entry, index) => this.#renderCell(cell, entry, index === activeIndex));
    this.#row.classList.toggle("is-selecting", this.#selectedItems.length > 0);

    findElement(".stepper").hidden = isHidden || activeIndex < 0;
    setText(findElement(".stepper output"), `${activeIndex + 1} of ${entries.length}`);
    Object.assign(findElement(".reject"), { hidden: isHidden || isRejected === null, ariaPressed: !!isRejected });
    setText(findElement(".reject span"), `${isRejected ? "Rejected" : "Reject"} ${this.#selectedItems.length || ""}`.trim());
    const targetCount = this.#selectedItems.filter((item) => item.id !== imageId).length;
    setText(findElement(".select-all"), this.#selectedItems.length ? "Select none" : "Select all");
    setText(findElement(".copy"), targetCount ? `Copy settings to ${targetCount}` : "Copy settings");
    Object.assign(findElement(".copy"), { disabled: !targetCount, title: targetCount ? `From the current picture to ${formatCount(targetCount, "file")}` : "Tick some files first" });
    Object.assign(findElement(".match-items"), { disabled: !targetCount, title: targetCount ? `Give ${formatCount(targetCount, "file")} this picture's colours, each at its own exposure` : "Tick some files first" });

    if (isHidden) this.#visibleRange = null;
    else if (imageId !== rendered.imageId || !this.#visibleRange) {
      this.#row.children[activeIndex]?.scrollIntoView({ block: "nearest", inline: "nearest" });
      this.#sendVisibleRange();
    }
  }

  /** A cell is updated only if it changed, as there can be hundreds. */
  #renderCell(cell, { name, flags, thumbnail }, isActive) {
    const [button, checkbox] = cell.children;
    this.#tab.renderImage(button.firstChild, thumbnail);
    const key = String([name, flags, isActive]);
    if (cell.key === key) return;
    Object.assign(cell, { key, className: ["cell", ...flags.map((flag) => `is-${flag}`)].join(" ") });
    const title = [name, ...flags.filter((flag) => ["failed", "rejected", "adjusted"].includes(flag))].join(", ");
    Object.assign(button, { ariaPressed: isActive, ariaLabel: name, title, disabled: flags.includes("uploading"), tabIndex: isActive ? 0 : -1 });
    Object.assign(checkbox, { checked: flags.includes("selected"), ariaLabel: `Select ${name}`, tabIndex: button.tabIndex });
    setText(button.lastChild, name);
  }

  #sendVisibleRange() {
    const [cell, next] = this.#row.children;
    const width = next && next.offsetLeft - cell.offsetLeft;
    if (!width) return;
    const first = Math.max(0, Math.floor(this.#row.scrollLeft / width) - PREFETCH_MARGIN);
    const count = Math.ceil(this.#row.clientWidth / width) + 2 * PREFETCH_MARGIN + 1;
    if (this.#visibleRange !== (this.#visibleRange = `${first} ${count}`)) this.#tab.sendCommand("set_visible_range", { first, count }, { coalesceKey: "set_visible_range" });
  }

  #handleClick(event) {
    const index = [...this.#row.children].indexOf(event.target.closest(".cell"));
    const item = this.#items[index];
    if (!item) return;
    if (event.shiftKey) {
      const from = (this.#selectedItems.length ? this.#anchorIndex : null) ?? Math.max(0, this.#activeIndex);
      this.#setSelected(this.#items.slice(Math.min(from, index), Math.max(from, index) + 1), true);
    } else if (event.target.matches("input")) this.#setSelected([item], event.target.checked);
    else if (event.ctrlKey || event.metaKey) this.#setSelected([item], !hasFlag(item, "selected"));
    else return this.#tab.sendCommand("select_item", { item_id: item.id });
    this.#anchorIndex = index;
    if (event.shiftKey && event.target.matches("input")) event.target.checked = true;
  }

  #setSelected(items, isSelected) {
    this.#tab.sendCommand("set_selected", { item_ids: items.map((item) => item.id), is_selected: isSelected });
  }

  /** Includes the selections of pending commands. */
  #getSelectedIds() {
    const ids = new Set(this.#selectedItems.map((item) => item.id));
    for (const { name, arguments: { item_ids: itemIds, is_selected: isSelected } } of this.#tab.connection.getPendingCommands("underwater")) {
      if (name === "set_selected") for (const id of itemIds) ids[isSelected ? "add" : "delete"](id);
      else if (["toggle_rejected", "copy_settings", "match_items"].includes(name)) ids.clear();
    }
    return [...ids];
  }

  get #targetIndex() {
    const { targetId } = this.#tab;
    return this.#items.findIndex((item) => item.id === targetId);
  }

  #selectNeighbour(offset) {
    const index = this.#targetIndex;
    const item = this.#items[index < 0 ? 0 : clamp(index + offset, 0, this.#items.length - 1)];
    if (item) this.#tab.sendCommand("select_item", { item_id: item.id });
  }

  #toggleRejected() {
    const itemIds = this.#getSelectedIds();
    if (!itemIds.length && this.#targetIndex >= 0) itemIds.push(this.#tab.targetId);
    this.#tab.sendCommand("toggle_rejected", { item_ids: itemIds });
  }

  /** Runs before the viewer's handler, which keeps the arrow keys for the wipe and for panning. */
  #handleKeyDown(event) {
    if (event.key === "Tab") this.#isPointerFocus = false;
    if (this.#tab.root.hidden || this.#tab.findElement(".collection").hidden || event.ctrlKey || event.metaKey || event.altKey) return;
    if (event.target.closest(`${TEXT_CONTROLS}, dialog`)) return;
    if (ARROW_OFFSETS[event.key] && !this.areArrowsCaptured) this.#selectNeighbour(ARROW_OFFSETS[event.key]);
    else if (event.key.toLowerCase() === "x") this.#toggleRejected();
    else return;
    event.preventDefault();
    event.stopPropagation();
  }
}

function createCell() {
  const button = createElement("button", {}, createElement("img", { alt: "", draggable: false }), createElement("span"));
  return createElement("div", {}, button, createElement("input", { type: "checkbox" }));
}
