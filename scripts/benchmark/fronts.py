"""The ways in which a person meets a live agent: `attach`, `top`, an editor, and approvals."""

import json
import subprocess
import time

from .figures import ANSWER, Measured, call, ms, started
from .stage import Json, staged

LONG_PROMPT = "A line of a prompt, with some words in it. " * 20


def read_until(process: "subprocess.Popen[bytes]", marker: bytes) -> bytes:
    assert process.stdout
    return next(line for line in process.stdout if marker in line)


def ask_editors_agent(agent: "subprocess.Popen[bytes]", method: str, params: Json) -> float:
    assert agent.stdin
    began = time.perf_counter()
    request = {"jsonrpc": "2.0", "id": method, "method": method, "params": params}
    agent.stdin.write(json.dumps(request).encode() + b"\n")
    agent.stdin.flush()
    response = json.loads(read_until(agent, f'"id":"{method}"'.encode()))
    assert "result" in response, response
    return time.perf_counter() - began


def conversation(count: int) -> Measured:
    with staged(ANSWER) as stage:
        stage.run("agent", "--run-id=r", stdin=f"{LONG_PROMPT}\0".encode() * count + b"the last")
        stage.run("agentd", "fork", "r", "a")
        with started(stage):
            yield "`top`, after {} turns", ms(stage.run("agentd", "top"))
            began = time.perf_counter()
            with stage.spawn("agentd", "attach", "a") as viewer:
                read_until(viewer, b"the last")
                yield "`attach`, after {} turns", ms(time.perf_counter() - began)
                viewer.kill()
            with stage.spawn("agentd", "acp", "a") as agent:
                ask_editors_agent(agent, "initialize", {"protocolVersion": 1})
                session = {"sessionId": "a", "cwd": str(stage.root), "mcpServers": []}
                took = ask_editors_agent(agent, "session/load", session)
                yield "An editor loads {} turns", ms(took)
                prompt = {"sessionId": "a", "prompt": [{"type": "text", "text": "hi"}]}
                took = ask_editors_agent(agent, "session/prompt", prompt)
                yield "Its next prompt, after {} turns", ms(took)


def approvals(count: int) -> Measured:
    calls = [call("bash", command=f"echo {number}") for number in range(count)]
    with (
        staged(ANSWER | {"replies": [{"calls": calls}]}) as stage,
        started(stage, "--ask=bash"),
        stage.spawn("agentd", "logs", "a", "--follow", "--json") as events,
    ):
        began = time.perf_counter()
        stage.run("agentd", "send", "a", "go")
        for _ in range(count):
            read_until(events, b'"decision":"ask"')
            read_until(events, b'"suspension"')
            stage.run("agentd", "approve", "a")
        read_until(events, b'"type":"result"')
        yield "{} calls, each approved", ms(time.perf_counter() - began)
        events.kill()
