// A client's life: the hello, its sessions, coming back after a loss, and leaving.

import { parseAddress, usualAddress } from "./address.js";
import type { Address } from "./address.js";
import type {
  CallOptions,
  Client,
  ConnectOptions,
  Method,
  Result,
  Subscription,
  Target,
} from "./api.js";
import { Connection } from "./connection.js";
import { ConnectionLost, Unreachable } from "./errors.js";
import type * as types from "./generated/types.js";
import { dial, explain, within } from "./link.js";
import { Listeners } from "./listeners.js";

const HEARTBEAT_SECONDS = 30;
/** Long enough to type ssh's password. */
const HELLO_SECONDS = 60;

/**
 * Connects to `unix:PATH`, `tcp://HOST:PORT`, `tls://HOST:PORT` or `exec:COMMAND`; by default to
 * `NCAI_SERVER`, or else to the socket of a plain `ncai serve`.
 */
export async function connect(address?: string, options: ConnectOptions = {}): Promise<Client> {
  const where = parseAddress(address ?? usualAddress());
  const { signal, ...terms } = options;
  // The variable goes only where a token is needed.
  if (where.scheme === "tcp" || where.scheme === "tls") {
    terms.token = (terms.token ?? process.env.NCAI_TOKEN)?.trim() || undefined;
  }
  if (where.scheme !== "unix") terms.heartbeat ??= HEARTBEAT_SECONDS;
  const client = new ConnectedClient(where, terms);
  await client.open(terms.resume, signal);
  return client;
}

class ConnectedClient implements Client {
  hello!: types.ServerHelloResult;
  #connection!: Connection;

  readonly #address: Address;
  readonly #terms: types.ServerHelloParams;
  readonly #events = new Listeners<types.Event>();
  readonly #losses = new Listeners<ConnectionLost>();
  /** The sessions that the user knows this client to be in. */
  readonly #joined = new Set<number>();
  /** The `seq` of each session's latest event. */
  readonly #heard = new Map<number, number>();
  #reconnecting: Promise<void> | undefined;
  #closed = false;

  constructor(address: Address, terms: types.ServerHelloParams) {
    this.#address = address;
    this.#terms = terms;
  }

  async open(resume: string | undefined, signal: AbortSignal | undefined): Promise<void> {
    signal?.throwIfAborted();
    const name = `the server at ${this.#address.text}`;
    const link = await dial(this.#address, signal).catch((error: unknown) => {
      signal?.throwIfAborted();
      throw new Unreachable(`cannot reach ${name}: ${explain(error)}`, { cause: error });
    });
    const connection: Connection = new Connection(link, name, {
      event: (event) => this.#announce(event),
      lost: (error) => connection === this.#connection && this.#losses.emit(error),
    });
    try {
      const hello = connection.call("server.hello", { ...this.#terms, resume }, signal);
      if (!(await within(HELLO_SECONDS, hello))) {
        connection.drop(`no answer in ${HELLO_SECONDS} seconds`);
      }
      this.hello = await hello;
    } catch (error) {
      connection.drop("the hello failed");
      if (!(error instanceof ConnectionLost)) throw error;
      throw new Unreachable(`cannot reach ${name}: ${connection.cause}`);
    }
    this.#connection = connection;
    connection.limits = this.hello.limits;
    for (const session of this.hello.sessions ?? []) this.#joined.add(session);
    if (this.#terms.heartbeat) connection.startPulse(this.#terms.heartbeat);
  }

  call<M extends Method>(
    method: M,
    params: object = {},
    options?: CallOptions,
  ): Promise<Result<M>> {
    if (
      method === "session.launch" ||
      method === "session.attach" ||
      method === "session.openCore"
    ) {
      return this.#enter(method, params, options) as Promise<Result<M>>;
    }
    return this.#connection.call(method, params, options?.signal);
  }

  async launch(params: types.SessionLaunchParams, options?: CallOptions): Promise<Target> {
    return new SessionTarget(this, await this.#enter("session.launch", params, options));
  }

  async attach(params: types.SessionAttachParams, options?: CallOptions): Promise<Target> {
    return new SessionTarget(this, await this.#enter("session.attach", params, options));
  }

  async openCore(params: types.SessionOpenCoreParams, options?: CallOptions): Promise<Target> {
    return new SessionTarget(this, await this.#enter("session.openCore", params, options));
  }

  on<K extends keyof types.Events>(
    kind: K,
    listener: (event: types.Events[K]) => void,
  ): Subscription {
    return this.onEvent(only(kind, listener));
  }

  onEvent(listener: (event: types.Event) => void): Subscription {
    return this.#events.add(listener);
  }

  onLost(listener: (error: ConnectionLost) => void): Subscription {
    return this.#losses.add(listener);
  }

  reconnect(options?: CallOptions): Promise<void> {
    this.#reconnecting ??= this.#resume(options?.signal).finally(() => {
      this.#reconnecting = undefined;
    });
    return this.#reconnecting;
  }

  async close(): Promise<void> {
    this.#closed = true;
    // Or else the server would keep the targets as they are, in case this client comes back.
    if (this.hello.resumeToken !== undefined) {
      this.#connection.notify("server.hello", { grace: 0 });
    }
    await this.#connection.close();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  async #enter(
    method: "session.launch" | "session.attach" | "session.openCore",
    params: object,
    options?: CallOptions,
  ): Promise<types.Session> {
    const connection = this.#connection;
    // An abort that comes too late must not leave a process suspended for a caller who has gone.
    const undo = ({ session }: types.Session) => {
      if (this.#joined.has(session)) return;
      if (method === "session.launch") connection.notify("session.kill", { session });
      connection.notify("session.detach", { session });
    };
    const opened = await connection.call(method, params, options?.signal, undo);
    this.#joined.add(opened.session);
    return opened;
  }

  async #resume(signal: AbortSignal | undefined): Promise<void> {
    const { resumeToken } = this.hello;
    if (this.#closed) throw new TypeError("a client that was closed cannot reconnect");
    if (resumeToken === undefined) {
      throw new TypeError("only a client that has connected with `grace` can reconnect");
    }
    this.#connection.drop("this client is reconnecting");
    await this.open(resumeToken, signal);
    if (this.#closed) return this.close();

    // All are sent before the user can call again, since any other first call skips the replay.
    const { sessions = [], session: usual } = this.hello;
    const replays = sessions.map((session) =>
      this.#connection.call("session.attach", { session, after: this.#heard.get(session) ?? 0 }),
    );
    // Back to the default session. If there was none, this fails and leaves none.
    if (sessions.length && sessions.at(-1) !== usual) {
      this.#connection.notify("session.attach", { session: usual });
    }
    await Promise.all(replays);
  }

  #announce(event: types.Event): void {
    this.#heard.set(event.session, event.seq);
    if (event.kind === "fork" && event.childSession) this.#joined.add(event.childSession);
    if (event.kind === "detach") this.#joined.delete(event.session);
    this.#events.emit(event);
  }
}

class SessionTarget implements Target {
  readonly session: number;
  readonly pid: number;
  readonly opened: types.Session;
  readonly #client: ConnectedClient;

  constructor(client: ConnectedClient, opened: types.Session) {
    this.#client = client;
    this.session = opened.session;
    this.pid = opened.pid;
    this.opened = opened;
  }

  call<M extends types.SessionMethod>(
    method: M,
    params?: object,
    options?: CallOptions,
  ): Promise<Result<M>> {
    return this.#client.call(method, { ...params, session: this.session }, options);
  }

  on<K extends keyof types.Events>(
    kind: K,
    listener: (event: types.Events[K]) => void,
  ): Subscription {
    return this.onEvent(only(kind, listener));
  }

  onEvent(listener: (event: types.Event) => void): Subscription {
    return this.#client.onEvent((event) => event.session === this.session && listener(event));
  }
}

function only<K extends keyof types.Events>(
  kind: K,
  listener: (event: types.Events[K]) => void,
): (event: types.Event) => void {
  return (event) => event.kind === kind && listener(event as types.Events[K]);
}
