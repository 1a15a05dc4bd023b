import assert from "node:assert/strict";
import { describe, test } from "node:test";

import { HttpAgent } from "@ag-ui/client";
import { ChatClient, fetchServerSentEvents } from "@tanstack/ai-client";

import { resumingFetch } from "../../../ndjson/agentstream.js";
import { cutting, delegated, inputs, relay, said, until } from "./harness.js";

const ok = '{"ok":true}';
const brief = ({ messages }) => messages.map(({ content, toolCalls }) => toolCalls?.[0].function.name ?? content);
const open = ({ threadId = crypto.randomUUID(), replica = "a", fetch } = {}) => new HttpAgent({ url: `${relay}/${replica}/agui`, threadId, fetch });
const say = (agent, content) => (agent.addMessage({ id: crypto.randomUUID(), role: "user", content }), agent.runAgent());
const resume = (agent, approved) => ({ resume: agent.pendingInterrupts.map(({ id }) => ({ interruptId: id, status: "resolved", payload: { approved } })) });

describe("HttpAgent", { concurrency: true }, () => {
  for (const [name, options] of Object.entries({
    "the stock fetch": () => ({}),
    "segments": () => ({ replica: "short", fetch: resumingFetch() }),
    "a cut at every frame": () => ({ fetch: resumingFetch({ fetch: cutting() }) }),
  })) {
    test(`text, tools and upstream drops, with ${name}`, async () => {
      const agent = open(options());
      await agent.runAgent();
      await say(agent, "say,drop,tools,drop soon,slow");
      assert.deepEqual(brief(agent), ["say,drop,tools,drop soon,slow", said, "search", ok, "count", ok, "one two three four"]);
      const ids = agent.messages.slice(1).map(({ id }) => id);
      await agent.runAgent();
      assert.deepEqual([agent.messages.slice(1).map(({ id }) => id), await inputs(agent.threadId)], [ids, ["message", "custom_tool_result"]]);
    });

    test(`interrupts and front-end tools, with ${name}`, async () => {
      const agent = open(options());
      await say(agent, "ask,front,ask");
      assert.equal(agent.messages.findLast((m) => m.toolCalls).toolCalls[0].function.arguments, '{"to":"prod"}');
      const allow = resume(agent, true);
      await agent.runAgent(allow);
      const [call] = agent.messages.at(-1).toolCalls;
      agent.addMessage({ id: "mine", role: "tool", toolCallId: call.id, content: "Oslo" });
      await agent.runAgent();
      await agent.runAgent(resume(agent, false));
      const want = ["ask,front,ask", "search", ok, "deploy", ok, "allowed: true", "locate", "Oslo", "got: Oslo", "search", ok, "deploy", '{"ok":false,"error":"The call was denied."}', "allowed: false"];
      assert.deepEqual(brief(agent), want);
      await agent.runAgent(allow);
      assert.deepEqual([brief(agent), await inputs(agent.threadId)], [want, ["message", "tool_confirmation", "custom_tool_result", "tool_confirmation"]]);
    });

    test(`subagents, of which one asks, with ${name}`, async () => {
      const agent = open(options());
      const steps = () => agent.messages.flatMap(({ role, content }) => (role === "activity" ? content.kind : [])).toSorted();
      await say(agent, "delegate,say");
      await agent.runAgent(resume(agent, true));
      assert.deepEqual([steps(), brief(agent).at(-1)], [delegated, said]);
      agent.addMessage({ id: "own", role: "activity", activityType: "the app's", content: { kind: "x" } });
      await agent.runAgent();
      assert.deepEqual([steps(), agent.messages.filter(({ id }) => id !== "own").map(({ role }) => role).slice(0, 2)], [[...delegated, "x"], ["user", "activity"]]);
    });

    test(`a reload in mid-text and at an interrupt, with ${name}`, async () => {
      const agent = open({ replica: "b" });
      say(agent, "say,slow,ask").catch(() => {});
      await until(() => brief(agent).join().includes("one two"));
      agent.abortRun();
      await open({ ...options(), threadId: agent.threadId }).runAgent();
      const again = open({ ...options(), threadId: agent.threadId });
      await again.runAgent();
      await again.runAgent(resume(again, true));
      assert.deepEqual(brief(again), ["say,slow,ask", said, "one two three four", "search", ok, "deploy", ok, "allowed: true"]);
    });
  }

  test("two front-end tools at once", async () => {
    const agent = open();
    await say(agent, "two fronts");
    for (const { id } of agent.messages.flatMap((m) => m.toolCalls ?? [])) agent.addMessage({ id: `mine ${id}`, role: "tool", toolCallId: id, content: "Oslo" });
    await agent.runAgent();
    assert.equal(brief(agent).at(-1), "got: OsloOslo");
  });

  test("an answer and a message in one run", async () => {
    const agent = open();
    await say(agent, "ask");
    agent.addMessage({ id: "next", role: "user", content: "and" });
    await agent.runAgent(resume(agent, true));
    assert.deepEqual(brief(agent).toSorted(), ["ask", "search", ok, "deploy", ok, "allowed: true", "and"].toSorted());
  });

  test("a stop, a failed turn, and a segment's end", async () => {
    const [agent, ends] = [open(), []];
    agent.subscribe({ onEvent: ({ event }) => void (/FINISHED|ERROR/.test(event.type) && ends.push(event.outcome?.type ?? event.code)) });
    const running = say(agent, "slow,hang");
    await until(() => brief(agent)[1]);
    await fetch(`${relay}/b/agui/${agent.threadId}/stop`, { method: "POST" });
    await running;
    await say(agent, "fail");
    assert.deepEqual([ends, brief(agent)[1].slice(0, 3)], [["cancelled", "retries_exhausted"], "one"]);
    await assert.rejects(say(open({ replica: "short" }), "slow"));
  });

  test("files go, and come back in a snapshot", async () => {
    const agent = open();
    const content = [{ type: "text", text: "say" }, { type: "image", source: { type: "data", mimeType: "image/png", value: "AAAA" } }];
    await say(agent, content);
    await agent.runAgent();
    assert.deepEqual(brief(agent), [content, said]);
  });
});

describe("TanStack AI", { concurrency: true }, () => {
  const parts = (client) => client.getMessages().flatMap((m) => m.parts).flatMap((part) => (part.type === "text" ? part.content : (part.name ?? [])));
  test("passes over subagents", async () => {
    const client = new ChatClient({ threadId: crypto.randomUUID(), connection: fetchServerSentEvents(`${relay}/a/agui`) });
    await client.sendMessage("delegate,say");
    client.resumeInterruptsUnsafe(client.getInterrupts().map(({ id }) => ({ interruptId: id, status: "resolved", payload: { approved: true } })));
    await until(() => client.getError() || parts(client).at(-1) === said);
    assert.ifError(client.getError());
  });

  for (const [name, replica, fetchClient] of [["the stock fetch", "a"], ["segments", "short"], ["a cut at every frame", "a", cutting]]) {
    test(`resumes by itself, with ${name}`, async () => {
      const threadId = crypto.randomUUID();
      const tools = [{ __toolSide: "client", name: "locate", description: "", execute: () => "Oslo" }];
      const client = new ChatClient({ threadId, tools, connection: fetchServerSentEvents(`${relay}/${replica}/agui`, { fetchClient: fetchClient?.(), reconnect: { initialDelayMs: 1 } }) });
      await client.sendMessage("drop,slow,ask,front");
      assert.ifError(client.getError());
      client.resumeInterruptsUnsafe(client.getInterrupts().map(({ id }) => ({ interruptId: id, status: "resolved", payload: { approved: true } })));
      await until(() => client.getError() || (!client.getIsLoading() && parts(client).at(-1).startsWith("got")));
      assert.ifError(client.getError());
      assert.deepEqual(parts(client).map((text) => text.replaceAll('"', "")), ["drop,slow,ask,front", "one two three four", "search", "deploy", "allowed: true", "locate", "got: Oslo"]);
      assert.deepEqual(await inputs(threadId), ["message", "tool_confirmation", "custom_tool_result"]);
    });
  }
});
