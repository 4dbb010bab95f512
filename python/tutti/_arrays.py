"""From an array of any library to the buffer that a C function takes, and from a stream to its handle."""

import functools
import math
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from tutti import _dlpack
from tutti._dtypes import DataType, data_type
from tutti._library import backend


class Buffer(NamedTuple):
    address: int
    elements: int  # of dtype.code
    dtype: DataType
    shape: tuple[int, ...]
    owner: object  # keeps the memory alive


class Place(NamedTuple):
    """Where a call runs."""

    device: int | None  # None on the host back end
    stream: int


def _describe(device: int | None) -> str:
    return "the CPU" if device is None else f"GPU {device}"


def wrong_device(name: str, actual: object, wanted: int | None) -> ValueError:
    return ValueError(
        f"{name} is on device {actual}, but the communicator is on {_describe(wanted)} ({backend()} back end)"
    )


def _wrong_strides(name: str, shape: tuple[int, ...], strides: tuple[int, ...]) -> ValueError:
    return ValueError(f"{name} is not contiguous: it has shape {tuple(shape)} and strides {strides}")


_known_types: dict[object, DataType] = {}


def _data_type(dtype: object, name: str) -> DataType:
    return _known_types.get(dtype) or _known_types.setdefault(dtype, data_type(dtype, name))


def _from_torch(tensor: Any, name: str, place: Place, written: bool) -> Buffer:
    if not (tensor.is_cpu if place.device is None else tensor.is_cuda and tensor.get_device() == place.device):
        raise wrong_device(name, tensor.device, place.device)
    if tensor.layout is not sys.modules["torch"].strided or tensor.is_nested:
        raise TypeError(f"{name} is sparse or nested, with layout {tensor.layout}; it must be dense")
    if not tensor.is_contiguous():
        raise _wrong_strides(name, tensor.shape, tensor.stride())
    dtype = _data_type(tensor.dtype, name)
    if dtype.width > 1 and tensor.is_conj():
        raise ValueError(f"{name} is a conjugate view; use resolve_conj()")
    address, elements = tensor.data_ptr(), tensor.numel()
    if elements and not tensor.untyped_storage().data_ptr():
        raise ValueError(f"the storage of {name} has been freed")
    return Buffer(address, elements * dtype.width, dtype, tensor.shape, tensor)


def _from_wrapper(tensor: Any, name: str, place: Place, written: bool) -> Buffer:
    """For a subclass of Tensor with __torch_dispatch__, such as DTensor."""
    if type(tensor).__name__ != "AsyncCollectiveTensor":  # what a functional collective returns
        raise TypeError(f"{name}, a {type(tensor).__name__}, has no memory of its own")
    return buffer_of(tensor.wait(), name, place, written)


def _from_ndarray(array: Any, name: str, address: int) -> Buffer:
    if not array.flags.c_contiguous:
        raise _wrong_strides(name, array.shape, array.strides)
    dtype = _data_type(array.dtype, name)
    if address % array.dtype.alignment:
        raise ValueError(f"{name} is not aligned for dtype {dtype.name}")
    return Buffer(address, array.size * dtype.width, dtype, array.shape, array)


def _from_numpy(array: Any, name: str, place: Place, written: bool) -> Buffer:
    if place.device is not None:
        raise wrong_device(name, "cpu", place.device)
    if written and not array.flags.writeable:
        raise ValueError(f"{name} is read-only")
    return _from_ndarray(array, name, array.ctypes.data)


def _from_cupy(array: Any, name: str, place: Place, written: bool) -> Buffer:
    if array.device.id != place.device:
        raise wrong_device(name, f"cuda:{array.device.id}", place.device)
    return _from_ndarray(array, name, array.data.ptr)


def _from_dlpack(array: Any, name: str, place: Place, written: bool) -> Buffer:
    if not hasattr(array, "__dlpack__"):
        raise TypeError(
            f"{name} is a {type(array).__name__}, not an array of NumPy, CuPy or PyTorch or one with DLPack"
        )
    kind, ordinal = _dlpack.device_of(array)
    if not (kind == "cpu" if place.device is None else (kind, ordinal) == (backend(), place.device)):
        raise wrong_device(name, f"{kind}:{ordinal}", place.device)
    export = _dlpack.export(array, place.stream)
    shape, strides, elements = export.shape, export.strides, math.prod(export.shape)
    if (
        elements
        and strides
        and any(shape[i] > 1 and strides[i] != math.prod(shape[i + 1 :]) for i in range(len(shape)))
    ):
        raise _wrong_strides(name, shape, strides)
    if written and not export.writable:
        raise ValueError(f"{name} is read-only")
    dtype = _data_type(export.dtype, name)
    return Buffer(export.address, elements * dtype.width, dtype, shape, export.capsule)


@functools.cache
def _reader_of(kind: Any) -> Callable[[Any, str, Place, bool], Buffer]:
    readers = {"torch.Tensor": _from_torch, "numpy.ndarray": _from_numpy, "cupy.ndarray": _from_cupy}
    names = (f"{base.__module__}.{base.__name__}" for base in kind.__mro__)
    reader = next((readers[name] for name in names if name in readers), _from_dlpack)
    if reader is _from_torch and kind.__torch_dispatch__ is not sys.modules["torch"].Tensor.__torch_dispatch__:
        return _from_wrapper
    return reader


def buffer_of(array: Any, name: str, place: Place, written: bool = False) -> Buffer:
    """Raises TypeError or ValueError, with `name` in the message, unless a call at `place` can use `array`."""
    return _reader_of(array.__class__)(array, name, place, written)


def current_stream(array: Any, device: int | None) -> int:
    """The current stream of PyTorch or CuPy if `array` is theirs, and otherwise the NULL stream."""
    if device is None:
        return 0
    reader = _reader_of(array.__class__)
    if reader in (_from_torch, _from_wrapper) and array.is_cuda:
        return int(sys.modules["torch"]._C._cuda_getCurrentRawStream(device))
    return int(sys.modules["cupy"].cuda.get_current_stream(device).ptr) if reader is _from_cupy else 0


def stream_handle(stream: Any, device: int | None) -> int:
    """`stream` is PyTorch's, CuPy's, one with __cuda_stream__, or a handle."""
    if device is None:
        raise ValueError("the host back end takes no stream: a call returns when its work is done")
    if hasattr(stream, "__cuda_stream__") and not hasattr(stream, "cuda_stream"):
        return int(stream.__cuda_stream__()[1])
    handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    if not isinstance(handle, int):
        raise TypeError(f"stream is a {type(stream).__name__}, not a stream of PyTorch or CuPy or a handle")
    return handle
