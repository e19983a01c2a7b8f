// The denoising player, the slider that adds noise to its result, and the comparison of seeds.
import { clamp, formatCount, setText } from "../shell/dom.js";
import { setRangeValue } from "../shell/settings.js";
import { MAX_SIDES } from "./image_cache.js";
import { View } from "./view.js";

const PANES = /** @type {const} */ (["noisy", "predicted", "result"]);
const PLAYBACK_DURATION_MS = 5000;
const MAX_FRAME_DURATION_MS = 1200;
const NOISING_FRAME_DURATION_MS = 250;
const SEED_DURATION_MS = 450;
const MIN_PSNR_RANGE_DB = 1; // A narrower axis would exaggerate insignificant changes.
const NOISING_TITLES = ["Sample with noise", "Clean sample", "Result with noise"];
const NOISING_NOTE = "Training adds noise to clean samples on this schedule, and the model learns to undo it.";

/** @extends {View<DenoisingContent>} */
export class DenoisingView extends View {
  #frameIndex = 0;
  #isPlaying = true;
  #frameStartTime = 0;
  #traceVersion = null;
  #noisingIndex = null; // null while the panes show the run

  constructor(explanation) {
    super(explanation, "denoising");
    this.scrubber = this.findElement(".transport [type=range]");
    this.noiseSlider = this.findElement(".noising [type=range]");
    this.noiseSlider.oninput = () => this.#seekNoisingFrame(this.noiseSlider.valueAsNumber, false);
    this.findElement(".add-noise").onclick = () => this.toggleNoising();
    this.scrubber.oninput = () => this.#seekFrame(this.scrubber.valueAsNumber, false);
    this.findElement(".play").onclick = () => this.playView();
    this.findElement(".compare-seeds").onclick = () => this.toggleSeedComparison();
    this.stepButtons = [...this.root.querySelectorAll("[data-steps]")];
    for (const button of this.stepButtons) button.onclick = () => explanation.sendCommand("update_settings", { values: { steps: Number(button.dataset.steps) } });
  }

  resetView() {
    this.#traceVersion = null;
  }

  renderContent() {
    const { frames, note, seed_comparison: comparison, is_comparing_seeds: isComparing } = this.content;
    const steps = frames.at(-1)?.step;
    if (this.#traceVersion !== (this.#traceVersion = frames[0]?.noisy.version)) {
      [this.#frameIndex, this.#isPlaying, this.#frameStartTime] = [0, frames.length > 1, performance.now()];
      this.#noisingIndex = null;
    }
    const stepHint = steps === 1 && !this.explanation.state.is_published ? " One step ignores the noise: choose more to watch it clear." : "";
    const seedNote = comparison ? "Each seed is another answer. Where they differ, shown bright, the model is unsure." : "Sampling four seeds…";
    setText(this.findElement(".remark"), isComparing ? seedNote : this.#isNoising ? NOISING_NOTE : note + stepHint);
    this.findElement(".panes").hidden = this.findElement(".charts").hidden = !frames.length || !!comparison;
    this.findElement(".seed-comparison").hidden = !comparison;
    this.findElement(".transport").hidden = this.findElement(".noising").hidden = !frames.length;
    this.root.classList.toggle("is-comparing-seeds", !!comparison);
    this.root.classList.toggle("is-noising", this.#isNoising);
    this.findElement(".compare-seeds").ariaPressed = isComparing;
    for (const button of this.stepButtons) button.ariaPressed = Number(button.dataset.steps) === steps;
    if (comparison) this.#renderSeeds();
    if (frames.length) this.#renderPlayer();
  }

  updateAnimation() {
    const { frames, seed_comparison: comparison } = this.content;
    if (comparison) return this.explanation.redrawView();
    const frameDuration = this.#isNoising ? NOISING_FRAME_DURATION_MS : Math.min(PLAYBACK_DURATION_MS / frames.length, MAX_FRAME_DURATION_MS);
    if (!this.#isPlaying || performance.now() - this.#frameStartTime < frameDuration) return;
    const bitmaps = this.#getPaneLayers(1).map((layer) => this.images.requestBitmap(layer, MAX_SIDES.frames));
    if (bitmaps.every(Boolean)) this.moveSelection(1, true);
  }

  playView() {
    const isAtEnd = this.#isNoising || this.#frameIndex === this.content.frames.length - 1;
    this.#seekFrame(isAtEnd ? 0 : this.#frameIndex, this.#isNoising || !this.#isPlaying);
  }

  moveSelection(offset, shouldPlay = false) {
    if (this.#isNoising) this.#seekNoisingFrame(this.#noisingIndex + offset, shouldPlay);
    else this.#seekFrame(this.#frameIndex + offset, shouldPlay);
  }

  /** Plays the forward process, or returns to the run's last frame. */
  toggleNoising() {
    if (this.content.is_comparing_seeds) this.toggleSeedComparison();
    if (this.#isNoising) this.#seekFrame(Infinity, false);
    else if (this.content.frames.length) this.#seekNoisingFrame(0, true);
  }

  toggleSeedComparison() {
    this.explanation.sendCommand("set_seed_comparison", { enabled: !this.content.is_comparing_seeds });
  }

  get #isNoising() {
    return this.#noisingIndex !== null;
  }

  #seekFrame(index, shouldPlay) {
    const lastIndex = Math.max(0, this.content.frames.length - 1);
    [this.#frameIndex, this.#noisingIndex] = [clamp(index, 0, lastIndex), null];
    this.#setPlaying(shouldPlay && index < lastIndex);
  }

  #seekNoisingFrame(index, shouldPlay) {
    const lastIndex = this.content.noising_frames.length - 1;
    [this.#frameIndex, this.#noisingIndex] = [this.content.frames.length - 1, clamp(index, 0, lastIndex)];
    this.#setPlaying(shouldPlay && index < lastIndex);
  }

  #setPlaying(isPlaying) {
    [this.#isPlaying, this.#frameStartTime] = [isPlaying, performance.now()];
    this.explanation.redrawView();
  }

  /** The layer of each of `PANES`, `offset` frames after the displayed one. */
  #getPaneLayers(offset = 0) {
    const { frames, noising_frames: noisingFrames } = this.content;
    if (!this.#isNoising) return PANES.map((pane) => frames[this.#frameIndex + offset][pane]);
    const { noisy, result } = noisingFrames[this.#noisingIndex + offset];
    return [noisy, noisingFrames[0].noisy, result];
  }

  #renderPlayer() {
    const { frames, noising_frames: noisingFrames, noise_levels: levels, timestep_count: timestepCount } = this.content;
    const [frame, lastFrame] = [frames[this.#frameIndex], frames.at(-1)];
    const titles = this.#isNoising ? NOISING_TITLES : ["Noisy state", "Prediction", frame === lastFrame ? "Result" : "Result, if it stopped here"];
    this.#getPaneLayers().forEach((layer, index) => {
      const canvas = this.findElement(`canvas.${PANES[index]}`);
      this.images.drawLayer(canvas, layer, MAX_SIDES.frames);
      setText(canvas.nextElementSibling, titles[index]);
    });
    setText(this.findElement(".play"), this.#isPlaying && !this.#isNoising ? "Pause" : "Play");
    setText(this.findElement(".position"), `Step ${frame.step} of ${lastFrame.step}${frame.stage && ` · ${frame.stage}`}`);
    this.scrubber.max = frames.length - 1;
    setRangeValue(this.scrubber, this.#frameIndex);

    const { signal_scale: signal, noise_scale: noise } = noisingFrames[this.#noisingIndex ?? 0];
    this.noiseSlider.max = noisingFrames.length - 1;
    setRangeValue(this.noiseSlider, this.#noisingIndex ?? 0);
    setText(this.findElement(".formula"), (this.noiseSlider.ariaValueText = `${signal.toFixed(2)} × sample + ${noise.toFixed(2)} × noise`));
    this.findElement(".add-noise").ariaPressed = this.#isNoising;

    const timesteps = (this.#isNoising ? noisingFrames : frames).map(({ timestep }) => timestep);
    const index = this.#noisingIndex ?? this.#frameIndex;
    const curve = levels.map((level, levelIndex) => [levelIndex / (levels.length - 1), level]);
    const markers = timesteps.map((timestep) => 1 - (timestep ?? 0) / (timestepCount - 1)).map((x) => [x, levels[Math.round(x * (levels.length - 1))]]);
    drawChart(this.findElement(".schedule"), curve, markers, index, timesteps[index] === null ? "No noise" : `t = ${timesteps[index]}`);
    this.#renderScores();
  }

  #renderScores() {
    const { frames } = this.content;
    const scores = frames.map(({ psnr }) => psnr);
    this.findElement(".score").hidden = scores.includes(null);
    if (scores.includes(null)) return;
    setText(this.findElement(".score figcaption span"), this.explanation.state.task === "mural" ? "PSNR of this window alone" : "PSNR by step");
    const [min, max] = [Math.min(...scores), Math.max(...scores)];
    const [centre, range] = [(min + max) / 2, Math.max(max - min, MIN_PSNR_RANGE_DB)];
    const points = frames.map(({ step, psnr }) => [(step - 1) / (frames.at(-1).step - 1 || 1), 0.5 + (psnr - centre) / range]);
    drawChart(this.findElement(".score"), points, points, this.#frameIndex, `${scores[this.#frameIndex].toFixed(2)} dB`);
    this.root.querySelectorAll(".score .axis span").forEach((label, index) => setText(label, (centre + (0.5 - index) * range).toFixed(1)));
  }

  #renderSeeds() {
    const { seeds, images, std_heatmap: heatmap, max_std: maxStd } = this.content.seed_comparison;
    const index = Math.floor(performance.now() / SEED_DURATION_MS) % seeds.length;
    this.images.drawLayer(this.findElement("canvas.sample"), images[index]);
    this.images.drawLayer(this.findElement("canvas.heatmap"), heatmap);
    setText(this.findElement(".seed"), `Seed ${seeds[index]}`);
    setText(this.findElement(".scale"), `Spread, up to ${formatCount(maxStd, "level")} of 255`);
  }
}

/** Coordinates run from 0 to 1, with y upwards. A marker is a zero-length line with round caps. */
function drawChart(chart, curve, markers, currentIndex, label) {
  const formatPoint = ([x, y]) => `${x},${1 - y}`;
  const dots = markers.map((marker) => `M${formatPoint(marker)}h0`);
  const paths = { line: `M${curve.map(formatPoint).join("L")}`, dots: dots.join(""), current: dots[currentIndex] };
  for (const [name, path] of Object.entries(paths)) chart.querySelector(`.${name}`).setAttribute("d", path);
  setText(chart.querySelector("b"), label);
}
