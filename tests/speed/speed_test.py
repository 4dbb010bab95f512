#!/usr/bin/env python3
"""tools/speed on a host build, at small sizes: speed_test.py BUILD_DIR"""

import itertools
import json
import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from unittest import mock

MAIN = Path(__file__).parents[2] / "tools/speed/main.py"
BUILD = Path(sys.argv.pop(1)).resolve()


class Speed(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def speed(self, *flags):
        command = [sys.executable, MAIN, "--programs", BUILD / "bin", "--backend", "host", "--output", self.folder]
        command += ["--python", "false", "--most", "2048"]  # tests/python/test_examples.py has the models
        return subprocess.run([*command, *flags], capture_output=True, text=True, check=False)

    def test_every_comparison_runs_and_is_drawn(self):
        (self.folder / "torch.py").write_text("raise ImportError('no PyTorch here')")
        flags = ("--peer", BUILD / "lib/libtutti.so", "--ranks", "2", "--types", "bfloat16", "--python", sys.executable)
        with mock.patch.dict(os.environ, PYTHONPATH=str(self.folder)):
            outcome = self.speed(*flags)
        self.assertEqual(outcome.returncode, 0, outcome.stderr)
        for model in ("decode", "bert"):
            self.assertRegex(outcome.stdout, f"{model} is left out.*no PyTorch here")
        reports = list(self.folder.glob("*.json"))
        self.assertEqual(len(reports), 34)
        for report in reports:
            name, _, datatype = report.stem.split(".")
            self.assertIn(f"| {name} | ", (self.folder / "speed.md").read_text())
            if datatype != "all":
                self.assertIn("bus bandwidth", (self.folder / f"{name}.bfloat16.svg").read_text())

    def test_the_ranks_meet_as_the_comparison_says(self):
        flags = ("--peer", BUILD / "lib/libtutti.so", "--ranks", "3", "--types", "float", "--no-plots", "--only")
        for name, processes, network in (
            ("from-threads", 1, False),
            ("from-one-thread", 1, False),
            ("over-tcp", 3, True),
        ):
            with mock.patch.dict(os.environ, NCCL_DEBUG="INFO", NCCL_DEBUG_FILE=f"{self.folder}/{name}.%p.log"):
                self.assertEqual(self.speed(*flags, f"all-reduce-{name}").returncode, 0)
            logs = [path.read_text() for path in self.folder.glob(f"{name}.*.log")]
            self.assertEqual(["the fabric is" in log for log in logs], [network] * processes)

    def set_times(self, name, times_of):
        """Returns the table, after giving each cell of a report the times and bandwidths of `times_of(row)`."""
        path = self.folder / f"{name}.json"
        report = json.loads(path.read_text())
        for row, place in itertools.product(report["rows"], ("out_of_place", "in_place")):
            for cell, time in zip((row[place], row[place]["peer"]), times_of(row), strict=True):
                cell["time_us"], cell["busbw_gbps"] = time, row["bytes"] / time
        path.write_text(json.dumps(report))
        return self.speed("--no-plots", "--only").stdout

    def test_types_are_compared_with_float(self):
        self.assertEqual(self.speed("--most", "4096", "--only", "all-reduce-of-every-type").returncode, 0)
        halves = {1024: 2, 4096: 8}
        text = self.set_times(
            "all-reduce-of-every-type.2.all", lambda row: (halves[row["bytes"]] if row["type"] == "half" else 1, 1)
        )
        self.assertIn("| 2 | half | 0.25 | 0.12 |", text)
        self.assertIn("| 2 | bfloat16 | 1.00 | 1.00 |", text)

    def test_each_number_of_ranks_has_its_own_column(self):
        flags = ("--peer", BUILD / "lib/libtutti.so", "--types", "float", "--no-plots", "--only")
        self.assertEqual(self.speed(*flags, "all-reduce", "--ranks", "2", "3").returncode, 0)
        self.assertEqual(self.speed(*flags, "gather", "--ranks", "3").returncode, 0)
        self.set_times("all-reduce.2.float", lambda row: (1, {1024: 2, 2048: 8}[row["bytes"]]))
        self.set_times("all-reduce.3.float", lambda _: (2, 1))
        text = self.set_times("gather.3.float", lambda _: (1, 3))
        self.assertIn("| mean and least ratio | type | 2 ranks | 3 ranks |", text)
        self.assertIn("| all-reduce | float | 4.00, 2.00 | 0.50, 0.50 |", text)
        self.assertIn("| gather | float |  | 3.00, 3.00 |", text)

    def test_copies_give_a_share_and_no_loss(self):
        self.assertEqual(self.speed("--most", str(2 << 20), "--only", "all-reduce-beside-a-copy").returncode, 0)
        text = self.set_times("all-reduce-beside-a-copy.2.float", lambda row: (1 << 20, 1 << 19))
        self.assertIn("| 2 | float | 1 MiB | 1 | 50% | 25% |", text)
        self.assertNotIn("slower", text)

    def test_the_models_come_first_and_their_losses_show(self):
        self.assertEqual(self.speed("--only", "all-reduce").returncode, 0)
        times = {1: (3, 4, 2), 8: (5, 4, 3), 64: (2, 4, 2.5)}
        names = ("tutti_ms", "peer_ms", "no_collectives_ms")
        rows = [{"batch": batch, "right": True} | dict(zip(names, row, strict=True)) for batch, row in times.items()]
        report = {"format": "tutti-model", "version": 1, "device": "CPU", "ranks": 2, "peer": "gloo", "type": "float32"}
        path = self.folder / "models/decode.2.json"
        path.parent.mkdir()
        path.write_text(json.dumps(report | {"rows": rows}))
        text = self.speed("--only").stdout
        self.assertEqual(text.index("\n## "), text.index("\n## Inside a model"))
        self.assertIn("| decode | 2 | 1 | 3.000 | 4.000 | 2.000 | 1.33 | 2.00 |", text)
        self.assertIn("| decode | 2 | 64 | 2.000 | 4.000 | 2.500 | 2.00 | - |", text)
        self.assertIn("| decode | 2 |  | batch 8: 0.80 |", text)

        rows[1]["right"] = False
        path.write_text(json.dumps(report | {"rows": rows}))
        self.assertIn(f"{path} is not the report of a sound comparison", self.speed("--only").stderr)

    def test_the_table_follows_from_the_reports(self):
        self.assertEqual(self.speed("--factor", "256", "--only", "all-reduce").returncode, 0)
        path = self.folder / "all-reduce.2.float.json"
        report = json.loads(path.read_text())
        cells = [row[place] for row in report["rows"] for place in ("out_of_place", "in_place")]
        for cell, peer in zip(cells, (8, 4, 32, 1), strict=True):
            cell["time_us"], cell["peer"]["time_us"] = 2, peer
        path.write_text(json.dumps(report))
        text = self.speed("--only").stdout
        self.assertIn("| all-reduce | 4 | 2.83 | 0.50 | 2 KiB in place, 2 ranks, float |", text)
        self.assertIn("| all-reduce | 2 | float | 2 KiB in place: 0.50 |", text)
        self.assertIn("| 2 KiB | 2 / 32 |", text)

        report["summary"]["wrong"] = 1
        for damaged in (json.dumps(report), "[]", "{"):
            path.write_text(damaged)
            self.assertIn(f"{path} is not the report of a sound comparison", self.speed("--only").stderr)

    def test_a_wrong_result_is_a_failure_and_no_figure(self):
        flags = ("--peer", BUILD / "lib/libfaulty.so", "--ranks", "2", "--types", "float")
        outcome = self.speed(*flags, "--only", "all-reduce", "broadcast")
        self.assertEqual(outcome.returncode, 1)
        self.assertIn("not in the table: all-reduce.2.float\n", outcome.stderr)
        self.assertEqual([path.name for path in self.folder.glob("*.json")], ["broadcast.2.float.json"])


if __name__ == "__main__":
    unittest.main()
