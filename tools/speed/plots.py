"""Latency and bus bandwidth against size."""

from collections.abc import Sequence
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator
from runs import Run, size_name


def draw(runs: Sequence[Run], path: Path) -> None:
    """`runs` are of one comparison and type. Each gets a colour, and its peer a dashed line."""
    figure = Figure(figsize=(10, 3.8), layout="constrained")
    latency, bandwidth = figure.subplots(1, 2)
    for colour, run in enumerate(runs):
        cells = [cell for cell in run.cells if not cell.in_place]
        sizes = [cell.size for cell in cells]
        for side, (name, line) in enumerate((("Tutti", ".-"), ("peer", ".--"))):
            style = f"C{colour}{line}"
            latency.plot(sizes, [cell.times[side] for cell in cells], style, label=f"{name}, {run.ranks} ranks")
            bandwidth.plot(sizes, [cell.bandwidths[side] for cell in cells], style)
    latency.set(yscale="log", ylabel="time of a call, µs")
    latency.legend(frameon=False)
    bandwidth.set(ylabel="bus bandwidth, GB/s", ylim=(0, None))
    for axes in (latency, bandwidth):
        axes.set_xscale("log", base=2)
        axes.xaxis.set_major_locator(LogLocator(base=32))
        axes.xaxis.set_major_formatter(FuncFormatter(lambda size, _: size_name(size)))
        axes.grid(alpha=0.3)
    first = runs[0]
    peer = Path(first.libraries[1].name).name
    figure.suptitle(f"{first.comparison}, {first.datatype}, out of place, on {first.device}; the peer is {peer}")
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "tutti"}):  # small, and the same each time
        figure.savefig(path, metadata={"Date": None, "Creator": None})
