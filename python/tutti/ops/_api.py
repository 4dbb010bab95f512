"""The structs and functions of tutti/overlap.h, tutti/quantized.h and tutti/batch.h, and those for registration."""

import contextlib
import ctypes
import weakref
from collections.abc import Callable, Iterator
from ctypes import POINTER, c_float, c_int, c_size_t, c_void_p
from typing import Any

from tutti._library import Error, Result, declare

GEMM_ALL_REDUCE, GEMM_REDUCE_SCATTER, ALL_GATHER_GEMM = range(3)
MAX_CHUNKS = 64
FP8_STATIC, FP8_PER_ROW = 1, 2

_Handle = _Comm = _Stream = _Buffer = c_void_p
_Type = c_int


class LayerNorm(ctypes.Structure):
    _fields_ = (*((name, _Buffer) for name in ("out", "bias", "residual", "scale", "shift")), ("epsilon", c_float))


class RmsNorm(ctypes.Structure):
    _fields_ = (
        *((name, _Buffer) for name in ("out", "residual_out", "bias", "residual", "weight", "scales")),
        ("epsilon", c_float),
        ("weight_offset", c_float),
        ("output", c_int),
    )


class Rows(ctypes.Structure):
    """The start of tuttiRows_t."""

    _fields_ = (("first", c_size_t), ("count", c_size_t), ("data", _Buffer))


Gemm = ctypes.CFUNCTYPE(c_int, POINTER(Rows), c_void_p, _Stream)
BatchBody = ctypes.CFUNCTYPE(c_int, POINTER(_Buffer), c_void_p, _Stream)


class OverlapConfig(ctypes.Structure):
    _fields_ = (
        ("kind", c_int),
        ("rows", c_size_t),
        ("columns", c_size_t),
        ("datatype", _Type),
        ("chunks", c_int),
        ("blocks", c_int),
        ("flags", c_int),
    )


class OverlapArgs(ctypes.Structure):
    _fields_ = (
        ("gemm", Gemm),
        ("user", c_void_p),
        ("matrix", _Buffer),
        ("shard", _Buffer),
        ("norm", POINTER(LayerNorm)),
    )


_MATRIX = (_Buffer, c_size_t, c_size_t, _Type)

all_reduce_layer_norm = declare("tuttiAllReduceLayerNorm", *_MATRIX, POINTER(LayerNorm), _Comm, _Stream)
all_reduce_rms_norm = declare("tuttiAllReduceRmsNorm", *_MATRIX, POINTER(RmsNorm), _Comm, _Stream)
all_reduce_quantized = declare("tuttiAllReduceQuantized", _Buffer, _Buffer, c_size_t, _Type, c_int, _Comm, _Stream)

overlap_create = declare(
    "tuttiOverlapCreate", POINTER(_Handle), _Comm, POINTER(OverlapConfig), POINTER(OverlapArgs), _Stream
)
overlap_launch = declare("tuttiOverlapLaunch", _Handle, POINTER(OverlapArgs), _Stream)
overlap_destroy = declare("tuttiOverlapDestroy", _Handle)

batch_create = declare("tuttiBatchCreate", POINTER(_Handle), _Comm, BatchBody, c_void_p, POINTER(_Buffer), c_size_t)
batch_rebind = declare("tuttiBatchRebind", _Handle, POINTER(_Buffer))
batch_launch = declare("tuttiBatchLaunch", _Handle, _Stream)
batch_destroy = declare("tuttiBatchDestroy", _Handle)

mem_alloc = declare("ncclMemAlloc", POINTER(_Buffer), c_size_t)
mem_free = declare("ncclMemFree", _Buffer)
register = declare("ncclCommRegister", _Comm, _Buffer, c_size_t, POINTER(_Handle))
deregister = declare("ncclCommDeregister", _Comm, _Handle)


def release_with(owner: object, release: Callable[..., None], *arguments: object) -> None:
    """Calls `release` when `owner` is collected. It may wait for the device, so it is left out at exit."""
    finalizer: Any = weakref.finalize(owner, release, *arguments)
    finalizer.atexit = False


class Callback:
    """A C function pointer that runs Python. An exception cannot pass through C, so it is kept and raised later."""

    def __init__(self, prototype: Callable[[Callable[..., int]], Any]) -> None:
        self._function: list[Callable[..., None]] = []
        self._raised: list[BaseException] = []
        function, raised = self._function, self._raised  # not self, which would make a cycle

        def call(*arguments: object) -> int:
            try:
                function[0](*arguments)
            except BaseException as error:
                raised.append(error)
                return Result.INVALID_USAGE
            return 0

        self.pointer = prototype(call)

    @contextlib.contextmanager
    def running(self, function: Callable[..., None]) -> Iterator[None]:
        """Within the block, `pointer` runs `function`, whose exception replaces the library's."""
        self._function.append(function)
        try:
            yield
        except Error:
            if self._raised:
                raise self._raised[0] from None
            raise
        finally:
            self._function.clear()
            self._raised.clear()
