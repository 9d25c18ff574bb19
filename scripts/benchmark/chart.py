"""Draws the ratios to pi as bars on a logarithmic scale, each with a mark at its target."""

from html import escape
from math import log10

from .peers import Workload

LEFT, DECADE, ROW = 290, 150, 44
COLOURS = ("#2f6fd0", "#c26a00")


def draw(title: str, ratios: dict[Workload, tuple[float, float]]) -> str:
    def x(ratio: float) -> float:
        return LEFT + DECADE * log10(max(ratio, 1))

    height = 80 + ROW * len(ratios)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 780 {height}">',
        "<style>text { font: 13px sans-serif }</style>",
        '<rect width="100%" height="100%" fill="#fff"/>',
        f'<text x="10" y="22">{escape(title)}</text>',
        f'<text x="10" y="42" fill="{COLOURS[0]}">■ agent</text>',
        f'<text x="80" y="42" fill="{COLOURS[1]}">■ pi-shim</text>',
        '<text x="165" y="42">| target</text>',
    ]
    for mark in (1, 10, 100, 1000):
        parts.append(f'<path d="M{x(mark)} 50V{height - 25}" stroke="#ddd"/>')
        parts.append(f'<text x="{x(mark)}" y="{height - 8}" text-anchor="middle">{mark}x</text>')
    for index, (workload, pair) in enumerate(ratios.items()):
        top = 56 + ROW * index
        parts.append(f'<text x="10" y="{top + 21}">{workload.title.replace("`", "")}</text>')
        for ratio, target, colour, y in zip(
            pair, workload.targets, COLOURS, (top, top + 17), strict=True
        ):
            parts.append(
                f'<rect x="{LEFT}" y="{y}" width="{x(ratio) - LEFT:.0f}" height="14" fill="{colour}"/>'
                f'<path d="M{x(target):.0f} {y - 1}v16" stroke="#000" stroke-width="2"/>'
                f'<text x="{x(max(ratio, target)) + 6:.0f}" y="{y + 12}">{ratio:.1f}x</text>'
            )
    return "\n".join([*parts, "</svg>\n"])
