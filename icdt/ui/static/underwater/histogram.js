// The result's histogram and its clipping warning.
import { findElement, findElements, setText } from "../shell/dom.js";

/**
 * @param {Element} root
 * @param {AnalysisState | null} analysis
 */
export function renderHistogram(root, analysis) {
  const channels = analysis?.histogram ?? [];
  // The square root keeps a subject visible beside the peak of open water.
  const maxHeight = Math.sqrt(Math.max(...channels.flat()));
  findElements(".histogram polygon", root).forEach((polygon, channel) => {
    const points = (channels[channel] ?? []).map((fraction, bin, bins) => `${bin / (bins.length - 1)},${1 - Math.sqrt(fraction) / maxHeight}`);
    polygon.setAttribute("points", `0,1 ${points.join(" ")} 1,1`);
  });
  const fraction = analysis?.clipped_fraction;
  setText(findElement(".clipping", root), fraction ? `${(100 * fraction).toFixed(1)}% newly clipped` : "");
  findElement(".histogram", root).classList.toggle("is-clipped", !!fraction);
}
