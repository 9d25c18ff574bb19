// Keeps the trace's history equal to that of pi's session, by knowing which entries the agent has.

import type { Message, UserMessage } from "@earendil-works/pi-ai";
import { convertToLlm, type SessionManager } from "@earendil-works/pi-coding-agent";

import type { TraceEvent } from "./link.ts";

/** A session entry that the model sees. */
interface Visible {
  id: string;
  /** It changes when the entry is edited. */
  key: string;
  message: Message;
  isSummary: boolean;
}

/** What the trace needs before the next turn. */
export interface Correction {
  messages: Message[];
  replaces: boolean;
}

function isSent(message: Message): boolean {
  if (message.role === "assistant") return !["error", "aborted"].includes(message.stopReason);
  return message.role === "toolResult" || (message.role === "user" && asPrompt(message).trim() !== "");
}

function asPrompt({ content }: UserMessage): string {
  if (typeof content === "string") return content;
  const parts = content.map((part) => {
    return part.type === "text" ? part.text : `![](data:${part.mimeType};base64,${part.data})`;
  });
  return parts.join("\n");
}

export class Transcript {
  private readonly manager: SessionManager;
  private told = new Set<string>();
  private beforeRun = new Set<string>();
  /** Whether the two differ by more than what has been added. */
  private isStale = true;

  constructor(manager: SessionManager) {
    this.manager = manager;
  }

  /** For a session that was made from the trace. */
  assumeEqual(): void {
    this.told = new Set(this.visible().map((entry) => entry.key));
    this.isStale = false;
  }

  assumeStale(): void {
    this.isStale = true;
  }

  beginRun(): void {
    this.beforeRun = new Set(this.manager.getBranch().map((entry) => entry.id));
  }

  /** Covers all that came before the run. */
  takeCorrection(): Correction | undefined {
    const earlier = this.visible().filter((entry) => this.beforeRun.has(entry.id));
    const toldCount = this.told.size;
    const hasOnlyGrown =
      !this.isStale &&
      earlier.length >= toldCount &&
      earlier.slice(0, toldCount).every((entry) => this.told.has(entry.key));
    const missing = hasOnlyGrown ? earlier.slice(toldCount) : earlier;
    this.told = new Set(earlier.map((entry) => entry.key));
    this.isStale = false;
    if (hasOnlyGrown && missing.length === 0) return undefined;
    return { messages: missing.map((entry) => entry.message), replaces: !hasOnlyGrown };
  }

  /** Up to `most` of the user's messages that the agent lacks, as prompts. */
  takeNews(most = Infinity): string[] {
    const news = this.untold().slice(0, most);
    for (const entry of news) this.told.add(entry.key);
    return news.map((entry) => asPrompt(entry.message as UserMessage));
  }

  /** For what the agent itself has told the model. */
  addNote(text: string): void {
    this.told.add(this.manager.appendCustomMessageEntry("omni-agent-note", text, false));
  }

  /** The agent has the turn's replies and results, as they went through it. */
  endTurn(result: TraceEvent): void {
    const keys = new Set(this.visible().map((entry) => entry.key));
    this.isStale ||= [...this.told].some((key) => !keys.has(key));
    const wasTold = (entry: Visible) => this.told.has(entry.key) || entry.message.role !== "user";
    this.withdraw(result.withdrawn ?? []);
    this.told = new Set(this.visible().filter(wasTold).map((entry) => entry.key));
  }

  /** What the provider has refused would otherwise make every later prompt fail too. */
  private withdraw(withdrawals: NonNullable<TraceEvent["withdrawn"]>): void {
    if (withdrawals.length === 0) return;
    const note = withdrawals.find((withdrawal) => withdrawal.what === "results")?.note;
    for (const { id, message, isSummary } of this.visible().reverse()) {
      if (message.role === "assistant" || isSummary || this.beforeRun.has(id)) break;
      if (message.role === "user") this.manager.appendContextEdit(id, null);
      else if (note) this.manager.appendContextEdit(id, { content: [{ type: "text", text: note }] });
    }
  }

  private untold(): Visible[] {
    const isNew = (entry: Visible) => !this.told.has(entry.key) && !this.beforeRun.has(entry.id);
    const all = this.visible().filter((entry) => entry.message.role === "user" && !entry.isSummary);
    return all.filter(isNew);
  }

  private visible(): Visible[] {
    const edits = new Map<string, string>();
    for (const entry of this.manager.getBranch()) {
      if (entry.type === "context_edit") edits.set(entry.targetId, entry.id);
    }
    return this.manager.buildSessionProjection().entries.flatMap(({ sourceEntry, messages }) => {
      const { id, type } = sourceEntry;
      const key = id + (edits.get(id) ?? "");
      const sent = convertToLlm(messages).filter(isSent);
      return sent.map((message) => ({ id, key, message, isSummary: type === "compaction" }));
    });
  }
}
