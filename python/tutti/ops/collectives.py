"""Sums and gathers, plain or quantized."""

from collections.abc import Sequence

import torch
from torch import Tensor

import tutti
from tutti.communicator import Communicator
from tutti.ops import _api
from tutti.ops._groups import Group, communicator_of, key_of, size_of
from tutti.ops._operands import Operands, gathered, scattered
from tutti.ops._operator import in_place, like_input, nothing, operator


def all_reduce(input: Tensor, *, bits: int | None = None, group: Group = None) -> Tensor:
    """The sum over the ranks. With `bits` of 8 or 4, floats are quantized to that many on their way."""
    out: Tensor = _all_reduce(input, bits, key_of(group))
    return out


def all_reduce_(input: Tensor, *, bits: int | None = None, group: Group = None) -> Tensor:
    """all_reduce() in place."""
    in_place(_all_reduce_in_place, input, bits, key_of(group))
    return input


def all_reduce_coalesced_(tensors: Sequence[Tensor], *, group: Group = None) -> None:
    """Sums each tensor in place. Small ones share a launch."""
    if tensors:
        in_place(_all_reduce_coalesced, list(tensors), key_of(group))


def all_gather(input: Tensor, dim: int = 0, *, group: Group = None) -> Tensor:
    """The ranks' tensors, concatenated along `dim`."""
    if not -input.dim() <= dim < input.dim():
        raise ValueError(f"dim is {dim}, but input has shape {tuple(input.shape)}")
    dim %= input.dim()
    parts: Tensor = _all_gather(input[None], key_of(group))
    return parts.movedim(0, dim).flatten(dim, dim + 1)


def reduce_scatter(input: Tensor, *, group: Group = None) -> Tensor:
    """Rank r gets part r of the sum's first dimension."""
    out: Tensor = _reduce_scatter(input, key_of(group))
    return out


def sum_into(communicator: Communicator, input: Tensor, out: Tensor, bits: int | None) -> None:
    """`out` is `input`, or is like it."""
    if bits is None:
        return communicator.all_reduce(input, out)
    if bits not in (8, 4):
        raise ValueError(f"bits is {bits}, not 8, 4 or None")
    operands = Operands(communicator, input)
    buffers = input.data_ptr(), out.data_ptr(), input.numel(), operands.datatype
    _api.all_reduce_quantized(*buffers, bits, communicator.handle, operands.stream)


@operator("all_reduce", like_input)
def _all_reduce(input: Tensor, bits: int | None, group: str) -> Tensor:
    out = like_input(input)
    sum_into(communicator_of(group), input, out, bits)
    return out


@operator("all_reduce_", nothing, mutates="input")
def _all_reduce_in_place(input: Tensor, bits: int | None, group: str) -> None:
    sum_into(communicator_of(group), input, input, bits)


@operator("all_reduce_coalesced_", nothing, mutates="tensors")
def _all_reduce_coalesced(tensors: list[Tensor], group: str) -> None:
    communicator = communicator_of(group)
    with tutti.group():
        for tensor in tensors:
            communicator.all_reduce(tensor)


def _gathered(input: Tensor, group: str) -> Tensor:
    return input.new_empty(gathered(input.shape, size_of(group)))


@operator("all_gather", _gathered)
def _all_gather(input: Tensor, group: str) -> Tensor:
    out = _gathered(input, group)
    communicator_of(group).all_gather(input, out)
    return out


def _scattered(input: Tensor, group: str) -> Tensor:
    return input.new_empty(scattered(torch.atleast_1d(input).shape, size_of(group)))


@operator("reduce_scatter", _scattered)
def _reduce_scatter(input: Tensor, group: str) -> Tensor:
    out = _scattered(input, group)
    communicator_of(group).reduce_scatter(input, out)
    return out
