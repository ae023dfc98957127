"""A DNG's color tags: the calibration for each illuminant, and the as-shot white point."""

import struct

import numpy as np

from nightrender import color
from nightrender.decoding.color_profile import Calibration, validate_gains, validate_matrix
from nightrender.decoding.dng_tags import DngTags, Tag
from nightrender.frame import FloatArray

#: Correlated color temperatures, and the EXIF LightSource values that have each.
_LIGHT_SOURCES_BY_KELVIN = {
    2850: (3, 17),
    2925: (16,),
    3200: (24,),
    3525: (15,),
    4150: (2, 14),
    5000: (13, 23),
    5500: (1, 4, 9, 18, 20),
    6500: (10, 12, 19, 21),
    7500: (11, 22),
}
_KELVIN_BY_LIGHT_SOURCE = {
    source: kelvin for kelvin, sources in _LIGHT_SOURCES_BY_KELVIN.items() for source in sources
}
#: The LightSource value that refers to IlluminantData.
_OTHER_LIGHT_SOURCE = 255
#: IlluminantData of type 0: the type, then x and y as rationals.
_CHROMATICITY_FORMAT = "H4I"


def read_calibrations(tags: DngTags) -> list[Calibration]:
    """Return a calibration for each of the up to three illuminants that has a valid ColorMatrix."""
    gains = tags.read_numbers(Tag.AnalogBalance, 3)
    analog_balance = np.eye(3) if gains is None or validate_gains(gains) is None else np.diag(gains)
    signatures = {
        tags.read_text(tag) for tag in (Tag.CameraCalibrationSignature, Tag.ProfileCalibrationSignature)
    }
    # A ForwardMatrix that was fitted together with a hue and saturation table is undersaturated without it.
    use_forward_matrix = not tags.read_bytes(Tag.ProfileHueSatMapDims)
    calibrations = []
    for index in (1, 2, 3):
        color_matrix, camera_calibration, forward_matrix = (
            validate_matrix(tags.read_numbers(Tag[f"{name}{index}"]))
            for name in ("ColorMatrix", "CameraCalibration", "ForwardMatrix")
        )
        reference_to_camera = analog_balance
        if camera_calibration is not None and len(signatures) == 1:
            reference_to_camera = analog_balance @ camera_calibration
        xyz_to_camera = None if color_matrix is None else validate_matrix(reference_to_camera @ color_matrix)
        if xyz_to_camera is not None:
            kelvin = _read_illuminant_kelvin(tags, index)
            forward_matrix = forward_matrix if use_forward_matrix else None
            calibrations.append(Calibration(xyz_to_camera, kelvin, forward_matrix, reference_to_camera))
    return calibrations


def read_white_xy(tags: DngTags) -> FloatArray | None:
    xy = tags.read_numbers(Tag.AsShotWhiteXY, 2)
    return xy if xy is not None and _is_chromaticity(xy) else None


def _read_illuminant_kelvin(tags: DngTags, index: int) -> float | None:
    """Return None for an unknown illuminant, or one that is stated as a spectrum."""
    light_source = int(tags.read_number(Tag[f"CalibrationIlluminant{index}"]))
    if light_source != _OTHER_LIGHT_SOURCE:
        return _KELVIN_BY_LIGHT_SOURCE.get(light_source)
    layout = struct.Struct(tags.first_ifd.byte_order + _CHROMATICITY_FORMAT)
    data = tags.read_bytes(Tag[f"IlluminantData{index}"]).ljust(layout.size, b"\0")
    data_type, *fractions = layout.unpack_from(data)
    xy = np.divide(fractions[::2], fractions[1::2])
    return color.xy_to_kelvin(xy) if data_type == 0 and _is_chromaticity(xy) else None


def _is_chromaticity(xy: FloatArray) -> bool:
    return bool(xy.min() > 0 and xy.sum() < 1)
