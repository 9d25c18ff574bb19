"""A model on loopback that speaks Messages, and counts each request as Anthropic's cache does."""

import hashlib
import json
import threading
import time
from collections import Counter, deque
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from .stage import Json

BYTES_PER_TOKEN = 4
SUMMARY_TOKENS = 2700
# How many blocks before a marker are searched for an earlier entry.
LOOK_BACK = 20
LIVES = {"5m": 300, "1h": 3600}


class Clock:
    """Runs ahead of the real one by the pauses so far. libfaketime reads the file."""

    def __init__(self, file: Path) -> None:
        self.file = file
        self.ahead = 0.0
        self.skip(0)

    def skip(self, seconds: float) -> None:
        self.ahead += seconds
        draft = self.file.with_suffix(".new")
        draft.write_text(f"+{int(self.ahead)}\n")
        draft.rename(self.file)

    def now(self) -> float:
        return time.time() + self.ahead


@dataclass
class Prefix:
    digest: bytes
    tokens: int
    marker: Json | None


def without_markers(block: Json) -> Json:
    return {key: value for key, value in block.items() if key != "cache_control"}


def as_blocks(content: str | list[Json]) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def prefixes(body: Json) -> list[Prefix]:
    """One for each block. A change of the thinking settings voids those of the messages."""
    settings = repr([body.get(key) for key in ("thinking", "output_config", "tool_choice")])
    blocks = [("", block) for block in body.get("tools", []) + as_blocks(body.get("system", []))]
    for message in body["messages"]:
        blocks += [(settings + message["role"], block) for block in as_blocks(message["content"])]
    digest = hashlib.blake2b()
    tokens = 0
    found = []
    for context, block in blocks:
        inner = block.get("content")
        is_plain = isinstance(inner, list) and len(inner) == 1 and "text" in inner[0]
        # The two spellings of a result's text are the same to the model.
        same = block | {"content": block["content"][0]["text"]} if is_plain else block
        text = json.dumps(without_markers(same))
        digest.update((context + text).encode())
        tokens += len(text) // BYTES_PER_TOKEN
        found.append(Prefix(digest.digest(), tokens, block.get("cache_control")))
    found[-1].marker = found[-1].marker or body.get("cache_control")
    return found


class Cache:
    def __init__(self, clock: Clock) -> None:
        self.clock = clock
        self.entries: dict[bytes, tuple[float, int]] = {}

    def is_alive(self, prefix: Prefix) -> bool:
        used, life = self.entries.get(prefix.digest, (0, 0))
        return self.clock.now() < used + life

    def charge(self, body: Json) -> Counter[str]:
        """The request's tokens, by their price: `input`, `read`, `5m` or `1h`."""
        whole = prefixes(body)
        marked = [index for index, prefix in enumerate(whole) if prefix.marker]
        searched = (one for end in marked for one in whole[max(0, end - LOOK_BACK) : end + 1])
        hit = max(filter(self.is_alive, searched), key=lambda one: one.tokens, default=None)
        tokens = Counter(read=hit.tokens if hit else 0)
        if hit:
            self.entries[hit.digest] = (self.clock.now(), self.entries[hit.digest][1])
        for prefix in (whole[index] for index in marked):
            life = (prefix.marker or {}).get("ttl", "5m")
            is_new = prefix.tokens > tokens.total()
            if is_new or self.is_alive(prefix):
                tokens[life] += max(0, prefix.tokens - tokens.total())
                self.entries[prefix.digest] = (self.clock.now(), LIVES[life])
        tokens["input"] = whole[-1].tokens - tokens.total()
        return tokens


@dataclass
class Call:
    """One reply. It has a tool call, unless it ends its turn."""

    output_tokens: int
    result_tokens: int | None


def filler(tokens: int) -> str:
    return "abc " * max(1, tokens)


class Meter(ThreadingHTTPServer):
    def __init__(self, clock: Clock) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.cache = Cache(clock)
        self.lock = threading.Lock()
        self.script: deque[Call] = deque()
        self.tokens: Counter[str] = Counter()
        self.calls = 0
        self.summaries = 0
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def next_call(self, body: Json) -> Call:
        is_summary = "summary only" in json.dumps(body["messages"][-1]) or not body.get("tools")
        if body["max_tokens"] <= 1:
            # It only keeps the cache warm.
            return Call(1, None)
        if is_summary:
            self.summaries += 1
            return Call(SUMMARY_TOKENS, None)
        self.calls += 1
        return self.script.popleft()

    def answer(self, body: Json) -> list[Json]:
        with self.lock:
            call = self.next_call(body)
            tokens = self.cache.charge(body)
            self.tokens += tokens + Counter(output=call.output_tokens)
        usage = {
            "input_tokens": tokens["input"],
            "output_tokens": call.output_tokens,
            "cache_read_input_tokens": tokens["read"],
            "cache_creation_input_tokens": tokens["5m"] + tokens["1h"],
        }
        text = {"type": "text_delta", "text": filler(call.output_tokens)}
        blocks: list[tuple[Json, Json]] = [({"type": "text", "text": ""}, text)]
        if call.result_tokens is not None:
            size = max(1, call.result_tokens) * BYTES_PER_TOKEN
            command = json.dumps({"command": f"head -c {size} filler # {self.calls}"})
            use = {"type": "tool_use", "id": f"toolu_{self.calls}", "name": "bash", "input": {}}
            blocks.append((use, {"type": "input_json_delta", "partial_json": command}))
        message = {"id": "metered", "role": "assistant", "content": [], "usage": usage}
        events: list[Json] = [{"type": "message_start", "message": message}]
        for index, (block, delta) in enumerate(blocks):
            events.append({"type": "content_block_start", "index": index, "content_block": block})
            events.append({"type": "content_block_delta", "index": index, "delta": delta})
            events.append({"type": "content_block_stop", "index": index})
        ending = {"stop_reason": "end_turn" if call.result_tokens is None else "tool_use"}
        events.append({"type": "message_delta", "delta": ending, "usage": usage})
        return [*events, {"type": "message_stop"}]


class Handler(BaseHTTPRequestHandler):
    server: Meter

    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        events = self.server.answer(body)
        stream = "".join(f"event: {one['type']}\ndata: {json.dumps(one)}\n\n" for one in events)
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        self.wfile.write(stream.encode())

    def log_message(self, format: str, *args: object) -> None:
        pass
