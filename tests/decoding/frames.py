"""Synthetic scenes, and a reference normalization of a frame that is independent of the renderer."""

import numpy as np


def repeat_tile(tile, height, width):
    rows, columns = np.indices((height, width))
    return tile[rows % tile.shape[0], columns % tile.shape[1]]


def normalize_frame(frame):
    """Return the samples from 0 at black to 1 at white, with lens shading applied."""
    black = repeat_tile(frame.black, frame.height, frame.width)
    values = (frame.samples - black) / (frame.white - black)
    if frame.shading is None:
        return values
    gains = frame.shading
    for axis, size in enumerate((frame.height, frame.width)):
        knots = np.linspace(0, size - 1, gains.shape[axis])
        gains = np.apply_along_axis(
            lambda line, s=size, k=knots: np.interp(np.arange(s), k, line), axis, gains
        )
    if frame.pattern is not None:
        colors = repeat_tile(frame.pattern, frame.height, frame.width)
        return values * np.take_along_axis(gains, colors[..., None], 2)[..., 0]
    return values * (gains if values.ndim == 3 else gains[..., 0])


def simulate_exposure(rgb, rng, *, black=256, white=4095, clip=None, shot=1e-4, read=1e-6):
    """Return noisy uint16 samples of a scene of any shape, from 0 to 1, on a sensor that clips at `clip`."""
    noisy = rgb + rng.normal(size=rgb.shape) * np.sqrt(shot * rgb + read)
    return np.rint(black + noisy * (white - black)).clip(0, clip or white).astype(np.uint16)


def make_highlight_scene(height=120, width=180, neutral=(0.5, 1, 0.6)):
    """Return camera RGB of a dim gray field with a white highlight, far above clipping, at its center."""
    rows, columns = np.indices((height, width))
    glow = 30 * np.exp(-((rows - height / 2) ** 2 + (columns - width / 2) ** 2) / 100)
    return (0.05 + glow)[..., None] * np.array(neutral)
