// The line to the Rust side, which holds `agent`. Orders go out; answers and the agent's events come in.

import { connect, type Socket } from "node:net";
import { createInterface } from "node:readline";

/** The fields of a Trace.Event that the host reads. */
export interface TraceEvent {
  name: string;
  /** Of `infer_start`. */
  summarize?: { reason: string };
  probe?: boolean;
  without?: unknown[];
  provisional?: unknown[];
  omits?: unknown[];
  /** Of `infer_end` and `message`. */
  content?: ({ type: string; text?: string } & Partial<OpenCall>)[];
  stop_reason?: string;
  /** Of `gate`, `tool_call` and `tool_result`. */
  call_id?: string;
  decision?: string;
  by?: string;
  output?: string;
  /** Of `result`. In `infer_end`, the error is an object. */
  outcome?: string;
  error?: string | { message: string };
  withdrawn?: { what: string; note?: string }[];
}

export interface OpenCall {
  id: string;
  name: string;
  arguments: Record<string, unknown>;
}

export type Notice =
  | { type: "event"; event: TraceEvent }
  /** A runner has started pi. Unless an extension had got ahead, the session has just what the trace has. */
  | { type: "one_trace"; is_in_step: boolean }
  /** An earlier process has left a turn waiting, perhaps in the middle of a reply's calls. */
  | { type: "resume"; calls: OpenCall[] }
  /** The tools that need no approval. Without a list, none does. */
  | { type: "free_tools"; tools: string[] | null }
  | { type: "dialog"; id: string; text: string };

/** Half of a surrogate pair is no Unicode, and the other side would refuse the whole message for it. */
export function toJson(value: object): string {
  return JSON.stringify(value, (_, inner) => (typeof inner === "string" ? inner.toWellFormed() : inner));
}

export class Link {
  /** Whether all sessions share a trace, as under a runner. */
  hasOneTrace = false;
  onNotice: (notice: Notice) => void = () => {};
  private readonly socket: Socket;
  private readonly unanswered: { resolve(): void; reject(error: Error): void }[] = [];
  private isClosed = false;

  constructor(name: string) {
    this.socket = connect(`\0${name}`);
    // Without `agent`, nothing may go on.
    const lose = () => this.isClosed || process.exit(1);
    this.socket.on("error", lose).on("close", lose);
    createInterface({ input: this.socket }).on("line", (line) => this.hear(JSON.parse(line)));
  }

  /** Resolves once it has been carried out. */
  order(order: { type: string; [field: string]: unknown }): Promise<void> {
    if (this.isClosed) return Promise.resolve();
    this.socket.write(`${toJson(order)}\n`);
    return new Promise((resolve, reject) => this.unanswered.push({ resolve, reject }));
  }

  /** An extension that waits at start-up for a dialog can never get its answer. pi then exits, and so must we. */
  async withoutKeepingAlive(work: () => Promise<void>): Promise<void> {
    this.socket.unref();
    await work().finally(() => this.socket.ref());
  }

  close(): void {
    this.isClosed = true;
    this.socket.unref();
  }

  private hear(message: Notice | { type: "done"; error?: string }): void {
    this.hasOneTrace ||= message.type === "one_trace";
    if (message.type !== "done") return this.onNotice(message);
    const waiting = this.unanswered.shift();
    if (message.error) waiting?.reject(new Error(message.error));
    else waiting?.resolve();
  }
}
