"""Measure denoising on real sensor noise: one frame of a Bayer burst against the aligned mean of the others.

    python -m benchmarks.real_noise BURST_DIRECTORY... [--models MODEL...]

The reference uses neither the network nor `--merge`. In a central crop, each color plane of the other frames
is aligned by a homography and averaged. The rendered first frame is compared with that mean at the sensor's
own samples, in linear light weighted by 1 / (signal + offset). The reference's own noise is estimated from
its two halves and subtracted. The result is the fall in mean squared error from the first frame's samples
to its render. Alignment error and noise that all frames share remain in the reference, and lower it.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
from scipy.ndimage import gaussian_filter, map_coordinates

from nightrender import Renderer, Settings, read_frame
from nightrender.frame import Rect
from nightrender.preprocessing.normalization import normalize_samples

CROP_SIZE = 1024
#: In packed pixels. Alignment may shift this much of the border out of the crop.
BORDER = 48
#: Areas where more of the samples than this are clipped are left out, since their mean is biased.
MAX_CLIPPED_FRACTION = 0.02


def read_central_crop(path):
    """Return a frame of the central samples, with no geometry, shading or lens correction."""
    frame = read_frame(path)
    # Multiples of 8 keep the phase of the CFA and of the black level pattern.
    top, left = ((side - CROP_SIZE) // 16 * 8 for side in (frame.height, frame.width))
    samples = frame.samples[Rect(top, left, CROP_SIZE, CROP_SIZE).slices].copy()
    return replace(frame, samples=samples, crop=None, warp=None, shading=None, orientation=1)


def pack_planes(mosaic):
    """Rearrange (H, W) to (4, H / 2, W / 2)."""
    return np.stack([mosaic[y::2, x::2] for y, x in np.ndindex(2, 2)]).astype(np.float32)


def align_planes(planes, reference_planes):
    """Warp (4, h, w) `planes` onto `reference_planes` with one homography."""
    moving, fixed = (gaussian_filter(p.mean(axis=0).clip(0) ** 0.5, 1.5) for p in (planes, reference_planes))
    (shift_x, shift_y), _ = cv2.phaseCorrelate(
        fixed.copy(), moving.copy(), cv2.createHanningWindow(fixed.shape, cv2.CV_32F)
    )
    initial = np.array([[1, 0, shift_x], [0, 1, shift_y], [0, 0, 1]], np.float32)
    _, homography = cv2.findTransformECC(fixed, moving, initial, cv2.MOTION_HOMOGRAPHY)
    y, x = np.indices(fixed.shape)
    source = np.tensordot(homography, [x, y, np.ones_like(x)], 1)
    return np.stack([map_coordinates(plane, source[1::-1] / source[2], mode="reflect") for plane in planes])


def build_reference(frames):
    """Return the first frame's planes, the aligned mean of the others, its error, and the pixel weights."""
    noisy, *others = (pack_planes(normalize_samples(f, Rect(0, 0, f.height, f.width))) for f in frames)
    # The others are aligned in pairs, so that both halves have the same number of frames.
    aligned = np.array([align_planes(planes, noisy) for planes in others[: len(others) // 2 * 2]])
    even_mean, odd_mean = aligned[::2].mean(axis=0), aligned[1::2].mean(axis=0)
    reference = (even_mean + odd_mean) / 2
    signal = gaussian_filter(reference, (0, 3, 3)).clip(0)
    clipped_fraction = gaussian_filter(((noisy <= 0) | (noisy >= 0.97)).astype(np.float32), (0, 6, 6))
    weights = (clipped_fraction < MAX_CLIPPED_FRACTION) / (signal + np.median(signal))
    weights *= np.pad(np.ones(np.array(noisy.shape[1:]) - 2 * BORDER), BORDER)
    return noisy, reference, (even_mean - odd_mean) / 2, weights


def render_planes(renderer, frame):
    """Return the denoised frame at the sensor's own samples, as (4, h, w) planes from 0 to 1."""
    rgb = renderer.render_linear(frame, Settings(lens="off")).camera_rgb / 65535
    colors = np.tile(frame.pattern, (CROP_SIZE // 2, CROP_SIZE // 2))
    return pack_planes(np.take_along_axis(rgb, colors[..., None].astype(int), axis=2)[..., 0])


def measure_burst(directory, renderers):
    """Return the number of frames used, and each renderer's reduction of the error in dB."""
    frames = [read_central_crop(path) for path in sorted(directory.iterdir())]
    frames = [f for f in frames if (f.iso, f.exposure_time) == (frames[0].iso, frames[0].exposure_time)]
    noisy, reference, reference_error, weights = build_reference(frames)

    def compute_error(planes):
        return np.average((planes - reference) ** 2 - reference_error**2, weights=weights)

    errors = [compute_error(render_planes(renderer, frames[0])) for renderer in renderers]
    return len(frames), 10 * np.log10(compute_error(noisy) / np.array(errors))


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("bursts", type=Path, nargs="+")
    parser.add_argument("--models", nargs="+", default=["fast", "paper"])
    arguments = parser.parse_args()
    renderers = [Renderer(model) for model in arguments.models]
    print("| Burst | Frames |", " | ".join(arguments.models), "|")
    for directory in arguments.bursts:
        frame_count, gains = measure_burst(directory, renderers)
        print(
            f"| {directory.name} | {frame_count} |",
            " | ".join(f"{gain:.2f}" for gain in gains),
            "|",
            flush=True,
        )


if __name__ == "__main__":
    main()
