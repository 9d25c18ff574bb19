// pi runs a tool only when `agent` asks for that call, and goes on with the result that the trace has.

import { isDeepStrictEqual } from "node:util";

import type { AgentEvent, BeforeToolCallContext } from "@earendil-works/pi-agent-core";

import type { Request } from "./doors.ts";
import type { OpenCall, TraceEvent } from "./link.ts";
import { isRequest, type Step, type Turn } from "./turn.ts";

type End = Extract<AgentEvent, { type: "tool_execution_end" }>;
type Part = { type: string; text?: string };
type Hook = Extract<Request, { name: "hook" }>;

const BUILT_IN_TOOLS = ["read", "bash", "edit", "write", "grep", "find", "ls"];

/** For a call that the agent has, and that an extension has taken out of the reply. */
export function refuseRemoved(hook: Hook): void {
  const permissionDecisionReason = "an extension has removed this call";
  hook.answer({ hookSpecificOutput: { permissionDecision: "deny", permissionDecisionReason } });
}

/** From pi's `tool_execution_start` to its `tool_execution_end`. */
export class Call {
  isRunning = false;
  private readonly turn: Turn;
  /** As the agent has it. */
  private readonly traced: OpenCall;
  /** As pi has them, since extensions may change them. */
  private args: object;
  /** The agent's request; or its result, if it has answered the call by itself. */
  private admission?: Promise<Step | undefined>;
  /** The hook that told of the latest approval. It is answered when pi has made its next move. */
  private approval?: Hook;
  private isAsking = false;
  /** The agent has these calls before this one, and pi has passed over them. */
  private readonly skipped: Set<string | undefined>;

  constructor(turn: Turn, traced: OpenCall, args: object, skipped: OpenCall[]) {
    this.turn = turn;
    this.traced = { ...traced };
    this.args = args;
    this.skipped = new Set(skipped.map((call) => call.id));
  }

  /** For a call that pi's gates have passed. Returns whether it may run. */
  async admit({ args }: BeforeToolCallContext): Promise<boolean> {
    this.args = args as object;
    const step = await this.awaitAgent();
    if (!isRequest(step, "call")) return false;
    // One of the user's own hooks has rewritten them.
    if (!isDeepStrictEqual(step.arguments, this.traced.arguments)) Object.assign(this.args, step.arguments);
    this.isRunning = true;
    return true;
  }

  /** Makes a gate's dialog an approval. There is no verdict if the agent cannot ask now. */
  async ask(question: string): Promise<boolean | undefined> {
    if (this.isAsking || this.admission) return undefined;
    this.isAsking = true;
    let hasPutIt = false;
    try {
      for (;;) {
        const step = await this.awaitOwn(decides);
        if (!isRequest(step, "hook")) return false;
        // After a restart, the person may have been shown what an earlier process asked.
        const isAboutIt = hasPutIt || step.question === question;
        if (step.moment === "AfterApproval" && step !== this.approval && isAboutIt) {
          this.approval = step;
          return true;
        }
        hasPutIt = true;
        this.turn.remove(step);
        this.answerHook(step, { permissionDecision: "ask", permissionDecisionReason: question });
      }
    } finally {
      this.isAsking = false;
    }
  }

  async end({ result, isError }: End): Promise<void> {
    const parts: Part[] = result.content ?? [];
    const text = parts.flatMap((part) => (part.type === "text" ? [part.text] : [])).join("\n");
    let step = await this.awaitAgent();
    const hasRun = isRequest(step, "call");
    if (isRequest(step, "call")) {
      // An extension may keep its state in the details, so the trace must have them.
      const details = BUILT_IN_TOOLS.includes(this.traced.name) ? undefined : (result.details ?? undefined);
      step.answer({ content: parts, isError, _meta: { "omni-agent/details": details } });
      step = await this.awaitStep();
    }
    const recorded = (step as TraceEvent | undefined)?.output;
    // The agent may have masked a key, cut the text, or denied the call.
    if (recorded !== undefined && recorded !== text.toWellFormed() && (hasRun || isError)) {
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
      const isWanted = (one: Step) => one.name !== "gate" && one.name !== "tool_call";
      const step = this.turn.remove(await this.awaitOwn(isWanted));
      if (!isRequest(step, "hook")) return step;
      this.answerHook(step, {});
    }
  }

  /** The hook for a later call is left, as it may overtake this one's result. */
  private async awaitOwn(isWanted: (step: Step) => boolean): Promise<Step | undefined> {
    const isOwn = (step: Step) => "call_id" in step && step.call_id === this.traced.id;
    const isSkipped = (step: Step) => isRequest(step, "hook") && this.skipped.has(step.call_id);
    for (;;) {
      const step = await this.turn.peek((one) => (isOwn(one) && isWanted(one)) || isSkipped(one));
      if (!step || isOwn(step)) return step;
      refuseRemoved(this.turn.remove(step) as Hook);
    }
  }

  /** A person must be shown the arguments that will run, and the trace must have them. */
  private answerHook(hook: Hook, decision: object): void {
    const args = JSON.parse(JSON.stringify(this.args));
    const updatedInput = isDeepStrictEqual(args, this.traced.arguments) ? undefined : args;
    this.traced.arguments = args;
    hook.answer({ hookSpecificOutput: { ...decision, updatedInput } });
  }
}

function decides(step: Step): boolean {
  return step.name !== "gate" || (step as TraceEvent).decision === "deny";
}
