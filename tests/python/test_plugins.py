"""The plug-ins' own logic, with stand-ins for the few names of vLLM and SGLang that they use."""

import functools
import os
import sys
import tempfile
import types
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from rank_data import DEVICE, PINS, RANK, RANKS, check_all_reduce, check_batch_invariance, data, parts, patching, same
from rank_pool import ON_HOST, RankPool

import tutti.plugins.sglang
import tutti.plugins.vllm
from tutti.plugins._tensor_parallel import TensorParallel

on_ranks = RankPool("rank_data", 3)


def teardown_module():
    on_ranks.stop()


@functools.cache
def gloo():
    return dist.new_group(backend="gloo")


def make(batch_invariant=False, device=DEVICE):
    return TensorParallel(gloo(), device, "tp:0", batch_invariant)


@on_ranks
@patching
def test_inputs_may_have_any_strides(calls):
    group = make()
    check_all_reduce(group, calls)
    x = parts(RANKS, 2 * RANKS, 3)
    assert group.all_reduce(x[RANK].mT).stride() == x[RANK].mT.stride()
    for dim in (0, -1):
        same(group.all_gather(x[RANK].mT, dim), torch.cat(list(x.mT), dim))
        same(group.reduce_scatter(x[RANK].mT, dim), x.mT.sum(0).chunk(RANKS, dim)[RANK])


@on_ranks
@patching
def test_only_large_sums_of_floats_are_quantized(monkeypatch, calls):
    make().all_reduce(data(1 << 19))
    monkeypatch.setenv("TUTTI_PLUGIN_BITS", ' "4" ')
    monkeypatch.setenv("TUTTI_PLUGIN_BITS_FROM", "4096")
    group = make()
    for tensor in (data(1023), data(1024), data(1024, dtype=torch.int32)):
        group.all_reduce(tensor)
    assert calls == ["all_reduce", "all_reduce", "4 bits", "all_reduce"]
    with pytest.raises(ValueError, match="cannot be batch-invariant"):
        make(batch_invariant=True)


@on_ranks
@patching
def test_the_pins_of_a_batch_invariant_mode_change_no_plan(monkeypatch):
    def plans(pins, batch_invariant):
        for name, value in pins.items():
            monkeypatch.setenv(name, value)
        with tempfile.NamedTemporaryFile("r") as log:
            monkeypatch.setenv("NCCL_DEBUG_FILE", log.name)
            group = make(batch_invariant)
            for elements in (256, 1 << 20):
                group.all_reduce(data(elements))
            assert pins.items() <= os.environ.items() and "TUTTI_REPRODUCIBLE" not in os.environ
            return [line.partition("AllReduce")[2] for line in log]

    monkeypatch.setenv("NCCL_DEBUG", "INFO")
    monkeypatch.setenv("NCCL_DEBUG_SUBSYS", "COLL")
    assert plans({}, False) == plans(PINS, True) != plans(PINS, False)
    check_batch_invariance(make(batch_invariant=True))


@pytest.mark.parametrize("variable", ["TUTTI_PLUGIN", "TUTTI_PLUGIN_BITS", "TUTTI_PLUGIN_BITS_FROM"])
@on_ranks
@patching
def test_a_bad_setting_is_named(monkeypatch, variable):
    monkeypatch.setenv(variable, "16k")
    with pytest.raises(ValueError, match=f'{variable} is "16k"'):
        tutti.plugins.vllm.register()
        make()


@on_ranks
def test_a_device_of_another_back_end_is_refused():
    with pytest.raises(RuntimeError, match="back end cannot serve device"):
        make(device=torch.device("cuda:0" if ON_HOST else "cpu"))


@pytest.mark.parametrize("value", ["", "0", "Off"])
@on_ranks
@patching
def test_they_are_off_until_asked_for(monkeypatch, value):
    monkeypatch.setenv("TUTTI_PLUGIN", value)
    with mock.patch.dict(sys.modules, vllm=None, sglang=None):  # so that any import of them fails
        tutti.plugins.vllm.register()
        tutti.plugins.sglang.register()


def stand_in(monkeypatch, module, **names):
    while module:
        if module not in sys.modules:
            monkeypatch.setitem(sys.modules, module, types.ModuleType(module))
        vars(sys.modules[module]).update(names)
        module, names = module.rpartition(".")[0], {}


@on_ranks
@patching
def test_vllms_tensor_parallel_communicators_get_tuttis_methods(monkeypatch, calls):
    class Base:
        def __init__(self, unique_name):
            self.unique_name, self.cpu_group, self.device, self.world_size = unique_name, gloo(), DEVICE, RANKS

        def all_reduce(self, input_):
            return "vLLM's"

        def destroy(self):
            calls.append("destroy")

    passes = {"fuse_allreduce_rms": True}
    levels = {2: {"compilation_config": {"pass_config": passes}}}
    stand_in(monkeypatch, "vllm", envs=SimpleNamespace(VLLM_BATCH_INVARIANT=False))
    stand_in(monkeypatch, "vllm.config.vllm", OPTIMIZATION_LEVEL_TO_CONFIG=levels)
    stand_in(monkeypatch, "vllm.distributed.device_communicators.base_device_communicator", DeviceCommunicatorBase=Base)
    monkeypatch.setenv("TUTTI_PLUGIN", "True")
    tutti.plugins.vllm.register()
    tutti.plugins.vllm.register()

    assert not passes["fuse_allreduce_rms"]
    assert Base("pp:0").all_reduce(data(1)) == "vLLM's"
    communicator = Base("tp:0")
    check_all_reduce(communicator, calls)
    communicator.destroy()
    assert calls[3:] == ["destroy"]
    with pytest.raises(tutti.Error):
        communicator.all_reduce(data(1))


@on_ranks
@patching
def test_sglangs_hooks_serve_its_tensor_parallel_groups(monkeypatch, calls):
    hooks = {}
    registry = SimpleNamespace(register=lambda target, hook, kind: hooks.update({target.rpartition(".")[2]: hook}))
    deterministic = SimpleNamespace(SGLANG_ENABLE_DETERMINISTIC_INFERENCE=SimpleNamespace(get=lambda: False))
    stand_in(monkeypatch, "sglang.srt.plugins.hook_registry", HookRegistry=registry, HookType=mock.Mock())
    stand_in(monkeypatch, "sglang.srt.distributed", parallel_state=None)
    stand_in(monkeypatch, "sglang.srt.utils", is_cpu=lambda: False)
    stand_in(monkeypatch, "sglang.srt.environ", envs=deterministic)
    monkeypatch.setenv("TUTTI_PLUGIN", "1")
    tutti.plugins.sglang.register()

    class Group:
        def __init__(self, unique_name):
            self.unique_name, self.cpu_group, self.device, self.world_size = unique_name, gloo(), DEVICE, RANKS
            hooks["__init__"](None, self)

        def __getattr__(self, name):
            if name not in hooks:
                raise AttributeError(name)
            return lambda *arguments: hooks[name](lambda *_: "SGLang's", self, *arguments)

    assert Group("pp:0").all_reduce(data(1)) == "SGLang's"
    group = Group("attention_tp:0")
    check_all_reduce(group, calls)
    x, weight, whole, part = parts(RANKS, 32), data(32), data(RANKS, RANKS, 32), data(32)
    group._all_gather_into_tensor(whole, x[RANK])
    group.reduce_scatter_tensor(part, x[RANK])
    same([whole, part], [x, x.sum(0)[RANK]])
    out, residual = group.fused_allreduce_rmsnorm(x[RANK].clone(), x[0], weight, 0.5)
    torch.testing.assert_close([out, residual], [F.rms_norm(residual, [32], weight, 0.5), x.sum(0) + x[0]])
    assert group.fused_allreduce_rmsnorm(x[RANK], x[0], weight.half(), 0.5) is None
    assert group.fused_allreduce_rmsnorm_quant_per_group(x[RANK], x[0], weight, 0.5) is None
    hooks["destroy"](None, group)
    assert group.fused_allreduce_rmsnorm_quant_per_group(x[RANK], x[0], weight, 0.5) == "SGLang's"
    assert group.all_reduce(data(1)) == "SGLang's"
