"""Says of each request in the JSON list on stdin whether it fits the type in its vendor's SDK."""

import json
import sys
from collections.abc import Iterator
from typing import Any

from anthropic.types.message_create_params import MessageCreateParamsStreaming
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming
from pydantic import TypeAdapter, ValidationError

TYPES: dict[str, TypeAdapter[Any]] = {
    "messages": TypeAdapter(MessageCreateParamsStreaming),
    "completions": TypeAdapter(CompletionCreateParamsStreaming),
    "responses": TypeAdapter(ResponseCreateParamsStreaming),
}
# Other vendors add this to OpenAI's chat API. It goes back only to a server that sent it.
EXTENSIONS = {"reasoning_content"}


def plain(value: Any) -> Any:
    """Validation of a list is lazy, and so happens here."""
    if isinstance(value, dict):
        return {key: plain(field) for key, field in value.items() if key not in EXTENSIONS}
    if isinstance(value, list | Iterator):
        return [plain(item) for item in value]
    return value


def fits(request: dict[str, Any]) -> bool:
    """Validation drops a field that the type lacks, so what comes out must be what went in."""
    body = plain(request["body"])
    try:
        validated = plain(TYPES[request["url"].rsplit("/", 1)[1]].validate_python(body))
    except ValidationError as error:
        print(str(error)[:500], file=sys.stderr)
        return False
    return bool(validated == body)


for sent in json.load(sys.stdin):
    print("fits" if fits(sent) else "does not fit")
