/** The process picker: `ncai ps --json` as a list to choose from. */

import { execFile } from "node:child_process";
import * as vscode from "vscode";
import type { Command } from "./command";

/** The settings of a launch configuration that say whose processes are meant. */
export interface Place {
  server?: string;
  tokenFile?: string;
  container?: string;
}

/** The protocol's `Process`. */
interface Process {
  pid: number;
  parent: number;
  name: string;
  argv: string[];
  uid: number;
  container?: string;
  containerName?: string;
  innerId?: number;
  tracer?: number;
  session?: number;
}

interface Item extends vscode.QuickPickItem {
  pid: number;
}

const SHORT_ID = 12;
const LONGEST_COMMAND = 500;

/** The pid as `attach` wants it for this place, or undefined if the user gives up. */
export async function pickProcess(command: Command, place: Place): Promise<number | undefined> {
  const picker = vscode.window.createQuickPick<Item>();
  const listing = new AbortController();
  picker.title = "Attach to a process";
  if (place.container) picker.title += ` in ${place.container}`;
  if (place.server) picker.title += ` on ${place.server.replace(/^(tls:.*?)\?.*/, "$1")}`;
  picker.placeholder = "Name, pid, arguments or container";
  picker.matchOnDescription = picker.matchOnDetail = picker.ignoreFocusOut = true;
  // Shown before the list has come, so that Escape ends the wait for a slow server.
  picker.busy = true;
  picker.show();
  try {
    return await new Promise((resolve, reject) => {
      picker.onDidHide(() => resolve(undefined));
      picker.onDidAccept(() => {
        const [chosen] = picker.selectedItems;
        if (chosen) resolve(chosen.pid);
      });
      list(command, place, listing.signal).then((processes) => {
        picker.items = processes.sort((a, b) => b.pid - a.pid).map((each) => item(each, place));
        picker.busy = false;
      }, reject);
    });
  } finally {
    listing.abort();
    picker.dispose();
  }
}

function list({ file, cwd }: Command, place: Place, signal: AbortSignal): Promise<Process[]> {
  const options = {
    server: place.server,
    "token-file": place.tokenFile,
    container: place.container,
  };
  const args = ["ps", "--json"];
  for (const [name, value] of Object.entries(options)) {
    if (value) args.push(`--${name}=${value}`);
  }
  return new Promise((resolve, reject) => {
    const settings = { cwd, maxBuffer: Infinity, windowsHide: true };
    const child = execFile(file, args, settings, (error, stdout, stderr) => {
      if (error) {
        // Warnings, and whatever ssh has to say, come before the cause.
        const cause = stderr.trim().split(/\r?\n/).at(-1);
        reject(new Error(cause || `ncai: ${file} ps failed (${error.signal ?? error.code})`));
        return;
      }
      try {
        resolve(withoutListing(JSON.parse(stdout).processes, child.pid, args));
      } catch {
        reject(new Error(`ncai: ${file} printed no list of processes; check ncai.command`));
      }
    });
    child.stdin?.end();
    // As for Ctrl-C, it then ends the ssh or kubectl that it started.
    signal.addEventListener("abort", () => child.kill("SIGINT"));
  });
}

/** `ncai ps` sees itself and its private server, which have gone by the time the list shows. */
function withoutListing(processes: Process[], pid: number | undefined, args: string[]): Process[] {
  // On another machine the same pid is some other process.
  const own = processes.filter(
    (each) => each.pid === pid && args.every((a) => each.argv.includes(a)),
  );
  const gone = new Set(own);
  for (const parent of gone) {
    for (const each of processes) if (each.parent === parent.pid) gone.add(each);
  }
  return processes.filter((each) => !gone.has(each));
}

function item(process: Process, place: Place): Item {
  const pid = place.container ? (process.innerId ?? process.pid) : process.pid;
  const notes = [`pid ${pid}`, `uid ${process.uid}`];
  const container = process.containerName ?? process.container?.slice(0, SHORT_ID);
  if (container && !place.container) notes.push(`container ${container}`);
  if (process.session !== undefined) notes.push(`joins session ${process.session}`);
  else if (process.tracer !== undefined) notes.push(`already traced by ${process.tracer}`);
  return {
    pid,
    label: plain(process.name),
    description: plain(notes.join(" · ")),
    detail: plain(process.argv.join(" ").slice(0, LONGEST_COMMAND)),
  };
}

/** A process chooses its own name, and VS Code would draw `$(name)` in it as an icon. */
function plain(text: string): string {
  return text.replace(/\p{Cc}/gu, " ").replace(/\$\([\w~-]+\)/g, "\\$&");
}
