// Shows what is going on now: the banner, the approvals and any problem.

import { RelayError } from "./agentstream.js";
import { byId, moveFocusFrom } from "./dom.js";
import { scrollToEnd } from "./scroll.js";

/** @typedef {import("./agentstream.js").Line} Line */

/** What is not part of the turn. Each is set by whoever knows of it. */
const conditions = { reconnecting: false, down: false, dropped: false, sending: false, stopping: false };
/** What the agent is doing, or "" between turns. */
let doing = "";
/** The calls that have no result, by id. @type {Map<string, {label: string, thread?: string, prompt?: Element}>} */
const calls = new Map();
let finishedCalls = 0;

/** @param {Partial<typeof conditions>} changes */
export function set(changes) {
  Object.assign(conditions, changes);
  draw();
}

export const isBusy = () => !!doing || conditions.sending;
export const awaitsApproval = () => [...calls.values()].some((call) => call.prompt);

/** A message has been accepted, and its turn has yet to show. */
export function expectTurn() {
  doing ||= "Waiting for the agent…";
  draw();
}

export function clear() {
  calls.clear();
  moveFocusFrom(byId("actions"));
  byId("actions").replaceChildren();
  [doing, finishedCalls, conditions.stopping] = ["", 0, false];
  draw();
}

/**
 * @param {Line} line
 * @param {(id: string, allow: boolean) => Promise<unknown>} confirm
 */
export function show(line, confirm) {
  const { id = "", label = "", thread, tool_use_id: callID = "" } = line;
  const kind = line.kind ?? line.type;
  if (kind === "turn_end" || kind === "interrupted") return clear();
  if (kind === "upstream_down" || kind === "upstream_up") return set({ down: kind === "upstream_down" });
  if (kind === "turn_start" || kind === "text") doing = "Working…";
  if (kind === "thinking") doing = "Thinking…";
  if (kind === "delta") doing = "Writing…";
  if (kind === "session_error") doing = line.message ?? "";
  if (kind === "tool_use" || kind === "custom_tool") calls.set(id, { label, thread });
  if (kind === "confirm") calls.set(id, { label, thread, prompt: ask(line, confirm) });
  if (kind === "subagent_task") doing = "Waiting for subagents…";
  if (kind === "evaluating") doing = "Checking the outcome…";
  if (kind === "subagent_end" || kind === "thread_interrupted" || kind === "thread_terminated") {
    for (const [id, call] of calls) if (call.thread === thread) (dismiss(call), calls.delete(id));
  }
  const call = calls.get(callID);
  if (call) {
    dismiss(call);
    if (kind === "tool_result") finishedCalls++;
    if (kind === "tool_result" || !line.ok) calls.delete(callID);
    doing = "Working…";
  }
  draw();
}

/** @param {{prompt?: Element}} call */
function dismiss(call) {
  moveFocusFrom(call.prompt);
  call.prompt?.remove();
  call.prompt = undefined;
}

function describe() {
  if (conditions.reconnecting) return "The connection is lost. Reconnecting…";
  if (conditions.dropped) return "The upstream is down. What is missed will be recovered…";
  if (conditions.down) return "The agent's service is not answering. Trying again…";
  if (conditions.stopping && isBusy()) return "Stopping…";
  if (awaitsApproval()) return "Waiting for your approval";
  if (calls.size) return `Using ${[...calls.values()].map((call) => call.label).join(", ")}`;
  return doing || (conditions.sending ? "Sending…" : "");
}

function draw() {
  const text = describe();
  byId("banner").hidden = !text;
  byId("banner").classList.toggle("trouble", conditions.reconnecting || conditions.dropped || conditions.down);
  if (byId("activity").textContent !== text) byId("activity").textContent = text;
  byId("tally").textContent = finishedCalls ? `${finishedCalls} tool call${finishedCalls > 1 ? "s" : ""}` : "";
  byId("review").hidden = !awaitsApproval();
  byId("stop").hidden = !isBusy();
  byId("stop").toggleAttribute("disabled", conditions.stopping);
}

export function pointToApproval() {
  scrollToEnd();
  byId("actions").querySelector("section")?.focus();
}
byId("review").onclick = pointToApproval;

/** @type {(line: Line, confirm: (id: string, allow: boolean) => Promise<unknown>) => Element} */
function ask({ id = "", label = "", input }, confirm) {
  const template = /** @type {HTMLTemplateElement} */ (byId("approval"));
  const prompt = document.importNode(template.content, true).children[0];
  prompt.querySelector("code")?.append(label);
  prompt.querySelector("pre")?.append(JSON.stringify(input ?? {}, null, 2));
  const buttons = prompt.querySelectorAll("button");
  for (const button of buttons) {
    button.onclick = () => {
      buttons.forEach((each) => (each.disabled = true));
      byId("message").focus();
      report();
      confirm(id, button.value === "allow").catch((error) => {
        if (prompt.isConnected) report(error); // if not, another tab has answered
        buttons.forEach((each) => (each.disabled = false));
      });
    };
  }
  return byId("actions").appendChild(prompt);
}

/** @type {Record<string, string>} */
const advice = {
  send_unknown: "The server could not be reached, so that may not have gone through.",
  rejected: "The agent cannot take that now.",
  stopped: "Stopped before it was sent.",
  rate_limited: "The agent's service is busy. Try again in a moment.",
};

/** Words an error for people. @param {unknown} error */
export function explain(error) {
  if (typeof error === "string") return error;
  if (!(error instanceof RelayError)) return "The server could not be reached.";
  if (error.code === "bad_request" || error.code === "refused") return error.message;
  if (error.status === 413) return "That is too large to send.";
  return advice[error.code] ?? (error.retryable ? "The agent's service is not answering. Try again in a moment." : "Something went wrong on the server.");
}

/** Shows a problem, or with none clears the last. @param {unknown} [error] */
export function report(error) {
  byId("problem").textContent = error ? explain(error) : "";
}
