// Commands are sent in order, and resent until the server responds. Each response is the whole state.
import { createId, sleep, sessionStore } from "./dom.js";

const RETRY_DELAY_MS = 700;
const HIDDEN_POLL_INTERVAL_MS = 60_000; // A browser has few connections to share among its tabs.

class RejectionError extends Error {}

/** Fires "change" when there is something to render, and "restart" when the server has restarted. */
export class Connection extends EventTarget {
  /** @type {{instance_id: string, revision: number, tabs: TabStates} | null} */
  state = null;
  isOnline = true;
  rejection = null; // why the last upload or command was rejected: {tab, text}
  #queue = sessionStore.get("commands", []);
  #isSending = false;
  #upload = null;
  #pollController = null;

  start() {
    document.addEventListener("visibilitychange", () => this.#pollController?.abort());
    this.#pollState();
    this.#flushQueue();
  }

  /**
   * Resolves to whether the server received the command. It replaces the last unsent command if
   * both have the same `coalesceKey`, as when a slider is dragged.
   * @template {keyof TabCommands} TabName
   * @template {keyof TabCommands[TabName]} Name
   * @param {TabName} tab
   * @param {Name} name
   * @param {TabCommands[TabName][Name]} [args]
   * @param {{files?: File[], coalesceKey?: string}} [options]
   * @returns {Promise<boolean>}
   */
  sendCommand(tab, name, args, { files, coalesceKey } = {}) {
    const lastCommand = this.#queue.at(-1);
    if (coalesceKey && lastCommand?.coalesceKey === coalesceKey && lastCommand.tab === tab && !lastCommand.isSent) this.#queue.pop().resolve?.(false);
    this.rejection = null;
    return new Promise((resolve) => {
      this.#queue.push({ id: createId(), tab, name, arguments: args, uploads: [], files, coalesceKey, resolve });
      this.#storeQueue();
      this.#flushQueue();
    });
  }

  getPendingCommands(tab) {
    return this.#queue.filter((command) => command.tab === tab);
  }

  /** The file that is being uploaded, with its `name` and the `fraction` sent. */
  getUpload(tab) {
    return this.#upload?.tab === tab ? this.#upload : null;
  }

  cancelUploads(tab) {
    for (const command of this.getPendingCommands(tab)) if (command.files && !command.isSent) this.#settleCommands([command], false);
    this.getUpload(tab)?.request.abort();
  }

  async #flushQueue() {
    if (this.#isSending) return;
    this.#isSending = true;
    while (this.#queue.length) {
      const nextUploadIndex = this.#queue.findIndex((command, index) => index && command.files);
      const batch = this.#queue.slice(0, nextUploadIndex < 0 ? undefined : nextUploadIndex);
      try {
        await this.#uploadFiles(batch[0]);
        if (batch[0] === this.#queue[0]) await this.#postCommands(batch.filter((command) => this.#queue.includes(command)));
      } catch (error) {
        if (error instanceof RejectionError) {
          this.rejection = { tab: batch[0].tab, text: error.message };
          this.#settleCommands(batch.slice(0, 1), false);
        } else await this.#handleDisconnect();
      }
    }
    this.#isSending = false;
  }

  async #uploadFiles(command) {
    for (const file of command.files?.slice(command.uploads.length) ?? []) {
      await file.slice(0, 1).arrayBuffer().catch(() => {
        throw new RejectionError(`${file.name} cannot be read. If it is a folder, open the files in it.`);
      });
      if (command !== this.#queue[0]) return;
      command.uploads.push(await this.#uploadFile(command.tab, file).finally(() => (this.#upload = null)));
    }
  }

  #uploadFile(tab, file) {
    const request = Object.assign(new XMLHttpRequest(), { responseType: "json" });
    const upload = (this.#upload = { tab, request, name: file.name, fraction: 0 });
    request.upload.onprogress = ({ loaded, total }) => {
      upload.fraction = loaded / total;
      this.#notifyChange();
    };
    return new Promise((resolve, reject) => {
      request.onerror = reject;
      request.onabort = resolve;
      request.onload = () => {
        if (request.status === 200) resolve(request.response.upload);
        else reject(new RejectionError(request.response?.detail ?? `${file.name} could not be sent.`));
      };
      request.open("PUT", `page/uploads?name=${encodeURIComponent(file.name)}`);
      request.send(file);
      this.#notifyChange();
    });
  }

  async #postCommands(batch) {
    for (const command of batch) command.isSent = true;
    const body = JSON.stringify(batch, (key, value) => (key === "files" ? undefined : value));
    this.#acceptState(await this.#fetchJson("page/commands", { method: "POST", body, headers: { "Content-Type": "application/json" } }));
    this.#settleCommands(batch, true);
  }

  async #pollState() {
    for (;;) {
      const { signal } = (this.#pollController = new AbortController());
      const isLongPoll = this.state && this.isOnline && !document.hidden;
      const after = isLongPoll ? `${this.state.instance_id}-${this.state.revision}` : "";
      try {
        this.#acceptState(await this.#fetchJson(`page/state?after=${after}`, { signal }));
        this.#notifyChange();
        if (document.hidden) {
          const hasJob = Object.values(this.state.tabs).some((tab) => tab.job);
          await Promise.race([sleep(hasJob ? RETRY_DELAY_MS : HIDDEN_POLL_INTERVAL_MS), new Promise((resolve) => (signal.onabort = resolve))]);
        }
      } catch {
        if (!signal.aborted) await this.#handleDisconnect();
      }
    }
  }

  async #fetchJson(url, options) {
    const response = await fetch(url, options);
    if (response.status === 401) location.reload(); // to the login
    if (response.status === 422) throw new RejectionError("The app did not understand this page: reload it.");
    if (!response.ok) throw new Error(response.statusText);
    return response.json();
  }

  #acceptState(state) {
    const hasRestarted = this.state && state.instance_id !== this.state.instance_id;
    if (!this.state || hasRestarted || state.revision >= this.state.revision) this.state = state;
    this.isOnline = true;
    if (hasRestarted) this.dispatchEvent(new Event("restart"));
  }

  #settleCommands(commands, wasDelivered) {
    this.#queue = this.#queue.filter((command) => !commands.includes(command));
    for (const command of commands) command.resolve?.(wasDelivered);
    this.#storeQueue();
  }

  #handleDisconnect() {
    this.isOnline = false;
    this.#notifyChange();
    return sleep(RETRY_DELAY_MS);
  }

  #storeQueue() {
    const storable = this.#queue.filter((command) => !command.files);
    sessionStore.set("commands", storable.map((command) => ({ ...command, isSent: true })));
    this.#notifyChange();
  }

  #notifyChange() {
    this.dispatchEvent(new Event("change"));
  }
}
