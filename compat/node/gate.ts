// What pi's protocol lacks for pi-runner: to end a run between two model calls, and to go on with one that has failed.

import { setImmediate } from "node:timers/promises";

import type { ExtensionAPI } from "@mariozechner/pi-coding-agent";

export default function gate(pi: ExtensionAPI): void {
  pi.on("context", async (_event, context) => {
    // pi 0.73 queues its events, and the question would overtake the messages that it is about.
    await setImmediate();
    const mayGoOn = await context.ui.confirm("omni-agent: gate", "Make the next model call?");
    if (!mayGoOn) context.abort();
  });
  pi.registerCommand("omni-agent-go-on", {
    // A message with no content starts a run, and is not sent.
    handler: async () => {
      pi.sendMessage({ customType: "omni-agent-go-on", content: [], display: false }, { triggerTurn: true });
    },
  });
}
