// Connects the page to the relay.

import { read, RelayError, send } from "./agentstream.js";
import { countCut } from "./controls.js";
import { byId } from "./dom.js";
import { clear, note, setActivity, show } from "./view.js";

const endpoint = "/api/agent-proxy";
const composer = /** @type {HTMLFormElement} */ (byId("composer"));
const message = /** @type {HTMLTextAreaElement} */ (byId("message"));
let hasSession = false;
/** @type {AbortController | undefined} */
let reading;

/** Sends a message and shows its turn, or with none shows the conversation so far. @param {string} [text] */
async function follow(text) {
  reading?.abort();
  const { signal } = (reading = new AbortController());
  let heard = false;
  setBusy(true);
  try {
    if (text) setActivity("Sending…");
    if (text && !hasSession) await createSession();
    const body = text ? { message: text } : undefined;
    for await (const line of read(endpoint, { body, signal, onResume: (reason) => reason === "cut" && countCut() })) {
      heard = hasSession = true;
      show(line, (id, allow) => send(endpoint, { confirm: { id, allow } }));
    }
  } catch (error) {
    if (signal.aborted) return;
    if (text && !heard) message.value ||= text;
    if (error instanceof RelayError && [401, 404].includes(error.status)) hasSession = false;
    if (text || hasSession || !(error instanceof RelayError) || error.status >= 500) report(error);
    setActivity("");
  }
  reading = undefined;
  setBusy(false);
}

async function createSession() {
  const res = await fetch("/api/session", { method: "POST" });
  if (!res.ok) throw new Error(await res.text());
  hasSession = true;
}

/** @param {boolean} busy */
function setBusy(busy) {
  byId("send").hidden = busy;
  byId("stop").hidden = !busy;
  byId("welcome").hidden = busy || byId("log").hasChildNodes();
}

/** @param {unknown} error */
function report(error) {
  const advice = error instanceof RelayError && (error.retryable || error.code === "send_unknown") ? " Reload to catch up." : "";
  note(`${error instanceof Error ? error.message : error}${advice}`, "error");
}

composer.onsubmit = (event) => {
  event.preventDefault();
  const text = message.value.trim();
  if (!text || reading) return;
  message.value = "";
  follow(text);
};
message.onkeydown = (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  composer.requestSubmit();
};
byId("suggestion").onclick = () => follow(byId("suggestion").textContent ?? "");
byId("stop").onclick = () => send(endpoint, { interrupt: true }).catch(report);
byId("new").onclick = async () => {
  try {
    // Leaving does not stop the agent, and nobody could come back to this session.
    if (reading && hasSession) await send(endpoint, { interrupt: true });
    await createSession();
    reading?.abort();
    reading = undefined;
    clear();
    setBusy(false);
    message.focus();
  } catch (error) {
    report(error);
  }
};

follow();
