"""Streaming H.264 video in MP4, through PyAV: 4:2:0, with the index at the start and color tags."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from fractions import Fraction
from importlib.util import find_spec
from typing import Any

import numpy as np
from PIL.ExifTags import Base as Tag

from nightrender.encoding import mp4
from nightrender.encoding.checksum import add_checksum_placeholder, store_checksum
from nightrender.encoding.output import Output
from nightrender.errors import OutputError, UsageError
from nightrender.filesystem import atomic_write
from nightrender.frame import AnyArray
from nightrender.metadata.exif import Exif
from nightrender.metadata.provenance import Provenance

_UHD_LONG_EDGE, _UHD_SHORT_EDGE = 3840, 2160
#: Code points of ITU-T H.273.
_COLOR_PRIMARIES = {"srgb": 1, "p3": 12}
_TRANSFER_SRGB, _MATRIX_BT709 = 13, 1
_LIMITED_RANGE = 1
#: x264's constant rate factor is 18 at the default quality. 0 would need a profile that phones lack.
_CRF_PER_QUALITY_STEP, _MIN_CRF, _MAX_CRF = 0.6, 1, 51
_ENCODER_OPTIONS = {
    "profile": "high",
    "preset": "faster",
    # Mode 3 spends more bits on dark areas. A short lookahead bounds the memory at 4K.
    "x264-params": "aq-mode=3:rc-lookahead=10",
}
_MAX_ENCODER_THREADS = 4
_MAX_FRAME_RATE_DENOMINATOR = 1001


class VideoWriter:
    """Encodes frames in the order in which they are written. See `open_video`."""

    def __init__(self, container: Any, output: Output, max_frame_count: int) -> None:
        self.frame_count = 0
        self._container = container
        self._output = output
        self._max_frame_count = max_frame_count
        self._stream: Any = None

    def write_frame(self, image: AnyArray) -> None:
        """Append an (H, W, 3) uint8 frame.

        The first frame sets the video's size, less an odd last row or column. A frame of another size is
        scaled to fit between black bars.
        """
        import av

        if image.shape[2:] != (3,) or image.size == 0 or image.dtype != np.uint8:
            raise UsageError(f"a video frame must be (H, W, 3) uint8, not {image.shape} {image.dtype}")
        if self.frame_count == self._max_frame_count:
            raise UsageError(f"the video was opened for at most {self._max_frame_count} frames")
        height, width = (max(length - length % 2, 2) for length in image.shape[:2])
        if self._stream is None:
            self._stream = self._add_stream(height, width)
        codec = self._stream.codec_context
        image = _letterbox_image(image[:height, :width], codec.height, codec.width)
        frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(image), format="rgb24")
        frame = frame.reformat(format="yuv420p", dst_colorspace="ITU709", dst_color_range="MPEG")
        frame.pts = self.frame_count
        self._container.mux(self._stream.encode(frame))
        self.frame_count += 1

    def flush_encoder(self) -> None:
        self._container.mux(self._stream.encode(None))

    def _add_stream(self, height: int, width: int) -> Any:
        assert self._output.fps is not None and self._output.quality is not None
        frame_rate = Fraction(self._output.fps).limit_denominator(_MAX_FRAME_RATE_DENOMINATOR)
        crf = np.clip((100 - self._output.quality) * _CRF_PER_QUALITY_STEP, _MIN_CRF, _MAX_CRF)
        stream = self._container.add_stream("libx264", frame_rate, _ENCODER_OPTIONS | {"crf": f"{crf:.1f}"})
        codec = stream.codec_context
        codec.height, codec.width, codec.pix_fmt = height, width, "yuv420p"
        codec.color_primaries = _COLOR_PRIMARIES[self._output.color_space]
        codec.color_trc, codec.colorspace, codec.color_range = _TRANSFER_SRGB, _MATRIX_BT709, _LIMITED_RANGE
        codec.thread_count = min(os.process_cpu_count() or 1, _MAX_ENCODER_THREADS)
        return stream


def require_video_support() -> None:
    """Raise UsageError if PyAV is not installed."""
    if find_spec("av") is None:
        raise UsageError("mp4 output needs PyAV; install the video extra: pip install 'nightrender[video]'")


def compute_default_video_size(width: int, height: int) -> int:
    """Return the longest edge at which this aspect ratio fits 3840×2160, in landscape or in portrait."""
    return min(_UHD_LONG_EDGE, _UHD_SHORT_EDGE * max(width, height) // min(width, height))


@contextmanager
def open_video(
    path: str | os.PathLike[str],
    output: Output = Output(),  # noqa: B008
    *,
    frame_count: int,
    exif: Exif = Exif(),  # noqa: B008
    record: Provenance | None = None,
    overwrite: bool = False,
) -> Iterator[VideoWriter]:
    """Yield a writer. The file takes the name `path` only when the block ends without an error.

    Args:
        frame_count: An upper bound on the number of frames, to reserve space for the index.
        exif: The EXIF of the first frame, for the video's date, author and copyright.

    Raises:
        UsageError: If PyAV is missing, or `path` or `output` does not describe a video.
        OutputError: If the file cannot be written, or no frame was written.
    """
    output = output.for_file(path)
    if not output.is_video:
        raise UsageError(f"{os.fspath(path)}: a video's name must end in mp4")
    require_video_support()
    import av

    xmp = add_checksum_placeholder((record or Provenance("", "", {})).to_xmp())
    muxer_options = {"moov_size": str(mp4.compute_header_size(frame_count, xmp))}
    with atomic_write(path, overwrite=overwrite) as file:
        with av.open(file, "w", format="mp4", options=muxer_options) as container:
            container.metadata.update(_build_container_metadata(exif))
            writer = VideoWriter(container, output, frame_count)
            yield writer
            if writer.frame_count == 0:
                raise OutputError(path, "was not written, because no frame could be rendered")
            writer.flush_encoder()
        mp4.insert_xmp(file, xmp)
        store_checksum(file, mp4.locate_image_data(file), xmp)


def _letterbox_image(image: AnyArray, height: int, width: int) -> AnyArray:
    if image.shape[:2] == (height, width):
        return image
    from PIL import Image, ImageOps

    return np.asarray(ImageOps.pad(Image.fromarray(image), (width, height), Image.Resampling.LANCZOS))


def _build_container_metadata(exif: Exif) -> dict[str, str]:
    metadata = {"artist": exif.get_text(Tag.Artist), "copyright": exif.get_text(Tag.Copyright)}
    timestamp = exif.get_text(Tag.DateTimeOriginal) + (exif.get_text(Tag.OffsetTimeOriginal) or "+00:00")
    with suppress(ValueError):  # a missing or malformed date
        metadata["creation_time"] = datetime.strptime(timestamp, "%Y:%m:%d %H:%M:%S%z").isoformat()
    return {key: value for key, value in metadata.items() if value}
