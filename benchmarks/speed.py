"""Whole commands, side by side with RawTherapee and darktable: median wall time and peak memory.

    python -m benchmarks.speed [SUITE...] [--runs N] [--sizes MP...] [--real FILE...] [--device NAME]

The inputs are simulated, and written once to a temporary directory. Memory is the peak sum of the resident
sizes of a command's processes, sampled every 20 ms. Linux only; run it on an idle machine.
"""

import argparse
import os
import shutil
import struct
import sys
import tempfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image
from skimage import data

import nightrender
from nightrender.color import srgb_to_linear
from testkit.dng import QUAD_BAYER, X_TRANS, pack_opcode, pack_opcode_list
from testkit.processes import measure_usage
from testkit.simulate import MILD_NOISE, save_frame, simulate_frame

PEER_DIRECTORY = Path(__file__).with_name("peers")
WORK_DIRECTORY = Path(tempfile.gettempdir(), "nightrender-speed")
OUTPUT_DIRECTORY = WORK_DIRECTORY / "output"
NIGHTRENDER = [sys.executable, "-m", "nightrender"]
SHAPES_BY_MEGAPIXELS = {
    1: (816, 1224),
    4: (2000, 2000),
    12: (2832, 4248),
    24: (4000, 6000),
    100: (8160, 12240),
}
SCENE_SHAPE = (1200, 1800)
TILED = {"tile": (256, 256), "compressionargs": {"lossless": True}}
#: Barrel distortion of 6% with lateral chromatic aberration, as a DNG WarpRectilinear opcode.
WARP_TERMS = [term for fringe in (0.001, 0, -0.001) for term in (1 + fringe, -0.06, 0, 0, 0, 0)]
WARP_OPCODES = pack_opcode_list(pack_opcode(1, struct.pack(">L20d", 3, *WARP_TERMS, 0.5, 0.5)))
#: Each input kind's CFA pattern and DNG options.
INPUT_KINDS = {
    "Bayer": ("RGGB", {}),
    "deflate": ("RGGB", {"compression": "zlib"}),
    "lossless JPEG": ("RGGB", {"compression": "jpeg", "bitspersample": 16, **TILED}),
    "JPEG XL": ("RGGB", {"compression": 52546, **TILED, "compressionargs": {"lossless": True, "effort": 2}}),
    "X-Trans": (X_TRANS, {}),
    "Quad Bayer": (QUAD_BAYER, {}),
    "linear": (None, {}),
    "monochrome": (None, {}),
    "lens data": ("RGGB", {"tags": {"OpcodeList3": WARP_OPCODES}}),
}
OUTPUT_OPTIONS = [
    *("--format png", "--format png --depth 16", "--format tif", "--format avif", "--format dng"),
    *("--hdr", "--preview", "--size 2048", "--crop 100,100,600,600", "--denoise 0.5", "--look neutral"),
]
FRAME_COUNT = 8
DIRECTORY_FILE_COUNT = 20
device_options = []


def write_input(megapixels, kind="Bayer", seed=0):
    path = WORK_DIRECTORY / f"{kind.lower().replace(' ', '-')}-{megapixels}-{seed}.dng"
    if not path.exists():
        (pattern, options), (height, width) = INPUT_KINDS[kind], SHAPES_BY_MEGAPIXELS[megapixels]
        scene = Image.fromarray(data.rocket()).resize(SCENE_SHAPE[::-1], Image.Resampling.LANCZOS)
        frame = simulate_frame(srgb_to_linear(np.asarray(scene) / 255), MILD_NOISE, 2, pattern, seed)
        samples = frame.samples[..., 1] if kind == "monochrome" else frame.samples
        rows, columns = np.arange(height) + 2 * seed, np.arange(width) + 2 * seed
        samples = samples[rows % SCENE_SHAPE[0]][:, columns % SCENE_SHAPE[1]]
        save_frame(replace(frame, samples=samples), path, pattern, **options)
    return path


def link_directory(name, targets_by_name):
    directory = WORK_DIRECTORY / name
    directory.mkdir(exist_ok=True)
    for file_name, target in targets_by_name.items():
        with suppress(FileExistsError):
            (directory / file_name).hardlink_to(target)
    return directory


def write_pair(megapixels):
    """Return a directory with one RAW file and its rendered image."""
    image_path = WORK_DIRECTORY / f"image-{megapixels}.jpg"
    if not image_path.exists():
        nightrender.Renderer().render_file(write_input(megapixels), image_path)
    return link_directory(f"pair-{megapixels}", {"a.dng": write_input(megapixels), "a.jpg": image_path})


def measure_command(command):
    """Return the wall time in seconds and the peak memory in MB."""
    shutil.rmtree(OUTPUT_DIRECTORY, ignore_errors=True)
    OUTPUT_DIRECTORY.mkdir(parents=True)
    wall_seconds, _, megabytes = measure_usage(command)
    return wall_seconds, megabytes


def build_render_command(*arguments, destination="out.jpg"):
    return [*NIGHTRENDER, "render", *arguments, "-o", OUTPUT_DIRECTORY / destination, *device_options]


def build_darktable_command(source):
    options = ["--core", "--configdir", WORK_DIRECTORY / "darktable"]
    return ["darktable-cli", source, PEER_DIRECTORY / "denoise.xmp", OUTPUT_DIRECTORY / "out.jpg", *options]


def build_rawtherapee_command(source):
    profile = PEER_DIRECTORY / "denoise.pp3"
    return ["rawtherapee-cli", "-o", OUTPUT_DIRECTORY / "out.jpg", "-d", "-p", profile, "-c", source]


# Each suite returns the commands of one table, by row name.


def list_peer_commands(megapixels):
    source = write_input(megapixels)
    return {
        "RawTherapee": build_rawtherapee_command(source),
        "darktable": build_darktable_command(source),
        "nightrender": build_render_command(source),
    }


def list_directory_commands(megapixels):
    files = {f"{index}.dng": write_input(megapixels) for index in range(DIRECTORY_FILE_COUNT)}
    directory = link_directory(f"card-{megapixels}", files)
    return {
        "RawTherapee, one file": build_rawtherapee_command(write_input(megapixels)),
        f"{DIRECTORY_FILE_COUNT} files": build_render_command(directory, destination="images"),
    }


def list_input_commands(megapixels):
    return {f"From {kind}": build_render_command(write_input(megapixels, kind)) for kind in INPUT_KINDS}


def list_output_commands(megapixels):
    source = write_input(megapixels)
    return {
        options or "Default": build_render_command(source, *options.split(), destination="images")
        for options in ["", *OUTPUT_OPTIONS]
    }


def list_feature_commands(megapixels):
    source = write_input(megapixels)
    frames = [write_input(megapixels, seed=seed) for seed in range(FRAME_COUNT)]
    preset = WORK_DIRECTORY / "preset.toml"
    preset.write_text("contrast = 0.2\n")
    script = "import sys, nightrender as n; n.Renderer().render_file(sys.argv[2:], sys.argv[1])"
    api_command = [sys.executable, "-c", script, OUTPUT_DIRECTORY / "out.jpg"]
    training_options = ["-o", OUTPUT_DIRECTORY / "run", "--steps", "20", "--hold-out", "0"]
    return {
        "Default": build_render_command(source),
        "Python API": [*api_command, source],
        "--preset": build_render_command(source, "--preset", preset),
        f"--merge, {FRAME_COUNT} frames": build_render_command(*frames, "--merge"),
        f"Python API, {FRAME_COUNT} frames": [*api_command, *frames],
        "Video, 2 frames": build_render_command(*frames[:2], "--sequence", destination="lapse.mp4"),
        "info": [*NIGHTRENDER, "info", source],
        "bench, one pair": [*NIGHTRENDER, "bench", write_pair(megapixels), "--lpips", "none"],
        "train, one pair": [*NIGHTRENDER, "train", write_pair(megapixels), *training_options],
    }


def list_model_commands(megapixels):
    return {
        name: build_render_command(write_input(megapixels), "--model", name) for name in ("fast", "paper")
    }


#: Each suite's function and default sizes.
SUITES = {
    "peers": (list_peer_commands, [24, 4]),
    "directory": (list_directory_commands, [24]),
    "models": (list_model_commands, [4]),
    "inputs": (list_input_commands, [1, 24, 100]),
    "outputs": (list_output_commands, [1, 24, 100]),
    "features": (list_feature_commands, [1, 24, 100]),
}


def print_table(title, commands, arguments):
    commands = {
        name: command for name, command in commands.items() if any(part in name for part in arguments.rows)
    }
    # Interleaved, so that a slow period of the machine affects all rows alike.
    runs = [[measure_command(command) for command in commands.values()] for _ in range(arguments.runs)]
    medians = np.median(runs, axis=0)
    print(f"| {title} | Seconds | MB | Ratios to the first row |")
    for name, (seconds, memory) in zip(commands, medians, strict=True):
        ratios = f"{seconds / medians[0, 0]:.3f}, {memory / medians[0, 1]:.3f}"
        print(f"| {name} | {seconds:.2f} | {memory:.0f} | {ratios} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", choices=SUITES)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--sizes", type=int, nargs="+", choices=SHAPES_BY_MEGAPIXELS)
    parser.add_argument(
        "--rows", nargs="+", default=[""], help="only the rows whose names contain one of these"
    )
    parser.add_argument(
        "--real", type=Path, nargs="+", default=[], help="camera files to time beside RawTherapee"
    )
    parser.add_argument("--device")
    arguments = parser.parse_args()
    device_options.extend(["--device", arguments.device] if arguments.device else [])
    WORK_DIRECTORY.mkdir(exist_ok=True)
    # An untimed render writes the bytecode that a default installation with pip has.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    measure_command(build_render_command(write_input(1)))
    for path in arguments.real:
        commands = {"RawTherapee": build_rawtherapee_command(path), "nightrender": build_render_command(path)}
        print_table(path.name, commands, arguments)
    for name in arguments.suites or ([] if arguments.real else SUITES):
        list_commands, default_sizes = SUITES[name]
        for megapixels in arguments.sizes or default_sizes:
            print_table(f"{megapixels} MP", list_commands(megapixels), arguments)


if __name__ == "__main__":
    main()
