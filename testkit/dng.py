"""Small DNG files for tests, written straight from the format's tag numbers."""

import struct
from fractions import Fraction

import numpy as np
import tifffile

from nightrender.evaluation.sensor import sample_cfa

#: With this matrix and the default neutral, camera RGB is linear sRGB.
XYZ_TO_SRGB = np.array(
    [
        [3.2404542, -1.5371385, -0.4985314],
        [-0.9692660, 1.8760108, 0.0415560],
        [0.0556434, -0.2040259, 1.0572252],
    ]
)
X_TRANS = "GGRGGB GGBGGR BRGRBG GGBGGR GGRGGB RBGBRG"
QUAD_BAYER = "RRGG RRGG GGBB GGBB"

BYTE, ASCII, SHORT, LONG, RATIONAL, UNDEFINED, SRATIONAL, FLOAT, DOUBLE = 1, 2, 3, 4, 5, 7, 10, 11, 12
MIN_IS_BLACK, CFA, LINEAR_RAW = 1, 32803, 34892
ILLUMINANT_D65 = 21
#: The code and the field type of each tag, by name.
TAGS = {
    "Make": (271, ASCII),
    "Model": (272, ASCII),
    "Orientation": (274, SHORT),
    "DateTime": (306, ASCII),
    "CFARepeatPatternDim": (33421, SHORT),
    "CFAPattern": (33422, BYTE),
    "ExposureTime": (33434, RATIONAL),
    "FNumber": (33437, RATIONAL),
    "ISOSpeedRatings": (34855, SHORT),
    "DateTimeOriginal": (36867, ASCII),
    "FocalLength": (37386, RATIONAL),
    "DNGVersion": (50706, BYTE),
    "UniqueCameraModel": (50708, ASCII),
    "CFAPlaneColor": (50710, BYTE),
    "CFALayout": (50711, SHORT),
    "LinearizationTable": (50712, SHORT),
    "BlackLevelRepeatDim": (50713, SHORT),
    "BlackLevel": (50714, RATIONAL),
    "BlackLevelDeltaH": (50715, SRATIONAL),
    "BlackLevelDeltaV": (50716, SRATIONAL),
    "WhiteLevel": (50717, LONG),
    "DefaultScale": (50718, RATIONAL),
    "DefaultCropOrigin": (50719, RATIONAL),
    "DefaultCropSize": (50720, RATIONAL),
    "ColorMatrix1": (50721, SRATIONAL),
    "ColorMatrix2": (50722, SRATIONAL),
    "CameraCalibration1": (50723, SRATIONAL),
    "CameraCalibration2": (50724, SRATIONAL),
    "AnalogBalance": (50727, RATIONAL),
    "AsShotNeutral": (50728, RATIONAL),
    "AsShotWhiteXY": (50729, RATIONAL),
    "BaselineExposure": (50730, SRATIONAL),
    "CameraSerialNumber": (50735, ASCII),
    "CalibrationIlluminant1": (50778, SHORT),
    "CalibrationIlluminant2": (50779, SHORT),
    "ActiveArea": (50829, LONG),
    "MaskedAreas": (50830, LONG),
    "CameraCalibrationSignature": (50931, ASCII),
    "ProfileCalibrationSignature": (50932, ASCII),
    "NoiseReductionApplied": (50935, RATIONAL),
    "ForwardMatrix1": (50964, SRATIONAL),
    "ForwardMatrix2": (50965, SRATIONAL),
    "RowInterleaveFactor": (50975, SHORT),
    "OpcodeList1": (51008, UNDEFINED),
    "OpcodeList2": (51009, UNDEFINED),
    "OpcodeList3": (51022, UNDEFINED),
    "NoiseProfile": (51041, DOUBLE),
    "OriginalDefaultFinalSize": (51089, LONG),
    "BaselineExposureOffset": (51109, SRATIONAL),
    "DefaultUserCrop": (51125, RATIONAL),
    "ProfileGainTableMap": (52525, UNDEFINED),
    "ColumnInterleaveFactor": (52547, SHORT),
}


def parse_pattern(pattern):
    """Return a CFA as an array (0 red, 1 green, 2 blue), from "RGGB", rows such as X_TRANS, or an array."""
    if not isinstance(pattern, str):
        return np.asarray(pattern, np.uint8)
    rows = pattern.split() if " " in pattern else (pattern[:2], pattern[2:])
    return np.array([["RGB".index(letter) for letter in row] for row in rows], np.uint8)


def sample_mosaic(rgb, pattern="RGGB"):
    """Return the (H, W) mosaic of an (H, W, 3) image under the CFA `pattern`."""
    return sample_cfa(rgb, parse_pattern(pattern))


def write_dng(
    path,
    samples,
    *,
    pattern="RGGB",
    black=0,
    white=65535,
    neutral=(1, 1, 1),
    xyz_to_camera=XYZ_TO_SRGB,
    noise=None,
    baseline_exposure=None,
    orientation=None,
    tags=None,
    **tiff_options,
):
    """Write (H, W) mosaic or (H, W, 3) linear samples as they are, and return the path.

    `pattern=None` makes an (H, W) file monochrome. `black` is a number, an (m, n) pattern, or three numbers
    for a linear file. `noise` is (shot, read), once or per channel. None leaves a tag out. `tags` adds or
    replaces tags by their names in TAGS; `tiff_options` (compression, tile, byteorder...) go to tifffile.
    """
    is_mosaic = samples.ndim == 2 and pattern is not None
    is_color = is_mosaic or samples.ndim == 3
    planes = samples.shape[2] if samples.ndim == 3 else 1
    values = {
        "Make": "Test",
        "Model": "Camera",
        "UniqueCameraModel": "Test Camera",
        "DNGVersion": (1, 4, 0, 0),
        "Orientation": orientation,
        "BlackLevelRepeatDim": np.shape(black) if np.ndim(black) == 2 else None,
        "BlackLevel": [black] * planes if np.isscalar(black) else black,
        "WhiteLevel": [white] * planes if np.isscalar(white) else white,
        "BaselineExposure": baseline_exposure,
        "NoiseProfile": noise,
    }
    if is_mosaic:
        values |= {"CFARepeatPatternDim": parse_pattern(pattern).shape, "CFAPattern": parse_pattern(pattern)}
    if is_color:
        values |= {
            "ColorMatrix1": xyz_to_camera,
            "CalibrationIlluminant1": ILLUMINANT_D65,
            "AsShotNeutral": neutral,
        }
    values |= tags or {}
    if planes == 3:
        tiff_options.setdefault("planarconfig", "contig")
    tifffile.imwrite(
        path,
        np.moveaxis(samples, 2, 0) if tiff_options.get("planarconfig") == "separate" else samples,
        photometric=CFA if is_mosaic else LINEAR_RAW if planes == 3 else MIN_IS_BLACK,
        subfiletype=0,
        metadata=None,
        extratags=[_build_tag_entry(name, value) for name, value in values.items() if value is not None],
        **tiff_options,
    )
    if not is_color:  # tifffile writes LinearRaw only with three planes
        overwrite_tags(path, PhotometricInterpretation=LINEAR_RAW)
    return path


def overwrite_tags(path, **values):
    """Change tags of a written file in place, by tifffile's names for them."""
    with tifffile.TiffFile(path, mode="r+b") as tiff:
        for name, value in values.items():
            tiff.pages[0].tags[name].overwrite(value)


def _build_tag_entry(name, value):
    code, field_type = TAGS[name]
    if isinstance(value, str | bytes):
        return code, field_type, len(value), value, True
    numbers = np.ravel(value).tolist()
    if field_type in (RATIONAL, SRATIONAL):
        fractions = [Fraction(number).limit_denominator(30000) for number in numbers]
        return (
            code,
            field_type,
            len(numbers),
            [part for f in fractions for part in f.as_integer_ratio()],
            True,
        )
    return (
        code,
        field_type,
        len(numbers),
        numbers if field_type in (FLOAT, DOUBLE) else list(map(int, numbers)),
        True,
    )


def pack_opcode(number, payload=b"", *, optional=False):
    return struct.pack(">4I", number, 0x01030000, optional, len(payload)) + payload


def pack_opcode_list(*opcodes):
    """Return the value of an OpcodeList tag."""
    return struct.pack(">I", len(opcodes)) + b"".join(opcodes)


def pack_area(top=0, left=0, bottom=0, right=0, *, plane=0, planes=1, pitch=(1, 1)):
    """Return the area specification of an opcode. An empty rectangle means all samples."""
    return struct.pack(">4i4I", top, left, bottom, right, plane, planes, *pitch)


def pack_gain_map(gains, where=None):
    """Return a GainMap opcode whose (rows, columns[, planes]) grid spans the image. `where` is an area."""
    gains = np.atleast_3d(gains)
    rows, columns, planes = gains.shape
    grid = struct.pack(">2I4dI", rows, columns, 1 / max(rows - 1, 1), 1 / max(columns - 1, 1), 0, 0, planes)
    return pack_opcode(9, (where or pack_area(planes=3)) + grid + gains.astype(">f4").tobytes())
