// The entry point: it switches tabs, accepts dropped files and renders each state.
import { MuralTab } from "../mural/tab.js";
import { Explanation } from "../presentation/explanation.js";
import { Slideshow } from "../presentation/slideshow.js";
import { UnderwaterTab } from "../underwater/tab.js";
import { Connection } from "./connection.js";
import { findElement, findElements, sessionStore, setText } from "./dom.js";
import { deferSliderTouches } from "./slider_touch.js";

const NOTICE_DURATION_MS = 12_000;

const connection = new Connection();
const tabs = { underwater: new UnderwaterTab(connection), mural: new MuralTab(connection) };
const tabButtons = findElements("[role=tab]");
const getTabName = (button) => button.getAttribute("aria-controls");
/** @type {EditorName} */
let activeTab = sessionStore.get("tab") === "mural" ? "mural" : "underwater";
let notice = "";
const explanation = new Explanation(connection);
const slideshow = new Slideshow(connection, explanation, () => activeTab);

function renderPage() {
  document.body.dataset.tab = activeTab;
  for (const button of tabButtons) button.ariaSelected = getTabName(button) === activeTab;
  if (connection.state) slideshow.render(connection.state.tabs.presentation);
  for (const [name, tab] of Object.entries(tabs)) {
    tab.root.hidden = name !== activeTab || slideshow.isActive;
    if (connection.state) tab.applyState(connection.state.tabs[name]);
  }
  if (slideshow.isActive) explanation.render("presentation");
  else if (connection.state) explanation.render(activeTab, tabs[activeTab].findElement(".workspace"));
  for (const video of findElements(".tab[hidden] video, .workspace[inert] > .viewer > video")) video.pause();
  const banner = connection.isOnline ? notice : "icdt cannot be reached. What you do is kept, and is sent when it is back.";
  setText(findElement("#banner"), banner);
  findElement("#banner").hidden = !banner;
}

function selectTab(name) {
  sessionStore.set("tab", (activeTab = name));
  renderPage();
}

let isRenderScheduled = false;
connection.addEventListener("change", () => {
  if (isRenderScheduled) return;
  isRenderScheduled = true;
  queueMicrotask(() => {
    isRenderScheduled = false;
    renderPage();
  });
});

connection.addEventListener("restart", () => {
  notice = "icdt has restarted. Mural work is kept. Open your dive files again to get their settings back.";
  setTimeout(() => {
    notice = "";
    renderPage();
  }, NOTICE_DURATION_MS);
});

for (const button of tabButtons) button.onclick = () => selectTab(getTabName(button));
findElement("#open").onclick = () => tabs[activeTab].pickFiles();

findElement("#theme").onclick = () => {
  const { dataset } = document.documentElement;
  localStorage.setItem("icdt-theme", (dataset.theme = dataset.theme === "dark" ? "light" : "dark"));
};

findElement("#log-out")?.addEventListener("click", async () => {
  const hasQueuedEdits = (tab) => connection.getPendingCommands(tab).some(({ name }) => !["initialise_tab", "set_visible_range"].includes(name));
  const { underwater, mural } = connection.state?.tabs ?? {};
  const edits = [
    (mural?.has_unsaved_changes || hasQueuedEdits("mural")) && "mural work that is not saved as a project",
    (underwater?.has_unsaved_changes || hasQueuedEdits("underwater")) && "settings or rejects for dive files",
  ].filter(Boolean);
  if (edits.length && !confirm(`You have ${edits.join(", and ")}. Discard and log out?`)) return;
  await fetch("page/discard-documents", { method: "POST" });
  sessionStorage.clear();
  location.assign("logout");
});

// An upload in progress is the only thing that a reload would lose.
addEventListener("beforeunload", (event) => {
  if (Object.keys(tabs).some((name) => connection.getUpload(name))) event.preventDefault();
});

const hasFiles = (event) => event.dataTransfer.types.includes("Files");
addEventListener("dragover", (event) => {
  if (!hasFiles(event)) return;
  event.preventDefault();
  setText(findElement("#drop p"), tabs[activeTab].dropHint);
  findElement("#drop").hidden = false;
});
addEventListener("dragleave", (event) => event.relatedTarget || (findElement("#drop").hidden = true));
addEventListener("drop", (event) => {
  if (!hasFiles(event)) return;
  event.preventDefault();
  findElement("#drop").hidden = true;
  const files = [...event.dataTransfer.files];
  if (slideshow.isActive) slideshow.stop();
  if (files.some((file) => file.name.toLowerCase().endsWith(".icdt"))) selectTab("mural");
  if (files.length) tabs[activeTab].openFiles(files);
});

document.addEventListener("visibilitychange", () => {
  if (document.hidden) for (const video of findElements(".tab video")) video.pause();
});

deferSliderTouches();
renderPage();
connection.start();
