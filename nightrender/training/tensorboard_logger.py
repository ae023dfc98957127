"""Writes a run's metrics and sample images for TensorBoard."""

from importlib.util import find_spec
from pathlib import Path

import torch

from nightrender.training.tasks import LossInputs

_IMAGE_COUNT = 4


def is_tensorboard_installed() -> bool:
    return find_spec("tensorboard") is not None


class TensorBoardLogger:
    """On resume, the entries after `global_step` are discarded."""

    def __init__(self, directory: Path, global_step: int) -> None:
        from torch.utils.tensorboard import SummaryWriter

        self._writer = SummaryWriter(str(directory), purge_step=global_step + 1, flush_secs=20)

    def log_metrics(self, step: int, metrics: dict[str, float]) -> None:
        for name, value in metrics.items():
            self._writer.add_scalar(name, value, step)

    def log_images(self, step: int, results: list[LossInputs]) -> None:
        """Log the first few predictions, each with its target on the right."""
        pairs = [pair for result in results for pair in zip(result.srgb, result.target_srgb, strict=True)]
        for index, pair in enumerate(pairs[:_IMAGE_COUNT]):
            self._writer.add_image(f"prediction_and_target/{index}", torch.cat(pair, 2).clamp(0, 1), step)

    def close(self) -> None:
        self._writer.close()
