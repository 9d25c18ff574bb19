"""A scratch home with an instant scripted model, and the programs that are measured in it."""

import json
import os
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

BINARIES = Path(os.environ["BINARIES"])
PEERS = Path(os.environ["PEERS"])
OURS = ("agent", "pi-shim")
PIS = ("pi-0.73.1", "pi-1.11.0")

Json = dict[str, Any]


@dataclass(frozen=True)
class Api:
    """One API, with a model that both we and pi have in our catalogues."""

    provider: str
    model: str
    pi_name: str


APIS = {
    "chat": Api("deepseek", "deepseek-v4-pro", "openai-completions"),
    "messages": Api("anthropic", "claude-opus-4-6", "anthropic-messages"),
    "responses": Api("openai", "gpt-5.4", "openai-responses"),
}


@dataclass
class Stage:
    root: Path
    api: Api
    env: dict[str, str]

    def spawn(self, *command: str | Path) -> "subprocess.Popen[bytes]":
        return subprocess.Popen(
            command, cwd=self.root, env=self.env, stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )

    def run(self, *command: str | Path, stdin: bytes = b"") -> float:
        """Seconds that the command took."""
        started = time.perf_counter()
        subprocess.run(
            command, cwd=self.root, env=self.env, input=stdin, stdout=subprocess.DEVNULL, check=True
        )
        return time.perf_counter() - started

    def request_times(self) -> list[tuple[float, float]]:
        """For each request, when it had arrived whole and when its reply was ready to go."""
        lines = (self.root / "times").read_text().splitlines()
        return [(float(line.split()[0]), float(line.split()[1])) for line in lines]


def trust_new_certificate(root: Path, env: dict[str, str]) -> None:
    """Adds it to the system's roots, so that loading those is part of the measurement."""
    subprocess.run(
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=loopback"
        " -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE"
        " -keyout key.pem -out cert.pem && cat cert.pem key.pem >server.pem"
        " && cat /etc/ssl/certs/ca-certificates.crt cert.pem >roots.pem",
        shell=True,
        cwd=root,
        check=True,
        capture_output=True,
    )
    env |= {"SSL_CERT_FILE": str(root / "roots.pem"), "NODE_EXTRA_CA_CERTS": str(root / "cert.pem")}


def configure_pi(root: Path, api: Api, url: str) -> None:
    folder = root / ".pi/agent"
    folder.mkdir(parents=True)
    model = {"id": api.model, "contextWindow": 100_000_000}
    base_url = url.removesuffix("/v1") if api.provider == "anthropic" else url
    provider = {"baseUrl": base_url, "api": api.pi_name, "apiKey": "dummy", "models": [model]}
    (folder / "models.json").write_text(json.dumps({"providers": {"mock": provider}}))
    settings = {"defaultProvider": "mock", "defaultModel": api.model, "cacheWarming": "off"}
    (folder / "settings.json").write_text(json.dumps(settings | {"enableInstallTelemetry": False}))


def clean_environment(root: Path) -> dict[str, str]:
    return {
        "PATH": f"{BINARIES}:{PEERS}/tools/bin:/usr/bin:/bin",
        "HOME": str(root),
        "TMPDIR": str(root),
        "PI_OFFLINE": "1",
        "PI_SKIP_VERSION_CHECK": "1",
        "PI_TELEMETRY": "0",
    }


@contextmanager
def staged(script: Json, api: str = "chat", tls: bool = False) -> Iterator[Stage]:
    # A real home folder is no temporary one, and the sandbox treats the two differently.
    root = Path(tempfile.mkdtemp(prefix="bench-", dir=PEERS.parent))
    env = clean_environment(root)
    stage = Stage(root, APIS[api], env)
    (root / "script.json").write_text(json.dumps(script))
    if tls:
        trust_new_certificate(root, env)
    flags = ["--tls", "server.pem"] if tls else []
    model = stage.spawn("agentd", "mock-model", "script.json", "--times", "times", *flags)
    try:
        assert model.stdout
        url = model.stdout.readline().decode().strip()
        configure_pi(root, stage.api, url)
        env |= {
            "AGENT_BASE_URL": url,
            "AGENT_PROVIDER": stage.api.provider,
            "AGENT_MODEL": stage.api.model,
        }
        yield stage
    finally:
        model.kill()
        model.wait()
        shutil.rmtree(root)


def family(pid: int) -> list[int]:
    """The process and its descendants."""
    parents = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        try:
            parents[int(stat.parent.name)] = int(stat.read_text().rsplit(")", 1)[1].split()[1])
        except OSError:
            continue
    members = [pid]
    for member in members:
        members += [child for child, parent in parents.items() if parent == member]
    return members


def cpu_seconds(pids: list[int]) -> float:
    tasks = (task for pid in pids for task in Path(f"/proc/{pid}/task").glob("*/schedstat"))
    return sum(int(task.read_text().split()[0]) for task in tasks) / 1e9


def megabytes(pids: list[int], field: str) -> float:
    file = "smaps_rollup" if field == "Pss" else "status"
    lines = (line for pid in pids for line in Path(f"/proc/{pid}/{file}").read_text().splitlines())
    return sum(int(line.split()[1]) for line in lines if line.startswith(f"{field}:")) / 1024


class Runner:
    """One of the four programs, behind the same few verbs."""

    def __init__(self, stage: Stage, name: str, *flags: str) -> None:
        self.is_agent = name == "agent"
        program = PEERS / name / "node_modules/.bin/pi" if name in PIS else BINARIES / name
        mode = [] if self.is_agent else ["--mode", "rpc"]
        self.process = stage.spawn(program, *mode, *flags)

    def write(self, data: bytes) -> None:
        assert self.process.stdin
        self.process.stdin.write(data)
        self.process.stdin.flush()

    def send(self, command: Json) -> None:
        self.write(json.dumps(command).encode() + b"\n")

    def until(self, marker: bytes, within: int = 100) -> bytes:
        assert self.process.stdout
        for line in self.process.stdout:
            if marker in line[:within]:
                return line
        raise ChildProcessError("it ended early")

    def prompt(self, text: str) -> None:
        if self.is_agent:
            self.write(text.encode() + b"\0")
        else:
            self.send({"type": "prompt", "message": text})

    def end_of_turn(self) -> bytes:
        return self.until(b'"type":"result"' if self.is_agent else b'"type":"agent_end"')

    def settle(self) -> None:
        """pi may refuse a prompt that comes straight after its last event."""
        while not self.is_agent:
            self.send({"type": "get_state"})
            state = self.until(b'"get_state"')
            if b'"isStreaming":false' in state and b'"isCompacting":true' not in state:
                return

    def ask(self, text: str) -> None:
        self.prompt(text)
        end = self.end_of_turn()
        if b'"error"' in end[-600:]:
            raise ChildProcessError(end[-600:].decode(errors="replace"))

    def cancel(self) -> None:
        if self.is_agent:
            self.process.send_signal(signal.SIGINT)
        else:
            self.send({"type": "abort"})

    def pids(self) -> list[int]:
        return family(self.process.pid)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.process.terminate()
        self.process.communicate()
