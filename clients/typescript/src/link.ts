// Reaches a server. Whatever the address, the result is a pair of byte streams.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import * as net from "node:net";
import type { Readable, Writable } from "node:stream";
import * as tls from "node:tls";
import { getSystemErrorMap } from "node:util";

import type { Address, TlsOptions } from "./address.js";

const CONNECT_SECONDS = 10;
/** For a server to let go of its targets. */
const LEAVE_SECONDS = 10;
const LAST_WORDS_SECONDS = 5;
const LAST_WORDS_CHARACTERS = 1000;
/** Node 18 would try only a host's first address, and later ones give up on it after 250 ms. */
const EACH_ADDRESS = { autoSelectFamily: true, autoSelectFamilyAttemptTimeout: 2000 };

export interface Link {
  readonly input: Readable;
  readonly output: Writable;
  /** Why the input has ended, if more is known than that it has. */
  cause(): Promise<string | undefined>;
  /** Frees everything. Unless `broken`, it first lets the server see the end and act on it. */
  close(broken: boolean): Promise<void>;
}

export async function dial(address: Address, signal: AbortSignal | undefined): Promise<Link> {
  switch (address.scheme) {
    case "unix":
      return socketLink(net.connect({ path: address.path }), "connect", signal);
    case "tcp": {
      const { host, port } = address;
      return socketLink(net.connect({ host, port, ...EACH_ADDRESS }), "connect", signal);
    }
    case "tls":
      return tlsLink(address.host, address.port, address.options, signal);
    case "exec":
      return commandLink(...address.argv);
  }
}

/** The cause of one of Node's errors, as one line without its code and call. */
export function explain(error: unknown): string {
  // Node tries each address of a host.
  if (error instanceof AggregateError) return explain(error.errors[0]);
  const { errno, reason, library, message } = error as Record<string, unknown>;
  if (library && reason) return `TLS failed: ${reason}`;
  return (
    (typeof errno === "number" && getSystemErrorMap().get(errno)?.[1]) || oneLine(`${message}`)
  );
}

async function socketLink(
  socket: net.Socket,
  ready: string,
  signal: AbortSignal | undefined,
): Promise<Link> {
  const closed = new Promise((resolve) => socket.once("close", resolve));
  // Whoever reads is given the error.
  socket.on("error", () => {});
  try {
    if (!(await within(CONNECT_SECONDS, once(socket, ready, { signal })))) {
      throw new Error(`no answer in ${CONNECT_SECONDS} seconds`);
    }
  } catch (error) {
    socket.destroy();
    throw error;
  }
  socket.setNoDelay(true).setKeepAlive(true);
  return {
    input: socket,
    output: socket,
    cause: async () => undefined,
    async close(broken) {
      if (!broken) {
        socket.end();
        await within(LEAVE_SECONDS, closed);
      }
      socket.destroy();
    },
  };
}

/** The server has proved itself before anything is sent to it. */
async function tlsLink(
  host: string,
  port: number,
  options: TlsOptions,
  signal: AbortSignal | undefined,
): Promise<Link> {
  const { fingerprint, ca } = options;
  const socket = tls.connect({
    host,
    port,
    ...EACH_ADDRESS,
    secureContext: secureContext(options),
    // Judged below, where a pin can stand in for an authority.
    rejectUnauthorized: false,
    ...(net.isIP(host) ? {} : { servername: host }),
  });
  const link = await socketLink(socket, "secureConnect", signal);
  const shown = socket.getPeerCertificate().fingerprint256?.replaceAll(":", "").toLowerCase();
  let problem: string | undefined;
  if ((ca || !fingerprint) && !socket.authorized) {
    problem =
      `its certificate is not trusted (${socket.authorizationError}); add to the address` +
      " the ?fingerprint= that the server printed, or ?ca=FILE";
  } else if (fingerprint && shown !== fingerprint) {
    problem = `its certificate has another fingerprint, ${shown}`;
  }
  if (problem === undefined) return link;
  socket.destroy();
  throw new Error(problem);
}

function secureContext({ ca, cert, key = cert }: TlsOptions): tls.SecureContext {
  const trust = ca ? { ca: contents(ca) } : {};
  const identity = cert && key ? { cert: contents(cert), key: contents(key) } : {};
  try {
    return tls.createSecureContext({ minVersion: "TLSv1.3", ...trust, ...identity });
  } catch (error) {
    throw new Error(`cannot use ${cert} with an unencrypted key from ${key}: ${explain(error)}`);
  }
}

function contents(file: string): Buffer {
  try {
    return readFileSync(file);
  } catch (error) {
    throw new Error(`cannot use ${file}: ${explain(error)}`);
  }
}

async function commandLink(program: string, ...args: string[]): Promise<Link> {
  const child = spawn(program, args, { windowsHide: true });
  const exited = new Promise((resolve) => child.once("exit", resolve));
  try {
    await once(child, "spawn");
  } catch (error) {
    const missing = (error as NodeJS.ErrnoException).code === "ENOENT";
    throw missing ? new Error(`there is no command ${JSON.stringify(program)}`) : error;
  }
  // An editor has no terminal to show why ssh or docker gave up, so that goes in the error.
  let said = "";
  child.stderr.setEncoding("utf8").on("data", (text: string) => {
    said = (said + text).slice(-LAST_WORDS_CHARACTERS);
  });
  const silent = new Promise((resolve) => child.stderr.once("close", resolve));
  // The end of its output tells more than a failed write or signal.
  for (const source of [child, child.stdin, child.stderr]) source.on("error", () => {});

  return {
    input: child.stdout,
    output: child.stdin,
    async cause() {
      // ssh may leave a master process behind, which holds the pipe for as long as it lives.
      await within(LAST_WORDS_SECONDS, Promise.all([exited, silent]));
      const { exitCode, signalCode } = child;
      if (exitCode === null && signalCode === null) return undefined;
      const end = signalCode ? `was killed by ${signalCode}` : `exited with status ${exitCode}`;
      const last = oneLine(said.trimEnd().split("\n").at(-1) ?? "");
      return `the command ${end}${last && `: ${last}`}`;
    },
    async close(broken) {
      child.stdin.end();
      if (broken) child.kill();
      for (const signal of ["SIGTERM", "SIGKILL"] as const) {
        if (await within(LEAVE_SECONDS, exited)) break;
        child.kill(signal);
      }
      for (const pipe of [child.stdin, child.stdout, child.stderr]) pipe.destroy();
    },
  };
}

/** Whether `work` finishes in time. */
export async function within(seconds: number, work: Promise<unknown>): Promise<boolean> {
  let timer: NodeJS.Timeout | undefined;
  const late = new Promise<false>(
    (resolve) => (timer = setTimeout(resolve, seconds * 1000, false)),
  );
  try {
    return await Promise.race([work.then(() => true), late]);
  } finally {
    clearTimeout(timer);
  }
}

function oneLine(text: string): string {
  return text.replace(/[\s\p{Control}]+/gu, " ").trim();
}
