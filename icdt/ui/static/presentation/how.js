// How it works: a row of cards, of which one is enlarged. The tokens card shows attention.
import { clamp, createElement, setChildren, setText } from "../shell/dom.js";
import { MAX_SIDES } from "./image_cache.js";
import { getPointerFractions, View, wrapIndex } from "./view.js";

const KEY_OFFSETS = { ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowUp: [-1, 0], ArrowDown: [1, 0] };

/** @extends {View<HowContent>} */
export class HowView extends View {
  #selectedIndex = null; // null selects the tokens card

  constructor(explanation) {
    super(explanation, "how");
    this.heatmap = this.findElement(".attention");
    this.heatmap.onclick = (event) => {
      const [x, y] = getPointerFractions(this.heatmap, event);
      this.explanation.sendCommand("set_attention_query", { x, y });
    };
    this.heatmap.onkeydown = ({ key }) => KEY_OFFSETS[key] && this.#queryToken(this.content.attention.token.map((index, axis) => index + KEY_OFFSETS[key][axis]));
  }

  resetView() {
    this.#selectedIndex = null;
  }

  get #cardIndex() {
    const { cards } = this.content;
    return wrapIndex(this.#selectedIndex ?? cards.findIndex((card) => card.shows_tokens), cards.length);
  }

  get #gridShape() {
    const { weights } = this.content.attention;
    return [weights.length, weights[0].length];
  }

  renderContent() {
    const { cards, attention } = this.content;
    const { task, is_published: isPublished } = this.explanation.state;
    const createFigure = () => createElement("div", { className: "fit" }, createElement("canvas"), createElement("i"));
    const createButton = () => createElement("button", {}, createElement("div", { className: "frame" }, createFigure()), createElement("b"), createElement("span"));
    setChildren(this.findElement(".cards"), cards, createButton, (button, /** @type {ExplanationCard} */ card, index) => {
      Object.assign(button, { ariaPressed: index === this.#cardIndex, onclick: () => this.#selectCard(index) });
      this.images.drawLayer(button.querySelector("canvas"), card.image, MAX_SIDES.cards);
      button.querySelector("i").hidden = !card.shows_tokens;
      setText(button.children[1], card.title);
      setText(button.children[2], card.description);
    });
    const card = cards[this.#cardIndex];
    this.images.drawLayer(this.findElement(".enlarged canvas"), card.image, MAX_SIDES.cards);
    this.heatmap.hidden = !card.shows_tokens;
    setText(this.findElement(".enlarged figcaption"), card.shows_tokens ? "Click a token. What it attends to lights up." : card.title);
    if (attention) this.#renderAttention();
    const topics = isPublished ? [task, "published"] : [task, "shipped", `shipped-${task}`];
    for (const text of this.root.querySelectorAll("[data-for]")) text.hidden = !topics.includes(text.dataset.for);
  }

  playView() {
    this.#selectCard(this.#selectedIndex === null ? 0 : this.#cardIndex + 1);
  }

  moveSelection(offset) {
    if (!this.content.attention) return;
    const [[row, column], [rows, columns]] = [this.content.attention.token, this.#gridShape];
    const index = wrapIndex(row * columns + column + offset, rows * columns);
    this.#selectedIndex = null;
    this.#queryToken([Math.floor(index / columns), index % columns]);
  }

  #selectCard(index) {
    this.#selectedIndex = index;
    this.explanation.redrawView();
  }

  #queryToken(token) {
    const [y, x] = this.#gridShape.map((count, axis) => clamp((token[axis] + 0.5) / count, 0, 1));
    this.explanation.sendCommand("set_attention_query", { x, y });
  }

  #renderAttention() {
    const { token: [row, column], weights } = this.content.attention;
    const [rows, columns] = this.#gridShape;
    for (const [name, value] of Object.entries({ rows, columns, row, column })) this.root.style.setProperty(`--${name}`, value);
    // The scale excludes the token's weight for itself, which would dominate it.
    const maxWeight = Math.max(...weights.flat().toSpliced(row * columns + column, 1));
    const context = Object.assign(this.heatmap.querySelector("canvas"), { width: columns, height: rows }).getContext("2d");
    weights.flat().forEach((weight, index) => {
      const fraction = Math.min(1, weight / maxWeight);
      context.fillStyle = `rgb(${255 * fraction} ${214 * fraction} 0 / ${0.35 + Math.abs(fraction - 0.5) / 2})`;
      context.fillRect(index % columns, Math.floor(index / columns), 1, 1);
    });
  }
}
