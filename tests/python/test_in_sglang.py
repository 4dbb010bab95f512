"""The plug-in in SGLang's own loader, hook registry and GroupCoordinator. Tutti must be installed."""

import functools
import importlib.util
import os

import pytest
import rank_data
import torch
import torch.nn.functional as F
from rank_data import PINS, RANK, RANKS, check_all_reduce, check_batch_invariance, data, parts, patching, same
from rank_pool import RankPool, needs_gpu

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("sglang"), reason="needs SGLang")
on_ranks = RankPool(__name__, 2)


def teardown_module():
    on_ranks.stop()


def set_up(*arguments):
    os.environ |= {"TUTTI_PLUGIN": "1", "SGLANG_HOST_IP": "127.0.0.1"}
    rank_data.set_up(*arguments)
    importlib.import_module("sglang.srt.plugins").load_plugins()
    # SGLang registers its operators only for GPUs, though they are plain Python.
    gpu = torch.DispatchKeySet(torch.DispatchKey.CUDA)
    for name in (
        "inplace_all_reduce",
        "outplace_all_reduce",
        "reg_all_gather_into_tensor",
        "reg_reduce_scatter_tensor",
    ):
        operator = getattr(torch.ops.sglang, name).default
        torch.library.register_kernel(operator, "cpu", functools.partial(operator.redispatch, gpu))


def make(name):
    from sglang.srt.distributed.parallel_state import init_model_parallel_group

    options = {"use_pynccl": False, "use_custom_allreduce": False, "group_name": name}
    return init_model_parallel_group([list(range(RANKS))], 0, "gloo", **options)


@on_ranks
def test_every_hook_has_found_its_target():
    from sglang.srt.plugins.hook_registry import HookRegistry

    assert HookRegistry._patched == set(HookRegistry._hooks) != set()


@pytest.mark.parametrize("kind", ["tp", "attention_tp", "moe_tp", "shared_experts_tp", "moe_ep"])
@on_ranks
@patching
def test_a_tensor_parallel_group_reaches_tutti(calls, kind):
    group = make(kind)
    check_all_reduce(group, calls)
    x, whole, part = parts(RANKS, 32), data(RANKS * RANKS, 32), data(1, 32)
    group.all_gather_into_tensor(whole, x[RANK])
    group.reduce_scatter_tensor(part, x[RANK])
    same([whole, part[0]], [x.flatten(0, 1), x.sum(0)[RANK]])
    assert calls[3:] == ["all_gather", "reduce_scatter"]
    group.destroy()


@on_ranks
@patching
def test_other_groups_are_left_alone(calls):
    x = parts(8)
    same(make("pp").all_reduce(x[RANK].clone()), x.sum(0))
    assert calls == []


@on_ranks
@patching
def test_a_compiled_model_reaches_tutti(calls):
    group, x = make("tp"), parts(RANKS, 8)

    def model(x):
        part = torch.empty_like(x[:1])
        group.reduce_scatter_tensor(part, x)
        torch.ops.sglang.inplace_all_reduce(part, group_name=group.unique_name)
        return group.all_reduce(x + 1) + part

    same(torch.compile(model, backend="aot_eager", fullgraph=True)(x[RANK]), (x + 1).sum(0) + x.sum((0, 1)))
    assert sorted(calls) == ["all_reduce", "all_reduce", "reduce_scatter"]


@on_ranks
def test_the_fused_norm():
    x, residual, weight = parts(3, 64), data(3, 64, seed=1), data(64)
    results = make("tp").fused_allreduce_rmsnorm(x[RANK].clone(), residual, weight, 0.5)
    total = x.sum(0) + residual
    torch.testing.assert_close(results, (F.rms_norm(total, [64], weight, 0.5), total))


@on_ranks
def test_no_fusion_takes_the_all_reduce_away_by_default():
    from sglang.srt.arg_groups.model_hook import _flashinfer_allreduce_fusion_auto_enable

    assert _flashinfer_allreduce_fusion_auto_enable(None) == {}


@on_ranks
@patching
def test_the_deterministic_mode(calls, monkeypatch):
    for name, value in (PINS | {"SGLANG_ENABLE_DETERMINISTIC_INFERENCE": "1"}).items():
        monkeypatch.setenv(name, value)
    group = make("tp")
    group.reduce_scatter_tensor(data(8), data(RANKS * 8))
    assert calls == ["reduce_scatter"]
    check_batch_invariance(group)


@needs_gpu
@on_ranks
def test_a_graph_replays():
    group, x = make("tp"), parts(4, 4096, dtype=torch.bfloat16)
    static, graph = torch.zeros_like(x[RANK]), torch.cuda.CUDAGraph()
    with group.graph_capture() as context, torch.cuda.graph(graph, stream=context.stream):
        out = group.all_reduce(static + 1)
    static.copy_(x[RANK])
    graph.replay()
    same(out, (x + 1).sum(0))
