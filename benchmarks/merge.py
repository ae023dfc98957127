"""Measure merging through the command line, on simulated sequences with a known answer.

    python -m benchmarks.merge quality SCENE.png...
    python -m benchmarks.merge speed SCENE.png

`quality` compares each merge with its reference frame alone, by PSNR of 8-bit sRGB under `--look neutral`.
`speed` tiles the scene to 24 MP.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from nightrender.color import srgb_to_linear
from nightrender.decoding.capture import read_capture
from nightrender.preparation import prepare_capture
from nightrender.settings import Settings
from testkit.bursts import (
    add_lamp,
    measure_star_width,
    simulate_burst,
    simulate_star_sequence,
    write_sequence,
)
from testkit.processes import measure_usage
from testkit.simulate import (
    BLACK,
    MILD_NOISE,
    NO_NOISE,
    STRONG_NOISE,
    WHITE,
    compute_luminance,
    compute_psnr,
    linear_to_srgb8,
    save_frame,
    simulate_frame,
)

RENDER_COMMAND = [sys.executable, "-m", "nightrender", "render"]
#: Arguments of `write_sequence` for two of the night set's noise levels.
NOISE_LEVELS = {
    "mild": {"noise": MILD_NOISE, "stops": 2},
    "extreme": {"noise": STRONG_NOISE, "stops": 3, "hot_fraction": 2e-4, "row_std": 1.5e-3},
}
BRACKET_OFFSETS = (0, -2, 2)
SPEED_SHAPE = (4000, 6000)


def read_scene(path):
    return srgb_to_linear(np.asarray(Image.open(path).convert("RGB")) / 255).astype(np.float32)


def render_pair(paths, reference_index, *options):
    """Return the reference frame's image and the merge's."""
    reference = paths[reference_index]
    jobs = {"single.png": [reference], "merged.png": [*paths, "--merge", "--reference", reference]}
    images = []
    for name, arguments in jobs.items():
        output = reference.parent / name
        command = [*RENDER_COMMAND, *arguments, "--look", "neutral", *options, "--overwrite", "-o", output]
        subprocess.run(list(map(str, command)), check=True, capture_output=True)
        images.append(np.asarray(Image.open(output)))
    return images


def compute_gains(images, truth, regions):
    """Return the merge's gain in dB over the single frame, for each of the named `regions`."""
    expected = linear_to_srgb8(truth)
    psnrs = {
        name: [compute_psnr(image[area], expected[area]) for image in images]
        for name, area in regions.items()
    }
    return {name: merged - single for name, (single, merged) in psnrs.items()}


def measure_burst(scene, directory, seed, level):
    sequence = simulate_burst(scene, seed=seed)
    images = render_pair(write_sequence(directory, sequence.views, seed=seed, **NOISE_LEVELS[level]), 0)
    return compute_gains(images, sequence.truth, {"all": np.s_[:], **sequence.regions})


def measure_stars(scene, directory, seed, level):
    sequence = simulate_star_sequence(scene, seed=seed)
    paths = write_sequence(directory, sequence.views, seed=seed, **NOISE_LEVELS[level])
    images = render_pair(paths, sequence.reference_index)
    regions = dict(sequence.regions)
    centers = regions.pop("star centers")
    # Removing the aircraft must not count as a gain in the sky.
    regions["sky"] = regions["sky"] & ~regions["aircraft"]
    single_width, merged_width = (measure_star_width(compute_luminance(image), centers) for image in images)
    return compute_gains(images, sequence.truth, regions) | {"star width ratio": merged_width / single_width}


def measure_bracket(scene, directory, seed):
    """Render two stops darker, so that the lamp fits the output's range."""
    lit_scene, lamp = add_lamp(scene / 2)
    sequence = simulate_burst(lit_scene, len(BRACKET_OFFSETS), seed, has_subject=False)
    paths = write_sequence(directory, sequence.views, STRONG_NOISE, seed=seed, offsets=BRACKET_OFFSETS)
    images = render_pair(paths, 0, "--exposure", "-2")
    expected = linear_to_srgb8(lit_scene / 4)[lamp]
    errors = {
        f"lamp error, {name}": np.abs(image[lamp] - expected).mean()
        for name, image in zip(("single", "merged"), images, strict=True)
    }
    return compute_gains(images, lit_scene / 4, {"shadows": lit_scene.max(2) < 0.05}) | errors


def report_quality(scene_paths, directory):
    cases = {
        **{f"burst, {level}": (measure_burst, level) for level in NOISE_LEVELS},
        **{f"stars, {level}": (measure_stars, level) for level in NOISE_LEVELS},
        "bracket": (measure_bracket,),
    }
    for case, (measure, *arguments) in cases.items():
        results = [
            measure(read_scene(path), directory / case / path.stem, seed, *arguments)
            for seed, path in enumerate(scene_paths, 1)
        ]
        for name in results[0]:
            values = [result[name] for result in results]
            print(
                f"{case:16}{name:20}{np.mean(values):7.2f}  ({min(values):.2f} to {max(values):.2f})",
                flush=True,
            )


def write_large_burst(scene, directory, frame_count):
    """Write shifted 24 MP frames. Gaussian noise stands in for Poisson noise, which is slow to draw."""
    rng = np.random.default_rng(0)
    small = simulate_frame(scene[: len(scene) // 2 * 2, : scene.shape[1] // 2 * 2], NO_NOISE, stops=1)
    padding = [(0, length - size) for length, size in zip(SPEED_SHAPE, small.samples.shape, strict=True)]
    clean = np.pad(small.samples, padding, "wrap").astype(np.float32)
    shot, read = STRONG_NOISE
    std = np.sqrt((clean - BLACK) * (shot * (WHITE - BLACK)) + read * (WHITE - BLACK) ** 2)
    paths = []
    for index in range(frame_count):
        noisy = clean + std * rng.standard_normal(SPEED_SHAPE, np.float32)
        samples = np.roll(noisy.clip(0, WHITE).astype(np.uint16), 2 * rng.integers(-6, 7, 2), (0, 1))
        paths.append(save_frame(replace(small, samples=samples), directory / f"frame{index}.dng"))
    return paths


def measure_cpu_time(function, *arguments):
    start = time.process_time()
    function(*arguments)
    return time.process_time() - start


def report_speed(scene_paths, directory):
    paths = write_large_burst(read_scene(scene_paths[0]), directory, 30)
    settings = Settings()
    decoding_time = measure_cpu_time(read_capture, paths[0], settings)
    short_time, long_time = (measure_cpu_time(prepare_capture, paths[:count], settings) for count in (2, 8))
    frame_time = (long_time - short_time) / 6 - decoding_time
    fixed_time = short_time - 2 * decoding_time - frame_time
    megapixels = np.prod(SPEED_SHAPE) / 1e6
    for name, seconds in (("each added frame", frame_time), ("once per merge", fixed_time)):
        print(f"{name}: {1000 * seconds / megapixels:.0f} CPU-ms per megapixel")
    for count in (1, 8, 30):
        arguments = [*paths[:count], *["--merge"] * (count > 1), "-o", directory / f"out{count}.jpg"]
        wall_seconds, cpu_seconds, megabytes = measure_usage([*RENDER_COMMAND, *arguments])
        print(f"{count:2} frames: {wall_seconds:.1f} s, {cpu_seconds:.1f} CPU-s, {megabytes:.0f} MB")


def main():
    reports = {"quality": report_quality, "speed": report_speed}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("report", choices=reports)
    parser.add_argument("scenes", type=Path, nargs="+", help="clean 8-bit sRGB images")
    parser.add_argument("--keep", type=Path, help="a directory in which to keep the frames and the images")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = arguments.keep or Path(temporary_directory)
        directory.mkdir(parents=True, exist_ok=True)
        reports[arguments.report](arguments.scenes, directory)


if __name__ == "__main__":
    main()
