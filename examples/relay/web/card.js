// A subagent's card, which opens to show its work.

import { explain } from "./activity.js";
import { element } from "./dom.js";

/**
 * @typedef {import("./agentstream.js").Line} Line
 * @typedef {(thread: string, options: {cursor: string, follow: boolean, signal: AbortSignal}) => AsyncIterable<Line>} ReadThread
 */

/** It holds a connection only while it is open and its subagent works, since a browser has just six for a site. */
export class Card {
  #state = element("span", { className: "state" });
  #work = element("div", {});
  #problem = element("div", { className: "note" });
  #reading = new AbortController();
  #cursor = "";
  #said = "";
  #node;
  #lines;
  #transcript;

  /**
   * @param {Element} log
   * @param {Line} line
   * @param {ReadThread} readThread
   * @param {(log: Element) => {show(line: Line): void}} newTranscript
   */
  constructor(log, { thread = "", name }, readThread, newTranscript) {
    const summary = element("summary", {}, element("bdi", {}, name || "Subagent"), this.#state);
    this.#node = log.appendChild(element("details", { className: "card", ontoggle: () => this.#read() }, summary, this.#work));
    this.#transcript = newTranscript(this.#work);
    this.#lines = (/** @type {AbortSignal} */ signal) => readThread(thread, { cursor: this.#cursor, follow: this.#working, signal });
  }

  get #working() {
    return this.#node.classList.contains("working");
  }

  wake() {
    if (!this.#working) this.#change(true, "Working…");
  }

  /** @param {boolean} done */
  rest(done) {
    if (this.#working) this.#change(false, done ? "Done" : "Stopped");
  }

  /** @type {(working: boolean, state: string) => void} */
  #change(working, state) {
    this.#node.classList.toggle("working", working);
    this.#state.textContent = state;
    this.#read();
  }

  /** Goes on from where the last read ended. */
  async #read() {
    this.#reading.abort();
    if (!this.#node.open) return;
    const { signal } = (this.#reading = new AbortController());
    this.#problem.remove();
    try {
      for await (const line of this.#lines(signal)) {
        this.#cursor = line.cursor ?? this.#cursor;
        if (line.kind === "tool_use") this.#work.append(element("div", { className: "note" }, `Uses ${line.label}`));
        if (line.kind !== "report" || line.text !== this.#said) this.#transcript.show(line); // a report often repeats
        if (line.type === "text") this.#said = line.text ?? "";
      }
    } catch (error) {
      if (!signal.aborted) this.#work.appendChild(this.#problem).textContent = explain(error);
    }
  }
}
