"""Drives the program named on the command line with pi-py-sdk, and prints what it saw."""

import asyncio
import json
import sys

from pi_py_sdk import PiAgent, PiConfig


async def main(program: str) -> None:
    async with PiAgent(config=PiConfig(bin=program)) as agent:
        events = await agent.prompt_and_wait("use a tool")
        answer = await agent.get_last_assistant_text()
        await agent.prompt("hang")
        await agent.abort()
        state = await agent.get_state()
    tools = sum(event.type == "tool_execution_end" for event in events)
    counts = {name: state[name] for name in ("messageCount", "isStreaming")}
    print(json.dumps({"answer": answer, "tools": tools, **counts}))


asyncio.run(main(sys.argv[1]))
