"""The comparisons that make up the table."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto

KIB = 1 << 10
MIB = 1 << 20


class Launch(Enum):
    PROCESSES = auto()
    THREADS = auto()
    ONE_THREAD = auto()  # it makes all ranks' calls in a group
    HOSTS = auto()  # processes that count as separate hosts, and meet over TCP on loopback


@dataclass(frozen=True)
class Sweep:
    """A perf program over a range of sizes. Where a field is None, the command line or its default decides."""

    name: str
    program: str = "all_reduce"
    flags: tuple[str, ...] = ("-G", "3")
    min_bytes: int = KIB
    max_bytes: int = 256 * MIB
    factor: int | None = None
    peer: str | None = None
    datatype: str | None = None
    ranks: tuple[int, ...] = (2, 4, 8)  # unless --ranks is given
    launch: Launch = Launch.PROCESSES
    settings: Mapping[str, str] = field(default_factory=dict)  # both libraries read them


@dataclass(frozen=True)
class Model:
    """A PyTorch script that times a model on both libraries. Its ranks must divide `heads`."""

    name: str
    script: str  # relative to the source directory
    imports: tuple[str, ...]  # the modules without which it cannot run
    heads: int
    flags: tuple[str, ...] = ()
    ranks: tuple[int, ...] = (2, 4)  # unless --ranks is given


Comparison = Sweep | Model

PROGRAMS = {
    "all-reduce": "all_reduce",
    "all-gather": "all_gather",
    "reduce-scatter": "reduce_scatter",
    "broadcast": "broadcast",
    "reduce": "reduce",
    "gather": "gather",
    "scatter": "scatter",
    "all-to-all": "alltoall",
    "all-to-all-v": "alltoallv",
    "send-recv": "sendrecv",
}
EAGER = ("-n", "200", "-w", "20")
WINDOWS = ("-G", "3", "-R", "2")
TUNED_SOCKETS = tuple(
    f"--vs-env=NCCL_{setting}" for setting in ("SOCKET_NTHREADS=1", "NSOCKS_PERTHREAD=1", "MIN_CTAS=4")
)
DECODE = Model("decode", "perf/torch_decode.py", imports=("tutti.distributed",), heads=8)


def over_tcp(name: str, flags: tuple[str, ...]) -> Sweep:
    return Sweep(name, flags=flags, min_bytes=64 * KIB, max_bytes=64 * MIB, ranks=(2,), launch=Launch.HOSTS)


BESIDE_A_LIBRARY: tuple[Comparison, ...] = (
    DECODE,
    Model("bert", "examples/bert.py", imports=("tutti.ops", "transformers"), heads=16, flags=("--batch", "1", "8")),
    *(Sweep(name, program) for name, program in PROGRAMS.items()),
    # 251 floats times a power of 5: no size is a whole number of 8-byte words.
    *(Sweep(f"{name}-uneven", program, min_bytes=1004, factor=5, ranks=(3, 6)) for name, program in PROGRAMS.items()),
    Sweep("all-reduce-of-every-type", flags=("-G", "3", "-o", "all"), max_bytes=64 * MIB, factor=16, datatype="all"),
    Sweep("all-reduce-in-long-graphs", flags=("-n", "200", "-G", "5"), max_bytes=32 * KIB),
    Sweep("all-reduce-without-graphs", flags=EAGER, max_bytes=32 * KIB),
    Sweep("all-reduce-from-threads", flags=EAGER, max_bytes=32 * KIB, launch=Launch.THREADS),
    Sweep("all-reduce-from-one-thread", flags=EAGER, max_bytes=32 * KIB, launch=Launch.ONE_THREAD),
    Sweep("group-of-64", flags=(*EAGER, "-m", "64"), max_bytes=KIB),
    Sweep("group-of-64-in-a-graph", flags=(*EAGER, "-m", "64", "-G", "5"), max_bytes=KIB),
    Sweep("all-reduce-on-8-blocks", settings={"NCCL_MAX_CTAS": "8"}),
    Sweep("all-reduce-registered-by-graphs", settings={"NCCL_GRAPH_REGISTER": "1"}),
    Sweep("all-reduce-registered", flags=(*WINDOWS, "--vs-registered")),
    Sweep("all-reduce-registered-beside-a-copy", flags=WINDOWS, min_bytes=256 * MIB, peer="copy"),
    Sweep(
        "all-reduce-through-host-memory",
        flags=("-n", "10", "-w", "2", "-a", "3"),  # the slowest rank: copies on one link run in turn
        min_bytes=768 * KIB,
        max_bytes=96 * MIB,
        peer="pcie",
        settings={"NCCL_P2P_DISABLE": "1"},
    ),
    over_tcp("all-reduce-over-tcp", ()),
    over_tcp("all-reduce-over-tuned-tcp", TUNED_SOCKETS),
)

BESIDE_MPI: tuple[Comparison, ...] = (
    Model(DECODE.name, DECODE.script, DECODE.imports, DECODE.heads, flags=("--batch", "1", "16"), ranks=(2,)),
    Sweep("all-reduce", flags=(), min_bytes=8, max_bytes=64 * MIB, ranks=(2,)),
    # Not beside MPI, which lacks the narrow floats. Open MPI 4.1's vectorised sums of uint8 also saturate.
    Sweep("all-reduce-of-every-type", flags=(), max_bytes=16 * MIB, factor=4, peer="copy", datatype="all", ranks=(2,)),
    Sweep("all-reduce-beside-a-copy", flags=(), min_bytes=MIB, max_bytes=32 * MIB, peer="copy", ranks=(2,)),
    over_tcp("all-reduce-over-tcp", ("-n", "5")),
)
