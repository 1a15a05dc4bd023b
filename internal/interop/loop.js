// The TypeScript SDK's plain loop: open the stream, send, and read to an idle. It prints each event's id.
// ANTHROPIC_BASE_URL and ANTHROPIC_API_KEY set it up, and its argument is the session's id.

import Anthropic from "@anthropic-ai/sdk";

const { events } = new Anthropic().beta.sessions;
const session = process.argv[2];

const stream = await events.stream(session);
await events.send(session, { events: [{ type: "user.message", content: [{ type: "text", text: "hi" }] }] });
for await (const event of stream) {
  console.log(("id" in event && event.id) || event.type);
  if (event.type === "session.status_idle" || event.type === "session.status_terminated") break;
}
