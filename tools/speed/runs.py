"""The reports of the perf programs, read from a folder in which each is named COMPARISON.RANKS.TYPE.json."""

import json
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Cell:
    size: int
    in_place: bool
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
    cells: tuple[Cell, ...]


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
        cells = tuple(
            Cell(
                row["bytes"],
                place == "in_place",
                (cell["time_us"], cell["peer"]["time_us"]),
                (cell["busbw_gbps"], cell["peer"]["busbw_gbps"]),
            )
            for row in report["rows"]
            for place in ("out_of_place", "in_place")
            if (cell := row[place]) and cell["peer"] and row["bytes"]
        )
        ranks = report["ranks"]
        return Run(
            path.name.split(".")[0], len(ranks), report["rows"][0]["type"], ranks[0]["device"], (own, peer), cells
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
