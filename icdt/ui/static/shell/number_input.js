// A number input. Typed text is either applied visibly, or stays marked as invalid.

export class NumberInput {
  /** @type {import("./tab.js").Tab<any>} */
  #tab;
  #label;
  #value = null;
  /** @type {{targetId: string | null} | null} Set while the element has text that is not applied. */
  #draft = null;

  /** `onSubmit` gets a valid number, or null if `element` is empty and not `required`. */
  constructor(tab, element, label, onSubmit) {
    this.element = element;
    [this.#tab, this.#label] = [tab, label];
    tab.numberInputs.push(this);
    const submitDraft = () => {
      if (!this.#draft) return false;
      const { error } = this;
      element.ariaInvalid = error && "true";
      if (error) tab.showNotice(error, true);
      else {
        this.#draft = null;
        onSubmit((this.#value = element.value ? element.valueAsNumber : null));
      }
      return !error;
    };
    element.oninput = (event) => {
      this.#draft ??= { targetId: tab.targetId };
      if (!event.inputType && element.dataset.isStepping) submitDraft();
    };
    element.onkeydown = ({ key }) => {
      element.dataset.isStepping = ["ArrowUp", "ArrowDown"].includes(key) ? key : "";
      if (key === "Enter") submitDraft();
      else if (key === "Escape") this.discardDraft();
    };
    element.onblur = () => submitDraft() && tab.showNotice(`${label} is now ${element.value || element.placeholder}.`);
  }

  /** Why the typed text cannot be applied, or null. A slider's fractional step is no limit. */
  get error() {
    const { validity, min, max, step, disabled } = this.element;
    const isInteger = Number.isInteger(Number(step));
    const isInvalid = validity.badInput || validity.valueMissing || validity.rangeUnderflow || validity.rangeOverflow || (isInteger && validity.stepMismatch);
    return this.#draft && isInvalid && !disabled ? `${this.#label} must be a ${isInteger ? "whole number" : "number"} from ${min} to ${max}.` : null;
  }

  setValue(value) {
    this.#value = value;
    if (!this.#draft) this.element.value = value ?? "";
  }

  discardDraft() {
    this.#draft = this.element.ariaInvalid = null;
    this.setValue(this.#value);
  }

  /** Text that was typed for the image `imageId` must not apply to the next one. */
  handleImageClosed(imageId) {
    if (this.#draft?.targetId !== imageId) return;
    this.discardDraft();
    this.#tab.showNotice(`${this.#label} was not confirmed, so it has not changed.`);
  }
}
