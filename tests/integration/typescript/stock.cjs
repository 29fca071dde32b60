// stock.cjs PORT TOKEN: a whole session through vscode-jsonrpc, as a plugin with none of our code.

const assert = require("node:assert/strict");
const net = require("node:net");
const rpc = require("vscode-jsonrpc/node");

async function main(port, token) {
  const socket = net.connect(Number(port), "127.0.0.1");
  const complain = (text) => console.error(text);
  const logger = { error: complain, warn: complain, info() {}, log() {} };
  const connection = rpc.createMessageConnection(socket, socket, logger);
  const call = connection.sendRequest;
  let output = "";
  connection.onNotification("session.event", ({ kind, data }) => {
    if (kind === "consoleOutput") output += Buffer.from(data, "base64");
  });
  connection.listen();

  // The library numbers its first request 0.
  await call("server.hello", { token, client: "stöck" });
  const { clients } = await call("session.launch", { argv: ["./squares"] });
  assert.equal(clients[0].name, "stöck");
  await call("breakpoint.set", { function: "show", condition: "square.side == 2" });
  const { thread, address } = (await call("session.resume", { wait: true })).event;
  assert.match(address, /^0x[0-9a-f]+$/);

  const [{ frames }, { threads }, area] = await Promise.all([
    call("stack.trace", { thread }),
    // The library sends no `params` at all.
    call("thread.list"),
    call("expression.evaluate", { thread, expression: "square.area" }),
  ]);
  assert.deepEqual([frames[0].pc, frames[1].function], [address, "main"]);
  assert.deepEqual([threads[0].thread, area.value], [thread, 4]);
  const data = Buffer.of(42, 0, 0, 0).toString("base64");
  await call("memory.write", { address: area.address, data });

  await assert.rejects(call("memory.read", { address: "0x0", size: 1 }), (error) => {
    return error instanceof rpc.ResponseError && error.data.name === "INVALID_ADDRESS";
  });
  await assert.rejects(call("no.such"), { code: rpc.ErrorCodes.MethodNotFound });
  const source = new rpc.CancellationTokenSource();
  const waiting = call("session.wait", { kinds: ["exec"] }, source.token);
  source.cancel();
  await assert.rejects(waiting, { code: -32800 });

  const { event } = await call("session.resume", { wait: true });
  assert.deepEqual([event.exitCode, output], [0, "1\n42\n9\n16\n"]);
  connection.dispose();
  socket.end();
  console.log("passed");
}

main(...process.argv.slice(2));
