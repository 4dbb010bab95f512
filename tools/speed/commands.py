"""The command that runs a comparison, and its environment."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from comparisons import Launch, Model, Sweep

SOURCE = Path(__file__).parents[2]
TIMEOUT_SECONDS = 60
WATCHDOG_SECONDS = TIMEOUT_SECONDS + 30  # later than Tutti's own error, which says more


@dataclass(frozen=True)
class Command:
    words: Sequence[str]
    environment: dict[str, str]


@dataclass(frozen=True)
class Method:
    programs: Path
    on_gpu: bool
    peer: str
    python: str  # one with PyTorch
    factor: int
    max_bytes: int  # caps every sweep's max_bytes
    trials: int
    shared_blocks: int | None  # blocks to divide among the ranks, if they share one GPU

    def sweep_command(self, sweep: Sweep, ranks: int, datatype: str, report: Path) -> Command:
        max_bytes = min(sweep.max_bytes, self.max_bytes)
        program = [
            str(self.programs / f"{sweep.program}_perf"),
            *("-b", str(min(sweep.min_bytes, max_bytes)), "-e", str(max_bytes)),
            *("-f", str(sweep.factor or self.factor), "-d", datatype),
            *sweep.flags,
            *("--watchdog", str(WATCHDOG_SECONDS)),
            *("--vs", sweep.peer or self.peer, "--trials", str(self.trials), "-J", str(report)),
        ]
        cap = {"NCCL_MAX_CTAS": str(max(self.shared_blocks // ranks, 1))} if self.shared_blocks else {}
        environment = cap | self._environment() | dict(sweep.settings)
        if sweep.launch == Launch.HOSTS:
            environment |= {"NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1"}
        return Command(self._launch(sweep.launch, ranks, program), environment)

    def model_command(self, model: Model, ranks: int, report: Path) -> Command:
        """Tutti keeps its default number of blocks: its Python package and the peer would both read NCCL_MAX_CTAS."""
        words = [
            *(self.python, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node", str(ranks)),
            *(str(SOURCE / model.script), *model.flags, "--vs", "nccl" if self.on_gpu else "gloo"),
            *("--json", str(report)),
        ]
        if self.shared_blocks:  # with all blocks taken by ranks that wait, a late rank's GEMM may never start
            words += ["--nccl-blocks", str(max(self.shared_blocks * 7 // 8 // ranks, 1))]
        return Command(words, self._model_environment())

    def import_command(self, model: Model) -> Command:
        return Command([self.python, "-c", f"import {', '.join(model.imports)}"], self._model_environment())

    def _model_environment(self) -> dict[str, str]:
        environment = self._environment()

        def prepend(name: str, path: Path) -> None:
            environment[name] = ":".join(filter(None, (str(path.resolve()), environment.get(name))))

        environment["TUTTI_LIBRARY"] = str((self.programs.parent / "lib/libtutti.so").resolve())
        prepend("PYTHONPATH", SOURCE / "python")
        if self.on_gpu and "/" in self.peer:  # in place of PyTorch's own RCCL or NCCL
            prepend("LD_PRELOAD", Path(self.peer))
        return environment

    def _launch(self, launch: Launch, ranks: int, program: list[str]) -> list[str]:
        mpirun = ["mpirun", "--oversubscribe", *(() if self.peer == "mpi" else ("--bind-to", "none"))]
        match launch:
            case Launch.PROCESSES:
                return [*mpirun, "-np", str(ranks), *program]
            case Launch.THREADS:
                return [*program, "-t", str(ranks)]
            case Launch.ONE_THREAD:
                return [*program, "-g", str(ranks)]
            case Launch.HOSTS:
                tcp = ("--mca", "btl", "self,tcp", "--mca", "btl_tcp_if_include", "lo")
                hosts = [w for rank in range(ranks) for w in (":", "-np", "1", "env", f"NCCL_HOSTID={rank}", *program)]
                return [*mpirun, *tcp, *hosts[1:]]

    def _environment(self) -> dict[str, str]:
        defaults = {
            "OMPI_ALLOW_RUN_AS_ROOT": "1",
            "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
            "TUTTI_TIMEOUT": str(TIMEOUT_SECONDS),
        }
        if self.shared_blocks:
            defaults |= {
                "NCCL_MULTI_RANK_GPU_ENABLE": "1",
                "NCCL_SOCKET_IFNAME": "lo",
                "NCCL_IB_DISABLE": "1",
                "NCCL_RAS_ENABLE": "0",
            }
        return defaults | dict(os.environ)
