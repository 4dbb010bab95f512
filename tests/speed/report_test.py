#!/usr/bin/env python3
"""tools/report.sh on the programs of a host build, to which it does not write: report_test.py BUILD_DIR"""

import os
import re
import signal
import subprocess
import sys
import tempfile
import time
import unittest
from pathlib import Path

SCRIPT = Path(__file__).parents[2] / "tools/report.sh"
BUILD = Path(sys.argv.pop(1)).resolve()


class Report(unittest.TestCase):
    def setUp(self) -> None:
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        self.report = self.folder / "tutti-report.txt"
        self.build = self.folder / "a build"
        self.build.mkdir()
        self.environment = os.environ | {"BUILD_DIR": str(self.build)}

    def link_the_build(self, backend: str = "host") -> None:
        (self.build / "CMakeCache.txt").write_text(f"TUTTI_BACKEND:STRING={backend}\n")
        (self.build / "lib").symlink_to(BUILD / "lib")
        (self.build / "bin").mkdir()
        for program in ("tutti", "all_reduce_perf"):
            (self.build / "bin" / program).symlink_to(BUILD / "bin" / program)

    def write_script(self, path: Path, text: str) -> None:
        path.unlink(missing_ok=True)
        path.write_text(f"#!/bin/bash\n{text}\n")
        path.chmod(0o755)

    def make_topo_hang(self) -> Path:
        """Returns the file with the id of a process that ignores SIGTERM, in a process group of its own."""
        pid_file = self.folder / "pid"
        hang = f"echo so far; set -m; (trap '' TERM; exec sleep 100) & echo $! >'{pid_file}'; wait"
        self.write_script(self.build / "bin/tutti", f"[[ $1 != topo ]] || {{ {hang}; }}")
        return pid_file

    def assert_ended(self, pid_file: Path) -> None:
        state = subprocess.run(["ps", "-o", "stat=", pid_file.read_text().strip()], capture_output=True, check=False)
        self.assertRegex(state.stdout, b"^(Z|$)")

    def start(self, *flags: str) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            [SCRIPT, *flags], cwd=self.folder, env=self.environment, stdout=subprocess.DEVNULL, start_new_session=True
        )

    def assert_verdicts(self, **verdicts: str) -> str:
        text = self.report.read_text()
        for step, verdict in verdicts.items():
            self.assertRegex(text, re.compile(f"^{step} +([0-9]+ s  )?{verdict}", re.MULTILINE))
        return text

    def run_report(self, code: int, *flags: str, **verdicts: str) -> str:
        self.assertEqual(self.start(*flags).wait(), code, self.report.read_text())
        return self.assert_verdicts(**verdicts)

    def test_a_sound_build_passes_and_is_timed_beside_mpi(self) -> None:
        self.link_the_build()
        steps = dict.fromkeys(("settings", "topo", "doctor", "speed"), "passed") | {"audit": "does not apply"}
        text = self.run_report(0, "--quick", "--only", ",".join(steps), **steps)
        for part in ("Result:   passed", "Back end: host", os.uname().release, "NUMA node", "0 failures"):
            self.assertIn(part, text)
        self.assertRegex(text, r"beside .*MPI(.|\n)*\| 512 KiB \| [0-9.]+ / [0-9.]+ \|")

    def test_the_steps_after_a_failure_go_on(self) -> None:
        self.link_the_build("amd")
        self.environment["TUTTI_TOPOLOGY_FILE"] = "/no/such.xml"
        text = self.run_report(1, "--only", "topo,audit", topo="FAILED: exit code 1", audit="FAILED: exit code 2")
        self.assertIn("Result:   FAILED", text)
        self.assertIn("cannot read the topology file /no/such.xml", text)

    def test_a_failed_build_gives_a_report(self) -> None:
        self.environment["CXX"] = "/no/such/compiler"
        text = self.run_report(1, "--only", "build,doctor", build="FAILED: exit", doctor="FAILED: not run")
        self.assertIn("CMake Error", text)

    def test_a_failed_test_is_named(self) -> None:
        self.write_script(self.folder / "cmake", "")  # there is nothing to build
        self.environment["PATH"] = f"{self.folder}:{os.environ['PATH']}"
        (self.build / "CTestTestfile.cmake").write_text("add_test(sound true)\nadd_test(broken false)\n")
        self.assertIn("2 - broken (Failed)", self.run_report(1, "--only", "tests", tests="FAILED"))

    def test_a_step_that_hangs_is_ended(self) -> None:
        self.link_the_build()
        pid_file = self.make_topo_hang()
        flags = ("--only", "topo,doctor", "--limit", "2")
        self.assertIn("so far", self.run_report(1, *flags, topo="FAILED: did not end within 2 s", doctor="passed"))
        self.assert_ended(pid_file)

    def test_ctrl_c_leaves_a_report(self) -> None:
        self.link_the_build()
        pid_file = self.make_topo_hang()
        # A background job ignores SIGINT, and its children would inherit that.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        job = self.start("--only", "settings,topo,doctor")
        while not pid_file.exists() and job.poll() is None:
            time.sleep(0.05)
        self.assert_verdicts(settings="passed", topo="FAILED: was running", doctor="not reached")
        os.killpg(job.pid, signal.SIGINT)
        self.assertEqual(job.wait(), 130)
        self.assertIn("so far", self.assert_verdicts(topo="FAILED: interrupted", doctor="FAILED: not run"))
        self.assert_ended(pid_file)

    def test_it_has_the_settings_and_no_secret(self) -> None:
        self.link_the_build()
        self.write_script(self.build / "bin/tutti", 'echo "sent $HF_TOKEN."')
        self.environment |= {"HSA_XNACK": "1", "OTHER": "private", "HF_TOKEN": "hf_*[abc]&def", "GPU_API_KEY": "k3y"}
        text = self.run_report(0, "--only", "topo")
        for part in ("HSA_XNACK=1\n", "sent [hidden].", "GPU_API_KEY=[hidden]"):
            self.assertIn(part, text)
        for part in ("private", "hf_", "k3y"):
            self.assertNotIn(part, text)

    def test_the_peer_is_never_tutti(self) -> None:
        self.link_the_build()
        text = self.run_report(1, "--quick", "--only", "speed", "--peer", str(BUILD / "lib/librccl.so.1"))
        self.assertRegex(text, r"is Tutti itself(.|\n)* 4194304 (.|\n)*are Tutti's alone")

        (self.folder / "librccl.so.1").symlink_to(BUILD / "lib/libfaulty.so")
        self.environment |= {"ROCM_PATH": str(self.build), "LD_LIBRARY_PATH": str(self.folder)}
        text = self.run_report(1, "--quick", "--only", "speed", "--peer", "librccl.so.1", speed="FAILED")
        self.assertIn(f"{self.build}/lib/librccl.so.1 is Tutti itself", text)
        self.assertIn(f"The peer is {BUILD}/lib/libfaulty.so", text)
        self.assertIn("not in the table: all-reduce.2.float", text)

    def test_a_bad_command_line_runs_nothing(self) -> None:
        for flags in (["--fast"], ["--only", "docter"], ["--limit", "0"], ["--peer"], ["--output", "no/such/file"]):
            outcome = subprocess.run([SCRIPT, *flags], cwd=self.folder, capture_output=True, check=False)
            self.assertEqual((outcome.returncode, outcome.stdout), (2, b""), flags)
        self.assertFalse(self.report.exists())


if __name__ == "__main__":
    unittest.main()
