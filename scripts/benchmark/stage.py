"""A scratch home with an instant scripted model, and the kernel's figures for a process."""

import json
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

BINARIES = Path(os.environ["BINARIES"])
PEERS = Path(os.environ["PEERS"])

Json = dict[str, Any]


@dataclass(frozen=True)
class Api:
    """One API, with a model that is in the catalogue."""

    provider: str
    model: str


APIS = {
    "chat": Api("deepseek", "deepseek-v4-pro"),
    "messages": Api("anthropic", "claude-opus-4-6"),
    "responses": Api("openai", "gpt-5.4"),
}


@dataclass
class Stage:
    root: Path
    api: Api
    env: dict[str, str]

    @property
    def url(self) -> str:
        return self.env["AGENT_BASE_URL"]

    @property
    def state(self) -> Path:
        return self.root / ".local/state/agentd"

    def output(self, *command: str | Path) -> bytes:
        return subprocess.check_output(command, cwd=self.root, env=self.env, input=b"")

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


def clean_environment(root: Path) -> dict[str, str]:
    (root / "tmp").mkdir()
    return {
        "PATH": f"{BINARIES}:{PEERS}/tools/bin:/usr/bin:/bin",
        "HOME": str(root),
        "TMPDIR": str(root / "tmp"),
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
