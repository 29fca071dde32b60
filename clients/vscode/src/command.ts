/** Where the `ncai` command is, and where it runs. */

import * as fs from "node:fs";
import * as os from "node:os";
import * as path from "node:path";
import * as vscode from "vscode";

export interface Command {
  file: string;
  /** The picker and the adapter share it, so that a relative path means the same to both. */
  cwd: string;
}

/** Looked for beforehand, since VS Code would only say that the adapter had ended unexpectedly. */
export function findCommand(folder: vscode.WorkspaceFolder | undefined): Command {
  const setting =
    vscode.workspace.getConfiguration("ncai", folder).get<string>("command") || "ncai";
  // A configuration in the user's settings or a .code-workspace file belongs to no folder.
  const cwd = (folder ?? vscode.workspace.workspaceFolders?.[0])?.uri.fsPath ?? os.homedir();
  const given = setting
    .replace(/^~(?=[\\/])/, () => os.homedir())
    .replace(/^\$\{workspaceFolder\}/, () => cwd);
  const bare = path.basename(given) === given;
  const places = bare ? onPath(given) : [path.resolve(cwd, given)];
  const file = places.flatMap(spellings).find(isProgram);
  if (file === undefined) {
    const cause = bare ? `"${given}" is not on PATH` : `there is no program at ${places[0]}`;
    throw new Error(`ncai: ${cause}; install ncai, or give its path in the setting ncai.command`);
  }
  return { file, cwd };
}

function onPath(name: string): string[] {
  const folders = (process.env.PATH ?? "").split(path.delimiter);
  return folders.filter((each) => path.isAbsolute(each)).map((each) => path.join(each, name));
}

function spellings(file: string): string[] {
  return process.platform === "win32" ? [`${file}.exe`, file] : [file];
}

function isProgram(file: string): boolean {
  try {
    fs.accessSync(file, fs.constants.X_OK);
    return fs.statSync(file).isFile();
  } catch {
    return false;
  }
}
