"""The torch.distributed back end "tutti". Where pip has not installed the package, importing this registers it."""

import torch.distributed

from tutti._pytorch import require
from tutti._registration import register
from tutti.communicator import Communicator
from tutti.distributed.process_group import ProcessGroup

__all__ = ["ProcessGroup", "communicator"]

require(__name__, 2, 8)
register()


def communicator(group: torch.distributed.ProcessGroup | None = None) -> Communicator:
    """The communicator of `group`, or of the default group. Calls on it are ordered after the group's earlier calls.

    On a GPU, a group that has not been used yet connects now, on the current device, which is collective.
    """
    if group is None:
        group = torch.distributed.distributed_c10d._get_default_group()
    if not isinstance(group, ProcessGroup):
        raise TypeError(f'the process group has the back end "{torch.distributed.get_backend(group)}", not "tutti"')
    return group.communicator()
