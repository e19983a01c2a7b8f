// The active tool. It follows the pointer or the keyboard, and sends each stroke as a command.
import { clamp, findElements, sessionStore, setText } from "../shell/dom.js";
import { setRangeValue } from "../shell/settings.js";

const KEY_DIRECTIONS = { KeyA: [-1, 0], KeyD: [1, 0], KeyW: [0, -1], KeyS: [0, 1] };
const DEFAULT_SIZES = { brush: 16, pen: 3 };
const SIZE_FACTOR = 1.25;
const MAX_CLICK_DISTANCE = 4; // CSS pixels

/**
 * @typedef {object} Tool
 * @property {keyof TabCommands["mural"]} [command]
 * @property {Partial<TabCommands["mural"]["paint_constraint"] & TabCommands["mural"]["add_point_labels"] & TabCommands["mural"]["paint_stroke"] & TabCommands["mural"]["clone_motif"]>} [args]
 * @property {string} [layer] The overlay layer that it draws on. With Alt, it erases.
 * @property {"brush" | "pen"} [tip] Selects the stored size that it uses.
 * @property {("class_name" | "snap" | "mirrored")[]} [options] The arguments that it reads from the panel.
 * @property {boolean} [erase]
 * @property {string} [nextTool]
 * @typedef {Tool & {points: [number, number][], size?: number, colour?: string, isFromKeyboard?: boolean, isAcknowledged?: boolean}} Stroke
 */

/** @type {Record<string, Tool>} */
const BRUSHES = {
  brush: { layer: "marks", command: "paint_stroke", tip: "brush", options: ["class_name", "snap"] },
  protect: { layer: "protected", command: "paint_constraint", tip: "brush", args: { kind: "protected" } },
  source: { layer: "source", command: "paint_constraint", tip: "brush", args: { kind: "source" } },
  pen: { layer: "guides", command: "draw_guide", tip: "pen" },
};
/** @type {(tool: Tool) => Tool} */
const toEraser = (tool) => ({ ...tool, tip: "brush", erase: true });
/** @type {Record<string, Tool | null>} */
const TOOLS = {
  ...BRUSHES,
  ...Object.fromEntries(Object.entries(BRUSHES).map(([name, tool]) => [name === "brush" ? "eraser" : `${name}-eraser`, toEraser(tool)])),
  lasso: { layer: "marks", command: "paint_lasso", options: ["class_name", "snap"] },
  classify: { command: "classify_marks", options: ["class_name"] },
  clone: { command: "clone_motif", options: ["mirrored"] },
  pick: { command: "pick_region", options: ["class_name"] },
  like: { command: "add_point_labels", args: { is_positive: true } },
  unlike: { command: "add_point_labels", args: { is_positive: false } },
  dropper: { command: "pick_colour", nextTool: "pen" },
  ruler: {},
  move: null,
};

/** Dispatches "select" when the tool changes, and "stroke" for a tool without a command. */
export class ToolController extends EventTarget {
  name = "brush";
  /** @type {number[] | null} in image coordinates */
  cursor = null;
  /** @type {Stroke[]} drawn locally until the server's layers contain them */
  strokes = [];
  /** @type {Stroke | null} */
  #activeStroke = null;

  /** @param {import("./tab.js").MuralTab} tab */
  constructor(tab) {
    super();
    this.tab = tab;
    this.viewer = tab.viewer;
    this.sizeInput = tab.findElement(".brush-size input");
    this.buttons = findElements("[data-tool]", tab.root);
    for (const button of this.buttons) button.onclick = () => this.selectTool(button.dataset.tool);
    this.sizeInput.oninput = () => this.#setSize(this.sizeInput.valueAsNumber);
    const { canvas } = this.viewer;
    const endKeyboardStroke = () => this.#activeStroke?.isFromKeyboard && this.endGesture();
    canvas.addEventListener("keydown", (event) => this.#handleKey(event));
    canvas.addEventListener("keyup", (event) => event.key === "Shift" && endKeyboardStroke());
    canvas.addEventListener("blur", endKeyboardStroke);
    this.selectTool(sessionStore.get("tool", "brush"));
  }

  get tool() {
    return TOOLS[this.name];
  }

  get size() {
    return sessionStore.get(`${this.#tip}-size`, DEFAULT_SIZES[this.#tip]);
  }

  get #tip() {
    return this.tool?.tip ?? "brush";
  }

  selectTool(name) {
    sessionStore.set("tool", (this.name = name));
    for (const button of this.buttons) button.ariaPressed = button.dataset.tool === name;
    this.viewer.tool = this.tool && this;
    this.#setSize(this.size);
    this.dispatchEvent(new Event("select"));
  }

  /** @param {1 | -1} direction */
  stepSize(direction) {
    const size = direction > 0 ? Math.ceil(this.size * SIZE_FACTOR) : Math.floor(this.size / SIZE_FACTOR);
    this.#setSize(clamp(size, this.sizeInput.min, this.sizeInput.max));
  }

  #setSize(size) {
    sessionStore.set(`${this.#tip}-size`, size);
    setRangeValue(this.sizeInput, size);
    setText(this.tab.findElement(".brush-size output"), `${size} px`);
    this.viewer.requestDraw();
  }

  resetState() {
    [this.#activeStroke, this.strokes] = [null, []];
    this.deselectPanelTool();
  }

  deselectPanelTool() {
    if (!this.tab.findElement(`.toolbar [data-tool=${this.name}]`)) this.selectTool("brush");
  }

  beginGesture(point, { altKey = false, isFromKeyboard = false } = {}) {
    const { tool, tab } = this;
    const { name: className, colour } = tab.classControls.activeClass;
    const values = { class_name: className, snap: tab.findElement(".snap input").checked, mirrored: tab.findElement(".mirror input").checked };
    const args = { ...tool.args, ...Object.fromEntries((tool.options ?? []).map((key) => [key, values[key]])) };
    this.#activeStroke = { ...tool, args, colour: args.class_name && colour, points: [], size: tool.tip && this.size, erase: tool.layer && (tool.erase || altKey), isFromKeyboard };
    this.strokes.push(this.#activeStroke);
    this.extendGesture(point);
  }

  extendGesture(point) {
    this.#activeStroke?.points.push(point.map((coordinate) => Math.round(100 * coordinate) / 100));
    this.hoverAt(point);
  }

  async endGesture() {
    const stroke = this.#activeStroke;
    if (!stroke) return;
    this.#activeStroke = null;
    const { command, args, points, size, erase, nextTool } = stroke;
    const isClick = points.every(([x, y]) => Math.hypot(x - points[0][0], y - points[0][1]) * this.viewer.camera.scale <= MAX_CLICK_DISTANCE);
    if (isClick && command === "classify_marks") points.length = 1;
    if (this.viewer.mode === "wipe") this.viewer.setMode("result"); // The wipe could hide the fill.
    if (nextTool) this.selectTool(nextTool);
    if (command) await this.tab.sendEdit(command, { ...args, points, size, erase });
    else this.dispatchEvent(new CustomEvent("stroke", { detail: points }));
    stroke.isAcknowledged = true;
    this.viewer.requestDraw();
  }

  cancelGesture() {
    this.strokes = this.strokes.filter((stroke) => stroke !== this.#activeStroke);
    this.#activeStroke = null;
    this.hoverAt(null);
  }

  hoverAt(point) {
    this.cursor = point;
    this.viewer.requestDraw();
  }

  #handleKey(event) {
    const direction = KEY_DIRECTIONS[event.code];
    if (!direction || event.ctrlKey || event.metaKey || !this.tool || !this.viewer.hasImage) return;
    event.preventDefault();
    const { camera } = this.viewer;
    const start = this.cursor ?? camera.toImage(camera.pane.map((side) => side / 2));
    if (event.shiftKey && !this.#activeStroke) this.beginGesture(start, { isFromKeyboard: true });
    const step = Math.max(4 / camera.scale, this.size / 2);
    this.extendGesture(start.map((coordinate, axis) => clamp(coordinate + direction[axis] * step, 0, camera.size[axis])));
  }
}
