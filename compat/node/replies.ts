// Serves the agent's model calls through pi's providers, and gives pi's session the reply that the agent accepts.

import type { StreamFn } from "@earendil-works/pi-agent-core";
import {
  type Api,
  type AssistantMessage,
  type AssistantMessageEventStream,
  createAssistantMessageEventStream,
  type Model,
  normalizeContext,
} from "@earendil-works/pi-ai";
import type { CompactionResult } from "@earendil-works/pi-coding-agent";

import type { ChatReply } from "./chat.ts";
import type { Follower } from "./follower.ts";
import { compact } from "./internals.ts";
import type { OpenCall, TraceEvent } from "./link.ts";
import { isRequest, type Turn } from "./turn.ts";

type Context = Parameters<StreamFn>[1];
type Options = NonNullable<Parameters<StreamFn>[2]>;

const PROBE = "Reply with the word OK.";
const PROBE_TOKENS = 256;
const NO_TOKENS = { input: 0, output: 0, cacheRead: 0, cacheWrite: 0 };

/** One of pi's model calls, which may take the agent several attempts. */
interface Wanted {
  model: Model<Api>;
  context: Context;
  options: Options;
  out: AssistantMessageEventStream;
  hasStarted: boolean;
  /** What the provider last said to it. */
  latest?: AssistantMessage;
}

export class Replies {
  willRetry = false;
  /** Whether the agent has taken the latest reply into its history. */
  wasAccepted = false;
  /** Calls that an earlier process left open. They stand for the next reply. */
  replay: OpenCall[] = [];
  private readonly follower: Follower;
  private readonly provider: StreamFn;

  constructor(follower: Follower, provider: StreamFn) {
    this.follower = follower;
    this.provider = provider;
  }

  stream(model: Model<Api>, context: Context, options?: Options): ReturnType<StreamFn> {
    // Only pi's loop passes this. Any other call is for a summary.
    if (!options || !("convertToLlm" in options)) return this.provider(model, context, options);
    const out = createAssistantMessageEventStream();
    const wanted: Wanted = { model, context, options, out, hasStarted: false };
    this.willRetry = false;
    this.wasAccepted = false;
    void this.obtain(wanted)
      .catch((error: Error) => failure(wanted, "error", error.message))
      .then((message) => deliver(out, message));
    return out;
  }

  private async obtain(wanted: Wanted): Promise<AssistantMessage> {
    const { follower } = this;
    if (this.replay.length > 0) return this.replayed(wanted);
    if (wanted.options.signal?.aborted) return aborted(wanted);
    if (!follower.turn) await follower.beginTurn(wanted.model);
    const turn = follower.turn as Turn;

    for (;;) {
      const step = await turn.take("hook", "infer_start", "retry");
      if (!step) return this.afterTurn(turn, wanted);
      if (isRequest(step, "hook")) {
        if (follower.refusesRemoved(step)) continue;
        await follower.configure(wanted.model);
        const hookSpecificOutput = { messages: follower.takeNews() };
        step.answer({ decision: step.moment === "Stop" ? "block" : undefined, hookSpecificOutput });
      } else if (step.name === "retry") {
        if (wanted.latest && this.canAnnounceRetry()) return wanted.latest;
      } else if (await this.attempt(turn, step as TraceEvent, wanted)) {
        return wanted.latest as AssistantMessage;
      }
    }
  }

  /** Clients then get pi's own events for it. Past pi's count, the agent tries on unannounced. */
  private canAnnounceRetry(): boolean {
    const { session } = this.follower;
    const { enabled, maxRetries } = session.settingsManager.getRetrySettings();
    this.willRetry = enabled && session.retryAttempt < maxRetries;
    return this.willRetry;
  }

  private afterTurn(turn: Turn, wanted: Wanted): AssistantMessage {
    const outcome = turn.result?.outcome;
    if (outcome === "failed" && wanted.latest) return wanted.latest;
    if (outcome === "failed" || outcome === "crashed") return failure(wanted, "error", turn.error);
    void this.follower.session.abort();
    return aborted(wanted);
  }

  /** Returns whether the agent now has its reply. */
  private async attempt(turn: Turn, start: TraceEvent, wanted: Wanted): Promise<boolean> {
    let end = await turn.take("model", "infer_end");
    if (isRequest(end, "model")) {
      await this.serve(start, end.reply, wanted);
      end = await turn.take("infer_end");
    }
    const { stop_reason, content, error } = (end ?? {}) as TraceEvent;
    if (!end || !wanted.latest || start.summarize || start.probe || isTrial(start)) return false;
    if (stop_reason === "error" && typeof error === "object" && !wanted.latest.errorMessage) {
      // The provider was content, and the agent is not, as with an empty reply.
      wanted.latest = failure(wanted, "error", error.message);
    }
    this.wasAccepted = stop_reason !== "error" && stop_reason !== "cancelled";
    const traced = (content ?? []).filter((block) => block.type === "tool_call") as OpenCall[];
    const own = wanted.latest.content.filter((part) => part.type === "toolCall");
    this.follower.calls = traced.map((call, index) => [own[index]?.id, call]);
    return this.wasAccepted;
  }

  private async serve(start: TraceEvent, reply: ChatReply, wanted: Wanted): Promise<void> {
    if (start.summarize) return this.summarise(start.summarize.reason, reply, wanted);
    if (isTrial(start)) {
      // pi's providers make the request, so it has no simpler form to be tried in.
      return reply.finish(wanted.latest ?? failure(wanted, "error", "the request was refused"));
    }
    const signals = [reply.abandoned, ...(wanted.options.signal ? [wanted.options.signal] : [])];
    const options = { ...wanted.options, signal: AbortSignal.any(signals) };
    if (start.probe) return reply.finish(await this.probe(wanted.model, options));

    await this.addNotes(wanted);
    const events = await this.provider(wanted.model, wanted.context, options);
    for await (const event of events) {
      reply.stream(event);
      const isRepeat = event.type === "start" && wanted.hasStarted;
      if (event.type !== "done" && event.type !== "error" && !isRepeat) wanted.out.push(event);
      wanted.hasStarted ||= event.type === "start";
    }
    wanted.latest = await events.result();
    // After an abort, the agent's own signal ends its call.
    if (!wanted.options.signal?.aborted) reply.finish(wanted.latest);
  }

  private async probe(model: Model<Api>, options: Options): Promise<AssistantMessage> {
    const messages = [{ role: "user" as const, content: PROBE, timestamp: Date.now() }];
    const apart = { ...options, sessionId: undefined, reasoning: undefined, maxTokens: PROBE_TOKENS };
    return (await this.provider(model, normalizeContext({ messages }), apart)).result();
  }

  private async summarise(reason: string, reply: ChatReply, wanted: Wanted): Promise<void> {
    const { session } = this.follower;
    let result: CompactionResult | undefined;
    const stopListening = session.subscribe((event) => {
      if (event.type === "compaction_end") result = event.result;
    });
    await compact(session, reason).finally(stopListening);
    await this.refresh(wanted);
    reply.say(result?.summary ?? "pi made no summary, and has kept its history.", result?.usage);
  }

  private async addNotes(wanted: Wanted): Promise<void> {
    const notes = this.follower.notes.splice(0);
    for (const note of notes) this.follower.transcript.addNote(note);
    if (notes.length > 0) await this.refresh(wanted);
  }

  /** For when the session has changed since pi prepared this call. */
  private async refresh(wanted: Wanted): Promise<void> {
    const { session } = this.follower;
    session.refreshContext();
    const { transformContext, convertToLlm } = session.agent;
    const transformed = await transformContext?.(session.messages, wanted.options.signal);
    wanted.context = normalizeContext({ messages: await convertToLlm(transformed ?? session.messages) });
  }

  private replayed(wanted: Wanted): AssistantMessage {
    const calls = this.replay.splice(0);
    this.follower.calls = calls.map((call) => [call.id, call]);
    this.wasAccepted = true;
    const content = calls.map((call) => ({ type: "toolCall", ...call }));
    return { ...emptyReply(wanted.model), content, stopReason: "toolUse" } as AssistantMessage;
  }
}

/** A step of the agent's search for a request that the provider takes. */
function isTrial({ probe, without, provisional, omits }: TraceEvent): boolean {
  return Boolean(without ?? provisional ?? (probe ? undefined : omits));
}

function emptyReply({ api, provider, id }: Model<Api>): AssistantMessage {
  const usage = { ...NO_TOKENS, totalTokens: 0, cost: { ...NO_TOKENS, total: 0 } };
  const origin = { api, provider, model: id };
  return { role: "assistant", content: [], ...origin, usage, stopReason: "stop", timestamp: Date.now() };
}

function failure(wanted: Wanted, stopReason: "error" | "aborted", errorMessage: string): AssistantMessage {
  return { ...(wanted.latest ?? emptyReply(wanted.model)), stopReason, errorMessage };
}

function aborted(wanted: Wanted): AssistantMessage {
  return failure(wanted, "aborted", "Request was aborted");
}

function deliver(out: AssistantMessageEventStream, message: AssistantMessage): void {
  const reason = message.stopReason;
  if (reason === "error" || reason === "aborted") out.push({ type: "error", reason, error: message });
  else out.push({ type: "done", reason: reason as "stop" | "length" | "toolUse", message });
  out.end();
}
