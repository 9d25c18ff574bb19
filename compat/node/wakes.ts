// A runner takes turns only when it is given a prompt. So when another extension would start a run by
// itself, this one holds it back and tells the runner, which lets it go when its turn has come.

import {
  AgentSession,
  type ExtensionAPI,
  type ExtensionContext,
} from "@mariozechner/pi-coding-agent";

import { once } from "./once.ts";

type Content = Parameters<AgentSession["sendUserMessage"]>[0];

interface Current {
  context?: ExtensionContext;
  sessionManager?: unknown;
}

export default function wakes(pi: ExtensionAPI): void {
  const current = once("wakes", holdWakes);
  pi.on("session_start", (_event, context) => {
    current.context = context;
    current.sessionManager = context.sessionManager;
  });
}

function textOf(content: Content | undefined): string {
  if (typeof content === "string") return content;
  return (content ?? []).flatMap((part) => (part.type === "text" ? [part.text] : [])).join("\n");
}

function holdWakes(): Current {
  const current: Current = {};
  const { sendUserMessage, sendCustomMessage } = AgentSession.prototype;

  async function inTurn(session: AgentSession, text: string, send: () => Promise<void>) {
    // An extension may have sessions of its own, as for subagents.
    const isOurs = session.sessionManager === current.sessionManager;
    if (!isOurs || session.isStreaming || !current.context) return send();
    const ui = current.context.ui;
    if (!(await ui.confirm("omni-agent: wake", text.trim() || "(a message from an extension)"))) {
      return;
    }
    try {
      await send();
    } finally {
      ui.notify("omni-agent: woken");
    }
  }

  AgentSession.prototype.sendUserMessage = function (content, options) {
    return inTurn(this, textOf(content), () => sendUserMessage.call(this, content, options));
  };
  AgentSession.prototype.sendCustomMessage = function (message, options) {
    const send = () => sendCustomMessage.call(this, message, options);
    const wakesIt = options?.triggerTurn && options.deliverAs !== "nextTurn";
    // The host uses this one to go on with a turn that is already open.
    const isResumption = message.customType === "omni-agent-resume";
    return wakesIt && !isResumption ? inTurn(this, textOf(message.content), send) : send();
  };
  return current;
}
