"""The torch.distributed process group of a run that torchrun started."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

import torch
from torch import distributed

from nightrender.distributed import DistributedContext
from nightrender.errors import UsageError

#: One machine may still be filling its cache when another is ready.
_TIMEOUT = timedelta(hours=2)


@contextmanager
def join_process_group(device: torch.device) -> Iterator[torch.device]:
    """Join the other processes, if any, and yield this process's device. Each takes its own GPU.

    Raises:
        UsageError: If there are more processes on this machine than GPUs.
    """
    context = DistributedContext.from_torchrun()
    if context.world_size > 1 and device.type == "cuda":
        device = torch.device("cuda", context.local_rank)
        if context.local_rank >= (gpu_count := torch.cuda.device_count()):
            raise UsageError(f"LOCAL_RANK is {context.local_rank}, and this machine has {gpu_count} GPUs")
    if device.type == "cuda" and device.index is not None:
        torch.cuda.set_device(device)
    if context.world_size == 1:
        yield device
        return
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=_TIMEOUT)
    try:
        yield device
    finally:
        distributed.destroy_process_group()
