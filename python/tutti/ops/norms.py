"""An all-reduce, a residual and a norm in one kernel. The last dimension is normalised."""

import ctypes
from typing import Any

import torch
from torch import Tensor

from tutti._api import uses_fnuz
from tutti.communicator import Communicator
from tutti.ops import _api
from tutti.ops._groups import Group, communicator_of, key_of
from tutti.ops._operands import Operands, as_matrix
from tutti.ops._operator import in_place, like_input, nothing, operator


def all_reduce_layer_norm_(
    input: Tensor,
    residual: Tensor | None,
    weight: Tensor,
    shift: Tensor | None = None,
    eps: float = 1e-5,
    *,
    bias: Tensor | None = None,
    group: Group = None,
) -> Tensor:
    """Turns `input` into layer_norm(sum + bias + residual) * weight + shift, and returns it."""
    in_place(_layer_norm, input, bias, residual, weight, shift, eps, key_of(group))
    return input


def all_reduce_rms_norm_(
    input: Tensor,
    residual: Tensor | None,
    weight: Tensor,
    eps: float = 1e-6,
    *,
    bias: Tensor | None = None,
    weight_offset: float = 0.0,
    group: Group = None,
) -> tuple[Tensor, Tensor]:
    """With x = sum + bias + residual, turns `input` into rms_norm(x) * (weight + weight_offset). Returns it and x."""
    return input, in_place(_rms_norm, input, bias, residual, weight, eps, weight_offset, key_of(group))


def all_reduce_rms_norm_fp8_(
    input: Tensor,
    residual: Tensor | None,
    weight: Tensor,
    eps: float = 1e-6,
    *,
    scale: Tensor | None = None,
    bias: Tensor | None = None,
    weight_offset: float = 0.0,
    group: Group = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """As all_reduce_rms_norm_(), but returns the result divided by a scale in fp8, that scale, and x.

    `scale` is one float32. Without it, each row gets the scale that fills fp8's range. `input` is left unspecified.
    """
    arguments = bias, residual, weight, scale, eps, weight_offset, key_of(group)
    out, scales, new_residual = in_place(_rms_norm_fp8, input, *arguments)
    return out, scales if scale is None else scale, new_residual


def layer_norm_of(
    operands: Operands,
    out: Tensor,
    bias: Tensor | None,
    residual: Tensor | None,
    weight: Tensor,
    shift: Tensor | None,
    eps: float,
) -> _api.LayerNorm:
    row = out.shape[-1:]
    return _api.LayerNorm(
        out=operands.aligned("input", out, out.shape),
        bias=operands.aligned("bias", bias, row),
        residual=operands.aligned("residual", residual, out.shape),
        scale=operands.aligned("the norm's weight", weight, row),
        shift=operands.aligned("shift", shift, row),
        epsilon=eps,
    )


@operator("all_reduce_layer_norm_", nothing, mutates="input")
def _layer_norm(
    input: Tensor,
    bias: Tensor | None,
    residual: Tensor | None,
    weight: Tensor,
    shift: Tensor | None,
    eps: float,
    group: str,
) -> None:
    communicator = communicator_of(group)
    operands = Operands(communicator, input)
    matrix = input.data_ptr(), *as_matrix(input), operands.datatype
    norm = layer_norm_of(operands, input, bias, residual, weight, shift, eps)
    _api.all_reduce_layer_norm(*matrix, norm, communicator.handle, operands.stream)


def _launch_rms_norm(
    communicator: Communicator,
    input: Tensor,
    bias: Tensor | None,
    residual: Tensor | None,
    weight: Tensor,
    norm: _api.RmsNorm,
) -> None:
    """`norm` has the outputs already."""
    operands = Operands(communicator, input)
    rows, columns = as_matrix(input)
    norm.bias = operands.aligned("bias", bias, [columns])
    norm.residual = operands.aligned("residual", residual, input.shape)
    norm.weight = operands.aligned("weight", weight, [columns])
    matrix = operands.aligned("input", input, input.shape), rows, columns, operands.datatype
    _api.all_reduce_rms_norm(*matrix, norm, communicator.handle, operands.stream)


@operator("all_reduce_rms_norm_", like_input, mutates="input")
def _rms_norm(
    input: Tensor,
    bias: Tensor | None,
    residual: Tensor | None,
    weight: Tensor,
    eps: float,
    weight_offset: float,
    group: str,
) -> Tensor:
    new_residual = like_input(input)
    norm = _api.RmsNorm(input.data_ptr(), new_residual.data_ptr(), epsilon=eps, weight_offset=weight_offset)
    _launch_rms_norm(communicator_of(group), input, bias, residual, weight, norm)
    return new_residual


def _fp8_outputs(
    input: Tensor, _bias: object, _residual: object, _weight: object, scale: Tensor | None, *rest: Any
) -> tuple[Tensor, Tensor, Tensor]:
    """The result, the rows' scales and the new residual. The last argument is the group."""
    fnuz = ctypes.c_int()
    uses_fnuz(communicator_of(rest[-1]).handle, fnuz)
    out = input.new_empty(input.shape, dtype=torch.float8_e4m3fnuz if fnuz.value else torch.float8_e4m3fn)
    scales = input.new_empty((*input.shape[:-1], 1) if scale is None else (0,), dtype=torch.float32)
    return out, scales, like_input(input)


@operator("all_reduce_rms_norm_fp8_", _fp8_outputs, mutates="input")
def _rms_norm_fp8(
    input: Tensor,
    bias: Tensor | None,
    residual: Tensor | None,
    weight: Tensor,
    scale: Tensor | None,
    eps: float,
    weight_offset: float,
    group: str,
) -> tuple[Tensor, Tensor, Tensor]:
    communicator = communicator_of(group)
    out, scales, new_residual = _fp8_outputs(input, bias, residual, weight, scale, group)
    norm = _api.RmsNorm(out.data_ptr(), new_residual.data_ptr(), epsilon=eps, weight_offset=weight_offset)
    if scale is None:
        norm.output, norm.scales = _api.FP8_PER_ROW, scales.data_ptr()
    else:
        norm.output = _api.FP8_STATIC
        norm.scales = Operands(communicator, input).address("scale", scale.squeeze(), (), torch.float32)
    _launch_rms_norm(communicator, input, bias, residual, weight, norm)
    return out, scales, new_residual
