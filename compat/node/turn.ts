// One turn of `agent`, as the host sees it: its events and its requests, until its result.

import type { Request } from "./doors.ts";
import type { TraceEvent } from "./link.ts";

export type Step = Request | TraceEvent;

export function isRequest<Name extends Request["name"]>(
  step: Step | undefined,
  name: Name,
): step is Extract<Request, { name: Name }> {
  return step?.name === name;
}

export class Turn {
  result?: TraceEvent;
  /** Events and requests come by different ways, so each is picked out by its kind. */
  private readonly steps: Step[] = [];
  private waiting: (() => void)[] = [];

  add(step: Step): void {
    if (step.name === "result") this.result = step;
    else this.steps.push(step);
    for (const wake of this.waiting.splice(0)) wake();
  }

  /** Waits for the first step that is wanted. There is none if the turn ends before it. */
  async peek(isWanted: (step: Step) => boolean): Promise<Step | undefined> {
    for (;;) {
      const step = this.steps.find(isWanted);
      if (step || this.result) return step;
      await new Promise<void>((resolve) => this.waiting.push(resolve));
    }
  }

  async take(...names: string[]): Promise<Step | undefined> {
    return this.remove(await this.peek((step) => names.includes(step.name)));
  }

  remove(step: Step | undefined): Step | undefined {
    const index = step ? this.steps.indexOf(step) : -1;
    if (index >= 0) this.steps.splice(index, 1);
    return step;
  }

  async ended(): Promise<void> {
    await this.peek(() => false);
  }

  /** Why it has ended without an answer. */
  get error(): string {
    return typeof this.result?.error === "string" ? this.result.error : "the turn has ended";
  }
}
