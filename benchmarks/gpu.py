"""The time to render a 24 MP frame from memory to memory on a GPU. For a directory, see benchmarks.speed.

python -m benchmarks.gpu [DEVICE]
"""

import sys
import time
from dataclasses import replace
from statistics import median

import numpy as np

from nightrender import Settings
from nightrender.rendering.pipeline import Pipeline, analyze_frame
from nightrender.settings import ImageSpec
from testkit.simulate import STRONG_NOISE, make_uniform_image, simulate_frame

RUN_COUNT = 7


def measure_milliseconds(function, *arguments, **options):
    start_time = time.perf_counter()
    function(*arguments, **options)  # a render returns host memory, so the device has finished
    return (time.perf_counter() - start_time) * 1e3


def main(device):
    tile = simulate_frame(make_uniform_image(0.05, 500), STRONG_NOISE)
    arguments = (replace(tile, samples=np.tile(tile.samples, (8, 12))), Settings(), ImageSpec())
    metering = analyze_frame(*arguments)
    print("| Model | First render | Later renders | Without the analysis on the host |")
    for model in ("fast", "paper"):
        render = Pipeline(model, device).render_frame
        first = measure_milliseconds(render, *arguments)
        whole, device_only = (
            median(measure_milliseconds(render, *arguments, metering=given) for _ in range(RUN_COUNT))
            for given in (None, metering)
        )
        print(f"| {model} | {first:.0f} ms | {whole:.0f} ms | {device_only:.0f} ms |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "cuda")
