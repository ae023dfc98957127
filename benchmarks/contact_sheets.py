"""Contact sheets of real files, whole and at 100%, beside the camera's JPEG, RawTherapee and darktable.

    python -m benchmarks.contact_sheets FILE... -o DIRECTORY [--no-peers] [--blind]

Each renderer's images are kept in a subdirectory of DIRECTORY, under the stem of their RAW file, and are made
only if they are missing. Any other subdirectory, such as one with reference renderings, is compared too.
With --blind, pairs of ours and each rival are written in a random order and on random sides, with the answers
in pairs/key.json.
"""

import argparse
import io
import json
import random
import shutil
import subprocess
from contextlib import suppress
from functools import cache
from pathlib import Path

import cv2
import numpy as np
import rawpy
from PIL import Image, ImageDraw, ImageOps

from nightrender import Renderer, read_frame
from nightrender.rendering.coordinates import apply_orientation
from testkit.look import measure_look

OURS = "nightrender"
PEER_SETTINGS = Path(__file__).with_name("peers")
CELL_SIZE = (640, 430)
#: Edges are measured over this many pixels, and noise in square blocks of this side.
EDGE_LENGTH, NOISE_BLOCK_SIZE = 15, 32


@cache
def get_renderer():
    return Renderer()


def render_with_nightrender(source, destination):
    get_renderer().render_file(source, destination)


def extract_camera_jpeg(source, destination):
    with suppress(rawpy.LibRawError), rawpy.imread(str(source)) as raw:
        thumbnail = raw.extract_thumb()
        if thumbnail.format == rawpy.ThumbFormat.JPEG:
            pixels = np.asarray(Image.open(io.BytesIO(thumbnail.data)))
            Image.fromarray(apply_orientation(pixels, read_frame(source).orientation)).save(
                destination, quality=97
            )


def render_with_rawtherapee(source, destination):
    run_peer(
        "rawtherapee-cli", "-o", destination, "-j97", "-d", "-p", PEER_SETTINGS / "denoise.pp3", "-c", source
    )


def render_with_darktable(source, destination):
    configuration = ["--core", "--configdir", destination.with_name("configuration")]
    run_peer("darktable-cli", source, PEER_SETTINGS / "denoise.xmp", destination, *configuration)


def run_peer(*command):
    """A peer that is not installed, or cannot read the file, leaves no image and gets no column."""
    if shutil.which(command[0]):
        subprocess.run(command, capture_output=True, check=False)


def collect_images(source, directory, renderers):
    """Return each subdirectory's image of `source` by name, ours first."""
    for name, render in renderers.items():
        destination = directory / name / f"{source.stem}.jpg"
        destination.parent.mkdir(parents=True, exist_ok=True)
        if not destination.exists():
            render(source, destination)
    paths = sorted(path for path in directory.glob("*/*") if path.stem == source.stem)
    paths.sort(key=lambda path: path.parent.name != OURS)
    return {path.parent.name: ImageOps.exif_transpose(Image.open(path)).convert("RGB") for path in paths}


def find_detailed_area(image):
    """Return the center, as fractions of width and height, of the mid-tone area with the most detail."""
    gray = np.asarray(image.convert("L").reduce(max(image.width // 800, 1)), np.float32).clip(max=200)
    detail = cv2.GaussianBlur(np.abs(cv2.Laplacian(gray, -1)), (0, 0), 20, borderType=cv2.BORDER_CONSTANT)
    row, column = np.unravel_index(detail.argmax(), detail.shape)
    return column / detail.shape[1], row / detail.shape[0]


def cut_detail(image, center, full_width):
    """Return a cell at 100% of an image `full_width` wide. A camera's smaller JPEG is enlarged to match."""
    scale = 1 if abs(image.width / full_width - 1) < 0.05 else image.width / full_width
    size = np.multiply(CELL_SIZE, scale).round().astype(int)
    corner = (
        (np.multiply(center, image.size) - size / 2)
        .clip(0, np.subtract(image.size, size).clip(0))
        .astype(int)
    )
    return image.crop(np.concatenate([corner, corner + size]).tolist()).resize(
        CELL_SIZE, Image.Resampling.BICUBIC
    )


def draw_sheet(columns):
    """Return a sheet from (label, whole image, detail) columns."""
    width, height = CELL_SIZE
    sheet = Image.new("RGB", ((width + 4) * len(columns), 2 * height + 4), "#303030")
    for index, (label, whole, detail) in enumerate(columns):
        sheet.paste(whole, ((width + 4) * index, 0))
        sheet.paste(detail, ((width + 4) * index, height + 4))
        ImageDraw.Draw(sheet).text(((width + 4) * index + 4, 4), label, fill="yellow")
    return sheet


def measure_detail(image):
    """Return the width in pixels of the strongest edges, and the noise of the flattest areas in 8-bit levels.

    An edge's width is its height over its steepest slope, which does not depend on the tone curve's gain.
    """
    gray = np.asarray(image.convert("L"))
    rows = cv2.blur(gray.astype(np.float32), (1, 3))[::4]
    window = np.ones((1, EDGE_LENGTH), np.uint8)
    heights = cv2.dilate(rows, window) - cv2.erode(rows, window)
    slopes = cv2.dilate(np.abs(np.diff(rows, append=rows[:, -1:])), window)
    is_edge = heights >= np.quantile(heights[::4, ::4], 0.995)
    size = NOISE_BLOCK_SIZE
    blocks = gray[: len(gray) // size * size, : gray.shape[1] // size * size]
    blocks = (
        blocks.reshape(len(blocks) // size, size, -1, size).swapaxes(1, 2)[::2, ::2].reshape(-1, size, size)
    )
    means = blocks.mean(axis=(1, 2))
    midtones = blocks[(means > np.quantile(means, 0.6)) & (means < 240)].astype(np.float32)
    noise = (midtones[:, :, 2:] - midtones[:, :, :-2]).std(axis=(1, 2)) / np.sqrt(2)
    return np.median(heights[is_edge] / slopes[is_edge]), np.quantile(noise, 0.25)


def write_blind_pairs(pairs, directory):
    """Write (stem, our column, rival column) pairs under numbers, and the key."""
    directory.mkdir(exist_ok=True)
    random.shuffle(pairs)
    key = {}
    for number, (stem, *columns) in enumerate(pairs):
        random.shuffle(columns)
        key[number] = {"file": stem, "left": columns[0][0], "right": columns[1][0]}
        draw_sheet([("", *column[1:]) for column in columns]).save(
            directory / f"{number}.png", compress_level=1
        )
    (directory / "key.json").write_text(json.dumps(key, indent=2))


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("-o", "--output-directory", required=True, type=Path)
    parser.add_argument("--no-peers", action="store_true", help="don't run RawTherapee and darktable")
    parser.add_argument("--blind", action="store_true", help="write unlabeled pairs instead of sheets")
    arguments = parser.parse_args()
    renderers = {OURS: render_with_nightrender, "camera": extract_camera_jpeg}
    if not arguments.no_peers:
        renderers |= {"RawTherapee": render_with_rawtherapee, "darktable": render_with_darktable}

    print("| File | Renderer | Darkest 1%, L* | Median L* | Cast | Shadow cast | Edge width | Noise |")
    pairs = []
    for source in arguments.files:
        images = collect_images(source, arguments.output_directory, renderers)
        center, columns = find_detailed_area(images[OURS]), []
        for name, image in images.items():
            measures = (*measure_look(np.asarray(image)), *measure_detail(image))
            print(f"| {source.stem} | {name} |", *(f"{value:.2f} |" for value in measures), flush=True)
            whole = ImageOps.contain(image.reduce(max(image.width // 1600, 1)), CELL_SIZE)
            columns.append((name, whole, cut_detail(image, center, images[OURS].width)))
        pairs += [(source.stem, columns[0], rival) for rival in columns[1:]]
        if not arguments.blind:
            draw_sheet(columns).save(arguments.output_directory / f"{source.stem}.png", compress_level=1)
    if arguments.blind:
        write_blind_pairs(pairs, arguments.output_directory / "pairs")


if __name__ == "__main__":
    main()
