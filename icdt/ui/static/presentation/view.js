// The base class of the explanation's views.
import { clamp, findElement } from "../shell/dom.js";

/** @template Content */
export class View {
  /** @type {Content} */
  content = null;

  /** @param {import("./explanation.js").Explanation} explanation */
  constructor(explanation, name) {
    this.explanation = explanation;
    this.images = explanation.images;
    this.root = findElement(`.${name}`, explanation.root);
  }

  findElement(selector) {
    return findElement(selector, this.root);
  }

  /** Called many times a second while the view is displayed. */
  updateAnimation() {}
}

/** @returns {[number, number]} the pointer's x and y, as fractions of the size of `target` */
export function getPointerFractions(target, { clientX, clientY }) {
  const { left, top, width, height } = target.getBoundingClientRect();
  return [clamp((clientX - left) / width, 0, 1), clamp((clientY - top) / height, 0, 1)];
}

export const wrapIndex = (index, count) => ((index % count) + count) % count;
