#!/usr/bin/env python3
"""The instructions with which Tutti's AMD kernels access their peers' memory. It needs hipcc.

    tests/amd/accesses_test.py TUTTI LIBRARY TARGET...

The line store is compiled for each TARGET. The kernels are those in LIBRARY.
"""

import re
import subprocess
import sys
import unittest
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory

SOURCE = Path(__file__).resolve().parents[2]
sys.path.append(str(SOURCE / "tools/amd_ordering"))

from listing import read_kernels  # noqa: E402
from models import is_store, model_of, scope  # noqa: E402

TUTTI, LIBRARY, *TARGETS = sys.argv[1:]
OBJDUMP = Path(subprocess.check_output(["hipconfig", "--hipclangpath"], text=True)) / "llvm-objdump"
STORE_16_BYTES = ("global_store_dwordx4", "global_store_b128")


def kernels_of(binary, pattern):
    """The target, name and code of each kernel whose name matches."""
    with TemporaryDirectory() as folder:
        subprocess.run([TUTTI, "audit", "--extract", folder, binary], stdout=subprocess.DEVNULL, check=True)
        for path in Path(folder).iterdir():
            if re.search(pattern.encode(), path.read_bytes()):
                listing = subprocess.check_output([OBJDUMP, "-d", path], text=True)
                for name, code in read_kernels(listing.splitlines()):
                    if re.search(pattern, name):
                        yield path.name.split(".")[1], name, code


class LineStore(unittest.TestCase):
    def test_it_is_one_store_with_the_scope_of_a_flag(self):
        with TemporaryDirectory() as folder:
            command = ["hipcc", "-std=c++20", "-O3", "-c", "--cuda-device-only", f"-I{SOURCE / 'src'}"]
            command += [f"--offload-arch={target}" for target in TARGETS]
            subprocess.run([*command, SOURCE / "tests/amd/line_store.hip", "-o", f"{folder}/code"], check=True)
            kernels = kernels_of(f"{folder}/code", "stores_")
            stores = {(target, name): list(filter(is_store, code)) for target, name, code in kernels}
        for target in TARGETS:
            with self.subTest(target):
                [word], [line] = stores[target, "stores_word"], stores[target, "stores_line"]
                self.assertIn(line.opcode, STORE_16_BYTES)
                self.assertEqual(scope(line), scope(word))


class SpecializedKernels(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.kernels = list(kernels_of(LIBRARY, "tutti_specialized"))

    def test_none_has_a_flat_instruction(self):
        self.assertTrue(self.kernels)
        flat = {(target, name) for target, name, code in self.kernels for x in code if x.opcode.startswith("flat_")}
        self.assertEqual(flat, set())

    def test_lines_go_to_seven_peers_without_a_wait_in_between(self):
        """On gfx9, any wait for a load would also wait for the stores before it."""
        on_8_ranks = r"word_sumILi8E|KernelFamilyE1ELi8E"  # the word sums, and LL
        kernels = [x for x in self.kernels if x[0].startswith("gfx9") and re.search(on_8_ranks, x[1])]
        self.assertEqual(len(kernels), 4 * len({target for target, _, _ in kernels}))
        self.assertTrue(kernels)
        for target, name, code in kernels:
            model = model_of(target)
            runs = groupby(code, lambda each: any(operand.startswith("vmcnt") for operand in each.operands))
            lines = [sum(x.opcode in STORE_16_BYTES and model.has_system_scope(x) for x in run) for _, run in runs]
            with self.subTest(target=target, kernel=name):  # the rest are headers and loops with one store
                self.assertGreater(sum(count for count in lines if count >= 7), 0.75 * sum(lines))


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
