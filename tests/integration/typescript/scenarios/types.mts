// Compiled and never run. An expected error that does not come is an error too.

import type { Client, Target, types } from "ncai";

export async function typed(client: Client, target: Target, event: types.Event) {
  const { frames } = await target.call("stack.trace", { thread: 1 });
  frames[0]?.pc satisfies bigint | undefined;
  (await target.call("memory.read", { address: 1n, size: 1 })).data satisfies Uint8Array;
  await target.call("expression.evaluate", { expression: "1", thread: event.thread });
  await client.call("session.list");
  target.on("watchpoint", (hit) => hit.dataAddress satisfies bigint);
  if (event.kind === "consoleOutput") event.data satisfies Uint8Array;

  // @ts-expect-error: no such method
  await client.call("stack.trance");
  // @ts-expect-error: a required parameter
  await target.call("stack.trace");
  // @ts-expect-error: no such parameter
  await target.call("stack.trace", { thread: 1, deep: 1 });
  // @ts-expect-error: it has no parameters
  await client.call("server.ping", { loud: true });
  // @ts-expect-error: no such value
  await target.call("thread.step", { thread: 1, mode: "sideways" });
  // @ts-expect-error: a target has its own session
  await target.call("stack.trace", { thread: 1, session: 2 });
  // @ts-expect-error: it concerns no session
  await target.call("session.list");
  // @ts-expect-error: the field of another kind
  target.on("exit", (end) => end.dataAddress);
  // @ts-expect-error: a newer server may send other values
  event.suspended satisfies "all" | "thread" | "none";
  // @ts-expect-error: a frame may have no file
  frames[0]!.file satisfies string;
}
