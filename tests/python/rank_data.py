"""Data and checks for the tests of the operators and plug-ins. Each rank computes all ranks' inputs for itself."""

import functools
import inspect
import os

import pytest
import torch
import torch.distributed as dist
from rank_pool import ON_HOST
from torch.testing import assert_close

import tutti
from tutti.ops import _api

RANK, RANKS = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
DEVICE = torch.device("cpu" if ON_HOST else "cuda:0")
# Settings of the kind that batch-invariant modes make. Each has an effect in Tutti.
PINS = {"NCCL_MIN_NCHANNELS": "1", "NCCL_MAX_NCHANNELS": "1", "NCCL_PROTO": "Simple", "NCCL_ALGO": "Ring"}


def set_up(rank, size, folder):
    os.environ.setdefault("TUTTI_TIMEOUT", "120")
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("tutti", f"file://{folder}/store", world_size=size, rank=rank)


def data(*shape, seed=0, dtype=torch.float32):
    """The same on all ranks. Small integers, so that sums and products are exact in any order."""
    return torch.randint(-4, 5, shape, generator=torch.Generator().manual_seed(seed)).to(DEVICE, dtype)


def parts(*shape, seed=0, dtype=torch.float32):
    """A tensor for each rank."""
    return data(RANKS, *shape, seed=seed, dtype=dtype)


def same(actual, expected):
    assert_close(actual, expected, rtol=0, atol=0)


def patching(test):
    """Gives a test on a rank the arguments `monkeypatch` and `calls`, as pytest would give it fixtures."""
    fixtures = {"monkeypatch": lambda patch: patch, "calls": record_calls}
    parameters = inspect.signature(test).parameters

    @functools.wraps(test)
    def run(**arguments):
        with pytest.MonkeyPatch.context() as patch:
            test(**arguments, **{name: make(patch) for name, make in fixtures.items() if name in parameters})

    run.__signature__ = inspect.Signature([value for name, value in parameters.items() if name not in fixtures])
    return run


def record_calls(monkeypatch):
    """Returns a list that gets the name of each collective that reaches Tutti."""
    names = {getattr(tutti._api, name): name for name in ("all_reduce", "all_gather", "reduce_scatter")}
    made, launch, quantized = [], tutti.Communicator.launch, _api.all_reduce_quantized

    def record(communicator, call, stream):
        made.append(names.get(call.function))
        launch(communicator, call, stream)

    monkeypatch.setattr(tutti.Communicator, "launch", record)
    monkeypatch.setattr(_api, "all_reduce_quantized", lambda *call: (made.append(f"{call[4]} bits"), quantized(*call)))
    return made


def check_all_reduce(group, calls):
    """`group` is a server's, or like one."""
    x = parts(2 * RANKS, 3, 32, dtype=torch.bfloat16)
    same(group.all_reduce(x[RANK].clone()), x.sum(0))
    same(group.all_reduce(x.clone()[RANK, :, 1]), x.sum(0)[:, 1])
    same(group.all_reduce(x[RANK].clone().mT), x.sum(0).mT)
    assert calls == ["all_reduce"] * 3


def check_batch_invariance(group):
    """A token's sum is the one in rank order, rounded once, in a batch of any size."""
    x = torch.randn(RANKS, 600, 1024, generator=torch.Generator().manual_seed(0)).to(DEVICE, torch.bfloat16)
    expected = sum(part.float() for part in x).bfloat16()
    for tokens in (1, 7, 600):
        same(group.all_reduce(x[RANK, -tokens:].clone()), expected[-tokens:])
