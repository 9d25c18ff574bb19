"""Prints the catalogue of models. `scripts/catalogue` fetches the sources and runs this.

The first source has every fact, for models that are current. The second adds the price and the
window of older models and of other names for them.
"""

import json
import sys
from collections.abc import Iterator
from dataclasses import astuple, dataclass, fields
from datetime import UTC, datetime, timedelta
from importlib.metadata import version
from pathlib import Path
from typing import Any

from genai_prices.data_snapshot import get_snapshot

Json = dict[str, Any]
EMPTY = "-"
LEVELS = ("off", "minimal", "low", "medium", "high", "xhigh", "max")
APIS = {
    "anthropic-messages": "messages",
    "azure-openai-responses": "responses",
    "openai-codex-responses": "responses",
    "openai-completions": "chat",
    "openai-responses": "responses",
}
# The first source reaches these by another API than we do, with this way to ask for thinking.
OTHER_WAY_IN = {
    "amazon-bedrock": "effort",
    "gemini": "effort",
    "mistral": "effort",
    "openrouter": "openrouter",
    "xai": "effort",
}
THINKING_FORMATS = {"openai": "effort", "zai": "deepseek"}
# Our name for a provider, and the second source's.
PRICED = {
    "anthropic": "anthropic",
    "deepseek": "deepseek",
    "gemini": "google",
    "groq": "groq",
    "mistral": "mistral",
    "openai": "openai",
    "openrouter": "openrouter",
    "xai": "x-ai",
}


@dataclass
class Row:
    provider: str
    id: str
    api: str = EMPTY
    base_url: str = EMPTY
    window: int | str = EMPTY
    max_output: int | str = EMPTY
    images: str = EMPTY
    thinking_format: str = EMPTY
    thinking_levels: str = EMPTY
    echoes_reasoning: str = EMPTY
    tiers: str = EMPTY


def yes_or_no(fact: object) -> str:
    return "yes" if fact else "no"


def tier(from_tokens: int, prices: list[float | None]) -> str:
    """A cache with no price of its own costs what other input does."""
    given, output, read, write = (float(price or 0) for price in prices)
    return f"{from_tokens} {given:g} {output:g} {read or given:g} {write or given:g}"


def listed_tiers(model: Json) -> str:
    cost = model["cost"]
    # A price of zero stands for an unknown one, which must not read as free.
    if cost["input"] <= 0 and not model["id"].endswith((":free", "-free")):
        return EMPTY
    steps = [(1, cost)] + [(step["inputTokensAbove"] + 1, step) for step in cost.get("tiers", [])]
    kinds = ("input", "output", "cacheRead", "cacheWrite")
    return ",".join(tier(start, [step.get(kind) for kind in kinds]) for start, step in steps)


def thinking_format(provider: str, api: str, model: Json) -> str:
    quirks = model.get("compat", {})
    if not model["reasoning"]:
        return "none"
    if provider in OTHER_WAY_IN:
        return OTHER_WAY_IN[provider]
    if api == "messages":
        return "adaptive" if quirks.get("forceAdaptiveThinking") else "budget"
    named: str = quirks.get("thinkingFormat", "effort")
    return THINKING_FORMATS.get(named, named)


def thinking_levels(form: str, model: Json) -> str:
    """Each is `level`, or `level=word` where the wire has another word for it, or none."""
    words = model.get("thinkingLevelMap", {})
    takes_effort = model.get("compat", {}).get("supportsReasoningEffort", True)
    unless_mapped = {"budget": LEVELS, "adaptive": ("off", "low", "medium", "high")}
    usual = unless_mapped.get(form, LEVELS[:5])
    levels = []
    for level in LEVELS:
        word = words.get(level, level if level in usual else None)
        if word is None:
            continue
        if not takes_effort or word == "off":
            word = "none" if form == "openrouter" else ""
        levels.append(level if word == level else f"{level}={word.lower()}")
    return ",".join(levels) if levels and form != "none" else EMPTY


def current_rows(package: Path, provider: str, usual_api: str, usual_url: str) -> Iterator[Row]:
    file = package / f"dist/providers/data/{'google' if provider == 'gemini' else provider}.json"
    groups: Json = json.loads(file.read_text()) if file.exists() else {}
    for model in (model for group in groups.values() for model in group.values()):
        api = usual_api if provider in OTHER_WAY_IN else APIS.get(model["api"])
        is_served = provider != "amazon-bedrock" or model["id"].startswith("openai.")
        if model["type"] != "chat" or api is None or not is_served:
            continue
        url = model["baseUrl"].replace("{", "${") + ("/v1" if api == "messages" else "")
        has_own_url = api != usual_api and model["baseUrl"] and url != usual_url
        form = thinking_format(provider, api, model)
        quirks = model.get("compat", {})
        yield Row(
            provider,
            model["id"],
            api,
            url if has_own_url else EMPTY,
            model["contextWindow"],
            model["maxTokens"],
            yes_or_no("image" in model["input"]),
            form,
            thinking_levels(form, model),
            yes_or_no(quirks.get("requiresReasoningContentOnAssistantMessages")),
            listed_tiers(model),
        )


def price_at(price: Any, tokens: int) -> float | None:
    if not hasattr(price, "tiers"):
        return None if price is None else float(price)
    return float(([price.base] + [step.price for step in price.tiers if step.start < tokens])[-1])


def peak_tiers(model: Any) -> str:
    """Some providers discount quiet hours. The peak never lets a budget overrun."""
    hours = (datetime.now(UTC) + timedelta(hours=hour) for hour in range(7 * 24))
    peak = max(map(model.get_prices, hours), key=lambda prices: price_at(prices.input_mtok, 1) or 0)
    kinds = (peak.input_mtok, peak.output_mtok, peak.cache_read_mtok, peak.cache_write_mtok)
    if not peak.input_mtok or not peak.output_mtok:
        return EMPTY
    starts = [1] + [step.start + 1 for step in getattr(peak.input_mtok, "tiers", [])]
    return ",".join(tier(start, [price_at(kind, start) for kind in kinds]) for start in starts)


def exact_names(clause: Any) -> Iterator[str]:
    if hasattr(clause, "equals"):
        yield clause.equals
    for inner in getattr(clause, "or_", []):
        yield from exact_names(inner)


def priced_rows(provider: str) -> Iterator[Row]:
    sources = (each for each in get_snapshot().providers if each.id == PRICED.get(provider))
    for model in (model for source in sources for model in source.models):
        # Google also lists the models of others that Vertex resells.
        is_served = provider != "gemini" or model.id.startswith("gem")
        tiers = peak_tiers(model)
        if not is_served or tiers == EMPTY:
            continue
        # Anthropic's older models all take a budget.
        form = "budget" if provider == "anthropic" else EMPTY
        window = model.context_window or EMPTY
        for name in (model.id, *exact_names(model.match)):
            yield Row(provider, name, window=window, thinking_format=form, tiers=tiers)


def rows_of(package: Path, provider: str, api: str, url: str) -> list[Row]:
    rows = {row.id.lower(): row for row in current_rows(package, provider, api, url)}
    for priced in priced_rows(provider):
        row = rows.setdefault(priced.id.lower(), priced)
        # The first source cuts a window short where the price rises. We do that by a budget.
        if isinstance(row.window, int) and f",{row.window + 1} " in row.tiers:
            row.window = priced.window if isinstance(priced.window, int) else row.window
    return [rows[name] for name in sorted(rows)]


def main() -> None:
    package = Path(sys.argv[1])
    release = json.loads((package / "package.json").read_text())
    made = json.loads((package / "dist/providers/data/.manifest.json").read_text())["generatedAt"]
    print(
        f"# Model data as of {made[:10]}, from {release['name']} {release['version']},"
        f" which draws on models.dev, and from genai-prices {version('genai-prices')}."
    )
    print("# scripts/catalogue writes this file. LICENSE in this folder has the sources' terms.")
    print("# A tier is from_tokens, then dollars a million: input, output, cache read and write.")
    print("# " + "\t".join(field.name for field in fields(Row)))
    for line in Path("catalogue/providers.tsv").read_text().splitlines():
        if not line.startswith("#"):
            provider, api, _, url, *_ = line.split("\t")
            for row in rows_of(package, provider, api, url):
                print("\t".join(map(str, astuple(row))))


main()
