// What `agent` calls, on loopback: a model server, an MCP server and a hook.

import { randomBytes } from "node:crypto";
import { once } from "node:events";
import type { IncomingMessage, Server, ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { json, text } from "node:stream/consumers";

import type { Tool } from "@earendil-works/pi-ai";

import { ChatReply } from "./chat.ts";
import { toJson } from "./link.ts";

/** A request of the agent's, which waits until it is answered. */
export type Request =
  | { name: "model"; reply: ChatReply }
  | { name: "hook"; moment: string; call_id?: string; question?: string; answer(output: object): void }
  | { name: "call"; call_id?: string; arguments: object; answer(result: object): void };

interface McpMessage {
  id?: number | string;
  method: string;
  params: { protocolVersion?: string; arguments?: object; _meta?: Record<string, string> };
}

// An import would also load the module's WebSocket client, which takes longer than all our files.
const { createServer } = process.getBuiltinModule("node:http");

const METHOD_NOT_FOUND = -32601;

export class Doors {
  onRequest: (request: Request) => void = () => {};
  tools: Tool[] = [];
  /** Any user of this machine can reach the port. */
  readonly token = randomBytes(24).toString("hex");
  private readonly server: Server = createServer({ noDelay: true }, (request, response) => {
    this.serve(request, response).catch(() => response.destroy());
  });

  static async open(): Promise<Doors> {
    const doors = new Doors();
    // A connection that the server closes while idle could lose the agent's next call.
    doors.server.keepAliveTimeout = 0;
    await once(doors.server.listen(0, "127.0.0.1"), "listening");
    doors.server.unref();
    return doors;
  }

  get url(): string {
    return `http://127.0.0.1:${(this.server.address() as AddressInfo).port}`;
  }

  close(): void {
    this.server.close();
    this.server.closeAllConnections();
  }

  private async serve(request: IncomingMessage, response: ServerResponse): Promise<void> {
    const url = new URL(request.url ?? "", this.url);
    const token = url.searchParams.get("token") ?? request.headers.authorization?.split(" ")[1];
    const answer = (body: object) => {
      response.setHeader("content-type", "application/json").end(toJson(body));
    };
    if (token !== this.token) {
      response.writeHead(403).end();
    } else if (request.method !== "POST") {
      response.writeHead(405).end();
    } else if (url.pathname === "/hook") {
      const input = (await json(request)) as { hook_event_name: string; tool_use_id?: string; question?: string };
      const moment = input.hook_event_name;
      this.onRequest({ name: "hook", moment, call_id: input.tool_use_id, question: input.question, answer });
    } else if (url.pathname === "/mcp") {
      const message = (await json(request)) as McpMessage;
      if (message.id === undefined) response.writeHead(202).end();
      else this.serveMcp(message, (fields) => answer({ jsonrpc: "2.0", id: message.id, ...fields }));
    } else {
      // The provider gets the same history in pi's form, which keeps signatures and custom messages.
      await text(request);
      this.onRequest({ name: "model", reply: new ChatReply(response) });
    }
  }

  private serveMcp({ method, params }: McpMessage, respond: (fields: object) => void): void {
    const answer = (result: object) => respond({ result });
    if (method === "initialize") {
      const serverInfo = { name: "pi-host", version: "1" };
      answer({ protocolVersion: params.protocolVersion, capabilities: { tools: {} }, serverInfo });
    } else if (method === "tools/list") {
      const described = ({ name, description, parameters }: Tool) => {
        return { name, description, inputSchema: parameters };
      };
      answer({ tools: this.tools.map(described) });
    } else if (method === "tools/call") {
      const call_id = params["_meta"]?.["omni-agent/call_id"];
      this.onRequest({ name: "call", call_id, arguments: params.arguments ?? {}, answer });
    } else {
      respond({ error: { code: METHOD_NOT_FOUND, message: "Method not found" } });
    }
  }
}
