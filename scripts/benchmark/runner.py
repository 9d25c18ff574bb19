"""The programs that are measured, behind the same few verbs."""

import json
import signal
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Self

from .stage import BINARIES, Json, Stage, family


class Runner(ABC):
    title: str
    # How often it starts in each round. Those that are quick can afford more.
    starts = 1
    bash_prompt = "use bash"
    can_stream_much = True
    # Whether its memory and its cancel say anything.
    is_whole = True
    # Seconds that a request which a timer has just begun needs in order to arrive.
    timer_lag = 0.0
    # Flags for a history that nothing compacts, and for printing deltas.
    keeping_all: tuple[str, ...] = ()
    streaming: tuple[str, ...] = ()

    def __init__(self, stage: Stage, *command: str | Path) -> None:
        self.process = stage.spawn(*command)

    @classmethod
    def configure(cls, stage: Stage, window: int | None = None) -> tuple[str, ...]:
        """Points it at the stage's model. With a window, that is a listed one, and this returns its flags."""
        return ()

    @abstractmethod
    def prompt(self, text: str) -> None: ...

    @abstractmethod
    def end_of_turn(self) -> bytes: ...

    @abstractmethod
    def cancel(self) -> None: ...

    def settle(self) -> None:
        """Returns when it will take another prompt."""
        return

    def write(self, data: bytes) -> None:
        assert self.process.stdin
        self.process.stdin.write(data)
        self.process.stdin.flush()

    def send(self, message: Json) -> None:
        self.write(json.dumps(message).encode() + b"\n")

    def until(self, marker: bytes, within: int = 100) -> bytes:
        assert self.process.stdout
        for line in self.process.stdout:
            if marker in line[:within]:
                return line
        raise ChildProcessError(f"{self.title} ended early")

    def ask(self, text: str) -> None:
        self.prompt(text)
        end = self.end_of_turn()[-600:]
        if b'"error"' in end.replace(b'"error":null', b""):
            raise ChildProcessError(end.decode(errors="replace"))

    def pids(self) -> list[int]:
        return family(self.process.pid)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.process.terminate()
        self.process.communicate()


class Agent(Runner):
    title = "`agent`"
    starts = 11
    keeping_all: tuple[str, ...] = ("--context-budget=0",)
    streaming: tuple[str, ...] = ("--deltas",)

    def __init__(self, stage: Stage, *flags: str | Path) -> None:
        super().__init__(stage, "agent", *flags)

    @classmethod
    def configure(cls, stage: Stage, window: int | None = None) -> tuple[str, ...]:
        return (f"--context-window={window}",) if window else ()

    def prompt(self, text: str) -> None:
        self.write(text.encode() + b"\0")

    def end_of_turn(self) -> bytes:
        return self.until(b'"type":"result"')

    def cancel(self) -> None:
        self.process.send_signal(signal.SIGINT)


class Floor(Agent):
    """floor.rs, which does only what our libraries and the kernel must."""

    title = "The floor"
    is_whole = False
    keeping_all = ()
    streaming = ()

    def __init__(self, stage: Stage) -> None:
        Runner.__init__(self, stage, BINARIES / "examples/floor")
