// Draws a relay's lines.

import { byId } from "./dom.js";
import { renderMarkdown } from "./markdown.js";

/** @typedef {import("./agentstream.js").Line} Line */

/** Messages that are being written, by id. @type {Map<string, {node: HTMLElement, text: string}>} */
const drafts = new Map();
/** Approval prompts, by call id. @type {Map<string, Element>} */
const prompts = new Map();
/** The labels of running tools, by call id. @type {Map<string, string>} */
const tools = new Map();
let finishedTools = 0;

/** @type {Record<string, string>} */
const endings = {
  retries_exhausted: "The agent gave up after repeated errors.",
  budget_reached: "The session has reached its budget.",
  refusal: "The agent declined to go on.",
  terminated: "This session has ended.",
};

/**
 * @param {Line} line
 * @param {(id: string, allow: boolean) => Promise<void>} confirm
 */
export function show(line, confirm) {
  const { id = "", text = "", label = "" } = line;
  switch (line.type === "status" || line.type === "action" ? line.kind : line.type) {
    case "user":
      finishedTools = 0;
      add("user").textContent = text;
      return setActivity("Working…");
    case "delta":
    case "text":
      return write(id, text, line.type === "text");
    case "discard":
      drafts.get(id)?.node.remove();
      return drafts.delete(id);
    case "thinking":
      return setActivity("Thinking…");
    case "tool_use":
    case "custom_tool":
      tools.set(id, label);
      return showTools();
    case "confirm":
      tools.set(id, label);
      return ask(line, confirm);
    case "tool_result":
      if (tools.delete(line.tool_use_id ?? "")) finishedTools++;
    // falls through
    case "answered":
      prompts.get(line.tool_use_id ?? "")?.remove();
      prompts.delete(line.tool_use_id ?? "");
      return showTools();
    case "session_error":
      return setActivity(line.message ?? "");
    case "interrupted":
      note("Stopped.");
      return clearWork();
    case "done":
      if (Object.hasOwn(endings, line.stop_reason ?? "")) note(endings[line.stop_reason ?? ""]);
      return clearWork();
  }
}

/** @param {string} text */
export function note(text, className = "") {
  add(`note ${className}`).textContent = text;
}

/** @param {string} text The banner is hidden when it is empty. */
export function setActivity(text) {
  byId("banner").hidden = !text;
  byId("activity").textContent = text;
  byId("tally").textContent = finishedTools ? `${finishedTools} tool call${finishedTools > 1 ? "s" : ""}` : "";
}

export function clear() {
  byId("log").replaceChildren();
  drafts.clear();
  finishedTools = 0;
  clearWork();
}

function clearWork() {
  byId("actions").replaceChildren();
  prompts.clear();
  tools.clear();
  setActivity("");
}

function showTools() {
  if (prompts.size) setActivity("Waiting for your approval");
  else setActivity(tools.size ? `Using ${[...tools.values()].join(", ")}` : "Working…");
}

/** @param {string} className */
function add(className) {
  byId("welcome").hidden = true;
  return byId("log").appendChild(Object.assign(document.createElement("div"), { className }));
}

/** @type {(id: string, text: string, final: boolean) => void} */
function write(id, text, final) {
  const draft = drafts.get(id) ?? { node: add("agent"), text: "" };
  draft.text = final ? text : draft.text + text;
  draft.node.classList.toggle("writing", !final);
  draft.node.replaceChildren(...renderMarkdown(draft.text));
  if (final) drafts.delete(id);
  else drafts.set(id, draft);
  setActivity(final ? "Working…" : "Writing…");
}

/** @type {(line: Line, confirm: (id: string, allow: boolean) => Promise<void>) => void} */
function ask({ id = "", label = "", input }, confirm) {
  const template = /** @type {HTMLTemplateElement} */ (byId("approval"));
  const prompt = document.importNode(template.content, true).children[0];
  prompt.querySelector("code")?.append(label);
  prompt.querySelector("pre")?.append(JSON.stringify(input ?? {}, null, 2));
  const buttons = prompt.querySelectorAll("button");
  for (const button of buttons) {
    button.onclick = () => {
      buttons.forEach((each) => (each.disabled = true));
      confirm(id, button.value === "allow").catch((error) => {
        note(error.message, "error");
        buttons.forEach((each) => (each.disabled = false));
      });
    };
  }
  prompts.set(id, byId("actions").appendChild(prompt));
  showTools();
}

// Stay at the bottom, unless the reader has scrolled up.
const scroller = byId("scroller");
let following = true;
let lastTop = 0;
scroller.addEventListener("scroll", () => {
  if (scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 40) following = true;
  else if (scroller.scrollTop < lastTop) following = false;
  lastTop = scroller.scrollTop;
});
const follower = new ResizeObserver(() => following && scroller.scrollTo(0, scroller.scrollHeight));
for (const id of ["scroller", "log", "actions"]) follower.observe(byId(id));
