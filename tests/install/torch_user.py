"""A program that does not import tutti."""

import torch
import torch.distributed as dist

dist.init_process_group("tutti")
value = torch.tensor([dist.get_rank() + 1])
dist.all_reduce(value)
print(f"the sum is {value.item()}\n", end="")
