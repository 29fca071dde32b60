import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { symlinkSync } from "node:fs";
import { createRequire } from "node:module";

import { ConnectionLost, ServerError, connect } from "ncai";
import type { Client } from "ncai";

import { fails, isAlive, listen, next, proxy, rig, run, until } from "./rig.mjs";

const loss = (client: Client) => new Promise<ConnectionLost>((resolve) => client.onLost(resolve));

export async function commonJsAndEsModulesShareOneCopy() {
  assert.equal(createRequire(import.meta.url)("ncai").ServerError, ServerError);
  assert.equal(await (await import("./required.cjs")).protocol(rig.unix), "number");
}

export async function theEnvironmentNamesTheServerAndItsToken() {
  process.env.XDG_RUNTIME_DIR = rig.folder;
  await fails(connect(), "Unreachable", /ncai\.sock: no such file or directory$/);
  symlinkSync(rig.unix.slice("unix:".length), `${rig.folder}/ncai.sock`);
  await (await connect()).close();

  process.env.NCAI_SERVER = rig.tcp;
  await fails(connect(), "UNAUTHENTICATED", /token/);
  process.env.NCAI_TOKEN = `\ufeff${rig.token}\r\n`;
  await (await connect()).close();
  await fails(connect(undefined, { token: "a guess" }), "UNAUTHENTICATED", /token/);
}

export async function aCommandServesAndEndsWithItsClient() {
  const client = await connect(rig.exec);
  client.onLost(() => assert.fail("closing is no loss"));
  const target = await client.launch({ argv: [rig.subject, "echo"] });
  const waiting = fails(run(target), "ConnectionLost", /this client closed it/);
  await client.close();
  await waiting;
  await until(() => !isAlive(target.pid));
  await fails(client.call("server.ping"), "ConnectionLost", /this client closed it/);
  await client.close();
}

export async function aServerThatCannotBeReachedIsOneLine() {
  const unreachable = (address: string, cause: RegExp) =>
    fails(connect(address), "Unreachable", cause);
  await unreachable(
    `unix:${rig.folder}/absent`,
    /^cannot reach the server at unix:.*: no such file/,
  );
  await unreachable("exec:no-such-command", /there is no command "no-such-command"$/);
  await unreachable(`exec:${rig.folder}`, /permission denied$/);
  await unreachable(
    String.raw`exec:sh -c 'printf "first\nno \033route\n" >&2; exit 255'`,
    /: the command exited with status 255: no route$/,
  );
  await unreachable(
    "exec:sh -c 'echo Welcome aboard; exec cat'",
    /protocol \(it sent "Welcome aboard"\)$/,
  );
  {
    using mute = await listen((socket) => socket.once("data", () => socket.end()));
    await unreachable(mute.address, /the server closed it$/);
  }
  // Zero, a number, an empty map, and a reply without a result.
  for (const hex of ["00000000", "0000000101", "0000000180", "0000000581a2696401"]) {
    using stranger = await listen((socket) => socket.write(Buffer.from(hex, "hex")));
    await unreachable(stranger.address, /does not speak ncai's protocol/);
  }
  await unreachable(rig.tls.replace("tls", "tcp"), /./);
  await unreachable(rig.tcp.replace("tcp", "tls"), /./);
}

export async function connectingCanBeAborted() {
  for (const scheme of ["tcp", "tls"]) {
    const controller = new AbortController();
    using mute = await listen((socket) =>
      socket.once("data", () => controller.abort(new Error("enough"))),
    );
    await fails(connect(mute.address.replace("tcp", scheme), controller), "Error", /enough/);
  }
}

export async function aTlsServerIsBelievedOnlyAsTheAddressSays() {
  const { fingerprint, ca, otherCa, cert, key } = rig.tlsFiles;
  const reach = (options: string) => connect(`${rig.tls}?${options}`, { token: rig.token });
  const mine = `cert=${cert}&key=${key}`;
  for (const trust of [
    `ca=${ca}`,
    `fingerprint=${fingerprint}`,
    `ca=${ca}&fingerprint=${fingerprint}`,
  ]) {
    await using client = await reach(`${trust}&${mine}`);
    await client.call("session.list");
  }
  const wrong = `fingerprint=${"0".repeat(64)}`;
  for (const [options, cause] of [
    [mine, /not trusted.*fingerprint/],
    [`ca=${otherCa}&${mine}`, /not trusted/],
    [`ca=${otherCa}&fingerprint=${fingerprint}&${mine}`, /not trusted/],
    [`${wrong}&${mine}`, new RegExp(`another fingerprint, ${fingerprint}`)],
    [`ca=${ca}&${wrong}&${mine}`, /another fingerprint/],
    [`ca=${ca}`, /certificate required|closed it|reset by peer|broken pipe/],
    [`ca=${rig.folder}/absent`, /cannot use .*absent: no such file/],
    [`ca=${ca}&cert=${ca}`, /cannot use .*ca\.pem/],
  ] as const) {
    await fails(reach(options), "Unreachable", cause);
  }
  // The certificate is for 127.0.0.1 alone.
  const misnamed = `${rig.tls.replace("127.0.0.1", "localhost")}?ca=${ca}&${mine}`;
  await fails(connect(misnamed, { token: rig.token }), "Unreachable", /not trusted.*ALTNAME/);
}

export async function aStreamMayBeCutAnywhere() {
  const { MessageReader, frame } = createRequire(import.meta.url)(
    "./node_modules/ncai/dist/framing.js",
  );
  const limits = { messageBytes: 99, nestingDepth: 9, requestValues: 9 };
  const messages = [1, 2, 3].map((id) => ({
    jsonrpc: "2.0",
    id,
    params: { data: new Uint8Array(id).fill(id) },
  }));
  const stream = Buffer.concat(messages.map((message) => frame(message, limits)));
  for (let size = 1; size <= stream.length; size++) {
    const reader = new MessageReader();
    const read = [];
    for (let at = 0; at < stream.length; at += size)
      read.push(...reader.read(stream.subarray(at, at + size)));
    assert.deepEqual(read, messages);
  }
}

export async function aLostConnectionFailsEveryCall() {
  using link = await proxy();
  await using client = await connect(link.address);
  const target = await client.launch({ argv: [rig.subject, "echo"] });
  const waiting = fails(
    run(target),
    "ConnectionLost",
    /^the connection to the server at tcp:.* has ended: /,
  );
  link.cut();
  assert.ok((await loss(client)) instanceof ConnectionLost);
  await waiting;
  await fails(client.call("server.ping"), "ConnectionLost", /has ended/);
  await fails(client.reconnect(), "TypeError", /grace/);
}

export async function theHeartbeatIsSentAndExpected() {
  const { encode } = createRequire(import.meta.url)("@msgpack/msgpack");
  await using real = await connect(rig.unix);
  // A real server would hang up on a client that a busy machine has delayed.
  const hello = encode({ jsonrpc: "2.0", id: 1, result: real.hello });
  let received = "";
  using mute = await listen((socket) => {
    socket.once("data", () =>
      socket.write(Buffer.concat([Buffer.of(0, 0, hello.length >> 8, hello.length), hello])),
    );
    socket.on("data", (data) => (received += data));
  });
  const client = await connect(mute.address, { heartbeat: 0.1 });
  await fails(client.call("session.list"), "ConnectionLost", /silent for 0.1 seconds$/);
  await until(() => received.includes("server.ping"));
  assert.match(received, /heartbeat/);
}

export async function reconnectingDeliversWhatWasMissedOnce() {
  using link = await proxy();
  await using client = await connect(link.address, { grace: 600 });
  const target = await client.launch({ argv: [rig.subject, "count", "6"] });
  const other = await client.launch({ argv: [rig.subject, "echo"] });
  await client.attach({ session: target.session });
  const amounts: unknown[] = [];
  target.on("breakpoint", (event) => amounts.push(event.collected?.[0]?.value));
  await target.call("breakpoint.set", { function: "add", collect: ["amount"] });
  await run(target);

  link.hold();
  const unanswered = fails(run(target), "ConnectionLost", /has ended/);
  await until(() => link.holds("collected"));
  link.cut();
  link.discard();
  await unanswered;
  const { clientId } = client.hello;
  await Promise.all([client.reconnect(), client.reconnect()]);
  assert.equal(client.hello.clientId, clientId);
  await run(target);
  // Also before the loss has been noticed.
  await client.reconnect();
  await run(target);
  assert.deepEqual(amounts, [0n, 1n, 2n, 3n]);
  assert.equal((await client.call("thread.list")).threads[0]?.thread, target.pid);
  assert.equal((await other.call("thread.list")).threads[0]?.thread, other.pid);
}

export async function closingGivesUpTheGrace() {
  const echoer = spawn(rig.subject, ["echo"]);
  const client = await connect(rig.tcp, { token: rig.token, grace: 600 });
  await client.attach({ pid: echoer.pid });
  await client.close();
  echoer.stdin.write("free\n");
  assert.equal(`${await once(echoer.stdout, "data")}`, "echo free\n");
  echoer.stdin.end();
  await fails(client.reconnect(), "TypeError", /closed/);
}

export async function aServersLastEventComesBeforeTheLoss() {
  await using client = await connect(rig.exec);
  const target = await client.launch({ argv: [rig.subject, "echo"] });
  const { processes } = await client.call("server.processes");
  const server = processes.find(({ parent }) => parent === process.pid)!;
  const order: string[] = [];
  void next(target, "detach").then(({ reason }) => order.push(reason));
  process.kill(server.pid, "SIGTERM");
  order.push((await loss(client)).name);
  assert.deepEqual(order, ["shutdown", "ConnectionLost"]);
}
