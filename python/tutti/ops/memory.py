"""Tensors in registered memory, on which large collectives skip staging."""

import contextlib
import ctypes
from collections.abc import Sequence

import torch
from torch import Tensor

from tutti._library import Error
from tutti.communicator import Communicator
from tutti.ops import _api
from tutti.ops._groups import Group, communicator_of, device_of, is_capturing, key_of


def registered_empty(shape: int | Sequence[int], dtype: torch.dtype | None = None, *, group: Group = None) -> Tensor:
    """As torch.empty(), on the group's device. The memory is freed with its last view, which waits for the device."""
    communicator = communicator_of(key_of(group))
    device = device_of(communicator)
    like = torch.empty(shape, dtype=dtype, device="meta")
    if like.nbytes == 0:
        return torch.empty_like(like, device=device)
    if is_capturing():
        raise RuntimeError("registered memory cannot be allocated during a graph capture")
    with torch.cuda.device(-1 if communicator.device is None else communicator.device):
        memory = _Memory(communicator, like.nbytes)
    if communicator.device is None:
        array = (ctypes.c_ubyte * like.nbytes).from_address(memory.address)
        vars(array)["owner"] = memory
        raw = torch.frombuffer(array, dtype=torch.uint8)
    else:
        raw = torch.as_tensor(memory, device=device)
    return torch.empty(0, dtype=like.dtype, device=device).set_(raw.untyped_storage(), 0, like.shape)


class _Memory:
    """Bytes from ncclMemAlloc, which a tensor made from this object keeps alive."""

    def __init__(self, communicator: Communicator, size: int) -> None:
        address, registration = ctypes.c_void_p(), ctypes.c_void_p()
        _api.mem_alloc(address, size)
        _api.release_with(self, _release, communicator.handle, address, registration)
        _api.register(communicator.handle, address, size, registration)
        self.address = address.value or 0
        self.__cuda_array_interface__ = {
            "shape": (size,),
            "typestr": "|u1",
            "data": (self.address, False),
            "version": 2,
        }


def _release(comm: int, address: ctypes.c_void_p, registration: ctypes.c_void_p) -> None:
    with contextlib.suppress(Error):  # a communicator that was closed has no registrations
        _api.deregister(comm, registration)
    _api.mem_free(address)
