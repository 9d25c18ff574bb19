"""What the provider would charge for the same long session, through `agent` and through its rivals."""

import os
import shutil
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from . import shapes
from .meter import Clock, Meter, filler
from .runner import Agent, Runner
from .shapes import Turn
from .stage import Api, Stage, clean_environment
from .workloads import Program

API = Api("anthropic", "claude-sonnet-5-5")
# Dollars for a million tokens. Most other models charge twice this share for a read.
PRICES = {"input": 2, "output": 10, "read": 0.1, "5m": 2.5, "1h": 4}
USUAL_PRICES = PRICES | {"read": 0.2}
# A rival may keep its cache warm by a timer, which must get the chance to fire during a pause.
CLOCK_STEP_SECONDS = 10


@dataclass
class Workload:
    title: str
    turns: list[Turn]
    target: float | None
    window: int = 1_000_000
    # It gives the agent its history, and is not counted.
    lead_in: list[Turn] = field(default_factory=list)


def workloads() -> Iterator[Workload]:
    usual = shapes.made_up(480, 370_000, seed=1)
    yield Workload("480 calls, 370,000 tokens", usual, 2.3)
    yield Workload("Four times that", shapes.made_up(1920, 1_480_000, seed=2), 4)
    yield Workload("The first, with a window of 200,000", usual, 1.2, window=200_000)
    history = shapes.made_up(60, 370_000, seed=3)
    for minutes in (15, 50):
        title = f"24 wakes, {minutes} minutes apart, after 370,000 tokens"
        yield Workload(title, shapes.wakes(minutes, 24), 1, lead_in=history)
    if session := os.environ.get("BILL_SESSION"):
        turns = shapes.recorded(Path(session))
        calls = sum(len(turn.calls) for turn in turns)
        title = f"A real session of {calls} calls and {shapes.size(turns):,} tokens"
        yield Workload(title, turns, None)
        yield Workload("That session, scaled to 370,000 tokens", shapes.scaled(turns, 370_000), 2.3)


def set_up(root: Path, meter: Meter, clock: Clock) -> Stage:
    (root / "filler").write_text(filler(shapes.MOST_RESULT_TOKENS))
    env = clean_environment(root) | {
        "ANTHROPIC_API_KEY": "dummy",
        "AGENT_BASE_URL": f"{meter.url}/v1",
        "AGENT_PROVIDER": API.provider,
        "AGENT_MODEL": API.model,
        # Node reads the clock on several threads, and aborts if it runs backwards.
        "LD_PRELOAD": str(next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"))),
        "FAKETIME_TIMESTAMP_FILE": str(clock.file),
        "FAKETIME_NO_CACHE": "1",
    }
    return Stage(root, API, env)


def play(runner: Runner, meter: Meter, clock: Clock, turns: list[Turn]) -> None:
    for number, turn in enumerate(turns):
        for _ in range(int(turn.pause_seconds / CLOCK_STEP_SECONDS)):
            clock.skip(CLOCK_STEP_SECONDS)
            runner.settle()
            time.sleep(runner.timer_lag)
        meter.script.extend(turn.calls)
        runner.prompt(f"{number} {filler(turn.prompt_tokens)}")
        runner.end_of_turn()
        runner.settle()
        if meter.script:
            raise ChildProcessError(f"turn {number} ended early")


def measure(workload: Workload, program: Program) -> Counter[str]:
    root = Path(tempfile.mkdtemp(prefix="bill-"))
    clock = Clock(root / "clock")
    meter = Meter(clock)
    stage = set_up(root, meter, clock)
    try:
        with program(stage, *program.configure(stage, workload.window)) as runner:
            play(runner, meter, clock, workload.lead_in)
            meter.tokens.clear()
            play(runner, meter, clock, workload.turns)
    finally:
        meter.shutdown()
        shutil.rmtree(root)
    return meter.tokens


def dollars(tokens: Counter[str], prices: dict[str, float]) -> float:
    return sum(count * prices[kind] for kind, count in tokens.items()) / 1e6


def verdict(ratio: float, target: float | None) -> str:
    if target is None:
        return ""
    return f"{target}x" if ratio >= target else f"{target}x, **missed**"


def columns(rivals: list[Program]) -> Iterator[str]:
    yield from ("Workload", Agent.title)
    for rival in rivals:
        yield from (rival.title, "Ratio", "If a read cost a tenth", "Target")


def against(ours: Counter[str], theirs: Counter[str], target: float | None) -> list[str]:
    ratio = dollars(theirs, PRICES) / dollars(ours, PRICES)
    usual_ratio = dollars(theirs, USUAL_PRICES) / dollars(ours, USUAL_PRICES)
    cost = f"${dollars(theirs, PRICES):.2f}"
    return [cost, f"{ratio:.2f}x", f"{usual_ratio:.2f}x", verdict(ratio, target)]


def rows(rivals: list[Program]) -> Iterator[tuple[str, ...]]:
    programs: list[Program] = [Agent, *rivals]
    with ProcessPoolExecutor(2) as pool:
        runs = [
            (workload, [pool.submit(measure, workload, each) for each in programs])
            for workload in workloads()
        ]
        for workload, pending in runs:
            ours, *others = (run.result() for run in pending)
            cells = [workload.title, f"${dollars(ours, PRICES):.2f}"]
            for theirs in others:
                cells += against(ours, theirs, workload.target)
            yield tuple(cells)
