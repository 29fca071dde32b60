import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { getEventListeners, once } from "node:events";

import { NcaiError, ServerError, connect } from "ncai";
import type { types } from "ncai";

import { fails, isAlive, next, proxy, rig, run, until } from "./rig.mjs";

export async function numbersHaveOneTypeWhateverTheirSize() {
  await using client = await connect(rig.unix);
  const target = await client.launch({ argv: [rig.values] });
  await target.call("breakpoint.set", { function: "stop" });
  const thread = (await run(target)).thread!;
  const expected = {
    counter: 7n,
    tiny: -5n,
    huge: 2n ** 64n - 1n,
    lowest: -(2n ** 63n),
    vast: -(2n ** 100n),
    nothing: 0n,
    "2.0": 2,
    not_a_number: NaN,
    "bits.set": true,
  };
  for (const [expression, value] of Object.entries(expected)) {
    assert.equal(
      (await target.call("expression.evaluate", { expression })).value,
      value,
      expression,
    );
  }
  const vast = await target.call("expression.evaluate", {
    expression: "*(char (*)[5000000000])many",
  });
  assert.deepEqual([vast.size, typeof vast.address], [5_000_000_000, "bigint"]);

  const values = { rax: 0n, rbx: 2n ** 64n - 1n, rcx: 2 ** 40, xmm0: new Uint8Array(16).fill(7) };
  await target.call("register.write", { thread, values });
  const read = await target.call("register.read", { thread, names: Object.keys(values) });
  assert.deepEqual(read.values, { ...values, rcx: 2n ** 40n });
}

/** Judges by the server's own description of itself, not by the generated table. */
export async function resultsAndEventsHaveTheTypesOfTheSchemas() {
  await using client = await connect(rig.unix);
  const { methods, components }: any = await client.call("rpc.discover");
  const seen = new Set<string>();
  function check(value: any, schema: any, path: string): void {
    const name = schema.$ref?.split("/").at(-1);
    if (name === "u64") assert.equal(typeof value, "bigint", path);
    else if (name === "bytes") assert.equal(value.constructor, Uint8Array, path);
    else if (name) check(value, components.schemas[name], path);
    else if (schema.type === "integer") assert.equal(typeof value, "number", path);
    else if (schema.items) for (const item of value) check(item, schema.items, path);
    else if (schema.properties) {
      for (const key in value) check(value[key], schema.properties[key], `${path}.${key}`);
    }
    seen.add(name);
  }
  const events: types.Event[] = [];
  client.onEvent((event) => events.push(event));
  // Its addresses are small enough to come as numbers.
  const target = await client.launch({ argv: [rig.values] });
  async function call(method: types.SessionMethod, params: object = {}): Promise<any> {
    const result = await target.call(method, params);
    check(result, methods.find((each: any) => each.name === method).result.schema, method);
    return result;
  }
  const { addresses } = await call("breakpoint.set", { function: "inspect" });
  assert.ok(addresses[0] < 2 ** 32);
  const { thread } = (await call("session.resume", { wait: true })).event;
  await call("watchpoint.set", { expression: "counter", mode: "write" });
  await call("session.resume", { wait: true });
  await call("stack.dump", { variables: true });
  await call("stack.trace", { thread });
  await call("code.disassemble", { address: addresses[0], count: 40 });
  await call("memory.read", { address: addresses[0], size: 4 });
  for (const method of ["memory.map", "module.list", "thread.list", "register.list"] as const) {
    await call(method);
  }
  for (const event of events) check(event, { $ref: "Event" }, event.kind);
  for (const name of ["Event", "Frame", "Variable", "Instruction", "Region", "Segment", "bytes"]) {
    assert.ok(seen.has(name), name);
  }
}

export async function theLargestMemoryGoesBothWays() {
  await using client = await connect(rig.unix);
  const size = client.hello.limits.memoryBytes;
  const target = await client.launch({ argv: [rig.subject, "map", `${size}`] });
  await target.call("breakpoint.set", { function: "mapped" });
  const { event } = await target.call("session.resume", { wait: true, registers: ["rdi"] });
  const address = event?.registers?.rdi as bigint;
  const { data } = await target.call("memory.read", { address, size });
  assert.equal(
    new DataView(data.buffer, data.byteOffset).getBigUint64(size - 8, true),
    BigInt(size / 8 - 1),
  );
  await target.call("memory.write", { address, data: data.reverse() });
  assert.equal(Buffer.compare((await target.call("memory.read", { address, size })).data, data), 0);

  await assert.rejects(
    target.call("memory.read", { address: address + BigInt(size - 3), size: 8 }),
    (error) => {
      assert.ok(error instanceof ServerError && error instanceof NcaiError);
      assert.deepEqual([error.name, error.code, error.data.readable], ["INVALID_ADDRESS", 212, 3]);
      return true;
    },
  );
}

export async function anErrorsStackLeadsToItsCaller() {
  await using client = await connect(rig.unix);
  const target = await client.launch({ argv: [rig.subject, "echo"] });
  async function culprit() {
    await target.call("memory.read", { address: 0n, size: 1 });
  }
  await assert.rejects(culprit(), { stack: /^INVALID_ADDRESS: .*culprit/s });
}

export async function callsAreSentWithoutWaitingForReplies() {
  using link = await proxy();
  await using client = await connect(link.address);
  const target = await client.launch({ argv: [rig.subject, "echo"] });
  link.hold();
  const sums = Array.from({ length: 200 }, (_, n) =>
    target.call("expression.evaluate", { expression: `${n} + 7000` }),
  );
  await until(() => link.holds("7199"));
  link.release();
  for (const [n, sum] of (await Promise.all(sums)).entries())
    assert.equal(sum.value, BigInt(n + 7000));
}

export async function repliesAndEventsThatArriveTogetherKeepTheirOrder() {
  using link = await proxy();
  await using client = await connect(link.address);
  const target = await client.launch({ argv: [rig.subject, "count", "1"] });
  const order: string[] = [];
  target.on("breakpoint", () => order.push("hit"));
  const set = async () => {
    await target.call("breakpoint.set", { function: "add" });
    for (let depth = 0; depth < 100; depth++) await null;
    order.push("set");
  };
  link.hold();
  const both = Promise.all([set(), run(target).then(() => order.push("stopped"))]);
  await until(() => link.holds("breakpoints"));
  link.release();
  await both;
  assert.deepEqual(order, ["set", "hit", "stopped"]);
}

export async function aTargetHearsOnlyItsOwnSession() {
  await using client = await connect(rig.unix);
  const first = await client.launch({ argv: [rig.subject, "count", "300"] });
  const second = await client.launch({ argv: [rig.subject, "count", "2"] });
  await first.call("event.subscribe", { kinds: ["breakpoint", "exit"], batch: true });
  const amounts: unknown[] = [];
  let all = 0;
  let disposed = 0;
  first.on("breakpoint", (event) => amounts.push(event.collected?.[0]?.value));
  client.on("breakpoint", () => all++);
  const one = client.on("breakpoint", () => (disposed++, one.dispose()));
  for (const target of [first, second]) {
    await target.call("breakpoint.set", { function: "add", suspend: "none", collect: ["amount"] });
  }
  await Promise.all([run(first), run(second)]);
  assert.deepEqual(
    amounts,
    Array.from({ length: 300 }, (_, n) => BigInt(n)),
  );
  assert.deepEqual([all, disposed], [302, 1]);
}

export async function aFollowedChildIsATarget() {
  await using client = await connect(rig.unix);
  const parent = await client.launch({ argv: [rig.subject, "fork"], followForks: true });
  const forked = next(parent, "fork");
  const exited = next(parent, "exit");
  await parent.call("session.resume");
  const { child: pid, childSession } = await forked;
  const child = await client.attach({ session: childSession });
  assert.equal(child.pid, pid);
  await child.call("variable.set", { expression: "total", value: "30" });
  await child.call("session.resume");
  assert.equal((await exited).exitCode, 38);
}

export async function aListenerThatThrowsHarmsNothingElse() {
  await using client = await connect(rig.unix);
  const target = await client.launch({ argv: [rig.subject, "count", "0"] });
  const uncaught = once(process, "uncaughtException");
  target.on("exit", () => assert.fail("mine"));
  const heard = next(target, "exit");
  assert.equal((await run(target)).seq, (await heard).seq);
  assert.equal((await uncaught)[0].message, "mine");
  await client.call("server.ping");
}

export async function anAbortEndsTheWaitInTheServer() {
  using link = await proxy();
  await using client = await connect(link.address);
  const target = await client.launch({ argv: [rig.subject, "echo"] });
  const controller = new AbortController();
  const { signal } = controller;
  await target.call("thread.list", {}, { signal });
  assert.deepEqual(getEventListeners(signal, "abort"), []);

  link.hold();
  const waiting = target.call("session.resume", { wait: true }, { signal });
  controller.abort(new Error("enough"));
  await fails(waiting, "Error", /enough/);
  await until(() => link.holds("CANCELLED"));
  link.release();
  await fails(target.call("session.kill", {}, { signal }), "Error", /enough/);
  const output = next(target, "consoleOutput");
  await target.call("console.write", { data: Buffer.from("alive\n") });
  assert.equal(Buffer.from((await output).data).toString(), "echo alive\n");
}

export async function anAbortThatComesTooLateUndoesALaunchOrAttach() {
  using link = await proxy();
  await using client = await connect(link.address);
  await using observer = await connect(rig.unix);
  const sessions = async () =>
    (await observer.call("session.list")).sessions.filter(({ clients }) =>
      clients.some(({ clientId }) => clientId === client.hello.clientId),
    );
  async function abortLate(open: (signal: AbortSignal) => Promise<unknown>): Promise<number> {
    const controller = new AbortController();
    link.hold();
    const opening = open(controller.signal);
    await until(() => link.holds("innerId"));
    const [session] = await sessions();
    controller.abort();
    await assert.rejects(opening, { name: "AbortError" });
    link.release();
    return session!.pid;
  }

  const launched = await abortLate((signal) =>
    client.launch({ argv: [rig.subject, "echo"] }, { signal }),
  );
  await until(async () => !isAlive(launched) && !(await sessions()).length);

  const echoer = spawn(rig.subject, ["echo"]);
  await abortLate((signal) => client.attach({ pid: echoer.pid }, { signal }));
  echoer.stdin.write("free\n");
  assert.equal(`${await once(echoer.stdout, "data")}`, "echo free\n");

  // A session that the client was in before is not the aborted call's to leave.
  const target = await client.attach({ pid: echoer.pid });
  await abortLate((signal) => client.attach({ pid: echoer.pid }, { signal }));
  await client.call("server.ping");
  assert.equal((await target.call("thread.list")).threads[0]?.suspended, true);
  await target.call("session.detach");
  echoer.stdin.end();
}

export async function aBadRequestFailsAlone() {
  await using client = await connect(rig.unix);
  const target = await client.launch({ argv: [rig.subject, "echo"] });
  const waiting = run(target);
  const read = (address: any) => target.call("memory.read", { address, size: 1 });
  const loop: any = {};
  loop.loop = loop;
  await fails(read(2n ** 64n), "RangeError", /memory.read: address does not fit in 64 bits/);
  await fails(read(-1n), "INVALID_PARAMS", /address/);
  await fails(read(2 ** 60), "INVALID_PARAMS", /address/);
  await fails(read(NaN), "INVALID_PARAMS", /address/);
  await fails(read(new Date()), "TypeError", /address cannot be a Date/);
  await fails(read("\ud800"), "TypeError", /lone surrogate/);
  await fails(read({ "\ud800": 1 }), "TypeError", /lone surrogate/);
  await fails(read(loop), "LIMIT_EXCEEDED", /64 levels/);
  await fails(read(new Uint8Array(32 << 20)), "LIMIT_EXCEEDED", /bytes/);
  // The most that the client lets through, the server can read.
  await fails(read(Array(100_000 - 8).fill(0)), "INVALID_PARAMS", /address/);
  await fails(read(Array(100_000 - 7).fill(0)), "LIMIT_EXCEEDED", /100000 values/);
  const nested = (depth: number): unknown => (depth ? [nested(depth - 1)] : 0);
  await fails(read(nested(62)), "INVALID_PARAMS", /address/);
  await fails(read(nested(63)), "LIMIT_EXCEEDED", /64 levels/);
  await fails(client.launch({ argv: ["/no/such/program"] }), "NOT_FOUND", /\/no\/such\/program/);
  await target.call("console.write", { data: new Uint8Array(), close: true });
  assert.equal((await waiting).kind, "exit");
}

export async function aCoreFileIsATargetThatCanOnlyBeRead() {
  await using client = await connect(rig.unix);
  const target = await client.openCore({ path: rig.core });
  const { event } = await target.call("session.wait", {});
  assert.equal(event.kind === "signal" && event.faultAddress, 0x1230n);
  assert.equal((await target.call("expression.evaluate", { expression: "counter" })).value, 42n);
  await assert.rejects(run(target), /core file/);
}

export async function aSeriesComesAsItsEvents() {
  await using client = await connect(rig.unix);
  const target = await client.launch({ argv: [rig.subject, "count", "50"] });
  const hits: types.Events["breakpoint"][] = [];
  target.on("breakpoint", (hit) => hits.push(hit));
  await target.call("event.setMode", { kind: "breakpoint", enabled: true, series: true });
  await target.call("breakpoint.set", {
    function: "add",
    suspend: "none",
    collect: ["amount"],
    mechanism: "probe",
  });
  await run(target);
  assert.deepEqual(
    hits.map((hit) => [hit.seq - hits[0]!.seq, hit.collected![0]!.value]),
    Array.from({ length: 50 }, (_, index) => [index, BigInt(index)]),
  );
}
