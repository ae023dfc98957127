"""The dataset for linear-output models: new noisy RAW crops and their clean camera RGB at every step."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from nightrender.cfa import parse_cfa_pattern, tile_pattern
from nightrender.data.synthetic import procedural
from nightrender.data.synthetic.optics import (
    BLUR_RADIUS,
    add_light_sources,
    apply_color_matrices,
    apply_lens_blur,
    augment_scenes,
    sample_camera_matrices,
)
from nightrender.data.synthetic.sampler import BatchSampler
from nightrender.data.synthetic.scenes import SceneBank
from nightrender.data.synthetic.sensor import Sensor, sample_sensor
from nightrender.frame import FloatArray
from nightrender.models.input_encoding import (
    encode_bayer_input,
    encode_mosaic_input,
    encode_rgb_input,
    repeat_green,
)
from nightrender.weights.config import InputKind

#: A multiple of the periods of all the CFA patterns.
_PATTERN_SIZE = 12
_PROCEDURAL_SIZE = 512
_VALIDATION_BATCH_COUNT = 8


class SyntheticDataset:
    """Synthesizes batches on the device, from torch's generator alone.

    A batch is `(*inputs, target, camera_to_srgb)`: the network's input planes for each key of
    `kind_counts`; (B, 3, H, W) clean camera RGB; and (B, 3, 3) matrices.
    """

    def __init__(
        self,
        scenes: Iterable[FloatArray],
        held_out_scenes: Iterable[FloatArray],
        *,
        batch_size: int,
        crop_size: int,
        device: torch.device,
        mosaic_fraction: float,
        rgb_fraction: float,
        flat_fraction: float,
        noise_band: str | None = None,
    ) -> None:
        """
        Args:
            scenes: (H, W, 3) linear sRGB images to train on. Procedural scenes are added to them.
            held_out_scenes: Images for validation.
            batch_size: Examples per batch in this process.
            crop_size: An even number of sensor pixels.
            device: Where scenes are stored and batches are made.
            mosaic_fraction: The fraction of a batch from X-Trans and Quad Bayer.
            rgb_fraction: The fraction from linear and monochrome files. The remainder is Bayer.
            flat_fraction: The fraction of crops whose contrast is removed.
            noise_band: Restricts the noise level to one of `NOISE_BANDS`.
        """
        self.batch_size, self.crop_size, self.device = batch_size, crop_size, device
        self.flat_fraction, self.noise_band = flat_fraction, noise_band
        #: The number of examples of each input kind that a batch contains, in the batch's order.
        self.kind_counts = _count_input_kinds(batch_size, mosaic_fraction, rgb_fraction)

        rng = np.random.default_rng(0)
        images: list[FloatArray] = [scene.astype(np.float16) for scene in scenes]
        scene_count = len(images)
        images += [procedural.draw_clutter(rng, _PROCEDURAL_SIZE) for _ in range(scene_count // 14)]
        images += [procedural.draw_star_field(rng, _PROCEDURAL_SIZE) for _ in range(scene_count // 14)]
        self.scenes, self.held_out_scenes = SceneBank(images, device), SceneBank(held_out_scenes, device)
        light_sources = procedural.LIGHT_SOURCES * min(1 + scene_count // 20, 12)
        self.lights = SceneBank((draw(rng, _PROCEDURAL_SIZE) for draw in light_sources), device)
        self.patterns = _build_mosaic_patterns().to(device)

    def load_batch(self, step: int) -> tuple[Tensor, ...]:
        """Return a new batch. The state of torch's generator decides it, not `step`."""
        return self._synthesize_batch(self.scenes)

    def iterate_validation_batches(self) -> Iterator[tuple[Tensor, ...]]:
        for seed in range(_VALIDATION_BATCH_COUNT):
            with torch.random.fork_rng([self.device] if self.device.type == "cuda" else []):
                torch.manual_seed(seed)
                batch = self._synthesize_batch(self.held_out_scenes)
            yield batch

    def _synthesize_batch(self, scenes: SceneBank) -> tuple[Tensor, ...]:
        sampler = BatchSampler(self.batch_size, self.device)
        linear_srgb = scenes.sample_crops(sampler, self.crop_size + 2 * BLUR_RADIUS)
        linear_srgb = augment_scenes(linear_srgb, sampler, self.flat_fraction)
        linear_srgb = apply_lens_blur(add_light_sources(linear_srgb, self.lights, sampler), sampler)
        srgb_to_camera, camera_to_srgb = sample_camera_matrices(sampler)
        camera_rgb = apply_color_matrices(srgb_to_camera, linear_srgb).clamp(min=0)

        inputs, targets = [], []
        simulators = {
            InputKind.BAYER: self._simulate_bayer,
            InputKind.MOSAIC: self._simulate_mosaic,
            InputKind.RGB: self._simulate_rgb,
        }
        for kind, images in zip(
            self.kind_counts, camera_rgb.split(list(self.kind_counts.values())), strict=True
        ):
            sensor = sample_sensor(BatchSampler(len(images), self.device), self.crop_size, self.noise_band)
            planes, target = simulators[kind](sensor, sensor.saturate_channels(images))
            inputs.append(planes.contiguous(memory_format=torch.channels_last))
            targets.append(target)
        return (*inputs, torch.cat(targets), camera_to_srgb)

    # Each simulator takes (B, 3, H, W) camera RGB, and returns the network's input planes and the target.

    def _simulate_bayer(self, sensor: Sensor, camera_rgb: Tensor) -> tuple[Tensor, Tensor]:
        light = F.pixel_unshuffle(camera_rgb / sensor.gain, 2)
        rggb_light = torch.cat([light[:, :1], light[:, 5:7], light[:, 11:]], dim=1)
        samples = F.pixel_unshuffle(sensor.expose_mosaic(F.pixel_shuffle(rggb_light, 2)), 2)
        rggb_gain = repeat_green(sensor.gain)
        shot, read = (coefficient[..., ::2, ::2] for coefficient in sensor.sample_stated_noise())
        return encode_bayer_input(samples, rggb_gain, shot, read), sensor.compute_target(camera_rgb)

    def _simulate_mosaic(self, sensor: Sensor, camera_rgb: Tensor) -> tuple[Tensor, Tensor]:
        repeat_count = self.crop_size // _PATTERN_SIZE + 1
        patterns = self.patterns[sensor.sampler.integers(len(self.patterns))]
        colors = patterns.repeat(1, repeat_count, repeat_count)[:, None, : self.crop_size, : self.crop_size]
        cfa_mask = (colors == torch.arange(3, device=self.device).view(3, 1, 1)).float()
        samples = sensor.expose_mosaic((camera_rgb / sensor.gain * cfa_mask).sum(dim=1, keepdim=True))
        planes = encode_mosaic_input(samples, cfa_mask, sensor.gain, *sensor.sample_stated_noise())
        return planes, sensor.compute_target(camera_rgb)

    def _simulate_rgb(self, sensor: Sensor, camera_rgb: Tensor) -> tuple[Tensor, Tensor]:
        is_monochrome = sensor.sampler.bernoulli(0.12)
        sensor = replace(sensor, gain=torch.lerp(sensor.gain, sensor.gain[:, 1:2], is_monochrome))
        camera_rgb = torch.lerp(camera_rgb, camera_rgb[:, 1:2], is_monochrome)
        samples = sensor.expose_rgb(camera_rgb / sensor.gain, is_monochrome)
        planes = encode_rgb_input(samples, sensor.gain, *sensor.sample_stated_noise())
        return planes, sensor.compute_target(camera_rgb)


def _count_input_kinds(batch_size: int, mosaic_fraction: float, rgb_fraction: float) -> dict[InputKind, int]:
    """Round the fractions to counts. In a batch of three or more, no requested kind is rounded to zero."""
    mosaic_count, rgb_count = (
        max(round(batch_size * fraction), int(fraction > 0 and batch_size >= 3))
        for fraction in (mosaic_fraction, rgb_fraction)
    )
    counts = {
        InputKind.BAYER: batch_size - mosaic_count - rgb_count,
        InputKind.MOSAIC: mosaic_count,
        InputKind.RGB: rgb_count,
    }
    return {kind: count for kind, count in counts.items() if count}


def _build_mosaic_patterns() -> Tensor:
    """Return (N, _PATTERN_SIZE, _PATTERN_SIZE) color indices, repeated in proportion to their probability.

    X-Trans appears at every offset. `PackedFrameView` aligns Quad Bayer to one offset.
    """
    x_trans, quad_bayer = parse_cfa_pattern("X-Trans"), parse_cfa_pattern("Quad-Bayer")
    patterns = [tile_pattern(x_trans, _PATTERN_SIZE, _PATTERN_SIZE, *offset) for offset in np.ndindex(6, 6)]
    patterns += [tile_pattern(quad_bayer, _PATTERN_SIZE, _PATTERN_SIZE)] * 14
    return torch.from_numpy(np.stack(patterns))
