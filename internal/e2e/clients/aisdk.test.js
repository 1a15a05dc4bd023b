import assert from "node:assert/strict";
import { describe, test } from "node:test";

import * as ai7 from "ai";
import * as ai5 from "ai5";
import * as ai6 from "ai6";

import { resumingFetch } from "../../../ndjson/agentstream.js";
import { cutting, delegated, inputs, relay, said, until } from "./harness.js";

/** Returns each message as its parts in brief. */
const brief = (messages) => messages.map(({ parts }) => parts.flatMap((part) => part.text ?? part.mediaType ?? (part.toolCallId ? `${part.toolName ?? part.type} ${part.state}` : [])));

for (const [version, ai] of Object.entries({ 5: ai5, 6: ai6, 7: ai7 })) {
  const headers = version === "5" ? { "AI-SDK-Version": "5" } : {};
  const denied = version === "5" ? "deploy output-error" : "deploy output-denied";

  /** Returns the class behind useChat, with a plain state. */
  function open({ id = crypto.randomUUID(), replica = "a", fetch, messages = [] } = {}) {
    const state = {
      status: "ready", messages, snapshot: (value) => structuredClone(value),
      pushMessage: (message) => (state.messages = [...state.messages, structuredClone(message)]),
      popMessage: () => (state.messages = state.messages.slice(0, -1)),
      replaceMessage: (i, message) => (state.messages = state.messages.with(i, structuredClone(message))),
    };
    const chat = new (class extends ai.AbstractChat {})({
      id, state, transport: new ai.DefaultChatTransport({ api: `${relay}/${replica}/chat`, fetch, headers }),
      sendAutomaticallyWhen: (now) => ai.lastAssistantMessageIsCompleteWithToolCalls(now) || !!ai.lastAssistantMessageIsCompleteWithApprovalResponses?.(now),
      onToolCall({ toolCall: { toolName, toolCallId, input, providerMetadata } }) {
        if (providerMetadata.agentstream.approval) return;
        chat.ran.push(input);
        chat.addToolOutput({ tool: toolName, toolCallId, output: "Oslo" });
      },
    });
    chat.ran = [];
    return chat;
  }

  async function reload({ id }, options) {
    const messages = await (await fetch(`${relay}/b/chat/${id}`, { headers })).json();
    if (messages.length) await ai.validateUIMessages({ messages });
    return open({ id, messages, replica: "b", ...options });
  }

  const reply = (chat) => brief(chat.messages).at(-1) ?? [];

  async function ends(chat, last) {
    await until(() => chat.error || (chat.status === "ready" && reply(chat).at(-1) === last));
    assert.ifError(chat.error);
  }

  function approve(chat, approved) {
    const part = chat.lastMessage.parts.at(-1);
    if (version === "5") return chat.addToolOutput({ tool: part.toolName, toolCallId: part.toolCallId, output: { approved } });
    return chat.addToolApprovalResponse({ id: part.approval.id, approved });
  }

  describe(`AI SDK ${version}`, { concurrency: true }, () => {
    for (const [name, options] of Object.entries({
      "the stock fetch": () => ({}),
      "segments": () => ({ replica: "short", fetch: resumingFetch() }),
      "a cut at every frame": () => ({ fetch: resumingFetch({ fetch: cutting() }) }),
    })) {
      test(`text, tools and upstream drops, with ${name}`, async () => {
        const chat = open(options());
        await chat.sendMessage({ text: "say,drop,tools,drop soon,slow" });
        await ends(chat, "one two three four");
        assert.deepEqual(reply(chat), [said, "search output-available", "count output-available", "one two three four"]);
        assert.doesNotMatch(JSON.stringify(chat.messages), /SECRET/);
        for (let i = 0; i < 2; i++) { // the second history is sure to have the reply
          const again = await reload(chat);
          await again.resumeStream();
          assert.deepEqual([brief(again.messages), again.lastMessage.id, again.ran], [brief(chat.messages), chat.lastMessage.id, []]);
        }
      });

      test(`subagents, of which one asks, with ${name}`, async () => {
        const chat = open(options());
        const steps = ({ lastMessage }) => lastMessage.parts.flatMap(({ type, data }) => (type === "data-progress" ? data.kind : [])).toSorted();
        await chat.sendMessage({ text: "delegate,say" });
        await approve(chat, true);
        await ends(chat, said);
        const again = await reload(chat);
        await again.resumeStream();
        assert.deepEqual([steps(chat), steps(again)], [delegated, delegated]);
      });

      test(`approvals and front-end tools, with ${name}`, async () => {
        const chat = open(options());
        await chat.sendMessage({ text: "ask,front,ask" });
        assert.deepEqual(chat.lastMessage.parts.at(-1).input, { to: "prod" });
        await approve(chat, true);
        await until(() => chat.error || (chat.status === "ready" && reply(chat).length === 7));
        await approve(chat, false);
        await ends(chat, "allowed: false");
        const want = ["search output-available", "deploy output-available", "allowed: true", "tool-locate output-available", "got: Oslo", "search output-available", denied, "allowed: false"];
        assert.deepEqual([chat.messages.length, reply(chat), chat.ran], [2, want, [{ how: "gps" }]]);
        assert.deepEqual(await inputs(chat.id), ["message", "tool_confirmation", "custom_tool_result", "tool_confirmation"]);
        const again = await reload(chat);
        await again.resumeStream();
        assert.deepEqual([reply(again), again.ran], [want.with(3, "locate output-available"), []]);
      });
    }

    test("a front-end tool that needs approval", async () => {
      const chat = open();
      await chat.sendMessage({ text: "ask front" });
      assert.deepEqual(chat.ran, []);
      await approve(chat, true);
      await ends(chat, "got: Oslo");
      assert.equal(chat.ran.length, 1);
    });

    test("an answer that ends the turn is posted once", async () => {
      for (const text of ["ask last", "front last"]) {
        let posts = 0;
        const chat = open({ fetch: (...request) => (posts++, fetch(...request)) });
        await chat.sendMessage({ text });
        if (text === "ask last") await approve(chat, true);
        await until(() => posts > 1 && chat.status === "ready");
        await chat.sendMessage({ text: "say" });
        assert.deepEqual([posts, chat.error, reply(chat)], [3, undefined, [said]]);
      }
    });

    test("a reload on another replica, in mid-text and at an approval", async () => {
      const chat = open();
      chat.sendMessage({ text: "say,slow,ask" });
      await until(() => reply(chat).join().includes("one two"));
      await chat.stop();
      let again = await reload(chat);
      assert.equal(again.messages.length, 1);
      await again.resumeStream();
      again = await reload(chat, { replica: "a", fetch: resumingFetch({ fetch: cutting() }) });
      await again.resumeStream();
      await approve(again, true);
      await ends(again, "allowed: true");
      assert.deepEqual(brief(again.messages), [["say,slow,ask"], [said, "one two three four", "search output-available", "deploy output-available", "allowed: true"]]);
      assert.equal(again.lastMessage.id, chat.lastMessage.id);
    });

    test("a stop keeps the text so far", async () => {
      const chat = open();
      const sending = chat.sendMessage({ text: "slow,hang" });
      await until(() => reply(chat)[0]?.startsWith("one"));
      assert.equal((await fetch(`${relay}/b/chat/${chat.id}/stop`, { method: "POST" })).status, 204);
      await sending;
      assert.deepEqual([chat.status, chat.lastMessage.parts.at(-1).state, await inputs(chat.id)], ["ready", "done", ["message", "interrupt"]]);
    });

    test("a segment's end and a failed turn are errors", async () => {
      for (const [replica, text, message] of [["short", "slow", /cut/], ["a", "say,fail", /gave up/]]) {
        const chat = open({ replica });
        await chat.sendMessage({ text });
        assert.match(chat.error.message, message);
      }
    });

    test("files go, and edit and regenerate do not", async () => {
      const chat = open({ fetch: resumingFetch() });
      await chat.resumeStream();
      await chat.sendMessage({ text: "slow", files: [{ type: "file", mediaType: "image/png", url: "data:image/png;base64,AAAA" }, { type: "file", mediaType: "text/plain", filename: "a.txt", url: "data:,a%20b" }] });
      assert.deepEqual(brief((await reload(chat)).messages)[0], ["image/png", "text/plain", "slow"]);
      await chat.regenerate();
      assert.match(chat.error.message, /cannot be regenerated/);
      await chat.sendMessage({ text: "other", messageId: chat.messages[0].id });
      assert.match(chat.error.message, /cannot be edited/);
      assert.deepEqual(await inputs(chat.id), ["message"]);
    });

    test("regenerate retries a message that was never sent", async () => {
      let offline = true;
      const chat = open({ fetch: (...request) => (offline ? Promise.reject(new TypeError("fetch failed")) : fetch(...request)) });
      await chat.sendMessage({ text: "say" });
      offline = false;
      await chat.regenerate();
      assert.deepEqual([reply(chat), await inputs(chat.id)], [[said], ["message"]]);
    });

    test("a POST whose reply is lost is sent once", async () => {
      let lost = false;
      const lossy = async (...request) => {
        const res = await fetch(...request);
        if (lost) return res;
        lost = true;
        throw new TypeError("fetch failed");
      };
      const chat = open({ fetch: resumingFetch({ fetch: lossy }) });
      await chat.sendMessage({ text: "say" });
      assert.deepEqual([reply(chat), await inputs(chat.id)], [[said], ["message"]]);
    });
  });
}
