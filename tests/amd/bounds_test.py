#!/usr/bin/env python3
"""Bounds tests must survive the optimiser, with the compiler and flags of an AMD build.

    tests/amd/bounds_test.py BUILD_DIRECTORY

It compiles bounds.hip as the build compiles its kernels, and runs the optimised device code on this CPU.
"""

import ctypes
import itertools
import json
import re
import shlex
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

SOURCE = Path(__file__).resolve().with_name("bounds.hip")
INCLUDE = f"-I{SOURCE.parents[2] / 'src'}"
TARGET_FLAG = "--offload-arch="
# LLVM's defaults, which override the build's flags because they come later.
SPECULATING = ["-mllvm", "-spec-exec-max-not-hoisted=5", "-mllvm", "-spec-exec-max-speculation-cost=7"]

POSITIONS = [0, 1, 127, 128, 129, 400_000, 412_544, 2**32 - 1, 2**32, 2**32 + 128, 2**63, 2**64 - 1]
PIECES = [0, 1, 128, 12_544, 2**32 - 1]
# What each probe returns, given the bytes inside the buffer, their offset and the buffer's size.
USES: dict[str, Callable[[int, int, int], int]] = {
    "bytes": lambda inside, offset, total: inside,
    "has_any": lambda inside, offset, total: int(inside != 0),
    "end": lambda inside, offset, total: offset + inside if inside else total,
}


def device_commands(build: Path) -> set[tuple[str, ...]]:
    """Each distinct way in which the build compiles HIP for one target, without files, paths and macros."""
    commands = set()
    for entry in json.loads((build / "compile_commands.json").read_text()):
        if " -x hip " not in entry["command"]:
            continue
        command = re.sub(r" (-o|-c|-isystem) +\S+| -[ID]\S+", "", entry["command"])
        words = shlex.split(command)
        common = [word for word in words if not word.startswith(TARGET_FLAG)]
        commands |= {(*common, word) for word in words if word.startswith(TARGET_FLAG)}
    return commands


def for_this_cpu(device_code: str) -> str:
    """The functions of an LLVM module, exported, and without what names the GPU."""
    code = re.sub(r"^(target |@|attributes ).*", "", device_code, flags=re.MULTILINE)
    return re.sub(r"^define (internal|hidden) | #\d+", lambda found: "define " if found[1] else "", code, flags=re.M)


def load_probes(command: list[str], folder: Path) -> ctypes.CDLL:
    device_only = ["--cuda-device-only", "-nogpuinc", "-nogpulib", "-S", "-emit-llvm"]
    device_code = subprocess.check_output([*command, INCLUDE, *device_only, str(SOURCE), "-o", "-"], text=True)
    if 'target triple = "amdgcn' not in device_code:
        sys.exit(f"this made no code for an AMD GPU: {shlex.join(command)}")
    library = folder / "probes.so"
    # Not optimised again, so it does just what the device code says.
    link = [command[0], "-O0", "-w", "-shared", "-fPIC", "-nostdlib", "-x", "ir", "-", "-o", str(library)]
    subprocess.run(link, input=for_this_cpu(device_code), text=True, check=True)
    return ctypes.CDLL(str(library))


def wrong_results(probes: ctypes.CDLL, function: str) -> list[str]:
    wrong = []
    for use, expect in USES.items():
        probe = probes[f"{function}_{use}"]
        probe.argtypes = [ctypes.c_uint64, ctypes.c_uint32, ctypes.c_uint64]
        probe.restype = ctypes.c_uint64
        for offset, most, total in itertools.product(POSITIONS, PIECES, POSITIONS):
            found = probe(offset, most, total)
            wanted = expect(max(min(total - offset, most), 0), offset, total)
            if found != wanted:
                wrong.append(f"{function}_{use}({offset}, {most}, {total}) is {found}, not {wanted}")
    return wrong


def faults_of(command: list[str], folder: Path) -> list[str]:
    # A folder for each library: dlopen would return the first library for a second at the same path.
    (folder / "built").mkdir(parents=True)
    (folder / "speculating").mkdir()
    built = load_probes(command, folder / "built")
    speculating = load_probes(command + SPECULATING, folder / "speculating")
    faults = [
        f"{claim}: {len(wrong)} wrong results; {wrong[0]}"
        for claim, wrong in {
            "clip() is miscompiled": wrong_results(built, "clip"),
            "the flags let a bounds test be deleted": wrong_results(built, "planted"),
            "clip() is right only with the flags": wrong_results(speculating, "clip"),
        }.items()
        if wrong
    ]
    if not wrong_results(speculating, "planted"):
        faults.append("nothing is proved: this compiler gets the planted function right without the flags")
    return faults


def main() -> int:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    commands = device_commands(Path(sys.argv[1]))
    if not commands:
        sys.exit(f"{sys.argv[1]} compiles nothing for an AMD GPU")
    failed = False
    with TemporaryDirectory() as folder:
        for number, command in enumerate(sorted(commands)):
            faults = faults_of(list(command), Path(folder, str(number)))
            for line in faults or ["bounds tests are kept"]:
                print(f"{command[-1].removeprefix(TARGET_FLAG)}: {line}")
            failed = failed or bool(faults)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
