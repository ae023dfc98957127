"""Compare the geometry of RAW files with their embedded JPEGs, and time the resampling.

    python -m benchmarks.lens FILE...

Corners found in the camera's JPEG are located in a reduced gray image of the samples, with and without the
lens correction, both 1200 pixels on the long edge. The table gives the residuals of a least-squares
affine fit, its scale (1 if the framing is the same), and the CPU time of the correction at full size.
"""

import argparse
import time
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import rawpy

from nightrender.arrays import HOST
from nightrender.decoding import read_frame
from nightrender.inference.onnx_backend import OnnxBackend
from nightrender.rendering.coordinates import Geometry
from nightrender.rendering.geometry import apply_geometry, plan_blocks, resample_block

LONG_EDGE = 1200
PATCH_RADIUS, SEARCH_RADIUS = 14, 70
#: A peak of correlation must reach this value, and exceed all values outside PEAK_RADIUS by this margin.
MIN_CORRELATION, MIN_PEAK_MARGIN, PEAK_RADIUS = 0.8, 0.05, 4
#: A match is false if an affine fit to its nearest neighbors misses it by more pixels than this.
NEIGHBOR_COUNT, MAX_NEIGHBOR_RESIDUAL = 10, 2.0


def read_embedded_jpeg(path):
    """Return the largest JPEG as gray values, in the sensor's orientation."""
    with rawpy.imread(str(path)) as raw:
        data = np.frombuffer(raw.extract_thumb().data, np.uint8)
    return cv2.imdecode(data, cv2.IMREAD_GRAYSCALE | cv2.IMREAD_IGNORE_ORIENTATION)


def render_gray(frame):
    """Return the frame's crop through its warp, at about a third of its size and with gamma applied."""
    samples = frame.samples if frame.samples.ndim == 2 else frame.samples[..., 1]
    for anchor in (2, 3):  # two box filters remove a 2×2 or 6×6 CFA without a shift
        samples = cv2.blur(samples, (6, 6), anchor=(anchor, anchor))
    gray = cv2.resize(samples, None, fx=1 / 3, fy=1 / 3, interpolation=cv2.INTER_AREA).astype(np.float32)
    gray = np.sqrt((gray - np.float32(frame.black.mean())).clip(0))
    return apply_geometry(np.dstack([gray] * 3), replace(frame, orientation=1))[..., 1]


def extract_detail(gray):
    """Return `gray` at LONG_EDGE pixels, band-passed so that tone curves and noise matter little."""
    scale = LONG_EDGE / max(gray.shape)
    gray = cv2.resize(gray.astype(np.float32), None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    return cv2.GaussianBlur(gray, None, 1) - cv2.GaussianBlur(gray, None, 5)


def locate_patch(reference, image, x, y):
    """Return the subpixel position in `image` of the patch at (x, y) of `reference`, or None."""
    if min(x, y, reference.shape[1] - 1 - x, reference.shape[0] - 1 - y) < PATCH_RADIUS:
        return None
    patch = reference[y - PATCH_RADIUS : y + PATCH_RADIUS + 1, x - PATCH_RADIUS : x + PATCH_RADIUS + 1]
    left, top = max(x - SEARCH_RADIUS, 0), max(y - SEARCH_RADIUS, 0)
    window = image[top : y + SEARCH_RADIUS + 1, left : x + SEARCH_RADIUS + 1]
    if min(window.shape) < len(patch):
        return None
    scores = cv2.matchTemplate(window, patch, cv2.TM_CCOEFF_NORMED)
    _, peak, _, (column, row) = cv2.minMaxLoc(scores)
    if peak < MIN_CORRELATION or not (0 < row < scores.shape[0] - 1 and 0 < column < scores.shape[1] - 1):
        return None
    neighbors = scores[row, [column - 1, column + 1]], scores[[row - 1, row + 1], column]
    cv2.circle(scores, (column, row), PEAK_RADIUS, 0, cv2.FILLED)
    if scores.max() > peak - MIN_PEAK_MARGIN:  # a repeating pattern
        return None
    offsets = [(before - after) / (2 * (before - 2 * peak + after)) for before, after in neighbors]
    return np.add((left + column + PATCH_RADIUS, top + row + PATCH_RADIUS), offsets)


def match_features(reference, image):
    """Return the (N, 2) positions of the same features in both images."""
    corners = cv2.goodFeaturesToTrack(reference, 600, 0.002, 20, blockSize=9)[:, 0].astype(int)
    located = ((corner, locate_patch(reference, image, *corner)) for corner in corners)
    matches = np.array([match for match in located if match[1] is not None]).reshape(-1, 2, 2)
    sources, targets = matches[:, 0], matches[:, 1]
    is_valid = np.zeros(len(sources), bool)
    for index, source in enumerate(sources if len(sources) > NEIGHBOR_COUNT else []):
        nearest = np.argsort(np.hypot(*(sources - source).T))[1 : NEIGHBOR_COUNT + 1]
        local, inliers = cv2.estimateAffine2D(sources[nearest], targets[nearest], ransacReprojThreshold=2)
        if local is not None and inliers.mean() > 0.5:
            is_valid[index] = np.hypot(*(local @ (*source, 1) - targets[index])) <= MAX_NEIGHBOR_RESIDUAL
    return sources[is_valid], targets[is_valid]


def describe_residuals(reference, frame):
    sources, targets = match_features(reference, extract_detail(render_gray(frame)))
    if len(sources) <= NEIGHBOR_COUNT:
        return "too few matches"
    design = np.c_[sources, np.ones(len(sources))]
    affine = np.linalg.lstsq(design, targets)[0]
    median, high, largest = np.quantile(np.hypot(*(design @ affine - targets).T), (0.5, 0.95, 1))
    return f"{median:.2f} / {high:.2f} / {largest:.2f} px, {len(sources)} matches, scale {affine[0, 0]:.4f}"


def measure_resampling_seconds(frame):
    """Return the CPU time that planning and resampling all blocks takes, as in a render on the CPU."""
    geometry, start = Geometry.from_frame(frame), time.process_time()
    pixels = np.ones(3 << 20, np.float32)
    for block in plan_blocks(geometry, OnnxBackend.block_shape, 0, HOST):
        height, width = block.window[2:]
        resample_block(pixels[: 3 * height * width].reshape(3, height, width), block, geometry, HOST)
    return time.process_time() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--time", action="store_true", help="also time the resampling")
    arguments = parser.parse_args()
    cv2.setNumThreads(1)
    print("| File | Source | Uncorrected: median / 95% / largest | Corrected |\n|---|---|---|---|")
    for path in arguments.files:
        frame, reference = read_frame(path), extract_detail(read_embedded_jpeg(path))
        results = [describe_residuals(reference, variant) for variant in (replace(frame, warp=None), frame)]
        timing = f", {measure_resampling_seconds(frame):.2f} s" if arguments.time else ""
        print(f"| {path.name} | {frame.lens_source or 'none'} | {results[0]} | {results[1]}{timing} |")


if __name__ == "__main__":
    main()
