"""The first pass over a time-lapse: every frame is metered, and the meterings are smoothed.

All frames take part, whichever of them this run or this rank renders. That is why a resumed or distributed
batch gives the same images as an uninterrupted one.
"""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from nightrender.errors import NightrenderError
from nightrender.filesystem import get_natural_sort_key
from nightrender.job import Job
from nightrender.preparation import prepare_capture
from nightrender.settings import ImageSpec, Settings

if TYPE_CHECKING:
    from nightrender.analysis.metering import Metering

_DIGEST_LENGTH = 16


@dataclass(frozen=True)
class FrameMetering:
    metering: Metering
    source_digest: str
    capture_time: float | None
    #: The (height, width) of the frame's image at full size.
    image_size: tuple[int, int]


@dataclass(frozen=True)
class MeteredSequence:
    #: The frames in playback order, with smoothed meterings.
    frames: dict[Path, FrameMetering]
    #: The frames that could not be metered.
    errors: dict[Path, NightrenderError]
    #: A hash of all frames in order, since each image depends on the others.
    digest: str

    def add_metering(self, job: Job) -> Job:
        """Return `job` as a frame of this sequence.

        Raises:
            NightrenderError: The error with which its source failed to be metered.
        """
        (path,) = job.source_paths
        if path in self.errors:
            raise self.errors[path]
        return replace(job, metering=self.frames[path].metering, sequence_digest=self.digest)


def meter_source(path: Path, settings: Settings, spec: ImageSpec) -> FrameMetering:
    """Decode and meter one file. This runs in a worker, so that the samples need not leave it."""
    from nightrender.rendering.geometry import compute_output_size
    from nightrender.rendering.pipeline import analyze_frame

    capture = prepare_capture([path], settings)
    metering = analyze_frame(capture.frame, settings, spec)
    return FrameMetering(
        metering, capture.digest, capture.exif.capture_time, compute_output_size(capture.frame)
    )


def build_sequence(results: Mapping[Path, FrameMetering | NightrenderError]) -> MeteredSequence:
    """Order the frames and smooth their meterings.

    The order is by capture time if all frames state one, because file numbers wrap at 9999; else by name.
    """
    from nightrender.analysis.deflicker import smooth_meterings

    frames = {path: result for path, result in results.items() if isinstance(result, FrameMetering)}
    paths = sorted(frames, key=get_natural_sort_key)
    if all(frame.capture_time is not None for frame in frames.values()):
        paths.sort(key=lambda path: frames[path].capture_time or 0)
    meterings = smooth_meterings([frames[path].metering for path in paths]) if paths else []
    source_digests = "".join(frames[path].source_digest for path in paths)
    return MeteredSequence(
        frames={
            path: replace(frames[path], metering=metering)
            for path, metering in zip(paths, meterings, strict=True)
        },
        errors={path: result for path, result in results.items() if isinstance(result, NightrenderError)},
        digest=hashlib.sha256(source_digests.encode()).hexdigest()[:_DIGEST_LENGTH],
    )
