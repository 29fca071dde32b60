// Where a server is: `unix:PATH`, `tcp://HOST:PORT`, `tls://HOST:PORT` or `exec:COMMAND`.

import { posix } from "node:path";
import { unescape } from "node:querystring";

const TLS_OPTIONS = ["fingerprint", "ca", "cert", "key"] as const;
const HOST_AND_PORT = /^\/\/(?:\[([^[\]/\s]+)\]|([^:[\]/\s]+)):([0-9]{1,5})\/?$/;

export type TlsOptions = { [name in (typeof TLS_OPTIONS)[number]]?: string };

export type Address = { text: string } & (
  | { scheme: "unix"; path: string }
  | { scheme: "tcp"; host: string; port: number }
  | { scheme: "tls"; host: string; port: number; options: TlsOptions }
  | { scheme: "exec"; argv: [string, ...string[]] }
);

export function parseAddress(text: string): Address {
  const [scheme, rest = ""] = partition(text, ":");
  switch (scheme) {
    case "unix":
      if (!rest || rest.includes("\0")) throw bad(text, "expected unix:PATH");
      return { text, scheme, path: rest.startsWith("///") ? rest.slice(2) : rest };
    case "tcp":
      return { text, scheme, ...hostAndPort(text, scheme, rest) };
    case "tls": {
      const [place, query] = partition(rest, "?");
      const options = query === undefined ? {} : tlsOptions(text, query);
      return { text, scheme, ...hostAndPort(text, scheme, place), options };
    }
    case "exec": {
      const [program, ...args] = words(text, rest);
      if (program === undefined) throw bad(text, "expected exec:COMMAND");
      return { text, scheme, argv: [program, ...args] };
    }
    default:
      throw bad(text, "expected unix:PATH, tcp://HOST:PORT, tls://HOST:PORT or exec:COMMAND");
  }
}

/** `NCAI_SERVER`, or else the socket of a plain `ncai serve`. */
export function usualAddress(): string {
  const { NCAI_SERVER, XDG_RUNTIME_DIR = "" } = process.env;
  if (NCAI_SERVER) return NCAI_SERVER;
  if (!process.geteuid) throw new TypeError("there is no default address on Windows; give one");
  const folder = posix.isAbsolute(XDG_RUNTIME_DIR)
    ? XDG_RUNTIME_DIR
    : `/tmp/ncai-${process.geteuid()}`;
  return `unix:${posix.join(folder, "ncai.sock")}`;
}

function hostAndPort(text: string, scheme: string, place: string): { host: string; port: number } {
  const match = HOST_AND_PORT.exec(place);
  const host = match?.[1] ?? match?.[2];
  const port = Number(match?.[3]);
  if (host === undefined || port > 65535) {
    throw bad(text, `expected ${scheme}://HOST:PORT, with a port from 0 to 65535`);
  }
  return { host, port };
}

/** A misspelt option must never fall back on another kind of trust. */
function tlsOptions(text: string, query: string): TlsOptions {
  const options: TlsOptions = {};
  for (const pair of query.split("&")) {
    const [given, value] = partition(pair, "=");
    const name = TLS_OPTIONS.find((known) => known === given);
    if (name === undefined || name in options || !value) {
      throw bad(
        text,
        "after ? expected fingerprint=HEX, ca=FILE, cert=FILE or key=FILE," +
          " each at most once and joined by &",
      );
    }
    options[name] = unescape(value);
  }
  if (options.fingerprint !== undefined) {
    options.fingerprint = options.fingerprint.replaceAll(":", "").toLowerCase();
    if (!/^[0-9a-f]{64}$/.test(options.fingerprint)) {
      throw bad(text, "a fingerprint is 64 hex digits of SHA-256");
    }
  }
  if (options.key && !options.cert) throw bad(text, "key= needs cert=");
  return options;
}

/** Splits as Python's `shlex` does, so that an address means the same to both clients. */
function words(text: string, command: string): string[] {
  const pieces = /([ \t\r\n]+)|'([^']*)'|"((?:[^"\\]|\\.)*)"|\\(.)|([^'"\\])|./gs;
  const found: string[] = [];
  let word: string | undefined;
  for (const [piece, space, single, double, escaped, plain] of command.matchAll(pieces)) {
    if (space === undefined) {
      const part = single ?? double?.replace(/\\(["\\])/g, "$1") ?? escaped ?? plain;
      if (part === undefined) {
        throw bad(text, piece === "\\" ? "no escaped character" : "no closing quotation");
      }
      word = (word ?? "") + part;
    } else if (word !== undefined) {
      found.push(word);
      word = undefined;
    }
  }
  return word === undefined ? found : [...found, word];
}

function partition(text: string, separator: string): [string, string?] {
  const at = text.indexOf(separator);
  return at < 0 ? [text] : [text.slice(0, at), text.slice(at + 1)];
}

function bad(text: string, problem: string): TypeError {
  return new TypeError(`bad address ${JSON.stringify(text)}: ${problem}`);
}
