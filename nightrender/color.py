"""Color science that every stage shares: sRGB, camera matrices and color temperature."""

import numpy as np
from numpy.typing import ArrayLike

from nightrender.arrays import Array, get_namespace, multiply_matrices
from nightrender.frame import FloatArray

#: From linear sRGB to CIE XYZ, with D65 white at Y = 1.
SRGB_TO_XYZ = np.array(
    [
        [0.4124564, 0.3575761, 0.1804375],
        [0.2126729, 0.7151522, 0.0721750],
        [0.0193339, 0.1191920, 0.9503041],
    ]
)
XYZ_TO_SRGB = np.linalg.inv(SRGB_TO_XYZ)
#: (3,) weights that give the luminance of linear sRGB.
LUMINANCE = SRGB_TO_XYZ[1]
D65_XYZ = SRGB_TO_XYZ.sum(axis=1)
D50_XYZ = np.array([0.96422, 1.0, 0.82521])
#: The XYZ of Display P3's primaries, in columns, each with Y = 1.
_P3_PRIMARIES = np.array([[0.680, 0.265, 0.150], [0.320, 0.690, 0.060], [0, 0.045, 0.790]]) / [
    0.320,
    0.690,
    0.060,
]
P3_TO_XYZ = _P3_PRIMARIES * np.linalg.solve(_P3_PRIMARIES, D65_XYZ)
#: From linear sRGB to the linear RGB of each output color space. Both have the sRGB curve.
FROM_LINEAR_SRGB = {"srgb": np.eye(3), "p3": np.linalg.solve(P3_TO_XYZ, SRGB_TO_XYZ)}

_BRADFORD = np.array([[0.8951, 0.2664, -0.1614], [-0.7502, 1.7135, 0.0367], [0.0389, -0.0685, 1.0296]])


def remove_srgb_curve(srgb: Array) -> Array:
    """Decode an array or a tensor of sRGB values from 0 to 1. Negative values stay on the linear segment."""
    xp = get_namespace(srgb)
    return xp.where(srgb <= 0.04045, srgb / 12.92, ((srgb.clip(min=0.04045) + 0.055) / 1.055) ** 2.4)


def apply_srgb_curve(linear: Array) -> Array:
    """Encode an array or a tensor of linear values from 0 to 1. Nothing is clipped."""
    xp = get_namespace(linear)
    # exp(log()) is vectorized in NumPy, unlike the power function. Below the joint, the power segment is
    # held at its first value, which lies above the linear segment.
    curved = xp.exp(xp.log(linear.clip(min=0.0031308)) * (1 / 2.4)) * 1.055 - 0.055
    return xp.minimum(linear * 12.92, curved)


def srgb_to_linear(srgb: ArrayLike) -> FloatArray:
    """As `remove_srgb_curve`, for numbers and lists too."""
    return remove_srgb_curve(np.asarray(srgb))


def linear_to_srgb(linear: ArrayLike) -> FloatArray:
    """As `apply_srgb_curve`, for numbers and lists too."""
    return apply_srgb_curve(np.asarray(linear))


def apply_matrix(matrix: Array, planes: Array) -> Array:
    """Multiply each pixel of (C, h, w) `planes` by a (K, C) `matrix`, giving (K, h, w)."""
    return multiply_matrices(matrix, planes.reshape(len(planes), -1)).reshape(-1, *planes.shape[1:])


def normalize_rows(matrix: FloatArray) -> FloatArray:
    """Scale each row of a (3, 3) matrix to sum to 1, so that it takes gray to gray."""
    return matrix / matrix.sum(axis=1, keepdims=True)


def camera_to_srgb(xyz_to_camera: ArrayLike) -> FloatArray:
    """Return the (3, 3) matrix from white-balanced camera RGB to linear sRGB. Its rows sum to 1."""
    return np.linalg.inv(normalize_rows(np.asarray(xyz_to_camera, dtype=np.float64) @ SRGB_TO_XYZ))


def compute_bradford_matrix(source_xyz: FloatArray, target_xyz: FloatArray) -> FloatArray:
    """Return the (3, 3) Bradford matrix that takes XYZ seen under one white to XYZ seen under another."""
    gains = (_BRADFORD @ target_xyz) / (_BRADFORD @ source_xyz)
    return np.linalg.inv(_BRADFORD) @ np.diag(gains) @ _BRADFORD


def xy_to_xyz(xy: ArrayLike) -> FloatArray:
    """Return the (3,) XYZ with Y = 1 of a chromaticity."""
    x, y = np.asarray(xy, dtype=np.float64)
    return np.array([x / y, 1.0, (1 - x - y) / y])


def _compute_planckian_uv(kelvin: FloatArray) -> FloatArray:
    """Return CIE 1960 (u, v) of a black body, shape (2, ...), by Krystek's rational fit (1985)."""
    t = kelvin
    u = (0.860117757 + 1.54118254e-4 * t + 1.28641212e-7 * t**2) / (
        1 + 8.42420235e-4 * t + 7.08145163e-7 * t**2
    )
    v = (0.317398726 + 4.22806245e-5 * t + 4.20481691e-8 * t**2) / (
        1 - 2.89741816e-5 * t + 1.61456053e-7 * t**2
    )
    return np.array([u, v])


def kelvin_to_xy(kelvin: float) -> tuple[float, float]:
    """Return the chromaticity of a black body from 1000 to 25000 K. Daylight lies about 0.003 greener."""
    u, v = _compute_planckian_uv(np.array(float(kelvin)))
    scale = 2 * u - 8 * v + 4
    return float(3 * u / scale), float(2 * v / scale)


def xy_to_kelvin(xy: ArrayLike) -> float:
    """Return the correlated color temperature of a chromaticity (x, y), from 1000 to 25000 K."""
    x, y = np.asarray(xy, dtype=np.float64)
    uv = np.array([[4 * x], [6 * y]]) / (-2 * x + 12 * y + 3)
    candidates = 1e6 / np.linspace(40, 1000, 3841)
    return float(candidates[np.square(_compute_planckian_uv(candidates) - uv).sum(axis=0).argmin()])
