"""What an older PyTorch gets. The installed one is given its version."""

import subprocess
import sys

import pytest

INIT = 'torch.distributed.init_process_group("tutti", store=torch.distributed.HashStore(), rank=0, world_size=1)'


def run(version, statement):
    program = f"import torch; torch.__version__ = type(torch.__version__)('{version}'); {statement}"
    return subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=180, check=False)


@pytest.mark.parametrize(
    ("version", "statement", "need"),
    [
        ("1.13.0a0", "import tutti.distributed", "tutti.distributed needs PyTorch 2.8"),
        ("2.7.1", f"from tutti._registration import register; register(); {INIT}", "distributed needs PyTorch 2.8"),
        ("2.9.1+rocm6.4", "import tutti.ops", "tutti.ops needs PyTorch 2.10"),
    ],
)
def test_too_old_a_version_is_named(version, statement, need):
    outcome = run(version, statement)
    assert outcome.returncode == 1
    assert f"{need} or later, and this is {version}\n" in outcome.stderr


@pytest.mark.parametrize(("version", "module"), [("2.8.0a0+git1234567", "distributed"), ("2.10.0+rocm7.0", "ops")])
def test_the_oldest_version_is_accepted(version, module):
    outcome = run(version, f"import tutti.{module}")
    assert outcome.returncode == 0, outcome.stderr
