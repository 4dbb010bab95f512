#!/usr/bin/env python3
"""Times Tutti beside a peer, and writes speed.md and a plot for each comparison.

Both cover all reports in the output folder, so a table can be measured in parts.
"""

import argparse
import shlex
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import tables
from commands import Command, Method
from comparisons import BESIDE_A_LIBRARY, BESIDE_MPI, MIB, Comparison, Model
from model_runs import model_report_path, read_models
from runs import Run, read_runs, report_path


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def parse() -> tuple[argparse.Namespace, list[Comparison]]:
    parser = argparse.ArgumentParser(prog="speed.sh", description=__doc__)
    add = parser.add_argument
    add("--programs", type=Path, required=True, help="the folder with all_reduce_perf")
    add("--backend", choices=("amd", "nvidia", "host"), required=True, help="what they were built for")
    add("--output", type=Path, required=True, help="the folder for reports, table and plots")
    add("--peer", help="a library with the NCCL API, or mpi (librccl.so.1, libnccl.so.2 or mpi, by back end)")
    add("--only", nargs="*", metavar="COMPARISON", help="measure only these; with none, only draw")
    add("--ranks", type=positive, nargs="+", help="default: those of each comparison, most often 2 4 8")
    add("--types", nargs="+", help="default: float bfloat16, and float beside MPI")
    add("--factor", type=positive, default=2, help="between sizes")
    add("--most", type=positive, default=256 * MIB, metavar="BYTES", help="the largest size")
    add("--trials", type=positive, default=5, help="of which each time is the median")
    add("--share", type=positive, metavar="BLOCKS", help="all ranks are on one GPU, and divide so many blocks")
    add("--limit", type=positive, default=600, metavar="SECONDS", help="for one run")
    add("--python", default="python3", help="for the models: one with PyTorch, and for BERT with transformers")
    add("--no-plots", action="store_true", help="write the table alone, which needs no matplotlib")
    options = parser.parse_args()
    options.peer = options.peer or {"amd": "librccl.so.1", "nvidia": "libnccl.so.2", "host": "mpi"}[options.backend]
    beside_mpi = options.peer == "mpi"
    options.types = options.types or (["float"] if beside_mpi else ["float", "bfloat16"])
    if options.factor < 2:
        parser.error("--factor must be 2 or more")

    known = {comparison.name: comparison for comparison in (BESIDE_MPI if beside_mpi else BESIDE_A_LIBRARY)}
    names = list(known) if options.only is None else options.only
    if unknown := [name for name in names if name not in known]:
        parser.error(f"there is no comparison {unknown[0]}; there are {', '.join(known)}")
    return options, [known[name] for name in names]


def succeeds(command: Command, limit: int) -> bool:
    print("==>", shlex.join(command.words), flush=True)
    with subprocess.Popen(
        command.words, env=command.environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as job:
        try:
            output = job.communicate(timeout=limit)[0]
        except subprocess.TimeoutExpired:
            job.terminate()  # so that mpirun or torchrun ends its ranks
            output = f"{job.communicate()[0]}It has not ended within {limit} s."
    if job.returncode != 0:
        print(output, file=sys.stderr)
    return job.returncode == 0


def has_imports(method: Method, model: Model) -> bool:
    """Prints the cause if it has not."""
    command = method.import_command(model)
    outcome = subprocess.run(command.words, env=command.environment, capture_output=True, text=True, check=False)
    if outcome.returncode != 0:
        cause = outcome.stderr.strip().rpartition("\n")[2]
        print(f"==> {model.name} is left out. {method.python} says: {cause}. --python names another.", flush=True)
    return outcome.returncode == 0


def list_runs(options: argparse.Namespace, comparison: Comparison) -> Iterator[tuple[Path, Command]]:
    """Each run's report, and the command that writes it with the suffix .part."""
    method = Method(
        programs=options.programs,
        on_gpu=options.backend != "host",
        peer=options.peer,
        python=options.python,
        factor=options.factor,
        max_bytes=options.most,
        trials=options.trials,
        shared_blocks=options.share,
    )
    if isinstance(comparison, Model) and options.only is None and not has_imports(method, comparison):
        return
    for ranks in options.ranks or comparison.ranks:
        if not isinstance(comparison, Model):
            for datatype in [comparison.datatype] if comparison.datatype else options.types:
                report = report_path(options.output, comparison.name, ranks, datatype)
                yield report, method.sweep_command(comparison, ranks, datatype, report.with_suffix(".part"))
        elif comparison.heads % ranks == 0:
            report = model_report_path(options.output, comparison.name, ranks)
            yield report, method.model_command(comparison, ranks, report.with_suffix(".part"))
        else:
            print(
                f"==> {comparison.name} is left out on {ranks} ranks, which do not divide its {comparison.heads} heads"
            )


def measure(options: argparse.Namespace, comparisons: list[Comparison]) -> list[str]:
    """Returns the names of the runs that failed. They leave no report."""
    failed = []
    for report, command in (run for comparison in comparisons for run in list_runs(options, comparison)):
        report.parent.mkdir(parents=True, exist_ok=True)
        report.unlink(missing_ok=True)
        partial = report.with_suffix(".part")
        if succeeds(command, options.limit):
            partial.rename(report)
        else:
            partial.unlink(missing_ok=True)
            failed.append(report.stem)
    return failed


def write_plots(runs: list[Run], folder: Path) -> None:
    import plots  # only this needs matplotlib

    pictures = defaultdict(list)
    for run in runs:
        if run.datatype != "all":
            pictures[f"{run.comparison}.{run.datatype}.svg"].append(run)
    for name, group in pictures.items():
        plots.draw(group, folder / name)
    print(f"==> The table and plots are in {folder}")


def main() -> str | None:
    try:
        options, comparisons = parse()
        failed = measure(options, comparisons)
        model_rows, runs = read_models(options.output), read_runs(options.output)
        if model_rows or runs:
            text = tables.document(model_rows, runs)
            (options.output / "speed.md").write_text(text)
            print(text)
            if not options.no_plots:
                write_plots(runs, options.output)
    except (OSError, ValueError) as error:
        return f"speed.sh: {error}"
    if failed:
        return f"speed.sh: these runs failed, and are not in the table: {', '.join(failed)}"
    return None if model_rows or runs else f"speed.sh: {options.output} has no comparison to show"


if __name__ == "__main__":
    sys.exit(main())
