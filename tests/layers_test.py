#!/usr/bin/env python3
"""tools/check_layers.py must find the faults that are planted here."""

import pathlib
import subprocess
import tempfile
import unittest

CHECK = pathlib.Path(__file__).parents[1] / "tools/check_layers.py"


def check(files):
    with tempfile.TemporaryDirectory() as root:
        for name, text in {"src/comm/high.hpp": "", "src/plan/low.hpp": "", **files}.items():
            path = pathlib.Path(root, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        return subprocess.run([CHECK, root], capture_output=True, text=True, check=False)


class Layers(unittest.TestCase):
    def test_an_include_of_a_lower_layer_passes(self):
        self.assertEqual(check({"src/comm/a.cpp": '#include "plan/low.hpp"\n#include <vector>'}).returncode, 0)

    def test_an_include_of_a_higher_layer_fails(self):
        for name, include in [
            ("src/plan/a.cpp", '"comm/high.hpp"'),
            ("src/plan/a.hpp", '"../comm/high.hpp"'),
            ("transports/ofi/a.cpp", "<comm/high.hpp>"),
        ]:
            result = check({name: f"\n#include {include}"})
            self.assertEqual(result.returncode, 1)
            self.assertIn(f"{name}:2: includes", result.stderr)

    def test_an_unknown_folder_fails(self):
        self.assertIn("not among the layers", check({"src/new/a.cpp": ""}).stderr)


if __name__ == "__main__":
    unittest.main()
