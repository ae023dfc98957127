"""Find, validate and apply the dark and flat frames that the settings name.

Each master is built once per process and reused until one of its files changes.
"""

import math
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Literal

from nightrender.cfa import format_cfa_pattern
from nightrender.decoding import is_raw_name, read_frame
from nightrender.decoding.capture import CaptureInfo, read_capture_info
from nightrender.decoding.checks import translate_decode_errors
from nightrender.errors import InputError
from nightrender.filesystem import FileId, get_file_id, walk_directory
from nightrender.frame import Frame
from nightrender.settings import FilePath, Settings

CalibrationKind = Literal["dark", "flat"]

#: The CaptureInfo fields that must agree with the light frame's, and the format of each in an error message.
_MATCHING_FIELDS: dict[CalibrationKind, dict[str, str]] = {
    "dark": {"exposure_time": "a shutter time of {:.4g} s", "iso": "ISO {:.0f}"},
    "flat": {"f_number": "f/{:.3g}", "focal_length": "a focal length of {:.4g} mm"},
}
#: The largest log2 ratio that counts as equal: one third-stop step, with its rounding, in exposure.
_TOLERANCES = {"exposure_time": 0.45, "iso": 0.45, "f_number": 0.225, "focal_length": 0.1}
_master_lock = threading.Lock()


@dataclass(frozen=True)
class _Master:
    """A built master, with the description of its first file for checking light frames against it."""

    apply: Callable[[Frame], Frame]
    path: Path
    layout: str
    info: CaptureInfo


def list_calibration_files(paths: Sequence[FilePath]) -> list[Path]:
    """Replace each directory in `paths` by its RAW files, sorted by name, and drop repeated files.

    Raises:
        InputError: If a path is missing or unreadable, or a directory has no RAW files.
    """
    files: dict[FileId, Path] = {}
    for path in map(Path, paths):
        entries = [*filter(is_raw_name, walk_directory(path, recursive=False))] if path.is_dir() else [path]
        if not entries:
            raise InputError(path, "holds no RAW files to use as calibration frames")
        for entry in entries:
            with translate_decode_errors(entry):
                entry.stat()
            files.setdefault(get_file_id(entry), entry)
    return list(files.values())


def check_calibration_metadata(sources: Sequence[FilePath], settings: Settings) -> None:
    """Compare the headers of the calibration frames with those of `sources`, without decoding any file.

    Raises:
        InputError: For a calibration frame that is missing, or is from another camera or exposure.
    """
    calibration_paths = {
        (kind, replace(read_capture_info(path), capture_time=None)): path
        for kind, paths in _list_files_by_kind(settings).items()
        for path in reversed(paths)
    }
    for source in sources if calibration_paths else ():
        source_info = CaptureInfo()
        with suppress(InputError):  # an unreadable source fails in its own job
            source_info = read_capture_info(source)
        for (kind, info), path in calibration_paths.items():
            _check_capture_info(kind, path, info, Path(source).name, source_info)


def calibrate_frame(frame: Frame, settings: Settings, name: str = "") -> Frame:
    """Subtract the master dark and apply the master flat of `settings`.

    Args:
        name: The frame's file name, for error messages.

    Raises:
        InputError: For a calibration frame that cannot be decoded, is not dark or flat, or does not match.
    """
    for kind, paths in _list_files_by_kind(settings).items():
        versions = tuple((path, path.stat().st_size, path.stat().st_mtime_ns) for path in paths)
        with _master_lock:
            master = _load_master(kind, versions, settings.black, settings.white)
        _check_match(kind, master.path, master.layout, master.info, name or "the image", frame)
        frame = master.apply(frame)
    return frame


def describe_layout(frame: Frame) -> str:
    """Return the size and CFA, such as "6000 x 4000 RGGB". Frames can be combined only if these are equal."""
    color_filter = frame.sensor if frame.pattern is None else format_cfa_pattern(frame.pattern)
    return f"{frame.width} x {frame.height} {color_filter}"


def _list_files_by_kind(settings: Settings) -> dict[CalibrationKind, list[Path]]:
    paths: dict[CalibrationKind, Sequence[FilePath]] = {
        "dark": settings.dark_frame_paths,
        "flat": settings.flat_frame_paths,
    }
    return {kind: list_calibration_files(paths[kind]) for kind in paths if paths[kind]}


@lru_cache(maxsize=len(_MATCHING_FIELDS))
def _load_master(
    kind: CalibrationKind,
    versions: tuple[tuple[Path, int, int], ...],
    black: float | None,
    white: float | None,
) -> _Master:
    """Decode, validate and combine the files in `versions`, whose sizes and times serve as the cache key."""
    from nightrender.preprocessing import dark_frame, flat_frame  # these import OpenCV

    first_path = versions[0][0]
    first = read_frame(first_path, black=black, white=white, lens="off")
    check_frame = dark_frame.check_dark_frame if kind == "dark" else flat_frame.check_flat_frame

    def read_frames() -> Iterator[Frame]:
        for path, _, _ in versions:
            frame = first if path == first_path else read_frame(path, black=black, white=white, lens="off")
            _check_match(kind, path, describe_layout(frame), _get_frame_info(frame), first_path.name, first)
            try:
                check_frame(frame)
            except ValueError as error:
                raise InputError(path, str(error)) from None
            yield frame

    description = first_path, describe_layout(first), _get_frame_info(first)
    if kind == "dark":
        dark = dark_frame.build_master_dark(read_frames())
        return _Master(lambda frame: dark_frame.subtract_master_dark(frame, dark), *description)
    flat = flat_frame.build_master_flat(read_frames())
    return _Master(lambda frame: flat_frame.apply_master_flat(frame, flat), *description)


def _get_frame_info(frame: Frame) -> CaptureInfo:
    return CaptureInfo(
        frame.camera, exposure_time=frame.exposure_time, iso=frame.iso, f_number=frame.f_number
    )


def _check_match(
    kind: CalibrationKind, path: Path, layout: str, info: CaptureInfo, other_name: str, other: Frame
) -> None:
    """Raise InputError for the calibration frame at `path` unless it can be combined with `other`."""
    if layout != describe_layout(other):
        mismatch = f"the {kind} frame is {layout}, but {other_name} is {describe_layout(other)}"
        raise InputError(path, f"{mismatch}; use one from the same camera and mode")
    _check_capture_info(kind, path, info, other_name, _get_frame_info(other))


def _check_capture_info(
    kind: CalibrationKind, path: Path, info: CaptureInfo, other_name: str, other: CaptureInfo
) -> None:
    if info.camera and other.camera and info.camera != other.camera:
        mismatch = f"the {kind} frame is from {info.camera}, but {other_name} is from {other.camera}"
        raise InputError(path, f"{mismatch}; use one from the same camera")
    for field, template in _MATCHING_FIELDS[kind].items():
        value, other_value = getattr(info, field), getattr(other, field)
        if value and other_value and abs(math.log2(value / other_value)) > _TOLERANCES[field]:
            actual, expected = template.format(value), template.format(other_value)
            mismatch = f"the {kind} frame has {actual}, but {other_name} has {expected}"
            raise InputError(path, f"{mismatch}; use one taken with the same settings")
