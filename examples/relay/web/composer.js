// The draft, and the messages that have yet to be accepted. Both outlive a reload of the tab.

import { explain, report, set } from "./activity.js";
import { RelayError } from "./agentstream.js";
import { button, byId, element } from "./dom.js";
import { scrollToEnd } from "./scroll.js";
import { bubble } from "./transcript.js";

/**
 * @typedef {{text: string, attachments: import("./agentstream.js").Attachment[]}} Draft
 * @typedef {Draft & {id: string, firstTried?: number, problem?: string, logged?: boolean}} Outgoing With no `problem`, it is being sent.
 */

const maxAttached = 5 * 2 ** 20; // the relay's default
const attachable = /^(image\/(png|jpeg|gif|webp)|application\/(pdf|json)|text\/.*|)$/;
const field = /** @type {HTMLTextAreaElement} */ (byId("message"));
const picker = /** @type {HTMLInputElement} */ (byId("files"));
/** @type {{draft: Draft, outbox: Outgoing[]}} */
const state = JSON.parse(sessionStorage.getItem("composer") ?? "null") ?? history.state ?? { draft: { attachments: [] }, outbox: [] };
const { draft, outbox } = state;
draft.text = sessionStorage.getItem("text") ?? "";
/** @type {{mayBegin: () => boolean, deliver: (message: Outgoing) => Promise<void>}} */
let app;

/** @param {typeof app} given */
export function start(given) {
  app = given;
  draw();
  for (const message of outbox) if (!message.problem) deliver(message);
}

/** Sends a message, and reports whether it has begun to. @param {Draft} message */
export function submit({ text, attachments }) {
  field.focus();
  if ((!text.trim() && !attachments.length) || !app.mayBegin()) return false;
  const message = { text: text.replace(/^\s*\n/, "").trimEnd(), attachments, id: crypto.getRandomValues(new Uint32Array(4)).join("-") };
  outbox.push(message);
  deliver(message);
  return true;
}

/** Hides a message that the log has shown before its POST was answered. @param {string | undefined} text */
export function logged(text) {
  const message = outbox.find((each) => !each.problem && !each.logged && each.text === text);
  if (message && (message.logged = true)) draw();
}

/** Takes every unsent message back into the draft. */
export function recall() {
  for (const message of [...outbox].reverse()) edit(message);
}

/** @param {Outgoing} message */
async function deliver(message) {
  message.problem = undefined;
  const delivery = app.deliver({ ...message });
  message.firstTried ??= Date.now();
  report();
  draw();
  scrollToEnd();
  try {
    await delivery;
    remove(message);
  } catch (error) {
    // It is the user's choice to try again, so the relay is not asked whether that is safe.
    Object.assign(message, { problem: explain(error), logged: false, firstTried: undefined });
    if (error instanceof RelayError && error.code === "stopped") message.id += "+"; // the relay would refuse it again
  }
  draw();
}

/** @param {Outgoing} message */
function remove(message) {
  if (outbox.includes(message)) outbox.splice(outbox.indexOf(message), 1);
}

/** @param {Outgoing} message */
function edit(message) {
  remove(message);
  draft.text = [message.text, draft.text].filter(Boolean).join("\n");
  draft.attachments.unshift(...message.attachments);
  draw();
  field.focus();
}

function draw() {
  if (field.value !== draft.text) field.value = draft.text;
  byId("attached").replaceChildren(...draft.attachments.map((file, i) =>
    Object.assign(button(`${file.name} ✕`, () => (draft.attachments.splice(i, 1), draw(), field.focus())), { ariaLabel: `Remove ${file.name}` })));
  byId("outbox").replaceChildren(...outbox.filter((message) => !message.logged).flatMap((message) => [
    bubble(message),
    ...(message.problem
      ? [element("div", { className: "unsent", role: "alert" }, message.problem, button("Try again", () => (field.focus(), app.mayBegin() && deliver(message))), button("Edit", () => edit(message)))]
      : []),
  ]));
  set({ sending: outbox.some((message) => !message.problem) });
  save();
}

function save() {
  sessionStorage.setItem("text", draft.text);
  try {
    sessionStorage.setItem("composer", JSON.stringify(state));
    if (history.state) history.replaceState(null, "");
  } catch {
    // The attachments do not fit. The tab's history has more room.
    sessionStorage.removeItem("composer");
    history.replaceState(state, "");
  }
}

/** @param {File[]} files */
async function attach(files) {
  report();
  for (const file of files) {
    const attached = draft.attachments.reduce((sum, { data = "" }) => sum + data.length * 0.75, 0);
    const problem = !attachable.test(file.type) ? "cannot be attached: the agent takes images, PDFs and text."
      : attached + file.size > maxAttached && "is too large: attachments may be 5 MiB in all.";
    if (problem) {
      report(`${file.name} ${problem}`);
      continue;
    }
    draft.attachments.push({ name: file.name, media_type: file.type || "text/plain", data: (await file.bytes()).toBase64() });
    draw();
  }
  field.focus();
}

byId("composer").onsubmit = (event) => {
  event.preventDefault();
  if (!submit(draft)) return;
  Object.assign(draft, { text: "", attachments: [] });
  draw();
};
field.oninput = () => sessionStorage.setItem("text", (draft.text = field.value));
field.onkeydown = (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  field.form?.requestSubmit();
};
field.onpaste = (event) => attach([...(event.clipboardData?.files ?? [])]);
byId("attach").onclick = () => picker.click();
picker.onchange = () => (attach([...(picker.files ?? [])]), (picker.value = ""));
