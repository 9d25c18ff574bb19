"""Runs the benchmark, and prints its figures as Markdown tables."""

import argparse
from pathlib import Path

from . import bill, chart, peers, scale
from .peers import Figures, Workload
from .stage import APIS, OURS, PIS, staged


def row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def heading(title: str, *columns: str) -> None:
    print(f"\n### {title}\n")
    row(*columns)
    row(*["---"] * len(columns))


def side_by_side(api: str, tls: bool) -> dict[Workload, tuple[float, float]]:
    figures: dict[str, Figures] = {name: {} for name in OURS + PIS}
    with staged(peers.SCRIPT, api, tls) as stage:
        for measure in peers.MEASURES:
            for name, measured in figures.items():
                measured |= measure(stage, name)

    heading(f"{api}, {'HTTPS' if tls else 'HTTP'}", "Workload", *figures)
    ratios = {}
    for workload in peers.WORKLOADS:
        values = {name: each[workload] for name, each in figures.items() if workload in each}
        cells = {
            name: f"{float(f'{value:.3g}'):g} {workload.unit}" for name, value in values.items()
        }
        better = min(values[name] for name in PIS if name in values)
        ratios[workload] = (better / values[OURS[0]], better / values[OURS[1]])
        for name, ratio, target in zip(OURS, ratios[workload], workload.targets, strict=True):
            miss = "" if ratio >= target else f", **misses** {target}x"
            cells[name] += f" ({ratio:.1f}x{miss})"
        row(workload.title, *(cells.get(name, "not run") for name in figures))
    return ratios


def main() -> None:
    links = [f"{api}-{scheme}" for scheme in ("https", "http") for api in APIS]
    parts = ["bill", *links, *scale.PARTS]
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"by default all of: {' '.join(parts)}")
    parser.add_argument("--chart", type=Path, help="draw the first table's ratios in this SVG file")
    options = parser.parse_args()
    for part in options.parts or parts:
        if part == "bill":
            heading("The bill", *bill.COLUMNS)
            for figures in bill.rows():
                row(*figures)
        elif part in scale.PARTS:
            heading(part.capitalize(), "Workload", "Measured", "Target")
            for cells in scale.PARTS[part]():
                row(*cells)
        elif part in links:
            api, scheme = part.split("-")
            ratios = side_by_side(api, scheme == "https")
            if options.chart:
                title = f"Times better than the better pi ({api}, {scheme.upper()})"
                options.chart.write_text(chart.draw(title, ratios))
                options.chart = None
        else:
            parser.error(f"there is no part named {part}")


main()
