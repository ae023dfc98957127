"""Folding of a DNG's gain opcodes into one grid, from which later stages scale the noise."""

from collections.abc import Sequence

import numpy as np

from nightrender.decoding.opcodes import MAX_GAIN, Gain
from nightrender.frame import FloatArray, Frame
from nightrender.interpolation import interpolate_grid

#: 96 intervals include the knots of the usual maps, which have 12, 16, 24 or 32.
_GRID_POINTS = 97
#: Sites of one color whose gains differ by less than this fraction all get their mean.
_SITE_TOLERANCE = 0.01
#: Samples above this fraction of the range count as saturated, and are not scaled.
_SATURATION_LEVEL = 0.985
_STRIP_ROWS = 256

#: A gain, and whether it applies after demosaicking, so that its planes are colors.
StagedGain = tuple[Gain, bool]


def can_fold_gain(gain: Gain, frame: Frame, is_demosaicked: bool) -> bool:
    """Return whether a gain covers the image, with a pitch that divides the CFA's period."""
    period = (1, 1) if frame.pattern is None or is_demosaicked else frame.pattern.shape
    is_aligned = all(size % pitch == 0 for size, pitch in zip(period, gain.area.pitch, strict=True))
    return is_aligned and gain.area.covers_image(frame.height, frame.width)


def fold_gains(frame: Frame, gains: Sequence[StagedGain]) -> FloatArray:
    """Return the frame's `shading` for gains that pass `can_fold_gain`.

    The grid has one gain for all sites of a color. Where their maps differ, the samples are scaled in place.
    """
    pattern = frame.pattern
    if pattern is None:
        planes = range(3) if frame.samples.ndim == 3 else (0, 0, 0)
        return np.dstack([_compute_site_grid(frame, gains, (0, 0), plane) for plane in planes])
    grids = {
        site: _compute_site_grid(frame, gains, site, int(color)) for site, color in np.ndenumerate(pattern)
    }
    mean_grids = [
        np.mean([grids[site] for site in grids if pattern[site] == color], axis=0) for color in range(3)
    ]
    for site, grid in grids.items():
        residual_gains = grid / mean_grids[pattern[site]]
        if np.abs(residual_gains - 1).max() > _SITE_TOLERANCE:
            _scale_site(frame, site, pattern.shape, residual_gains)
    return np.dstack(mean_grids)


def _compute_site_grid(
    frame: Frame, gains: Sequence[StagedGain], site: tuple[int, ...], color: int
) -> FloatArray:
    """Return the grid of the product of all gains that apply to one (row, column) `site` of the CFA."""
    size = frame.height, frame.width
    rows, columns = (np.linspace(0, edge - 1, _GRID_POINTS) for edge in size)
    product = np.ones((_GRID_POINTS, _GRID_POINTS), np.float32)
    for gain, is_demosaicked in gains:
        plane, area = (color if is_demosaicked or frame.pattern is None else 0), gain.area
        phase = site[0] % area.rows.step, site[1] % area.columns.step
        if phase == (area.rows.start, area.columns.start) and plane in area.planes:
            product *= gain.compute_gains(rows, columns, plane, size)
    return product.clip(1 / MAX_GAIN, MAX_GAIN)


def _scale_site(frame: Frame, site: tuple[int, ...], period: tuple[int, ...], grid: FloatArray) -> None:
    """In place, multiply the unsaturated samples of one site by a grid of gains."""
    row_scale, column_scale = ((_GRID_POINTS - 1) / max(edge - 1, 1) for edge in (frame.height, frame.width))
    columns = np.arange(site[1], frame.width, period[1])
    for top in range(site[0], frame.height, _STRIP_ROWS * period[0]):
        strip = frame.samples[top : top + _STRIP_ROWS * period[0] : period[0], site[1] :: period[1]]
        rows = top + period[0] * np.arange(len(strip))
        black = frame.black.astype(np.float32).take(columns % frame.black.shape[1], 1)[
            rows % len(frame.black)
        ]
        scaled = (strip - black) * interpolate_grid(grid, rows * row_scale, columns * column_scale) + black
        scaled = scaled if strip.dtype.kind == "f" else np.rint(scaled).clip(0, 65535)
        is_unsaturated = strip < black + _SATURATION_LEVEL * (frame.white - black)
        np.copyto(strip, scaled, casting="unsafe", where=is_unsaturated)
