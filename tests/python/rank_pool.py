"""Runs test functions on processes that live as long as a test module, since importing PyTorch takes seconds."""

import contextlib
import functools
import importlib
import multiprocessing
import multiprocessing.connection
import os
import tempfile
import traceback

import pytest

import tutti

ON_HOST = tutti.backend() == "host"
DEVICE = "cpu" if ON_HOST else "cuda"
needs_gpu = pytest.mark.skipif(ON_HOST, reason="needs a GPU back end")
needs_host = pytest.mark.skipif(not ON_HOST, reason="needs the host back end")


def serve(rank, size, folder, module, pipe):
    os.environ.update(RANK=str(rank), WORLD_SIZE=str(size), TEST_DEVICE=DEVICE, OMP_NUM_THREADS="1")
    importlib.import_module(module).set_up(rank, size, folder)
    for source, name, arguments in iter(pipe.recv, None):
        try:
            function = getattr(importlib.import_module(source), name)
            getattr(function, "__wrapped__", function)(**arguments)
            pipe.send(None)
        except BaseException:
            pipe.send(f"rank {rank}: {traceback.format_exc()}")


class RankPool:
    """Each process first calls `module`'s set_up(rank, size, folder). A failure ends the processes."""

    def __init__(self, module, size):
        self.module, self.size, self.processes = module, size, []

    def __call__(self, test):
        """A decorator: the test runs on every rank."""
        return functools.wraps(test)(lambda **arguments: self.run(test.__module__, test.__name__, **arguments))

    def run(self, module, name, **arguments):
        if not self.processes:
            self.start()
        for pipe in self.pipes:
            pipe.send((module, name, arguments))
        waiting, failures = list(self.pipes), []
        while waiting and (ready := multiprocessing.connection.wait(waiting, 3 if failures else 240)):
            for pipe in ready:
                waiting.remove(pipe)
                try:
                    failures += filter(None, [pipe.recv()])
                except (EOFError, ConnectionError):
                    failures.append(f"rank {self.pipes.index(pipe)} has died")
        if failures or waiting:
            self.stop(check=False)
            pytest.fail("\n".join(failures) or "the ranks hang", pytrace=False)

    def start(self):
        context = multiprocessing.get_context("spawn")
        self.folder, self.pipes = tempfile.TemporaryDirectory(), []
        for rank in range(self.size):
            ours, theirs = context.Pipe()
            process = context.Process(target=serve, args=(rank, self.size, self.folder.name, self.module, theirs))
            process.start()
            self.processes.append(process)
            self.pipes.append(ours)

    def stop(self, check=True):
        processes, self.processes = self.processes, []
        for pipe in self.pipes if processes else []:
            with contextlib.suppress(ConnectionError):
                pipe.send(None)
        for process in processes:
            process.join(2 if ON_HOST and not check else 30)  # a GPU's kernels first have to time out
            process.kill()
        if processes:
            self.folder.cleanup()
        assert not check or all(process.exitcode == 0 for process in processes)
