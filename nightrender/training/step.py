"""One optimization step, with mixed precision, data parallelism, compilation and CUDA graph capture."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from nightrender.distributed import DistributedContext
from nightrender.models.devices import has_bfloat16
from nightrender.models.phvi_ispnet import PHVIISPNet
from nightrender.training.losses import PHVILoss
from nightrender.training.optimizer import LossScale, Optimizer
from nightrender.training.recipes import Recipe
from nightrender.training.tasks import Batch, LossInputs, Task

_DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}
_SEED_STRIDE = 1_000_000_007
_CAPTURE_WARMUP_STEPS = 2

#: Scalars on the device, by name: the loss, its terms, and "finite", which is 0 if the step was skipped.
StepMetrics = dict[str, Tensor]


class _Predictor(nn.Module):
    """All of a step that uses the parameters, as the single module that DistributedDataParallel needs."""

    def __init__(self, network: PHVIISPNet, task: Task, dtype: torch.dtype) -> None:
        super().__init__()
        self.network, self.task, self.dtype = network, task, dtype

    def forward(self, *batch: Tensor) -> LossInputs:
        is_mixed = self.dtype != torch.float32
        dtype = self.dtype if is_mixed else None
        with torch.autocast(batch[0].device.type, dtype, enabled=is_mixed, cache_enabled=False):
            return self.task.predict(self.network, batch)


class StepRunner:
    """Owns the optimizer. The examples of a step depend only on the recipe's seed, the step and the rank."""

    def __init__(
        self, network: PHVIISPNet, task: Task, loss: PHVILoss, recipe: Recipe, device: torch.device
    ) -> None:
        self.optimizer = Optimizer(
            network,
            recipe.optimizer,
            weight_decay=recipe.weight_decay,
            max_gradient_norm=recipe.max_gradient_norm,
        )
        self._network, self._task, self._loss, self._recipe, self._device = (
            network,
            task,
            loss,
            recipe,
            device,
        )
        self._context = DistributedContext.from_torchrun()
        self._dtype, self._loss_scale = _resolve_dtype(recipe.precision, device), LossScale(device)
        self._predictor: nn.Module = _Predictor(network, task, self._dtype)
        if self._context.world_size > 1:
            # A linear-output model has input layers for each sensor kind, and a batch may not use them all.
            has_unused = network.config.output == "linear"
            self._predictor = DistributedDataParallel(self._predictor, find_unused_parameters=has_unused)
        self._is_compiled = recipe.compile and device.type == "cuda"
        self._compute_loss = self._compile_function(lambda batch: self._loss(*self._predictor(*batch)))
        self._replay: Callable[[], StepMetrics] | None = None

    def get_state(self) -> dict[str, Tensor]:
        """Return the live tensors that a checkpoint stores, by stored key."""
        return (
            {f"network.{key}": value for key, value in self._network.state_dict().items()}
            | {f"optimizer.{key}": value for key, value in self.optimizer.state.items()}
            | {"loss_scale": self._loss_scale.value}
        )

    def run_step(self, step: int) -> StepMetrics:
        """Run the zero-based `step`. On CUDA, steps must be consecutive."""
        self.optimizer.learning_rate.fill_(self._recipe.compute_learning_rate(step))
        if self._replay is None and self._device.type == "cuda":
            torch.backends.cudnn.benchmark = True
            if self._task.capturable and not self._loss.features and self._context.world_size == 1:
                self._replay = self._capture_graph(step)
        if self._replay:
            self._seed_step(step + 1)
            metrics = self._replay()
        else:
            self._seed_step(step)
            metrics = self.train_on_batch(self._task.load_batch(step))
        self.optimizer.update_eigenbases(step + 1)
        return metrics

    def train_on_batch(self, batch: Batch) -> StepMetrics:
        """Compute the gradient and update the parameters, without synchronizing with the host."""
        loss, terms = self._compute_loss(batch)
        optimizer, scale = self.optimizer, self._loss_scale
        is_distributed = self._context.world_size > 1
        compute_gradient = (
            optimizer.compute_distributed_gradient if is_distributed else optimizer.compute_gradient
        )
        if self._dtype == torch.float16:
            is_applied = optimizer.step(compute_gradient(loss * scale.value) / scale.value)
            scale.update(is_applied)
        else:
            is_applied = optimizer.step(compute_gradient(loss))
        return {"loss": loss.detach(), "finite": is_applied, **terms}

    def _seed_step(self, step: int) -> None:
        index = step * self._context.world_size + self._context.rank
        torch.manual_seed((self._recipe.seed + 1) * _SEED_STRIDE + index)

    def _compile_function[**P, R](self, function: Callable[P, R]) -> Callable[P, R]:
        if not self._is_compiled:
            return function
        # Inductor's heuristic would keep narrow networks in NCHW, which tensor cores cannot read directly.
        return torch.compile(function, dynamic=False, options={"force_layout_optimization": True})

    def _capture_graph(self, first_step: int) -> Callable[[], StepMetrics]:
        """Capture a CUDA graph that trains on one batch while it synthesizes the next on a second stream.

        Launching a step's kernels one by one takes longer than running them.
        """
        initial_state = {key: value.clone() for key, value in self.get_state().items()}
        stream, synthesis_stream, graph = torch.cuda.Stream(), torch.cuda.Stream(), torch.cuda.CUDAGraph()
        load_batch = self._compile_function(lambda: self._task.load_batch(first_step))
        batch = tuple(tensor.clone() for tensor in load_batch())

        def train_and_prefetch() -> StepMetrics:
            synthesis_stream.wait_stream(stream)
            with torch.cuda.stream(synthesis_stream):
                next_batch = load_batch()
            metrics = self.train_on_batch(batch)
            stream.wait_stream(synthesis_stream)
            torch._foreach_copy_(batch, next_batch)
            return metrics

        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(_CAPTURE_WARMUP_STEPS):
                train_and_prefetch()
        with torch.cuda.graph(graph, stream=stream):
            metrics = train_and_prefetch()

        for key, value in self.get_state().items():
            value.copy_(initial_state[key])
        self._seed_step(first_step)
        torch._foreach_copy_(batch, load_batch())
        self._graph_inputs = batch  # the graph holds only their addresses

        def replay_graph() -> StepMetrics:
            graph.replay()
            return metrics

        return replay_graph


def _resolve_dtype(precision: str, device: torch.device) -> torch.dtype:
    if precision == "auto":
        precision = "bf16" if has_bfloat16(device) else "fp16" if device.type == "cuda" else "fp32"
    return _DTYPES[precision]
