"""Codex as a persistent runner: its native binary's `app-server`, without npm's launcher."""

import json
from pathlib import Path

from . import workloads
from .runner import Agent, Runner
from .stage import PEERS, Json, Stage
from .workloads import Comparison

SETTINGS = Path(__file__).parents[2] / "tests/core/codex.toml"
NOTHING_COMPACTS = "model_context_window = 100000000\n"


class Codex(Runner):
    title = "Codex"
    bash_prompt = "use exec_command"

    def __init__(self, stage: Stage, *flags: str | Path) -> None:
        program = next(PEERS.glob("codex/node_modules/@openai/codex-*/vendor/*/bin/codex"))
        super().__init__(stage, program, "app-server", *flags)
        self.requests = 0
        self.turn = ""
        self.call("initialize", {"clientInfo": {"name": "benchmark", "version": "1"}})
        self.send({"method": "initialized"})
        self.thread = self.call("thread/start", {})["thread"]["id"]

    @classmethod
    def configure(cls, stage: Stage, window: int | None = None) -> tuple[str, ...]:
        folder = stage.root / ".codex"
        folder.mkdir(exist_ok=True)
        settings = f'{NOTHING_COMPACTS}{SETTINGS.read_text()}base_url = "{stage.url}"\n'
        (folder / "config.toml").write_text(settings)
        stage.env["RUST_LOG"] = "off"
        return ()

    def request(self, method: str, params: Json) -> None:
        self.requests += 1
        self.send({"id": self.requests, "method": method, "params": params})

    def call(self, method: str, params: Json) -> Json:
        self.request(method, params)
        result: Json = json.loads(self.until(f'"id":{self.requests},"result"'.encode()))["result"]
        return result

    def prompt(self, text: str) -> None:
        content = [{"type": "text", "text": text}]
        started = self.call("turn/start", {"threadId": self.thread, "input": content})
        self.turn = started["turn"]["id"]

    def end_of_turn(self) -> bytes:
        return self.until(b'"turn/completed"')

    def cancel(self) -> None:
        self.request("turn/interrupt", {"threadId": self.thread, "turnId": self.turn})


TENFOLD = (workloads.FIRST, workloads.FIRST_SECURE, workloads.SHARE, workloads.PEAK)
TARGETS = {
    each: 10 if each in TENFOLD else 2 for each in workloads.ALL if each != workloads.RESIDENT
}
# It speaks only Responses.
COMPARISON = Comparison("Codex", Agent, (Codex,), TARGETS, apis=("responses",))
