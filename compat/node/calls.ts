// pi runs a tool only when `agent` asks for that call, and goes on with the result that the trace has.

import { isDeepStrictEqual } from "node:util";

import type { AgentEvent, BeforeToolCallContext } from "@earendil-works/pi-agent-core";

import type { TraceEvent } from "./link.ts";
import { isRequest, type Step, type Turn } from "./turn.ts";

type End = Extract<AgentEvent, { type: "tool_execution_end" }>;
type Part = { type: string; text?: string };

/** From pi's `tool_execution_start` to its `tool_execution_end`. */
export class Call {
  isRunning = false;
  private readonly turn: Turn;
  /** The trace's id for it. */
  private readonly id: string;
  /** The agent's request; or its result, if it has answered the call by itself. */
  private admission?: Promise<Step | undefined>;
  private consent?: boolean;

  constructor(turn: Turn, id: string) {
    this.turn = turn;
    this.id = id;
  }

  /** For a call that pi's gates have passed. Returns whether it may run. */
  async admit({ toolCall, args }: BeforeToolCallContext): Promise<boolean> {
    const step = await this.awaitAgent();
    if (!isRequest(step, "call")) return false;
    // One of the user's own hooks has rewritten them.
    if (!isDeepStrictEqual(step.arguments, JSON.parse(JSON.stringify(toolCall.arguments)))) {
      Object.assign(args as object, step.arguments);
    }
    this.isRunning = true;
    return true;
  }

  /** Makes a gate's dialog an approval. A person's answer holds for all the dialogs about this call. */
  async ask(question: string): Promise<boolean> {
    while (this.consent === undefined && !this.admission) {
      // The request for the call could overtake the verdict. Its `tool_call` event cannot.
      const step = await this.turn.peek((one) => this.isAboutIt(one) && this.decides(one));
      if (isRequest(step, "hook")) {
        this.turn.remove(step);
        const asking = { permissionDecision: "ask", permissionDecisionReason: question };
        step.answer({ hookSpecificOutput: asking });
      } else {
        this.consent = step !== undefined && "decision" in step && step.decision === "allow";
      }
    }
    return this.consent ?? false;
  }

  async end({ result, isError }: End): Promise<void> {
    const parts: Part[] = result.content ?? [];
    const text = parts.flatMap((part) => (part.type === "text" ? [part.text] : [])).join("\n");
    let step = await this.awaitAgent();
    const hasRun = isRequest(step, "call");
    if (isRequest(step, "call")) {
      step.answer({ content: parts, isError });
      step = await this.awaitStep();
    }
    const recorded = (step as TraceEvent | undefined)?.output;
    // The agent may have masked a key, cut the text, or denied the call.
    if (recorded !== undefined && recorded !== text && (hasRun || isError)) {
      const images = parts.filter((part) => part.type !== "text");
      result.content = [{ type: "text", text: recorded }, ...images];
    }
  }

  private awaitAgent(): Promise<Step | undefined> {
    this.admission ??= this.awaitStep();
    return this.admission;
  }

  /** The request for this call, or its result. Its hook is let through on the way. */
  private async awaitStep(): Promise<Step | undefined> {
    for (;;) {
      const step = this.turn.remove(await this.turn.peek((one) => this.concerns(one)));
      if (!isRequest(step, "hook")) return step;
      step.answer({});
    }
  }

  private isAboutIt(step: Step): boolean {
    return "call_id" in step && step.call_id === this.id;
  }

  private concerns(step: Step): boolean {
    return this.isAboutIt(step) && step.name !== "gate" && step.name !== "tool_call";
  }

  private decides(step: Step): boolean {
    const { name, by } = step as TraceEvent;
    return name === "gate" ? by === "person" || by === "nobody" : name !== "call";
  }
}
