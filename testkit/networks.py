"""Random inputs and small networks."""

from dataclasses import replace

import torch

from nightrender.models import NetworkConfig, PHVIISPNet
from nightrender.models.attention import AttentionContext

TINY_CONFIG = NetworkConfig(
    "linear", 2, stem_width=4, lightweight=True, widths=(4, 4, 4, 4), heads=(0, 0, 2), gate_expansion=1
)


def make_random_inputs(config, height=16, width=24, batch_size=2):
    """Return encoded planes for each input kind that `config` takes."""
    return {kind: torch.rand(batch_size, kind.channel_count, height, width) for kind in config.input_kinds}


def predict_rgb(network, inputs):
    return network.predict(inputs, AttentionContext()).rgb


def add_refiner(network):
    """Return a copy of `network` with a newly initialized refiner."""
    refined = PHVIISPNet(replace(network.config, refiner=True))
    refined.load_state_dict(network.state_dict(), strict=False)
    return refined
