"""Prints the functions that the most common uses run, the commonest first, for the linker."""

import re
from collections.abc import Callable, Iterator

# compat: begin
from .pi import Shim

# compat: end
# isort: split
from .runner import Agent
from .stage import APIS, Stage, staged
from .workloads import SCRIPT, Program

# callgrind cannot run the sandbox.
SANDBOX = ["_R*8landlock*", "_R*11seccompiler*", "_RNv*10omni_agent5tools7sandbox*"]
# A crate's hash, a reference to an earlier part of the name, and the version of the TLS library.
CHANGEABLE_PARTS = re.compile(r"Cs[0-9a-zA-Z]+_|B[0-9a-zA-Z]{0,2}_|(?<=^aws_lc_)[0-9_]+")
# What follows seldom tells two functions apart.
LONGEST_PATTERN = 160


def pattern(symbol: str) -> str:
    """Matches the function in later builds too."""
    name = re.split("[.']", symbol)[0]
    steady = CHANGEABLE_PARTS.sub("*", name)[:LONGEST_PATTERN]
    return re.sub(r"\*+", "*", steady + "*")


def called_in(stage: Stage) -> Iterator[str]:
    for profile in stage.root.glob("callgrind.*"):
        is_ours = False
        for line in profile.read_text().splitlines():
            field, _, value = line.partition("=")
            if field == "ob":
                is_ours = "/release/" in value
            elif field == "fn" and is_ours and re.match("[_a-zA-Z]", value):
                yield pattern(value)


def functions(use: Callable[[Stage], None], api: str = "responses", tls: bool = False) -> set[str]:
    with staged(SCRIPT, api, tls) as stage:
        use(stage)
        return set(called_in(stage))


def converse(stage: Stage, program: Program, prompt: str, *flags: str) -> None:
    program.configure(stage)
    with program(stage, *flags) as runner:
        for _ in range(2):
            runner.ask(prompt)
            runner.settle()


def chat(stage: Stage) -> None:
    converse(stage, Agent, "hi", "--sandbox=off")


def run_tool(stage: Stage) -> None:
    converse(stage, Agent, Agent.bash_prompt, "--sandbox=off", "--deltas")


def supervise(stage: Stage) -> None:
    stage.run("agentd", "start", "a", "--sandbox=off")
    stage.run("agentd", "send", "a", "--wait", "hi")
    stage.run("agentd", "stop", "a")


def main() -> None:
    listed: set[str] = set()

    def add(title: str, names: set[str]) -> None:
        print(f"# {title}", *sorted(names - listed), sep="\n")
        listed.update(names)

    print("# Made by scripts/list-hot-functions.")
    add("A turn", functions(chat) | set(SANDBOX))
    add("A command", functions(run_tool))
    add("Other APIs", set().union(*(functions(run_tool, api) for api in APIS)))
    add("A supervisor", functions(supervise))
    add("HTTPS", functions(chat, tls=True))
    # compat: begin
    print("# compat: begin")
    add("The shim", functions(lambda stage: converse(stage, Shim, "hi")))
    print("# compat: end")
    # compat: end


main()
