"""Tells torch.distributed of the back end. `import torch` runs this module, so it imports as little as it can."""

import contextlib
from typing import Any

from tutti._library import backend

NAME = "tutti"


def _create(options: Any, _backend_options: object) -> object:
    from tutti.distributed.process_group import ProcessGroup

    return ProcessGroup(options.store, options.group_rank, options.group_size, options.timeout)


def register() -> None:
    import torch.distributed

    devices = ["cpu" if backend() == "host" else "cuda"]
    torch.distributed.Backend.register_backend(NAME, _create, extended_api=True, devices=devices)


def register_at_import() -> None:
    """For a PyTorch that does not look back ends up by name. A broken library must not keep it from importing."""
    import torch.distributed

    if torch.distributed.is_available() and not hasattr(torch.distributed.Backend, "_ensure_backend_registered"):
        with contextlib.suppress(OSError):
            register()
