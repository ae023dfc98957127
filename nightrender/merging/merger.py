"""The merge: align each frame with the reference, add it to the sums, and build a frame from their mean."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from nightrender.frame import Frame, NoiseProfile
from nightrender.merging.accumulator import Accumulator
from nightrender.merging.alignment import Aligner, AlignmentError, SceneAligner, create_star_aligner
from nightrender.merging.blending import AlignedFrame, ExposureBlender
from nightrender.merging.clipping import remove_clipping_bias
from nightrender.merging.detail import LocalDetail, correct_offsets, measure_detail
from nightrender.merging.guide import compute_guide
from nightrender.merging.reader import SignalReader
from nightrender.merging.selection import find_duplicates
from nightrender.merging.stack import FrameStack
from nightrender.preprocessing.planes import resize_plane
from nightrender.settings import AlignMode

#: The fraction of a star merge's progress that registration stands for.
_REGISTRATION_FRACTION = 0.5


@dataclass(frozen=True)
class MergeResult:
    #: The reference itself if every other frame was left out.
    frame: Frame
    #: "burst", "bracket" or "stars".
    kind: str
    #: The cause for each frame that was left out, by its index.
    excluded: dict[int, str]


def merge_stack(
    stack: FrameStack,
    order: Sequence[int],
    reference_index: int,
    align: AlignMode,
    executor: Executor,
    progress: Callable[[float], None],
) -> MergeResult:
    """Merge the frames of `stack` in the geometry of the reference.

    Args:
        order: The stack's indices by capture time.
        progress: Called with the fraction done.
    """
    duplicates = find_duplicates(stack.summaries, reference_index)
    excluded = dict.fromkeys(duplicates, "has the same samples as another frame")
    reader = SignalReader(stack, [index for index in order if index not in duplicates], reference_index)
    layout, signal = reader.layout, reader.read_reference()
    guide = compute_guide(signal, layout, reader.noise)
    detail = measure_detail(signal, guide, layout, reader.noise)
    reader.release_signal(signal)
    del signal

    star_aligner = None
    if align != "scene":
        star_aligner = create_star_aligner(
            reader,
            guide,
            executor,
            lambda done: progress(_REGISTRATION_FRACTION * done),
            is_forced=align == "stars",
        )
    is_trail = star_aligner.sky.is_trail if star_aligner else None
    start = _REGISTRATION_FRACTION if star_aligner else 0
    aligner = star_aligner or SceneAligner(reader, guide)
    accumulator = Accumulator(layout, detail.error_tensor, executor)
    blender = ExposureBlender(accumulator, layout, guide, reader.noise, is_trail)
    # From the shortest exposure on, so that each frame knows whether a shorter one covers its highlights.
    indices = sorted(reader.indices, key=reader.gains.__getitem__, reverse=True)
    indices.remove(reference_index)
    results = executor.map(partial(_try_alignment, aligner), indices, buffersize=1)
    for count, index in enumerate(indices, 1):
        result = next(results)
        if isinstance(result, str):
            excluded[index] = result
        else:
            blender.add_frame(result)
            reader.release_signal(result.signal)
        del result
        progress(start + (1 - start) * count / len(reader.indices))
    del aligner, star_aligner, guide, results

    has_other_frames = any(index not in excluded for index in indices)
    frame = _build_frame(reader, blender, detail, executor) if has_other_frames else reader.reference
    if is_trail is not None:
        return MergeResult(frame, "stars", excluded)
    if align == "stars":
        frame = frame.add_notes("too few moving stars were found, so the frames were aligned as a scene")
    return MergeResult(frame, "bracket" if blender.is_bracket else "burst", excluded)


def _try_alignment(aligner: Aligner, index: int) -> AlignedFrame | str:
    """Return the aligned frame, or the cause for leaving it out."""
    try:
        return aligner.align_frame(index)
    except AlignmentError as error:
        return f"cannot be aligned: {error}"


def _build_frame(
    reader: SignalReader, blender: ExposureBlender, detail: LocalDetail, executor: Executor
) -> Frame:
    """Add the reference, and return the mean with white at the shortest exposure's saturation level."""
    layout, reference, white = reader.layout, reader.reference, blender.white
    blender.add_reference(reader.read_reference(), reference.white_balance)
    reader.free_signals()
    mean, variance, moments = blender.accumulator.compute_mean()
    if reader.clipping_level is not None:
        remove_clipping_bias(
            mean, layout, reader.clipping_level, reader.profile, blender.compute_noise_scale()
        )
    samples = correct_offsets(mean, variance, white, moments, detail, layout, executor).reshape(
        reference.samples.shape
    )
    variance = resize_plane(variance, mean.shape[1] / 2, mean.shape[2] / 2)
    return replace(
        reference,
        samples=samples,
        black=np.zeros((1, 1, *samples.shape[2:])),
        white=1.0,
        noise=NoiseProfile(reader.profile.shot / white, reader.profile.read / white**2),
        variance_map=variance[: math.ceil(layout.height / 2), : math.ceil(layout.width / 2)].copy(),
        baseline_exposure=reference.baseline_exposure + math.log2(white),
    )
