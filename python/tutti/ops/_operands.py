"""Checks an operator's tensors, and gives their addresses."""

from collections.abc import Sequence

import torch
from torch import Tensor

from tutti._arrays import Place, buffer_of, current_stream
from tutti.communicator import Communicator

FLOATS = (torch.float32, torch.float16, torch.bfloat16)


class Operands:
    """The tensors of one call. All are contiguous, on the communicator's device, and of the input's dtype."""

    def __init__(self, communicator: Communicator, input: Tensor, dtypes: Sequence[torch.dtype] = FLOATS) -> None:
        self.stream = current_stream(input, communicator.device)
        self._place = Place(communicator.device, self.stream)
        self._dtype = input.dtype
        if input.dtype not in dtypes:
            raise TypeError(f"input has dtype {input.dtype}, not one of {', '.join(map(str, dtypes))}")
        self.datatype = buffer_of(input, "input", self._place).dtype.code

    def address(
        self, name: str, tensor: Tensor | None, shape: Sequence[int], dtype: torch.dtype | None = None
    ) -> int | None:
        if tensor is None:
            return None
        address = buffer_of(tensor, name, self._place).address
        if tensor.dtype != (dtype or self._dtype):
            raise TypeError(f"{name} has dtype {tensor.dtype}, but must have {dtype or self._dtype}")
        if tensor.shape != tuple(shape):
            raise ValueError(f"{name} has shape {tuple(tensor.shape)}, but must have {tuple(shape)}")
        return address

    def aligned(self, name: str, tensor: Tensor | None, shape: Sequence[int]) -> int | None:
        """As address(), for a tensor that a norm reads or writes."""
        address = self.address(name, tensor, shape)
        if address and address % 16:
            raise ValueError(f"{name} is not aligned to 16 bytes: it is a view at an offset into another tensor")
        return address


def as_matrix(input: Tensor) -> tuple[int, int]:
    """The rows and columns of `input`, where all dimensions but the last count as rows."""
    if input.dim() == 0 or input.shape[-1] == 0:
        raise ValueError(f"input has shape {tuple(input.shape)}, which has no columns")
    return input.numel() // input.shape[-1], input.shape[-1]


def gathered(shape: Sequence[int], ranks: int) -> tuple[int, ...]:
    return (shape[0] * ranks, *shape[1:])


def scattered(shape: Sequence[int], ranks: int) -> tuple[int, ...]:
    if shape[0] % ranks != 0:
        raise ValueError(f"input's shape has {shape[0]} in the dimension to split, which {ranks} ranks cannot share")
    return (shape[0] // ranks, *shape[1:])
