"""Translates what weights files of versions 1 to 3, and checkpoints of version 1, store into today's keys."""

from typing import Any

#: The first weights format that has today's config keys and tensor keys.
FIRST_CURRENT_VERSION = 4

_CONFIG_KEYS = {
    "lean": "lightweight",
    "mender_width": "cfa_adapter_width",
    "closing_convolutions": "output_convolutions",
    "corrector": "refiner",
}
_OUTPUT_KINDS = {"camera": "linear", "finished": "srgb"}
#: The first prefix that matches is replaced.
_TENSOR_PREFIXES = {
    "stem.entries.4.": "stem.input_convs.packed.",
    "stem.entries.8.": "stem.input_convs.bayer.",
    "stem.entries.24.": "stem.input_convs.rgb.",
    "stem.mender.": "stem.cfa_adapter.",
    "stem.picture.": "stem.to_rgb.",
    "enter_hv.": "embed_hv.",
    "enter_i.": "embed_i.",
    "feed.": "feature_projection.",
    "closing.": "output_convs.",
    "corrector.misses.": "refiner.residual_conv.",
    "corrector.share.": "refiner.residual_gain.",
    "corrector.": "refiner.",
}


def migrate_config(stored: dict[str, Any]) -> dict[str, Any]:
    """Return a stored network config with the keys and values that `parse_config` takes."""
    migrated = {_CONFIG_KEYS.get(key, key): value for key, value in stored.items()}
    if "output" in migrated:
        migrated["output"] = _OUTPUT_KINDS[migrated["output"]]
    return migrated


def migrate_tensor_key(key: str) -> str:
    """Return the state dict key of a stored tensor. `key` has no noise band prefix."""
    for old, new in _TENSOR_PREFIXES.items():
        if key.startswith(old):
            return new + key.removeprefix(old)
    return key.replace(".bands.", ".subbands.")
