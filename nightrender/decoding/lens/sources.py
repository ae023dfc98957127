"""Selects the one source of a frame's lens correction."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from PIL.ExifTags import Base as Tag

from nightrender.decoding.lens.framing import frame_dng_warp, remove_dng_warp
from nightrender.decoding.lens.fujifilm import read_fujifilm_profile
from nightrender.decoding.lens.lensfun import find_lensfun_profile
from nightrender.decoding.lens.nikon import read_nikon_profile
from nightrender.decoding.lens.olympus import read_olympus_profile
from nightrender.decoding.lens.panasonic import read_panasonic_profile
from nightrender.decoding.lens.profile import LensProfile
from nightrender.decoding.lens.sony import read_sony_profile
from nightrender.decoding.lens.tabulation import apply_profile
from nightrender.frame import Frame, Warp
from nightrender.metadata.exif import Exif
from nightrender.metadata.ifd import ByteSource, read_first_ifd
from nightrender.settings import LensMode

#: `Frame.lens_source` for the corrections that a DNG states.
DNG_SOURCE = "DNG opcodes"

#: Returns None if the file has no lens data, and raises ValueError if the data is malformed.
_ProfileReader = Callable[[Frame, ByteSource, Exif], LensProfile | None]
#: By the start of the EXIF Make, in upper case.
_MAKER_READERS: dict[str, _ProfileReader] = {
    "FUJIFILM": read_fujifilm_profile,
    "LEICA": read_panasonic_profile,
    "NIKON": read_nikon_profile,
    "OLYMPUS": read_olympus_profile,
    "OM DIGITAL": read_olympus_profile,
    "PANASONIC": read_panasonic_profile,
    "SONY": read_sony_profile,
}
_VIGNETTE_OPCODE = "FixVignetteRadial"
#: The other opcodes that may be part of `Frame.shading`. They calibrate the sensor's color too.
_CALIBRATION_OPCODES = {"GainMap", "ScalePerRow", "ScalePerColumn"}
_LENS_OPCODES = {"WarpRectilinear", _VIGNETTE_OPCODE, "GainMap"}
#: The end of the names of the XMP properties with which Adobe, DxO and this program mark corrected pixels.
_CORRECTED_MARKER = b"CorrectionAlreadyApplied"


def resolve_lens_correction(frame: Frame, data: ByteSource, exif: Exif, mode: LensMode) -> Frame:
    """Return a decoded frame with its `warp`, `shading` and `lens_source`. Corrupt lens data adds a note.

    Args:
        frame: Has the camera's crop, and a DNG's opcodes as its `warp` and `shading`.
        data: The file's contents.
        exif: The file's EXIF.
        mode: "off" removes a DNG's warp and radial vignetting correction, and adds nothing.
    """
    if mode == "off":
        return _remove_dng_corrections(frame)
    with np.errstate(all="ignore"):  # corrupt values become inf or NaN, which fail validation
        if frame.shading is not None or _LENS_OPCODES.intersection(frame.opcodes):
            if isinstance(frame.warp, Warp):
                frame = frame_dng_warp(frame, frame.warp)
            is_corrected = frame.warp is not None or frame.shading is not None
            return replace(frame, lens_source=DNG_SOURCE if is_corrected else "")
        if _may_be_corrected(frame, data):
            return frame
        try:
            profile = _read_maker_profile(frame, data, exif) or find_lensfun_profile(frame, data, exif)
        except ValueError as error:
            return frame.add_notes(f"the lens data is corrupt and was not applied: {error}")
        return apply_profile(frame, profile) if profile else frame


def _remove_dng_corrections(frame: Frame) -> Frame:
    frame = remove_dng_warp(frame)
    if frame.shading is None or _CALIBRATION_OPCODES.intersection(frame.opcodes):
        return frame
    return replace(
        frame, shading=None, opcodes=tuple(name for name in frame.opcodes if name != _VIGNETTE_OPCODE)
    )


def _may_be_corrected(frame: Frame, data: ByteSource) -> bool:
    """Return whether the file is a DNG that was demosaicked, or that states a correction of its pixels."""
    ifd = read_first_ifd(data)
    if ifd is None or Tag.DNGVersion not in ifd:
        return False
    return frame.sensor == "linear" or _CORRECTED_MARKER in ifd.read_bytes(Tag.XMLPacket)


def _read_maker_profile(frame: Frame, data: ByteSource, exif: Exif) -> LensProfile | None:
    make = exif.get_text(Tag.Make).upper()
    reader = next((reader for prefix, reader in _MAKER_READERS.items() if make.startswith(prefix)), None)
    profile = reader(frame, data, exif) if reader else None
    if profile and frame.sensor == "linear":  # the camera processed this small RAW, but did not warp it
        return replace(profile, aberration=None, vignetting=None)
    return profile
