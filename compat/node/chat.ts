// Gives one of pi's replies to `agent`, as a stream of chat completions.

import type { ServerResponse } from "node:http";

import {
  type AssistantMessage,
  type AssistantMessageEvent,
  isContextOverflow,
  isRetryableAssistantError,
  type Usage,
} from "@earendil-works/pi-ai";

export class ChatReply {
  /** Fires if the agent stops listening. */
  readonly abandoned: AbortSignal;
  private readonly response: ServerResponse;
  private hasSentText = false;

  constructor(response: ServerResponse) {
    const controller = new AbortController();
    response.on("close", () => response.writableEnded || controller.abort());
    response.setHeader("content-type", "text/event-stream");
    this.abandoned = controller.signal;
    this.response = response;
  }

  stream(event: AssistantMessageEvent): void {
    if (event.type === "thinking_delta") this.delta({ reasoning_content: event.delta });
    if (event.type === "text_delta") this.text(event.delta);
  }

  finish(message: AssistantMessage): void {
    if (message.stopReason === "error" || message.stopReason === "aborted") {
      const words = message.errorMessage ?? "the provider failed";
      return this.fail(words, statusOf(message));
    }
    if (!this.hasSentText) {
      for (const part of message.content) if (part.type === "text") this.text(part.text);
    }
    const calls = message.content.filter((part) => part.type === "toolCall");
    calls.forEach(({ id, name, arguments: given }, index) => {
      const call = { index, id: plainId(id), function: { name, arguments: JSON.stringify(given) } };
      this.delta({ tool_calls: [call] });
    });
    this.end(message.stopReason === "length" ? "length" : "stop", message.usage);
  }

  say(text: string, usage?: Usage): void {
    this.text(text);
    this.end("stop", usage);
  }

  fail(message: string, code: number): void {
    this.send({ error: { message, code } });
    this.response.end();
  }

  private text(content: string): void {
    this.hasSentText ||= content !== "";
    this.delta({ content });
  }

  private delta(delta: object): void {
    this.send({ choices: [{ delta }] });
  }

  private end(reason: string, usage: Usage | undefined): void {
    this.send({ choices: [{ delta: {}, finish_reason: reason }], usage: usage && wireUsage(usage) });
    this.response.end("data: [DONE]\n\n");
  }

  private send(chunk: object): void {
    this.response.write(`data: ${JSON.stringify(chunk)}\n\n`);
  }
}

/** To the id of a Responses call, pi joins that of its item. */
function plainId(id: string): string {
  return id.split("|fc_")[0];
}

/** pi keeps only the text of an error, which begins with its status if it had one. */
function statusOf(failure: AssistantMessage): number {
  if (isContextOverflow(failure)) return 413;
  const stated = /^[45]\d\d\b/.exec(failure.errorMessage ?? "");
  if (stated) return Number(stated[0]);
  if (isRetryableAssistantError(failure)) return 503;
  // A login that has run out is an outage, and no fault of this prompt.
  return /api key|authenticat|oauth|credential/i.test(failure.errorMessage ?? "") ? 401 : 400;
}

function wireUsage({ input, output, cacheRead, cacheWrite, cost }: Usage): object {
  return {
    prompt_tokens: input + cacheRead + cacheWrite,
    completion_tokens: output,
    prompt_tokens_details: { cached_tokens: cacheRead, cache_write_tokens: cacheWrite },
    // pi reports an unknown cost as zero.
    cost: cost.total || undefined,
  };
}
