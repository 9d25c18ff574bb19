// Puts one of pi's sessions in step behind `agent`.
//
// pi's session goes through its usual events, so extensions see all that they expect. But it makes no
// model call and runs no tool until `agent` asks for that, and it neither retries nor compacts by itself.
// One of pi's runs is one turn of the agent.

import type { AgentEvent } from "@earendil-works/pi-agent-core";
import type { Api, Model } from "@earendil-works/pi-ai";
import type { AgentSession } from "@earendil-works/pi-coding-agent";

import { Call, refuseRemoved } from "./calls.ts";
import type { Doors, Request } from "./doors.ts";
import { takeOverRecovery } from "./internals.ts";
import type { Link, Notice, OpenCall, TraceEvent } from "./link.ts";
import { Replies } from "./replies.ts";
import { Transcript } from "./transcript.ts";
import { isRequest, Turn } from "./turn.ts";

/** Node would bury the cause in a stack trace. */
function refuseToStart(error: Error): never {
  console.error(error.message);
  process.exit(2);
}

export class Follower {
  readonly session: AgentSession;
  readonly transcript: Transcript;
  turn?: Turn;
  /** The latest reply's calls that have not begun, as the agent has them, each with pi's id. */
  calls: [string, OpenCall][] = [];
  /** What the agent has told the model of its own accord, and pi's session has yet to get. */
  notes: string[] = [];
  private readonly link: Link;
  private readonly doors: Doors;
  private readonly replies: Replies;
  private opening?: Promise<void>;
  private configuration = "";
  private call?: Call;
  private freeTools: string[] | null = null;
  /** An agent that goes on with an old turn may call before we have heard of that. */
  private readonly early: Request[] = [];
  /** How many `message` events will only repeat what we have sent. */
  private echoes = 0;

  constructor(session: AgentSession, link: Link, doors: Doors, isSuccessor: boolean) {
    this.session = session;
    this.link = link;
    this.doors = doors;
    this.transcript = new Transcript(session.sessionManager);
    this.replies = new Replies(this, session.agent.streamFunction);
    link.onNotice = (notice) => this.hear(notice);
    doors.onRequest = (request) => (this.turn ? this.turn.add(request) : this.early.push(request));
    takeOverRecovery(session, () => this.replies.willRetry);
    this.takeOverAgent();

    const bind = session.bindExtensions.bind(session);
    session.bindExtensions = async (bindings) => {
      await link.withoutKeepingAlive(() => bind(bindings));
      await (isSuccessor ? this.open() : this.open().catch(refuseToStart));
      await this.catchUp();
    };
  }

  /** A restart or a fork before the next turn would otherwise miss what an extension has done outside one. */
  async catchUp(): Promise<void> {
    if (!this.link.hasOneTrace || this.turn || this.session.isStreaming) return;
    this.transcript.beginRun();
    await this.correctHistory();
  }

  /** Gives the agent its prompt, with any history that it lacks. */
  async beginTurn(model: Model<Api>): Promise<void> {
    await this.open();
    await this.correctHistory();
    await this.configure(model);
    this.turn = new Turn();
    const [text = "(no text)"] = this.transcript.takeNews(1);
    await this.link.order({ type: "prompt", text }).catch((error: Error) => {
      this.turn = undefined;
      this.transcript.assumeStale();
      throw error;
    });
  }

  /** The messages that steers, follow-ups and extensions have added since the agent last asked. */
  takeNews(): string[] {
    const news = this.transcript.takeNews();
    this.echoes += news.length;
    return news;
  }

  /** The agent reads its settings again before each model call. */
  async configure(model: Model<Api>): Promise<void> {
    const { session, doors } = this;
    const settings = session.settingsManager;
    doors.tools = session.agent.state.tools;
    const order = {
      type: "configure",
      url: doors.url,
      token: doors.token,
      model: { id: model.id, window: model.contextWindow, cost: model.cost },
      thinking: session.thinkingLevel,
      system_prompt: session.systemPrompt,
      tools: JSON.stringify(doors.tools.map((tool) => [tool.name, tool.description, tool.parameters])),
      known_tools: session.getAllTools().map((tool) => tool.name),
      active_tools: doors.tools.map((tool) => tool.name),
      retry: settings.getRetrySettings(),
      compaction: settings.getCompactionSettings(model),
    };
    const text = JSON.stringify(order);
    if (text !== this.configuration) await this.link.order(order);
    this.configuration = text;
  }

  needsApproval(tool: string): boolean {
    return this.freeTools !== null && !this.freeTools.includes(tool);
  }

  cancel(): void {
    if (this.turn && !this.turn.result) void this.link.order({ type: "cancel" });
  }

  /** pi has nothing more to do, so the agent may end its turn. */
  async endTurn(isAborted: boolean): Promise<void> {
    const turn = this.turn;
    if (!turn) return;
    if (isAborted || !this.replies.wasAccepted) this.cancel();
    else await this.letTurnEnd(turn);
    await turn.ended();
    if (turn.result) this.transcript.endTurn(turn.result);
    this.session.refreshContext();
    this.turn = undefined;
  }

  private async letTurnEnd(turn: Turn): Promise<void> {
    for (let step = await turn.take("hook"); step; step = await turn.take("hook")) {
      // If the agent would call the model again, a tool has asked for the run to end.
      if (!isRequest(step, "hook") || this.refusesRemoved(step)) continue;
      step.answer(step.moment === "Stop" ? {} : { continue: false });
    }
  }

  /** For a hook that comes when pi is done with the reply's calls. Returns whether it was about one. */
  refusesRemoved(hook: Extract<Request, { name: "hook" }>): boolean {
    if (hook.call_id !== undefined) refuseRemoved(hook);
    return hook.call_id !== undefined;
  }

  private async correctHistory(): Promise<void> {
    const correction = this.transcript.takeCorrection();
    if (correction) await this.link.order({ type: "history", ...correction });
  }

  private open(): Promise<void> {
    this.opening ??= (async () => {
      const { session } = this;
      if (session.model) await this.configure(session.model);
      const place = { id: session.sessionId, is_saved: session.sessionFile !== undefined };
      await this.link.order({ type: "open", ...place, cwd: session.sessionManager.getCwd() });
    })();
    return this.opening;
  }

  private takeOverAgent(): void {
    const { agent } = this.session;
    agent.toolExecution = "sequential";
    agent.streamFunction = (model, context, options) => this.replies.stream(model, context, options);
    agent.subscribe((event, signal) => this.follow(event, signal));
    const gate = agent.beforeToolCall;
    agent.beforeToolCall = async (context, signal) => {
      const verdict = await gate?.(context, signal);
      if (verdict?.block || (await this.call?.admit(context))) return verdict;
      return { block: true, reason: "Not run: the runner has not admitted this call." };
    };
  }

  private async follow(event: AgentEvent, signal: AbortSignal): Promise<void> {
    if (event.type === "agent_start") {
      // After a failure, pi goes on with what is queued, and that is another turn.
      if (this.turn?.result?.outcome === "failed") await this.endTurn(false);
      if (!this.turn) this.transcript.beginRun();
      if (signal.aborted) this.cancel();
      signal.addEventListener("abort", () => {
        // A tool that is running has yet to say how far it got.
        if (!this.call?.isRunning) this.cancel();
      });
    } else if (event.type === "tool_execution_start" && this.turn) {
      const place = this.calls.findIndex(([id]) => id === event.toolCallId);
      const traced = place < 0 ? undefined : this.calls.splice(place, 1)[0][1];
      // A call that an extension has added is unknown to the agent, and so is never admitted.
      const skipped = this.calls.slice(0, place).map(([, call]) => call);
      this.call = traced && new Call(this.turn, traced, event.args, skipped);
      if (!traced) this.transcript.assumeStale();
    } else if (event.type === "tool_execution_end") {
      await this.call?.end(event);
      this.call = undefined;
      if (signal.aborted) this.cancel();
    }
  }

  private hear(notice: Notice): void {
    if (notice.type === "event") return this.hearEvent(notice.event);
    if (notice.type === "one_trace") return notice.is_in_step ? this.transcript.assumeEqual() : undefined;
    if (notice.type === "free_tools") {
      this.freeTools = notice.tools;
      return;
    }
    if (notice.type === "resume") return this.resume(notice.calls);
    const asking = Promise.resolve(this.call?.ask(notice.text));
    void asking.then((is_approved) => this.link.order({ type: "verdict", id: notice.id, is_approved }));
  }

  private hearEvent(event: TraceEvent): void {
    if (event.name === "message") {
      if (this.echoes > 0) this.echoes--;
      else this.notes.push((event.content ?? []).map((part) => part.text ?? "").join(""));
      return;
    }
    const isRefusedHere = event.name === "gate" && event.decision === "deny" && event.by === "hook";
    if (event.name === "compaction" || isRefusedHere) this.transcript.assumeStale();
    if (event.name === "result") this.echoes = 0;
    this.turn?.add(event);
    // Anywhere else, pi finds that the turn is over when it next waits for the agent.
    const isBusy = this.call !== undefined || this.session.isCompacting || this.session.isRetrying;
    if (event.name === "result" && this.turn && isBusy) void this.session.abort();
  }

  private resume(calls: OpenCall[]): void {
    this.turn = new Turn();
    for (const request of this.early.splice(0)) this.turn.add(request);
    this.transcript.beginRun();
    this.replies.replay = calls;
    const message = { customType: "omni-agent-resume", content: [], display: false };
    void this.session.sendCustomMessage(message, { triggerTurn: true });
  }
}
