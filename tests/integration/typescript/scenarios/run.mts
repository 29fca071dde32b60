// run.mjs FILE SCENARIO. Node ends only if the client has left no timer, socket or child behind.

const [file, scenario] = process.argv.slice(2);
await (await import(`./${file}.mjs`))[scenario!]();
console.log("passed");
