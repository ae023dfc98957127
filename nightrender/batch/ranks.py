"""Sharing a batch between ranks. They need no process group; torch is imported only if there are several."""

import json
import os
from datetime import timedelta
from itertools import zip_longest
from pathlib import Path

from nightrender.batch.report import Report
from nightrender.distributed import DistributedContext

_GATHER_TIMEOUT = timedelta(days=7)  # torchrun itself ends the wait if a rank dies


def add_rank_suffix(path: Path, context: DistributedContext) -> Path:
    """Return the path for a report or gallery, which isolated ranks cannot share."""
    return path.with_name(f"{path.stem}.rank{context.rank}{path.suffix}") if context.is_isolated else path


def select_rank_device(requested_device: str, context: DistributedContext) -> str:
    """Distribute a machine's ranks over its GPUs, unless `requested_device` names a particular device."""
    if context.world_size == 1 or requested_device not in ("auto", "cuda"):
        return requested_device
    import torch

    gpu_count = torch.cuda.device_count()
    return f"cuda:{context.local_rank % gpu_count}" if gpu_count else requested_device


def gather_reports(report: Report, context: DistributedContext) -> Report | None:
    """Combine the ranks' reports in job order, if they have a store.

    Returns:
        None on the ranks that sent theirs to rank 0. They must exit with 0, because torchrun stops all ranks
        as soon as one fails.
    """
    if not context.has_store:
        return report
    from torch.distributed import rendezvous

    store, _, _ = next(rendezvous("env://", timeout=_GATHER_TIMEOUT))
    prefix = f"nightrender/{os.environ.get('TORCHELASTIC_RESTART_COUNT')}/"
    if not context.is_main:
        store.set(f"{prefix}{context.rank}", json.dumps(report.to_dict()))
        return None
    reports = [report]
    reports += [Report.from_json(store.get(f"{prefix}{rank}")) for rank in range(1, context.world_size)]
    rounds = zip_longest(*(part.files for part in reports))
    return Report(
        files=tuple(outcome for outcomes in rounds for outcome in outcomes if outcome),
        total=sum(part.total for part in reports),
        device=", ".join(dict.fromkeys(part.device for part in reports if part.device)) or None,
        seconds=max(part.seconds for part in reports),
    )
