"""Render a mosaic that is in memory, here a simulated noisy ramp: python examples/render_array.py out"""

import sys
from pathlib import Path

import numpy as np

import nightrender

electrons = np.random.default_rng(0).poisson(np.linspace(5, 200, 384), size=(256, 384))
mosaic = (64 + 4 * electrons).astype(np.uint16)

frame = nightrender.frame_from_mosaic(mosaic, "RGGB", black=64, white=4095)
image = nightrender.Renderer().render(frame, nightrender.Settings(look="neutral", exposure=2))
nightrender.save_picture(image, Path(sys.argv[1]) / "ramp.png", overwrite=True)
print(image.shape, image.dtype)
