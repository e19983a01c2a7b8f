// The evidence photo's controls, and the dialog that aligns it by point pairs.
import { findElement, findElements, onFilesPicked, setText } from "../shell/dom.js";
import { PointPicker } from "./point_picker.js";

const PAIR_COUNT = 4;

export class EvidenceControls {
  #photoVersion = "";

  /** @param {import("./tab.js").MuralTab} tab */
  constructor(tab) {
    this.tab = tab;
    this.dialog = tab.findElement("dialog.alignment");
    this.pickers = findElements(".point-picker", this.dialog).map((root) => new PointPicker(root, PAIR_COUNT, () => this.#renderDialog()));
    const input = tab.findElement(".evidence [type=file]");
    onFilesPicked(input, (files) => tab.sendEdit("open_evidence", {}, { files }));
    tab.findElement(".evidence .add").onclick = () => input.click();
    tab.findElement(".evidence .remove").onclick = () => tab.sendEdit("remove_evidence");
    tab.findElement(".evidence .realign").onclick = () => this.#openDialog();
    findElement(".reset", this.dialog).onclick = () => this.pickers.forEach((picker) => picker.clearPoints());
    findElement(".align", this.dialog).onclick = () => {
      const [wallPoints, photoPoints] = this.pickers.map(({ points }) => points);
      tab.sendEdit("align_evidence", { point_pairs: wallPoints.map(([x, y], index) => [x, y, photoPoints[index][0], photoPoints[index][1]]) });
      this.dialog.close();
    };
  }

  get #photo() {
    const { photo, unaligned_photo: unalignedPhoto } = this.tab.state.evidence;
    return unalignedPhoto ?? photo;
  }

  /** The points are retained for the same photo, so that a rejected pair can be corrected. */
  #openDialog() {
    const { name, layer } = this.#photo;
    if (layer.version !== this.#photoVersion) for (const picker of this.pickers) picker.clearPoints();
    this.#photoVersion = layer.version;
    setText(findElement("h2", this.dialog), `Align ${name}`);
    this.dialog.showModal();
    [this.tab.state.before, layer].forEach((imageLayer, index) => this.pickers[index].setLayer(imageLayer));
    this.#renderDialog();
  }

  #renderDialog() {
    const [wallCount, photoCount] = this.pickers.map(({ points }) => points.length);
    const pairCount = Math.min(wallCount, photoCount);
    const nextStep = `Click point ${pairCount + 1} of ${PAIR_COUNT} ${wallCount > photoCount ? "in the photo, on the right" : "on the wall, on the left"}.`;
    setText(findElement(".next-step", this.dialog), pairCount < PAIR_COUNT ? nextStep : "Drag a point to correct it, or press Align.");
    findElement(".align", this.dialog).disabled = pairCount < PAIR_COUNT;
  }

  /** @param {EvidenceState} state */
  renderState({ unaligned_photo: unalignedPhoto, alignment_summary: summary }) {
    const { tab } = this;
    const photo = this.#photo;
    if (photo?.layer.version !== this.#photoVersion) this.dialog.close();
    for (const element of findElements(".evidence :is(.photo, .realign)", tab.root)) element.hidden = !photo;
    setText(tab.findElement(".evidence .add"), photo ? "Replace…" : "Add a photo of this wall…");
    tab.findElement(".evidence .realign").className = `realign ${unalignedPhoto ? "primary" : "outlined"}`;
    tab.renderImage(tab.findElement(".evidence img"), photo?.layer);
    setText(tab.findElement(".evidence b"), photo?.name ?? "");
    setText(tab.findElement(".evidence .photo .note"), unalignedPhoto ? "Not aligned, so not used." : summary);
  }
}
