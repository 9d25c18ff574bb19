"""Runs the benchmark, and prints its figures as Markdown tables."""

import argparse
from collections.abc import Callable, Iterator

# compat: begin
from . import pi

# compat: end
# isort: split
from . import bill, codex, features, overheads, scale, workloads
from .figures import Row
from .stage import APIS
from .workloads import Comparison, Figures, Program, Workload

COMPARISONS = [codex.COMPARISON]
BILLED_RIVALS: list[Program] = []
PARTS: dict[str, Callable[[], Iterator[Row]]] = {
    "fleet": scale.fleet,
    "traces": scale.traces,
    "tools": scale.tools,
    "snapshots": scale.snapshots,
    "overheads": overheads.rows,
    "features": features.rows,
}
# compat: begin
COMPARISONS += pi.COMPARISONS
BILLED_RIVALS.append(pi.Pi)
PARTS |= {"host": pi.host, "sessions": pi.sessions}
# compat: end


def row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def heading(title: str, *columns: str) -> None:
    print(f"\n### {title}\n")
    row(*columns)
    row(*["---"] * len(columns))


def columns(
    comparisons: list[Comparison], figures: dict[Program, Figures], workload: Workload
) -> dict[str, str]:
    """A figure is shown once, however many ratios it is in."""
    cells: dict[str, str] = {}
    for each in comparisons:
        ratio_title = f"{each.title} ÷ {each.ours.title}"
        ours = figures[each.ours].get(workload)
        if ours is None:
            cells |= {each.ours.title: "", ratio_title: ""}
            continue
        best = min(figures[one][workload] for one in each.rivals if workload in figures[one])
        for title, value in ((each.ours.title, ours), (each.title, best)):
            cells[title] = f"{float(f'{value:.3g}'):g} {workload.unit}"
        ratio = f"{best / ours:.1f}x"
        target = each.targets.get(workload, 0)
        verdict = ratio if best / ours >= target else f"**{ratio}, misses {target}x**"
        cells[ratio_title] = verdict
    return cells


def side_by_side(api: str) -> None:
    comparisons = [each for each in COMPARISONS if api in each.apis]
    programs = [program for each in comparisons for program in (each.ours, *each.rivals)]
    figures = workloads.measure(programs, api)
    heading(api, "Workload", *columns(comparisons, figures, workloads.FIRST))
    for workload in workloads.ALL:
        row(workload.title, *columns(comparisons, figures, workload).values())


def main() -> None:
    usual = ["bill", "responses", *PARTS]
    others = " ".join(api for api in APIS if api not in usual)
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"by default {' '.join(usual)}; also {others}")
    for part in parser.parse_args().parts or usual:
        if part == "bill":
            heading("The bill", *bill.columns(BILLED_RIVALS))
            for cells in bill.rows(BILLED_RIVALS):
                row(*cells)
        elif part in PARTS:
            heading(part, "Workload", "Measured", "Target")
            for cells in PARTS[part]():
                row(*cells)
        elif part in APIS:
            side_by_side(part)
        else:
            parser.error(f"there is no part named {part}")


main()
