// drive.js ADAPTER PROGRAM SOURCE LINE: one session through Microsoft's test client.
const assert = require("node:assert/strict");
const { DebugClient } = require("@vscode/debugadapter-testsupport");

async function main(adapter, program, path, line) {
  // It runs `runtime executable`, which is just how `ncai dap` is spelt.
  const client = new DebugClient(adapter, "dap", "ncai");
  client.defaultTimeout = 60_000;
  await client.start();
  try {
    await client.hitBreakpoint({ program }, { path, line });
    const threadId = (await client.threadsRequest()).body.threads[0].id;
    await Promise.all([
      client.assertStoppedLocation("step", { path, line: line + 2 }),
      client.nextRequest({ threadId }),
    ]);
    const frameId = (await client.stackTraceRequest({ threadId })).body.stackFrames[0].id;
    const [locals] = (await client.scopesRequest({ frameId })).body.scopes;
    const { variables } = (await client.variablesRequest(locals)).body;
    assert.equal(variables.find((each) => each.name === "negative").value, "-2");
    await Promise.all([
      client.assertOutput("stdout", "-1 3 55\n"),
      client.waitForEvent("terminated"),
      client.continueRequest({ threadId }),
    ]);
  } finally {
    await client.stop();
  }
}

const [adapter, program, path, line] = process.argv.slice(2);
main(adapter, program, path, Number(line)).then(
  // The client's own timers would keep Node waiting.
  () => process.stdout.write("done\n", () => process.exit(0)),
  (error) => {
    console.error(error);
    process.exit(1);
  },
);
