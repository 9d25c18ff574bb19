"""Our own programs on large inputs: long traces, a fleet, big files and big trees."""

import http.client
import json
import time
from collections.abc import Iterator
from datetime import datetime
from itertools import pairwise
from pathlib import Path
from statistics import median

from .figures import ANSWER, Row, at_most, ms, typical
from .runner import Agent
from .stage import Stage, cpu_seconds, family, megabytes, staged


def grow_trace(stage: Stage, trace: Path, size: int) -> None:
    """Repeats a real stretch of turns and compactions, with its numbers moved on."""
    stretch = [json.loads(line) for line in (stage.root / "stretch").read_bytes().splitlines()]
    turns = max(event.get("turn", 0) for event in stretch)
    # One process made it all, so its system prompt lies as far back as it can.
    start, *stretch, _shutdown = stretch
    with trace.open("w") as file:
        file.write(json.dumps(start, separators=(",", ":")) + "\n")
        while file.tell() < size:
            for event in stretch:
                file.write(json.dumps(event, separators=(",", ":")) + "\n")
                event["seq"] += len(stretch)
                if "turn" in event:
                    event["turn"] += turns
                for field in ("pinned", "kept_from"):
                    if event.get("data", {}).get(field):
                        event["data"][field] += len(stretch)


def traces() -> Iterator[Row]:
    work = {"when": "work", "calls": [{"name": "bash", "args": {"command": "seq 1500"}}]}
    with staged(ANSWER | {"rules": [work]}) as stage:
        prompts = b"work on this, please\0" * 300
        stage.run("agent", "--trace=stretch", "--context-window=200000", stdin=prompts)
        for label, size in (("100 MB", 10**8), ("1 GB", 10**9)):
            stage.run("agentd", "start", "a")
            stage.run("agentd", "stop", "a")
            trace = stage.state / "agents/a/events.jsonl"
            grow_trace(stage, trace, size)
            for command in ("status a", "logs a --last 20", "debug a", "replay a"):
                words = ["agentd", *command.split()]
                took = median(stage.run(*words) for _ in range(1 if size > 10**8 else 3))
                yield f"`{command}`, {label} trace", ms(took), ""
            yield f"`fork a b`, {label} trace", ms(stage.run("agentd", "fork", "a", "b")), ""
            started = time.perf_counter()
            with Agent(stage, "--trace", str(trace)) as runner:
                runner.until(b"session_start")
                took = time.perf_counter() - started
                memory = megabytes(runner.pids(), "VmHWM")
            yield f"Resume, {label} trace", f"{ms(took)}, {memory:.1f} MB", "300 ms at 100 MB"
            for name in "ab":
                stage.run("agentd", "rm", name, "--purge")


def sending(stage: Stage) -> Iterator[Row]:
    def own_time() -> float:
        events = map(json.loads, stage.output("agentd", "logs", "a0", "--json").splitlines())
        times = [
            datetime.fromisoformat(event["timestamp"]).timestamp()
            for event in events
            if event["type"] == "result" or event.get("custom_type") == "agent_start"
        ][-80:]
        return median(end - start for start, end in zip(times[::2], times[1::2], strict=True))

    took = typical(lambda: stage.run("agentd", "send", "a0", "--wait", "hi"), 41)
    yield "`send --wait`, above the turn itself", ms(took - own_time()), "3 ms"

    daemon = stage.spawn("agentd", "daemon", "--port", "0")
    assert daemon.stdout
    connection = http.client.HTTPConnection(daemon.stdout.readline().decode().strip()[7:])
    token = (stage.state / "token").read_text().strip()

    def post() -> float:
        started = time.perf_counter()
        body = json.dumps({"message": "hi", "wait": True}).encode()
        connection.request("POST", "/agents/a0/send", body, {"Authorization": f"Bearer {token}"})
        assert json.load(connection.getresponse())["outcome"] == "completed"
        return time.perf_counter() - started

    yield "The same over HTTP", ms(typical(post, 41) - own_time()), "3 ms"
    daemon.kill()
    daemon.wait()


def fleet() -> Iterator[Row]:
    with staged(ANSWER) as stage:
        names = [f"a{number}" for number in range(200)]
        try:
            for name in names:
                stage.run("agentd", "start", name)
                stage.run("agentd", "send", name, "--wait", "hi")
                if name in ("a19", "a199"):
                    count = names.index(name) + 1
                    took = typical(lambda: stage.run("agentd", "status"))
                    yield f"`status`, {count} agents", ms(took), "20 ms at 200"
            agents = json.loads(stage.output("agentd", "status", "--json"))
            pids = [pid for agent in agents for pid in family(agent["supervisor_pid"])]
            share = megabytes(pids, "Pss") / 200
            yield "PSS for each of 200 agents", f"{share:.2f} MB", at_most(share, 1.2, "1.2 MB")
            before = cpu_seconds(pids)
            time.sleep(5)
            yield "CPU of 200 idle agents in 5 s", ms(cpu_seconds(pids) - before), "none"
            yield from sending(stage)
        finally:
            for name in names:
                stage.run("agentd", "stop", name)


def tool_time(stage: Stage, prompt: str) -> float:
    with Agent(stage, "--tools=all") as runner:
        runner.prompt(prompt)
        runner.until(b"tool_call")
        result = json.loads(runner.until(b'"type":"tool_result"'))
    assert result["success"], result["output"]
    return float(result["duration_ms"]) / 1000


def grow_tree(tree: Path, count: int) -> None:
    for number in range(count):
        suffix = "md" if number % 3 == 0 else "rs"
        file = tree / f"{number % 40}/{number % 53}/{number}.{suffix}"
        file.parent.mkdir(parents=True, exist_ok=True)
        rare = f"fn rare_{number}() {{}}\n" if number % 1000 == 0 else ""
        common = "fn common(argument: usize) -> usize { argument }\n" * 80
        file.write_text(f"// {number}\n{common}{rare}")


def tools() -> Iterator[Row]:
    calls = {
        "read": {"path": "files/big", "offset": 100_000},
        "edit": {"path": "files/big", "edits": [{"oldText": "needle", "newText": "needle."}]},
        "grep": {"pattern": r"fn rare_\d+", "path": "tree"},
        "find": {"pattern": "*99.md", "path": "tree"},
    }
    rules = [
        {"when": f"do {name}", "calls": [{"name": name, "args": calls[name]}]} for name in calls
    ]
    with staged(ANSWER | {"rules": rules}) as stage:
        (stage.root / "files").mkdir()
        for size in (10, 100):
            (stage.root / "files/big").write_text(
                "A line of about fifty bytes, give or take a few.\n" * 20_400 * size + "needle\n"
            )
            for name in ("read", "edit"):
                took = median(tool_time(stage, f"do {name}") for _ in range(3))
                yield f"`{name}`, {size} MB file", ms(took), ""
        rivals = {
            "grep": ["rg", "--hidden", "-n", r"fn rare_\d+", "tree"],
            "find": ["fd", "--hidden", "--glob", "*99.md", "tree"],
        }
        for count in (5_000, 50_000):
            grow_tree(stage.root / "tree", count)
            for name, rival in rivals.items():
                pairs = [(tool_time(stage, f"do {name}"), stage.run(*rival)) for _ in range(7)]
                ours, theirs = (median(times) for times in zip(*pairs, strict=True))
                yield (
                    f"`{name}`, {count:,} files",
                    f"{ms(ours)}, {ours / theirs:.2f}x `{rival[0]}`",
                    at_most(ours / theirs, 1.2, "1.2x"),
                )


def snapshot_times(stage: Stage) -> list[float]:
    """Each runs from the event before it."""
    lines = stage.output("agentd", "logs", "a", "--json").splitlines()
    events = [json.loads(line) for line in lines]
    times = [datetime.fromisoformat(event["timestamp"]).timestamp() for event in events]
    return [
        end - start
        for event, (start, end) in zip(events[1:], pairwise(times), strict=True)
        if event.get("custom_type") == "snapshot"
    ]


def snapshots() -> Iterator[Row]:
    change = {"name": "bash", "args": {"command": "date +%N | tee -a 0/0/0.md 1/1/1.rs 2/2/2.rs"}}
    git = ["git", "-C", "tree", "-c", "user.name=bench", "-c", "user.email=bench@example.com"]
    for count in (5_000, 50_000):
        with staged(ANSWER | {"rules": [{"when": "work", "calls": [change]}]}) as stage:
            grow_tree(stage.root / "tree", count)
            (stage.root / "tree/.gitignore").write_text("*.log\ntarget/\n")
            # git reads a file again for as long as it is as young as the index.
            time.sleep(1.1)
            stage.run(*git, "init", "--quiet")
            stage.run(*git, "add", ".")
            stage.run(*git, "-c", "maintenance.auto=false", "commit", "--quiet", "-m", "All")
            stage.run("agentd", "start", "a", "--cwd", "tree")
            statuses = []
            try:
                for _ in range(21):
                    stage.run("agentd", "send", "a", "--wait", "work")
                    statuses.append(stage.run(*git, "status"))
            finally:
                stage.run("agentd", "stop", "a")
            first, *later = snapshot_times(stage)
        for title, took in (
            ("The first snapshot", first),
            ("Before a turn", median(later[1::2])),
            ("After a turn that changed three", median(later[::2])),
        ):
            target = at_most(took / median(statuses), 1.5, "1.5x")
            ratio = f"{took / median(statuses):.2f}x `git status`"
            yield f"{title}, {count:,} files", f"{ms(took)}, {ratio}", target
