"""A collective on a group split from a non-blocking one hangs. Two ranks. The control's groups block."""

import os

import torch
import torch.distributed as dist
from twin import control, init

os.environ["TORCH_NCCL_USE_COMM_NONBLOCKING"] = "0" if control else "1"
tensor = torch.zeros(100, device=init())
for _ in range(10):
    # While this is unfinished, the parent's watchdog thread polls the parent.
    dist.all_reduce(tensor)
    child = dist.new_group()
    dist.broadcast(tensor, 0, group=child)
torch.cuda.synchronize()
dist.destroy_process_group()
