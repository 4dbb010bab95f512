"""Tutti's own features as PyTorch operators, for inference. They can be captured in graphs, and compiled.

`group` is a process group of any back end, a tutti.Communicator, or None for the default process group.
A function whose name ends in an underscore overwrites its first argument.
"""

# ruff: noqa: E402
from tutti._pytorch import require

require(__name__, 2, 10)  # first, since the modules below import what an older PyTorch lacks

from tutti.ops.batch import Batch
from tutti.ops.collectives import all_gather, all_reduce, all_reduce_, all_reduce_coalesced_, reduce_scatter
from tutti.ops.linear import all_gather_linear, linear_all_reduce, linear_all_reduce_layer_norm, linear_reduce_scatter
from tutti.ops.memory import registered_empty
from tutti.ops.norms import all_reduce_layer_norm_, all_reduce_rms_norm_, all_reduce_rms_norm_fp8_

__all__ = [
    "Batch",
    "all_gather",
    "all_gather_linear",
    "all_reduce",
    "all_reduce_",
    "all_reduce_coalesced_",
    "all_reduce_layer_norm_",
    "all_reduce_rms_norm_",
    "all_reduce_rms_norm_fp8_",
    "linear_all_reduce",
    "linear_all_reduce_layer_norm",
    "linear_reduce_scatter",
    "reduce_scatter",
    "registered_empty",
]
