"""From a group to its communicator, by way of a string, since an operator takes no other objects."""

import weakref
from typing import Any, TypeAlias

import torch
import torch.distributed as dist

import tutti.distributed
from tutti._library import backend
from tutti.communicator import Communicator, by_key, unique_id

Group: TypeAlias = dist.ProcessGroup | Communicator | None

# The communicators for process groups of other back ends.
_connected: weakref.WeakKeyDictionary[dist.ProcessGroup, Communicator] = weakref.WeakKeyDictionary()


def key_of(group: Group) -> str:
    """torch.compile traces this."""
    if group is None:
        return ""
    if isinstance(group, Communicator):
        return group.key
    if not isinstance(group, dist.ProcessGroup):
        raise TypeError(f"group is {group!r}, not a tutti.Communicator or a process group that this rank is in")
    return str(group.group_name)


def _resolve(key: str) -> Communicator | dist.ProcessGroup:
    if not key:
        return dist.distributed_c10d._get_default_group()
    return by_key.get(key) or torch._C._distributed_c10d._resolve_process_group(dist.distributed_c10d.GroupName(key))


def size_of(key: str) -> int:
    """Unlike communicator_of(), it never connects."""
    group = _resolve(key)
    return group.size if isinstance(group, Communicator) else group.size()


def communicator_of(key: str) -> Communicator:
    """The first call for a process group may connect, which is collective."""
    group = _resolve(key)
    if isinstance(group, Communicator):
        return group
    if isinstance(group, tutti.distributed.ProcessGroup):
        return tutti.distributed.communicator(group)
    if group not in _connected:
        if is_capturing():
            raise RuntimeError("Tutti cannot connect during a graph capture: use the group in an operator before it")
        _connected[group] = connect(group)
    return _connected[group]


def connect(group: dist.ProcessGroup, **options: Any) -> Communicator:
    """Collective. Makes a communicator of the ranks of `group`, with the options of its constructor."""
    ids: list[Any] = [unique_id() if group.rank() == 0 else None]
    dist.broadcast_object_list(ids, group=group, group_src=0)
    return Communicator(ids[0], group.rank(), group.size(), **options)


def device_of(communicator: Communicator) -> torch.device:
    return torch.device("cpu") if communicator.device is None else torch.device("cuda", communicator.device)


def is_capturing() -> bool:
    return backend() != "host" and torch.cuda.is_current_stream_capturing()
