"""How programs on the torch.distributed back end end."""

import os
import signal
import subprocess
import sys
import textwrap

import pytest
from rank_pool import DEVICE, needs_host

PROLOGUE = f"""
import os, sys, time, tutti
tutti.backend()  # loads the library before PyTorch, whose libstdc++ may be newer than the system's
import torch, torch.distributed as dist, tutti.distributed
rank, store = int(sys.argv[1]), dist.FileStore(sys.argv[2], 2)
dist.init_process_group("tutti", store=store, rank=rank, world_size=2)
value = torch.ones(1 << 20, device="{DEVICE}")
dist.all_reduce(value)
"""


@pytest.fixture
def run(tmp_path):
    """Gives the exit code, the output and the error output of each of two ranks."""
    processes = []

    def start(body):
        command = [sys.executable, "-W", "ignore", "-c", PROLOGUE + textwrap.dedent(body)]
        options = dict(
            stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, env={**os.environ, "OMP_NUM_THREADS": "1"}
        )
        processes.extend(subprocess.Popen([*command, rank, tmp_path / "store"], **options) for rank in "01")
        outputs = [process.communicate(timeout=180) for process in processes]
        return [(process.returncode, *output) for process, output in zip(processes, outputs, strict=True)]

    yield start
    for process in processes:
        process.kill()


def test_an_exit_without_destroy_finishes_its_calls_and_is_silent(run):
    outcomes = run("""
        dist.destroy_process_group()
        dist.init_process_group("tutti", store=store, rank=rank, world_size=2)  # with the first group's keys
        if value.is_cpu and rank == 0:
            dist.irecv(torch.empty(1), 1)  # which nothing matches
        dist.barrier()
        time.sleep(0.5 * rank)
        work = dist.all_reduce(value, async_op=True)
        if rank == 1:
            work.wait()
            print(value.unique().item())
            time.sleep(4.5)  # long enough to take rank 0 for dead
    """)
    assert outcomes == [(0, "", ""), (0, "4.0\n", "")]


def test_an_exception_ends_a_rank_with_pending_calls_and_its_peer_is_told(run):
    first, second = run("""
        if rank == 0:
            dist.all_reduce(value, async_op=True)
            raise KeyError("the cause")
        while True:
            tutti.distributed.communicator().check()
            time.sleep(0.1)
    """)
    assert first[0] == second[0] == 1
    assert "KeyError: 'the cause'" in first[2]
    assert "rank 0" in second[2].splitlines()[-1]


@needs_host
def test_every_kind_of_wait_raises_when_the_peer_is_killed(run):
    first, second = run("""
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2))
        loss = model(torch.ones(2)).sum()
        if rank == 1:
            os.kill(os.getpid(), 9)
        future = dist.all_reduce(value, async_op=True).get_future()
        messages = (lambda: dist.recv(value, 1), lambda: dist.send(value, 1))
        for wait in (loss.backward, future.wait, *messages, dist.barrier):
            try:
                wait()
            except RuntimeError as error:
                print("rank 1 has ended or been killed" in str(error))
    """)
    assert first[:2] == (0, "True\n" * 5), first[2]
    assert second[0] == -signal.SIGKILL
