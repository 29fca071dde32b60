// adapter.cjs SETTINGS: what an editor does with launch settings. Prints where the program stops.

const assert = require("node:assert/strict");
const { spawn } = require("node:child_process");
const { EventEmitter, once } = require("node:events");
const { StreamMessageReader, StreamMessageWriter } = require("vscode-jsonrpc/node");

async function main(settings) {
  const adapter = spawn("ncai", ["dap"], { stdio: ["pipe", "pipe", "inherit"] });
  const messages = new EventEmitter();
  const writer = new StreamMessageWriter(adapter.stdin);
  new StreamMessageReader(adapter.stdout).listen((message) =>
    messages.emit(message.event ?? `${message.request_seq}`, message),
  );
  let seq = 0;
  async function request(command, args) {
    void writer.write({ seq: ++seq, type: "request", command, arguments: args });
    const [{ success, message, body }] = await once(messages, `${seq}`);
    assert.ok(success, message);
    return body;
  }

  const initialized = once(messages, "initialized");
  const stopped = once(messages, "stopped");
  await request("initialize", { adapterID: "ncai" });
  const launched = request("launch", JSON.parse(settings));
  await initialized;
  const source = { path: `${process.cwd()}/squares.c` };
  await request("setBreakpoints", { source, breakpoints: [{ line: 6 }] });
  await Promise.all([request("configurationDone", {}), launched]);
  const { threadId } = (await stopped)[0].body;
  const [top] = (await request("stackTrace", { threadId })).stackFrames;
  await request("disconnect", {});
  adapter.stdin.end();
  console.log(JSON.stringify([top.name, top.line]));
}

main(process.argv[2]);
