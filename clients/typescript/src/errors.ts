import type { ErrorCodes } from "./generated/types.js";

/** Any failure of a call or a connection. Its message is one line, fit to show. */
export class NcaiError extends Error {
  override name: string = "NcaiError";
}

/** No connection could be made to the server. */
export class Unreachable extends NcaiError {
  override name = "Unreachable" as const;
}

/** The connection has ended. Every later call fails, unless `Client.reconnect` succeeds. */
export class ConnectionLost extends NcaiError {
  override name = "ConnectionLost" as const;
}

/** A call was refused. */
export class ServerError extends NcaiError {
  /** The error's name in the protocol, such as `NOT_FOUND`. A newer server may have more. */
  override name: keyof ErrorCodes | (string & {});
  readonly code: number;
  /** Details, such as the `path` of a bad parameter. */
  readonly data: Readonly<Record<string, unknown>>;

  constructor(code: number, message: string, data: Readonly<Record<string, unknown>> = {}) {
    super(message);
    this.name = typeof data.name === "string" ? data.name : "ServerError";
    this.code = code;
    this.data = data;
  }
}
