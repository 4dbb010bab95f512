"""Reads the description of an array that exports DLPack."""

import ctypes
from typing import Any, NamedTuple

_READ_ONLY, _COPIED = 1, 2
_DEVICE_KINDS = {1: "cpu", 2: "nvidia", 3: "cpu", 10: "amd", 11: "cpu", 13: "nvidia"}  # pinned memory is the CPU's
_SIZED_TYPES = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex"}
_OTHER_TYPES = {
    6: "bool",
    10: "float8_e4m3fn",
    11: "float8_e4m3fnuz",
    12: "float8_e5m2",
    13: "float8_e5m2fnuz",
    14: "float8_e8m0fnu",
}


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("type_code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _VersionedTensor(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Export(NamedTuple):
    capsule: object  # never marked as used, so that its destructor releases the array
    address: int
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...] | None  # in elements; None if contiguous
    writable: bool


def device_of(array: Any) -> tuple[str, int]:
    """The kind of device, which is "cpu" or a back end's name, and its ordinal."""
    kind, ordinal = array.__dlpack_device__()
    return _DEVICE_KINDS.get(kind, f"DLPack device type {int(kind)}"), ordinal


def export(array: Any, stream: int) -> Export:
    """The array's library makes `stream` wait for the work that it has queued on the array."""
    kind, _ = device_of(array)
    # DLPack's number for CUDA's NULL stream is 1.
    consumer = None if kind == "cpu" else stream or int(kind == "nvidia")
    try:
        capsule = array.__dlpack__(stream=consumer, max_version=(1, 1))
    except TypeError:  # a producer from before DLPack 1.0
        capsule = array.__dlpack__(stream=consumer)

    name = _capsule_name(capsule)
    if name == b"dltensor_versioned":
        versioned = _VersionedTensor.from_address(_capsule_pointer(capsule, name))
        tensor, flags = versioned.tensor, versioned.flags
    else:
        tensor, flags = _Tensor.from_address(_capsule_pointer(capsule, b"dltensor")), 0

    code = tensor.type_code
    dtype = _OTHER_TYPES.get(code) or f"{_SIZED_TYPES.get(code, f'DLPack code {code} of bits ')}{tensor.bits}"
    return Export(
        capsule,
        tensor.data + tensor.byte_offset,
        dtype if tensor.lanes == 1 else f"{dtype}x{tensor.lanes}",
        tuple(tensor.shape[: tensor.ndim]),
        tuple(tensor.strides[: tensor.ndim]) if tensor.strides else None,
        not flags & (_READ_ONLY | _COPIED),
    )
