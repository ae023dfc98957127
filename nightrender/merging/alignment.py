"""The two ways to align a frame with the reference: as one scene, or as a turning sky behind fixed ground."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import Executor
from typing import NamedTuple

import numpy as np

from nightrender.frame import FloatArray
from nightrender.merging.blending import AlignedFrame
from nightrender.merging.clipping import FADE_RANGE
from nightrender.merging.flow import FlowEstimator, resize_flow
from nightrender.merging.guide import Guide, compute_guide
from nightrender.merging.reader import SignalReader
from nightrender.merging.rejection import MotionDetector
from nightrender.merging.selection import is_equal_exposure
from nightrender.merging.sky import SkyModel, SkyStatistics, is_sky_sequence
from nightrender.merging.stars import SkyMotion, compute_band_pass, detect_stars, register_stars

#: A frame is left out if it matches less than this fraction of the reference's structure.
_MIN_MATCHED_FRACTION = 0.3
#: Gains this close to 1 are not applied.
_GAIN_TOLERANCE = 0.004
#: Shutter times in seconds. Stars are too faint below the first, and the second needs a tripod.
_MIN_STAR_EXPOSURE_TIME, _TRIPOD_EXPOSURE_TIME = 0.2, 2.0
#: Stars are told from fixed points by comparing the reference with a frame up to this many frames away.
_MAX_STAR_BASELINE = 8


class AlignmentError(Exception):
    """Internal: why a frame is left out of a merge."""


class _Motion(NamedTuple):
    #: In blocks: the flow of the samples, and the flow for comparing the color guides.
    flow: FloatArray
    color_flow: FloatArray
    detector: MotionDetector


class Aligner(ABC):
    """`align_frame` may be called from several threads."""

    def __init__(self, reader: SignalReader) -> None:
        self._reader = reader

    def align_frame(self, index: int) -> AlignedFrame:
        """Read a frame, and find its flow, its exact exposure and where it agrees with the reference.

        Raises:
            AlignmentError: If it matches too little of the reference.
        """
        reader, gain = self._reader, self._reader.gains[index]
        signal, noise = reader.read_signal(index)
        limit = self._get_limit(gain)
        guide = compute_guide(signal, reader.layout, reader.noise, gain, limit)
        flow, color_flow, detector = self._estimate_motion(index, guide, limit)
        gain_error = detector.estimate_gain_error(guide, color_flow, noise.scale(gain), limit or 1)
        if abs(gain_error - 1) > _GAIN_TOLERANCE:
            gain /= gain_error
            guide = compute_guide(signal, reader.layout, reader.noise, gain, limit)
        if noise != reader.noise or not is_equal_exposure(gain, 1):
            noise = noise.scale(gain)
        agreement = detector.measure_agreement(guide, flow, color_flow, noise)
        self._check_match(agreement.matched_fraction)
        return AlignedFrame(
            signal, gain, noise, resize_flow(flow, *reader.layout.group_shape), agreement.weight
        )

    @abstractmethod
    def _get_limit(self, gain: float) -> float | None:
        """Return the `limit` of `compute_guide` for a frame with this gain."""

    @abstractmethod
    def _estimate_motion(self, index: int, guide: Guide, limit: float | None) -> _Motion: ...

    @abstractmethod
    def _check_match(self, matched_fraction: float) -> None: ...


class SceneAligner(Aligner):
    """Aligns hand-held bursts and brackets by dense flow."""

    def __init__(self, reader: SignalReader, guide: Guide) -> None:
        super().__init__(reader)
        self._guide = guide
        self._lock = threading.Lock()
        #: The reference, prepared for the latest limit only: frames come in order of exposure.
        self._prepared: dict[float | None, tuple[FlowEstimator, MotionDetector]] = {}

    def _get_limit(self, gain: float) -> float | None:
        return None if is_equal_exposure(gain, 1) else FADE_RANGE[0] * min(gain, 1)

    def _estimate_motion(self, index: int, guide: Guide, limit: float | None) -> _Motion:
        reader = self._reader
        with self._lock:
            if limit not in self._prepared:
                self._prepared.clear()
                reference = self._guide if limit is None else reader.read_guide(reader.reference_index, limit)
                self._prepared[limit] = (
                    FlowEstimator(reference.luminance, reader.layout.valid_shape),
                    MotionDetector(reference, reader.layout, reader.noise),
                )
            estimator, detector = self._prepared[limit]
        flow = estimator.estimate_flow(guide.luminance)
        return _Motion(flow, flow, detector)

    def _check_match(self, matched_fraction: float) -> None:
        if matched_fraction < _MIN_MATCHED_FRACTION:
            raise AlignmentError(f"only {matched_fraction:.0%} of it matches the reference frame")


class StarAligner(Aligner):
    """Aligns the sky on its stars and leaves the ground in place. `create_star_aligner` makes one."""

    def __init__(self, reader: SignalReader, sky: SkyModel, motions: dict[int, SkyMotion]) -> None:
        super().__init__(reader)
        self.sky, self._motions = sky, motions
        self._detector = MotionDetector(sky.template, reader.layout, reader.noise, is_fixed=~sky.is_sky)

    def _get_limit(self, gain: float) -> None:
        return None

    def _estimate_motion(self, index: int, guide: Guide, limit: float | None) -> _Motion:
        if index not in self._motions:
            raise AlignmentError("its stars do not match those of the reference frame")
        return _Motion(*self.sky.compose_flows(self._motions[index], self._reader.layout), self._detector)

    def _check_match(self, matched_fraction: float) -> None:
        """Accept every frame: that its stars match is proof enough."""


def create_star_aligner(
    reader: SignalReader,
    guide: Guide,
    executor: Executor,
    progress: Callable[[float], None],
    *,
    is_forced: bool,
) -> StarAligner | None:
    """Register every frame's stars and segment the sky. Return None if the frames are no star sequence.

    Args:
        guide: The reference's guide.
        progress: Called with the fraction done.
        is_forced: Whether any moving points count as stars, whatever the exposure and the rest of the scene.
    """
    layout, exposure_time = reader.layout, reader.reference.exposure_time
    is_bracket = 2 * sum(is_equal_exposure(gain, 1) for gain in reader.gains.values()) <= len(reader.gains)
    if not is_forced and (is_bracket or (exposure_time and exposure_time < _MIN_STAR_EXPOSURE_TIME)):
        return None
    position = reader.indices.index(reader.reference_index)
    chains = sorted([reader.indices[position + 1 :], reader.indices[:position][::-1]], key=len, reverse=True)
    band_pass = compute_band_pass(guide.luminance)
    # A second distant frame is tried in case the first is clouded or unrelated.
    for index in reversed(chains[0][:_MAX_STAR_BASELINE][-2:]):
        distant_guide = reader.read_guide(index)
        distant_band_pass = compute_band_pass(distant_guide.luminance)
        static = np.minimum(band_pass, distant_band_pass)
        stars = detect_stars(band_pass, static, layout.valid_shape)
        if motion := register_stars(
            stars, detect_stars(distant_band_pass, static, layout.valid_shape), layout.shape
        ):
            break
    else:
        return None
    is_on_tripod = (exposure_time or 0) >= _TRIPOD_EXPOSURE_TIME
    if not (is_forced or is_on_tripod or is_sky_sequence(guide, distant_guide, motion)):
        return None

    def read_stars(index: int) -> tuple[Guide, FloatArray, FloatArray]:
        frame_guide = reader.read_guide(index)
        frame_band_pass = compute_band_pass(frame_guide.luminance)
        return frame_guide, frame_band_pass, detect_stars(frame_band_pass, static, layout.valid_shape)

    statistics = SkyStatistics(guide, band_pass, layout)
    motions: dict[int, SkyMotion] = {}
    for chain in chains:
        prediction = None
        frames = executor.map(read_stars, chain, buffersize=1)
        for index, (frame_guide, frame_band_pass, frame_stars) in zip(chain, frames, strict=True):
            if motion := register_stars(stars, frame_stars, layout.shape, prediction):
                motions[index] = prediction = motion
                statistics.add_frame(frame_guide, frame_band_pass, motion)
            progress(len(motions) / len(reader.indices))
    return StarAligner(reader, statistics.build_model(), motions) if motions else None
