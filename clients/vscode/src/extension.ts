/** Starts `ncai dap` for VS Code. All that concerns debugging is in the adapter. */

import * as vscode from "vscode";
import { findCommand } from "./command";
import { type Place, pickProcess } from "./picker";

const TYPE = "ncai";

/**
 * What `${command:pickProcess}` becomes. A command is given the configuration with its variables
 * still in it, and `server` or `container` may be one; so the picker waits until they are known.
 */
const TO_BE_PICKED = "<picked by ncai>";

export function activate(context: vscode.ExtensionContext): void {
  context.subscriptions.push(
    vscode.commands.registerCommand("ncai.pickProcess", () => TO_BE_PICKED),
    vscode.commands.registerCommand("ncai.attach", attach),
    vscode.debug.registerDebugConfigurationProvider(TYPE, {
      resolveDebugConfigurationWithSubstitutedVariables: complete,
      // F5 with no launch.json gives an empty configuration; null has VS Code write that file.
      resolveDebugConfiguration: (_, config) => (config.request ? config : null),
    }),
    vscode.debug.registerDebugAdapterDescriptorFactory(TYPE, {
      createDebugAdapterDescriptor(session) {
        const { file, cwd } = findCommand(session.workspaceFolder);
        return new vscode.DebugAdapterExecutable(file, ["dap"], { cwd });
      },
    }),
  );
}

function attach(): Thenable<boolean> {
  const config = { type: TYPE, request: "attach", name: "Attach", pid: TO_BE_PICKED };
  return vscode.debug.startDebugging(vscode.workspace.workspaceFolders?.[0], config);
}

/** VS Code shows what this throws, and starts nothing if it returns undefined. */
async function complete(
  folder: vscode.WorkspaceFolder | undefined,
  config: vscode.DebugConfiguration & Place,
): Promise<vscode.DebugConfiguration | undefined> {
  // Before a session exists, so that a missing command leaves none behind.
  const command = findCommand(folder);
  if (config.pid !== TO_BE_PICKED) return config;
  const pid = await pickProcess(command, config);
  return pid === undefined ? undefined : { ...config, pid };
}
