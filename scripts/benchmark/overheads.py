"""What the sandbox and the MCP client add to one call."""

import json
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from .figures import Row, at_most
from .runner import Agent, Runner
from .stage import Json, Stage, staged

SERVER = Path(__file__).parents[2] / "tests/core/mcp_server.py"
ROUNDS = 300
CALLS: Json = {
    "bash": {"command": "true"},
    "mcp__odd__answer": {"content": [{"type": "text", "text": "hi"}]},
    "absent": {},
}
SCRIPT: Json = {
    "rules": [
        {"when": f"use {name}", "calls": [{"name": name, "args": CALLS[name]}]} for name in CALLS
    ],
    "default": {"text": "A short answer."},
}


def gaps(stage: Stage, turns: list[tuple[Runner, str]]) -> list[float]:
    """For each runner and tool, the median time from a reply to the next request, taken in turn."""
    for _ in range(ROUNDS):
        for runner, tool in turns:
            runner.ask(f"use {tool}")
    times = stage.request_times()[-2 * ROUNDS * len(turns) :]
    each = [later[0] - reply[1] for reply, later in zip(times[::2], times[1::2], strict=True)]
    return [median(each[place :: len(turns)]) for place in range(len(turns))]


def servers_own_time(stage: Stage) -> float:
    server = stage.spawn("python3", SERVER)
    assert server.stdin and server.stdout
    params = {"name": "answer", "arguments": CALLS["mcp__odd__answer"]}
    request = json.dumps({"id": 1, "method": "tools/call", "params": params}).encode() + b"\n"
    times = []
    for _ in range(ROUNDS):
        # Between the calls of an agent, a server falls asleep.
        time.sleep(0.001)
        started = time.perf_counter()
        server.stdin.write(request)
        server.stdin.flush()
        server.stdout.readline()
        times.append(time.perf_counter() - started)
    server.kill()
    server.wait()
    return median(times)


def row(title: str, seconds: float) -> Row:
    return title, f"{seconds * 1000:.2f} ms", at_most(seconds, 3e-4, "0.3 ms")


def rows() -> Iterator[Row]:
    with staged(SCRIPT) as stage:
        servers = {"mcpServers": {"odd": {"command": "python3", "args": [str(SERVER)]}}}
        (stage.root / "servers.json").write_text(json.dumps(servers))
        with Agent(stage) as confined, Agent(stage, "--sandbox=off") as free:
            with_it, without = gaps(stage, [(confined, "bash"), (free, "bash")])
        yield row("The sandbox, on a `bash` call", with_it - without)
        with Agent(stage, "--mcp=servers.json") as runner:
            call, no_call = gaps(stage, [(runner, "mcp__odd__answer"), (runner, "absent")])
        own = servers_own_time(stage)
        yield row("An MCP call over stdio, above the server's own time", call - no_call - own)
