"""Application of a DNG's opcodes: to the samples, or as the frame's `shading` and `warp`."""

from collections.abc import Sequence
from dataclasses import replace
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nightrender.cfa import tile_pattern
from nightrender.decoding.bad_pixels import find_marked_samples, rasterize_rectangles, repair_samples
from nightrender.decoding.opcodes import Adjustment, BadPixels, Curve, Gain, GainMap, LineAdjustment, Opcode
from nightrender.decoding.shading import StagedGain, can_fold_gain, fold_gains
from nightrender.frame import AnyArray, FloatArray, Frame, Warp

_STRIP_ROWS = 32

#: An adjustment, and whether it applies after demosaicking, so that its planes are colors.
StagedAdjustment = tuple[Adjustment, bool]


class Stage(IntEnum):
    """The values that each of the three opcode lists applies to."""

    STORED = 1
    LINEAR = 2
    DEMOSAICKED = 3


class Step(NamedTuple):
    stage: Stage
    opcode: Opcode


def plan_opcodes(opcode_lists: Sequence[Sequence[Opcode]]) -> tuple[list[Step], list[str]]:
    """Return the steps for the opcodes of the three lists that will be applied, and a note for each other."""
    steps: list[Step] = []
    notes = []
    for stage, opcodes in zip(Stage, opcode_lists, strict=True):
        for opcode in opcodes:
            has_warp = any(isinstance(step.opcode.action, Warp) for step in steps)
            is_unsupported_warp = isinstance(opcode.action, Warp) and (has_warp or stage == Stage.STORED)
            if opcode.action is None or is_unsupported_warp:
                necessity = "optional" if opcode.is_optional else "required"
                cause = f"is malformed ({opcode.error})" if opcode.error else "is not supported"
                notes.append(f"the {necessity} DNG opcode {opcode.name} {cause} and was not applied")
            elif not (isinstance(opcode.action, GainMap) and (opcode.action.gains == 1).all()):
                steps.append(Step(stage, opcode))
    return steps, notes


def apply_stored_opcodes(stored: AnyArray, steps: Sequence[Step], pattern: NDArray[np.uint8] | None) -> None:
    """Apply the first list in place."""
    for action in (step.opcode.action for step in steps if step.stage == Stage.STORED):
        if isinstance(action, BadPixels):
            _repair_bad_pixels(stored, action, pattern)
        elif isinstance(action, Adjustment):
            _apply_adjustment(stored, action, 1.0 if stored.dtype.kind == "f" else 65535.0)


def apply_linear_opcodes(
    frame: Frame, steps: Sequence[Step], plane_whites: FloatArray | None = None
) -> Frame:
    """Apply the second and third lists. The frame's samples may be modified in place.

    Args:
        frame: The frame after linearization.
        steps: The result of `plan_opcodes`.
        plane_whites: (3,) white levels, if the planes have different ones. They are then equalized.
    """
    adjustments: list[StagedAdjustment] = []
    for stage, action in ((step.stage, step.opcode.action) for step in steps if step.stage != Stage.STORED):
        if isinstance(action, BadPixels):
            _repair_bad_pixels(frame.samples, action, frame.pattern)
        elif isinstance(action, Warp):
            frame = replace(frame, warp=action)
        elif action is not None:
            adjustments.append((action, stage == Stage.DEMOSAICKED))
    deferred_gains: list[StagedGain] = []
    while adjustments:  # only gains that no other adjustment follows can be deferred
        adjustment, is_demosaicked = adjustments[-1]
        if not (isinstance(adjustment, Gain) and can_fold_gain(adjustment, frame, is_demosaicked)):
            break
        deferred_gains.append((adjustment, is_demosaicked))
        adjustments.pop()
    if adjustments or plane_whites is not None:
        whites = np.array([frame.white]) if plane_whites is None else plane_whites
        apply_adjustments = _apply_lookup_tables if _is_pointwise(frame, adjustments) else _apply_in_float32
        frame = apply_adjustments(frame, adjustments, whites)
    return replace(frame, shading=fold_gains(frame, deferred_gains)) if deferred_gains else frame


def _repair_bad_pixels(samples: AnyArray, bad_pixels: BadPixels, pattern: NDArray[np.uint8] | None) -> None:
    if bad_pixels.marker is None:
        is_bad = rasterize_rectangles(bad_pixels.rectangles, *samples.shape[:2])
    else:
        is_bad = find_marked_samples(samples, bad_pixels.marker)
    repair_samples(samples, is_bad, pattern)


def _is_pointwise(frame: Frame, adjustments: Sequence[StagedAdjustment]) -> bool:
    """Return whether each result depends only on the sample's value and plane, as in a lossy DNG."""
    return (
        frame.samples.dtype == np.uint16
        and frame.black.shape[:2] == (1, 1)
        and all(
            isinstance(adjustment, Curve)
            and adjustment.area.pitch == (1, 1)
            and adjustment.area.covers_image(frame.height, frame.width)
            and not (is_demosaicked and frame.pattern is not None)
            for adjustment, is_demosaicked in adjustments
        )
    )


def _apply_lookup_tables(frame: Frame, adjustments: Sequence[StagedAdjustment], whites: FloatArray) -> Frame:
    """Map each plane through a table, in place. New levels spread the results over all 16 bits."""
    planes = np.atleast_3d(frame.samples)
    black = frame.black.ravel()
    codes = np.arange(max(int(planes.max()), min(int(whites.max()), 65535)) + 1)
    tables = ((codes[:, None] - black) / (whites - black) * np.ones(planes.shape[2])).clip(-1, 1)
    for curve, _ in adjustments:
        assert isinstance(curve, Curve)
        selected_tables = tables[:, curve.area.planes.start : curve.area.planes.stop]
        selected_tables[:] = curve.map_values(selected_tables, 1.0).clip(-1, 1)
    minimum = min(tables.min(), 0)
    scale = np.floor(65534 / max(tables.max() - minimum, 1e-4))
    pedestal = np.ceil(abs(minimum) * scale)
    tables = np.rint(tables.T * scale + pedestal).astype(np.uint16, order="C")
    for top in range(0, frame.height, _STRIP_ROWS):
        for strip, table in zip(np.moveaxis(planes[top : top + _STRIP_ROWS], 2, 0), tables, strict=True):
            strip[:] = table.take(strip)
    return replace(frame, black=np.full_like(frame.black, pedestal), white=float(pedestal + scale))


def _apply_in_float32(frame: Frame, adjustments: Sequence[StagedAdjustment], whites: FloatArray) -> Frame:
    """Normalize the samples to black 0 and white 1, then apply each adjustment."""
    samples = frame.samples.astype(np.float32, copy=False)
    for top in range(0, frame.height, _STRIP_ROWS):
        strip = samples[top : top + _STRIP_ROWS]
        black = tile_pattern(frame.black, len(strip), frame.width, top)
        strip[:] = (strip - black) / (whites - black)
    for adjustment, is_demosaicked in adjustments:
        _apply_adjustment(samples, adjustment, 1.0, frame.pattern if is_demosaicked else None)
    return replace(frame, samples=samples, black=np.zeros((1, 1, *samples.shape[2:])), white=1.0)


def _apply_adjustment(
    samples: AnyArray, adjustment: Adjustment, full_scale: float, pattern: NDArray[np.uint8] | None = None
) -> None:
    """Apply one opcode in place. If `pattern` is given, the opcode's planes are the colors of the mosaic."""
    planes, area, size = np.atleast_3d(samples), adjustment.area, (samples.shape[0], samples.shape[1])
    all_rows, columns = (
        np.arange(span.start, min(span.stop, edge), span.step)
        for span, edge in zip((area.rows, area.columns), size, strict=True)
    )
    plane_indices = [
        plane for plane in range(planes.shape[2] if pattern is None else 3) if plane in area.planes
    ]
    for first in range(0, all_rows.size, _STRIP_ROWS):
        rows = all_rows[first : first + _STRIP_ROWS]
        strip = planes[rows[0] : rows[-1] + 1 : area.rows.step, area.columns.start :: area.columns.step]
        for plane in plane_indices:
            target = strip[:, : columns.size, plane if pattern is None else 0]
            values = target.astype(np.float32)
            if isinstance(adjustment, Curve):
                result = adjustment.map_values(values, full_scale)
            elif isinstance(adjustment, LineAdjustment):
                result = _adjust_lines(adjustment, values, rows, columns)
            else:
                result = values * adjustment.compute_gains(rows, columns, plane, size)
            result = result.clip(-1, 1) if samples.dtype.kind == "f" else np.rint(result).clip(0, 65535)
            if pattern is not None:
                colors = pattern.take(rows % pattern.shape[0], 0).take(columns % pattern.shape[1], 1)
                result = np.where(colors == plane, result, target)
            target[:] = result


def _adjust_lines(
    adjustment: LineAdjustment, values: FloatArray, rows: AnyArray, columns: AnyArray
) -> FloatArray:
    area = adjustment.area
    span, positions = (area.rows, rows[:, None]) if adjustment.is_per_row else (area.columns, columns)
    operands = adjustment.values.take((positions - span.start) // span.step, mode="clip")
    return values * operands if adjustment.is_scale else values + operands
