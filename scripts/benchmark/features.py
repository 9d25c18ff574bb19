"""Each further feature through its own interface, on a usual input and on one ten times as large."""

import json
import random
import shutil
import struct
import threading
import time
import urllib.request
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

from . import fronts
from .figures import ANSWER, Measured, Row, call, ms, started, time_and_memory
from .runner import Agent
from .scale import grow_tree
from .stage import Json, Stage, staged

SERVER = Path(__file__).parents[2] / "tests/core/mcp_server.py"


@contextmanager
def http_front(stage: Stage) -> Iterator[Callable[[str], str]]:
    daemon = stage.spawn("agentd", "daemon", "--port", "0")
    assert daemon.stdout
    origin = daemon.stdout.readline().decode().strip()
    headers = {"Authorization": f"Bearer {(stage.state / 'token').read_text().strip()}"}
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def get(path: str) -> str:
        began = time.perf_counter()
        with direct.open(urllib.request.Request(origin + path, headers=headers)) as events:
            next(line for line in events if b'"type":"result"' in line[:40])
        return ms(time.perf_counter() - began)

    try:
        yield get
    finally:
        daemon.kill()
        daemon.wait()


@contextmanager
def collector() -> Iterator[str]:
    class Sink(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            self.rfile.read(int(self.headers["content-length"]))
            self.send_response_only(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Sink) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def runs(count: int) -> Measured:
    with staged(ANSWER) as stage:
        stage.run("agent", "--run-id=0", "hi")
        for number in range(1, count):
            shutil.copytree(stage.state / "runs/0", stage.state / f"runs/{number}")
        yield "`status --all`, {} runs", time_and_memory(stage, "agentd", "status", "--all")
        yield "`gc`, {} runs", time_and_memory(stage, "agentd", "gc", "--older-than=0")


def inbox(count: int) -> Measured:
    with staged(ANSWER) as stage:
        with started(stage):
            stage.run("agentd", "send", "a", "--wait", "--key=0", "Look at the queue. " * 10)
        file = stage.state / "agents/a/inbox.jsonl"
        records = [json.loads(line) for line in file.read_text().splitlines()]
        with file.open("w") as out:
            for number in range(1, count + 1):
                own = {"n": number, "key": f"hook-{number}", "oldest_open": number + 1}
                for record in records:
                    renumbered = {name: own.get(name, value) for name, value in record.items()}
                    out.write(json.dumps(renumbered, separators=(",", ":")) + "\n")
        first, later = (stage.run("agentd", "send", "a", f"--key={key}", "hi") for key in "xy")
        yield "`send --key`, after {} prompts", ms(later)
        yield "The first such, which makes the cache of {} keys", ms(first)
        yield "`queue`, after {} prompts", ms(stage.run("agentd", "queue", "a"))


def long_turn(count: int) -> Measured:
    replies = [{"calls": [call("bash", command=f"seq {n} {n + 1900}")]} for n in range(count)]
    with staged(ANSWER | {"replies": replies}) as stage, started(stage, "--max-iter=0"):
        yield (
            "A turn of {} calls, with compaction",
            ms(stage.run("agentd", "send", "a", "--wait", "go")),
        )
        for command in ("replay a --html page", "replay a --verify", "status a --since 1d"):
            yield (
                f"`{command}`, that turn of {{}}",
                time_and_memory(stage, "agentd", *command.split()),
            )
        with collector() as url:
            exported = time_and_memory(stage, "agentd", "export", "a", "--content", "--otlp", url)
        yield "`export --content`, that turn of {}", exported
        with http_front(stage) as get:
            yield "Its events over HTTP, {} calls", get("/agents/a/events")


def noise(side: int, seed: int) -> bytes:
    """A PNG that does not compress."""

    def chunk(kind: bytes, data: bytes) -> bytes:
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    draw = random.Random(seed)
    rows = b"".join(b"\0" + draw.randbytes(3 * side) for _ in range(side))
    header = struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0)
    body = chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows, 0)) + chunk(b"IEND", b"")
    return b"\x89PNG\r\n\x1a\n" + body


def images(count: int) -> Measured:
    replies = [{"calls": [call("read", path=f"{number}.png")]} for number in range(count)]
    with staged(ANSWER | {"replies": replies}, "messages") as stage:
        for number in range(count):
            (stage.root / f"{number}.png").write_bytes(noise(500, number))
        yield "{} images of 750 kB, read one by one", time_and_memory(stage, "agent", "look")


def skills(count: int) -> Measured:
    with staged(ANSWER) as stage:
        for number in range(count):
            folder = stage.root / f".agents/skills/s{number}"
            folder.mkdir(parents=True)
            front = f"---\nname: s{number}\ndescription: Does job {number}\n---\n"
            (folder / "SKILL.md").write_text(front + "A step of it.\n" * 100)
        yield "A run with {} skills", time_and_memory(stage, "agent", "hi")


def typed_answer(count: int) -> Measured:
    answer = json.dumps([{"line": number, "says": "Too long."} for number in range(count)])
    schema = {"type": "array", "items": {"type": "object", "required": ["line", "says"]}}
    with staged({"default": {"text": answer}}) as stage:
        (stage.root / "schema.json").write_text(json.dumps(schema))
        yield "`--schema`, {} items", time_and_memory(stage, "agent", "--schema=schema.json", "go")


def gated_calls(count: int) -> Measured:
    def many(one: Json) -> Json:
        return {"when": f"use {one['name']}", "calls": [one] * count}

    calls = [call("ls"), call("delegate", prompt="Say hi."), call("mcp__odd__answer", content=[])]
    with staged(ANSWER | {"rules": list(map(many, calls))}) as stage:
        hooks = {"hooks": {"PreToolUse": [{"hooks": [{"type": "command", "command": "true"}]}]}}
        servers = {"mcpServers": {"odd": {"command": "python3", "args": [str(SERVER)]}}}
        (stage.root / "hooks.json").write_text(json.dumps(hooks))
        (stage.root / "servers.json").write_text(json.dumps(servers))
        for title, tool, flag in (
            ("{} calls, each through a hook", "ls", "--hooks=hooks.json"),
            ("{} delegates", "delegate", "--max-iter=5"),
            ("{} MCP calls", "mcp__odd__answer", "--mcp=servers.json"),
        ):
            with Agent(stage, "--tools=ls,delegate,mcp", flag) as runner:
                runner.ask("warm up")
                began = time.perf_counter()
                runner.prompt(f"use {tool}")
                for _ in range(count):
                    result = json.loads(runner.until(b'"type":"tool_result"'))
                    assert result["success"], result["output"]
                runner.end_of_turn()
                yield title, ms(time.perf_counter() - began)


def undoing(count: int) -> Measured:
    change = call("bash", command="find . -name '*.rs' | xargs sed -i 1d")
    with staged(ANSWER | {"replies": [{"calls": [change]}]}) as stage:
        grow_tree(stage.root / "tree", count * 3 // 2)
        stage.run("git", "init", "--quiet", "tree")
        with started(stage, "--cwd=tree"):
            stage.run("agentd", "send", "a", "--wait", "go")
            for command in ("diff", "undo"):
                yield f"`{command}` of {{}} files", ms(stage.run("agentd", command, "a"))


USUAL_SIZES: dict[Callable[[int], Measured], int] = {
    runs: 5000,
    inbox: 20_000,
    long_turn: 200,
    images: 3,
    skills: 50,
    typed_answer: 1000,
    gated_calls: 10,
    undoing: 200,
    fronts.conversation: 1000,
    fronts.approvals: 10,
}


def rows() -> Iterator[Row]:
    for measure, size in USUAL_SIZES.items():
        usual, tenfold = list(measure(size)), list(measure(10 * size))
        for (title, small), (_, large) in zip(usual, tenfold, strict=True):
            yield title.format(f"{size:,} and {10 * size:,}"), f"{small}; {large}", ""
