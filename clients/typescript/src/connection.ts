// JSON-RPC over one link: calls and their replies, events, and the heartbeat.

import { setImmediate as nextTurn } from "node:timers/promises";

import type { Method, Result } from "./api.js";
import { ConnectionLost, NcaiError, ServerError } from "./errors.js";
import { FIRST_LIMITS, MessageReader, frame } from "./framing.js";
import type { Request, RequestLimits } from "./framing.js";
import { RESULTS } from "./generated/shapes.js";
import type { Event } from "./generated/types.js";
import { explain } from "./link.js";
import type { Link } from "./link.js";
import { typed } from "./numbers.js";
import { eventsOf } from "./series.js";
import type { Series } from "./series.js";

const BEATS = 4;

interface Reply {
  id: number | null;
  result?: unknown;
  error?: { code: number; message: string; data?: Record<string, unknown> };
}

interface Notification {
  method: string;
  params: { events?: unknown[] };
}

interface Pending {
  method: Method;
  resolve(result: unknown): void;
  reject(error: Error): void;
}

export interface Observer {
  event(event: Event): void;
  lost(error: ConnectionLost): void;
}

export class Connection {
  limits: RequestLimits = FIRST_LIMITS;
  /** Why it has ended. */
  cause: string | undefined;

  readonly #link: Link;
  readonly #name: string;
  readonly #observer: Observer;
  readonly #pending = new Map<number, Pending>();
  #lastId = 0;
  #pulse: NodeJS.Timeout | undefined;
  #missedBeats = 0;
  #closing: Promise<void> | undefined;

  constructor(link: Link, name: string, observer: Observer) {
    this.#link = link;
    this.#name = name;
    this.#observer = observer;
    // The extra turn is for the code that awaits the last reply.
    void this.#listen()
      .then((cause) => nextTurn(cause))
      .then((cause) => this.#fail(cause));
  }

  /** `unwanted` gets the result of a call that succeeds although it was aborted. */
  async call<M extends Method>(
    method: M,
    params: object,
    signal?: AbortSignal,
    unwanted?: (result: Result<M>) => void,
  ): Promise<Result<M>> {
    try {
      return await this.#request(method, params, signal, unwanted);
    } catch (error) {
      // It was made where the reply was read. From here the stack leads to whoever awaits it.
      if (error instanceof NcaiError && error !== signal?.reason) Error.captureStackTrace(error);
      throw error;
    }
  }

  #request<M extends Method>(
    method: M,
    params: object,
    signal?: AbortSignal,
    unwanted?: (result: Result<M>) => void,
  ): Promise<Result<M>> {
    return new Promise((resolve, reject) => {
      signal?.throwIfAborted();
      if (this.cause !== undefined) throw this.#loss();
      const id = ++this.#lastId;
      this.#send({ id, method, params });
      const abort = () => {
        this.notify("$/cancelRequest", { id });
        reject(signal?.reason);
      };
      signal?.addEventListener("abort", abort, { once: true });
      this.#pending.set(id, {
        method,
        resolve(result: Result<M>) {
          signal?.removeEventListener("abort", abort);
          (signal?.aborted ? unwanted : resolve)?.(result);
        },
        reject(error) {
          signal?.removeEventListener("abort", abort);
          reject(error);
        },
      });
    });
  }

  notify(method: string, params: object = {}): void {
    if (this.cause === undefined) this.#send({ method, params });
  }

  /**
   * Keeps the promise of the hello's `heartbeat`, and holds the server to its own. Beats are counted
   * rather than timed, so that a pause of this process is not taken for the server's silence.
   */
  startPulse(seconds: number): void {
    const beat = () => {
      if (this.#missedBeats++ < BEATS) this.notify("server.ping");
      else this.#fail(`it has been silent for ${seconds} seconds`);
    };
    if (this.cause === undefined) this.#pulse = setInterval(beat, (seconds * 1000) / BEATS).unref();
  }

  /** Ends it at once, as a broken link would. */
  drop(cause: string): void {
    if (this.cause === undefined) this.#end(cause, true);
  }

  async close(): Promise<void> {
    if (this.cause === undefined) this.#end("this client closed it", false);
    await this.#closing;
  }

  #fail(cause: string): void {
    if (this.cause !== undefined) return;
    this.#end(cause, true);
    this.#observer.lost(this.#loss());
  }

  #end(cause: string, broken: boolean): void {
    this.cause = cause;
    clearInterval(this.#pulse);
    for (const pending of this.#pending.values()) pending.reject(this.#loss());
    this.#pending.clear();
    this.#closing = this.#link.close(broken);
  }

  #loss(): ConnectionLost {
    return new ConnectionLost(`the connection to ${this.#name} has ended: ${this.cause}`);
  }

  /** Requests that are made together leave in one write. */
  #send(request: Request): void {
    const bytes = frame(request, this.limits);
    const { output } = this.#link;
    if (!output.writableCorked) {
      output.cork();
      process.nextTick(() => output.uncork());
    }
    output.write(bytes);
  }

  /** Runs until the link ends, and returns the cause. */
  async #listen(): Promise<string> {
    const reader = new MessageReader();
    let afterReply = false;
    try {
      for await (const chunk of this.#link.input as AsyncIterable<Buffer>) {
        // After `close`, reading goes on only so that the server is never stuck writing.
        if (this.cause !== undefined) continue;
        this.#missedBeats = 0;
        try {
          for (const message of reader.read(chunk) as Iterable<Reply | Notification>) {
            const isReply = !("method" in message);
            // Settling a promise only queues the code that awaits it. That code runs before the
            // stream goes on, so that a breakpoint's id is known before its first hit.
            if (isReply !== afterReply) await nextTurn();
            afterReply = isReply;
            if (this.cause !== undefined) break;
            if ("method" in message) this.#announce(message);
            else this.#settle(message);
          }
        } catch (error) {
          return `the peer does not speak ncai's protocol (${explain(error)})`;
        }
      }
    } catch (error) {
      return (await this.#linkCause()) ?? explain(error);
    }
    return (await this.#linkCause()) ?? "the server closed it";
  }

  async #linkCause(): Promise<string | undefined> {
    return this.cause ?? this.#link.cause();
  }

  #settle({ id, result, error }: Reply): void {
    if (id === null && this.#pending.size !== 1) {
      // Some call may never be answered, and there is no telling which.
      return this.#fail(`the server refused a message: ${error?.message}`);
    }
    const key = id ?? this.#pending.keys().next().value ?? 0;
    const pending = this.#pending.get(key);
    if (pending === undefined || !(error ?? result)) throw new Error("its reply fits no call");
    if (error) {
      const data = typed(error.data) as Record<string, unknown> | undefined;
      pending.reject(new ServerError(error.code, error.message, data));
    } else {
      pending.resolve(typed(result, RESULTS[pending.method]));
    }
    this.#pending.delete(key);
  }

  #announce({ method, params }: Notification): void {
    let events: Iterable<unknown> | undefined;
    if (method === "session.event") events = [params];
    else if (method === "session.events") events = params.events;
    else if (method === "session.series") events = eventsOf(params as Series);
    for (const event of events ?? []) {
      if (this.cause === undefined) this.#observer.event(typed(event, "Event") as Event);
    }
  }
}
