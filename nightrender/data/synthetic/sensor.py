"""A random sensor for each example: gains, noise from base ISO to a few photons per pixel, and defects."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from nightrender.data.synthetic.sampler import BatchSampler
from nightrender.weights.config import MAX_LINEAR_VALUE
from nightrender.weights.noise_bands import NOISE_BANDS, REFERENCE_LEVEL

#: A noise band is trained this factor past its limits, so that a frame on a border is safe in either band.
_BAND_OVERLAP = 1.2
#: Light above this multiple of the white level saturates whatever its noise.
_MAX_LIGHT = 2.0
#: (y, x) offsets from a hot pixel to other members of its cluster, with their probabilities. In-camera
#: filters limit each sample to its brightest neighbor of the same color, so pairs two pixels apart survive.
_CLUSTER_OFFSETS = {
    (0, 2): 0.25,
    (2, 0): 0.25,
    (2, 2): 0.08,
    (2, -2): 0.08,
    (0, 1): 0.06,
    (1, 0): 0.06,
    (1, 1): 0.06,
    (1, -1): 0.06,
}


@dataclass(frozen=True)
class Sensor:
    """A batch of sensors. A sample x in [0, 1] has the variance `(shot * x + read) * variance_map`."""

    #: (B, 3, 1, 1) from sensor units to display units: exposure, white balance and lens shading.
    gain: Tensor
    shot: Tensor  #: (B, 1, 1, 1)
    read: Tensor  #: (B, 1, 1, 1)
    #: (B, 1, H, W), constant over each 2×2 block. It is 1 except in merged frames.
    variance_map: Tensor
    #: (B, 1, 1, 1): 1 where an in-camera filter correlates a mosaic's noise, otherwise 0.
    is_correlated: Tensor
    sampler: BatchSampler

    def compute_target(self, camera_rgb: Tensor) -> Tensor:
        """Limit (B, 3, H, W) camera RGB to the highest clipping point of the three channels.

        The network thus learns to reconstruct a clipped channel from the others, and to render a highlight
        that clips all three as white.
        """
        return camera_rgb.minimum(self.gain.amax(dim=1, keepdim=True)).clamp(max=MAX_LINEAR_VALUE)

    def saturate_channels(self, camera_rgb: Tensor) -> Tensor:
        """Relight a few (B, 3, H, W) images so that one or two channels clip over wide areas."""
        sampler = self.sampler
        relative = camera_rgb / (camera_rgb.mean(dim=(2, 3), keepdim=True) + 1e-4)
        texture = 1 + (relative - 1) * sampler.uniform(-0.5, 1).clamp(min=0)
        tint = sampler.uniform(0.01, 1, 3) ** 2
        level = sampler.log_uniform(0.7, 2.5) * tint / tint.amax(dim=1, keepdim=True)
        falloff = torch.exp(sampler.sample_smooth_field(camera_rgb.shape[-1]) * sampler.uniform(0, 0.8))
        return sampler.select(0.025, texture * level * falloff * self.gain, camera_rgb)

    def sample_stated_noise(self) -> tuple[Tensor, Tensor]:
        """Return (B, 1, H, W) shot and read coefficients, with the errors of a noise tag or an estimate."""
        sampler = self.sampler
        # An estimate of correlated noise depends on the scale at which it is measured.
        log_error = sampler.normal(0.1) + self.is_correlated * sampler.uniform(-0.3, 0.45)
        shot = self.shot * torch.exp(log_error + sampler.normal(0.1))
        read = self.read * torch.exp(log_error + sampler.normal(0.15))
        return shot * self.variance_map, read * self.variance_map

    def expose_mosaic(self, light: Tensor) -> Tensor:
        """Convert (B, 1, H, W) light in sensor units to noisy samples, 0 at black and 1 at white."""
        sampler, (height, width) = self.sampler, light.shape[2:]
        shot, read = self.shot * self.variance_map, self.read * self.variance_map

        # Fixed gain errors, for each pixel and for each position in a 2×2 block (green imbalance).
        block_error = sampler.normal(0.004, 1, 2, 2).repeat(1, 1, height // 2, width // 2)
        gain_error = sampler.bernoulli(0.3) * (block_error + sampler.normal(0.003, 1, height, width))
        light = (light * (1 + gain_error)).clamp(0, _MAX_LIGHT)

        electrons = (light / shot).clamp(max=1e8)
        shot_noise = (torch.poisson(electrons) - electrons) * shot
        # Real read noise has heavier tails than a Gaussian.
        tail_weight = sampler.bernoulli(0.3) * sampler.uniform(0, 0.4)
        tail_scale = torch.exp(tail_weight * sampler.normal(1, 1, height, width) - tail_weight**2)
        read_noise = read.sqrt() * sampler.normal(1, 1, height, width) * tail_scale

        samples = light + self._correlate_noise(shot_noise + read_noise)
        samples = samples + read.sqrt() * self._sample_banding_noise(height, width)
        samples = samples + self._sample_hot_clusters((light * self.shot + self.read).sqrt())
        return self._digitize(self._add_stuck_pixels(samples))

    def expose_rgb(self, light: Tensor, is_monochrome: Tensor) -> Tensor:
        """Convert (B, 3, H, W) light in sensor units to the noisy samples of a linear or monochrome file.

        In many linear files, demosaicking has correlated the noise between neighbors and between channels.
        Where the (B, 1, 1, 1) `is_monochrome` is 1, the three channels are equal.
        """
        sampler, (height, width) = self.sampler, light.shape[2:]
        is_processed = sampler.bernoulli(0.45) * (1 - is_monochrome)
        blurred = F.avg_pool2d(sampler.normal(2, 3, height + 1, width + 1), 2, stride=1)
        blur_weight = is_processed * sampler.uniform(0.5, 1.5).clamp(max=1)
        per_channel = torch.lerp(sampler.normal(1, 3, height, width), blurred, blur_weight)
        common = sampler.normal(1, 1, height + 1, width + 1)
        common = torch.lerp(
            common[..., 1:, 1:], F.avg_pool2d(common, 2, stride=1), is_processed * sampler.uniform(0, 1)
        )
        common_weight = (is_processed * sampler.uniform(0, 0.75)).maximum(is_monochrome)
        noise = torch.lerp(per_channel, common, common_weight)
        # Noise reduction and lossy compression leave chroma noise that is several pixels wide.
        coarse = F.interpolate(
            sampler.normal(1, 3, height // 3, width // 3), (height, width), mode="bilinear"
        )
        noise = noise + coarse * is_processed * sampler.bernoulli(0.5) * sampler.uniform(0, 0.9)
        noise = noise * noise.square().mean(dim=(2, 3), keepdim=True).rsqrt()
        samples = light + noise * ((light * self.shot + self.read) * self.variance_map).sqrt()

        hot_density = sampler.bernoulli(0.3) * sampler.log_uniform(2e-5, 1e-3) * (1 - is_processed)
        samples = samples + (torch.rand_like(samples[:, :1]) < hot_density) * torch.rand_like(samples) ** 2
        clusters = self._sample_hot_clusters((light[:, 1:2] * self.shot + self.read).sqrt())
        tint = sampler.select(0.5, torch.rand_like(samples), torch.ones_like(samples))
        samples = samples + clusters * tint * (1 - is_processed)
        banding = (self.read * self.variance_map).sqrt() * self._sample_banding_noise(height, width)
        samples = self._digitize(samples + banding)
        return torch.lerp(samples, samples[:, 1:2], is_monochrome)

    def _correlate_noise(self, noise: Tensor) -> Tensor:
        """Mix (B, 1, H, W) noise between neighbors where `is_correlated`, keeping its variance."""
        strength = self.is_correlated * self.sampler.uniform(0.03, 0.18)
        is_adjacent = self.sampler.bernoulli(0.2)  # otherwise the nearest Bayer samples of the same color
        for axis in (2, 3):
            side_tap = strength * self.sampler.uniform(0.7, 1.3)
            center_tap = 1 - 2 * side_tap
            same_color, adjacent = (noise.roll(step, axis) + noise.roll(-step, axis) for step in (2, 1))
            mixed = center_tap * noise + side_tap * torch.lerp(same_color, adjacent, is_adjacent)
            noise = mixed * (center_tap**2 + 2 * side_tap**2).rsqrt()
        return noise

    def _sample_banding_noise(self, height: int, width: int) -> Tensor:
        """Return row, column and periodic noise and a black level error, relative to the read noise."""
        sampler = self.sampler
        rows = sampler.bernoulli(0.45) * sampler.uniform(0, 0.35) * sampler.normal(1, 1, height, 2)
        # Some sensors read odd and even columns through separate amplifiers.
        rows = torch.lerp(rows[..., :1], rows, sampler.bernoulli(0.25)).repeat(1, 1, 1, width // 2)
        columns = sampler.bernoulli(0.12) * sampler.uniform(0, 0.25) * sampler.normal(1, 1, 1, width)
        row_indices = torch.arange(height, device=sampler.device)[:, None]
        phase = row_indices * sampler.log_uniform(0.15, 3) + sampler.uniform(0, 7)
        periodic = sampler.bernoulli(0.1) * sampler.uniform(0, 0.3) * phase.sin()
        return rows + columns + periodic + sampler.normal(0.015)

    def _sample_hot_clusters(self, noise_std: Tensor) -> Tensor:
        """Return (B, 1, H, W) offsets of 4 to 100 times `noise_std`, in single pixels and small clusters."""
        sampler = self.sampler
        density = sampler.bernoulli(0.25) * sampler.log_uniform(5e-5, 3e-3)
        amplitude = 4 * noise_std * sampler.log_uniform(2, 25) ** torch.rand_like(noise_std)
        seeds = amplitude * (torch.rand_like(noise_std) < density)
        neighbor_ratio = sampler.uniform(0.4, 1.8).clamp(max=1)
        clusters = seeds
        for offset, probability in _CLUSTER_OFFSETS.items():
            has_neighbor = torch.rand_like(seeds) < probability
            clusters = clusters + seeds.roll(offset, (2, 3)) * has_neighbor * neighbor_ratio
        return clusters

    def _add_stuck_pixels(self, samples: Tensor) -> Tensor:
        """Make isolated samples hot, up to saturation, or dead."""
        density = self.sampler.bernoulli(0.35) * self.sampler.log_uniform(2e-5, 2e-3)
        strength = torch.rand_like(samples)
        stuck = (samples + 1.2 * strength ** self.sampler.uniform(0.5, 4)) * (strength > 0.04)
        return torch.where(torch.rand_like(samples) < density, stuck, samples)

    def _digitize(self, samples: Tensor) -> Tensor:
        """Quantize, and clip at white. Some sensors also clip their noise at black."""
        step = (self.read * self.variance_map).sqrt() * self.sampler.log_uniform(0.04, 2.4)
        minimum = -self.sampler.bernoulli(0.85)
        return ((samples / step).round() * step).maximum(minimum).clamp(max=1)


def sample_sensor(sampler: BatchSampler, size: int, noise_band: str | None = None) -> Sensor:
    """Draw sensors for size × size crops, with any noise level or one within `NOISE_BANDS[noise_band]`.

    The sensors are sorted by noise level. Neighbors in a batch share their attention matrices, so they
    should have similar noise, as the patches of one frame do.
    """
    exposure = sampler.select(0.3, sampler.log_uniform(0.9, 1.6), sampler.log_uniform(1.6, 20))
    is_red_or_blue = torch.arange(3, device=sampler.device).view(3, 1, 1) != 1
    white_balance = sampler.select(0.12, sampler.log_uniform(0.85, 4.5, 3), sampler.log_uniform(1.3, 3.2, 3))
    white_balance = white_balance ** (is_red_or_blue * sampler.bernoulli(0.93))
    shading = (sampler.uniform(1, 3) * torch.exp(sampler.normal(0.08, 3))) ** sampler.bernoulli(0.08)

    read_electrons = sampler.select(0.2, sampler.log_uniform(0.6, 60), 2.1 * torch.exp(sampler.normal(0.35)))
    if noise_band:
        electron_signal = _sample_band_electron_signal(sampler, noise_band, read_electrons)
    else:
        electron_signal = _sample_electron_signal(sampler)
    read_std = (read_electrons * electron_signal).clamp(max=0.22) / exposure
    return Sensor(
        gain=exposure * white_balance * shading,
        shot=electron_signal / exposure,
        read=read_std**2,
        variance_map=_sample_variance_map(sampler, size),
        is_correlated=sampler.bernoulli(0.14),
        sampler=sampler,
    )


def _sample_variance_map(sampler: BatchSampler, size: int) -> Tensor:
    """Return (B, 1, size, size) variance factors: 1, or those of a merge of up to 30 frames.

    Where a merge rejects frames, around moving objects, the factor returns to 1 with a sharp or soft edge.
    """
    cell_count = size // 2
    motion = sampler.sample_smooth_field(cell_count, knot_count=4)
    motion = motion + sampler.sample_smooth_field(cell_count, knot_count=14) * sampler.uniform(0, 0.7)
    acceptance = ((motion + sampler.uniform(0, 2.5)) * sampler.log_uniform(1, 60)).clamp(0, 1)
    frame_count = 1 + sampler.bernoulli(0.12) * (sampler.log_uniform(2, 30) - 1) * acceptance
    return F.interpolate(1 / frame_count, scale_factor=2)


def _sample_electron_signal(sampler: BatchSampler) -> Tensor:
    """Return the sorted signals of one electron, in display units: the shot coefficient after exposure."""
    signal = sampler.select(0.5, sampler.log_uniform(3e-4, 3e-3), sampler.log_uniform(3e-3, 4e-2))
    signal = sampler.select(0.13, sampler.log_uniform(1e-5, 3e-4), signal)
    signal = sampler.select(0.04, sampler.log_uniform(4e-2, 0.2), signal)
    return sampler.select(0.05, sampler.log_uniform(1e-7, 1e-5), signal).sort(dim=0).values


def _sample_band_electron_signal(sampler: BatchSampler, noise_band: str, read_electrons: Tensor) -> Tensor:
    """Solve `variance = REFERENCE_LEVEL * signal + (read_electrons * signal)²` for a variance in the band."""
    min_std, max_std = NOISE_BANDS[noise_band]
    variance = sampler.log_uniform(min_std / _BAND_OVERLAP, max_std * _BAND_OVERLAP).sort(dim=0).values ** 2
    return 2 * variance / (REFERENCE_LEVEL + (REFERENCE_LEVEL**2 + 4 * variance * read_electrons**2).sqrt())
