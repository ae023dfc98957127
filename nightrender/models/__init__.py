"""pHVI-ISPNet and the HVI color space, in torch."""

from nightrender.models.hvi import HVI
from nightrender.models.phvi_ispnet import PHVIISPNet, Prediction
from nightrender.weights.config import NetworkConfig

__all__ = ["HVI", "NetworkConfig", "PHVIISPNet", "Prediction"]
