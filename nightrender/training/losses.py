"""The training objective of pHVI-ISPNet (Kınlı, 2026, equations 1 to 4), shared by every recipe."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nightrender.errors import UsageError
from nightrender.metrics.blur import blur_separable
from nightrender.metrics.delta_e import compute_ciede2000, srgb_to_lab
from nightrender.metrics.ssim import WINDOW_SIZE, compute_ssim_map
from nightrender.models.hvi import HVI

#: The publication's α has no bound, and a black prediction would make it infinite.
MAX_ALPHA = 4.0
_MIN_ALPHA_MEAN = 1e-3
#: The author's weight for DINO ViT-S/8 in earlier work. The right weight depends on the features' scale.
_DEFAULT_FDM_WEIGHT = 10.0
_PYRAMID_TAPS = (0.05, 0.25, 0.4, 0.25, 0.05)
#: The side, in 2×2 blocks, of the windows over which the grid term averages the error.
_GRID_WINDOW = 4


@dataclass(frozen=True)
class LossWeights:
    """The publication gives no weights. The first four are HVI-CIDNet's, and delta_e is ours."""

    l1: float = 1.0
    ssim: float = 0.5
    edge: float = 50.0
    #: Scales the three terms above in HVI space.
    hvi: float = 1.0
    delta_e: float = 0.01
    #: None is 10 if `PHVILoss` has a feature extractor, and otherwise 0.
    fdm: float | None = None
    #: Multiply each example's L1, SSIM and edge terms by the ratio between its mean and its target's.
    alpha: bool = True
    #: Each example's root-mean-square error in RGB, which PSNR measures. Not in the publication.
    rms: float = 0.0
    #: The HVI error that repeats every two pixels, which is seen as a grid. Not in the publication.
    grid: float = 0.0


class PHVILoss(nn.Module):
    """The weighted sum of the terms. Without FDM it compiles to one graph, with no host synchronization.

    Args:
        weights: By default, the publication's terms.
        features: Maps (B, 3, H, W) sRGB to the (B, N) vectors that FDM compares: see `ViTFeatureExtractor`.

    Raises:
        UsageError: If `weights.fdm` is positive and `features` is None.
    """

    def __init__(
        self,
        weights: LossWeights = LossWeights(),
        features: Callable[[Tensor], Tensor] | None = None,
    ) -> None:
        super().__init__()
        if weights.fdm and features is None:
            raise UsageError(f"the FDM term has weight {weights.fdm:g}, so it needs a feature extractor")
        self.weights = weights
        self.features = features
        self.hvi = HVI().requires_grad_(False)

    def forward(
        self, srgb: Tensor, target_srgb: Tensor, hvi: Tensor | None = None, target_hvi: Tensor | None = None
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """Compare (B, 3, H, W) float32 images.

        Args:
            srgb: The prediction, nominally in [0, 1].
            target_srgb: The target.
            hvi: The network's own HVI output. By default, `srgb` transformed with the initial exponent k.
            target_hvi: The target in the same HVI space, with the same default.

        Returns:
            The total, and the unweighted, detached mean of each term that has a weight.
        """
        weights = self.weights
        hvi = self.hvi.from_rgb(srgb) if hvi is None else hvi
        target_hvi = (self.hvi.from_rgb(target_srgb) if target_hvi is None else target_hvi).detach()
        alpha = compute_alpha(srgb, target_srgb) if weights.alpha else 1.0

        terms: dict[str, tuple[Tensor | float, Tensor]] = {}
        spaces = (("rgb", 1.0, srgb, target_srgb), ("hvi", weights.hvi, hvi, target_hvi))
        base_terms = (
            ("l1", weights.l1, compute_l1_loss),
            ("ssim", weights.ssim, compute_ssim_loss),
            ("edge", weights.edge, compute_edge_loss),
        )
        for space, space_weight, image, target in spaces:
            for name, weight, compute_term in base_terms:
                if space_weight and weight:
                    terms[f"{name}_{space}"] = (alpha * space_weight * weight, compute_term(image, target))
        if weights.rms:
            terms["rms"] = (weights.rms, compute_rms_loss(srgb, target_srgb))
        if weights.grid:
            terms["grid"] = (weights.grid, compute_grid_loss(hvi, target_hvi))
        if weights.delta_e:
            terms["delta_e"] = (weights.delta_e, compute_delta_e_loss(srgb, target_srgb))
        if weights.fdm != 0 and self.features is not None:
            with torch.no_grad():
                target_features = self.features(target_srgb)
            fdm = compute_fdm_loss(self.features(srgb), target_features)
            terms["fdm"] = (weights.fdm or _DEFAULT_FDM_WEIGHT, fdm)
        total = torch.stack([weight * values for weight, values in terms.values()]).sum(0).mean()
        return total, {name: values.detach().mean() for name, (_, values) in terms.items()}


# Each function below returns one value per example: (B,).


def compute_alpha(srgb: Tensor, target_srgb: Tensor) -> Tensor:
    """Return the publication's α, from 1 to MAX_ALPHA. It passes no gradient."""
    mean, target_mean = (
        _average_per_example(x.detach()).clamp(min=_MIN_ALPHA_MEAN) for x in (srgb, target_srgb)
    )
    return torch.maximum(mean / target_mean, target_mean / mean).clamp(max=MAX_ALPHA)


def compute_l1_loss(image: Tensor, target: Tensor) -> Tensor:
    return _average_per_example((image - target).abs())


def compute_rms_loss(image: Tensor, target: Tensor) -> Tensor:
    return (_average_per_example((image - target).square()) + 1e-10).sqrt()


def compute_ssim_loss(image: Tensor, target: Tensor) -> Tensor:
    """Return 1 - SSIM, with zero padding so that every pixel counts."""
    padding = (WINDOW_SIZE // 2,) * 4
    return 1 - _average_per_example(compute_ssim_map(F.pad(image, padding), F.pad(target, padding)))


def compute_edge_loss(image: Tensor, target: Tensor) -> Tensor:
    """Return the mean squared error in the finest level of a Laplacian pyramid."""
    error = image - target  # the pyramid is linear, so one pass serves both images
    is_even_row, is_even_column = (torch.arange(n, device=error.device) % 2 == 0 for n in error.shape[-2:])
    subsampled = _apply_pyramid_blur(error) * (4 * (is_even_row[:, None] & is_even_column))
    return _average_per_example((error - _apply_pyramid_blur(subsampled)).square())


def compute_grid_loss(image: Tensor, target: Tensor) -> Tensor:
    """Return how much the local mean error differs between the four positions of a 2×2 block."""
    height, width = (side // 2 * 2 for side in image.shape[-2:])
    error_by_phase = F.pixel_unshuffle((image - target)[..., :height, :width], 2)
    local_means = F.avg_pool2d(error_by_phase, _GRID_WINDOW).unflatten(1, (3, 4))
    return _average_per_example((local_means - local_means.mean(dim=2, keepdim=True)).abs())


def compute_delta_e_loss(srgb: Tensor, target_srgb: Tensor) -> Tensor:
    return _average_per_example(compute_ciede2000(srgb_to_lab(srgb), srgb_to_lab(target_srgb)))


def compute_fdm_loss(features: Tensor, target_features: Tensor) -> Tensor:
    """Feature distribution matching: compare each value with the target's value of the same rank."""
    return _average_per_example((features.sort().values - target_features.sort().values).square())


def _apply_pyramid_blur(planes: Tensor) -> Tensor:
    return blur_separable(F.pad(planes, (2, 2, 2, 2), mode="replicate"), _PYRAMID_TAPS)


def _average_per_example(values: Tensor) -> Tensor:
    return values.flatten(1).mean(1)
