// For the check before a cutover: writes down pi's first request in place of sending it, and ends pi.

import { writeFileSync } from "node:fs";
import * as zlib from "node:zlib";

import { AgentSession, type ExtensionAPI } from "@mariozechner/pi-coding-agent";

import { once } from "./once.ts";

export default function probe(pi: ExtensionAPI): void {
  pi.on("session_before_compact", () => ({ cancel: true }));
  once("probe", () => {
    // This comes before any extension can start a run.
    const { bindExtensions } = AgentSession.prototype;
    AgentSession.prototype.bindExtensions = function (bindings) {
      const settings = this.settingsManager;
      const compaction = { ...settings.getCompactionSettings(), enabled: false };
      settings.getCompactionSettings = () => compaction;
      if (process.env.OMNI_AGENT_PROBE_AT === "wire") catchOnTheWire(this);
      else catchBeforeProvider(this);
      return bindExtensions.call(this, bindings);
    };
    return true;
  });
}

/** A kill, so that no extension takes this for the end of a real session and acts on it. */
function finish(request: object): never {
  writeFileSync(process.env.OMNI_AGENT_PROBE_FILE ?? "", JSON.stringify(request));
  process.kill(process.pid, "SIGKILL");
  throw new Error("the check is over");
}

/** A provider that an extension brings may use any transport, so it is never called. */
function catchBeforeProvider(session: AgentSession): void {
  session.modelRuntime.streamSimple = (model, context, options) => {
    if (options?.sessionId !== session.sessionId) throw new Error("no model is called in a check");
    finish({ model, thinking: options.reasoning, messages: context.messages });
  };
}

/** A script that stands in for pi may add some. */
function isUsers(path: string): boolean {
  return path.startsWith("/") && !/\/pi-extensions\/[0-9a-f]{16}\//.test(path);
}

function catchOnTheWire(session: AgentSession): void {
  const { agent } = session;
  agent.transport = "sse";
  // The copy of the history has no system prompt, so pi would send it as a late change.
  const { convertToLlm } = agent;
  agent.convertToLlm = async (messages) => {
    const converted = await convertToLlm(messages);
    return converted.toSorted((a, b) => Number(b.role === "system") - Number(a.role === "system"));
  };
  const realFetch = globalThis.fetch;
  globalThis.fetch = async (input, init) => {
    const request = new Request(input, init);
    // pi may have a login to refresh first.
    if (/\/(oauth\/)?token$/.test(new URL(request.url).pathname)) return realFetch(input, init);
    if (request.method !== "POST") throw new Error("nothing is fetched in a check");
    let body = Buffer.from(await request.arrayBuffer());
    if (request.headers.get("content-encoding") === "zstd") body = zlib.zstdDecompressSync(body);
    finish({
      url: request.url,
      headers: Object.fromEntries(request.headers),
      body: JSON.parse(body.toString()),
      extensions: session.extensionRunner?.getExtensionPaths().filter(isUsers),
      proxy: process.env.https_proxy ?? process.env.HTTPS_PROXY,
    });
  };
}
