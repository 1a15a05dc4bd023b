import assert from "node:assert/strict";
import { test } from "node:test";

import { read, resumingFetch, send } from "./agentstream.js";

/** @typedef {(signal: AbortSignal) => Response | Promise<Response>} Reply */

const headers = { "Content-Type": "application/x-ndjson" };

/**
 * A response that arrives a byte at a time.
 * @param {(object | string)[]} lines A string is sent as it is.
 * @param {"end" | "break" | "hang"} [then]
 * @returns {Reply}
 */
function reply(lines, then = "end") {
  const bytes = new TextEncoder().encode(lines.map((line) => (typeof line === "string" ? line : `${JSON.stringify(line)}\n`)).join(""));
  return (signal) => {
    let at = 0;
    return new Response(new ReadableStream({
      start: (body) => signal.addEventListener("abort", () => body.error(signal.reason)),
      pull(body) {
        if (at < bytes.length) body.enqueue(bytes.slice(at, ++at));
        else if (then === "end") body.close();
        else if (then === "break") body.error(new TypeError("network error"));
      },
    }, { highWaterMark: 0 }), { headers });
  };
}

/** @type {(status: number, line?: object) => Reply} */
const refusal = (status, line) => () => new Response(line ? JSON.stringify(line) : "<html>", { status, headers: line ? headers : {} });

/** @type {Reply} */
const noContent = () => new Response(null, { status: 204 });

/** @type {(then: Reply) => Reply} */
const redirected = (then) => (signal) => Object.defineProperty(then(signal), "redirected", { value: true });

/** @type {Reply} */
const offline = () => {
  throw new TypeError("fetch failed");
};

/** @type {Reply} */
const deadSocket = (signal) => new Promise((_, reject) => signal.addEventListener("abort", () => reject(signal.reason)));

/**
 * Reads from scripted replies, in mock time.
 * @param {import("node:test").TestContext} t
 * @param {Reply[]} replies The last one repeats.
 * @param {Parameters<typeof read>[1]} [options]
 */
async function run(t, replies, options, reader = read) {
  t.mock.timers.enable({ apis: ["setTimeout", "Date"] });
  const got = { requests: /** @type {string[]} */ ([]), lines: /** @type {string[]} */ ([]), error: /** @type {any} */ (undefined), took: 0 };
  /** @type {typeof fetch} */
  const fakeFetch = async (url, init) => {
    got.requests.push(`${init?.method} ${url}`.replace(/&report=1|&age=\d+/, ""));
    return replies[Math.min(got.requests.length, replies.length) - 1](init?.signal ?? AbortSignal.abort());
  };
  let finished = false;
  const reading = (async () => {
    try {
      for await (const line of reader("/p?a=1", { id: "m", ...options, fetch: fakeFetch })) got.lines.push(`${line.type} ${line.text ?? line.id ?? line.kind ?? ""}`.trim());
    } catch (error) {
      got.error = error;
    }
    got.took = Date.now();
    finished = true;
  })();
  for (await new Promise(setImmediate); !finished; await new Promise(setImmediate)) t.mock.timers.tick(100);
  await reading;
  t.mock.timers.reset();
  return got;
}

const user = { type: "user", id: "1", text: "hi", cursor: "c1" };
const text = { type: "text", id: "2", text: "naïve 😀", cursor: "c2" };
const done = { type: "done", cursor: "c3" };
const body = { message: "hi" };

for (const [name, first] of Object.entries({
  "a segment's end": reply([user, { type: "heartbeat" }, { type: "segment_end", cursor: "c1" }]),
  "a body that just ends": reply([user, '{"type":"text","te']),
  "a broken connection": reply([user], "break"),
  "missing heartbeats": reply([user], "hang"),
  "a retryable error": reply([user, { type: "error", code: "time_limit", retryable: true }]),
})) {
  test(`resumes after ${name}, and does not POST again`, async (t) => {
    const got = await run(t, [first, reply([text, "\r\n", done])], { body });
    assert.equal(got.error, undefined);
    assert.deepEqual(got.lines, ["user hi", "text naïve 😀", "done"]);
    assert.deepEqual(got.requests, ["POST /p?a=1&message_id=m", "GET /p?a=1&cursor=c1"]);
  });
}

test("a POST's read ends with its turn, even if only the last line is cut", async (t) => {
  const got = await run(t, [reply([user, { type: "turn_end", id: "3", cursor: "c3" }], "break")], { body });
  assert.deepEqual([got.lines, got.requests.length], [["user hi", "turn_end 3", "done"], 1]);
});

test("drops repeats by id, line by line", async (t) => {
  const part = { type: "text", id: "2", text: "first of two" };
  const got = await run(t, [reply([user, part], "break"), reply([user, part, text, { type: "delta", id: "2", text: "late" }, done])]);
  assert.deepEqual(got.lines, ["user hi", "text first of two", "text naïve 😀", "done"]);
});

test("withdraws a preview that an earlier response left unfinished", async (t) => {
  const got = await run(t, [reply([user, { type: "delta", id: "9", text: "half" }], "break"), reply([{ type: "discard", id: "unseen" }, done])]);
  assert.deepEqual(got.lines, ["user hi", "delta half", "discard 9", "done"]);
});

const unanswered = [offline, refusal(502), reply([{ type: "heartbeat" }], "break"), refusal(502, { type: "error", code: "send_unknown" })];

test("a POST with no answer is repeated once the relay says that it is safe", async (t) => {
  for (const first of unanswered) {
    const got = await run(t, [first, offline, noContent, reply([user, done])], { body, cursor: "old" });
    assert.deepEqual(got.lines, ["user hi", "done"]);
    assert.deepEqual(got.requests, ["POST", "GET", "GET", "POST"].map((method) => `${method} /p?a=1&message_id=m`));
  }
});

test("a POST is not repeated to a server that would send it again", async (t) => {
  const posts = (/** @type {string[]} */ requests) => requests.filter((request) => request.startsWith("POST")).length;
  for (const answer of [reply([user, done]), refusal(405), refusal(409, { type: "error", code: "send_unknown" }), offline]) {
    const got = await run(t, [offline, answer], { body });
    assert.deepEqual([got.error.code, posts(got.requests)], ["send_unknown", 1]);
    assert.equal(posts((await run(t, [answer], { body, firstTried: 0 })).requests), 0);
  }
  assert.equal((await run(t, [offline, noContent], { body, repeat: false })).requests.length, 1);
  assert.equal((await run(t, [offline], { body, timeLimit: 1000 })).error.code, "send_unknown");
});

test("a redirect that drops the body is an error", async (t) => {
  assert.match((await run(t, [redirected(reply([user, done]))], { body })).error.message, /redirect/);
  await assert.rejects(send("/p", { interrupt: true }, { fetch: async () => redirected(refusal(200))(AbortSignal.abort()) }), { code: "bad_response" });
});

test("an ingress's 404 is retried only once the relay has been there", async (t) => {
  assert.deepEqual((await run(t, [reply([user]), refusal(404), reply([done])])).lines, ["user hi", "done"]);
  assert.equal((await run(t, [refusal(404)])).error.status, 404);
});

test("silence may have no limit, a line has one, and Retry-After is obeyed", async (t) => {
  const patient = await run(t, [reply([user], "hang")], { silence: 0, timeLimit: 60_000 });
  assert.deepEqual([patient.lines, patient.requests.length], [["user hi"], 1]);
  const mib = new Uint8Array(2 ** 20).fill(97);
  const endless = () => new Response(new ReadableStream({ pull: (body) => body.enqueue(mib) }), { headers });
  assert.equal((await run(t, [endless])).error.code, "too_large");
  for (const wait of ["30", new Date(30_000).toUTCString()]) {
    const got = await run(t, [() => new Response("", { status: 503, headers: { "Retry-After": wait } }), reply([done])]);
    assert.equal(got.took, 30_000);
  }
});

test("a follower hears of each change of the connection and of the upstream once", async (t) => {
  const [down, up] = ["upstream_down", "upstream_up"].map((kind) => ({ type: "status", kind }));
  /** @type {boolean[]} */
  const changes = [];
  const unavailable = refusal(502, { type: "error", code: "upstream_unavailable", retryable: true });
  const replies = [unavailable, reply([down, up, user], "break"), offline, offline, reply([up, down, { type: "segment_end" }]), reply([down, up, done])];
  const got = await run(t, replies, { follow: true, turns: 0, onConnection: (connected) => changes.push(connected) });
  assert.deepEqual(got.lines, ["status upstream_down", "status upstream_up", "user hi", "status upstream_down", "status upstream_up", "done"]);
  assert.deepEqual([changes, got.requests[2]], [[false, true], "GET /p?a=1&cursor=c1&follow=1&turns=0"]);
});

test("a first message wakes the follower that had no session", async () => {
  const replies = [reply([{ type: "status", kind: "no_session" }], "hang"), reply([user], "hang"), reply([user, done])];
  /** @type {typeof globalThis.fetch} */
  const fetch = async (_, init) => (replies.shift() ?? offline)(init?.signal ?? AbortSignal.abort());
  const types = [];
  for await (const line of read("/p", { follow: true, silence: 0, fetch })) {
    if (types.push(line.type) === 1) send("/p", body, { fetch });
  }
  assert.deepEqual(types, ["status", "user", "done"]);
});

test("a Stop that overtakes a message is sent again, and a file goes in base64", async () => {
  /** @type {unknown[]} */
  const bodies = [];
  /** @type {typeof globalThis.fetch} */
  const fetch = async (_, init) => {
    if (bodies.push(JSON.parse(String(init?.body))) > 1) return noContent(AbortSignal.abort());
    await send("/p", { interrupt: true }, { fetch });
    return reply([user])(init?.signal ?? AbortSignal.abort());
  };
  assert.equal((await send("/p", { attachments: [new File(["é"], "a.md")] }, { fetch }))?.id, "1");
  assert.deepEqual(bodies, [{ attachments: [{ name: "a.md", media_type: "text/plain", data: "w6k=" }] }, { interrupt: true }, { interrupt: true }]);
});

test("the relay's refusal is thrown as it is", async (t) => {
  const posted = await run(t, [refusal(503, { type: "error", code: "rate_limited", retryable: true })], { body });
  assert.deepEqual([posted.error.code, posted.error.status, posted.requests.length], ["rate_limited", 503, 1]);
  const late = await run(t, [reply([user, { type: "error", code: "session_deleted", retryable: false }])]);
  assert.deepEqual([late.error.code, late.error.cursor], ["session_deleted", "c1"]);
  assert.equal((await run(t, [refusal(200)])).error.code, "bad_response");
});

test("backs off through an outage, up to the time limit", async (t) => {
  assert.deepEqual((await run(t, [offline, refusal(502), offline, reply([done])])).lines, ["done"]);
  const got = await run(t, [offline], { timeLimit: 60_000 });
  assert.deepEqual([got.error.code, got.took], ["time_limit", 60_000]);
  assert.ok(got.requests.length > 5 && got.requests.length < 25, `${got.requests.length} requests`);
});

test("an AbortSignal stops it with its reason", async (t) => {
  const controller = new AbortController();
  const reason = new Error("left");
  /** @type {Reply} */
  const hang = (signal) => {
    setTimeout(() => controller.abort(reason), 1000);
    return reply([user], "hang")(signal);
  };
  const got = await run(t, [hang], { signal: controller.signal });
  assert.deepEqual([got.error, got.requests.length, got.took], [reason, 1, 1000]);
});

test("an interrupt or an answer gets past a dead socket, with one id", async (t) => {
  const stop = (/** @type {Reply[]} */ ...replies) => run(t, replies, {}, (url, options) => (async function* () { await send(url, { interrupt: true }, options); })());
  const got = await stop(deadSocket, deadSocket, noContent);
  assert.deepEqual([got.error, got.requests, got.took], [undefined, ["POST", "GET", "GET", "POST"].map((method) => `${method} /p?a=1&message_id=m`), 7500]);
  assert.equal((await stop(refusal(401, { type: "error", code: "refused" }))).error.code, "refused");
  assert.equal((await stop(offline)).error.code, "send_unknown");
});

test("after a silence, other dead sockets are given up quickly", async (t) => {
  const got = await run(t, [reply([user], "hang"), deadSocket, deadSocket, reply([done])]);
  assert.deepEqual([got.lines, got.took], [["user hi", "done"], 17_500]);
});

test("a call that was confirmed is then run, once", async (t) => {
  const confirm = { type: "action", kind: "confirm", id: "call", cursor: "c1" };
  const allowed = [{ type: "status", kind: "answered", id: "yes" }, { type: "action", kind: "custom_tool", id: "call", cursor: "c2" }];
  const got = await run(t, [reply([confirm], "break"), reply(allowed, "break"), reply([...allowed, done])]);
  assert.deepEqual(got.lines, ["action call", "status yes", "action call", "done"]);
});

/** @type {(text: string, then?: "end" | "break" | "hang") => Reply} */
const events = (text, then) => async (signal) => new Response((await reply([text], then)(signal)).body, { headers: { "Content-Type": "text/event-stream" } });

/** @type {(status: number, retryable: boolean) => Reply} */
const verdict = (status, retryable) => () => new Response("why", { status, headers: { "Agentstream-Retryable": String(retryable) } });

/**
 * POSTs through a resuming fetch. Its one line is the response's status and text.
 * @param {import("node:test").TestContext} t
 * @param {Reply[]} replies
 * @param {object} [body]
 */
async function resume(t, replies, body = { id: "c", messages: [{ role: "system" }, { role: "user" }] }) {
  /** @type {string[]} */
  const sent = [];
  const got = await run(t, replies, {}, async function* (url, options) {
    /** @type {typeof globalThis.fetch} */
    const fetch = (to, init) => (sent.push(`${new Headers(init?.headers).get("Last-Event-ID")} ${init?.body}`), options?.fetch?.(to, init) ?? Promise.reject());
    const res = await resumingFetch({ fetch })(url, { method: "POST", body: JSON.stringify(body) });
    yield { type: String(res.status), text: await res.text() };
  });
  return { ...got, sent };
}

const first = "id: r1\ndata: naïve\n\n", last = "id: e1\ndata: 😀\n\n";

test("a resuming fetch passes on only whole frames that have an id, each once", async (t) => {
  const ends = [events(`:\n\n${first}data: held\n\nid: r2\nda`), events(first, "break"), events(first, "hang"), events(`${first}event: cut\ndata: error\n\n`, "hang")];
  for (const cut of ends) {
    const got = await resume(t, [cut, offline, refusal(404), verdict(503, true), events(last, "hang")]);
    assert.deepEqual([got.lines, got.sent[1]], [[`200 ${first}${last}`.trim()], 'r1 {"id":"c","messages":[{"role":"system"}]}']);
  }
});

test("a resuming fetch repeats only a POST of messages, and passes a refusal on", async (t) => {
  const repeated = await resume(t, [offline, refusal(502), events(":\n\n"), events(last)]);
  assert.deepEqual([repeated.lines.length, new Set(repeated.sent).size, repeated.requests.length], [1, 1, 4]);
  assert.match(repeated.requests[3], /^POST/);
  assert.deepEqual((await resume(t, [verdict(503, true)])).lines, ["503 why"]);
  assert.deepEqual((await resume(t, [noContent])).lines, ["204"]);
  const other = await resume(t, [offline], {});
  assert.deepEqual([other.error.code, other.sent.length], ["send_unknown", 1]);
});

test("a resuming fetch fails, rather than end, when it cannot go on", async (t) => {
  assert.equal((await resume(t, [events(first), verdict(401, false)])).error.message, "why");
  const got = await resume(t, [events(first), offline]);
  assert.deepEqual([got.error.name, Math.round(got.took / 60_000)], ["TypeError", 5]);
});
