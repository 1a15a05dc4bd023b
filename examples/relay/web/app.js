// Connects the page to the relay. One read follows the conversation, whichever tab sends.

import * as activity from "./activity.js";
import { read, RelayError, send } from "./agentstream.js";
import * as composer from "./composer.js";
import { refreshControls } from "./controls.js";
import { byId, moveFocusFrom } from "./dom.js";
import { keepingPlace, scrollToEnd } from "./scroll.js";
import { Transcript } from "./transcript.js";

const endpoint = "/api/agent-proxy";
const turns = 10;
const otherTabs = new BroadcastChannel("conversation");
/** Ends all that belongs to the conversation on show. */
let conversation = new AbortController();
/** Ends a Stop that has yet to get through when its turn ends, so that it cannot stop the next. */
let stopping = new AbortController();
/** @type {import("./card.js").ReadThread} */
const readThread = (thread, options) => read(endpoint, { ...options, thread, signal: AbortSignal.any([options.signal, conversation.signal]) });
let transcript = new Transcript(byId("log"), readThread);
/** Where the turns on show begin, if there are earlier ones. */
let before = "";

async function follow() {
  conversation.abort();
  const { signal } = (conversation = new AbortController());
  transcript = new Transcript(byId("log"), readThread);
  byId("log").replaceChildren();
  byId("announcer").replaceChildren();
  byId("ended").hidden = byId("welcome").hidden = true;
  setEarlier("");
  activity.clear();
  activity.report();
  scrollToEnd();
  refreshControls();
  /** @param {boolean} connected */
  const onConnection = (connected) => (activity.set({ reconnecting: !connected }), connected && activity.report());
  // The replay comes in one burst, and is not read out.
  let [live, lastLine] = [false, Infinity];
  try {
    activity.set({ reconnecting: false, down: false });
    for await (const line of read(endpoint, { follow: true, turns, signal, onConnection })) {
      if (line.kind === "no_session") byId("welcome").hidden = false;
      if (line.type === "earlier") setEarlier(line.cursor);
      if (line.type === "user" && !transcript.has(line.id ?? "")) composer.logged(line.text);
      live ||= line.kind === "no_session" || line.type === "delta" || Date.now() - lastLine > 500;
      if (line.id) lastLine = Date.now();
      transcript.show(line);
      activity.show(line, (id, allow) => send(endpoint, { confirm: { id, allow } }));
      if (line.type === "turn_end") (activity.report(), stopping.abort());
      if (line.type === "turn_end" || line.kind === "confirm") announce(transcript.takeAnswer(), live);
    }
    end("This conversation has ended.");
  } catch (error) {
    if (signal.aborted) return;
    if (error instanceof RelayError && error.code === "bad_cursor") return follow(); // the cookie is another conversation's by now
    end(isGone(error) ? "This conversation has ended." : `${activity.explain(error)} Reload to try again.`);
  }
}

/** @type {(text: string, live: boolean) => void} */
const announce = (text, live) => byId("announcer").replaceChildren(live ? text : "");

/** @param {unknown} error */
const isGone = (error) => error instanceof RelayError && (error.code === "session_deleted" || error.status === 401);

/** @param {string} why */
function end(why) {
  conversation.abort();
  activity.clear();
  activity.set({ reconnecting: false, down: false });
  for (const draft of byId("log").querySelectorAll(".writing")) draft.classList.replace("writing", "stopped");
  byId("why").textContent = why;
  byId("ended").hidden = false;
  scrollToEnd();
}

/** @param {string | undefined} cursor */
function setEarlier(cursor) {
  before = cursor ?? "";
  if (!before) moveFocusFrom(byId("earlier"));
  byId("earlier").hidden = !before;
}

async function showEarlier() {
  const page = new Transcript(document.createElement("div"), readThread);
  let next;
  for await (const line of read(endpoint, { turns, before, signal: conversation.signal, timeLimit: 30_000 })) {
    if (line.type === "earlier") next = line.cursor;
    else page.show(line);
  }
  const cursor = next;
  keepingPlace(() => (byId("log").prepend(...page.log.children), setEarlier(cursor)));
}

async function stop() {
  activity.set({ stopping: true });
  byId("message").focus();
  await send(endpoint, { interrupt: true }, { signal: (stopping = new AbortController()).signal }).finally(() => activity.set({ stopping: false }));
}

async function startAnew() {
  // Leaving does not stop the agent, and nobody could come back to this session.
  if (activity.isBusy()) await send(endpoint, { interrupt: true }, { repeat: false }).catch(() => {});
  if (!(await fetch("/api/session", { method: "POST", signal: AbortSignal.timeout(5000) })).ok) throw new Error("no new conversation");
  otherTabs.postMessage("new");
  switchOver();
}

function switchOver() {
  composer.recall();
  follow();
  byId("message").focus();
}

/** Has a button do some work, one click at a time. @type {(id: string, work: () => Promise<void>) => void} */
function onClick(id, work) {
  let working = false;
  byId(id).onclick = async () => {
    if (working) return;
    working = true;
    activity.report();
    await work().catch((error) => error.name === "AbortError" || activity.report(error));
    working = false;
  };
}

onClick("stop", stop);
onClick("earlier", showEarlier);
onClick("new", startAnew);
onClick("restart", startAnew);
otherTabs.onmessage = ({ data }) => {
  if (data === "new") (switchOver(), activity.report("Another tab has started a new conversation."));
  else if (!byId("welcome").hidden && !activity.isBusy()) follow();
};
byId("suggestion").onclick = () => composer.submit({ text: byId("suggestion").textContent ?? "", attachments: [] });
byId("sample").onclick = () => composer.submit({
  text: "Research the incident in these notes.",
  attachments: [{ name: "notes.txt", media_type: "text/plain", data: btoa("The stream dropped at 09:14, and two events were never seen.") }],
});

follow();
composer.start({
  mayBegin() {
    if (!byId("ended").hidden) byId("restart").focus();
    else if (activity.awaitsApproval()) (activity.report("Answer the approval first, or press Stop."), activity.pointToApproval());
    else return true;
    return false;
  },
  async deliver({ text, attachments, id, firstTried }) {
    const line = await send(endpoint, { message: text, attachments }, { id, firstTried, signal: conversation.signal }).catch((error) => {
      if (isGone(error)) end("This conversation has ended.");
      throw conversation.signal.aborted ? "This was not sent." : error;
    });
    otherTabs.postMessage("sent");
    if (!line?.id || transcript.has(line.id)) return;
    transcript.show(line);
    activity.expectTurn();
  },
});
