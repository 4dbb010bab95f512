"""The reports of the scripts that time a model, read from a folder in which each is named COMPARISON.RANKS.json."""

import json
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class ModelRow:
    """One batch size. Times are milliseconds for a step or a pass."""

    comparison: str
    ranks: int
    batch: int
    setup: str
    tutti: float
    peer: float
    no_collectives: float | None

    @property
    def ratio(self) -> float:
        return self.peer / self.tutti

    @property
    def ratio_of_added_time(self) -> float | None:
        """None also if noise hides what either library adds."""
        if self.no_collectives is None or min(self.tutti, self.peer) <= self.no_collectives:
            return None
        return (self.peer - self.no_collectives) / (self.tutti - self.no_collectives)


def model_report_path(folder: Path, comparison: str, ranks: int) -> Path:
    return folder / "models" / f"{comparison}.{ranks}.json"


def read_model(path: Path) -> list[ModelRow]:
    """Raises ValueError if the report is malformed or has wrong results."""
    try:
        report = json.loads(path.read_text())
        if (report["format"], report["version"]) != ("tutti-model", 1):
            raise ValueError("it is not of format tutti-model, version 1")
        if not all(row["right"] for row in report["rows"]):
            raise ValueError("its results are wrong")
        name, ranks = path.name.split(".")[0], report["ranks"]
        setup = f"{name} in {report['type']}: Tutti beside PyTorch's {report['peer']} back end, on {report['device']}"
        return [
            ModelRow(name, ranks, row["batch"], setup, row["tutti_ms"], row["peer_ms"], row.get("no_collectives_ms"))
            for row in report["rows"]
        ]
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is not the report of a sound comparison: {error}") from error


def read_models(folder: Path) -> list[ModelRow]:
    rows = (row for path in folder.glob("models/*.json") for row in read_model(path))
    return sorted(rows, key=lambda row: (row.comparison, row.ranks, row.batch))
