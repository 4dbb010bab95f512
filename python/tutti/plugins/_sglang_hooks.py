"""Importing this registers hooks round the methods of SGLang's GroupCoordinator."""

import logging
from collections.abc import Callable
from typing import Any

import torch
from sglang.srt.distributed import parallel_state
from sglang.srt.environ import envs
from sglang.srt.plugins.hook_registry import HookRegistry, HookType
from sglang.srt.utils import is_cpu
from torch import Tensor

from tutti import ops
from tutti.plugins._tensor_parallel import TensorParallel

_Method = Callable[..., Any]
_GROUP = "sglang.srt.distributed.parallel_state.GroupCoordinator"
_CPU_ENGINE = is_cpu()
_logger = logging.getLogger("sglang.srt.plugins.tutti")


def _serves(group: Any, tensor: Tensor) -> bool:
    if _CPU_ENGINE and torch.compiler.is_compiling():
        return False  # SGLang's operators, through which compiled code reaches Tutti, exist only for GPUs
    return getattr(group, "tutti", None) is not None and tensor.device.type == group.device.type


def _attach(_result: None, group: Any, *_arguments: Any, **_options: Any) -> None:
    name = group.unique_name.partition(":")[0]
    if group.world_size > 1 and (name in ("tp", "moe_ep") or name.endswith("_tp")):
        deterministic = envs.SGLANG_ENABLE_DETERMINISTIC_INFERENCE.get()
        group.tutti = TensorParallel(group.cpu_group, group.device, group.unique_name, deterministic)
        _logger.info("Tutti serves the collectives of group %s", group.unique_name)


def _detach(_result: None, group: Any) -> None:
    if tutti := vars(group).pop("tutti", None):
        tutti.communicator.close()


# While SGLang compiles, a collective must be one of its operators. Those call the methods whose names are private.


def _all_reduce(method: _Method, group: Any, input_: Tensor) -> Any:
    if not _serves(group, input_):
        return method(group, input_)
    if torch.compiler.is_compiling():
        return parallel_state.outplace_all_reduce(input_, group.unique_name, "auto")
    return group.tutti.all_reduce(input_, input_ if input_.is_contiguous() else None)


def _all_reduce_out_place(method: _Method, group: Any, input_: Tensor, outplace_all_reduce_method: str) -> Any:
    if not _serves(group, input_):
        return method(group, input_, outplace_all_reduce_method)
    return group.tutti.all_reduce(input_)


def _all_reduce_in_place(method: _Method, group: Any, input_: Tensor) -> None:
    if not _serves(group, input_):
        method(group, input_)
    else:
        group.tutti.all_reduce(input_, input_)


def _all_gather_into(method: _Method, group: Any, output: Tensor, input: Tensor) -> None:
    if not _serves(group, input):
        method(group, output, input)
    else:
        group.tutti.communicator.all_gather(input.contiguous(), output)


def _reduce_scatter(method: _Method, group: Any, output: Tensor, input: Tensor) -> None:
    """In the deterministic mode, SGLang's own makes a whole all-reduce."""
    if not _serves(group, input):
        method(group, output, input)
    elif torch.compiler.is_compiling():
        parallel_state.reg_reduce_scatter_tensor(output, input, group.unique_name)
    else:
        group._reduce_scatter_tensor(output, input)


def _reduce_scatter_into(method: _Method, group: Any, output: Tensor, input: Tensor) -> Any:
    if not _serves(group, input):
        return method(group, output, input)
    group.tutti.communicator.reduce_scatter(input.contiguous(), output)
    return output


def _all_reduce_rms_norm(
    method: _Method, group: Any, input_: Tensor, residual_inp_: Tensor, weight_: Tensor, eps: float
) -> Any:
    """After None, the caller makes the all-reduce and the norm one by one."""
    if not _serves(group, input_):
        return method(group, input_, residual_inp_, weight_, eps)
    if group.tutti.bits or not input_.dtype == residual_inp_.dtype == weight_.dtype:
        return None
    tensors = input_.contiguous(), residual_inp_.contiguous(), weight_
    return ops.all_reduce_rms_norm_(*tensors, eps, group=group.tutti.communicator)


def _all_reduce_rms_norm_fp8(method: _Method, group: Any, input_: Tensor, *arguments: Any, **options: Any) -> Any:
    """SGLang's own goes to AITER. After None, the caller makes the all-reduce with the norm, and then quantizes."""
    return None if _serves(group, input_) else method(group, input_, *arguments, **options)


HookRegistry.register(f"{_GROUP}.__init__", _attach, HookType.AFTER)
HookRegistry.register(f"{_GROUP}.destroy", _detach, HookType.AFTER)
for _name, _hook in {
    "all_reduce": _all_reduce,
    "_all_reduce_out_place": _all_reduce_out_place,
    "_all_reduce_in_place": _all_reduce_in_place,
    "_all_gather_into_tensor": _all_gather_into,
    "reduce_scatter_tensor": _reduce_scatter,
    "_reduce_scatter_tensor": _reduce_scatter_into,
    "fused_allreduce_rmsnorm": _all_reduce_rms_norm,
    "fused_allreduce_rmsnorm_quant_per_group": _all_reduce_rms_norm_fp8,
}.items():
    HookRegistry.register(f"{_GROUP}.{_name}", _hook, HookType.AROUND)

# FlashInfer's fusion takes all-reduces past the group. A user can still ask for it.
HookRegistry.register(
    "sglang.srt.arg_groups.overrides._flashinfer_allreduce_fusion_auto_enable", lambda view: {}, HookType.REPLACE
)
