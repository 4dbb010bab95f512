#!/usr/bin/env python3
"""Checks the releases and polls in the assembly of Tutti's AMD kernels.

It exits with 1 if a kernel breaks a rule, and with 2 if the code cannot be checked.
"""

import argparse
import subprocess
import sys
from collections import Counter, defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory

from listing import UnsupportedCode, link, read_kernels
from models import model_of
from rules import RULES, is_release, is_sleep


def check_code_object(listing: str, target: str) -> Counter[str]:
    """Prints each rule violation. Returns the counts of kernels, releases, polls and violations."""
    model = model_of(target)
    if model is None:
        raise UnsupportedCode(f"the memory model of {target} is not known")
    seen: Counter[str] = Counter()
    for name, code in read_kernels(listing.splitlines()):
        link(code)
        is_kernel = name != ".text"  # objdump's name for padding before the first symbol
        seen.update(kernels=int(is_kernel), releases=sum(map(is_release, code)), polls=sum(map(is_sleep, code)))
        for rule_name, rule in RULES.items():
            for instruction in sorted(set(rule(code, model)), key=lambda each: each.address):
                print(f"{target} {name} {rule_name} at {instruction}")
                seen.update(["faults", rule_name])
    return seen


def check_binary(binary: str, tutti: str, objdump: str) -> dict[str, Counter[str]]:
    """The counts of check_code_object(), summed for each target."""
    seen: dict[str, Counter[str]] = defaultdict(Counter)
    with TemporaryDirectory() as folder:
        audit = subprocess.run([tutti, "audit", "--extract", folder, binary], stdout=subprocess.DEVNULL)
        if audit.returncode not in (0, 1):
            audit.check_returncode()
        for path in sorted(Path(folder).iterdir()):
            target = path.name.split(".")[1]
            seen[target] += check_code_object(subprocess.check_output([objdump, "-d", path], text=True), target)
    return seen


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary")
    parser.add_argument("--tutti", default="tutti", help="the tutti command")
    parser.add_argument("--objdump", default="llvm-objdump", help="one that knows the binary's targets")
    arguments = parser.parse_args()
    try:
        seen = check_binary(arguments.binary, arguments.tutti, arguments.objdump)
        for target, counts in sorted(seen.items()):
            print(
                f"{target}:", ", ".join(f"{counts[what]} {what}" for what in ("kernels", "releases", "polls", "faults"))
            )
            if counts["releases"] == 0 or counts["polls"] == 0:
                raise UnsupportedCode(f"the code for {target} has no marked release or no poll, so nothing is proved")
    except (UnsupportedCode, OSError, subprocess.CalledProcessError) as error:
        print(f"{arguments.binary}: {error}", file=sys.stderr)
        return 2
    broken = [name for name in RULES if any(counts[name] for counts in seen.values())]
    for name in broken:
        print(f"{name}: {RULES[name].__doc__}")
    return 1 if broken else 0


if __name__ == "__main__":
    sys.exit(main())
