import torch
import torch.distributed as dist

dist.init_process_group("gloo")
value = torch.tensor([float(dist.get_rank())])
dist.all_reduce(value, op=dist.ReduceOp.AVG)
assert value.item() == 0.5
dist.destroy_process_group()
