// Reads an agentstream relay, in a browser or in Node 26 and later. MIT licence.

/**
 * An image or a document. A line's has `data` only if it is an image.
 * @typedef {{kind?: string, name?: string, media_type?: string, data?: string}} Attachment `data` is in base64.
 */

/**
 * One line of a response. Which fields are set depends on `type`.
 * @typedef {object} Line
 * @property {string} type text, delta, discard, user, status, action, turn_start, turn_end, earlier, event, done, or one of the app's
 * @property {string} [kind]
 * @property {string} [id]
 * @property {string} [text]
 * @property {Attachment[]} [attachments]
 * @property {string} [name]
 * @property {string} [label]
 * @property {string} [tool_use_id]
 * @property {boolean} [ok]
 * @property {unknown} [input]
 * @property {unknown} [event]
 * @property {unknown} [data]
 * @property {string} [thread]
 * @property {string} [run]
 * @property {{id: string, name: string}[]} [phases]
 * @property {string} [phase]
 * @property {number} [attempt]
 * @property {string} [result]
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
 * @property {object} [body] POSTed as JSON, unless it is FormData or URLSearchParams. Its `attachments` may be Files.
 * @property {string} [id] The relay sends one message for one id. The default is a random one.
 * @property {number} [firstTried] When a message with this id was first tried, if it has been, as from `Date.now()`.
 * @property {boolean} [repeat] False never repeats a POST, for replicas that share no Store.
 * @property {string} [cursor] Where to resume. With no body and no cursor, the conversation is replayed.
 * @property {number} [turns] Replays only the last so many turns.
 * @property {string} [before] The cursor of an `earlier` line: replays only turns from before it.
 * @property {string} [thread] Reads a subagent's thread in place of the session, if the handler allows that.
 * @property {boolean} [follow] Goes on across turns, until the session terminates.
 * @property {number} [timeLimit] Milliseconds for the whole read, or 0 for none. The default is 20 minutes, or with `follow` none.
 * @property {number} [silence] Milliseconds with no byte after which a response counts as cut, or 0 for none. The default is 15 seconds.
 * @property {(reason: "segment" | "cut") => void} [onResume] Called before each further request.
 * @property {(connected: boolean) => void} [onConnection] Called when the relay is lost, and when it is heard from again.
 */

/** The longest line, in characters: the largest event, and room around it. */
const maxLine = 33 * 2 ** 20;
/** How often, and for how many milliseconds, a POST with no answer is tried again. */
const maxRepeats = 5, repeatFor = 2 * 60_000;
/** For how many milliseconds a resuming fetch asks a relay that it does not hear from. */
const giveUpAfter = 5 * 60_000;

/** A failure that resuming cannot get past. */
export class RelayError extends Error {
  /**
   * @param {string} code An error line's code, or send_unknown, time_limit, too_large or bad_response.
   * @param {string} message
   * @param {{status?: number, retryable?: boolean, retryAfter?: number, cause?: unknown}} [details]
   */
  constructor(code, message, { status = 0, retryable = false, retryAfter = 0, cause } = {}) {
    super(message, { cause });
    this.name = "RelayError";
    this.code = code;
    this.status = status;
    this.retryable = retryable;
    /** The wait that the server asked for, in milliseconds. */
    this.retryAfter = retryAfter;
    /** Where `read` can go on from, if anywhere. */
    this.cursor = "";
  }
}

/**
 * Yields a relay's lines, each once, up to and including `done`. It resumes after a segment's end, a
 * cut or a silence, and repeats a POST that had no answer if the relay says that this is safe.
 * Heartbeats and segment ends are not yielded. It throws a RelayError, or the signal's reason.
 * @param {string | URL} url
 * @param {ReadOptions & RequestOptions} [options]
 * @returns {AsyncGenerator<Line, void, void>}
 */
export async function* read(url, options = {}) {
  const { follow, turns, before, thread, onResume } = options;
  if (thread === "") throw new TypeError("The thread's id is empty.");
  const link = new Link(options, options.timeLimit ?? (follow ? 0 : 20 * 60_000));
  const history = new History();
  let cursor = options.body ? "" : (options.cursor ?? "");
  /** @type {Message | undefined} */
  let post;
  try {
    if (options.body) post = new Message(url, await encode(options.body), options, link);
    for (let heard = !!cursor; ; ) {
      /** @type {"segment" | "cut"} */
      let reason = "cut";
      let cause, ended;
      const from = cursor;
      const posting = cursor ? undefined : post;
      const query = (await posting?.prepare()) ?? { cursor, follow, turns, before, session_thread: thread, report: !link.connected || history.down };
      const attempt = link.begin();
      history.startResponse();
      try {
        for await (const line of lines(withQuery(url, query), posting?.body, options, attempt)) {
          link.signal.throwIfAborted();
          link.setConnected((heard = true));
          if (line.cursor) post?.landed();
          yield* history.news(line);
          cursor = line.cursor || cursor;
          if (line.type === "error") throw errorOf(line);
          if (line.type === "done") return;
          if (line.type === "turn_end" && post && !follow) ended = line;
          if (line.kind === "no_session") attempt.endAtNextMessage();
          if (line.type === "segment_end") {
            reason = "segment";
            break;
          }
        }
      } catch (error) {
        link.signal.throwIfAborted();
        if (posting && !cursor) posting.failed(error);
        // In a deploy, an ingress can answer 404 for a relay that has been there.
        else if (error instanceof RelayError && !error.retryable && !(heard && error.code === "bad_response" && error.status === 404)) throw error;
        cause = error;
      } finally {
        attempt.end();
      }

      // The cursor of a turn's end would go on to the turns since.
      if (ended) return yield { type: "done", stop_reason: ended.stop_reason, cursor };
      const code = cause instanceof RelayError ? cause.code : "bad_response";
      if (attempt.outdated) reason = "segment";
      else if (reason === "cut") link.setConnected(code !== "bad_response");
      if (code === "upstream_unavailable" || code === "rate_limited") yield* history.news({ type: "status", kind: "upstream_down" });
      onResume?.(reason);
      await link.pause(cursor !== from || attempt.outdated || attempt.age > (reason === "segment" ? 500 : 10_000), cause);
    }
  } catch (error) {
    const thrown = post?.unsure && error instanceof RelayError && error.code === "time_limit" ? unknownOutcome(error) : error;
    if (thrown instanceof RelayError) thrown.cursor = cursor;
    throw thrown;
  } finally {
    link.close();
  }
}

/**
 * POSTs a message, an interrupt or an answer, whose effects show in the read that is under way. It is
 * repeated as by `read`. For a message, the first line is returned, as a rule of type `user`.
 * @param {string | URL} url
 * @param {{message?: string, attachments?: (Blob | Attachment)[]} | {interrupt: true} | {confirm: {id: string, allow: boolean, reason?: string}} | {tool_result: {id: string, text: string, is_error?: boolean}} | object} body
 * @param {Omit<ReadOptions, "body"> & RequestOptions} [options]
 * @returns {Promise<Line | undefined>}
 */
export async function send(url, body, options = {}) {
  const { interrupt, confirm, tool_result } = /** @type {Record<string, unknown>} */ (body);
  if (!interrupt && !confirm && !tool_result) {
    for await (const line of read(url, { ...options, body })) if (line.cursor) return line;
    return;
  }
  if (interrupt) Message.newest.get(String(url))?.stop();
  const link = new Link(options, 0, 3000);
  try {
    for (const post = new Post(url, body, options, link); ; ) {
      const query = await post.prepare();
      try {
        return await link.expectNoContent(withQuery(url, query), body);
      } catch (error) {
        link.signal.throwIfAborted();
        post.failed(error);
        await link.pause(false, error);
      }
    }
  } finally {
    link.close();
  }
}

/**
 * Returns a fetch for a client of package aisdk or agui. Its responses hide cuts, segments and changes of
 * replica, by asking again from the last frame. It repeats a POST of messages that had no answer, and
 * gives up when the relay has not been heard for 5 minutes. Use it for no other server's streams.
 * @param {Pick<ReadOptions, "silence" | "repeat" | "onResume" | "onConnection"> & Pick<RequestOptions, "fetch">} [options]
 * @returns {typeof fetch}
 */
export function resumingFetch(options = {}) {
  return async (input, init = {}) => {
    const given = input instanceof Request ? input : undefined;
    const body = init.body ?? (given?.body ? await given.clone().text() : undefined);
    const { method, headers, credentials, signal } = given ?? {};
    const request = { method, headers, credentials, ...init, body };
    const link = new Link({ ...options, signal: init.signal ?? signal }, 0);
    const { promise, resolve, reject } = /** @type {PromiseWithResolvers<Response>} */ (Promise.withResolvers());
    const frames = new Run(given?.url ?? String(input), request, options, link).frames((res) => {
      resolve(isEventStream(res) ? new Response(stream.pipeThrough(new TextEncoderStream()), res) : res);
    });
    /** @type {ReadableStream<string>} */
    const stream = new ReadableStream({
      async pull(out) {
        const { done, value } = await frames.next().catch((error) => (reject(error), Promise.reject(error)));
        if (done) out.close();
        else out.enqueue(value);
      },
      cancel: () => link.close(),
    });
    return promise;
  };
}

/** One request of a stock client, and the requests that go on with it. */
class Run {
  #began = Date.now();
  #heard = Date.now();
  #attempts = 0;
  /** That of the last frame that has been yielded. */
  #id;
  /** @type {string | undefined} */
  #briefBody;

  /**
   * @param {string} url
   * @param {RequestInit} init
   * @param {ReadOptions & RequestOptions} options
   * @param {Link} link
   */
  constructor(url, init, options, link) {
    this.url = url;
    this.init = init;
    this.options = options;
    this.link = link;
    this.#id = new Headers(init.headers).get("Last-Event-ID") ?? "";
  }

  /** The body less the messages that the log has, or "" if it has none. Only a second request needs it, and a history can be large. */
  get #brief() {
    if (this.#briefBody !== undefined) return this.#briefBody;
    try {
      const { message, messages = message && [], ...rest } = JSON.parse(String(this.init.body));
      return (this.#briefBody = JSON.stringify({ ...rest, messages: messages.filter((/** @type {{role: string}} */ { role }) => role !== "user" && role !== "assistant") }));
    } catch {
      return (this.#briefBody = "");
    }
  }

  /**
   * Yields whole frames, each once, up to the run's last.
   * @param {(res: Response) => void} answer Called with the first response that is not to be tried again.
   */
  async *frames(answer) {
    const { link } = this;
    try {
      for (let answered = false; ; ) {
        const [attempt, from] = [link.begin(), this.#id];
        let cause, cut = true;
        try {
          const res = await this.#request(attempt);
          if (!isEventStream(res)) {
            const whole = await res.blob(); // before the attempt's end aborts it
            if (!answered) return answer(new Response(whole.size ? whole : null, res));
            throw new RelayError("bad_response", (await whole.text()) || "The run cannot be resumed.", { status: res.status });
          }
          if (!answered) answer(res);
          answered = true;
          cut = !(yield* this.#read(res, attempt));
          if (this.#id.startsWith("e")) return;
        } catch (error) {
          link.signal.throwIfAborted();
          if (error instanceof RelayError && !error.retryable) throw error;
          cause = error;
        } finally {
          attempt.end();
        }
        if (!this.#mayAskAgain() || Date.now() - this.#heard > giveUpAfter) throw this.#id || !this.init.body ? (cause ?? new TypeError("network error")) : unknownOutcome(cause);
        if (cut) link.setConnected(false);
        this.options.onResume?.(cut ? "cut" : "segment");
        await link.pause(this.#id !== from || attempt.age > (cut ? 10_000 : 500), cause);
      }
    } finally {
      link.close();
    }
  }

  #mayAskAgain() {
    if (this.#id || (this.init.method ?? "GET").toUpperCase() === "GET") return true;
    return !!this.#brief && this.options.repeat !== false && Date.now() - this.#began < repeatFor;
  }

  /** Makes one request, and throws if its answer is a failure that may pass. @param {Attempt} attempt */
  async #request(attempt) {
    const first = this.#attempts++ === 0;
    const headers = new Headers(this.init.headers);
    if (this.#id) headers.set("Last-Event-ID", this.#id);
    const body = (this.#id && this.#brief) || this.init.body;
    // With the age, a relay that has forgotten the message's id refuses it.
    const url = withQuery(this.url, { age: !first && !this.#id && !!body && Date.now() - this.#began });
    const opening = this.#id ? attempt.opening : 4 * attempt.silence; // there may be an upload or a whole history to wait for
    const res = await attempt.watch((this.options.fetch ?? fetch)(url, { ...this.init, headers, body, signal: attempt.signal, cache: "no-store" }), opening);
    const { status } = res;
    const verdict = res.headers.get("Agentstream-Retryable");
    const passing = verdict ? verdict === "true" && !first : mayPass(status) || (status === 404 && !!this.#id);
    if (!passing || !this.#mayAskAgain()) return res;
    throw new RelayError("bad_response", `The server answered with status ${status}.`, { status, retryable: true, retryAfter: retryAfter(res) });
  }

  /**
   * Yields the frames up to each id, since the relay goes on only from one. It returns whether the relay ended the response.
   * @param {Response} res
   * @param {Attempt} attempt
   */
  async *#read(res, attempt) {
    let [held, frame, id] = ["", "", ""];
    for await (const texts of textLines(res, attempt)) {
      this.#heard = Date.now();
      this.link.setConnected(true);
      let ready = "", ended = false;
      for (const line of texts) {
        if (line.startsWith("id: ")) id = line.slice(4);
        if ((ended ||= line === "event: cut")) break;
        if (!line.startsWith(":")) frame += `${line}\n`;
        if (line) continue;
        [held, frame] = [frame === "\n" ? held : held + frame, ""];
        if (id) [ready, held, this.#id, id] = [ready + held, "", id, ""];
      }
      if (ready) yield ready;
      if (ended || this.#id.startsWith("e") || ready.endsWith(`{"kind":"segment_end"}}\n\n`)) return true;
    }
    return false;
  }
}

/** An input on its way to the relay, which sends it once however often it is POSTed. */
class Post {
  #repeats = 0;
  #began = Date.now();
  /** @type {unknown} */
  #cause;
  /** It is not to be repeated. */
  stopped = false;

  /**
   * @param {string | URL} url
   * @param {object} body
   * @param {ReadOptions & RequestOptions} options
   * @param {Link} link
   */
  constructor(url, body, options, link) {
    this.url = url;
    this.body = body;
    this.options = options;
    this.link = link;
    this.id = options.id || crypto.getRandomValues(new Uint32Array(4)).join("-");
    /** An attempt may have been sent, with nothing to show for it. */
    this.unsure = options.firstTried !== undefined;
  }

  /** Returns the query of the next attempt, once that is safe to make. */
  async prepare() {
    while (this.unsure && !(await this.#mayRepeat())) await this.link.pause(false, this.#cause);
    this.unsure = true;
    return { message_id: this.id };
  }

  /** Asks the relay, since a handler of the app's own, or one that has restarted, would send again. False means no answer yet. */
  async #mayRepeat() {
    const { url, options, link } = this;
    if (options.repeat === false || this.stopped || this.#repeats >= maxRepeats || Date.now() - this.#began > repeatFor) throw unknownOutcome(this.#cause);
    const age = Math.max(Date.now() - (options.firstTried ?? this.#began), 0);
    try {
      await link.expectNoContent(withQuery(url, { message_id: this.id, age }));
      this.#repeats++;
      return !this.stopped;
    } catch (error) {
      link.signal.throwIfAborted();
      if (error instanceof RelayError && !error.retryable) throw unknownOutcome(error);
      this.#cause = error;
      return false;
    }
  }

  /** Throws if an attempt's failure is final. @param {unknown} error */
  failed(error) {
    this.#cause = error;
    // A passing failure of a repeat says nothing of the attempt before it.
    if (isVerdict(error) && error.code !== "send_unknown" && !(this.#repeats > 0 && error.retryable)) throw error;
  }
}

/** A Post that an interrupt can overtake. */
class Message extends Post {
  /** The last one to each URL that has yet to land. @type {Map<string, Message>} */
  static newest = new Map();
  #landed = false;

  /** @param {ConstructorParameters<typeof Post>} args */
  constructor(...args) {
    super(...args);
    Message.newest.set(String(this.url), this);
    this.link.signal.addEventListener("abort", () => this.#forget());
  }

  /** An interrupt that is sent now may reach the relay first. */
  stop() {
    this.stopped = true;
  }

  landed() {
    if (this.#landed) return;
    this.#landed = true;
    this.unsure = false;
    const { headers, fetch } = this.options;
    if (this.#forget() && this.stopped) send(this.url, { interrupt: true }, { headers, fetch }).catch(() => {});
    Attempt.messageLanded();
  }

  #forget() {
    return Message.newest.get(String(this.url)) === this && Message.newest.delete(String(this.url));
  }
}

/** One read's connection to the relay: its time limit, its attempts, and the waits between them. */
class Link {
  connected = true;
  #overall = new AbortController();
  #failures = 0;
  /** How long the next answer may take to begin, in milliseconds, or 0 for as long as any silence. */
  #wary;
  #options;
  /** @type {Attempt | undefined} */
  #last;
  /** Ends the attempt or the wait that is under way. */
  #interrupt = () => {};

  /**
   * @param {Pick<ReadOptions, "silence" | "onConnection"> & RequestOptions} options
   * @param {number} timeLimit
   */
  constructor(options, timeLimit, wary = 0) {
    options.signal?.throwIfAborted();
    this.#wary = wary;
    this.#options = options;
    const signal = (this.signal = this.#overall.signal);
    const expire = () => this.#overall.abort(new RelayError("time_limit", "The time limit was reached.", { retryable: true }));
    const timer = after(timeLimit, expire);
    const unlisten = [
      listen(options.signal, "abort", () => this.#overall.abort(options.signal?.reason)),
      ...["online", "offline"].map((change) => listen(globalThis, change, () => this.#networkChanged())),
    ];
    signal.addEventListener("abort", () => {
      clearTimeout(timer);
      for (const stop of unlisten) stop();
      this.#interrupt();
    });
  }

  /** The socket in use may be dead without showing it, and so may those that the browser has kept alive. */
  #networkChanged() {
    this.#failures = 0;
    this.#wary = 1000;
    this.#interrupt();
  }

  begin() {
    this.signal.throwIfAborted();
    const silence = this.#options.silence ?? 15_000;
    if (this.#last?.silent) this.#wary ||= 1000; // the browser's other sockets may have died with it
    const attempt = (this.#last = new Attempt(silence, Math.min(this.#wary || silence, silence)));
    this.#wary *= 1.5; // the relay may only be slow
    this.#interrupt = () => attempt.end();
    return attempt;
  }

  /**
   * Makes a request that the relay answers with a 204.
   * @param {string | URL} url
   * @param {object} [body]
   * @returns {Promise<undefined>}
   */
  async expectNoContent(url, body) {
    const attempt = this.begin();
    try {
      const { status } = await attempt.watch(request(url, body, this.#options, attempt.signal), attempt.opening);
      if (status !== 204) throw new RelayError("bad_response", "The server did not answer as a relay does.", { status });
    } finally {
      attempt.end();
    }
  }

  /** @param {boolean} connected */
  setConnected(connected) {
    if (connected) this.#wary = 0;
    if (this.connected === connected) return;
    this.connected = connected;
    this.#options.onConnection?.(connected);
  }

  /**
   * Waits before the next attempt: not at all after one that was of use or has waited itself, and then up to 4 seconds, or as long as the server asked.
   * @param {boolean} useful
   * @param {unknown} cause
   */
  async pause(useful, cause) {
    if (useful || this.#last?.silent) this.#failures = 0;
    const backoff = this.#failures++ && Math.min(125 * 2 ** this.#failures, 4000) * (0.75 + Math.random() / 2);
    const wait = Math.max(backoff, cause instanceof RelayError ? cause.retryAfter : 0);
    if (wait > 0 && !this.signal.aborted) {
      await new Promise((resolve) => {
        const timer = after(wait, () => resolve(undefined));
        this.#interrupt = () => resolve(clearTimeout(timer));
      });
    }
    this.signal.throwIfAborted();
  }

  close() {
    this.#overall.abort();
  }
}

/** One request, which ends if it stays silent. */
class Attempt {
  /** How many messages have landed, and the attempts that wait for the next. */
  static #landed = 0;
  /** @type {Set<Attempt>} */
  static #waiting = new Set();
  #own = new AbortController();
  #began = Date.now();
  #landedBefore = Attempt.#landed;
  signal = this.#own.signal;
  /** It was ended because a message may have made the session that it lacked. */
  outdated = false;
  /** It was ended by a silence. */
  silent = false;

  /**
   * @param {number} silence
   * @param {number} opening The silence that is allowed before the answer to a GET.
   */
  constructor(silence, opening) {
    this.silence = silence;
    this.opening = opening;
  }

  static messageLanded() {
    Attempt.#landed++;
    for (const attempt of Attempt.#waiting) attempt.endAtNextMessage();
  }

  get age() {
    return Date.now() - this.#began;
  }

  /**
   * @template T
   * @param {Promise<T>} work
   */
  watch(work, silence = this.silence) {
    const timer = after(silence, () => ((this.silent = true), this.end()));
    return work.finally(() => clearTimeout(timer));
  }

  endAtNextMessage() {
    Attempt.#waiting.add(this);
    if ((this.outdated = Attempt.#landed !== this.#landedBefore)) this.end();
  }

  end() {
    Attempt.#waiting.delete(this);
    this.#own.abort();
  }
}

/** Remembers what has been yielded, so that a repeated overlap is dropped. */
class History {
  /** The upstream is, as far as has been yielded. */
  down = false;
  #sessionless = false;
  /** @type {Set<string>} */
  #seen = new Set();
  /** @type {Set<string>} */
  #previews = new Set();
  #id = "";
  #nth = 0;

  startResponse() {
    this.#id = "";
  }

  /**
   * Returns what to yield for a line. An end withdraws the previews that an earlier response left unfinished.
   * @param {Line} line
   * @returns {Line[]}
   */
  news(line) {
    if (!this.#isNew(line)) return [];
    if (line.type !== "done" && line.type !== "turn_end") return [line];
    const unfinished = [...this.#previews].map((id) => ({ type: "discard", id }));
    this.#previews.clear();
    return [...unfinished, line];
  }

  /** @param {Line} line */
  #isNew({ type, kind, id }) {
    if (kind === "upstream_down" || kind === "upstream_up") return this.down !== (this.down = kind === "upstream_down");
    if (kind === "no_session") return this.#sessionless !== (this.#sessionless = true);
    if (!id) return type !== "heartbeat" && type !== "segment_end" && type !== "error";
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
}

/**
 * Yields the lines of one response.
 * @param {string | URL} url
 * @param {object | undefined} body
 * @param {RequestOptions} options
 * @param {Attempt} attempt
 * @returns {AsyncGenerator<Line, void, void>}
 */
async function* lines(url, body, options, attempt) {
  // A POST may have an upload and a new session to wait for.
  const res = await attempt.watch(request(url, body, options, attempt.signal), body ? 4 * attempt.silence : attempt.opening);
  const { status } = res;
  if (body && res.redirected && !res.headers.has("Agentstream-Method")) {
    throw new RelayError("bad_response", "A redirect turned the POST into a GET.", { status });
  }
  if (!isNDJSON(res)) throw new RelayError("bad_response", "The server did not answer with NDJSON.", { status });
  for await (const texts of textLines(res, attempt)) for (const text of texts) if (text.trim()) yield parse(text);
}

/**
 * Yields the whole lines of a body, as many at a time as have come.
 * @param {Response} res
 * @param {Attempt} attempt
 * @returns {AsyncGenerator<string[], void, void>}
 */
async function* textLines(res, attempt) {
  const reader = res.body?.getReader();
  const decoder = new TextDecoder();
  for (let rest = ""; reader; ) {
    const { done, value } = await attempt.watch(reader.read());
    if (done) return;
    const texts = decoder.decode(value, { stream: true }).split("\n");
    texts[0] = rest + texts[0];
    if (texts.some((text) => text.length > maxLine)) throw new RelayError("too_large", "A line is over 33 MiB.");
    rest = texts.pop() ?? "";
    yield texts;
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
  // With no-store, one tab's request does not wait behind another's for the browser's cache.
  const res = await (options.fetch ?? fetch)(url, { method: body ? "POST" : "GET", body: form ?? JSON.stringify(body), headers, signal, cache: "no-store" });
  if (res.ok) return res;
  if (isNDJSON(res)) throw errorOf(await res.json(), res);
  await res.body?.cancel();
  const { status } = res;
  throw new RelayError("bad_response", `The server answered with status ${status}.`, { status, retryable: mayPass(status), retryAfter: retryAfter(res) });
}

/** @param {number} status */
function mayPass(status) {
  return status >= 500 || status === 408 || status === 429;
}

/** @param {Response} res */
function retryAfter(res) {
  const value = res.headers.get("Retry-After") ?? "";
  return Math.max(Number(value) * 1000 || Date.parse(value) - Date.now() || 0, 0);
}

/** @param {Response} res */
function isNDJSON(res) {
  return res.headers.get("Content-Type")?.startsWith("application/x-ndjson");
}

/** @param {Response} res */
function isEventStream(res) {
  return res.status === 200 && res.headers.get("Content-Type")?.startsWith("text/event-stream");
}

/**
 * Returns a body whose attachments are all in base64.
 * @param {object & {attachments?: unknown}} body
 */
async function encode(body) {
  if (!Array.isArray(body.attachments)) return body;
  const attachments = body.attachments.map(async (file) => {
    if (!(file instanceof Blob)) return file;
    const data = new Uint8Array(await file.arrayBuffer()).toBase64();
    return { name: /** @type {File} */ (file).name, media_type: file.type || "text/plain", data };
  });
  return { ...body, attachments: await Promise.all(attachments) };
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

/**
 * @param {Line} line
 * @param {Response} [res] If the line is all of it.
 */
function errorOf({ code, message, retryable }, res) {
  return new RelayError(code ?? "bad_response", message ?? "The relay failed.", { status: res?.status, retryable, retryAfter: res && retryAfter(res) });
}

/**
 * Reports whether an error says what became of a POST.
 * @param {unknown} error
 * @returns {error is RelayError}
 */
function isVerdict(error) {
  return error instanceof RelayError && !(error.code === "bad_response" && error.retryable);
}

/** @param {unknown} cause */
function unknownOutcome(cause) {
  return new RelayError("send_unknown", "The input may or may not have been sent.", { cause });
}

/**
 * @param {string | URL} url
 * @param {Record<string, string | number | boolean | undefined>} query What is empty or false is left out.
 */
function withQuery(url, query) {
  const given = Object.entries(query).filter(([, value]) => value || value === 0);
  if (!given.length) return url;
  const [path, ...old] = String(url).split("#")[0].split("?");
  const params = new URLSearchParams(old.join("?"));
  for (const [name, value] of given) params.set(name, value === true ? "1" : String(value));
  return `${path}?${params}`;
}

/**
 * Is setTimeout, but for a time of 0 or of weeks, which means never.
 * @param {number} ms
 * @param {() => void} callback
 */
function after(ms, callback) {
  return ms > 0 && ms < 2 ** 31 ? setTimeout(callback, ms) : undefined;
}

/**
 * Adds a listener, if the target can have any, and returns a function that removes it.
 * @param {Partial<EventTarget> | undefined} target
 * @param {string} type
 * @param {() => void} listener
 */
function listen(target, type, listener) {
  target?.addEventListener?.(type, listener);
  return () => target?.removeEventListener?.(type, listener);
}
