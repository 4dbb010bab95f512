"""The structs and functions of rccl/rccl.h and tutti/comm.h that the package uses."""

import ctypes
from ctypes import POINTER, c_char_p, c_double, c_float, c_int, c_size_t, c_uint, c_void_p

from tutti._library import declare

_VERSION = 22707
_UNDEFINED = -(2**31)
NO_COLOR = -1
SHRINK_ABORT = 1


class UniqueId(ctypes.Structure):
    _fields_ = (("internal", ctypes.c_ubyte * 128),)


class Config(ctypes.Structure):
    """The start of ncclConfig_t. The library takes the defaults for what lies beyond `size`."""

    _fields_ = (
        ("size", c_size_t),
        ("magic", c_uint),
        ("version", c_uint),
        ("blocking", c_int),
        ("cgaClusterSize", c_int),
        ("minCTAs", c_int),
        ("maxCTAs", c_int),
        ("netName", c_char_p),
        ("splitShare", c_int),
        ("trafficClass", c_int),
        ("commName", c_char_p),
    )

    def __init__(self, name: str | None, max_blocks: int | None) -> None:
        super().__init__(ctypes.sizeof(self), 0xCAFEBEEF, _VERSION, 1, _UNDEFINED, _UNDEFINED)
        self.splitShare = self.trafficClass = _UNDEFINED
        self.maxCTAs = _UNDEFINED if max_blocks is None else max_blocks
        self.commName = name.encode() if name else None


class SimInfo(ctypes.Structure):
    _fields_ = (("size", c_size_t), ("magic", c_uint), ("version", c_uint), ("estimatedTime", c_float))

    def __init__(self) -> None:
        super().__init__(ctypes.sizeof(self), 0x74685283, _VERSION)


_Comm = _Stream = _Buffer = c_void_p
_Type = _Operator = _Rank = c_int
_Count = c_size_t
_Counts = POINTER(c_size_t)

get_unique_id = declare("ncclGetUniqueId", POINTER(UniqueId))
init_rank = declare("tuttiCommInitRank", POINTER(_Comm), c_int, UniqueId, _Rank, c_int, c_double, POINTER(Config))
split = declare("ncclCommSplit", _Comm, c_int, c_int, POINTER(_Comm), POINTER(Config))
shrink = declare("ncclCommShrink", _Comm, POINTER(_Rank), c_int, POINTER(_Comm), POINTER(Config), c_int)
destroy = declare("ncclCommDestroy", _Comm)
abort = declare("ncclCommAbort", _Comm)

get_async_error = declare("ncclCommGetAsyncError", _Comm, POINTER(c_int))
get_rank = declare("ncclCommUserRank", _Comm, POINTER(c_int))
get_size = declare("ncclCommCount", _Comm, POINTER(c_int))
get_device = declare("ncclCommCuDevice", _Comm, POINTER(c_int))
uses_fnuz = declare("tuttiCommUsesFnuz", _Comm, POINTER(c_int))

group_start = declare("ncclGroupStart")
group_end = declare("ncclGroupEnd")
group_simulate_end = declare("ncclGroupSimulateEnd", POINTER(SimInfo))

all_reduce = declare("ncclAllReduce", _Buffer, _Buffer, _Count, _Type, _Operator, _Comm, _Stream)
reduce = declare("ncclReduce", _Buffer, _Buffer, _Count, _Type, _Operator, _Rank, _Comm, _Stream)
reduce_scatter = declare("ncclReduceScatter", _Buffer, _Buffer, _Count, _Type, _Operator, _Comm, _Stream)
broadcast = declare("ncclBcast", _Buffer, _Count, _Type, _Rank, _Comm, _Stream)
all_gather = declare("ncclAllGather", _Buffer, _Buffer, _Count, _Type, _Comm, _Stream)
gather = declare("ncclGather", _Buffer, _Buffer, _Count, _Type, _Rank, _Comm, _Stream)
scatter = declare("ncclScatter", _Buffer, _Buffer, _Count, _Type, _Rank, _Comm, _Stream)
all_to_all = declare("ncclAllToAll", _Buffer, _Buffer, _Count, _Type, _Comm, _Stream)
all_to_all_v = declare("ncclAllToAllv", _Buffer, _Counts, _Counts, _Buffer, _Counts, _Counts, _Type, _Comm, _Stream)
send = declare("ncclSend", _Buffer, _Count, _Type, _Rank, _Comm, _Stream)
recv = declare("ncclRecv", _Buffer, _Count, _Type, _Rank, _Comm, _Stream)
