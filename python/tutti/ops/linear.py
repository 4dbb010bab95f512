"""A linear layer whose GEMM overlaps its collective.

`weight` is this rank's share, as [outputs, inputs]. `chunks` is how many ranges of rows the work is cut into: 1 is
the serial order, and None takes the number that measures fastest at the first call with each shape.
"""

import functools
from typing import Any

import torch
from torch import Tensor

from tutti.ops import _api
from tutti.ops._groups import Group, communicator_of, key_of, size_of
from tutti.ops._operands import Operands, as_matrix, gathered, scattered
from tutti.ops._operator import operator
from tutti.ops._overlaps import Product
from tutti.ops.norms import layer_norm_of


def linear_all_reduce(input: Tensor, weight: Tensor, *, chunks: int | None = None, group: Group = None) -> Tensor:
    """The sum over the ranks of input @ weight.T."""
    out: Tensor = _linear_all_reduce(input, weight, chunks, key_of(group))
    return out


def linear_all_reduce_layer_norm(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    residual: Tensor | None,
    norm_weight: Tensor,
    shift: Tensor | None = None,
    eps: float = 1e-5,
    *,
    chunks: int | None = None,
    group: Group = None,
) -> Tensor:
    """layer_norm(linear_all_reduce(input, weight) + bias + residual) * norm_weight + shift."""
    out: Tensor = _linear_layer_norm(input, weight, bias, residual, norm_weight, shift, eps, chunks, key_of(group))
    return out


def linear_reduce_scatter(input: Tensor, weight: Tensor, *, chunks: int | None = None, group: Group = None) -> Tensor:
    """Rank r gets part r of the first dimension of linear_all_reduce(input, weight)."""
    out: Tensor = _linear_reduce_scatter(input, weight, chunks, key_of(group))
    return out


def all_gather_linear(input: Tensor, weight: Tensor, *, chunks: int | None = None, group: Group = None) -> Tensor:
    """The ranks' inputs, concatenated along the first dimension, @ weight.T."""
    out: Tensor = _all_gather_linear(input, weight, chunks, key_of(group))
    return out


def _output(kind: int, input: Tensor, weight: Tensor, *rest: Any) -> Tensor:
    """The last argument is the group."""
    least = 1 if kind == _api.GEMM_ALL_REDUCE else 2
    if input.dim() < least:
        raise ValueError(f"input has shape {tuple(input.shape)}, but needs {least} or more dimensions")
    if weight.dim() != 2 or weight.shape[1] != input.shape[-1]:
        raise ValueError(f"weight has shape {tuple(weight.shape)}, but must have (outputs, {input.shape[-1]})")
    shape = (*input.shape[:-1], weight.shape[0])
    if kind != _api.GEMM_ALL_REDUCE:
        shape = (gathered if kind == _api.ALL_GATHER_GEMM else scattered)(shape, size_of(rest[-1]))
    return input.new_empty(shape)


def _prepare(kind: int, input: Tensor, weight: Tensor, group: str) -> tuple[Product, Tensor]:
    """Checks all that the GEMM needs, since a GEMM that fails stops the communicator."""
    communicator = communicator_of(group)
    operands = Operands(communicator, input, (torch.float64, torch.float32, torch.float16, torch.bfloat16))
    out = _output(kind, input, weight, group)
    if weight.device != input.device:
        raise ValueError(f"weight is on device {weight.device}, but input is on {input.device}")
    if weight.dtype != input.dtype:
        raise TypeError(f"weight has dtype {weight.dtype}, but input has {input.dtype}")

    left = input.view(as_matrix(input))
    full = result = out.view(out.shape[:-1].numel(), len(weight))
    if kind == _api.GEMM_REDUCE_SCATTER:
        full = input.new_empty(len(left), len(weight))
    elif kind == _api.ALL_GATHER_GEMM:
        full = input.new_empty(len(result), left.shape[1])
    return Product(communicator, operands, kind, left, weight, full, result), out


def _define(name: str, kind: int) -> torch.library.CustomOpDef:
    @operator(name, functools.partial(_output, kind))
    def run(input: Tensor, weight: Tensor, chunks: int | None, group: str) -> Tensor:
        product, out = _prepare(kind, input, weight, group)
        product.run(chunks)
        return out

    return run


_linear_all_reduce = _define("linear_all_reduce", _api.GEMM_ALL_REDUCE)
_linear_reduce_scatter = _define("linear_reduce_scatter", _api.GEMM_REDUCE_SCATTER)
_all_gather_linear = _define("all_gather_linear", _api.ALL_GATHER_GEMM)


@operator("linear_all_reduce_layer_norm", functools.partial(_output, _api.GEMM_ALL_REDUCE))
def _linear_layer_norm(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    residual: Tensor | None,
    norm_weight: Tensor,
    shift: Tensor | None,
    eps: float,
    chunks: int | None,
    group: str,
) -> Tensor:
    product, out = _prepare(_api.GEMM_ALL_REDUCE, input, weight, group)
    product.norm = layer_norm_of(Operands(product.communicator, input), out, bias, residual, norm_weight, shift, eps)
    product.run(chunks)
    return out
