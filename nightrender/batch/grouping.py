"""Grouping a card's files into bursts, brackets and tripod sequences, from their headers alone."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from nightrender.decoding.capture import CaptureInfo
from nightrender.filesystem import get_natural_sort_key

#: The longest pause, in seconds, between two short exposures of a group. Many clocks give whole seconds.
_MAX_PAUSE = 2.0
#: The largest ratio of focal lengths within a group. Focusing changes the stated value slightly.
_MAX_FOCAL_LENGTH_RATIO = 1.05


def group_captures(infos: Mapping[Path, CaptureInfo]) -> list[list[Path]]:
    """Partition the files into groups to merge. A file without a capture time is a group of its own.

    Returns:
        The groups in the order of `infos`, each with its files in the order of capture.
    """
    groups = []
    streams = defaultdict(list)
    for path, info in infos.items():
        if info.capture_time is None:
            groups.append([path])
        else:  # the suffix keeps a DNG conversion apart from its original
            streams[path.parent, path.suffix.lower(), info.camera, info.size].append(path)
    for paths in streams.values():
        paths.sort(key=lambda path: (infos[path].capture_time, get_natural_sort_key(path)))
        for index, path in enumerate(paths):
            if index == 0 or not _is_continuation(infos[paths[index - 1]], infos[path]):
                groups.append([])
            groups[-1].append(path)
    positions = {path: index for index, path in enumerate(infos)}
    return sorted(groups, key=lambda group: positions[group[0]])


def _is_continuation(previous: CaptureInfo, current: CaptureInfo) -> bool:
    assert previous.capture_time is not None and current.capture_time is not None
    if previous.focal_length and current.focal_length:
        shorter, longer = sorted((previous.focal_length, current.focal_length))
        if longer > _MAX_FOCAL_LENGTH_RATIO * shorter:
            return False
    # Cameras differ in whether the time marks the start or the end, so the longer exposure counts. It counts
    # twice, because long-exposure noise reduction blocks the camera for as long again.
    exposure_time = max(previous.exposure_time or 0, current.exposure_time or 0)
    return current.capture_time - previous.capture_time <= 2 * exposure_time + _MAX_PAUSE
