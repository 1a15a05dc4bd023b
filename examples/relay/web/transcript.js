// Draws what was said.

import { Card } from "./card.js";
import { element } from "./dom.js";
import { renderMarkdown } from "./markdown.js";

/** @typedef {import("./agentstream.js").Line} Line */

/** @type {Record<string, string>} */
const endings = {
  retries_exhausted: "The agent gave up after repeated errors.",
  budget_reached: "The session has reached its budget.",
  refusal: "The agent declined to go on.",
};

/** @type {Record<string, string>} */
const verdicts = { satisfied: "The outcome is met.", needs_revision: "The grader has asked for another attempt.", interrupted: "" };

/** @param {Pick<Line, "text" | "attachments">} message */
export function bubble({ text = "", attachments = [] }) {
  const files = attachments.map(({ name, kind, media_type = "", data }) =>
    data && media_type.startsWith("image/")
      ? element("img", { src: `data:${media_type};base64,${data}`, alt: name || "An attached image" })
      : element("span", { className: "file" }, name || `An attached ${kind ?? "file"}`));
  return element("div", { className: "user", dir: "auto" }, ...files, text);
}

/** The messages of some turns, in an element. */
export class Transcript {
  /** Users' messages, by id. @type {Map<string, HTMLElement>} */
  #said = new Map();
  /** Messages that the agent has begun and not finished, by id. @type {Map<string, {node: HTMLElement, text: string}>} */
  #drafts = new Map();
  /** Subagents, by thread. @type {Map<string, Card>} */
  #cards = new Map();
  #stopped = false;
  /** What the agent has finished saying, and has yet to be taken. @type {string[]} */
  #answer = [];

  /**
   * @param {Element} log
   * @param {import("./card.js").ReadThread} readThread
   */
  constructor(log, readThread) {
    this.log = log;
    this.readThread = readThread;
  }

  /** @param {string} id */
  has(id) {
    return this.#said.has(id);
  }

  takeAnswer() {
    return this.#answer.splice(0).join("\n");
  }

  /** @param {Line} line */
  show(line) {
    const { id = "", text = "", thread = "", result = "" } = line;
    switch (line.kind ?? line.type) {
      case "subagent_start":
      case "subagent_task":
        if (!this.#cards.has(thread)) this.#cards.set(thread, new Card(this.log, line, this.readThread, (log) => new Transcript(log, this.readThread)));
        return this.#cards.get(thread)?.wake();
      case "subagent_end":
      case "thread_interrupted":
      case "thread_terminated":
        return this.#cards.get(thread)?.rest(result === "end_turn" && !this.#stopped);
      case "verdict":
        return this.#note(verdicts[result] ?? "The outcome is not met.");
      case "outcome":
      case "user": // one that this tab has sent moves to its place in the log
        return void this.#said.set(id, this.log.appendChild(this.#said.get(id) ?? bubble(line)));
      case "delta":
      case "text":
      case "report":
        return this.#write(id, text, line.type === "text");
      case "discard": // it stays until it is known why
        return this.#drafts.get(id)?.node.classList.remove("writing");
      case "turn_start":
        return void (this.#stopped = false);
      case "interrupted":
        return void (this.#stopped = true);
      case "turn_end":
        return this.#end(line.stop_reason ?? "");
    }
  }

  /** @type {(id: string, text: string, final: boolean) => void} */
  #write(id, text, final) {
    if (!this.#drafts.has(id)) this.#dropDrafts();
    const draft = this.#drafts.get(id) ?? { node: this.log.appendChild(element("div", { className: "agent" })), text: "" };
    draft.text = final || !draft.node.classList.contains("writing") ? text : draft.text + text;
    draft.node.classList.toggle("writing", !final);
    draft.node.replaceChildren(...renderMarkdown(draft.text));
    this.#drafts.set(id, draft);
    if (final && this.#drafts.delete(id)) this.#answer.push(draft.node.innerText);
  }

  /** Removes the messages that will not be finished, or marks them if the user has stopped them. */
  #dropDrafts() {
    for (const [id, { node }] of this.#drafts) {
      if (node.classList.contains("writing")) continue;
      if (this.#stopped) node.classList.add("stopped");
      else node.remove();
      this.#drafts.delete(id);
    }
  }

  /** @param {string} reason */
  #end(reason) {
    this.#dropDrafts();
    for (const card of this.#cards.values()) card.rest(false);
    this.#note(this.#stopped ? "Stopped." : Object.hasOwn(endings, reason) && endings[reason]);
  }

  /** @param {string | false} text */
  #note(text) {
    if (text) this.#answer.push(this.log.appendChild(element("div", { className: "note" }, text)).innerText);
  }
}
