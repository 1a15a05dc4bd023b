// A small React page on the two snippets of docs/frontends.md, which the test puts beside it.

import { createElement as h } from "react";
import { createRoot } from "react-dom/client";

import * as agui from "./agent.js";
import { loadHistory, useAgent } from "./use-agent.js";

function Chat({ history }) {
  const chat = useAgent("main", history);
  const show = (part, key) =>
    part.state === "approval-requested"
      ? h("button", { key, id: "allow", onClick: () => chat.addToolApprovalResponse({ id: part.approval.id, approved: true }) }, `Allow ${part.toolName}`)
      : (part.text ?? (part.toolName && `[${part.toolName} ${part.state}]`));
  const onKeyDown = ({ key, target }) => key === "Enter" && (chat.sendMessage({ text: target.value }), (target.value = ""));
  return h("main", null,
    h("div", { id: "log" }, chat.messages.map(({ id, parts }) => h("p", { key: id }, parts.map(show)))),
    h("p", { id: "status" }, chat.error?.message ?? chat.status),
    h("input", { id: "message", onKeyDown }),
    h("button", { id: "stop", onClick: chat.stop }, "Stop"));
}

globalThis.agui = agui;
createRoot(document.getElementById("root")).render(h(Chat, { history: await loadHistory("main") }));
