// Messages to bytes and back: a 4-byte big-endian length, then one msgpack value.

import { Decoder, Encoder } from "@msgpack/msgpack";

import { ServerError } from "./errors.js";
import type { ErrorCodes, Limits } from "./generated/types.js";

const PREFIX_BYTES = 4;
/** A length starts with a byte of at most 2, which tells it from any text. */
const LONGEST = 3 << 24;
const LIMIT_EXCEEDED: ErrorCodes["LIMIT_EXCEEDED"] = 1003;

export type RequestLimits = Pick<Limits, "messageBytes" | "nestingDepth" | "requestValues">;

/** Those that hold until the hello's result gives the server's own. */
export const FIRST_LIMITS: RequestLimits = {
  messageBytes: 4096,
  nestingDepth: 64,
  requestValues: 64,
};

export interface Request {
  id?: number;
  method: string;
  params: object;
}

const encoder = new Encoder({ useBigInt64: true });

/**
 * Throws for what the encoder would mangle, and for what the server could not read. The server's
 * own refusal would have no id, so there would be no telling which of several calls it is for.
 */
export function frame(request: Request, limits: RequestLimits): Uint8Array {
  let values = 0;

  function tooMuch(what: string): ServerError {
    const message = `${request.method}: the request is beyond the server's limit of ${what}`;
    return new ServerError(LIMIT_EXCEEDED, message, { name: "LIMIT_EXCEEDED" });
  }

  function plain(value: unknown, name: string, depth: number): unknown {
    if (++values > limits.requestValues) throw tooMuch(`${limits.requestValues} values`);
    switch (typeof value) {
      case "number":
        // The encoder writes a number of more than 32 bits as a float.
        return Number.isSafeInteger(value) && Math.abs(value) >= 2 ** 31 ? BigInt(value) : value;
      case "bigint":
        if (value >= -(2n ** 63n) && value < 2n ** 64n) return value;
        throw new RangeError(`${request.method}: ${name} does not fit in 64 bits`);
      case "string":
        if (!/\p{Surrogate}/u.test(value)) return value;
        throw new TypeError(`${request.method}: ${name} has a lone surrogate, which is not text`);
    }
    if (value == null || typeof value === "boolean" || ArrayBuffer.isView(value)) return value;
    if (depth > limits.nestingDepth) throw tooMuch(`${limits.nestingDepth} levels`);
    if (Array.isArray(value)) return value.map((item) => plain(item, name, depth + 1));
    const kind = Object.prototype.toString.call(value).slice("[object ".length, -1);
    if (kind !== "Object") throw new TypeError(`${request.method}: ${name} cannot be a ${kind}`);
    const fields: Record<string, unknown> = Object.create(null);
    for (const [key, field] of Object.entries(value)) {
      if (/\p{Surrogate}/u.test(key)) plain(key, name, depth);
      if (field !== undefined) fields[key] = plain(field, key, depth + 1);
    }
    return fields;
  }

  const body = encoder.encodeSharedRef(plain({ jsonrpc: "2.0", ...request }, "the request", 1));
  if (body.length > limits.messageBytes) throw tooMuch(`${limits.messageBytes} bytes`);
  const bytes = Buffer.allocUnsafe(PREFIX_BYTES + body.length);
  bytes.writeUInt32BE(body.length);
  bytes.set(body, PREFIX_BYTES);
  return bytes;
}

/** Copies each byte once, however the stream is cut. */
export class MessageReader {
  readonly #decoder = new Decoder({ useBigInt64: true });
  readonly #prefix = Buffer.alloc(PREFIX_BYTES);
  /** Each message has memory of its own, since its binary fields are views of that. */
  #body: Uint8Array | undefined;
  #filled = 0;

  *read(chunk: Buffer): Generator<unknown> {
    for (let at = 0; at < chunk.length;) {
      const part = this.#body ?? this.#prefix;
      const copied = chunk.copy(part, this.#filled, at);
      at += copied;
      this.#filled += copied;
      if (this.#filled < part.length) return;
      this.#filled = 0;
      if (this.#body) {
        this.#body = undefined;
        yield this.#decoder.decode(part);
        continue;
      }
      const length = this.#prefix.readUInt32BE();
      if (length === 0 || length >= LONGEST) {
        const start = Buffer.concat([this.#prefix, chunk.subarray(at, at + 60)]);
        throw new Error(`it sent ${JSON.stringify(start.toString().split(/\r?\n/)[0])}`);
      }
      this.#body = new Uint8Array(length);
    }
  }
}
