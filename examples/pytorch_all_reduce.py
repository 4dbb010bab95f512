"""An ordinary PyTorch program. To run it on Tutti and print Tutti's version:

NCCL_DEBUG=VERSION tutti run -- torchrun --standalone --nproc-per-node 2 pytorch_all_reduce.py
"""

import os

import torch
import torch.distributed as dist


def main() -> None:
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    dist.init_process_group("nccl", device_id=device)
    value = torch.tensor([dist.get_rank() + 1], device=device)
    dist.all_reduce(value)
    print(f"rank {dist.get_rank()}: the sum is {value.item()}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
