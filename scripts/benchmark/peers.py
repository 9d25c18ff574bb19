"""The workloads that run on our programs and on real pi alike."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from statistics import median

from .stage import PIS, Json, Runner, Stage, cpu_seconds, megabytes

SCRIPT: Json = {
    "rules": [
        {"when": "use bash", "calls": [{"name": "bash", "args": {"command": "echo hi"}}]},
        {"when": "talk on", "text": "word ", "repeat": 20_000},
        {"when": "hang on", "text": "word ", "repeat": 5, "end": "hang"},
    ],
    "default": {"text": "A short answer."},
}


@dataclass(frozen=True)
class Workload:
    title: str
    unit: str
    targets: tuple[int, int]


FIRST = Workload("Spawn to first answer", "ms", (150, 75))
MEMORY = Workload("Resident memory after a turn", "MB", (25, 12))
SHORT = Workload("CPU per short turn", "ms", (15, 6))
LONG = Workload("CPU per turn at 2 MB of history", "ms", (10, 5))
PEAK = Workload("Peak memory at 2 MB of history", "MB", (32, 16))
TOOL = Workload("From a `bash` call to the next request", "ms", (4, 3))
DELTAS = Workload("CPU for a reply of 20,000 deltas", "ms", (40, 10))
CANCEL = Workload("Cancel to end of turn", "ms", (2, 2))
WORKLOADS = (FIRST, MEMORY, SHORT, LONG, PEAK, TOOL, DELTAS, CANCEL)

Figures = dict[Workload, float]


def cpu_per_turn(runner: Runner, prompt: str, turns: int) -> float:
    pids = runner.pids()
    before = cpu_seconds(pids)
    for _ in range(turns):
        runner.ask(prompt)
        runner.settle()
    return (cpu_seconds(pids) - before) / turns * 1000


def first_answer(stage: Stage, name: str) -> Figures:
    times, sizes = [], []
    for _ in range(3 if name in PIS else 21):
        started = time.perf_counter()
        with Runner(stage, name) as runner:
            runner.ask("hi")
            times.append((time.perf_counter() - started) * 1000)
            sizes.append(megabytes(runner.pids(), "VmRSS"))
    return {FIRST: median(times), MEMORY: median(sizes)}


def short_turns(stage: Stage, name: str) -> Figures:
    with Runner(stage, name) as runner:
        cpu_per_turn(runner, "warm up", 1)
        return {SHORT: cpu_per_turn(runner, "hi", 100)}


def long_history(stage: Stage, name: str) -> Figures:
    # The others are given a window that nothing fills.
    flags = ["--context-budget=0"] if name == "agent" else []
    with Runner(stage, name, *flags) as runner:
        cpu_per_turn(runner, "A line of a long paste, with some words in it.\n" * 1064, 40)
        return {LONG: cpu_per_turn(runner, "hi", 20), PEAK: megabytes(runner.pids(), "VmHWM")}


def tool_round(stage: Stage, name: str) -> Figures:
    with Runner(stage, name) as runner:
        cpu_per_turn(runner, "use bash", 30)
    times = stage.request_times()[-60:]
    return {TOOL: median(b[0] - a[1] for a, b in zip(times[::2], times[1::2], strict=True)) * 1000}


def streaming(name: str) -> list[str]:
    """pi always prints deltas, so `agent` must too."""
    return ["--deltas"] if name == "agent" else []


def many_deltas(stage: Stage, name: str) -> Figures:
    if name == "pi-0.73.1":
        # It prints each delta with two copies of all the text so far: 2 GB, or a crash.
        return {}
    with Runner(stage, name, *streaming(name)) as runner:
        cpu_per_turn(runner, "warm up", 1)
        return {DELTAS: median(cpu_per_turn(runner, "talk on", 1) for _ in range(3))}


def cancel(stage: Stage, name: str) -> Figures:
    times = []
    with Runner(stage, name, *streaming(name)) as runner:
        for _ in range(21):
            runner.prompt("hang on")
            for _ in range(5):
                runner.until(b'delta"', within=300)
            started = time.perf_counter()
            runner.cancel()
            runner.end_of_turn()
            times.append((time.perf_counter() - started) * 1000)
            runner.settle()
    return {CANCEL: median(times)}


MEASURES: tuple[Callable[[Stage, str], Figures], ...] = (
    first_answer,
    short_turns,
    long_history,
    tool_round,
    many_deltas,
    cancel,
)
