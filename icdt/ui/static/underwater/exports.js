// The export options and the download buttons.
import { setText } from "../shell/dom.js";
import { NumberInput } from "../shell/number_input.js";
import { hasFlag } from "./filmstrip.js";

const EXPORT_PRESETS = {
  source: { format: null, before_after: false },
  jpeg: { format: "jpeg", before_after: false },
  pair: { format: "jpeg", before_after: true },
  cube: { format: "cube", before_after: false },
};

export class ExportControls {
  /** @type {import("./tab.js").UnderwaterTab} */
  #tab;
  #form;
  #longEdgeInput;
  #longEdge = null; // the last valid value

  constructor(tab) {
    this.#tab = tab;
    this.#form = tab.findElement(".export form");
    const { kind, longEdge: longEdgeInput, omitLocation } = this.#form.elements;
    const submitOptions = (longEdge) => {
      this.#longEdge = longEdge;
      tab.sendCommand("set_export_options", { ...EXPORT_PRESETS[kind.value], long_edge: longEdge, location: !omitLocation.checked });
    };
    this.#longEdgeInput = new NumberInput(tab, longEdgeInput, "Long edge", submitOptions);
    this.#form.onsubmit = (event) => event.preventDefault();
    this.#form.onchange = ({ target }) => target !== longEdgeInput && submitOptions(this.#longEdge);
    tab.findElement(".download").onclick = () => this.#tab.requestDownload("download_result");
    tab.findElement(".download-all").onclick = () => this.#tab.requestDownload("download_result", { all_items: true });
  }

  /** @param {ExportOptionsState} options Overwrites the controls, so no command may be pending. */
  renderOptions({ format, long_edge: longEdge, location, before_after: isPair }) {
    const { kind, longEdge: longEdgeInput, omitLocation } = this.#form.elements;
    kind.value = isPair ? "pair" : (format ?? "source");
    this.#longEdgeInput.setValue((this.#longEdge = longEdge));
    omitLocation.checked = !location;
    const isLut = (longEdgeInput.disabled = omitLocation.disabled = format === "cube");
    const labels = [this.#form.querySelector(":checked + span").textContent, !isLut && longEdge && `${longEdge} px`, !isLut && !location && "no location"];
    setText(this.#tab.findElement(".export .note"), labels.filter(Boolean).join(" · "));
  }

  /** @param {UnderwaterState} state */
  renderState({ items, job, export: options, is_current: isCurrent, is_paused: isPaused }, isUploading) {
    const [downloadButton, downloadAllButton] = [".download", ".download-all"].map((selector) => this.#tab.findElement(selector));
    const hasManyItems = items.length > 1;
    const description = options.format === "cube" ? "the LUT" : options.before_after ? "the pair" : options.long_edge ? `at ${options.long_edge} px` : "full size";
    setText(downloadButton.lastChild, `Download ${hasManyItems ? "this one" : description}`);
    Object.assign(downloadButton, { hidden: isPaused, disabled: !isCurrent || !!job });
    const exportItems = items.filter((item) => !hasFlag(item, "rejected") && !hasFlag(item, "failed"));
    const exportCount = exportItems.length;
    setText(downloadAllButton, isUploading || exportItems.some((item) => hasFlag(item, "unread")) ? "All" : `All ${exportCount}`);
    Object.assign(downloadAllButton, { hidden: !hasManyItems, disabled: !exportCount || !!job || isUploading, title: "Download a zip of all that are not rejected" });
  }
}
