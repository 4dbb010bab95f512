"""The runs as Markdown."""

from collections.abc import Iterable, Sequence
from itertools import groupby
from statistics import geometric_mean

from runs import Cell, Run, size_name


def table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in (heading, ["---"] * len(heading), *rows))


def place_of(cell: Cell) -> str:
    return size_name(cell.size) + (" in place" if cell.in_place else "")


def ratios(runs: Sequence[Run]) -> str:
    rows = []
    for comparison, group in groupby(runs, lambda run: run.comparison):
        cells = [(cell, run) for run in group for cell in run.cells]
        worst, run = min(cells, key=lambda pair: pair[0].ratio)
        mean = geometric_mean(cell.ratio for cell, _ in cells)
        where = f"{place_of(worst)}, {run.ranks} ranks, {run.datatype}"
        rows.append((comparison, str(len(cells)), f"{mean:.2f}", f"{worst.ratio:.2f}", where))
    return table(("comparison", "cells", "geometric mean", "least", "at"), rows)


def losses(runs: Sequence[Run]) -> str:
    rows = [
        (run.comparison, str(run.ranks), run.datatype, "; ".join(lost))
        for run in runs
        if (lost := [f"{place_of(cell)}: {cell.ratio:.2f}" for cell in run.cells if cell.ratio < 1])
    ]
    return table(("comparison", "ranks", "type", "ratios"), rows) if rows else "None.\n"


def all_reduce(runs: Sequence[Run]) -> str:
    """A column for each run."""

    def pair(values: Iterable[float | None]) -> str:
        return " / ".join("-" if x is None else f"{x:.3g}" if x < 100 else f"{x:.0f}" for x in values)

    times = [{cell.size: cell.times for cell in run.cells if not cell.in_place} for run in runs]
    sizes = sorted({size for column in times for size in column})
    rows = [[size_name(size), *(pair(column.get(size, [None])) for column in times)] for size in sizes]
    rows.append(["init and first call, ms", *(pair(1000 * x.init_seconds for x in run.libraries) for run in runs)])
    rows.append(["device memory a rank, MiB", *(pair(x.device_mib_per_rank for x in run.libraries) for run in runs)])
    return table(("", *(f"{run.ranks} ranks, {run.datatype}" for run in runs)), rows)


def document(runs: Sequence[Run]) -> str:
    setups = sorted({f"- {run.libraries[0].name} beside {run.libraries[1].name}, on {run.device}\n" for run in runs})
    text = f"# Speed\n\n{''.join(setups)}\n## The peer's time over Tutti's\n\n{ratios(runs)}"
    text += f"\n## Cells in which Tutti is slower\n\n{losses(runs)}"
    if plain := [run for run in runs if run.comparison == "all-reduce"]:
        text += f"\n## All-reduce, out of place\n\nMicroseconds, as Tutti / peer.\n\n{all_reduce(plain)}"
    return text
