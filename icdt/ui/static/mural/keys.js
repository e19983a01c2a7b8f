// The mural tab's keyboard shortcuts. keys.html lists them for the user.

const TOOL_KEYS = { m: "brush", e: "eraser", o: "lasso", k: "pick", v: "move", g: "pen", i: "dropper", x: "clone" };
const ACTION_KEYS = { n: "next", p: "previous", y: "accept", r: "retry", t: "tone", l: "skip", escape: "unfocus" };

/** @param {import("./tab.js").MuralTab} tab */
export function bindShortcuts(tab) {
  const { tools, regionList, viewer } = tab;
  const dialog = tab.findElement("dialog.keys");
  tab.findElement(".show-keys").onclick = () => dialog.showModal();
  const plainHandlers = {
    "[": () => tools.stepSize(-1),
    "]": () => tools.stepSize(1),
    "?": () => dialog.showModal(),
    h: () => tab.setMarksHidden(!tab.overlay.isHidden),
    c: () => regionList.selectNextCandidate(),
  };
  for (const [key, tool] of Object.entries(TOOL_KEYS)) plainHandlers[key] = () => tools.selectTool(tool);
  for (const [key, action] of Object.entries(ACTION_KEYS)) plainHandlers[key] = (event) => event.repeat || regionList.runAction(action);
  const controlHandlers = { z: (event) => tab.sendEdit(event.shiftKey ? "redo_edit" : "undo_edit"), y: () => tab.sendEdit("redo_edit") };

  addEventListener("keydown", (event) => {
    const handler = (event.metaKey || (event.ctrlKey && !event.altKey) ? controlHandlers : plainHandlers)[event.key.toLowerCase()];
    if (!handler || tab.findElement("dialog[open]") || !viewer.acceptsKey(event)) return;
    event.preventDefault();
    handler(event);
  });
}
