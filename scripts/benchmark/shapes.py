"""The shapes of long sessions: how many tokens each message has, and the pauses between turns."""

import json
import random
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path

from .meter import Call

# Both programs cut a longer result.
MOST_RESULT_TOKENS = 12_000
# The tokens of a call and its result beside their text.
FRAMING = 60


@dataclass
class Turn:
    pause_seconds: float
    prompt_tokens: int
    calls: list[Call] = field(default_factory=list)


def made_up(calls: int, tokens: int, seed: int) -> list[Turn]:
    """Sizes with a long tail, scaled to add up. One pause in twelve outlasts a short cache."""
    draw = random.Random(seed)
    weights = [(draw.lognormvariate(0, 1), draw.lognormvariate(0, 1.3)) for _ in range(calls)]
    framing = FRAMING * calls
    scale = (tokens - framing) / sum(map(sum, weights))
    turns: list[Turn] = []
    for index, (output, result) in enumerate(weights):
        if not turns or turns[-1].calls[-1].result_tokens is None:
            pause = draw.uniform(360, 1500) if draw.random() < 1 / 12 else draw.uniform(10, 200)
            turns.append(Turn(pause, draw.randint(10, 80)))
        if draw.random() < 1 / 6 or index == calls - 1:
            turns[-1].calls.append(Call(int((output + result) * scale), None))
        else:
            result_tokens = min(MOST_RESULT_TOKENS, int(result * scale))
            turns[-1].calls.append(Call(int(output * scale), result_tokens))
    return turns


def wakes(minutes: int, count: int) -> list[Turn]:
    """An agent that checks something, and reports."""
    return [Turn(minutes * 60, 30, [Call(80, 400), Call(120, None)]) for _ in range(count)]


def recorded(session: Path) -> list[Turn]:
    """From the usage and the times in a session file, whose entries have a `timestamp` and a `message`."""
    turns: list[Turn] = []
    context = 0
    last_time = None
    for entry in map(json.loads, session.read_text().splitlines()):
        message = entry.get("message", {})
        usage = message.get("usage", {})
        prompt = usage.get("input", 0) + usage.get("cacheRead", 0) + usage.get("cacheWrite", 0)
        now = datetime.fromisoformat(entry["timestamp"]).timestamp()
        if message.get("role") == "user":
            turns.append(Turn(max(0, now - (last_time or now)), 30))
        elif prompt and turns:
            calls = turns[-1].calls
            if calls:
                growth = max(0, prompt - context - FRAMING)
                calls[-1].result_tokens = min(MOST_RESULT_TOKENS, growth)
            calls.append(Call(usage["output"], None))
            context = prompt + usage["output"]
        last_time = now if message else last_time
    return [turn for turn in turns if turn.calls]


def size(turns: list[Turn]) -> int:
    calls = [call for turn in turns for call in turn.calls]
    return sum(FRAMING + call.output_tokens + (call.result_tokens or 0) for call in calls)


def scaled(turns: list[Turn], tokens: int) -> list[Turn]:
    framing = FRAMING * sum(len(turn.calls) for turn in turns)
    factor = (tokens - framing) / (size(turns) - framing)

    def grown(call: Call) -> Call:
        result = call.result_tokens and min(MOST_RESULT_TOKENS, int(call.result_tokens * factor))
        return Call(int(call.output_tokens * factor), result)

    return [replace(turn, calls=list(map(grown, turn.calls))) for turn in turns]
