"""A group that is left for PyTorch to abort at exit makes NCCL warn. Two ranks. The control destroys it."""

import os

import torch
import torch.distributed as dist
from twin import control, init

os.environ.setdefault("NCCL_DEBUG", "WARN")
dist.all_reduce(torch.ones(1, device=init()))
torch.cuda.synchronize()
if control:
    dist.destroy_process_group()
