// Obeys one command a line. "wait" blocks under a known stack; "warm" and "work" compute.
const fs = require("fs");

function line() {
  const byte = Buffer.alloc(1);
  let text = "";
  while (fs.readSync(0, byte) && byte[0] !== 10) text += byte;
  return text;
}

function weigh(item, wait) {
  if (wait) {
    fs.writeSync(1, JSON.stringify(new Error().stack) + "\n");
    line();
  }
  let sum = 0;
  for (let n = 0; n < 200; n++) sum = (sum * 31 + item + n) | 0;
  return sum;
}

function basket(wait) {
  // The callback is called by one of V8's builtins.
  return [1].map(function each(item) {
    return weigh(item, wait);
  })[0];
}

function checkout(rounds, wait) {
  let total = 0;
  for (let n = 0; n < rounds; n++) total ^= basket(wait);
  return total;
}

function main() {
  fs.writeSync(1, "ready\n");
  for (let command; (command = line()); fs.writeSync(1, "done\n")) {
    if (command === "wait") checkout(1, true);
    for (let n = { warm: 20, work: 200 }[command]; n > 0; n--) checkout(1000, false);
  }
}

Error.stackTraceLimit = 100;
main();
