"""The plug-in in vLLM's own loader, GroupCoordinator, communicators and layers. Tutti must be installed."""

import importlib.util
import os

import pytest
import rank_data
import torch
import torch.distributed as dist
from rank_data import DEVICE, RANK, RANKS, check_all_reduce, check_batch_invariance, data, parts, patching, same
from rank_pool import ON_HOST, RankPool, needs_gpu

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("vllm"), reason="needs vLLM")
on_ranks = RankPool(__name__, 2)


def teardown_module():
    on_ranks.stop()


def set_up(*arguments):
    os.environ |= {"TUTTI_PLUGIN": "1", "VLLM_HOST_IP": "127.0.0.1", "VLLM_NO_USAGE_STATS": "1"}
    # vLLM's own all-reduces cannot be set up for ranks that share a GPU.
    os.environ |= {"VLLM_DISABLE_PYNCCL": "1", "VLLM_ALLREDUCE_USE_SYMM_MEM": "0", "VLLM_ALLREDUCE_USE_FLASHINFER": "0"}
    if ON_HOST:
        os.environ["VLLM_TARGET_DEVICE"] = "cpu"
    rank_data.set_up(*arguments)
    importlib.import_module("vllm.plugins").load_general_plugins()
    importlib.import_module("vllm.distributed").set_custom_all_reduce(False)


def make(name):
    from vllm.distributed.parallel_state import GroupCoordinator

    return GroupCoordinator([list(range(RANKS))], 0, "gloo", use_device_communicator=True, group_name=name)


@on_ranks
@patching
def test_the_tensor_parallel_group_reaches_tutti(calls):
    group = make("tp")
    check_all_reduce(group, calls)
    x = parts(RANKS, 2 * RANKS)
    same(group.all_gather(x[RANK]), torch.cat(list(x), -1))
    same(group.reduce_scatter(x[RANK], 0), x.sum(0)[RANK : RANK + 1])
    assert calls[3:] == ["all_gather", "reduce_scatter"]
    group.destroy()


@on_ranks
@patching
def test_the_communicator_for_gpus_reaches_tutti_first(calls):
    from vllm.distributed.device_communicators.cuda_communicator import CudaCommunicator

    communicator = CudaCommunicator(dist.new_group(backend="gloo"), DEVICE, unique_name="tp:9")
    check_all_reduce(communicator, calls)
    communicator.destroy()


@on_ranks
@patching
def test_other_groups_are_left_alone(calls):
    x = parts(8)
    same(make("dp").all_reduce(x[RANK].clone()), x.sum(0))
    assert calls == []


@on_ranks
@patching
def test_a_compiled_model_reaches_tutti(calls):
    group, x = make("tp"), parts(4, 8)
    name = group.unique_name  # vLLM holds its groups only weakly
    model = torch.compile(lambda x: torch.ops.vllm.all_reduce(x + 1, name) * 2, backend="aot_eager", fullgraph=True)
    same(model(x[RANK]), (x + 1).sum(0) * 2)
    assert calls == ["all_reduce"]


@on_ranks
@patching
def test_parallel_layers_reach_tutti(calls, monkeypatch):
    from vllm import distributed
    from vllm.config import VllmConfig, set_current_vllm_config
    from vllm.model_executor.layers.linear import ColumnParallelLinear, RowParallelLinear
    from vllm.platforms import current_platform

    monkeypatch.setattr(current_platform, "check_and_update_config", lambda config: None)  # it asks for kernels
    with set_current_vllm_config(VllmConfig()), DEVICE:
        distributed.init_distributed_environment(RANKS, RANK, local_rank=0, backend="gloo")
        distributed.initialize_model_parallel(RANKS, backend="gloo")
        layers = (
            RowParallelLinear(16, 16, bias=False, input_is_parallel=False),
            ColumnParallelLinear(16, 16, bias=False, gather_output=True),
        )
    x = data(5, 16)
    for seed, layer in enumerate(layers):
        weight = data(16, 16, seed=seed)
        layer.weight.weight_loader(layer.weight, weight)
        layer.cpu_linear = torch.nn.functional.linear  # in place of a kernel that only vLLM's build for CPUs has
        same(layer(x)[0], x @ weight.T)
    assert calls == ["all_reduce", "all_gather"]
    distributed.destroy_model_parallel()


@on_ranks
@patching
def test_the_batch_invariant_mode(monkeypatch):
    from vllm.model_executor.determinism.batch_invariant import override_envs_for_invariance

    monkeypatch.setenv("VLLM_BATCH_INVARIANT", "1")
    override_envs_for_invariance()
    check_batch_invariance(make("tp"))
    monkeypatch.setenv("TUTTI_PLUGIN_BITS", "8")
    with pytest.raises(ValueError, match="cannot be batch-invariant"):
        make("tp")


@on_ranks
def test_no_pass_takes_the_all_reduce_away_by_default():
    from vllm.config.vllm import OPTIMIZATION_LEVEL_02

    assert OPTIMIZATION_LEVEL_02["compilation_config"]["pass_config"]["fuse_allreduce_rms"] is False


@needs_gpu
@on_ranks
def test_a_graph_replays():
    group, x = make("tp"), parts(4, 4096, dtype=torch.bfloat16)
    static, graph = torch.zeros_like(x[RANK]), torch.cuda.CUDAGraph()
    with group.graph_capture() as context, torch.cuda.graph(graph, stream=context.stream):
        out = group.all_reduce(static)
    static.copy_(x[RANK])
    graph.replay()
    same(out, x.sum(0))
