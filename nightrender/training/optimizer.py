"""AdamW over one flat vector, optionally with Muon or SOAP for the dense kernels.

`torch.optim` with `GradScaler` does not serve here: a step must skip a non-finite gradient under every update
rule without synchronizing with the host, so that a CUDA graph can capture it.
"""

import itertools
from contextlib import nullcontext
from typing import Literal

import torch
from torch import Tensor, nn

from nightrender.training.update_rules import Muon, Soap

OptimizerName = Literal["adamw", "muon", "soap"]

INITIAL_LOSS_SCALE = 2.0**14
_MAX_LOSS_SCALE = 2.0**20
#: The loss scale halves at each overflow, and doubles over this many applied steps.
_LOSS_SCALE_GROWTH_INTERVAL = 200
_BETAS = (0.9, 0.999)
#: SOAP's eigenbases are updated eight times each time the step count doubles, within these intervals.
_MIN_BASIS_INTERVAL, _MAX_BASIS_INTERVAL = 2, 256
#: Each kernel shape's update is many small launches, so on CUDA the shapes run concurrently.
_STREAM_COUNT = 8
#: The matrix shape assigned to parameters that AdamW updates. It sorts first.
_ADAMW_SHAPE = (0, 0)


class LossScale:
    """Keeps fp16 gradients from underflowing. Multiply the loss by `value`, and divide the gradient by it."""

    def __init__(self, device: torch.device) -> None:
        self.value = torch.tensor(INITIAL_LOSS_SCALE, device=device)

    def update(self, is_applied: Tensor) -> None:
        """`is_applied` is the result of `Optimizer.step`."""
        growth = 2 ** (1 / _LOSS_SCALE_GROWTH_INTERVAL)
        self.value.mul_(0.5 + is_applied * (growth - 0.5)).clamp_(1, _MAX_LOSS_SCALE)


class Optimizer:
    """Fill `learning_rate` in place before each step, and call `update_eigenbases` after it.

    Attributes:
        state: All that a checkpoint needs, by stored key. Its flat vectors are in the order of `parameters`.
        parameters: The trainable parameters by state dict key, grouped by matrix shape.
    """

    def __init__(
        self, network: nn.Module, name: OptimizerName, *, weight_decay: float, max_gradient_norm: float
    ) -> None:
        def get_matrix_shape(parameter: Tensor) -> tuple[int, int]:
            is_dense_kernel = parameter.ndim == 4 and min(parameter.shape[:2]) > 1
            return (
                (len(parameter), parameter[0].numel())
                if is_dense_kernel and name != "adamw"
                else _ADAMW_SHAPE
            )

        trainable = [(key, value) for key, value in network.named_parameters() if value.requires_grad]
        self.parameters = dict(sorted(trainable, key=lambda item: get_matrix_shape(item[1])))
        self.weight_decay, self.max_gradient_norm = weight_decay, max_gradient_norm
        groups = itertools.groupby(self.parameters.values(), get_matrix_shape)
        group_sizes = {shape: sum(parameter.numel() for parameter in group) for shape, group in groups}
        adamw_size = group_sizes.pop(_ADAMW_SHAPE)
        self._section_sizes = [adamw_size, *group_sizes.values()]

        zeros = trainable[0][1].new_zeros
        self.learning_rate = zeros(())
        self.state = {
            "steps": zeros(()),
            "mean": zeros(sum(self._section_sizes)),
            "square": zeros(adamw_size),
        }
        rule_class = Soap if name == "soap" else Muon
        self._rules = {shape: rule_class(zeros(size).view(-1, *shape)) for shape, size in group_sizes.items()}
        for (rows, columns), rule in self._rules.items():
            self.state |= {f"{rows}x{columns}.{key}": value for key, value in rule.state.items()}
        uses_streams = self.learning_rate.is_cuda and self._rules
        self._streams = [torch.cuda.Stream() for _ in range(_STREAM_COUNT)] if uses_streams else []

    def compute_gradient(self, loss: Tensor) -> Tensor:
        """Return the gradient of `loss` as the flat vector that `step` takes."""
        parameters = list(self.parameters.values())
        parts = torch.autograd.grad(loss, parameters, allow_unused=True, materialize_grads=True)
        return torch.cat([part.flatten() for part in parts])

    def compute_distributed_gradient(self, loss: Tensor) -> Tensor:
        """As `compute_gradient`, but with `backward`, during which DDP averages over the processes."""
        parameters = self.parameters.values()
        for parameter in parameters:
            parameter.grad = None
        loss.backward()
        return torch.cat([(torch.zeros_like(p) if p.grad is None else p.grad).flatten() for p in parameters])

    @torch.no_grad()
    def step(self, gradient: Tensor) -> Tensor:
        """Update the parameters and return 1. If `gradient` is not finite, change nothing and return 0."""
        norm = gradient.norm()
        clip_factor = (self.max_gradient_norm / norm.clamp(min=1e-20)).clamp(max=1)
        gradients = torch.where(norm.isfinite(), gradient * clip_factor, 0).split(self._section_sizes)
        momenta = self.state["mean"].split(self._section_sizes)
        is_applied = norm.isfinite().float()
        step_count = self.state["steps"].add_(is_applied).clamp(min=1)

        first_moment = momenta[0].lerp_(gradients[0], is_applied * (1 - _BETAS[0]))
        second_moment = self.state["square"].lerp_(gradients[0].square(), is_applied * (1 - _BETAS[1]))
        rms = (second_moment / (1 - _BETAS[1] ** step_count)).sqrt()
        updates = [first_moment / (1 - _BETAS[0] ** step_count) / (rms + 1e-8)]

        for stream in self._streams:
            stream.wait_stream(torch.cuda.current_stream())
        streams = itertools.cycle(self._streams)
        for (shape, rule), part, momentum in zip(
            self._rules.items(), gradients[1:], momenta[1:], strict=True
        ):
            with torch.cuda.stream(next(streams)) if self._streams else nullcontext():
                update = rule.compute_update(
                    part.view(-1, *shape), momentum.view(-1, *shape), is_applied, step_count
                )
                updates.append(update.flatten())
        for stream in self._streams:
            torch.cuda.current_stream().wait_stream(stream)

        parameters: list[Tensor] = list(self.parameters.values())
        values = torch.cat([parameter.flatten() for parameter in parameters])
        values -= (torch.cat(updates) + self.weight_decay * values) * (self.learning_rate * is_applied)
        parts = values.split([parameter.numel() for parameter in parameters])
        torch._foreach_copy_(
            parameters, [part.view(p.shape) for part, p in zip(parts, parameters, strict=True)]
        )
        return is_applied

    def update_eigenbases(self, global_step: int) -> None:
        """Update SOAP's bases if they are due. Unlike `step`, this synchronizes with the host."""
        interval = min(max(2 ** global_step.bit_length() // 16, _MIN_BASIS_INTERVAL), _MAX_BASIS_INTERVAL)
        if global_step % interval == 0:
            for rule in self._rules.values():
                if isinstance(rule, Soap):
                    rule.update_eigenbases()
