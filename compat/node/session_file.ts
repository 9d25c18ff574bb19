// A runner learns from pi's session file what extensions have done, so that file must have all of it.

import { randomUUID } from "node:crypto";
import { appendFileSync, existsSync, writeFileSync } from "node:fs";

import { type ExtensionAPI, type SessionManager, VERSION } from "@mariozechner/pi-coding-agent";

const MOVED = "omni-agent-moved";

function line(entry: object | null): string {
  return `${JSON.stringify(entry)}\n`;
}

export default function sessionFile(pi: ExtensionAPI): void {
  // pi writes a new session only with its first message, unless it has read it from a file.
  pi.on("session_start", (_event, context) => {
    const manager = context.sessionManager as SessionManager;
    const file = manager.getSessionFile();
    const waitsForReplyAnyway = VERSION.startsWith("0.");
    if (!file || existsSync(file) || waitsForReplyAnyway) return;
    writeFileSync(file, [manager.getHeader(), ...manager.getEntries()].map(line).join(""));
    manager.setSessionFile(file);
  });

  // A file goes on from its last entry, and pi adds none when it moves in the tree.
  pi.on("session_tree", (_event, { sessionManager }) => {
    const file = sessionManager.getSessionFile();
    if (!file || !existsSync(file)) return;
    const place = { id: randomUUID(), parentId: sessionManager.getLeafId(), timestamp: new Date() };
    appendFileSync(file, line({ type: "custom", customType: MOVED, ...place }));
  });
}
