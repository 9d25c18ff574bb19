"""The workloads that run on our programs and on their peers alike."""

import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from statistics import median

from .runner import Runner
from .stage import APIS, Json, Stage, cpu_seconds, megabytes, staged

SCRIPT: Json = {
    "rules": [
        {"when": "use bash", "calls": [{"name": "bash", "args": {"command": "echo hi"}}]},
        {
            "when": "use exec_command",
            "calls": [{"name": "exec_command", "args": {"cmd": "echo hi"}}],
        },
        {"when": "talk on", "text": "word ", "repeat": 20_000},
        {"when": "hang on", "text": "word ", "repeat": 5, "end": "hang"},
    ],
    "default": {"text": "A short answer."},
}


@dataclass(frozen=True)
class Workload:
    title: str
    unit: str


FIRST = Workload("Spawn to first answer", "ms")
FIRST_SECURE = Workload("The same over HTTPS", "ms")
SHARE = Workload("PSS for each of 10 runners", "MB")
RESIDENT = Workload("Resident size after a turn", "MB")
SHORT = Workload("CPU for a short turn", "ms")
LONG = Workload("CPU for a turn at 2 MB of history", "ms")
PEAK = Workload("Peak memory at 2 MB of history", "MB")
TOOL = Workload("From a `bash` call to the next request", "ms")
DELTAS = Workload("CPU for 20,000 deltas", "ms")
CANCEL = Workload("Cancel to end of turn", "ms")
ALL = (FIRST, FIRST_SECURE, SHARE, RESIDENT, SHORT, LONG, PEAK, TOOL, DELTAS, CANCEL)

ROUNDS = 21
REPEATS = 5

Figures = dict[Workload, float]
Program = type[Runner]


@dataclass(frozen=True)
class Comparison:
    """One of ours against the best of some rivals, with the ratio that it is to reach."""

    title: str
    ours: Program
    rivals: tuple[Program, ...]
    targets: Mapping[Workload, float]
    apis: tuple[str, ...] = tuple(APIS)


def cpu_per_turn(runner: Runner, prompt: str, turns: int) -> float:
    pids = runner.pids()
    before = cpu_seconds(pids)
    for _ in range(turns):
        runner.ask(prompt)
        runner.settle()
    return (cpu_seconds(pids) - before) / turns * 1000


def first_answers(stage: Stage, programs: Iterable[Program]) -> dict[Program, Figures]:
    """They take turns, as the machine drifts by more than the margins."""
    times: dict[Program, list[float]] = {program: [] for program in programs}
    sizes: dict[Program, list[float]] = {program: [] for program in times}
    for _ in range(ROUNDS):
        for program, taken in times.items():
            program.configure(stage)
            for _ in range(program.starts):
                started = time.perf_counter()
                with program(stage) as runner:
                    runner.ask("hi")
                    taken.append((time.perf_counter() - started) * 1000)
                    sizes[program].append(megabytes(runner.pids(), "VmRSS"))
    return {each: {FIRST: median(times[each]), RESIDENT: median(sizes[each])} for each in times}


def share_of_memory(stage: Stage, program: Program) -> Figures:
    with ExitStack() as stack:
        runners = []
        for _ in range(10):
            runners.append(stack.enter_context(program(stage)))
            runners[-1].ask("hi")
        pids = [pid for runner in runners for pid in runner.pids()]
        return {SHARE: megabytes(pids, "Pss") / len(runners)}


def short_turns(stage: Stage, program: Program) -> Figures:
    with program(stage) as runner:
        cpu_per_turn(runner, "warm up", 1)
        return {SHORT: cpu_per_turn(runner, "hi", 100)}


def long_history(stage: Stage, program: Program) -> Figures:
    with program(stage, *program.keeping_all) as runner:
        cpu_per_turn(runner, "A line of a long paste, with some words in it.\n" * 1064, 40)
        figures = {LONG: cpu_per_turn(runner, "hi", 20)}
        if program.is_whole:
            figures[PEAK] = megabytes(runner.pids(), "VmHWM")
        return figures


def tool_round(stage: Stage, program: Program) -> Figures:
    with program(stage) as runner:
        cpu_per_turn(runner, program.bash_prompt, 30)
    times = stage.request_times()[-60:]
    gaps = (later[0] - reply[1] for reply, later in zip(times[::2], times[1::2], strict=True))
    return {TOOL: median(gaps) * 1000}


def many_deltas(stage: Stage, program: Program) -> Figures:
    if not program.can_stream_much:
        return {}
    with program(stage, *program.streaming) as runner:
        cpu_per_turn(runner, "warm up", 1)
        return {DELTAS: median(cpu_per_turn(runner, "talk on", 1) for _ in range(3))}


def cancel(stage: Stage, program: Program) -> Figures:
    times = []
    with program(stage, *program.streaming) as runner:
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


MEASURES: tuple[Callable[[Stage, Program], Figures], ...] = (
    share_of_memory,
    short_turns,
    long_history,
    tool_round,
    many_deltas,
    cancel,
)
FLOOR_MEASURES = (short_turns, long_history, tool_round, many_deltas)


def medians(
    stage: Stage, programs: list[Program], take: Callable[[Stage, Program], Figures]
) -> dict[Program, Figures]:
    """Some workloads last only milliseconds on our side, and one hiccup would decide their row."""
    runs: dict[Program, list[Figures]] = {program: [] for program in programs}
    for _ in range(REPEATS):
        for program, taken in runs.items():
            program.configure(stage)
            taken.append(take(stage, program))
    return {
        program: {workload: median(run[workload] for run in taken) for workload in taken[0]}
        for program, taken in runs.items()
    }


def measure(programs: Iterable[Program], api: str) -> dict[Program, Figures]:
    """Each workload goes round all the programs before the next begins."""
    with staged(SCRIPT, api) as stage:
        figures = first_answers(stage, programs)
        for each in MEASURES:
            able = [program for program in figures if program.is_whole or each in FLOOR_MEASURES]
            for program, measured in medians(stage, able, each).items():
                figures[program] |= measured
    with staged(SCRIPT, api, tls=True) as stage:
        whole = [program for program in figures if program.is_whole]
        for program, measured in first_answers(stage, whole).items():
            figures[program][FIRST_SECURE] = measured[FIRST]
    return figures
