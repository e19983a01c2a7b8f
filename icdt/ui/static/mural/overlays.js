// Draws the annotations over the image: marks by class, protected and source masks, guides and point labels.
import { drawBadge, drawBox, drawCircle, drawPolyline } from "./drawing.js";

const LAYER_STYLES = {
  source: { colour: "rgb(255 214 0)", opacity: 0.4 },
  protected: { colour: "rgb(0 140 255)", opacity: 0.4 },
  marks: { opacity: 0.55 },
  guides: { opacity: 1 },
};
const AIDED_STYLE = { globalAlpha: 0.8, shadowColor: "#fff", shadowBlur: 4 };

/** @param {MuralState} state */
export function getAnnotations({ marks, classes, constraints }) {
  const classLayers = classes.filter(({ layer }) => layer).map(({ layer }) => [layer.name, layer]);
  return { ...Object.fromEntries(classLayers), marks, protected: constraints.protected, source: constraints.source, guides: constraints.guides.length ? constraints.guides : null };
}

/**
 * Changes with all that is drawn, except the masks' pixels, whose layers request their own draws.
 * @param {MuralState} state
 */
function getDrawKey({ classes, constraints, detection, large_regions: largeRegions, mask, review }) {
  return JSON.stringify([classes.map(({ layer }) => !layer), constraints.guides, detection.point_labels, largeRegions, !constraints.protected, !constraints.source, mask.has_marks, detection.is_running, !review.proposal_id]);
}

export class AnnotationOverlay {
  isHidden = false;
  /** @type {MuralState | null} */
  #state = null;
  #layers = {};
  #canvas = document.createElement("canvas");
  #maskCanvas = document.createElement("canvas");

  /** @param {import("./tab.js").MuralTab} tab */
  constructor({ viewer, tools }) {
    this.viewer = viewer;
    this.tools = tools;
    viewer.overlays.push(this);
  }

  /** @param {MuralState} state */
  renderState(state) {
    const previous = this.#state;
    if (state.image_id !== previous?.image_id) {
      for (const layer of Object.values(this.#layers)) layer.clearLayer();
      if (previous?.image_id) this.tools.resetState();
    }
    this.#state = state;
    for (const name of Object.keys(getAnnotations(state))) if (name !== "guides") this.#layers[name] ??= this.viewer.createLayer();
    this.requestLayers(this.viewer.camera);
    if (!previous || getDrawKey(state) !== getDrawKey(previous)) this.viewer.requestDraw();
  }

  requestLayers(camera) {
    for (const [name, layer] of Object.entries(this.#layers)) {
      const layerState = this.#state && getAnnotations(this.#state)[name];
      if (layerState) layer.requestLayer(layerState, camera);
      else layer.clearLayer();
    }
  }

  get isUpToDate() {
    return Object.values(this.#layers).every((layer) => layer.isUpToDate);
  }

  drawOverlay(context, camera) {
    const { tools } = this;
    const { large_regions: largeRegions, mask, detection } = this.#state;
    if (this.isUpToDate && !detection.is_running) tools.strokes = tools.strokes.filter((stroke) => !stroke.isAcknowledged);
    for (const name of Object.keys(LAYER_STYLES)) if (this.#isLayerVisible(name)) this.#drawLayer(context, camera, name);
    for (const { box } of largeRegions) drawBox(context, camera, box);
    if (tools.tool?.command === "add_point_labels" && !this.isHidden && mask.has_marks) {
      for (const [x, y, isPositive] of detection.point_labels) drawBadge(context, camera, [x, y], isPositive ? "+" : "−", isPositive, 7);
    }
    for (const { command, points } of tools.strokes) if (["paint_lasso", "classify_marks"].includes(command)) drawPolyline(context, camera, points);
    if (tools.cursor && tools.tool?.tip) drawCircle(context, camera, tools.cursor, tools.size / 2);
  }

  /** A constraint would obscure a result, so over one it is visible only while its tool is active. */
  #isLayerVisible(name) {
    const state = this.#state;
    if (this.tools.strokes.some((stroke) => stroke.layer === name)) return true;
    if (this.isHidden || !getAnnotations(state)[name]) return false;
    return name === "marks" || this.tools.tool?.layer === name || (state.mask.has_marks && !state.review.proposal_id);
  }

  #drawLayer(context, camera, name) {
    const { aid, classes, constraints } = this.#state;
    const { colour = constraints.pen_colour, opacity } = LAYER_STYLES[name];
    const buffer = resetBuffer(this.#canvas, context);
    if (name === "guides") {
      for (const guide of constraints.guides) drawStroke(buffer, camera, { ...guide, erase: !guide.colour }, guide.colour ?? "#000");
    } else {
      this.#drawMask(buffer, camera, name, name === "marks" ? classes[0].colour : colour);
    }
    for (const entry of name === "marks" ? classes : []) {
      if (!entry.layer) continue;
      this.#drawMask(resetBuffer(this.#maskCanvas, context), camera, entry.layer.name, entry.colour);
      copyCanvas(this.#maskCanvas, buffer);
    }
    for (const stroke of this.tools.strokes) if (stroke.layer === name) drawStroke(buffer, camera, stroke, stroke.colour ?? colour);
    // An aid can give paint the colour of a mask, so a mask then has a white halo.
    copyCanvas(this.#canvas, context, aid.name && name !== "guides" ? AIDED_STYLE : { globalAlpha: opacity });
  }

  #drawMask(buffer, camera, name, colour) {
    this.#layers[name].drawLayer(buffer, camera.size);
    Object.assign(buffer, { globalCompositeOperation: "source-in", fillStyle: colour }).fillRect(0, 0, camera.size[0], camera.size[1]);
  }
}

/** Returns the cleared context of `canvas`, with the size and transform of `context`. */
function resetBuffer(canvas, context) {
  const buffer = Object.assign(canvas, { width: context.canvas.width, height: context.canvas.height }).getContext("2d");
  buffer.setTransform(context.getTransform());
  return buffer;
}

function copyCanvas(canvas, context, style = {}) {
  context.save();
  context.resetTransform();
  Object.assign(context, { globalCompositeOperation: "source-over" }, style).drawImage(canvas, 0, 0);
  context.restore();
}

/** A stroke without a `size` is a polygon, and is filled. */
function drawStroke(context, camera, { points, size = 0, erase = false }, colour) {
  const lineWidth = erase ? size : Math.max(size, 1 / camera.scale);
  Object.assign(context, { strokeStyle: colour, fillStyle: colour, lineCap: "round", lineJoin: "round", lineWidth });
  context.globalCompositeOperation = erase ? "destination-out" : "source-over";
  context.beginPath();
  context.moveTo(points[0][0] + 0.01, points[0][1]); // A zero-length line would draw nothing.
  for (const point of points) context.lineTo(...point);
  if (size) context.stroke();
  else context.fill("evenodd");
}
