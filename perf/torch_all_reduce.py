"""Times torch.distributed.all_reduce on Tutti, beside Gloo for CPU tensors or NCCL or RCCL for GPU tensors:

    torchrun --standalone --nproc-per-node 2 perf/torch_all_reduce.py

The two take turns. A time is the median over the trials of the slowest rank's mean, and each trial's result is checked.
"""

import argparse
import math
import os
import statistics
import time
from typing import Any

import torch
import torch.distributed as dist

import tutti.distributed


def time_trial(group: Any, tensor: torch.Tensor, calls: int) -> float:
    """The seconds for each of `calls` all-reduces in place."""
    ranks = dist.get_world_size()
    pattern = torch.arange(len(tensor), device=tensor.device).remainder_(7).add_(1)
    tensor.copy_(pattern).mul_(dist.get_rank() + 1)
    dist.barrier(group)
    start = time.perf_counter()
    for _ in range(calls):
        dist.all_reduce(tensor, group=group)
    if tensor.is_cuda:
        torch.cuda.synchronize()
    seconds = torch.tensor((time.perf_counter() - start) / calls, device=tensor.device)

    expected = pattern * float(ranks * (ranks + 1) // 2 * ranks ** (calls - 1))
    if not torch.allclose(tensor, expected, rtol=1e-4):
        raise SystemExit(f"{dist.get_backend(group)} gave a wrong sum for {tensor.nbytes} bytes")
    dist.all_reduce(seconds, dist.ReduceOp.MAX, group)
    return float(seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--max-bytes", type=int, default=64 << 20, help="sizes go up from 1 KiB by factors of 4")
    parser.add_argument("--trials", type=int, default=9)
    options = parser.parse_args()
    if options.max_bytes < 1024 or options.trials < 1:
        parser.error("--max-bytes must be at least 1024, and --trials at least 1")

    device, peer = ("cpu", "gloo") if tutti.backend() == "host" else ("cuda", "nccl")
    if device == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    dist.init_process_group(peer)
    groups = dist.new_group(backend="tutti"), dist.group.WORLD
    most_calls = int(100 / math.log2(max(dist.get_world_size(), 2)))  # so that the sums stay finite

    lines, ratios = [f"{'bytes':>10} {'tutti us':>10} {peer + ' us':>10} {'ratio':>7}"], []
    for size in (1024 * 4**power for power in range(16) if 1024 * 4**power <= options.max_bytes):
        tensor = torch.empty(size // 4, device=device)
        calls = max(3, min(most_calls, (32 << 20) // size))
        _warm_up, *trials = [[time_trial(group, tensor, calls) for group in groups] for _ in range(options.trials + 1)]
        ours, theirs = (statistics.median(times) for times in zip(*trials, strict=True))
        ratios.append(theirs / ours)
        lines.append(f"{size:>10} {ours * 1e6:>10.1f} {theirs * 1e6:>10.1f} {ratios[-1]:>7.2f}")
    if dist.get_rank() == 0:
        print(f"PyTorch {torch.__version__}, {dist.get_world_size()} ranks, float32 on {device}", *lines, sep="\n")
        print(f"geometric mean of the ratios: {statistics.geometric_mean(ratios):.2f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
