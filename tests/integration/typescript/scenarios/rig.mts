// What `test_scenarios.py` has set up, and what the scenarios share.

import assert from "node:assert/strict";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import * as net from "node:net";
import { setTimeout as sleep } from "node:timers/promises";

import type { Client, Target, types } from "ncai";

export const rig: Record<
  "unix" | "tcp" | "tls" | "exec" | "token" | "subject" | "values" | "core" | "folder",
  string
> & { tlsFiles: Record<"fingerprint" | "ca" | "otherCa" | "cert" | "key", string> } = JSON.parse(
  process.env.RIG!,
);

export function next<K extends keyof types.Events>(
  source: Client | Target,
  kind: K,
): Promise<types.Events[K]> {
  return new Promise((resolve) => {
    const subscription = source.on(kind, (event) => (subscription.dispose(), resolve(event)));
  });
}

export async function run(target: Target): Promise<types.Event> {
  return (await target.call("session.resume", { wait: true })).event!;
}

/** For what no event announces. The test's own time limit ends it. */
export async function until(condition: () => unknown): Promise<void> {
  while (!(await condition())) await sleep(5);
}

export function isAlive(pid: number): boolean {
  try {
    return !/^State:\s+Z/m.test(readFileSync(`/proc/${pid}/status`, "utf8"));
  } catch {
    return false;
  }
}

export async function fails(work: Promise<unknown>, name: string, message: RegExp): Promise<void> {
  await assert.rejects(work, (error: Error) => {
    assert.equal(error.name, name, error.message);
    assert.match(error.message, message);
    assert.doesNotMatch(error.message, /\p{Control}/u);
    return true;
  });
}

/** A listener on loopback, which ends with its block. */
export async function listen(serve: (socket: net.Socket) => void) {
  const sockets: net.Socket[] = [];
  const server = net.createServer({ noDelay: true }, (socket) => {
    sockets.push(socket.on("error", () => {}));
    serve(socket);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const cut = () => sockets.splice(0).forEach((socket) => socket.destroy());
  return {
    address: `tcp://127.0.0.1:${(server.address() as net.AddressInfo).port}`,
    cut,
    [Symbol.dispose]: () => (cut(), void server.close()),
  };
}

/** A link to the server, whose answers can be held back and then delivered at once. */
export async function proxy() {
  let held: Buffer[] | undefined;
  let latest: net.Socket;
  const listener = await listen((near) => {
    latest = near;
    const far = net.connect(rig.unix.slice("unix:".length)).on("error", () => {});
    near.on("close", () => far.destroy()).pipe(far);
    far.on("data", (data) => (held ? held.push(data) : near.write(data)));
    far.on("end", () => held || near.end());
  });
  return {
    ...listener,
    hold: () => void (held = []),
    holds: (text: string) => Buffer.concat(held ?? []).includes(text),
    discard: () => void (held = undefined),
    release() {
      latest.write(Buffer.concat(held ?? []));
      held = undefined;
    },
  };
}
