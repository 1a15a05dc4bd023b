// What the tests of the stock clients share. clients_test.go has the relay and the agent's script.

import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";

export const relay = process.env.RELAY;
export const said = 'naïve "text" 😀';

/** What a client has of the step "delegate", in any order. */
export const delegated = ["evaluating", "subagent_end", "subagent_end", "subagent_start", "subagent_start", "subagent_task", "subagent_task", "verdict"];

/** Returns the types of what has been sent to a chat's session. */
export const inputs = async (chat) => (await fetch(`${relay}/inputs/${chat}`)).json();

export async function until(condition) {
  for (const deadline = Date.now() + 20_000; !condition(); await sleep(5)) assert.ok(Date.now() < deadline, `gave up waiting for ${condition}`);
}

/**
 * Returns a fetch that cuts each stream after its first frame with an id, and a few bytes more. The cuts are resets and
 * clean ends by turns, and each request goes to another replica than the last.
 */
export function cutting() {
  const cutter = async (url, init) => {
    const n = cutter.requests++;
    const res = await fetch(String(url).replace("/a/", n % 2 ? "/b/" : "/a/"), init);
    if (res.headers.get("Content-Type") !== "text/event-stream") return res;
    const reader = res.body.getReader();
    let bytes = Buffer.alloc(0), end = -1;
    for (let done = false, value; !done && end < 0; ) {
      ({ done, value = [] } = await reader.read());
      bytes = Buffer.concat([bytes, Buffer.from(value)]);
      const id = bytes.indexOf("id: ");
      end = id < 0 ? -1 : bytes.indexOf("\n\n", id);
    }
    await reader.cancel();
    assert.ok(!bytes.includes("SECRET"));
    const pieces = [end < 0 ? bytes : bytes.subarray(0, end + 2 + (n % 3) * 9)];
    const pull = (out) => (pieces.length ? out.enqueue(pieces.pop()) : n % 4 < 2 ? out.close() : out.error(new TypeError("network error")));
    return new Response(new ReadableStream({ pull }, { highWaterMark: 0 }), res);
  };
  cutter.requests = 0;
  return cutter;
}
