// Reads an agentstream relay, in a browser or in Node 20 and later. MIT licence.

/**
 * One line of a response. Which fields are set depends on `type`.
 * @typedef {object} Line
 * @property {string} type text, delta, discard, user, status, action, event, done, or one of the app's
 * @property {string} [kind]
 * @property {string} [id]
 * @property {string} [text]
 * @property {string} [name]
 * @property {string} [label]
 * @property {string} [tool_use_id]
 * @property {boolean} [ok]
 * @property {unknown} [input]
 * @property {unknown} [event]
 * @property {unknown} [data]
 * @property {string} [stop_reason]
 * @property {string} [code]
 * @property {string} [message]
 * @property {boolean} [retryable]
 * @property {string} [cursor]
 */

/**
 * @typedef {object} RequestOptions
 * @property {AbortSignal} [signal] Stops reading. It does not interrupt the agent.
 * @property {HeadersInit} [headers] Sent with every request.
 * @property {typeof fetch} [fetch] Replaces the global one: to send credentials to another origin, say.
 */

/**
 * @typedef {object} ReadOptions
 * @property {object} [body] POSTed once, as JSON unless it is FormData or URLSearchParams.
 * @property {string} [cursor] Where to resume. With no body and no cursor, the conversation is replayed.
 * @property {number} [timeLimit] Milliseconds for the whole read; 20 minutes by default, 0 for none.
 * @property {number} [silence] Milliseconds with no byte after which a response counts as cut; 15 seconds by default.
 * @property {(reason: "segment" | "cut") => void} [onResume] Called before each further request.
 */

/** A failure that resuming cannot get past. */
export class RelayError extends Error {
  /**
   * @param {string} code An error line's code, or send_unknown, time_limit or bad_response.
   * @param {string} message
   * @param {{status?: number, retryable?: boolean, cause?: unknown}} [details]
   */
  constructor(code, message, { status = 0, retryable = false, cause } = {}) {
    super(message, { cause });
    this.name = "RelayError";
    this.code = code;
    this.status = status;
    this.retryable = retryable;
    /** Where `read` can go on from, if anywhere. */
    this.cursor = "";
  }
}

/**
 * Yields a relay's lines, each once, up to and including `done`. It resumes after
 * a segment's end, a cut or a silence, and never repeats a POST. Heartbeats and
 * segment ends are not yielded. It throws a RelayError, or the signal's reason.
 * @param {string | URL} url
 * @param {ReadOptions & RequestOptions} [options]
 * @returns {AsyncGenerator<Line, void, void>}
 */
export async function* read(url, options = {}) {
  const { signal, onResume } = options;
  const timeLimit = options.timeLimit ?? 20 * 60_000;
  let body = options.body ?? undefined;
  let cursor = options.cursor ?? "";
  const overall = new AbortController();
  const stop = () => overall.abort(signal?.reason);
  signal?.throwIfAborted();
  signal?.addEventListener("abort", stop);
  const expire = () => overall.abort(new RelayError("time_limit", "The time limit was reached.", { retryable: true }));
  const timer = timeLimit > 0 && timeLimit < 2 ** 31 ? setTimeout(expire, timeLimit) : undefined;
  const history = new History();

  try {
    for (let failures = 0; ; body = undefined) {
      const began = Date.now();
      const before = cursor;
      /** @type {"segment" | "cut"} */
      let reason = "cut";
      let cause;
      if (body) cursor = "";
      history.startResponse();
      try {
        for await (const line of response(withCursor(url, cursor), body, options, overall.signal)) {
          overall.signal.throwIfAborted();
          if (line.type === "done") yield* history.unfinished();
          if (line.type !== "segment_end" && line.type !== "error" && history.isNew(line)) yield line;
          cursor = line.cursor || cursor;
          if (line.type === "error") throw errorOf(line);
          if (line.type === "done") return;
          if (line.type === "segment_end") {
            reason = "segment";
            break;
          }
        }
      } catch (error) {
        overall.signal.throwIfAborted();
        // A POST that has no cursor yet cannot be resumed. The relay's own verdict on it stands.
        if (error instanceof RelayError && (!error.retryable || (body && !cursor && error.code !== "bad_response"))) throw error;
        cause = error;
      }
      if (body && !cursor) throw unknownOutcome(cause);

      if (cursor !== before || Date.now() - began > (reason === "segment" ? 500 : 10_000)) failures = 0;
      onResume?.(reason);
      if (failures++ > 0) await sleep(Math.min(125 * 2 ** failures, 8000) * (0.75 + Math.random() / 2), overall.signal);
    }
  } catch (error) {
    if (error instanceof RelayError) error.cursor = cursor;
    throw error;
  } finally {
    clearTimeout(timer);
    signal?.removeEventListener("abort", stop);
  }
}

/**
 * POSTs an interrupt or an answer, once. Its effects show in the read that is under way.
 * @param {string | URL} url
 * @param {{interrupt: true} | {confirm: {id: string, allow: boolean, reason?: string}} | {tool_result: {id: string, text: string, is_error?: boolean}}} body
 * @param {RequestOptions} [options]
 * @returns {Promise<void>}
 */
export async function send(url, body, options = {}) {
  try {
    await (await request(url, body, options, options.signal)).body?.cancel();
  } catch (error) {
    options.signal?.throwIfAborted();
    throw error instanceof RelayError && !(error.code === "bad_response" && error.retryable) ? error : unknownOutcome(error);
  }
}

/** Remembers what has been yielded, so that a repeated overlap is dropped. */
class History {
  /** @type {Set<string>} */
  #seen = new Set();
  /** @type {Set<string>} */
  #previews = new Set();
  #id = "";
  #nth = 0;

  startResponse() {
    this.#id = "";
  }

  /** @param {Line} line */
  isNew({ type, kind, id }) {
    if (!id) return type !== "heartbeat";
    // A call that was confirmed first has had a line with its id.
    if (kind === "custom_tool") id += " run";
    if (type === "discard") return this.#previews.delete(id);
    if (type === "delta") return !this.#seen.has(`0 ${id}`) && !!this.#previews.add(id);
    this.#previews.delete(id);
    // One event can make several lines.
    this.#nth = id === this.#id ? this.#nth + 1 : 0;
    this.#id = id;
    const key = `${this.#nth} ${id}`;
    if (this.#seen.has(key)) return false;
    this.#seen.add(key);
    if (this.#seen.size > 100_000) this.#seen = new Set([...this.#seen].slice(50_000));
    return true;
  }

  /**
   * Withdraws previews that began in an earlier response and never finished.
   * @returns {Line[]}
   */
  unfinished() {
    return [...this.#previews].map((id) => ({ type: "discard", id }));
  }
}

/**
 * Yields the whole lines of one response.
 * @param {string | URL} url
 * @param {object | undefined} body
 * @param {ReadOptions & RequestOptions} options
 * @param {AbortSignal} signal
 * @returns {AsyncGenerator<Line, void, void>}
 */
async function* response(url, body, options, signal) {
  const own = new AbortController();
  const abort = () => own.abort();
  signal.throwIfAborted();
  signal.addEventListener("abort", abort);
  /**
   * @template T
   * @param {Promise<T>} work
   */
  const watched = (work, factor = 1) => {
    const timer = setTimeout(abort, (options.silence ?? 15_000) * factor);
    return work.finally(() => clearTimeout(timer));
  };
  try {
    // A POST cannot be repeated, and may have an upload and a new session to wait for.
    const res = await watched(request(url, body, options, own.signal), body ? 4 : 1);
    if (!res.body || !isNDJSON(res)) {
      throw new RelayError("bad_response", "The server did not answer with NDJSON.", { status: res.status });
    }
    const reader = res.body.getReader();
    const decoder = new TextDecoder();
    for (let rest = ""; ; ) {
      const { done, value } = await watched(reader.read());
      if (done) return;
      const texts = decoder.decode(value, { stream: true }).split("\n");
      texts[0] = rest + texts[0];
      rest = texts.pop() ?? "";
      for (const text of texts) if (text.trim()) yield parse(text);
    }
  } finally {
    signal.removeEventListener("abort", abort);
    abort();
  }
}

/**
 * Makes one request, and throws unless its status is a success.
 * @param {string | URL} url
 * @param {object | undefined} body
 * @param {RequestOptions} options
 * @param {AbortSignal | undefined} signal
 */
async function request(url, body, options, signal) {
  const headers = new Headers(options.headers ?? undefined);
  const form = body instanceof FormData || body instanceof URLSearchParams ? body : undefined;
  if (body && !form) headers.set("Content-Type", "application/json");
  const init = { method: body ? "POST" : "GET", body: form ?? JSON.stringify(body), headers, signal };
  const res = await (options.fetch ?? fetch)(url, init);
  if (res.ok) return res;
  const { status } = res;
  if (isNDJSON(res)) throw errorOf(await res.json(), status);
  await res.body?.cancel();
  const retryable = status >= 500 || status === 408 || status === 429;
  throw new RelayError("bad_response", `The server answered with status ${status}.`, { status, retryable });
}

/** @param {Response} res */
function isNDJSON(res) {
  return res.headers.get("Content-Type")?.startsWith("application/x-ndjson");
}

/**
 * @param {string} text
 * @returns {Line}
 */
function parse(text) {
  try {
    return { ...JSON.parse(text) };
  } catch (cause) {
    throw new RelayError("bad_response", "The server sent a line that is not JSON.", { cause });
  }
}

/** @param {Line} line */
function errorOf({ code, message, retryable }, status = 0) {
  return new RelayError(code ?? "bad_response", message ?? "The relay failed.", { status, retryable });
}

/** @param {unknown} cause */
function unknownOutcome(cause) {
  return new RelayError("send_unknown", "The input may or may not have been sent.", { cause });
}

/**
 * @param {string | URL} url
 * @param {string} cursor
 */
function withCursor(url, cursor) {
  if (!cursor) return url;
  const [path, ...query] = String(url).split("#")[0].split("?");
  const params = new URLSearchParams(query.join("?"));
  params.set("cursor", cursor);
  return `${path}?${params}`;
}

/**
 * @param {number} ms
 * @param {AbortSignal} signal
 * @returns {Promise<void>}
 */
function sleep(ms, signal) {
  return new Promise((resolve) => {
    const wake = () => {
      clearTimeout(timer);
      signal.removeEventListener("abort", wake);
      resolve();
    };
    const timer = setTimeout(wake, ms);
    signal.addEventListener("abort", wake);
  });
}
