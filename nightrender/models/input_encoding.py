"""The encoding of linear-output models: exposed camera RGB on an asinh scale, and noise maps.

The scale is linear around black, so noise below black survives, and logarithmic above, up to
MAX_LINEAR_VALUE. Training and rendering share these functions.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nightrender.weights.config import MAX_LINEAR_VALUE, InputKind

#: The exposed level at which the scale turns from linear to logarithmic.
_KNEE = 0.05
#: The encoded value of black. At zero the HVI transform is steep, and clamping would bias it.
_PEDESTAL = 0.08
_SLOPE = (1 - _PEDESTAL) / math.asinh(MAX_LINEAR_VALUE / _KNEE)
_BOX_TAPS = (1, 1, 1)
#: The filter, in packed pixels, that gives the local color at a site where that color was not measured.
_COLOR_TAPS = (2, 7, 14, 18, 14, 7, 2)
_DETAIL_GAIN = 8
#: Added to the noise map at measured sites, so that it differs from the 0 of unmeasured ones.
_MEASURED_OFFSET = 0.25
#: A sample is marked as saturated by a ramp that starts at 0.97 of white and ends at 0.99.
_SATURATION_SLOPE, _SATURATION_OFFSET = 50, 48.5
#: Added to the noise standard deviation, on the asinh scale, by which residuals are divided.
_MIN_RESIDUAL_STD = 0.03
_MAX_RESIDUAL = 4
#: Brings typical residuals of the signal planes near 1.
_RESIDUAL_GAIN = 6


def _asinh(values: Tensor) -> Tensor:
    """ONNX Runtime's own Asinh is scalar code."""
    return torch.log(values + torch.sqrt(values * values + 1))


def encode_camera_rgb(camera_rgb: Tensor) -> Tensor:
    """Map exposed, white-balanced camera RGB in [0, MAX_LINEAR_VALUE] to the output scale, within [0, 1]."""
    return _asinh(camera_rgb / _KNEE) * _SLOPE + _PEDESTAL


def decode_camera_rgb(encoded: Tensor) -> Tensor:
    """Invert `encode_camera_rgb`."""
    exponential = torch.exp(encoded * (1 / _SLOPE) + (math.log(_KNEE / 2) - _PEDESTAL / _SLOPE))
    return exponential - torch.div((_KNEE / 2) ** 2, exponential)


def _compute_local_mean(planes: Tensor, taps: tuple[int, ...] = _BOX_TAPS) -> Tensor:
    # A convolution, because average pooling takes five times as long on ONNX Runtime.
    channel_count = int(planes.shape[1])
    # Built on the device, because a CUDA graph cannot capture a copy from the host.
    line = torch.cat([torch.full((1,), tap / sum(taps), device=planes.device) for tap in taps])
    kernel = (line[:, None] * line).repeat(channel_count, 1, 1, 1)
    return F.conv2d(planes, kernel, padding=len(taps) // 2, groups=channel_count)


def _encode_signal_and_noise(
    samples: Tensor, local_mean: Tensor, gain: Tensor, shot: Tensor, read: Tensor
) -> tuple[Tensor, Tensor]:
    gain = gain * (1 / _KNEE)
    signal = _asinh((samples * gain).clamp(-50, MAX_LINEAR_VALUE / _KNEE)) * 0.5
    local_mean = local_mean.clamp(min=0)
    exposed = local_mean * gain
    # The noise variance on the asinh scale. Its fourth root spans 0 to 2, from base ISO to extreme noise.
    variance = (local_mean * shot + read) * (gain * gain) / (exposed * exposed + 1)
    saturated = (samples * _SATURATION_SLOPE - _SATURATION_OFFSET).clamp(0, 1)
    return signal, variance.sqrt().sqrt() - saturated


def encode_bayer_input(samples: Tensor, gain: Tensor, shot: Tensor, read: Tensor) -> Tensor:
    """Return the (B, 8, h, w) network input for Bayer samples: four signal planes and four noise planes.

    Args:
        samples: (B, 4, h, w) packed RGGB, 0 at the black level and 1 at white.
        gain: Exposure times white balance times lens shading, broadcastable to `samples`.
        shot: As in `NoiseProfile`, broadcastable to `samples`.
        read: Likewise.
    """
    return torch.cat(_encode_signal_and_noise(samples, _compute_local_mean(samples), gain, shot, read), dim=1)


def compute_bayer_residuals(planes: Tensor, encoded_rgb: Tensor) -> tuple[Tensor, Tensor]:
    """Compare the samples in `planes`, from `encode_bayer_input`, with a packed (B, 12, h, w) prediction.

    Returns:
        The samples minus the prediction in noise standard deviations, 0 where a sample is saturated; and the
        standard deviation on the output scale. Both are (B, 4, h, w).
    """
    signal, noise = planes.split(4, dim=1)
    predicted = torch.cat([encoded_rgb[:, :1], encoded_rgb[:, 5:7], encoded_rgb[:, 11:]], dim=1)
    noise_std = (noise.clamp(min=0).square() + _MIN_RESIDUAL_STD) * _SLOPE
    residuals = (signal * (2 * _SLOPE) + _PEDESTAL - predicted) / noise_std
    unsaturated = (noise * 8 + 1).clamp(0, 1)
    return residuals.clamp(-_MAX_RESIDUAL, _MAX_RESIDUAL) * unsaturated, noise_std


def compute_local_color(kind: InputKind, planes: Tensor) -> Tensor:
    """Return the (B, 3, h, w) mean of `planes` over 6×6 samples, on the scale of `encode_camera_rgb`."""
    if kind == InputKind.BAYER:
        rggb = planes[:, :4]
    else:
        rggb = repeat_green(planes[:, :12].unflatten(1, (3, 4)).mean(dim=2))
    return average_greens(_compute_local_mean(rggb).float()) * (2 * _SLOPE) + _PEDESTAL


def average_greens(rggb: Tensor) -> Tensor:
    """Convert (B, 4, h, w) RGGB planes to (B, 3, h, w) RGB."""
    red, green, other_green, blue = rggb.split(1, dim=1)
    return torch.cat([red, (green + other_green) / 2, blue], dim=1)


def repeat_green(rgb: Tensor) -> Tensor:
    """Convert (B, 3, h, w) RGB to (B, 4, h, w) RGGB planes."""
    return torch.cat([rgb[:, :2], rgb[:, 1:]], dim=1)


def compute_detail_residuals(kind: InputKind, planes: Tensor, encoded_rgb: Tensor) -> Tensor:
    """Subtract a (B, 3, h, w) prediction, on the scale of `encode_camera_rgb`, from the samples in `planes`.

    Returns:
        For Bayer input, (B, 8, h, w): the residuals, and the same in noise standard deviations, limited.
        Otherwise (B, 12, h, w) residuals. All are 0 where a sample is saturated or was not measured.
    """
    predicted = encoded_rgb * (0.5 / _SLOPE) - 0.5 * _PEDESTAL / _SLOPE
    if kind == InputKind.BAYER:
        signal, noise = planes.float().split(4, dim=1)
        weights = (noise * (8 * _RESIDUAL_GAIN) + _RESIDUAL_GAIN).clamp(0, _RESIDUAL_GAIN)  # 0 if saturated
        residuals = (signal - repeat_green(predicted)) * weights
        normalized = residuals / (noise * noise * _RESIDUAL_GAIN + _MIN_RESIDUAL_STD * _RESIDUAL_GAIN)
        return torch.cat([residuals, normalized.clamp(-2, 2)], dim=1)
    signal, noise = planes[:, :12].float(), planes[:, 12:24].float()
    residuals = (signal.unflatten(1, (3, 4)) - predicted[:, :, None]).flatten(1, 2)
    return residuals * (noise * (8 * _RESIDUAL_GAIN)).clamp(0, _RESIDUAL_GAIN)


def encode_rgb_input(samples: Tensor, gain: Tensor, shot: Tensor, read: Tensor) -> Tensor:
    """Return the (B, 24, H / 2, W / 2) network input for (B, 1 or 3, H, W) samples.

    `gain`, `shot` and `read` are as in `encode_bayer_input`, with shape (B, 1 or 3, H or 1, W or 1).
    """
    samples = space_to_depth(samples.expand(-1, 3, -1, -1))
    local_mean = _compute_local_mean(samples.mean(dim=2))[:, :, None]
    signal, noise = _encode_signal_and_noise(samples, local_mean, *map(_subsample_map, (gain, shot, read)))
    return torch.cat([signal, noise + _MEASURED_OFFSET], dim=1).flatten(1, 2)


def encode_mosaic_input(
    samples: Tensor, measured: Tensor, gain: Tensor, shot: Tensor, read: Tensor
) -> Tensor:
    """Return the (B, 28, H / 2, W / 2) network input for any CFA: that of `encode_rgb_input`, then detail.

    An unmeasured value is filled with the local mean of its color plus the detail of the sample at its site.
    The noise map is 0 there, which tells the network the CFA pattern.

    Args:
        samples: (B, 1, H, W) mosaic.
        measured: (B, 3, H, W), 1 where the sensor has a sample of that color and 0 elsewhere.
        gain: As in `encode_rgb_input`, as are `shot` and `read`.
    """
    samples, measured = space_to_depth(samples), space_to_depth(measured)
    counts = measured.sum(dim=2)

    def average_measured(values: Tensor, taps: tuple[int, ...]) -> Tensor:
        sums = (values * measured).sum(dim=2)
        # Eight planes, two of them unused: ONNX Runtime has a fast path only for multiples of four.
        means = _compute_local_mean(torch.cat([sums, counts, counts[:, :2]], dim=1), taps)
        return (means[:, :3] / means[:, 3:6].clamp(min=0.01))[:, :, None]

    local_mean = average_measured(samples, _BOX_TAPS)
    signal, noise = _encode_signal_and_noise(samples, local_mean, *map(_subsample_map, (gain, shot, read)))
    local_color = average_measured(signal, _COLOR_TAPS)
    detail = ((signal - local_color) * measured).sum(dim=1, keepdim=True)
    planes = [local_color + detail, (noise + _MEASURED_OFFSET) * measured, detail * _DETAIL_GAIN]
    return torch.cat(planes, dim=1).flatten(1, 2)


def convolve_mosaic_input(conv: nn.Conv2d, planes: Tensor) -> Tensor:
    """Apply `conv` to the first 24, or all 28, planes from `encode_mosaic_input`, at the cost of 19.

    The signal planes of a color differ only by the detail planes. The weights of all but its first are
    therefore folded into those of the first and of the detail planes.
    """
    signal_weight = conv.weight[:, :12].unflatten(1, (3, 4))
    phase_weight = signal_weight[:, :, 1:].sum(dim=1) / _DETAIL_GAIN
    detail_weight = torch.cat([-phase_weight.sum(dim=1, keepdim=True), phase_weight], dim=1)
    if conv.in_channels == InputKind.MOSAIC.channel_count:
        detail_weight = detail_weight + conv.weight[:, 24:]
    weight = torch.cat([conv.weight[:, 12:24], detail_weight], dim=1)
    color_term = F.conv2d(planes[:, :12:4], signal_weight.sum(dim=2), None, conv.stride, conv.padding)
    return color_term + F.conv2d(planes[:, 12:], weight, conv.bias, conv.stride, conv.padding)


def _subsample_map(values: Tensor) -> Tensor:
    """Make smooth or constant (B, C, H or 1, W or 1) values broadcastable to a `space_to_depth` result."""
    return values[:, :, None, ::2, ::2]


def space_to_depth(planes: Tensor) -> Tensor:
    """Rearrange (B, C, H, W) to (B, C, 4, H / 2, W / 2)."""
    packed = F.pixel_unshuffle(planes, 2)
    return packed.reshape(packed.shape[0], -1, 4, *packed.shape[2:])
