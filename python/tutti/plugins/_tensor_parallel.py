"""What both plug-ins do for a tensor-parallel group."""

import contextlib
import os
from collections.abc import Iterator, Mapping

import torch
import torch.distributed as dist
from torch import Tensor

from tutti._library import backend
from tutti.ops._groups import connect
from tutti.ops._operands import FLOATS, scattered
from tutti.ops.collectives import sum_into
from tutti.plugins import _settings

# A batch-invariant mode sets these to fix NCCL's order of summation. They would only slow Tutti down.
PINS = ("NCCL_ALGO", "NCCL_PROTO", "NCCL_MIN_NCHANNELS", "NCCL_MAX_NCHANNELS", "NCCL_SOCKET_NTHREADS")


@contextlib.contextmanager
def _environment(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value


class TensorParallel:
    """A communicator for the ranks of one of a server's groups. Its inputs may have any strides."""

    def __init__(self, cpu_group: dist.ProcessGroup, device: torch.device, name: str, batch_invariant: bool) -> None:
        """Collective."""
        self.bits, self._bits_from = _settings.bits(), _settings.bits_from()
        if self.bits and batch_invariant:
            raise ValueError("TUTTI_PLUGIN_BITS quantizes by the size of the batch, so it cannot be batch-invariant")
        if device.type != ("cpu" if backend() == "host" else "cuda"):
            raise RuntimeError(f"TUTTI_PLUGIN is on, but Tutti's {backend()} back end cannot serve device {device}")
        # A communicator reads its settings only as it is made, and takes an empty one as unset.
        with _environment(dict.fromkeys(PINS, "") | {"TUTTI_REPRODUCIBLE": "1"} if batch_invariant else {}):
            self.communicator = connect(cpu_group, device=device.index if device.type == "cuda" else None, name=name)

    def all_reduce(self, input_: Tensor, out: Tensor | None = None) -> Tensor:
        """Returns `out`, which may be `input_`, or else a tensor with the strides of empty_like(input_)."""
        out = torch.empty_like(input_) if out is None else out
        bits = self.bits if input_.nbytes >= self._bits_from and input_.dtype in FLOATS else None
        source = input_.contiguous()
        if out.is_contiguous():
            sum_into(self.communicator, source, out, bits)
            return out
        return out.copy_(self.all_reduce(source))

    def all_gather(self, input_: Tensor, dim: int = -1) -> Tensor:
        dim = range(input_.dim())[dim]
        parts = input_.new_empty((self.communicator.size, *input_.shape))
        self.communicator.all_gather(input_.contiguous(), parts)
        return parts.movedim(0, dim).flatten(dim, dim + 1).contiguous()

    def reduce_scatter(self, input_: Tensor, dim: int = -1) -> Tensor:
        source = input_.movedim(dim, 0).contiguous()
        out = source.new_empty(scattered(source.shape, self.communicator.size))
        self.communicator.reduce_scatter(source, out)
        return out.movedim(0, dim).contiguous()
