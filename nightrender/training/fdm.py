"""The features that the FDM loss matches: a pretrained vision transformer's CLS token."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nightrender.errors import UsageError, WeightsError
from nightrender.metrics.lpips import describe_root_cause


class ViTFeatureExtractor(nn.Module):
    """Maps (B, 3, H, W) sRGB to the (B, N) CLS token after the last block, before the final LayerNorm.

    The transformer is frozen, and gradients reach the image.

    Args:
        name: A model on the Hugging Face hub, or a directory.
        image_size: Images are resized to this side.

    Raises:
        UsageError: If `transformers` is not installed.
        WeightsError: If the model cannot be loaded, or has no CLS token.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, name: str = "facebook/dino-vits8", image_size: int = 224) -> None:
        super().__init__()
        self.image_size = image_size
        transformer, mean, std = _load_transformer(name)
        self.transformer = transformer.eval().requires_grad_(False)
        self.register_buffer("mean", torch.tensor(mean).view(-1, 1, 1))
        self.register_buffer("std", torch.tensor(std).view(-1, 1, 1))

    def forward(self, srgb: Tensor) -> Tensor:
        resized = F.interpolate(srgb.clamp(0, 1), self.image_size, mode="bilinear", antialias=True)
        tokens = self.transformer((resized - self.mean) / self.std, interpolate_pos_encoding=True)
        return tokens.last_hidden_state[:, 0]


def _load_transformer(name: str) -> tuple[nn.Module, list[float], list[float]]:
    """Return the transformer without its final LayerNorm, and its input normalization: mean and std."""
    try:
        import transformers
    except ImportError as error:
        raise UsageError(
            "the FDM loss needs pip install 'nightrender[train]'; or pass --loss fdm=0"
        ) from error
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        model, loading_info = transformers.AutoModel.from_pretrained(
            name, trust_remote_code=False, weights_only=True, dtype=torch.float32, output_loading_info=True
        )
        settings, _ = transformers.ImageProcessingMixin.get_image_processor_dict(name)
        mean, std = settings["image_mean"], settings["image_std"]
    except Exception as error:  # the hub, the cache and the loader raise many kinds
        remedy = "name another with --fdm-model, or pass --loss fdm=0"
        raise WeightsError(name, f"cannot be loaded ({describe_root_cause(error)}); {remedy}") from error
    untrained = [key for key in loading_info["missing_keys"] if not key.startswith("pooler.")]
    has_token = hasattr(getattr(model, "embeddings", None), "cls_token")
    if untrained or not has_token or not hasattr(model, "layernorm"):
        raise WeightsError(name, "is not a pretrained ViT with a CLS token, such as facebook/dinov2-small")
    model.layernorm = nn.Identity()
    return model, mean, std
