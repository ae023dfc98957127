"""Muon and SOAP: update rules for dense convolution kernels, on stacks of (n, rows, columns) matrices.

Both scale their updates to suit AdamW's learning rate, and neither synchronizes with the host. In
`compute_update`, `momentum` is updated in place; `is_applied` is 0 for a step that must change nothing, and
otherwise 1; and `step_count` counts the applied steps.
"""

import math

import torch
from torch import Tensor

_MOMENTUM_DECAY = 0.95
_SECOND_MOMENT_DECAY = 0.99
#: SOAP's step size in the low-curvature half of the directions, relative to AdamW's.
_STEP_SCALE = 6.0
#: In the other directions, the step shrinks with this power of the second moment.
_DAMPING_EXPONENT = 0.35
#: A direction that has just rotated into use has almost no second moment yet, so its update is limited.
_MAX_NORMALIZED_UPDATE = 3
#: The median second moment is estimated from every n-th entry.
_MEDIAN_STRIDE = 7
_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)
_NEWTON_SCHULZ_STEPS = 5
_CHOLESKY_QR_PASSES = 3


class Muon:
    """Orthogonalized Nesterov momentum (Jordan et al., 2024). torch's own takes only 2-D parameters."""

    def __init__(self, like: Tensor) -> None:
        self.state: dict[str, Tensor] = {}

    def compute_update(
        self, gradient: Tensor, momentum: Tensor, is_applied: Tensor, step_count: Tensor
    ) -> Tensor:
        momentum.lerp_(gradient, is_applied * (1 - _MOMENTUM_DECAY))
        nesterov = gradient.lerp(momentum, _MOMENTUM_DECAY)
        return _orthogonalize_matrices(nesterov) * (0.2 * math.sqrt(max(gradient.shape[1:])))


class Soap:
    """Adam in the eigenbases of the gradient's row and column covariances (Vyas et al., 2024).

    This version damps the steps in high-curvature directions, part of the way to Newton's method. Features
    carry brightness far more strongly than detail, and equal steps in both would disturb the brightness.
    It gains more per step than Muon, and holds far more state.
    """

    def __init__(self, like: Tensor) -> None:
        self.state = {"square": torch.zeros_like(like)}
        for axis in (1, 2):
            identity = torch.eye(like.shape[axis], device=like.device).repeat(len(like), 1, 1)
            self.state |= {f"covariance{axis}": torch.zeros_like(identity), f"basis{axis}": identity}

    def compute_update(
        self, gradient: Tensor, momentum: Tensor, is_applied: Tensor, step_count: Tensor
    ) -> Tensor:
        state, weight = self.state, is_applied * (1 - _SECOND_MOMENT_DECAY)
        state["covariance1"].lerp_(gradient @ gradient.mT, weight)
        state["covariance2"].lerp_(gradient.mT @ gradient, weight)
        left, right = state["basis1"], state["basis2"]
        second_moment = state["square"].lerp_((left.mT @ gradient @ right).square(), weight)
        momentum.lerp_(gradient, is_applied * (1 - _MOMENTUM_DECAY))

        rotated = left.mT @ momentum @ right / (1 - _MOMENTUM_DECAY**step_count)
        rms = (second_moment / (1 - _SECOND_MOMENT_DECAY**step_count)).sqrt()
        normalized = (rotated / (rms + 1e-12)).clamp(-_MAX_NORMALIZED_UPDATE, _MAX_NORMALIZED_UPDATE)
        median = second_moment.flatten(1)[:, ::_MEDIAN_STRIDE].median(dim=1).values.view(-1, 1, 1)
        ratio = ((median + 1e-30) / (second_moment + 1e-30)).clamp(max=1)
        damping = (ratio.log() * _DAMPING_EXPONENT).exp()
        return left @ (normalized * damping * _STEP_SCALE) @ right.mT

    def update_eigenbases(self) -> None:
        """Advance both bases by one power iteration, with the directions sorted by eigenvalue."""
        second_moment = self.state["square"]
        for axis in (1, 2):
            basis = self.state[f"basis{axis}"]
            product = self.state[f"covariance{axis}"] @ basis
            order = (basis * product).sum(1).argsort(descending=True, stable=True)
            second_moment.copy_(second_moment.take_along_dim(order.unsqueeze(3 - axis), axis))
            product += basis * (1e-6 * product.abs().amax((1, 2), keepdim=True) + 1e-30)  # keeps full rank
            basis.copy_(orthonormalize_columns(product.take_along_dim(order[:, None], 2)))


def orthonormalize_columns(matrices: Tensor) -> Tensor:
    """Return the Q of the QR decomposition of each (n, k, k) matrix, up to the signs of its columns."""
    if matrices.is_cuda:  # where `linalg.qr` loops over the batch
        columns = compute_cholesky_qr(matrices)
        identity = torch.eye(columns.shape[2], device=columns.device)
        if torch.allclose(columns.mT @ columns, identity, atol=1e-4):
            return columns
    return torch.linalg.qr(matrices).Q


def compute_cholesky_qr(matrices: Tensor) -> Tensor:
    """Return Q by shifted Cholesky QR in fp64. It may not be orthogonal if a matrix is nearly singular."""
    columns = matrices.double()
    shift = 1e-11 * torch.eye(columns.shape[2], device=columns.device, dtype=columns.dtype)
    for _ in range(_CHOLESKY_QR_PASSES):
        columns = columns / columns.norm(dim=1, keepdim=True)
        lower = torch.linalg.cholesky_ex(columns.mT @ columns + shift).L
        columns = torch.linalg.solve_triangular(lower.mT, columns, upper=True, left=False)
    return columns.float()


def _orthogonalize_matrices(matrices: Tensor) -> Tensor:
    """Move every singular value of (n, rows, columns) matrices close to 1, by Newton-Schulz iteration."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalize_matrices(matrices.mT).mT
    linear, cubic, quintic = _NEWTON_SCHULZ_COEFFICIENTS
    matrices = matrices / (torch.linalg.matrix_norm(matrices, keepdim=True) + 1e-12)
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = matrices @ matrices.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)
        matrices = torch.baddbmm(matrices, polynomial, matrices, beta=linear)
    return matrices
