"""The plug-in for vLLM. Every vLLM process imports this module, so while it is off it imports nothing else."""

import functools
import logging
from typing import Any

from tutti.plugins import _settings

_logger = logging.getLogger("vllm.plugins.tutti")


def register() -> None:
    """The entry point in vllm.general_plugins."""
    if _settings.enabled():
        _install()


@functools.cache
def _install() -> None:
    from vllm.config.vllm import OPTIMIZATION_LEVEL_TO_CONFIG
    from vllm.distributed.device_communicators.base_device_communicator import DeviceCommunicatorBase

    # This pass hands all-reduces to FlashInfer or AITER, past the communicator. A user can still ask for it.
    for defaults in OPTIMIZATION_LEVEL_TO_CONFIG.values():
        defaults["compilation_config"]["pass_config"]["fuse_allreduce_rms"] = False

    # vLLM checks its communicators' exact class in places, so they keep it, and instances get Tutti's methods.
    initialize = DeviceCommunicatorBase.__init__

    @functools.wraps(initialize)
    def initialize_with_tutti(communicator: Any, *arguments: Any, **options: Any) -> None:
        initialize(communicator, *arguments, **options)
        if communicator.unique_name.partition(":")[0] == "tp" and communicator.world_size > 1:
            _attach(communicator)

    DeviceCommunicatorBase.__init__ = initialize_with_tutti


def _attach(communicator: Any) -> None:
    from vllm import envs

    from tutti.plugins._tensor_parallel import TensorParallel

    name = communicator.unique_name
    tutti = TensorParallel(communicator.cpu_group, communicator.device, name, envs.VLLM_BATCH_INVARIANT)
    destroy = communicator.destroy

    def destroy_with_tutti() -> None:
        destroy()
        tutti.communicator.close()

    communicator.all_reduce = tutti.all_reduce
    communicator.all_gather = tutti.all_gather
    communicator.reduce_scatter = tutti.reduce_scatter
    communicator.destroy = destroy_with_tutti
    _logger.info("Tutti serves the collectives of group %s", name)
