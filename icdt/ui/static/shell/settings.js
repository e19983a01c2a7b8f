// The controls of a tab's settings. Anything with data-setting="name" adjusts that setting.
import { createElement, findElement, findElements, setChildren, setText } from "./dom.js";
import { NumberInput } from "./number_input.js";

// The steps slider's stops: the first few steps matter most.
const STEP_STOPS = [1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 50, 64, 100, 150, 250];
const CUSTOM_MODEL_OPTION = "\n";

/** Also fills the slider's track up to its thumb. */
export function setRangeValue(range, value) {
  range.value = value;
  range.style.setProperty("--share", (range.value - range.min) / (range.max - range.min));
}

export class SettingControls {
  #controls;

  constructor(tab) {
    this.#controls = findElements("[data-setting]", tab.root).map((root) => new SettingControl(tab, root));
  }

  renderState(values, automaticValues = {}) {
    for (const control of this.#controls) control.setValue(values[control.name], automaticValues[control.name]);
  }
}

/** A slider and its number, a number alone, or a choice. An "automatic" one may be null. */
class SettingControl {
  constructor(tab, root) {
    this.name = root.dataset.setting;
    this.range = root.querySelector("[type=range]");
    this.radios = [...root.querySelectorAll("[type=radio]")];
    const isAutomatic = root.classList.contains("automatic");
    if (this.name === "steps") {
      this.stops = isAutomatic ? [null, ...STEP_STOPS] : STEP_STOPS;
      Object.assign(this.range, { min: 0, max: this.stops.length - 1 });
    }
    const submitValue = (value) => {
      this.number?.discardDraft();
      this.setValue(value);
      tab.updateSettings({ [this.name]: value });
    };
    for (const radio of this.radios) radio.oninput = () => submitValue(radio.value);
    if (this.range) this.range.oninput = () => submitValue(this.stops ? this.stops[this.range.value] : this.range.valueAsNumber);
    const input = root.querySelector("[type=number]");
    if (!input) return;
    Object.assign(input, { required: !isAutomatic, placeholder: isAutomatic ? "Auto" : "" });
    this.number = new NumberInput(tab, input, this.range?.ariaLabel ?? root.firstChild.textContent.trim(), submitValue);
  }

  /** The slider is at `automaticValue` while `value` is null. */
  setValue(value, automaticValue = 0) {
    for (const radio of this.radios) radio.checked = radio.value === value;
    this.number?.setValue(value);
    if (!this.range) return;
    setRangeValue(this.range, this.stops ? this.stops.findLastIndex((stop) => stop <= value) : (value ?? automaticValue));
    this.range.ariaValueText = value ?? "Automatic";
  }
}

export class ModelControl {
  /** @type {DownloadPromptState | null} */
  #prompt = null;

  /** @param {import("./tab.js").Tab<EditorName>} tab */
  constructor(tab) {
    this.select = tab.findElement("select.model");
    this.dialog = tab.findElement(".download-prompt");
    const form = tab.findElement(".other-model");
    this.select.onchange = () => {
      form.hidden = this.select.value !== CUSTOM_MODEL_OPTION;
      if (form.hidden) tab.sendEdit("select_model", { name: this.select.value });
      else form.elements[0].focus();
    };
    form.onsubmit = (event) => {
      event.preventDefault();
      tab.sendEdit("select_model", { name: form.elements[0].value });
    };
    const answerPrompt = (isApproved) => tab.sendCommand("select_model", { name: isApproved ? this.#prompt.model : "", approved_repository: this.#prompt.repository });
    this.dialog.onsubmit = ({ submitter }) => void answerPrompt(submitter.matches(".primary"));
    this.dialog.oncancel = () => void answerPrompt(false);
  }

  /** @param {ModelsState} state */
  renderState({ names, labels, selected, allows_custom: allowsCustom, download_prompt: prompt }) {
    setChildren(this.select, allowsCustom ? [...names, CUSTOM_MODEL_OPTION] : names, () => createElement("option"), (option, name, index) => {
      if (option.value !== name) option.value = name;
      setText(option, labels[index] ?? "Another…");
    });
    if (this.select.value !== selected) this.select.value = selected;
    this.select.title = selected;
    if (!(this.#prompt = prompt)) return this.dialog.close();
    setText(findElement("p", this.dialog), `This model needs the VAE ${prompt.repository} from Hugging Face, which is ${prompt.size}. It is downloaded once, and then works offline.`);
    if (!this.dialog.open) this.dialog.showModal();
  }
}
