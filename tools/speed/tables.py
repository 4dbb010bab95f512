"""The runs as Markdown."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import groupby
from statistics import geometric_mean

from model_runs import ModelRow
from runs import Cell, Run, size_name


def table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in (heading, ["---"] * len(heading), *rows))


def place_of(cell: Cell, run: Run) -> str:
    kind = f" of {cell.datatype} {cell.op}" if run.datatype == "all" else ""
    return size_name(cell.size) + kind + (" in place" if cell.in_place else "")


def models(rows: Sequence[ModelRow]) -> str:
    def cells(row: ModelRow) -> list[str]:
        times = ("-" if time is None else f"{time:.3f}" for time in (row.tutti, row.peer, row.no_collectives))
        ratios = ("-" if ratio is None else f"{ratio:.2f}" for ratio in (row.ratio, row.ratio_of_added_time))
        return [row.comparison, str(row.ranks), str(row.batch), *times, *ratios]

    times = ("Tutti, ms", "peer, ms", "no collectives, ms")
    return table(("model", "ranks", "batch", *times, "ratio", "ratio of what collectives add"), map(cells, rows))


def ratios(runs: Sequence[Run]) -> str:
    rows = []
    for comparison, group in groupby(runs, lambda run: run.comparison):
        cells = [(cell, run) for run in group for cell in run.cells]
        worst, run = min(cells, key=lambda pair: pair[0].ratio)
        mean = geometric_mean(cell.ratio for cell, _ in cells)
        where = f"{place_of(worst, run)}, {run.ranks} ranks, {run.datatype}"
        rows.append((comparison, str(len(cells)), f"{mean:.2f}", f"{worst.ratio:.2f}", where))
    return table(("comparison", "cells", "geometric mean", "least", "at"), rows)


def ratios_by_ranks(runs: Sequence[Run]) -> str:
    cells: dict[tuple[str, str], dict[int, str]] = defaultdict(dict)
    for run in runs:
        values = [cell.ratio for cell in run.cells]
        cells[run.comparison, run.datatype][run.ranks] = f"{geometric_mean(values):.2f}, {min(values):.2f}"
    counts = sorted({run.ranks for run in runs})
    rows = ([*key, *(row.get(count, "") for count in counts)] for key, row in cells.items())
    return table(("mean and least ratio", "type", *(f"{count} ranks" for count in counts)), rows)


def losses(model_rows: Sequence[ModelRow], runs: Sequence[Run]) -> str:
    rows = [(x.comparison, str(x.ranks), "", f"batch {x.batch}: {x.ratio:.2f}") for x in model_rows if x.ratio < 1]
    rows += [
        (run.comparison, str(run.ranks), run.datatype, "; ".join(lost))
        for run in runs
        if (lost := [f"{place_of(cell, run)}: {cell.ratio:.2f}" for cell in run.cells if cell.ratio < 1])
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


def shares(runs: Sequence[Run]) -> str:
    def row(run: Run, cell: Cell) -> list[str]:
        best = max(each.bandwidths[1] for each in run.cells)
        figures = (f"{cell.bandwidths[0]:.3g}", f"{cell.ratio:.0%}", f"{cell.bandwidths[0] / best:.0%}")
        return [run.comparison, str(run.ranks), run.datatype, size_name(cell.size), *figures]

    heading = ("comparison", "ranks", "type", "size", "bus GB/s", "of copies of that size", "of their best rate")
    return table(heading, (row(run, cell) for run in runs for cell in run.cells if not cell.in_place))


def types(runs: Sequence[Run]) -> str:
    def row(run: Run, datatype: str) -> list[str]:
        rates = [a / b for a, b in zip(run.sum_times["float"], run.sum_times[datatype], strict=True)]
        return [str(run.ranks), datatype, f"{geometric_mean(rates):.2f}", f"{min(rates):.2f}"]

    rows = (row(run, datatype) for run in runs for datatype in run.sum_times if datatype != "float")
    return table(("ranks", "type", "geometric mean", "least"), rows)


def document(model_rows: Sequence[ModelRow], runs: Sequence[Run]) -> str:
    setups = {f"{run.libraries[0].name} beside {run.libraries[1].name}, on {run.device}" for run in runs}
    text = "# Speed\n\n" + "".join(f"- {setup}\n" for setup in sorted(setups | {row.setup for row in model_rows}))
    text += "\nA ratio is the peer's time over Tutti's.\n"
    if model_rows:
        text += f"\n## Inside a model\n\n{models(model_rows)}"
    if compared := [run for run in runs if not run.beside_copies]:
        text += f"\n## Collectives alone\n\n{ratios(compared)}\n{ratios_by_ranks(compared)}"
    if model_rows or compared:
        text += f"\n## Where Tutti is slower\n\n{losses(model_rows, compared)}"
    if plain := [run for run in runs if run.comparison == "all-reduce"]:
        text += f"\n## All-reduce, out of place\n\nMicroseconds, as Tutti / peer.\n\n{all_reduce(plain)}"
    if bounded := [run for run in runs if run.beside_copies and run.datatype != "all"]:
        text += f"\n## Tutti's share of the rate of plain copies, out of place\n\n{shares(bounded)}"
    if of_every_type := [run for run in runs if run.datatype == "all" and run.comparison.startswith("all-reduce")]:
        text += f"\n## Bytes that Tutti sums in a second, beside float\n\n{types(of_every_type)}"
    return text
