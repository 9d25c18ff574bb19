// What pi's protocol does not say of a dialog: what has opened it, and when nothing waits for it any more.

import { AsyncLocalStorage } from "node:async_hooks";

import {
  AgentSession,
  type ExtensionAPI,
  type ExtensionContext,
  type ExtensionUIContext,
} from "@mariozechner/pi-coding-agent";

import { once } from "./once.ts";

/** The runner's answer to an extension that keeps asking in a turn that is ending. */
const ENOUGH = "omni-agent: enough";

/** A timer that it has set may outlast it. */
interface Work {
  kind: "gate" | "prompt";
  isOver: boolean;
  parent?: Work;
}

type Method = (...values: never[]) => Promise<unknown>;

class Marker {
  private readonly work = new AsyncLocalStorage<Work>();
  private readonly wrapped = new WeakSet<object>();
  private sessionManager?: unknown;
  private count = 0;

  constructor() {
    for (const name of ["prompt", "sendCustomMessage"] as const) {
      const original: Method = AgentSession.prototype[name];
      const asPrompt = this.asPrompt.bind(this);
      AgentSession.prototype[name] = function (this: AgentSession, ...values: never[]) {
        return asPrompt(this, () => original.apply(this, values));
      } as never;
    }
  }

  follow({ ui, sessionManager }: ExtensionContext): void {
    this.sessionManager = sessionManager;
    if (!this.isNew(ui)) return;
    for (const name of ["confirm", "select"] as const) {
      const open: Method = ui[name];
      ui[name] = ((...values: never[]) => this.mark(ui, values[0], () => open(...values))) as never;
    }
  }

  private isNew(owner: object): boolean {
    const isNew = !this.wrapped.has(owner);
    this.wrapped.add(owner);
    return isNew;
  }

  private asPrompt<T>(session: AgentSession, run: () => Promise<T>): Promise<T> {
    // An extension may have sessions of its own, as for subagents.
    if (session.sessionManager !== this.sessionManager) return run();
    const { agent } = session;
    const gate = agent.beforeToolCall;
    if (gate && this.isNew(agent)) {
      agent.beforeToolCall = (...values) => this.during("gate", () => gate(...values));
    }
    return this.during("prompt", run);
  }

  private async during<T>(kind: Work["kind"], run: () => Promise<T>): Promise<T> {
    const work = { kind, isOver: false, parent: this.present() };
    try {
      return await this.work.run(work, run);
    } finally {
      work.isOver = true;
    }
  }

  private present(): Work | undefined {
    let work = this.work.getStore();
    while (work?.isOver) work = work.parent;
    return work;
  }

  private async mark(ui: ExtensionUIContext, title: unknown, open: () => Promise<unknown>) {
    if (String(title).startsWith("omni-agent: ")) return open();
    const number = ++this.count;
    const origin = this.present()?.kind ?? "background";
    ui.setStatus("omni-agent: dialog opens", JSON.stringify({ number, origin }));
    const answer = await open();
    ui.setStatus("omni-agent: dialog is over", String(number));
    if (answer === ENOUGH) throw new Error("the turn is ending, so no dialog can be answered");
    return answer;
  }
}

export default function dialogs(pi: ExtensionAPI): void {
  const marker = once("dialogs", () => new Marker());
  pi.on("session_start", (_event, context) => marker.follow(context));
}
