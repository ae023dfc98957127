"""Training: recipes, the loss, optimizers, checkpoints and the training loop."""

from nightrender.training.fdm import ViTFeatureExtractor
from nightrender.training.losses import LossWeights, PHVILoss

__all__ = ["LossWeights", "PHVILoss", "ViTFeatureExtractor"]
