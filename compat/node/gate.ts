// pi cannot end a run between two model calls. This extension asks pi-runner before each, and so it can.

import type { ExtensionAPI } from "@mariozechner/pi-coding-agent";

export default function gate(pi: ExtensionAPI): void {
  pi.on("context", async (_event, context) => {
    const mayGoOn = await context.ui.confirm("omni-agent: gate", "Make the next model call?");
    if (!mayGoOn) context.abort();
  });
}
