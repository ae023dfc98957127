"""From a job's sources to the one frame that is rendered: decode, calibrate, merge."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from nightrender.decoding.capture import DecodedCapture, read_capture
from nightrender.errors import InputError, UsageError
from nightrender.filesystem import get_file_id
from nightrender.frame import Frame
from nightrender.metadata.exif import Exif
from nightrender.preprocessing.calibration import calibrate_frame, describe_layout
from nightrender.settings import FilePath, Settings

if TYPE_CHECKING:
    from nightrender.merging.stack import FrameStack

FrameSource = FilePath | Frame
#: Called with the frames completed, which may be fractional, and the frame count.
MergeProgress = Callable[[float, int], None]

#: The fraction of a merge's progress that the first pass, which decodes every frame, stands for.
_DECODING_FRACTION = 0.4
#: The frames that are decoded ahead of the one in use.
_PREFETCH_COUNT = 2
_MAX_THREAD_COUNT = 8


@dataclass(frozen=True)
class PreparedCapture(DecodedCapture):
    """The frame to render, with the EXIF, name and digest of the reference source."""

    reference_index: int = 0
    #: The cause for each source that a merge left out, by its index.
    excluded: dict[int, str] = field(default_factory=dict)


def prepare_capture(
    sources: Sequence[FrameSource], settings: Settings, progress: MergeProgress | None = None
) -> PreparedCapture:
    """Decode and calibrate `sources`, and merge them if there are several.

    A merge leaves out the frames that are damaged or cannot be aligned, and names them in `Frame.notes`.

    Args:
        progress: Called during a merge, from the calling thread.

    Raises:
        InputError: If no source can be decoded, or the reference cannot; if the sources differ in size, CFA
            or camera; or if a calibration frame is invalid.
        UsageError: If `sources` is empty, or `settings.reference` is not among several sources.
    """
    if not sources:
        raise UsageError("at least one source is required")
    if len(sources) == 1:
        return PreparedCapture(**vars(_calibrate_capture(read_capture(sources[0], settings), settings)))

    def report_progress(fraction: float) -> None:
        if progress is not None:
            progress(fraction * len(sources), len(sources))

    with ThreadPoolExecutor(min(os.process_cpu_count() or 1, _MAX_THREAD_COUNT), "merge") as executor:
        return _SourceMerger(sources, settings, executor, report_progress).merge_sources()


def _calibrate_capture(capture: DecodedCapture, settings: Settings) -> DecodedCapture:
    return replace(capture, frame=calibrate_frame(capture.frame, settings, capture.name))


class _Header(NamedTuple):
    """A DecodedCapture without its frame."""

    exif: Exif
    name: str
    digest: str


class _SourceMerger:
    """One merge. It imports `nightrender.merging` on demand, since that loads OpenCV."""

    def __init__(
        self,
        sources: Sequence[FrameSource],
        settings: Settings,
        executor: Executor,
        progress: Callable[[float], None],
    ) -> None:
        self._sources, self._settings, self._executor, self._progress = sources, settings, executor, progress
        self._labels = [
            f"frame {index}" if isinstance(source, Frame) else source for index, source in enumerate(sources)
        ]
        self._names = [Path(label).name for label in self._labels]
        #: By index: the sources that were decoded, and those that could not be.
        self._headers: dict[int, _Header] = {}
        self._errors: dict[int, InputError] = {}

    def merge_sources(self) -> PreparedCapture:
        from nightrender.merging.merger import merge_stack
        from nightrender.merging.selection import choose_reference
        from nightrender.merging.stack import FrameStack

        def report_merging(fraction: float) -> None:
            self._progress(_DECODING_FRACTION + (1 - _DECODING_FRACTION) * fraction)

        reference_index = _find_reference_index(self._sources, self._settings.reference)
        with FrameStack(self._reload_frame) as stack:
            self._fill_stack(stack)
            if not self._headers or reference_index in self._errors:
                raise self._errors[reference_index or 0]
            order = self._sort_by_capture_time()
            if reference_index is None:
                reference_index = choose_reference({index: stack.summaries[index] for index in order})
            result = merge_stack(
                stack, order, reference_index, self._settings.align, self._executor, report_merging
            )
        self._progress(1)

        causes = {index: error.cause for index, error in self._errors.items()} | result.excluded
        excluded, names = dict(sorted(causes.items())), self._names
        counts = f"{len(names) - len(excluded)} of {len(names)}"
        frame = result.frame.add_notes(
            f"merged {counts} frames ({result.kind}), reference {names[reference_index]}",
            *(f"left out {names[index]}: {cause}" for index, cause in excluded.items()),
        )
        return PreparedCapture(frame, *self._headers[reference_index], reference_index, excluded)

    def _fill_stack(self, stack: FrameStack) -> None:
        """Decode every source, and add it to `stack` or to the errors."""
        expected: tuple[str, str] | None = None
        indices = range(len(self._sources))
        captures = self._executor.map(self._decode_source, indices, buffersize=_PREFETCH_COUNT)
        for index in indices:
            capture = next(captures)
            if isinstance(capture, InputError):
                self._errors[index] = capture
            else:
                camera = capture.frame.camera or "an unknown camera"
                description = f"{describe_layout(capture.frame)} from {camera}"
                first_name, first_description = expected = expected or (self._names[index], description)
                if description != first_description:
                    mismatch = f"is {description}, but {first_name} is {first_description}"
                    raise InputError(
                        self._labels[index], f"{mismatch}; merge only frames of one camera and size"
                    )
                stack.add_frame(index, capture.frame, spool=capture.frame is not self._sources[index])
                self._headers[index] = _Header(capture.exif, capture.name, capture.digest)
            del capture
            self._progress(_DECODING_FRACTION * (index + 1) / len(indices))

    def _decode_source(self, index: int) -> DecodedCapture | InputError:
        """Return a source's own error, but raise that of a calibration frame."""
        try:
            capture = read_capture(self._sources[index], self._settings)
        except InputError as error:
            return InputError(
                error.path, error.cause
            )  # without the traceback, which holds the decoder's arrays
        return _calibrate_capture(capture, self._settings)

    def _reload_frame(self, index: int) -> Frame:
        return _calibrate_capture(read_capture(self._sources[index], self._settings), self._settings).frame

    def _sort_by_capture_time(self) -> list[int]:
        """Return the decoded sources' indices. They keep their order unless all state a time."""
        times = {index: header.exif.capture_time or 0 for index, header in self._headers.items()}
        return sorted(times, key=times.__getitem__) if all(times.values()) else list(times)


def _find_reference_index(sources: Sequence[FrameSource], reference: FilePath | None) -> int | None:
    if reference is None:
        return None
    reference_id = get_file_id(reference)
    for index, source in enumerate(sources):
        if not isinstance(source, Frame) and get_file_id(source) == reference_id:
            return index
    raise UsageError(f"reference {os.fspath(reference)} is not one of the {len(sources)} frames to merge")
