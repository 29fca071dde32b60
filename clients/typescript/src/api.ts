/// <reference lib="esnext.disposable" preserve="true" />

// What the package promises, apart from its errors and the protocol's own types.

import type { ConnectionLost } from "./errors.js";
import type * as types from "./generated/types.js";

export type Method = keyof types.Methods;
export type Params<M extends Method> = types.Methods[M]["params"];
export type Result<M extends Method> = types.Methods[M]["result"];

/** The parameters may be left out if none is required. */
export type Arguments<P> = {} extends P
  ? [params?: P, options?: CallOptions]
  : [params: P, options?: CallOptions];

export interface CallOptions {
  /**
   * Rejects the call at once with the signal's reason, and ends its wait in the server. A launch or
   * attach is undone; any other call may still take effect.
   */
  signal?: AbortSignal | undefined;
}

/** The parameters of `server.hello`, and a signal that gives up connecting. */
export interface ConnectOptions extends types.ServerHelloParams {
  signal?: AbortSignal | undefined;
}

/** Fits VS Code's `context.subscriptions`, and `using`. */
export interface Subscription {
  dispose(): void;
  [Symbol.dispose](): void;
}

/** One connection to a server, which may be in many sessions. */
export interface Client {
  /** The server's version and limits, and this client's id. */
  readonly hello: types.ServerHelloResult;
  /** Calls any method. Calls are sent in order, and none waits for an earlier one's reply. */
  call<M extends Method>(method: M, ...rest: Arguments<Params<M>>): Promise<Result<M>>;
  /** Starts a program, suspended. */
  launch(params: types.SessionLaunchParams, options?: CallOptions): Promise<Target>;
  /** Attaches to a process, or joins a session. */
  attach(params: types.SessionAttachParams, options?: CallOptions): Promise<Target>;
  /** Opens a core file of the server's, which can only be read. */
  openCore(params: types.SessionOpenCoreParams, options?: CallOptions): Promise<Target>;
  /** Listens to one kind of event, of every session. It does not change what the server sends. */
  on<K extends keyof types.Events>(
    kind: K,
    listener: (event: types.Events[K]) => void,
  ): Subscription;
  /** Listens to all events, of every session. */
  onEvent(listener: (event: types.Event) => void): Subscription;
  /** Listens for the end of the connection, unless `close` ends it. */
  onLost(listener: (error: ConnectionLost) => void): Subscription;
  /**
   * Takes up a lost connection within its `grace`, and delivers the events that were missed. It may
   * be tried again after `Unreachable`; NOT_FOUND means that it is too late.
   */
  reconnect(options?: CallOptions): Promise<void>;
  /** Leaves all sessions: attached processes run on, launched ones are killed unless `keepAlive`. */
  close(): Promise<void>;
  [Symbol.asyncDispose](): Promise<void>;
}

/** One session of a client. */
export interface Target {
  readonly session: number;
  readonly pid: number;
  /** The result of the launch or attach, with the `event` that the process was suspended by. */
  readonly opened: types.Session;
  /** Calls a method on this session. */
  call<M extends types.SessionMethod>(
    method: M,
    ...rest: Arguments<Omit<Params<M>, "session">>
  ): Promise<Result<M>>;
  /** Listens to one kind of event, of this session. It does not change what the server sends. */
  on<K extends keyof types.Events>(
    kind: K,
    listener: (event: types.Events[K]) => void,
  ): Subscription;
  /** Listens to all events of this session. */
  onEvent(listener: (event: types.Event) => void): Subscription;
}
