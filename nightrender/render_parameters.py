"""What a provenance record stores about a render. The keys are a file format, and never change."""

import hashlib
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from nightrender.decoding.capture import hash_source_file
from nightrender.errors import InputError
from nightrender.preprocessing.calibration import list_calibration_files
from nightrender.settings import FilePath, Settings

if TYPE_CHECKING:
    from nightrender.encoding import Output

_DIGEST_LENGTH = 32


def collect_render_parameters(
    settings: Settings,
    output: Output,
    weights_fingerprint: str,
    get_digest: Callable[[tuple[FilePath, ...]], str],
) -> dict[str, Any]:
    """Return all that determines an output apart from its sources, as JSON values. None is not stored.

    Args:
        get_digest: `hash_files` or a cached form of it. Files are stored as digests, never as paths.
    """

    def hash_calibration_files(paths: Sequence[FilePath]) -> str | None:
        return get_digest(tuple(list_calibration_files(paths))) if paths else None

    parameters = {
        "look": settings.look,
        "exposure": settings.exposure,
        "wb": settings.wb,
        "denoise": settings.denoise,
        "shadows": settings.shadows,
        "contrast": settings.contrast,
        "saturation": settings.saturation,
        "sharpen": settings.sharpen,
        "blacks": settings.blacks,
        "highlights": settings.highlights,
        "tint": settings.tint,
        "lens": settings.lens,
        "size": settings.size,
        "crop": settings.crop,
        "preview": settings.preview,
        "black": settings.black,
        "white": settings.white,
        "dark_frame": hash_calibration_files(settings.dark_frame_paths),
        "flat_frame": hash_calibration_files(settings.flat_frame_paths),
        "align": settings.align,
        "reference": None if settings.reference is None else get_digest((settings.reference,)),
        "format": output.format,
        "depth": output.depth,
        "quality": output.quality,
        "keep_gps": output.keep_gps,
        "keep_serial": output.keep_serial,
        "hdr": output.hdr,
        "color_space": output.color_space,
        "fps": output.fps,
        "model": weights_fingerprint,
    }
    return {key: np.asarray(value).tolist() for key, value in parameters.items() if value is not None}


def hash_files(paths: Sequence[FilePath]) -> str:
    """Return a digest of RAW files and their sidecars that does not depend on their names or order.

    Raises:
        InputError: If a file is missing, or if the only one is unreadable. Among several, an unreadable
            file counts as empty, because a merge leaves it out.
    """
    if len(paths) == 1:
        return hash_source_file(paths[0])
    digests = []
    for path in paths:
        try:
            digests.append(hash_source_file(path))
        except InputError as error:
            if isinstance(error.__cause__, FileNotFoundError):
                raise
    return hashlib.sha256("".join(sorted(digests)).encode()).hexdigest()[:_DIGEST_LENGTH]
