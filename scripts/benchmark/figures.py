"""What the workloads that have no rival share."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median

from .stage import Json, Stage

# The workload, what was measured, and any target.
Row = tuple[str, str, str]
# A title, with a place for the size, and what was measured.
Measured = Iterator[tuple[str, str]]
ANSWER: Json = {"default": {"text": "A short answer."}, "summary": {"text": "The gist."}}


def ms(seconds: float) -> str:
    return f"{seconds * 1000:.1f} ms" if seconds < 0.1 else f"{seconds * 1000:.0f} ms"


def typical(measure: Callable[[], float], times: int = 5) -> float:
    return median(measure() for _ in range(times))


def at_most(value: float, limit: float, words: str) -> str:
    return words if value <= limit else f"**misses {words}**"


def time_and_memory(stage: Stage, *command: str | Path) -> str:
    """GNU time starts it, as a child of ours would count our own memory in its peak."""
    peak = stage.root / "peak"
    took = stage.run("/usr/bin/time", "--format=%M", f"--output={peak}", *command)
    return f"{ms(took)}, {int(peak.read_text()) / 1024:.0f} MB"


def call(name: str, **arguments: object) -> Json:
    return {"name": name, "args": arguments}


@contextmanager
def started(stage: Stage, *flags: str) -> Iterator[None]:
    stage.run("agentd", "start", "a", *flags)
    try:
        yield
    finally:
        stage.run("agentd", "stop", "--now", "a")
