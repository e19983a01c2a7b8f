// The classes of marks: the one that the tools assign, and the legend that selects which are filled.
import { createElement, findElements, formatCount, setChildren, setText } from "../shell/dom.js";

export class ClassControls {
  /** @param {import("./tab.js").MuralTab} tab */
  constructor(tab) {
    this.tab = tab;
    this.select = tab.findElement(".class-picker select");
    this.select.oninput = () => this.#renderSwatch();
    const form = tab.findElement(".add-class");
    form.onsubmit = async (event) => {
      event.preventDefault();
      const getNames = () => tab.connection.state.tabs.mural.classes.map(({ name }) => name);
      const previousNames = getNames();
      await tab.sendEdit("add_class", { class_name: form.elements[0].value });
      const addedName = getNames().find((name) => !previousNames.includes(name));
      if (!addedName) return;
      form.reset();
      this.renderState(tab.connection.state.tabs.mural, addedName);
    };
    for (const button of findElements("[data-suffix]", tab.root)) button.onclick = () => tab.requestDownload("export_outlines", { suffix: button.dataset.suffix });
  }

  /** @returns {DamageClassState} */
  get activeClass() {
    return this.classes[this.select.selectedIndex];
  }

  /** @param {MuralState} state */
  renderState({ image_id: imageId, classes }, activeName = this.select.value) {
    const { tab } = this;
    if (imageId !== this.imageId) activeName = "";
    this.imageId = imageId;
    this.classes = classes;
    setChildren(this.select, classes, () => createElement("option"), (option, { name, label }) => {
      option.value = name;
      setText(option, label);
    });
    this.select.selectedIndex = Math.max(0, classes.findIndex(({ name }) => name === activeName));
    this.#renderSwatch();
    const createRow = () => createElement("li", {}, createElement("label", { className: "check" }, createElement("input", { type: "checkbox" }), createElement("i"), createElement("span")), createElement("span", { className: "note" }));
    setChildren(tab.findElement(".legend"), classes, createRow, ({ children: [{ children: [checkbox, swatch, title] }, note] }, entry) => {
      setText(title, entry.label);
      setText(note, entry.pixel_count ? formatCount(entry.pixel_count, "pixel") : "");
      swatch.style.background = entry.colour;
      Object.assign(checkbox, { ariaLabel: `Fill: ${entry.label}`, disabled: !imageId });
      if (tab.isSynchronised) checkbox.checked = entry.is_filled;
      checkbox.oninput = () => tab.sendEdit("set_class_filled", { class_name: entry.name, is_filled: checkbox.checked });
    });
    for (const button of findElements("[data-suffix]", tab.root)) button.disabled = !classes.some((entry) => entry.pixel_count);
  }

  #renderSwatch() {
    this.tab.findElement(".class-picker i").style.background = this.activeClass.colour;
  }
}
