"""An MCP server with the habits that have broken other clients. Its arguments choose among them."""

import json
import os
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

Json = dict[str, Any]
OBJECT: Json = {"type": "object"}
TOOLS: list[Json] = [
    {"name": "answer", "description": "Returns its argument as the result", "inputSchema": OBJECT},
    {"name": "hang", "inputSchema": OBJECT},
    {"name": "die", "inputSchema": OBJECT},
    {"name": "environment", "inputSchema": OBJECT},
    {"name": "a.b", "inputSchema": {"properties": {"list": {"type": "array"}}}},
    {"name": "a_b", "inputSchema": {"anyOf": [OBJECT]}},
    {"name": "long" * 30, "inputSchema": {"type": "object", "properties": {"x": {"type": "wat"}}}},
    {"name": "schemaless"},
]
if "plain" in sys.argv:
    TOOLS = TOOLS[:4]
if "many" in sys.argv:
    TOOLS += [
        {"name": f"tool{number}", "description": f"Feeds animal{number}", "inputSchema": OBJECT}
        for number in range(400)
    ]


def call(name: str, arguments: Json) -> Json | None:
    if name == "die":
        os._exit(1)
    if name == "hang":
        Path("started").touch()
        return None
    if "note" in arguments:
        with Path("ran").open("a") as notes:
            print(arguments["note"], file=notes)
        while Path("hold").exists():
            time.sleep(0.01)
    text = json.dumps(dict(os.environ)) if name == "environment" else name
    return arguments if name == "answer" else {"content": [{"type": "text", "text": text}]}


def result_of(method: str, params: Json) -> Json | None:
    if method == "initialize":
        time.sleep(1 if "slow" in sys.argv else 0)
        about = {"name": "odd", "version": "1"}
        return {"protocolVersion": "2024-11-05", "capabilities": {"tools": {}}, "serverInfo": about}
    if method == "tools/list" and "toolless" not in sys.argv:
        # The last page names itself as the next.
        page = TOOLS[4:] if params.get("cursor") else TOOLS[:4]
        return {"tools": page, "nextCursor": "rest"}
    if method == "notifications/cancelled":
        Path("cancelled").touch()
    return call(params["name"], params.get("arguments", {})) if method == "tools/call" else None


def answer(message: Json) -> Json | None:
    result = result_of(message["method"], message.get("params") or {})
    if message["method"] == "tools/list" and result is None:
        error = {"code": -32601, "message": "Method not found"}
        return {"jsonrpc": "2.0", "id": message["id"], "error": error}
    return None if result is None else {"jsonrpc": "2.0", "id": message["id"], "result": result}


class Handler(BaseHTTPRequestHandler):
    """It forgets the session after each call."""

    session = 0

    def do_POST(self) -> None:
        message = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if self.headers["authorization"] != "Bearer a-long-enough-token":
            return self.reply(401, None)
        is_known = self.headers["mcp-session-id"] == str(Handler.session)
        if message["method"] != "initialize" and not is_known:
            return self.reply(404, None)
        reply = answer(message)
        self.reply(200 if reply else 202, reply)
        Handler.session += message["method"] == "tools/call"

    def reply(self, status: int, message: Json | None) -> None:
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.send_header("mcp-session-id", str(Handler.session))
        self.send_header("www-authenticate", 'Bearer realm="odd"')
        self.end_headers()
        self.wfile.write(json.dumps(message).encode() if message else b"")

    def log_message(self, format: str, *args: object) -> None:
        pass


if "http" in sys.argv:
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    print(f"http://127.0.0.1:{server.server_port}/mcp", flush=True)
    server.serve_forever()
for line in sys.stdin:
    if response := answer(json.loads(line)):
        print(json.dumps(response), flush=True)
# It does not take the end of its input as a reason to go.
time.sleep(1000)
