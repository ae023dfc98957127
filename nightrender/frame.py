"""A decoded exposure: the sensor's samples and the metadata that later stages need."""

from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

FloatArray = NDArray[np.floating[Any]]
AnyArray = NDArray[Any]
SensorKind = Literal["bayer", "x-trans", "quad-bayer", "other-mosaic", "linear", "monochrome"]

#: Sensor kinds by (CFA rows, CFA columns, green sites in one period).
_MOSAIC_KINDS: dict[tuple[int, ...], SensorKind] = {
    (2, 2, 2): "bayer",
    (4, 4, 8): "quad-bayer",
    (6, 6, 20): "x-trans",
}


class Rect(NamedTuple):
    """A rectangle in pixels."""

    top: int
    left: int
    height: int
    width: int

    @property
    def bottom(self) -> int:
        return self.top + self.height

    @property
    def right(self) -> int:
        return self.left + self.width

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.top, self.bottom), slice(self.left, self.right)

    def expand(self, margin: int) -> Rect:
        """Return the rectangle grown by `margin` pixels on every side."""
        return Rect(self.top - margin, self.left - margin, self.height + 2 * margin, self.width + 2 * margin)

    def translate(self, rows: int, columns: int) -> Rect:
        return Rect(self.top + rows, self.left + columns, self.height, self.width)

    def relative_to(self, origin: Rect) -> Rect:
        """Return the rectangle in coordinates that start at the top left corner of `origin`."""
        return self.translate(-origin.top, -origin.left)

    def intersect(self, other: Rect) -> Rect:
        """Return the common area. Its height or width is 0 if there is none."""
        top, left = max(self.top, other.top), max(self.left, other.left)
        bottom, right = min(self.bottom, other.bottom), min(self.right, other.right)
        return Rect(top, left, max(bottom - top, 0), max(right - left, 0))


@dataclass(frozen=True)
class NoiseProfile:
    """The variance of a sample x is shot * x + read, with x from 0 at black to 1 at white.

    Both arrays have shape (3,), for R, G and B, and apply before white balance and lens shading.
    """

    shot: FloatArray
    read: FloatArray


@dataclass(frozen=True)
class Warp:
    """A DNG WarpRectilinear lens correction, defined over all of a frame's samples."""

    #: (1 or 3 planes, 6): four radial terms, then two tangential terms.
    coefficients: FloatArray
    #: The optical center (x, y), as fractions of the width and height.
    center: tuple[float, float]


@dataclass(frozen=True)
class RadialWarp:
    """A tabulated correction of distortion and lateral chromatic aberration, centered on the frame's crop."""

    #: (1 or 3 planes, N): the source radius divided by the output radius, at N evenly spaced output radii
    #: from the center to the corner of the crop.
    scales: FloatArray


@dataclass(frozen=True)
class Frame:
    """One exposure, or a merge of several, in sensor coordinates: not cropped, rotated or scaled."""

    #: (H, W) for a mosaic or a monochrome sensor, (H, W, 3) for linear RGB; uint16 or float32.
    samples: AnyArray
    #: One period of the CFA, anchored at samples[0, 0]: 0 red, 1 green, 2 blue. None without a CFA.
    pattern: NDArray[np.uint8] | None
    #: One period of the black level, anchored likewise: (m, n), or (m, n, 3) for linear RGB.
    black: FloatArray
    #: The sample value, black included, at which the sensor saturates. It may exceed the range of uint16.
    white: float
    #: (3,) gains that make the illuminant neutral; green is 1.
    white_balance: FloatArray
    #: (3, 3) from white-balanced camera RGB to linear sRGB; rows sum to 1.
    camera_to_srgb: FloatArray
    #: (3, 3) from CIE XYZ to camera RGB before white balance.
    xyz_to_camera: FloatArray
    #: The gain in stops that gives the exposure that the camera intended.
    baseline_exposure: float = 0.0
    #: The exposure value at ISO 100 that the shutter, aperture and ISO were set for, if the file states them.
    exposure_value: float | None = None
    #: The noise profile that the file states, if any.
    noise: NoiseProfile | None = None
    #: (rows, columns, 3) lens shading gains on an even grid whose corners lie on the corner samples.
    shading: FloatArray | None = None
    warp: Warp | RadialWarp | None = None
    #: The part of the samples that makes the image; None for all.
    crop: Rect | None = None
    #: A pixel's width divided by its height.
    pixel_aspect: float = 1.0
    #: The EXIF orientation, 1 to 8.
    orientation: int = 1
    #: The NTIRE 2025 `huawei_bounds`: first row, end row, first column, end column.
    challenge_bounds: tuple[int, int, int, int] | None = None
    camera: str = ""
    #: How the file stores its samples, such as "DNG, lossless JPEG".
    format: str = ""
    #: The names of the DNG opcodes that are applied.
    opcodes: tuple[str, ...] = ()
    #: Messages for the user: metadata that was missing or corrected, opcodes that were skipped.
    notes: tuple[str, ...] = ()
    #: False if the file has no as-shot white balance, so that `white_balance` is the daylight fallback.
    has_white_balance: bool = True
    #: The shutter time in seconds, the ISO speed and the f-number, where the file states them.
    exposure_time: float | None = None
    iso: float | None = None
    f_number: float | None = None
    #: Where the lens correction in `warp` and `shading` came from; empty if there is none.
    lens_source: str = ""
    #: (ceil(H / 2), ceil(W / 2)) positive factors on the variance that `noise` gives, one for each 2×2 block
    #: of samples. A frame with this map must have `noise`, which is then used as stated and not estimated.
    variance_map: FloatArray | None = None
    #: The mean gain in stops of the file's ProfileGainTableMap, on top of `baseline_exposure`. The night look
    #: counts it; the neutral look does not.
    profile_gain_stops: float = 0.0

    @property
    def height(self) -> int:
        return int(self.samples.shape[0])

    @property
    def width(self) -> int:
        return int(self.samples.shape[1])

    @property
    def crop_rect(self) -> Rect:
        """`crop`, or the rectangle of all samples."""
        return self.crop or Rect(0, 0, self.height, self.width)

    def estimate_variance_factor(self) -> float:
        """Return the median of every 16th row and column of `variance_map`, or 1 without a map."""
        return 1.0 if self.variance_map is None else float(np.median(self.variance_map[::16, ::16]))

    @property
    def sensor(self) -> SensorKind:
        if self.pattern is None:
            return "linear" if self.samples.ndim == 3 else "monochrome"
        green_count = int((self.pattern == 1).sum())
        return _MOSAIC_KINDS.get((*self.pattern.shape, green_count), "other-mosaic")

    def add_notes(self, *notes: str) -> Frame:
        """Return a copy with `notes` appended, without duplicates."""
        return replace(self, notes=tuple(dict.fromkeys(self.notes + notes)))


@dataclass(frozen=True)
class LinearPicture:
    """A denoised image in linear camera RGB, for editing elsewhere."""

    #: (H, W, 3) uint16: upright, cropped, lens-corrected, not white-balanced; black 0, white 65535.
    camera_rgb: NDArray[np.uint16]
    #: These have the same meaning as in Frame.
    white_balance: FloatArray
    xyz_to_camera: FloatArray
    camera_to_srgb: FloatArray
    baseline_exposure: float = 0.0
    camera: str = ""
    #: Whether the pixels are corrected already, so that an editor must not correct them again.
    is_distortion_corrected: bool = False
    is_vignetting_corrected: bool = False
    #: The gain in stops that the night look would choose, for a preview; None for `baseline_exposure`.
    metered_exposure: float | None = None


@dataclass(frozen=True)
class HdrImage:
    """An SDR image and the gain map that turns it into its HDR rendition.

    In linear light, hdr = (sdr + offset) * 2 ** (gain_map / 255 * headroom_stops) - offset.
    """

    #: (H, W, 3) uint8: exactly what `Renderer.render` returns.
    sdr: NDArray[np.uint8]
    #: (H, W) uint8.
    gain_map: NDArray[np.uint8]
    headroom_stops: float
    offset: float
