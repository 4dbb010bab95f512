"""A function of tensors as a batch of tutti/batch.h."""

import ctypes
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from tutti._arrays import wrong_device
from tutti.communicator import Communicator
from tutti.ops import _api
from tutti.ops._groups import Group, communicator_of, device_of, is_capturing, key_of


class Batch:
    """Launches the operators and collectives of `body` with one call, as a graph if that measures faster.

    `body(*tensors)` leaves its results in its tensors, and returns None. It must not wait for the device or draw random
    numbers, must do the same for all tensors of the same shapes, and may communicate only in `group`.
    """

    def __init__(self, body: Callable[..., None], *, group: Group = None) -> None:
        self._body, self._key = body, key_of(group)
        self._recordings: dict[object, _Recording] = {}

    def __call__(self, *tensors: Tensor) -> None:
        """The tensors may be other ones in each call."""
        if torch.compiler.is_compiling():
            return self._run(tensors)
        communicator = communicator_of(self._key)
        for index, tensor in enumerate(tensors):
            if not isinstance(tensor, Tensor):
                raise TypeError(f"argument {index} is a {type(tensor).__name__}, not a tensor")
            if tensor.device != device_of(communicator):
                raise wrong_device(f"argument {index}", tensor.device, communicator.device)
        if communicator.device is None or is_capturing():
            return self._run(tensors)

        layout = tuple((tensor.shape, tensor.stride(), tensor.dtype) for tensor in tensors)
        if layout in self._recordings:
            return self._recordings[layout].launch(tensors, lambda: self._run(tensors))
        self._run(tensors)  # what it loads or autotunes at its first call cannot be captured
        self._recordings[layout] = _Recording(communicator)

    def _run(self, tensors: Sequence[Tensor]) -> None:
        with torch.no_grad():
            if self._body(*tensors) is not None:
                raise TypeError("the body of a batch must leave its results in its tensors, and return None")


class _Recording:
    """The tuttiBatch_t for one set of shapes."""

    def __init__(self, communicator: Communicator) -> None:
        self._comm, self._device = communicator.handle, communicator.device
        self._handle = ctypes.c_void_p()
        self._callback = _api.Callback(_api.BatchBody)
        # A graph goes on using the addresses of the body's temporaries, so no other tensor may get them.
        with torch.cuda.device(self._device):
            self._pool = torch.cuda.MemPool()
        _api.release_with(self, _api.batch_destroy, self._handle)

    def launch(self, tensors: Sequence[Tensor], run: Callable[[], None]) -> None:
        current = torch.cuda.current_stream(self._device).cuda_stream

        def body(_buffers: object, _user: object, stream: int | None) -> None:
            if (stream or 0) == current:
                return run()
            capturing = torch.cuda.ExternalStream(stream, self._device)
            with torch.cuda.stream(capturing), torch.cuda.use_mem_pool(self._pool, self._device):
                run()

        buffers = (ctypes.c_void_p * len(tensors))(*(tensor.data_ptr() for tensor in tensors))
        with self._callback.running(body):
            if self._handle:
                _api.batch_rebind(self._handle, buffers)
            else:
                _api.batch_create(self._handle, self._comm, self._callback.pointer, None, buffers, len(tensors))
            _api.batch_launch(self._handle, current)
