"""The training loop of every recipe: validation, checkpoints and resuming."""

import math
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from torch import distributed

from nightrender.distributed import DistributedContext
from nightrender.errors import DeviceError
from nightrender.filesystem import translate_output_errors
from nightrender.metrics.scores import mse_to_psnr
from nightrender.models.phvi_ispnet import PHVIISPNet
from nightrender.training.checkpoint import CHECKPOINT_NAME, Checkpoint, write_checkpoint
from nightrender.training.losses import PHVILoss
from nightrender.training.recipes import Recipe
from nightrender.training.step import StepRunner
from nightrender.training.tasks import Task
from nightrender.training.tensorboard_logger import TensorBoardLogger, is_tensorboard_installed

MODEL_NAME = "model.safetensors"
_CHECKPOINT_INTERVAL_SECONDS = 60
_REPORT_INTERVAL_SECONDS = 2
#: A run stops after this many consecutive steps with a non-finite gradient.
_MAX_SKIPPED_STEPS = 50
#: Added to each crop's mean squared error, so that flat crops do not dominate the validation PSNR.
_VALIDATION_MSE_FLOOR = 1e-6

#: Called with the number of completed steps and the latest metrics.
MetricsCallback = Callable[[int, dict[str, float]], None]


@dataclass(frozen=True)
class RunOutput:
    """Where a run is stored, and what is stored with it."""

    directory: Path
    #: Recorded in the weights file.
    metadata: dict[str, Any]
    #: Recorded in the checkpoint: see `Checkpoint.identity`.
    identity: dict[str, Any]
    #: Writes the network and its metadata to a weights file.
    save_model: Callable[[PHVIISPNet, Path, dict[str, Any]], None]
    #: Keep the weights with the best validation PSNR, rather than the last.
    keep_best: bool

    @property
    def model_path(self) -> Path:
        return self.directory / MODEL_NAME


class Trainer:
    """Writes checkpoint.safetensors, model.safetensors and logs/ as it trains. Only rank 0 uses the disk."""

    def __init__(
        self,
        network: PHVIISPNet,
        task: Task,
        loss: PHVILoss,
        recipe: Recipe,
        device: torch.device,
        output: RunOutput,
    ) -> None:
        """`recipe` is a result of `Recipe.resolve_steps`. Call `resume` before `fit`."""
        self.network, self.task, self.recipe = network.to(device).train(), task, recipe
        self.device, self.output = device, output
        self.runner = StepRunner(network, task, loss.to(device), recipe, device)
        self.global_step, self.best_psnr = 0, 0.0
        self._context = DistributedContext.from_torchrun()
        #: The global step and the optimizer's step count, when an applied step was last observed.
        self._last_applied = (0, 0.0)

    def resume(self, checkpoint: Checkpoint | None) -> None:
        """Continue from rank 0's `checkpoint`, or start a new run if it is None.

        Raises:
            UsageError: If the checkpoint belongs to another experiment.
            WeightsError: If its tensors do not match the network and the optimizer.
            OutputError: If the directory cannot be written.
        """
        state, optimizer = self.runner.get_state(), self.runner.optimizer
        if checkpoint:
            checkpoint.check_identity(self.output.identity)
            checkpoint.restore_state(state, list(optimizer.parameters))
            self.global_step, self.best_psnr = checkpoint.global_step, checkpoint.best_psnr
        elif self._context.is_main:
            self._save_checkpoint()  # fails before any training if the directory is not writable
        if self._context.world_size > 1:
            global_step = torch.tensor(self.global_step, device=self.device)
            for value in (global_step, *state.values()):
                distributed.broadcast(value, 0)
            self.global_step = int(global_step)
        self._last_applied = (self.global_step, float(optimizer.state["steps"]))

    def fit(self, on_metrics: MetricsCallback = lambda *_: None) -> None:
        """Train until `recipe.steps`.

        Raises:
            DeviceError: If the run diverges or the device runs out of memory.
        """
        with translate_output_errors(self.output.directory), ExitStack() as stack:
            logger = None
            if self._context.is_main and is_tensorboard_installed():
                logger = TensorBoardLogger(self.output.directory / "logs", self.global_step)
                stack.enter_context(closing(logger))
            try:
                self._run_steps(on_metrics, logger)
            except torch.OutOfMemoryError as error:
                raise DeviceError(f"{self.device} ran out of memory; lower --batch or --crop") from error

    def _run_steps(self, on_metrics: MetricsCallback, logger: TensorBoardLogger | None) -> None:
        recipe = self.recipe
        saved_at = reported_at = time.monotonic()
        while self.global_step < recipe.steps:
            step_metrics = self.runner.run_step(self.global_step)
            self.global_step += 1
            # True at `validation_count` evenly spaced steps, the last step among them.
            is_validation_due = (
                self.global_step * recipe.validation_count % recipe.steps < recipe.validation_count
            )
            is_report_due = time.monotonic() - reported_at > _REPORT_INTERVAL_SECONDS
            if not (self._context.is_main and (is_validation_due or is_report_due)):
                continue
            metrics = {name: float(value) for name, value in step_metrics.items()}
            metrics["rate"] = float(self.runner.optimizer.learning_rate)
            has_progressed = self._check_divergence(is_validation_due)
            if is_validation_due:
                metrics |= self._validate_and_save(logger)
            if logger:
                logger.log_metrics(self.global_step, metrics)
            on_metrics(self.global_step, metrics)
            reported_at = time.monotonic()
            if is_validation_due or (
                has_progressed and reported_at - saved_at > _CHECKPOINT_INTERVAL_SECONDS
            ):
                self._save_checkpoint()
                saved_at = reported_at

    def _check_divergence(self, is_validation_due: bool) -> bool:
        """Return whether a step was applied since the previous call. Raises a `DeviceError` on divergence."""
        if not torch.stack([value.isfinite().all() for value in self.runner.get_state().values()]).all():
            raise self._build_divergence_error()
        applied_count = float(self.runner.optimizer.state["steps"])
        last_step, last_count = self._last_applied
        if applied_count > last_count:
            self._last_applied = (self.global_step, applied_count)
        elif self.global_step - last_step >= _MAX_SKIPPED_STEPS or (is_validation_due and not applied_count):
            raise self._build_divergence_error()
        return applied_count > last_count

    def _build_divergence_error(self) -> DeviceError:
        remedy = "the last checkpoint is kept; run again with a lower --lr, or with --precision fp32"
        return DeviceError(f"the loss stopped being finite by step {self.global_step}; {remedy}")

    @torch.no_grad()
    def _validate_and_save(self, logger: TensorBoardLogger | None) -> dict[str, float]:
        results = [self.task.predict(self.network, batch) for batch in self.task.iterate_validation_batches()]
        metrics = {}
        if results:
            errors = torch.cat([(r.srgb - r.target_srgb).square().flatten(1).mean(1) for r in results])
            metrics["validation_psnr"] = fmean(map(mse_to_psnr, (errors + _VALIDATION_MSE_FLOOR).tolist()))
        else:  # with nothing held out, a training batch still shows whether the output is finite
            results = [self.task.predict(self.network, self.task.load_batch(self.global_step))]
        if not all(result.srgb.isfinite().all() for result in results):
            raise self._build_divergence_error()
        if logger:
            logger.log_images(self.global_step, results)
        if not self.output.keep_best or metrics.get("validation_psnr", math.inf) >= self.best_psnr:
            self.best_psnr = metrics.get("validation_psnr", 0.0)
            progress = {name: round(value, 3) for name, value in metrics.items()} | {
                "steps": self.global_step
            }
            self.output.save_model(self.network, self.output.model_path, self.output.metadata | progress)
        return metrics

    def _save_checkpoint(self) -> None:
        checkpoint = Checkpoint(
            path=self.output.directory / CHECKPOINT_NAME,
            config=self.network.config,
            identity=self.output.identity,
            parameter_keys=list(self.runner.optimizer.parameters),
            tensors=self.runner.get_state(),
            global_step=self.global_step,
            best_psnr=self.best_psnr,
        )
        write_checkpoint(checkpoint)
