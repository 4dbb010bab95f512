"""The reports of the perf programs, read from a folder in which each is named COMPARISON.RANKS.TYPE.json."""

import json
from collections import defaultdict
from dataclasses import dataclass
from itertools import product
from pathlib import Path


@dataclass(frozen=True)
class Cell:
    size: int
    in_place: bool
    datatype: str
    op: str
    times: tuple[float, float]  # Tutti's and the peer's, in microseconds
    bandwidths: tuple[float, float]  # bus bandwidth, in GB/s

    @property
    def ratio(self) -> float:
        return self.times[1] / self.times[0]


@dataclass(frozen=True)
class Library:
    name: str
    init_seconds: float
    device_mib_per_rank: float | None


@dataclass(frozen=True)
class Run:
    comparison: str
    ranks: int
    datatype: str
    device: str
    libraries: tuple[Library, Library]
    cells: tuple[Cell, ...]  # those that the peer supports too
    beside_copies: bool  # the peer computes nothing, and shows the hardware's limit
    sum_times: dict[str, list[float]]  # Tutti's, by type, for the same sizes and placements


def report_path(folder: Path, comparison: str, ranks: int, datatype: str) -> Path:
    return folder / f"{comparison}.{ranks}.{datatype}.json"


def read_run(path: Path) -> Run:
    """Raises ValueError if the report is malformed, unchecked or has wrong results."""
    try:
        report = json.loads(path.read_text())
        if (report["format"], report["version"]) != ("tutti-perf", 1):
            raise ValueError("it is not of format tutti-perf, version 1")
        if report["summary"]["wrong"] or not report["method"]["checks"]:
            raise ValueError("its results are wrong or unchecked")
        own, peer = (Library(x["name"], x["init_seconds"], x["device_mib_per_rank"]) for x in report["libraries"])
        cells, sum_times, peer_checked = [], defaultdict(list), False
        for row, place in product(report["rows"], ("out_of_place", "in_place")):
            if not (cell := row[place]) or not row["bytes"]:
                continue
            if row["op"] == "sum":
                sum_times[row["type"]].append(cell["time_us"])
            if theirs := cell["peer"]:
                times, bandwidths = ((cell[key], theirs[key]) for key in ("time_us", "busbw_gbps"))
                cells.append(Cell(row["bytes"], place == "in_place", row["type"], row["op"], times, bandwidths))
                peer_checked |= theirs["wrong"] is not None
        comparison, _, datatype = path.stem.rsplit(".", 2)
        ranks = report["ranks"]
        return Run(
            comparison, len(ranks), datatype, ranks[0]["device"], (own, peer), tuple(cells), not peer_checked, sum_times
        )
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is not the report of a sound comparison: {error}") from error


def read_runs(folder: Path) -> list[Run]:
    """Omits runs in which the peer supported no call, such as MPI in bfloat16."""
    runs = (read_run(path) for path in folder.glob("*.*.*.json"))
    return sorted((run for run in runs if run.cells), key=lambda run: (run.comparison, run.ranks, run.datatype))


def size_name(size: float) -> str:
    for unit in ("B", "KiB", "MiB"):
        if size < 1024:
            return f"{size:.4g} {unit}"
        size /= 1024
    return f"{size:.4g} GiB"
