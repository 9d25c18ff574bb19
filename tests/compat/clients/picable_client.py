"""Drives the program named on the command line with picable, and prints each answer."""

import sys

from picable import PiClient, PiClientOptions

with PiClient(PiClientOptions(executable=sys.argv[1])) as client:
    events = client.subscribe_events(maxsize=500)
    for prompt in ("use a tool", "again"):
        client.prompt(prompt)
        while events.get(timeout=60).type != "agent_end":
            pass
        print(client.get_last_assistant_text())
