// The host for pi's extensions. It is itself an extension, so pi reads the user's set-up just as it
// always does. docs/pi-host.md says how it works with `agent`.

import { type AgentSession, AgentSessionRuntime, type ExtensionAPI, VERSION } from "@mariozechner/pi-coding-agent";

import type { Follower } from "./follower.ts";
import { once } from "./once.ts";

const LINK_VARIABLE = "OMNI_AGENT_HOST_LINK";

interface Host {
  follower?: Follower;
  close(): void;
}

export default async function host(pi: ExtensionAPI): Promise<void> {
  const [major, minor] = VERSION.split(".").map(Number);
  if (major !== 1 || minor < 11) {
    throw new Error(`the host needs pi 1.11 or a later 1.x, and this is pi ${VERSION}`);
  }
  const started = await once("host", start);
  let ending: Promise<void> | undefined;
  pi.on("agent_settled", (event) => (ending = started.follower?.endTurn(event.aborted)));
  // The agent never hears of a call that one tool makes of another, and so could not hold it.
  pi.on("tool_call", (event) => {
    if (event.parentToolCallId === undefined || !started.follower?.needsApproval(event.toolName)) return undefined;
    return { block: true, reason: `Not run: ${event.toolName} needs approval, so only the model may call it.` };
  });
  pi.on("session_shutdown", async (event) => {
    if (event.reason !== "quit") return;
    // A client may leave at `agent_end`, which is before the agent has heard that its turn is over.
    await ending;
    started.close();
  });
}

async function start(): Promise<Host> {
  // Older releases lack what these import, and must get as far as the error above.
  const { Doors } = await import("./doors.ts");
  const { Follower } = await import("./follower.ts");
  const { Link } = await import("./link.ts");

  const link = new Link(process.env[LINK_VARIABLE] ?? "");
  delete process.env[LINK_VARIABLE];
  const doors = await Doors.open();
  const started: Host = {
    close() {
      link.close();
      doors.close();
    },
  };

  // Each of pi's modes calls this once, and its callback when another session takes over.
  const { setRebindSession } = AgentSessionRuntime.prototype;
  AgentSessionRuntime.prototype.setRebindSession = function (rebind) {
    AgentSessionRuntime.prototype.setRebindSession = setRebindSession;
    const follow = () => {
      started.follower = new Follower(this.session, link, doors, started.follower !== undefined);
      // By then, the command may have put another session in the place of this one.
      afterCommands(this.session, () => (link.hasOneTrace ? started.follower?.catchUp() : undefined));
    };
    follow();
    setRebindSession.call(this, async (session) => {
      follow();
      await rebind?.(session);
    });
  };
  return started;
}

/** pi says that it is done with a command only after the work that `finish` returns. */
function afterCommands(session: AgentSession, finish: () => Promise<void> | undefined): void {
  const prompt = session.prompt.bind(session);
  session.prompt = (text, options) => {
    return prompt(text, {
      ...options,
      preflightResult(disposition) {
        const report = () => options?.preflightResult?.(disposition);
        const work = disposition === "handled" ? finish() : undefined;
        if (work) void work.then(report, report);
        else report();
      },
    });
  };
}
