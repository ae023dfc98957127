"""Read the frames of a stack as normalized signals without hot pixels, relative to one reference."""

from collections.abc import Sequence
from contextlib import suppress

from nightrender.analysis.noise import resolve_noise_profile
from nightrender.frame import FloatArray, Frame
from nightrender.merging.guide import Guide, NoiseModel, compute_guide
from nightrender.merging.hot_pixels import find_hot_pixels
from nightrender.merging.selection import estimate_gain, is_equal_exposure
from nightrender.merging.stack import FrameStack
from nightrender.preprocessing.normalization import compute_signal_range


class SignalReader:
    """Returns signals as `BlockLayout.read_signal` does. May be used from several threads."""

    def __init__(self, stack: FrameStack, indices: Sequence[int], reference_index: int) -> None:
        """Analyze the reference. `indices` lists the frames to merge by capture time."""
        self._stack, self.layout = stack, stack.layout
        self.indices, self.reference_index = list(indices), reference_index
        self.reference = stack.read_frame(reference_index)
        self.profile = resolve_noise_profile(self.reference)
        self.noise = NoiseModel.from_profile(self.profile)
        summary = stack.summaries[reference_index]
        self.clipping_level = summary.clipping_level
        #: By index: the first estimate of the factor that brings a frame to the reference's exposure.
        self.gains = {index: estimate_gain(stack.summaries[index], summary) for index in indices}
        minimum, signal = map(self.layout.read_signal, (stack.pop_minimum(), self.reference))
        self._hot_pixels = find_hot_pixels(minimum, signal, self.layout, self.noise)
        self._spare_signals = [minimum, signal]

    def read_reference(self) -> FloatArray:
        return self._normalize_frame(self.reference)

    def read_signal(self, index: int) -> tuple[FloatArray, NoiseModel]:
        """Return a frame's signal and noise at its own exposure. Noise is measured if the ISO may differ."""
        frame, reference = self._stack.read_frame(index), self.reference
        if frame.iso != reference.iso or (frame.iso is None and not is_equal_exposure(self.gains[index], 1)):
            noise = NoiseModel.from_profile(resolve_noise_profile(frame))
        else:
            noise = self.noise.scale(compute_signal_range(reference) / compute_signal_range(frame))
        return self._normalize_frame(frame), noise

    def read_guide(self, index: int, limit: float | None = None) -> Guide:
        """Return the result of `compute_guide` for a frame."""
        signal = self._normalize_frame(self._stack.read_frame(index))
        guide = compute_guide(signal, self.layout, self.noise, self.gains[index], limit)
        self.release_signal(signal)
        return guide

    def release_signal(self, signal: FloatArray) -> None:
        """Allow a later read to overwrite `signal`. A new array's page faults cost as much as filling it."""
        self._spare_signals.append(signal)

    def free_signals(self) -> None:
        self._spare_signals.clear()

    def _normalize_frame(self, frame: Frame) -> FloatArray:
        spare = None
        with suppress(IndexError):
            spare = self._spare_signals.pop()
        signal = self.layout.read_signal(frame, spare)
        self._hot_pixels.repair(signal)
        return signal
