"""Real pi and the shim, and the workloads that only they have."""

import json
import time
from collections.abc import Iterator
from pathlib import Path

from . import workloads as w
from .figures import ANSWER, Row, ms
from .runner import Agent, Floor, Runner
from .stage import BINARIES, PEERS, Json, Stage, staged
from .workloads import Comparison

API_NAMES = {
    "deepseek": "openai-completions",
    "anthropic": "anthropic-messages",
    "openai": "openai-responses",
}
# The smallest of pi's examples that does anything, so the host's own weight shows most.
EXTENSION = PEERS / (
    "pi-1.11.0/node_modules/@earendil-works/pi-coding-agent/examples/extensions/permission-gate.ts"
)


def release(version: str) -> Path:
    return PEERS / f"pi-{version}/node_modules/.bin/pi"


class Pi(Runner):
    title = "pi 1.11.0"
    program = release("1.11.0")
    timer_lag = 0.01

    def __init__(self, stage: Stage, *flags: str | Path) -> None:
        super().__init__(stage, self.program, "--mode", "rpc", *flags)

    @classmethod
    def configure(cls, stage: Stage, window: int | None = None) -> tuple[str, ...]:
        api = stage.api
        url = stage.url.removesuffix("/v1") if api.provider == "anthropic" else stage.url
        provider: Json = {"baseUrl": url}
        name = api.provider if window else "mock"
        settings = {
            "defaultProvider": name,
            "defaultModel": api.model,
            "enableInstallTelemetry": False,
        }
        if window:
            provider["modelOverrides"] = {api.model: {"contextWindow": window}}
        else:
            model = {"id": api.model, "contextWindow": 100_000_000}
            provider |= {"api": API_NAMES[api.provider], "apiKey": "dummy", "models": [model]}
            settings["cacheWarming"] = "off"
        folder = stage.root / ".pi/agent"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "models.json").write_text(json.dumps({"providers": {name: provider}}))
        (folder / "settings.json").write_text(json.dumps(settings))
        stage.env |= {"PI_OFFLINE": "1", "PI_SKIP_VERSION_CHECK": "1", "PI_TELEMETRY": "0"}
        stage.env["PI_COMMAND"] = str(Pi.program)
        return ()

    def prompt(self, text: str) -> None:
        self.send({"type": "prompt", "message": text})

    def end_of_turn(self) -> bytes:
        return self.until(b'"type":"agent_end"')

    def settle(self) -> None:
        while True:
            self.send({"type": "get_state"})
            state = self.until(b'"get_state"')
            if b'"isStreaming":false' in state and b'"isCompacting":true' not in state:
                return

    def cancel(self) -> None:
        self.send({"type": "abort"})


class OlderPi(Pi):
    title = "pi 0.73.1"
    program = release("0.73.1")
    # It prints each delta with two copies of all the text so far: 2 GB, or a crash.
    can_stream_much = False


class Shim(Pi):
    title = "`pi-shim`"
    program = BINARIES / "pi-shim"
    starts = 11


PIS = (Pi, OlderPi)
OF_AGENT = {
    w.FIRST: 200,
    w.FIRST_SECURE: 20,
    w.SHARE: 75,
    w.SHORT: 30,
    w.LONG: 20,
    w.PEAK: 30,
    w.TOOL: 5,
    w.DELTAS: 40,
    w.CANCEL: 4,
}
OF_SHIM = {each: 2 for each in OF_AGENT} | {w.FIRST: 100, w.SHARE: 35, w.SHORT: 8}
COMPARISONS = [
    Comparison("The better pi", Agent, PIS, OF_AGENT),
    Comparison("The better pi", Shim, PIS, OF_SHIM),
    Comparison("The better pi", Floor, PIS, OF_AGENT),
]


def host() -> Iterator[Row]:
    class Extended(Pi):
        def __init__(self, stage: Stage, *flags: str | Path) -> None:
            super().__init__(stage, "-e", EXTENSION, *flags)

    class Hosted(Extended):
        program = Shim.program

    with staged(w.SCRIPT, "responses") as stage:
        started = w.first_answers(stage, (Hosted, Extended))
        ours, theirs = (
            figures | w.share_of_memory(stage, program) for program, figures in started.items()
        )
    for each in (w.FIRST, w.SHARE):
        ratio = ours[each] / theirs[each]
        target = "1.15x" if ratio <= 1.15 else "**misses 1.15x**"
        figures = f"{ours[each]:.0f} {each.unit}, {ratio:.2f}x pi's {theirs[each]:.0f}"
        yield f"The shim with the host: {each.title}", figures, target


def grow_session(seed: Path, file: Path, size: int) -> None:
    header, *entries = seed.read_text().splitlines()
    pair = [json.loads(entry) for entry in entries[-2:]]
    with file.open("w") as out:
        out.write(header.replace('"id":"', f'"id":"{size}') + "\n")
        number = 0
        while out.tell() < size:
            links = {"id": f"{number + 1:08x}", "parentId": f"{number:08x}" if number else None}
            out.write(json.dumps(pair[number % 2] | links) + "\n")
            number += 1


def time_to_open(stage: Stage, program: type[Pi], file: Path) -> float:
    started = time.perf_counter()
    with program(stage, "--session", file) as runner:
        runner.settle()
        return time.perf_counter() - started


def sessions() -> Iterator[Row]:
    with staged(ANSWER) as stage:
        Pi.configure(stage)
        with Shim(stage, "--session", "seed.jsonl") as runner:
            runner.ask("A line of a prompt, with some words in it.\n" * 100)
        for size in (2, 20):
            file = stage.root / f"{size}.jsonl"
            grow_session(stage.root / "seed.jsonl", file, size * 10**6)
            first, again, theirs = (time_to_open(stage, each, file) for each in (Shim, Shim, Pi))
            figures = f"{ms(again)}, or {ms(first)} the first time; pi takes {ms(theirs)}"
            yield f"The shim opens a {size} MB session", figures, ""
            took = stage.run("agent-migrate", "import", file, f"{size}.trace")
            yield f"`import` of a {size} MB session", ms(took), ""
