"""From the tensors and options of a process group's calls to checked operations."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from tutti._arrays import Place, buffer_of, wrong_device
from tutti.communicator import Communicator
from tutti.distributed.work import Operation

_OPS = {"SUM": "sum", "AVG": "avg", "PRODUCT": "prod", "MIN": "min", "MAX": "max", "PREMUL_SUM": "premul_sum"}
_OP_NAMES = {int(getattr(dist.ReduceOp.RedOpType, name)): op for name, op in _OPS.items()}


def _reduction(tensor: Tensor, reduce_op: Any) -> tuple[Tensor, str]:
    """The tensor to reduce, and the operator's name."""
    op = _OP_NAMES.get(int(reduce_op.op))
    if op is None:
        raise ValueError(f"op is {reduce_op.op.name}, not one of {', '.join(_OPS)}")
    if op != "premul_sum":
        return tensor, op
    if not tensor.is_floating_point():
        raise TypeError(f"dtype {tensor.dtype} cannot be reduced with PREMUL_SUM")
    _, factor = reduce_op.__getstate__()
    return tensor.detach() * (factor.reshape(()) if isinstance(factor, Tensor) else factor), "sum"


def _in_memory_order(tensor: Tensor) -> Tensor:
    """A contiguous view of a tensor that is channels-last. Its peers' tensors must have the same layout."""
    layouts = {4: torch.channels_last, 5: torch.channels_last_3d}
    layout = layouts.get(tensor.ndim) if tensor.layout is torch.strided else None
    if layout is not None and not tensor.is_contiguous() and tensor.is_contiguous(memory_format=layout):
        return tensor.movedim(1, -1)
    return tensor


class Operations:
    def __init__(self, communicator: Communicator) -> None:
        self._calls, self._rank, self._size = communicator.calls, communicator.rank, communicator.size
        self._place = Place(communicator.device, 0)

    def all_reduce(self, tensor: Tensor, reduce_op: Any) -> Operation:
        target = _in_memory_order(tensor)
        source, op = _reduction(target, reduce_op)
        call = self._calls.all_reduce(self._place, source, None if source is target else target, op)
        return Operation("all_reduce", (call,), (tensor,))

    def reduce(self, tensor: Tensor, reduce_op: Any, root: int) -> Operation:
        target = _in_memory_order(tensor)
        source, op = _reduction(target, reduce_op)
        return Operation("reduce", (self._calls.reduce(self._place, source, target, op, root),), (tensor,))

    def broadcast(self, tensor: Tensor, root: int) -> Operation:
        return Operation("broadcast", (self._calls.broadcast(self._place, _in_memory_order(tensor), root),), (tensor,))

    def all_gather(self, output: Tensor, tensor: Tensor) -> Operation:
        return Operation("all_gather", (self._calls.all_gather(self._place, tensor, output),), (output,))

    def all_gather_list(self, outputs: Sequence[Tensor], tensor: Tensor) -> Operation:
        parts, flat = self._flat_for(outputs, tensor, "the output list")
        if all(part.numel() == tensor.numel() for part in parts):
            calls = [self._calls.all_gather(self._place, tensor, flat)]
        else:
            parts[self._rank].copy_(tensor.detach().reshape(parts[self._rank].shape))
            calls = [self._calls.broadcast(self._place, part, root) for root, part in enumerate(parts)]
        return Operation("all_gather", calls, outputs, list(zip(outputs, parts, strict=True)))

    def gather(self, output: Tensor, tensor: Tensor, root: int) -> Operation:
        return Operation("gather", (self._calls.gather(self._place, tensor, output, root),), (output,))

    def gather_list(self, outputs: Sequence[Tensor], tensor: Tensor, root: int) -> Operation:
        if root != self._rank:
            return Operation("gather", (self._calls.gather(self._place, tensor, None, root),), ())
        parts, flat = self._flat_for(outputs, tensor, "the output list", equal=True)
        call = self._calls.gather(self._place, tensor, flat, root)
        return Operation("gather", (call,), outputs, list(zip(outputs, parts, strict=True)))

    def scatter_list(self, output: Tensor, tensors: Sequence[Tensor], root: int) -> Operation:
        flat = self._flattened(tensors, output, equal=True)[1] if root == self._rank else None
        return Operation("scatter", (self._calls.scatter(self._place, flat, output, root),), (output,))

    def reduce_scatter(self, output: Tensor, tensor: Tensor, reduce_op: Any) -> Operation:
        source, op = _reduction(tensor, reduce_op)
        return Operation("reduce_scatter", (self._calls.reduce_scatter(self._place, source, output, op),), (output,))

    def reduce_scatter_list(self, output: Tensor, tensors: Sequence[Tensor], reduce_op: Any) -> Operation:
        parts, flat = self._flattened(tensors, output)
        if all(part.numel() == output.numel() for part in parts):
            return self.reduce_scatter(output, flat, reduce_op)
        calls = []
        for root, part in enumerate(parts):
            source, op = _reduction(part.view(output.shape) if root == self._rank else part, reduce_op)
            calls.append(self._calls.reduce(self._place, source, output, op, root))
        return Operation("reduce_scatter", calls, (output,))

    def all_to_all(self, output: Tensor, tensor: Tensor, out_rows: Sequence[int], rows: Sequence[int]) -> Operation:
        call = self._calls.all_to_all(self._place, tensor, output, rows or None, out_rows or None)
        return Operation("all_to_all", (call,), (output,))

    def all_to_all_list(self, outputs: Sequence[Tensor], tensors: Sequence[Tensor]) -> Operation:
        self._check_length(outputs, "the output list")
        self._check_length(tensors, "the input list")
        calls = [self._calls.send(self._place, tensor, peer) for peer, tensor in enumerate(tensors)]
        calls += [self._calls.recv(self._place, output, peer) for peer, output in enumerate(outputs)]
        return Operation("all_to_all", calls, outputs)

    def send(self, tensor: Tensor, peer: int, tag: int) -> Operation:
        call = self._calls.send(self._place, _in_memory_order(tensor), peer)
        return Operation("send", (call,), (tensor,), pair=(self._rank, peer), tag=tag)

    def recv(self, tensor: Tensor, peer: int, tag: int) -> Operation:
        call = self._calls.recv(self._place, _in_memory_order(tensor), peer)
        return Operation("recv", (call,), (tensor,), pair=(peer, self._rank), tag=tag)

    def barrier(self) -> Operation:
        device = "cpu" if self._place.device is None else torch.device("cuda", self._place.device)
        tensor = torch.empty(1, dtype=torch.uint8, device=device)
        return Operation("barrier", (self._calls.all_reduce(self._place, tensor, None, "max"),), ())

    def _check_length(self, tensors: Sequence[Tensor], name: str) -> None:
        if len(tensors) != self._size:
            raise ValueError(f"{name} has {len(tensors)} tensors, but the group has {self._size} ranks")

    def _flat_for(
        self, tensors: Sequence[Tensor], own: Tensor, name: str, equal: bool = False
    ) -> tuple[list[Tensor], Tensor]:
        """A new flat tensor, and its parts in the shapes of `tensors`. This rank's, or all, are as large as `own`."""
        buffer_of(own, "the tensor", self._place)
        self._check_length(tensors, name)
        for rank, tensor in enumerate(tensors):
            if tensor.device != own.device:
                raise wrong_device(f"tensor {rank} of {name}", tensor.device, self._place.device)
            if tensor.dtype != own.dtype:
                raise TypeError(f"tensor {rank} of {name} has dtype {tensor.dtype}, not {own.dtype}")
            if (equal or rank == self._rank) and tensor.numel() != own.numel():
                raise ValueError(f"tensor {rank} of {name} has shape {tuple(tensor.shape)}, not {tuple(own.shape)}")
        sizes = [tensor.numel() for tensor in tensors]
        flat = own.new_empty(sum(sizes))
        return [part.view(tensor.shape) for part, tensor in zip(flat.split(sizes), tensors, strict=True)], flat

    def _flattened(self, tensors: Sequence[Tensor], own: Tensor, equal: bool = False) -> tuple[list[Tensor], Tensor]:
        parts, flat = self._flat_for(tensors, own, "the input list", equal)
        with torch.inference_mode():
            torch._foreach_copy_(parts, list(tensors))
        return parts, flat
