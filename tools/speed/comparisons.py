"""The comparisons that make up the table, and the commands that run them."""

import os
from dataclasses import dataclass
from pathlib import Path

KIB = 1 << 10
MIB = 1 << 20

REPLAY = ("-G", "3")
WINDOWS = (*REPLAY, "-R", "2")


@dataclass(frozen=True)
class Comparison:
    name: str
    program: str = "all_reduce"
    flags: tuple[str, ...] = REPLAY
    min_bytes: int = KIB
    max_bytes: int = 256 * MIB
    peer: str | None = None  # overrides --peer
    blocks: int | None = None


BESIDE_A_LIBRARY = (
    Comparison("all-reduce"),
    Comparison("all-gather", "all_gather"),
    Comparison("reduce-scatter", "reduce_scatter"),
    Comparison("broadcast", "broadcast"),
    Comparison("reduce", "reduce"),
    Comparison("all-to-all", "alltoall"),
    Comparison("send-recv", "sendrecv"),
    Comparison("all-reduce-in-long-graphs", flags=("-n", "200", "-G", "5"), max_bytes=32 * KIB),
    Comparison("all-reduce-without-graphs", flags=("-n", "200", "-w", "20"), max_bytes=32 * KIB),
    Comparison("all-reduce-on-8-blocks", blocks=8),
    Comparison("all-reduce-registered", flags=(*WINDOWS, "--vs-registered")),
    Comparison("all-reduce-registered-beside-a-copy", flags=WINDOWS, min_bytes=256 * MIB, peer="copy"),
)

BESIDE_MPI = (Comparison("all-reduce", flags=(), min_bytes=8, max_bytes=64 * MIB),)


@dataclass(frozen=True)
class Method:
    programs: Path
    peer: str
    factor: int
    max_bytes: int  # caps every comparison's max_bytes
    trials: int
    shared_blocks: int | None  # blocks to divide among the ranks, if they share one GPU

    def command(self, comparison: Comparison, ranks: int, datatype: str, report: Path) -> list[str]:
        max_bytes = min(comparison.max_bytes, self.max_bytes)
        return [
            *("mpirun", "--oversubscribe", "-np", str(ranks)),
            *(() if self.peer == "mpi" else ("--bind-to", "none")),
            str(self.programs / f"{comparison.program}_perf"),
            *("-b", str(min(comparison.min_bytes, max_bytes)), "-e", str(max_bytes)),
            *("-f", str(self.factor), "-d", datatype),
            *comparison.flags,
            *("--vs", comparison.peer or self.peer, "--trials", str(self.trials), "-J", str(report)),
        ]

    def environment(self, comparison: Comparison, ranks: int) -> dict[str, str]:
        """Both libraries read the same cap on blocks."""
        defaults = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1", "TUTTI_TIMEOUT": "60"}
        if self.shared_blocks:
            defaults |= {
                "NCCL_MULTI_RANK_GPU_ENABLE": "1",
                "NCCL_MAX_CTAS": str(max(self.shared_blocks // ranks, 1)),
                "NCCL_SOCKET_IFNAME": "lo",
                "NCCL_IB_DISABLE": "1",
                "NCCL_RAS_ENABLE": "0",
            }
        cap = {"NCCL_MAX_CTAS": str(comparison.blocks)} if comparison.blocks else {}
        return defaults | dict(os.environ) | cap
